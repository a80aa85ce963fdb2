"""The options of an export, and what an export asks of its destination."""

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

# A pyramid ends at the first level that has no side longer than this.
SMALLEST_SIDE = 512


@dataclass(frozen=True)
class ExportOptions:
    """How to store an export. `export_roi`, the command and the widget all fill in one of these.

    Values are checked by the destination that uses them, since what is valid depends on the format.

    Attributes
    ----------
    overwrite
        Whether to replace what has the output's name, where that is safe.
    pyramid
        Whether to write coarser levels too.
    chunks
        The chunk shape in voxels, for the trailing axes, or one size for the last three. None
        leaves the choice to the destination. In a TIFF, the last two sizes are those of a tile.
    shards
        The shard shape, given like `chunks`, or None for no shards. It is rounded up to whole
        chunks. Only Zarr v3 has shards.
    compressor
        "default" for the format's usual codec, a key of `NAMED_CODECS`, a numcodecs codec or its
        dict, or None for no compression.
    zarr_format
        2 or 3, for a new Zarr container. None means 3 if there are shards, and 2 otherwise.
    client
        A dask.distributed Client to run on, or None for this computer's threads.
    labels
        Whether the values are ids. None means as the source was recognised or, failing that, as the
        output's name and the type suggest.
    """

    overwrite: bool = False
    pyramid: bool = True
    chunks: float | Sequence[float] | None = None
    shards: float | Sequence[float] | None = None
    compressor: Any = "default"
    zarr_format: int | None = None
    client: Any = None
    labels: bool | None = None


def coarser_steps(array: Array, axes: Sequence[int] | None = None) -> list[Shape]:
    """Choose the coarser levels of an array. The finest axes are halved first.

    Parameters
    ----------
    array
        The finest level.
    axes
        The axes that may be halved, counted from the end. None means all spatial ones.

    Returns
    -------
    list
        For each coarser level, its factors from the level before. There is a factor for every axis,
        channels included. The list is empty if the array is small enough as it is.
    """

    def is_small_enough(sides: Shape) -> bool:
        return all(side <= SMALLEST_SIDE for side in sides)

    return halving_steps(array.shape, array.placement, is_small_enough, axes)


class Destination(ABC):
    """One output of an export: a place, and the format to write there.

    To add an output format, subclass `ImageFileDestination` or `ContainerDestination`, and add a
    row to `OUTPUT_FORMATS`. Those two know how to replace old data safely. Subclass this class
    itself only for a kind of place that is neither a file nor a container.

    `publish` takes a destination through these steps:

    1. `check`, `refuse_to_touch` and `check_name` refuse what is bound to fail or to do harm.
    2. `write` makes a draft of the output in a hidden workspace.
    3. `open_draft` reads the draft as a user's program would. `publish` refuses it unless it has
       the right shapes, type, voxel size, position and units. So a format must store all of these,
       and this package must be able to read them back.
    4. `commit` gives the draft its name.

    Nothing that a user can see may change before the last step. The workspace is removed
    afterwards, also after an error, so a destination need not clean up.

    Attributes
    ----------
    location
        Names the output in messages.
    target
        The file or folder that the commit makes or changes. The workspace is put beside it.
    options
        As the user chose them.
    halved_axes
        The axes that coarser levels may halve, counted from the end, such as `(-2, -1)` for y and
        x. None means all spatial axes. With an empty tuple, the output has a single level.
    """

    location: Location
    target: Path
    options: ExportOptions
    halved_axes: Sequence[int] | None = None

    @property
    def copies(self) -> int:
        """How many times the output's size must be free on the disk."""
        return 1

    @abstractmethod
    def exists(self) -> bool:
        """Tell whether the name is taken.

        Returns
        -------
        bool
            Whether a commit would have something to replace.
        """

    @abstractmethod
    def check(self, array: Array) -> None:
        """Make sure that an array can be written here, and clear what a killed attempt left.

        Parameters
        ----------
        array
            What is to be exported. Its voxels should not be read yet.

        Raises
        ------
        OptionError
            If the format cannot hold the array, or does not go with the options.
        DestinationError
            If the place cannot be written.
        """

    @abstractmethod
    def refuse_to_touch(self, sources: Sequence[Path]) -> None:
        """Make sure that a commit would replace none of the export's sources.

        Parameters
        ----------
        sources
            The files and folders that must stay as they are.

        Raises
        ------
        DestinationError
            If what has the name is one of them, or holds one.
        """

    @abstractmethod
    def check_name(self) -> None:
        """Make sure that the name is free, or that what has it may be replaced.

        This is called before the work, and again at the commit. If the name is taken by something
        that is safe to replace, it ends with `refuse_unless_overwriting`.

        Raises
        ------
        DestinationError
            If replacing would lose more than one image or pyramid, or was not asked for.
        """

    @abstractmethod
    def write(
        self, array: Array, steps: Sequence[Shape], workspace: Path, progress: Progress
    ) -> None:
        """Make a draft of the output.

        Parameters
        ----------
        array
            The voxels, their position, and the info to record. It may be larger than the memory.
        steps
            For each level to write, the factors by which it is coarser than the one before. The
            first step starts from `array`.
        workspace
            A hidden folder on the same file system as `target`. Write nowhere else.
        progress
            To report to, and to ask whether to stop.
        """

    @abstractmethod
    def open_draft(self, workspace: Path) -> Multiscale:
        """Open what `write` made.

        Parameters
        ----------
        workspace
            The folder that `write` was given.

        Returns
        -------
        Multiscale
            All levels, read afresh from the disk.
        """

    @abstractmethod
    def commit(self, workspace: Path, check: Callable[[], None]) -> None:
        """Give the draft its name, wholly or not at all.

        Parameters
        ----------
        workspace
            The folder that `write` was given.
        check
            Call this once no other writer can come between, and before anything is changed. It
            raises if the name may not be taken after all.
        """

    @abstractmethod
    def open(self) -> Multiscale:
        """Open the committed output.

        Returns
        -------
        Multiscale
            All levels, for reading.
        """

    def refuse_unless_overwriting(self) -> None:
        """Make sure that the user asked to replace what has the name.

        Raises
        ------
        DatasetExistsError
            If `options.overwrite` is false.
        """
        if not self.options.overwrite:
            raise DatasetExistsError(
                "The output exists already",
                self.location,
                "Choose another name, or replace it with overwrite=True or --overwrite.",
            )
