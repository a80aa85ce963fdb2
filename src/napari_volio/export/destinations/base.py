"""What an export asks of a destination: check, write, commit."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from napari_volio.arrays.array import Array
from napari_volio.arrays.boxes import Shape
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.sources.downsample import halving_steps
from napari_volio.errors import DatasetExistsError
from napari_volio.export.running import Progress
from napari_volio.storage.locations import Location

SMALLEST_SIDE = 512


@dataclass(frozen=True)
class ExportOptions:
    """How to store an export. `export_roi` describes each field."""

    overwrite: bool = False
    pyramid: bool = True
    chunks: float | Sequence[float] | None = None
    shards: float | Sequence[float] | None = None
    compressor: Any = "default"
    zarr_format: int | None = None
    client: Any = None
    labels: bool | None = None


def coarser_steps(array: Array, axes: Sequence[int] | None = None) -> list[Shape]:
    """The factors from each level to the next. `axes`, counted from the end, may be halved."""
    return halving_steps(
        array.shape, array.placement, lambda sides: max(sides, default=0) <= SMALLEST_SIDE, axes
    )


class Destination(ABC):
    """One output. An export calls `check`, has it `write` in a workspace, and then `commit`.

    Attributes
    ----------
    location
        Names it in messages.
    target
        The file or folder that the commit makes or changes. The workspace is put beside it.
    halved_axes
        Those that coarser levels may halve, counted from the end. None is all spatial ones.
    """

    location: Location
    target: Path
    options: ExportOptions
    halved_axes: Sequence[int] | None = None

    @abstractmethod
    def exists(self) -> bool:
        """Whether something has the name."""

    @abstractmethod
    def refuse_to_touch(self, sources: Sequence[Path]) -> None:
        """Raise `DestinationError` if a commit would replace one of `sources`."""

    @abstractmethod
    def check(self, array: Array) -> None:
        """Raise if `array` cannot be written here. This also clears what a killed attempt left."""

    @abstractmethod
    def check_name(self) -> None:
        """Raise if what has the name may not be replaced. It is called again at the commit."""

    @property
    def copies(self) -> int:
        """How many times the output's size must be free on the disk."""
        return 1

    @abstractmethod
    def write(
        self, array: Array, steps: Sequence[Shape], workspace: Path, progress: Progress
    ) -> None:
        """Make the output in `workspace`. Level k is `array` reduced by `steps[: k + 1]`."""

    @abstractmethod
    def open_draft(self, workspace: Path) -> Multiscale:
        """What `write` made, read afresh from the disk."""

    @abstractmethod
    def commit(self, workspace: Path, check: Callable[[], None]) -> None:
        """Give the draft its name, wholly or not at all, unless `check` raises at its turn."""

    @abstractmethod
    def open(self) -> Multiscale:
        """The committed output, for reading."""

    def refuse_unless_overwriting(self) -> None:
        if not self.options.overwrite:
            raise DatasetExistsError(f"{self.location} exists; choose another name, or overwrite")
