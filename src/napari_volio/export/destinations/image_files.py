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

_NO_CODEC = ("default", "none", None)


class ImageFileDestination(Destination):
    """A file that holds one image.

    This class protects the source and replaces an old file safely. To add such a format:

    1. Subclass it, and give `write_file`.
    2. Override `check_array` if there are types or axes that the format cannot hold.
    3. Set `halved_axes` if the format holds a pyramid. Otherwise the output has one level.
    4. Add a row to `OUTPUT_FORMATS`.

    `publish` reopens the draft with `open_multiscale`, and refuses it unless it has the right
    shapes, type, voxel size, position and units. So the format needs a reader in `FORMATS` too, and
    `write_file` must store where the image lies. An old file is replaced only if it is of the
    format that its suffix stands for, and holds one image. For an output of several files, subclass
    `Destination` instead.

    Parameters
    ----------
    path
        The file to make, as an absolute path.
    name
        The image's name, for a format that stores one.
    options
        As the user chose them.

    Attributes
    ----------
    name
        The image's name.
    takes_codec_and_chunks
        Set it if `write_file` follows `options.compressor` and `options.chunks`. Otherwise an
        export that asks for either is refused.

    Examples
    --------
    >>> import tifffile
    >>> class BareTiff(ImageFileDestination):
    ...     def write_file(self, path, array, steps, progress):
    ...         tifffile.imwrite(path, array.to_ndarray())

    An export makes the destination and passes it to `publish`. This one stores no voxel size, so
    its draft would open in the wrong place, and never gets its name:

    >>> import numpy as np
    >>> from napari_volio import Roi
    >>> from napari_volio.export.publishing import publish
    >>> array = Array(np.ones((8, 8), "uint8"), Roi((0, 0), (32, 32)), (4, 4))
    >>> destination = BareTiff(Path("out.tif").absolute(), "cell", ExportOptions())
    >>> publish(array, [(1, 1)], destination, Progress(), protected=[array])
    Traceback (most recent call last):
    napari_volio.errors.DestinationError: The voxel size is (1, 1), not (4, 4), when the ...
    >>> destination.exists()
    False
    """

    halved_axes: Sequence[int] | None = ()
    takes_codec_and_chunks = False

    def __init__(self, path: Path, name: str, options: ExportOptions):
        require_file_names(path.name, path)
        self.location = Location.of(path)
        self.target = Path(os.path.realpath(path))
        self.name = checked_name(name, path)
        self.options = options

    def check_array(self, array: Array) -> None:
        """Refuse an array that the format cannot hold, before any work is done.

        Parameters
        ----------
        array
            What is to be exported. By default any array is accepted.

        Raises
        ------
        OptionError
            If its type or axes, or one of `self.options`, do not suit the format.
        """

    @abstractmethod
    def write_file(
        self, path: Path, array: Array, steps: Sequence[Shape], progress: Progress
    ) -> None:
        """Write the image into a new file.

        Parameters
        ----------
        path
            The file to make. It is in a scratch folder, which may be used for temporary files too.
            No other file is kept.
        array
            The voxels, their position, and the info to record. It may be larger than the memory, so
            read it in parts.
        steps
            For each level to write, the factors by which it is coarser than the one before. The
            first step is all ones. There are no others unless `halved_axes` is set.
        progress
            Call its `expect` with the number of parts, and its `advance` after each. That also
            raises if the user has cancelled.
        """

    def exists(self) -> bool:
        return self.target.exists()

    def check(self, array: Array) -> None:
        if self.options.client is not None or self.options.shards is not None:
            raise OptionError(
                "An image file has no shards, and no cluster writes it", self.location
            )
        is_default = self.options.chunks is None and self.options.compressor in _NO_CODEC
        if not (is_default or self.takes_codec_and_chunks):
            raise OptionError("This format has no chunks and no choice of codec", self.location)
        self.check_array(array)
        clear_leftovers(self.target, self.target)

    def refuse_to_touch(self, sources: Sequence[Path]) -> None:
        if holds_any(self.target, sources):
            raise DestinationError(
                "The destination is the source", self.location, "Choose another name."
            )

    def check_name(self) -> None:
        if not self.exists():
            return
        old_format = format_of(self.target)
        if old_format is None or old_format is not format_by_suffix(self.location.file_name):
            raise DestinationError(
                "The file is of another format, so it is not replaced", self.location
            )
        old_images = old_format.open(Location.of(self.target)).names()
        if len(old_images) > 1:
            raise DestinationError(
                "The file holds several images, so it is not replaced", self.location
            )
        self.refuse_unless_overwriting()

    def write(
        self, array: Array, steps: Sequence[Shape], workspace: Path, progress: Progress
    ) -> None:
        draft = self._draft_in(workspace)
        self.write_file(workspace / draft.name, array, steps, progress)
        # Only this file is committed. So it is checked alone, away from any file beside it.
        draft.parent.mkdir()
        rename(workspace / draft.name, draft)

    def open_draft(self, workspace: Path) -> Multiscale:
        return open_multiscale(self._draft_in(workspace))

    def commit(self, workspace: Path, check: Callable[[], None]) -> None:
        draft = self._draft_in(workspace)
        self.target.parent.mkdir(parents=True, exist_ok=True)
        with locked(lock_beside(self.target)):
            check()
            if self.exists():  # the old file may go only once the new one is on the disk
                sync_files(draft)
            rename(draft, self.target)
        notice_replacement(self.target)

    def open(self) -> Multiscale:
        return open_multiscale(self.target)

    def _draft_in(self, workspace: Path) -> Path:
        # The draft has the output's suffixes, since a format may be recognised by those.
        suffixes = "".join(self.location.path.suffixes[-2:])
        return workspace / "alone" / f"new{suffixes}"
