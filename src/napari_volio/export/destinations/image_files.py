"""Exporting to a file that holds one image. It is drafted out of sight, and then renamed."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path

from napari_volio.arrays.array import Array
from napari_volio.arrays.boxes import Shape
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.sources.stored import notice_replacement
from napari_volio.datasets.names import checked_name, require_file_names
from napari_volio.datasets.opening import open_multiscale
from napari_volio.errors import DestinationError, OptionError
from napari_volio.export.destinations.base import Destination, ExportOptions
from napari_volio.export.running import Progress
from napari_volio.formats.registry import format_by_suffix, format_of
from napari_volio.storage.files import rename, sync_files
from napari_volio.storage.locations import Location
from napari_volio.storage.locks import lock_beside, locked
from napari_volio.storage.paths import holds_any
from napari_volio.storage.staging import clear_leftovers


class ImageFileDestination(Destination):
    """A subclass gives `write_file`. Replacing the old file safely is done here.

    The output has one level, unless the subclass sets `halved_axes`.

    Parameters
    ----------
    path
        The file to make.
    name
        The image's name, for a format that stores one.
    options
        As the user chose them.
    """

    halved_axes: Sequence[int] | None = ()

    def __init__(self, path: Path, name: str, options: ExportOptions):
        require_file_names(path.name, path)
        self.location = Location.of(path)
        self.target = Path(os.path.realpath(path))
        self.name = checked_name(name, path)
        self.options = options

    def check_array(self, array: Array) -> None:
        """Raise `OptionError` if the format cannot hold `array`, before any work is done."""

    @abstractmethod
    def write_file(
        self, path: Path, array: Array, steps: Sequence[Shape], progress: Progress
    ) -> None:
        """Write the image into a new file.

        Parameters
        ----------
        path
            The file to make. It is alone in a scratch folder.
        array
            The voxels and their position.
        steps
            Level k is `array` reduced by `steps[: k + 1]`.
        progress
            To report to, and to ask whether to stop.
        """

    def exists(self) -> bool:
        return self.target.exists()

    def refuse_to_touch(self, sources: Sequence[Path]) -> None:
        if holds_any(self.target, sources):
            raise DestinationError(f"{self.location} is the source; choose another name")

    def check(self, array: Array) -> None:
        if self.options.client is not None or self.options.shards is not None:
            raise OptionError(f"{self.location}: it has no shards, and no cluster writes it")
        self.check_array(array)
        clear_leftovers(self.target, self.target)

    def check_name(self) -> None:
        if not self.exists():
            return
        format_ = format_of(self.target)
        if format_ is None or format_ is not format_by_suffix(self.location.file_name):
            raise DestinationError(f"{self.location} is of another format, so it is not replaced")
        if len(format_.open(Location.of(self.target)).names()) > 1:
            raise DestinationError(f"{self.location} holds several images, so it is not replaced")
        self.refuse_unless_overwriting()

    def _draft(self, workspace: Path) -> Path:
        # It has the same suffixes, since a format may be recognised by those.
        return workspace / f"new{''.join(self.location.path.suffixes[-2:])}"

    def write(
        self, array: Array, steps: Sequence[Shape], workspace: Path, progress: Progress
    ) -> None:
        self.write_file(self._draft(workspace), array, steps, progress)

    def open_draft(self, workspace: Path) -> Multiscale:
        return open_multiscale(self._draft(workspace))

    def commit(self, workspace: Path, check: Callable[[], None]) -> None:
        self.target.parent.mkdir(parents=True, exist_ok=True)
        with locked(lock_beside(self.target)):
            check()
            if self.exists():
                sync_files(self._draft(workspace))
            rename(self._draft(workspace), self.target)
        notice_replacement(self.target)

    def open(self) -> Multiscale:
        return open_multiscale(self.target)
