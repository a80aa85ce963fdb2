"""Lazy voxels with a shape, but no position.

A `Leaf` holds or computes voxels. Any other `Source` is a view, which only says which part of
which leaf belongs where. So one read runs the chunks of all its leaves in parallel, and writes
and prefetching pass through every view without code of their own.

Every source knows its `inputs`. Whatever must reach all the data under a source walks them.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Sequence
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
from napari_volio.arrays.sources.identity import PlacementGuard
from napari_volio.arrays.threads import CORES, Task, run_all
from napari_volio.errors import ConflictError, OptionError, ReadOnlyError, RoiError
from napari_volio.storage.locations import Location
from napari_volio.storage.shared_files import writers_held_off

Voxels = NDArray[Any]

_TRIES = 5
_MOST_FILES_HELD = 32  # each takes a file descriptor


class Piece(NamedTuple):
    """`box` of `leaf`, and the view of the caller's array that it corresponds to."""

    leaf: Leaf
    box: Box
    values: Voxels


class Write(NamedTuple):
    """`values` for `box` of `source`."""

    source: Source
    box: Box
    values: ArrayLike


class Source(ABC):
    """Indexes like a numpy array. `dtype` is in native byte order.

    `disk_paths` are the local paths that hold its voxels, apart from those of its inputs.
    """

    shape: Shape
    dtype: np.dtype[Any]
    chunks: Shape
    why_read_only: str | None = None
    disk_paths: tuple[Path, ...] = ()

    @abstractmethod
    def pieces(self, box: Box, values: Voxels) -> Iterator[Piece]:
        """The leaves under a non-empty `box`. What no piece covers is padding, and reads as 0."""

    @property
    def inputs(self) -> Sequence[Source]:
        """The sources that this one is made from, as far as they have been opened."""
        return ()

    def indirect_disk_paths(self) -> Iterable[Path]:
        """Paths that hold its voxels too, but that take opening other files to find."""
        return ()

    def walk(self) -> Iterator[Source]:
        """This source, its inputs, their inputs, and so on."""
        yield self
        for source in self.inputs:
            yield from source.walk()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def chunk_phase(self) -> Index:
        """How far into a chunk voxel 0 lies."""
        return (0,) * self.ndim

    def decoded_bytes(self, box: Box) -> int:
        """The size of all the chunks that reading `box` touches."""
        on_grid = shifted(box, self.chunk_phase)
        return cells_touched(on_grid, self.chunks) * math.prod(self.chunks) * self.dtype.itemsize

    def leaves(self, box: Box) -> Iterator[tuple[Leaf, Box]]:
        stand_in = np.broadcast_to(np.zeros((), self.dtype), shape_of(box))
        if stand_in.size:
            yield from (piece[:2] for piece in self.pieces(box, stand_in))

    def release(self) -> None:
        """Forget cached chunks, those of the inputs too."""
        for source in self.inputs:
            source.release()

    def read(self, box: Box | None = None, *, cached: bool = False) -> Voxels:
        """A new array. Only with `cached` is the chunk cache consulted and filled."""
        box = whole_box(self.shape) if box is None else box
        out = np.zeros(shape_of(box), self.dtype)
        self.read_into(box, out, cached)
        return out

    def read_into(self, box: Box, out: Voxels, cached: bool) -> None:
        """Like `read`, into an array of zeros. It never mixes a dataset with its replacement."""
        pieces = list(self.pieces(box, out)) if out.size else []
        leaves = {piece.leaf for piece in pieces}
        for _ in range(_TRIES):
            replacements = sum(leaf.replacements for leaf in leaves)
            _read_pieces(pieces, cached)
            if sum(leaf.replacements for leaf in leaves) == replacements:
                return
            out[...] = 0
        location = next(leaf.location for leaf in leaves if leaf.replacements)
        raise ConflictError(f"{location} keeps being replaced while it is read")

    def write(self, box: Box, values: ArrayLike) -> None:
        write_all([Write(self, box, values)])

    def _parse(self, key: Any) -> tuple[Box, tuple[Any, ...]]:
        parsed = parse_key(key, self.shape)
        if parsed is None:
            raise IndexError("only integers and slices index a stored volume; use to_dask()")
        return parsed

    def __getitem__(self, key: Any) -> Any:
        box, rest = self._parse(key)
        return self.read(box)[rest]

    def __setitem__(self, key: Any, values: ArrayLike) -> None:
        box, rest = self._parse(key)
        strided = any(isinstance(item, slice) and item.step for item in rest)
        block = self.read(box) if strided else np.empty(shape_of(box), self.dtype)
        block[rest] = _fitted(values, self.dtype, block[rest].shape)
        self.write(box, block)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Voxels:
        return np.asarray(self.read(), dtype)


def _read_pieces(pieces: Sequence[Piece], cached: bool) -> None:
    tasks: list[Task] = []
    files: set[Path] = set()
    workers = 1
    for leaf, box, out in pieces:
        tasks += leaf.read_tasks(box, out, cached)
        files.update(leaf.transacted_files)
        workers = max(workers, leaf.workers)
    # A write could come between two tasks. The screen may see that, until its next refresh.
    if not cached and len(tasks) > 1 and 0 < len(files) <= _MOST_FILES_HELD:
        with writers_held_off(files):
            run_all(tasks, workers)
    else:
        run_all(tasks, workers)


def _fitted(values: ArrayLike, dtype: np.dtype[Any], shape: Shape) -> Voxels:
    """`values` in `dtype` and `shape`. numpy alone would wrap id 70000 round to 4464."""
    given = np.asarray(values)
    if dtype.kind in "iu" and given.size and not np.can_cast(given.dtype, dtype):
        low, high = np.asarray(given.min()).item(), np.asarray(given.max()).item()
        if not np.iinfo(dtype).min - 1 < low <= high < np.iinfo(dtype).max + 1:
            raise OptionError(
                f"values from {low} to {high} do not fit {dtype}; nothing was written"
            )
    while given.ndim > len(shape) and len(given) == 1:
        given = given[0]
    try:
        return np.broadcast_to(given.astype(dtype, copy=False), shape)
    except ValueError:
        raise RoiError(f"values of shape {given.shape} do not fit a region of {shape}") from None


def write_all(writes: Iterable[Write]) -> None:
    """Store several boxes, with one write to each chunk or shard and one to each HDF5 file.

    Raises
    ------
    ReadOnlyError, OptionError, RoiError
        If a source cannot be written, or values do not fit. That is before anything is written.
    """
    batches: dict[Hashable, list[Piece]] = {}
    for source, box, values in writes:
        if source.why_read_only:
            raise ReadOnlyError(source.why_read_only)
        voxels = _fitted(values, source.dtype, shape_of(box))
        pieces = list(source.pieces(box, voxels)) if voxels.size else []
        if sum(piece.values.size for piece in pieces) != voxels.size:
            raise ReadOnlyError("part of this region is a gap between files, and cannot be written")
        for piece in pieces:
            if piece.leaf.why_read_only:
                raise ReadOnlyError(piece.leaf.why_read_only)
            batches.setdefault(piece.leaf.written_with, []).append(piece)
    run_all([task for batch in batches.values() for task in batch[0].leaf.write_tasks(batch)])


class Leaf(Source):
    """Holds or computes voxels.

    Attributes
    ----------
    replacements
        How often its dataset has been found made anew, with the same layout.
    transacted_files
        Its files that are changed by transactions, with links resolved.
    """

    location: Location | None = None
    workers = CORES
    replacements = 0
    transacted_files: tuple[Path, ...] = ()
    placement_guard: PlacementGuard | None = None  # set by the volume that it is read through

    def pieces(self, box: Box, values: Voxels) -> Iterator[Piece]:
        yield Piece(self, box, values)

    @abstractmethod
    def read_tasks(self, box: Box, out: Voxels, cached: bool) -> list[Task]:
        """Jobs that fill `out`. What needs no waiting may be filled at once."""

    @property
    def written_with(self) -> Hashable:
        """Equal for leaves whose pieces one call of `write_tasks` can take."""
        return id(self)

    def write_tasks(self, pieces: Sequence[Piece]) -> list[Task]:
        """Jobs that store `pieces`, which do not overlap."""
        raise ReadOnlyError(self.why_read_only or "this volume cannot be written")

    def prefetch_tasks(self, box: Box) -> list[Task]:
        """Small jobs that bring `box` into the cache."""
        return []

    def occupied(self) -> Iterator[Box]:
        """Some boxes that probably hold data, the likeliest first, found without reading voxels."""
        return iter(())


class Wrapper(Source):
    """The base of every source that is made from one other. It starts out just like `base`."""

    def __init__(self, base: Source):
        self.base = base
        self.shape, self.dtype, self.chunks = base.shape, base.dtype, base.chunks

    @property
    def inputs(self) -> Sequence[Source]:
        return (self.base,)

    @property
    def chunk_phase(self) -> Index:
        return self.base.chunk_phase


class Overlay(Wrapper, Leaf):
    """A wrapper on the base's grid that reads or writes the base itself, to change the result."""

    def read_tasks(self, box: Box, out: Voxels, cached: bool) -> list[Task]:
        return [lambda: self.base.read_into(box, out, cached)]

    def prefetch_tasks(self, box: Box) -> list[Task]:
        return [task for leaf, part in self.base.leaves(box) for task in leaf.prefetch_tasks(part)]

    def decoded_bytes(self, box: Box) -> int:
        return self.base.decoded_bytes(box)
