"""Lazy voxels with a shape, but no position.

A `Leaf` holds or computes voxels. Any other `Source` is a view, which only says which part of
which leaf belongs where. So one read runs the chunks of all its leaves in parallel, and writes
and peeks pass through every view without code of their own.

Every source knows its `inputs`. Whatever must reach all the data under a source walks them.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from napari_volio.arrays.boxes import (
    Box,
    Index,
    Shape,
    cells_touched,
    parse_key,
    shape_of,
    shifted,
    whole_box,
)
from napari_volio.arrays.cache import ChunkSet
from napari_volio.arrays.sources.identity import PlacementGuard
from napari_volio.arrays.threads import CORES, Task, run_all
from napari_volio.errors import ConflictError, OptionError, ReadOnlyError, RoiError, VolioError
from napari_volio.storage.locations import Location
from napari_volio.storage.shared_files import writers_held_off

Voxels = NDArray[Any]

_READ_ATTEMPTS = 5  # a read starts again if its dataset is replaced meanwhile
_MOST_FILES_HELD = 32  # each takes a file descriptor


class Piece(NamedTuple):
    """One leaf's share of a read or write.

    Attributes
    ----------
    leaf, box
        The leaf, and which of its voxels are meant.
    values
        The part of the caller's array that those voxels go to or come from. It is a numpy view.
    """

    leaf: Leaf
    box: Box
    values: Voxels


class Write(NamedTuple):
    """What is to be stored in one box.

    Attributes
    ----------
    source, box
        Where to store it.
    values
        Anything that broadcasts to the box.
    """

    source: Source
    box: Box
    values: ArrayLike


@dataclass
class Peek:
    """What a look into the cache has found out.

    Attributes
    ----------
    missing
        The parts of the caller's array that could not be filled. They are numpy views of it.
    chunks
        All the chunks that were looked for.
    """

    missing: list[Voxels] = field(default_factory=list)
    chunks: ChunkSet = field(default_factory=ChunkSet)


class Source(ABC):
    """Lazy voxels, which can be indexed with integers and slices like a numpy array.

    A subclass sets `shape`, `dtype` and `chunks`, and gives `pieces`. Reading and writing follow
    from that. A source must pickle, and several threads may read it at once. Few subclasses start
    from here, though:

    - An array in a file is a `Stored`, which needs little more than a way to load chunks.
    - To crop, transpose or stack sources, use `window`, `rearranged` or `Mosaic` in `views.py`.
    - To change the values of another source, subclass `Overlay` in `wrappers.py`, or `Computed`
      for another grid.

    Attributes
    ----------
    shape
        The number of voxels along each axis, the slowest axis first.
    dtype
        The type of a voxel, in native byte order.
    chunks
        The shape of the blocks that are decoded as a whole.
    why_read_only
        None if it can be written. Otherwise the cause of the `ReadOnlyError` that a write raises.
        It does not name the file, which is added to the error.
    disk_paths
        The local paths that hold its voxels, apart from those of its inputs. An export refuses to
        replace them.

    Examples
    --------
    >>> from napari_volio import Roi, prepare_ds
    >>> source = prepare_ds("fly.zarr", "raw", Roi((0, 0), (2, 3)), (1, 1), "uint8").source
    >>> source[0, 1:] = 7
    >>> source.read((slice(0, 1), slice(0, 3))).tolist()
    [[0, 7, 7]]
    """

    shape: Shape
    dtype: np.dtype[Any]
    chunks: Shape
    why_read_only: str | None = None
    disk_paths: tuple[Path, ...] = ()

    @abstractmethod
    def pieces(self, box: Box, values: Voxels) -> Iterator[Piece]:
        """Say which voxels of which leaves make up a box. This reads no voxels.

        Parameters
        ----------
        box
            A box of this source that is not empty.
        values
            The array that is to be filled or stored. It has the shape of the box.

        Yields
        ------
        Piece
            They do not overlap, and their values are views of `values`, never copies. What no piece
            covers is padding, which reads as 0 and cannot be written.
        """

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        """The size of all the voxels in memory."""
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def chunk_phase(self) -> Index:
        """How far into a chunk voxel 0 lies along each axis. A crop may start in mid-chunk."""
        return (0,) * self.ndim

    @property
    def inputs(self) -> Sequence[Source]:
        """The sources that this one is made from, as far as they have been opened."""
        return ()

    @property
    def is_remote(self) -> bool:
        """Whether reading it means waiting for a server."""
        return any(source.is_remote for source in self.inputs)

    @property
    def has_fast_codec(self) -> bool:
        """Whether its chunks decode about as quickly as memory is copied, as with Blosc or LZ4."""
        return any(source.has_fast_codec for source in self.inputs)

    def walk(self) -> Iterator[Source]:
        """Go through everything that this source is made from.

        Yields
        ------
        Source
            This source, its inputs, their inputs, and so on.
        """
        yield self
        for source in self.inputs:
            yield from source.walk()

    def leaves(self, box: Box) -> Iterator[tuple[Leaf, Box]]:
        """Find the leaves under a box. This may open files, but reads no voxels.

        Parameters
        ----------
        box
            It may be of any size, or empty.

        Yields
        ------
        tuple
            A leaf, and its part of the box in its own indices.
        """
        stand_in = np.broadcast_to(np.zeros((), self.dtype), shape_of(box))  # takes no memory
        if stand_in.size:
            for piece in self.pieces(box, stand_in):
                yield piece.leaf, piece.box

    def indirect_disk_paths(self) -> Iterable[Path]:
        """Find the paths that hold its voxels too, but that take opening other files to find.

        Returns
        -------
        iterable of Path
            Such as the files behind a virtual HDF5 dataset's links. Most sources have none.
        """
        return ()

    def decoded_bytes(self, box: Box) -> int:
        """Estimate the cost of a read.

        Parameters
        ----------
        box
            What would be read.

        Returns
        -------
        int
            The decoded size of all the chunks that it touches.
        """
        on_grid = shifted(box, self.chunk_phase)
        return cells_touched(on_grid, self.chunks) * math.prod(self.chunks) * self.dtype.itemsize

    def release(self) -> None:
        """Drop this source's chunks from the cache, and those of its inputs."""
        for source in self.inputs:
            source.release()

    def read(self, box: Box | None = None, *, cached: bool = False) -> Voxels:
        """Read voxels, on all cores.

        Parameters
        ----------
        box
            A box inside the source. By default, all of it.
        cached
            Whether to consult and fill the chunk cache. That suits the screen, but the cache does
            not see what other programs write.

        Returns
        -------
        ndarray
            A new array.
        """
        if box is None:
            box = whole_box(self.shape)
        out = np.zeros(shape_of(box), self.dtype)
        self.read_into(box, out, cached)
        return out

    def read_into(self, box: Box, out: Voxels, cached: bool) -> None:
        """Read voxels into an array. The result never mixes a dataset with its replacement.

        Parameters
        ----------
        box, cached
            As for `read`.
        out
            An array of zeros with the shape of the box.

        Raises
        ------
        ConflictError
            If a dataset is replaced during every attempt to read it.
        """
        pieces = list(self.pieces(box, out)) if out.size else []
        leaves = {piece.leaf for piece in pieces}
        for _ in range(_READ_ATTEMPTS):
            replacements = sum(leaf.replacements for leaf in leaves)
            _read_pieces(pieces, cached)
            if sum(leaf.replacements for leaf in leaves) == replacements:
                return
            out[...] = 0
        location = next(leaf.location for leaf in leaves if leaf.replacements)
        raise ConflictError("The dataset keeps being replaced while it is read", location)

    def peek_into(self, box: Box, out: Voxels, peek: Peek) -> None:
        """Fill in the voxels that are in memory. `peeking.peek` is the way to call this.

        Parameters
        ----------
        box, out
            As for `read_into`.
        peek
            What is missing is added to it.
        """
        for piece in self.pieces(box, out):
            piece.leaf.peek_into(piece.box, piece.values, peek)

    def write(self, box: Box, values: ArrayLike) -> None:
        """Store voxels. This raises what `write_all` does.

        Parameters
        ----------
        box, values
            A box inside the source, and anything that broadcasts to it.
        """
        write_all([Write(self, box, values)])

    def _parse(self, key: Any) -> tuple[Box, tuple[Any, ...]]:
        parsed = parse_key(key, self.shape)
        if parsed is None:
            raise IndexError("Only integers and slices index a stored volume. Use to_dask().")
        return parsed

    def __getitem__(self, key: Any) -> Any:
        box, in_box = self._parse(key)
        return self.read(box)[in_box]

    def __setitem__(self, key: Any, values: ArrayLike) -> None:
        box, in_box = self._parse(key)
        # The whole box is written, so the voxels that a step skips have to be read first.
        is_strided = any(isinstance(item, slice) and item.step for item in in_box)
        block = self.read(box) if is_strided else np.empty(shape_of(box), self.dtype)
        block[in_box] = _fitted(values, self.dtype, block[in_box].shape)
        self.write(box, block)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Voxels:
        return np.asarray(self.read(), dtype)


class Leaf(Source):
    """A source that holds or computes voxels. A subclass gives `read_tasks`.

    Attributes
    ----------
    location
        Names it in errors. None if it is not in a file.
    workers
        How many of its read tasks may run at once.
    replacements
        How often its dataset has been found made anew, with the same layout.
    transacted_files
        Those of its files that are changed by transactions, with links resolved.
    placement_guard
        Checks that it still lies where it did. The volume that it is read through sets this.
    """

    location: Location | None = None
    workers = CORES
    replacements = 0
    transacted_files: tuple[Path, ...] = ()
    placement_guard: PlacementGuard | None = None

    def pieces(self, box: Box, values: Voxels) -> Iterator[Piece]:
        yield Piece(self, box, values)

    @abstractmethod
    def read_tasks(self, box: Box, out: Voxels, cached: bool) -> list[Task]:
        """Plan a read. Whatever needs no waiting may be filled in at once.

        Parameters
        ----------
        box, out, cached
            As for `read_into`.

        Returns
        -------
        list of Task
            Jobs that fill the rest of `out`. They run in parallel, in any order.
        """

    @property
    def written_with(self) -> Hashable:
        """A value that is equal for leaves whose pieces one call of `write_tasks` can take."""
        return id(self)

    def write_tasks(self, pieces: Sequence[Piece]) -> list[Task]:
        """Plan a write. A leaf that can be written overrides this.

        Parameters
        ----------
        pieces
            They do not overlap, and their values have the leaf's type.

        Returns
        -------
        list of Task
            Jobs that store them. They run in parallel, in any order.

        Raises
        ------
        ReadOnlyError
            Unless this is overridden.
        """
        raise ReadOnlyError(self.why_read_only or "This volume cannot be written", self.location)

    def peek_into(self, box: Box, out: Voxels, peek: Peek) -> None:
        peek.missing.append(out)  # unless a subclass keeps voxels in memory

    def occupied(self) -> Iterator[Box]:
        """Guess where a sparse volume has data, without reading voxels.

        Yields
        ------
        Box
            The likeliest first. Nothing, if the format gives no hint.
        """
        return iter(())


def _read_pieces(pieces: Sequence[Piece], cached: bool) -> None:
    tasks: list[Task] = []
    files: set[Path] = set()
    workers = 1
    for leaf, box, out in pieces:
        tasks += leaf.read_tasks(box, out, cached)
        files.update(leaf.transacted_files)
        workers = max(workers, leaf.workers)
    # A write could come between two tasks, and the result would mix two states. That is allowed
    # for a cached read, which the screen shows only until its next refresh.
    if not cached and len(tasks) > 1 and 0 < len(files) <= _MOST_FILES_HELD:
        with writers_held_off(files):
            run_all(tasks, workers)
    else:
        run_all(tasks, workers)


def write_all(writes: Iterable[Write]) -> None:
    """Store several boxes, with one write to each chunk or shard and one to each HDF5 file.

    Parameters
    ----------
    writes
        They may be for different sources, and must not overlap.

    Raises
    ------
    ReadOnlyError, OptionError, RoiError
        If a source cannot be written, or values do not fit its type or their box. These are raised
        before anything is written.
    """
    batches: dict[Hashable, list[Piece]] = {}
    for write in writes:
        for piece in _checked_pieces(write):
            batches.setdefault(piece.leaf.written_with, []).append(piece)
    tasks: list[Task] = []
    for batch in batches.values():
        tasks += batch[0].leaf.write_tasks(batch)
    run_all(tasks)


def _checked_pieces(write: Write) -> list[Piece]:
    source, box, values = write
    _check_writable(source)
    try:
        voxels = _fitted(values, source.dtype, shape_of(box))
    except VolioError as error:
        if location := _location_of(source):
            error.add_location(location)
        raise
    pieces = list(source.pieces(box, voxels)) if voxels.size else []
    if sum(piece.values.size for piece in pieces) != voxels.size:
        raise ReadOnlyError(
            "Part of this region is a gap between files, and cannot be written",
            _location_of(source),
        )
    for piece in pieces:
        _check_writable(piece.leaf)
    return pieces


def _check_writable(source: Source) -> None:
    if source.why_read_only:
        raise ReadOnlyError(source.why_read_only, _location_of(source))


def _location_of(source: Source) -> Location | None:
    """Find the first dataset under a source, to name in an error."""
    for item in source.walk():
        if isinstance(item, Leaf) and item.location is not None:
            return item.location
    return None


def _fitted(values: ArrayLike, dtype: np.dtype[Any], shape: Shape) -> Voxels:
    """Convert values to a type and shape. numpy alone would wrap the id 70000 round to 4464."""
    given = np.asarray(values)
    if dtype.kind in "iu" and given.size and not np.can_cast(given.dtype, dtype):
        # Python's numbers compare exactly. A float is cut toward 0, so 255.9 still fits uint8.
        low = np.asarray(given.min()).item()
        high = np.asarray(given.max()).item()
        if not np.iinfo(dtype).min - 1 < low <= high < np.iinfo(dtype).max + 1:
            outlier = high if high > np.iinfo(dtype).max else low
            raise OptionError(
                f"Values such as {outlier} do not fit {dtype}, so nothing was written"
            )
    while given.ndim > len(shape) and len(given) == 1:  # as numpy allows in an assignment
        given = given[0]
    try:
        return np.broadcast_to(given.astype(dtype, copy=False), shape)
    except ValueError:
        raise RoiError(f"Values of shape {given.shape} do not fit a region of {shape}") from None
