"""Lazy voxels with a shape, but no position.

A `Leaf` holds or computes voxels. Any other `Source` is a view, which only says which part of
which leaf belongs where. So one read runs the chunks of all its leaves in parallel, and writes
and prefetching pass through every view without code of their own.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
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
from napari_volio.arrays.threads import CORES, Task, run_all
from napari_volio.errors import ReadOnlyError

Voxels = NDArray[Any]


class Piece(NamedTuple):
    """`box` of `leaf`, and the view of the caller's array that it corresponds to."""

    leaf: Leaf
    box: Box
    values: Voxels


class Source(ABC):
    """Indexes like a numpy array. `dtype` is in native byte order."""

    shape: Shape
    dtype: np.dtype[Any]
    chunks: Shape
    why_read_only: str | None = None

    @abstractmethod
    def pieces(self, box: Box, values: Voxels) -> Iterator[Piece]:
        """The leaves under a non-empty `box`. What no piece covers is padding, and reads as 0."""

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

    def release(self) -> None:  # noqa: B027
        """Forget cached chunks."""

    def read(self, box: Box | None = None, *, cached: bool = False) -> Voxels:
        """A new array. Only with `cached` is the chunk cache consulted and filled."""
        box = whole(self.shape) if box is None else box
        out = np.zeros(shape_of(box), self.dtype)
        tasks: list[Task] = []
        workers = 1
        for leaf, part, values in self.pieces(box, out) if out.size else ():
            tasks += leaf.read_tasks(part, values, cached)
            workers = max(workers, leaf.workers)
        run_all(tasks, workers)
        return out

    def write(self, box: Box, values: ArrayLike) -> None:
        if self.why_read_only:
            raise ReadOnlyError(self.why_read_only)
        voxels = np.broadcast_to(np.asarray(values, self.dtype), shape_of(box))
        pieces = list(self.pieces(box, voxels)) if voxels.size else []
        for piece in pieces:
            if piece.leaf.why_read_only:
                raise ReadOnlyError(piece.leaf.why_read_only)
        if sum(piece.values.size for piece in pieces) != voxels.size:
            raise ReadOnlyError("part of this region is a gap between files, and cannot be written")
        run_all([task for leaf, part, view in pieces for task in leaf.write_tasks(part, view)])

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


class Leaf(Source):
    workers = CORES

    def pieces(self, box: Box, values: Voxels) -> Iterator[Piece]:
        yield Piece(self, box, values)

    @abstractmethod
    def read_tasks(self, box: Box, out: Voxels, cached: bool) -> list[Task]:
        """Jobs that fill `out`. What needs no waiting may be filled at once."""

    def write_tasks(self, box: Box, values: Voxels) -> list[Task]:
        raise ReadOnlyError(self.why_read_only or "this volume cannot be written")

    def prefetch_tasks(self, box: Box) -> list[Task]:
        """Small jobs that bring `box` into the cache."""
        return []

    def occupied(self) -> Iterator[Box]:
        """Some boxes that probably hold data, the likeliest first, found without reading voxels."""
        return iter(())


class Foreign(Leaf):
    """Someone else's array: numpy, dask, zarr, h5py, or anything else that slices."""

    def __init__(self, data: Any):
        self.data = data
        self.shape = tuple(map(int, data.shape))
        self.dtype = np.dtype(getattr(data.dtype, "numpy_dtype", data.dtype)).newbyteorder("=")
        chunks = getattr(data, "chunksize", None) or getattr(data, "chunks", None)
        regular = isinstance(chunks, tuple) and all(isinstance(size, int) for size in chunks)
        unchunked = (*[1] * (self.ndim - 1), *self.shape[-1:])
        self.chunks = tuple(max(1, size) for size in (chunks if regular and chunks else unchunked))

    def read_tasks(self, box: Box, out: Voxels, cached: bool) -> list[Task]:
        return [lambda: out.__setitem__(..., np.asarray(self.data[box]))]

    def write_tasks(self, box: Box, values: Voxels) -> list[Task]:
        return [lambda: self.data.__setitem__(box, values)]
