"""Brush strokes: edits that are held in memory, over a source that stays untouched.

napari paints single voxels by one index array for each axis, which dask cannot. Such points are
taken a chunk at a time, since the box around them may be the whole volume.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from napari_volio.arrays.boxes import Box, Index, Shape, cell_box, clip_shape, cut_into_cells
from napari_volio.arrays.sources.base import Overlay, Source, Voxels
from napari_volio.arrays.threads import Task

_TILE = 128


class Painted(Overlay):
    """Immutable: an edit gives a new one, so that earlier slices and copies keep their voxels."""

    why_read_only = "brush strokes are held in memory; export the layer to store them"

    def __init__(self, base: Source, tiles: Mapping[Index, Voxels]):
        super().__init__(base)
        self.tiles = tiles
        self.tile_shape = clip_shape((*[1] * base.ndim, _TILE, _TILE)[-base.ndim :], base.shape)

    def read_tasks(self, box: Box, out: Voxels, cached: bool) -> list[Task]:
        def fill() -> None:
            self.base.read_into(box, out, cached)
            for index, in_tile, in_box in cut_into_cells(box, self.tile_shape):
                if index in self.tiles:
                    out[in_box] = self.tiles[index][in_tile]

        return [fill]


def with_strokes(source: Source, strokes: Iterable[tuple[Box, Voxels]]) -> Painted:
    """`source` with each stroke's values in its box."""
    before = source if isinstance(source, Painted) else Painted(source, {})
    tiles = dict(before.tiles)
    after = Painted(before.base, tiles)
    for box, values in strokes:
        for index, in_tile, in_box in cut_into_cells(box, after.tile_shape):
            tile = after.read(cell_box(index, after.tile_shape, after.shape), cached=True)
            if not np.array_equal(tile[in_tile], values[in_box]):
                tile[in_tile] = values[in_box]
                tiles[index] = tile
    return after


Points = tuple[Voxels, ...]


def parse_points(key: Any, shape: Shape) -> Points | None:
    """`key` as non-negative index arrays of one shape. None for any other kind of index."""
    if not isinstance(key, tuple) or len(key) != len(shape) or len(shape) < 2:
        return None
    if not all(isinstance(item, np.ndarray) and item.dtype.kind in "iu" for item in key):
        return None
    points = []
    for item, size in zip(np.broadcast_arrays(*key), shape, strict=True):
        if item.size and not -size <= int(item.min()) <= int(item.max()) < size:
            raise IndexError(f"an index is outside the shape {shape}")
        points.append(item.astype(np.int64) % max(size, 1))
    return tuple(points)


def _by_chunk(points: Points, chunks: Shape) -> Iterator[tuple[Voxels, Box, Points]]:
    """For each chunk with points in it: which they are, the box around them, and where in that."""
    flat = np.stack([item.ravel() for item in points])
    if not flat.size:
        return
    cells = flat // np.array(chunks)[:, None]
    order = np.lexsort(cells)  # it is stable, so of two values for one voxel the later still wins
    firsts = np.flatnonzero(np.diff(cells[:, order]).any(axis=0)) + 1
    for members in np.split(order, firsts):
        inside = flat[:, members]
        low, high = inside.min(axis=1), inside.max(axis=1) + 1
        yield members, tuple(map(slice, low.tolist(), high.tolist())), tuple(inside - low[:, None])


def read_points(
    read: Callable[[Box], Voxels], points: Points, chunks: Shape, dtype: np.dtype[Any]
) -> Voxels:
    """The voxels at `points`, from a function that reads a box."""
    values = np.empty(points[0].size, dtype)
    for members, box, in_box in _by_chunk(points, chunks):
        values[members] = read(box)[in_box]
    return values.reshape(points[0].shape)


def strokes_at_points(source: Source, points: Points, value: Any) -> Iterator[tuple[Box, Voxels]]:
    """Boxes of `source` that together have `value` at `points`."""
    values = np.broadcast_to(np.asarray(value, source.dtype), points[0].shape).ravel()
    for members, box, in_box in _by_chunk(points, source.chunks):
        block = source.read(box, cached=True)
        block[in_box] = values[members]
        yield box, block
