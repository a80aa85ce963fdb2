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
    whole,
)
from napari_volio.arrays.identity import PlacementGuard
from napari_volio.arrays.threads import CORES, Task, run_all
from napari_volio.errors import ReadOnlyError

Voxels = NDArray[Any]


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

    `locations` are the local paths that hold its voxels, apart from those of its inputs.
    """

    shape: Shape
    dtype: np.dtype[Any]
    chunks: Shape
    why_read_only: str | None = None
    locations: tuple[Path, ...] = ()

    @abstractmethod
    def pieces(self, box: Box, values: Voxels) -> Iterator[Piece]:
        """The leaves under a non-empty `box`. What no piece covers is padding, and reads as 0."""

    @property
    def inputs(self) -> Sequence[Source]:
        """The sources that this one is made from, as far as they have been opened."""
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
        box = whole(self.shape) if box is None else box
        out = np.zeros(shape_of(box), self.dtype)
        self.read_into(box, out, cached)
        return out

    def read_into(self, box: Box, out: Voxels, cached: bool) -> None:
        """Like `read`, into an array of zeros."""
        tasks: list[Task] = []
        workers = 1
        for leaf, part, values in self.pieces(box, out) if out.size else ():
            tasks += leaf.read_tasks(part, values, cached)
            workers = max(workers, leaf.workers)
        run_all(tasks, workers)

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
        block[rest] = values
        self.write(box, block)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Voxels:
        return np.asarray(self.read(), dtype)


def write_all(writes: Iterable[Write]) -> None:
    """Store several boxes, with one write to each chunk or shard and one to each HDF5 file.

    Raises
    ------
    ReadOnlyError
        Before anything is written.
    """
    batches: dict[Hashable, list[Piece]] = {}
    for source, box, values in writes:
        if source.why_read_only:
            raise ReadOnlyError(source.why_read_only)
        voxels = np.broadcast_to(np.asarray(values, source.dtype), shape_of(box))
        pieces = list(source.pieces(box, voxels)) if voxels.size else []
        if sum(piece.values.size for piece in pieces) != voxels.size:
            raise ReadOnlyError("part of this region is a gap between files, and cannot be written")
        for piece in pieces:
            if piece.leaf.why_read_only:
                raise ReadOnlyError(piece.leaf.why_read_only)
            batches.setdefault(piece.leaf.written_with, []).append(piece)
    run_all([task for batch in batches.values() for task in batch[0].leaf.write_tasks(batch)])


class Leaf(Source):
    """Holds or computes voxels."""

    workers = CORES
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
