"""Brush strokes: edits that are held in memory, over a source that stays untouched.

napari also addresses single voxels, by one index array for each axis, which dask cannot do. Such
points are taken a chunk at a time, since the box around them may be the whole volume.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_volio.arrays.boxes import (
    Box,
    Index,
    Shape,
    clip_shape,
    cut_into_cells,
    shifted,
    start_of,
)
from napari_volio.arrays.sources.base import Peek, Source, Voxels
from napari_volio.arrays.sources.wrappers import Overlay
from napari_volio.arrays.threads import Task

Points = tuple[Voxels, ...]  # an array of indices for each axis, all of one shape

_TILE_SIDE = 128


class _Tile(NamedTuple):
    """The strokes in one tile. Its values count only where it is painted."""

    values: Voxels
    is_painted: NDArray[np.bool_]


class Painted(Overlay):
    """A source with some of its voxels painted over. `with_strokes` makes one.

    Its strokes never change. An edit gives a new one, so that earlier slices and copies keep their
    voxels. All voxels that are not painted are those of the base, also after a write to that.

    Parameters
    ----------
    base
        The voxels under the strokes.
    tiles
        The tiles that have painted voxels, by their position in the grid of tiles.

    Attributes
    ----------
    tile_shape
        A square within one plane.
    """

    why_read_only = "Brush strokes are held in memory, so export the layer to store them"

    def __init__(self, base: Source, tiles: Mapping[Index, _Tile]):
        super().__init__(base)
        self.tiles = tiles
        tile_shape = [_TILE_SIDE if axis >= base.ndim - 2 else 1 for axis in range(base.ndim)]
        self.tile_shape = clip_shape(tile_shape, base.shape)

    def read_tasks(self, box: Box, out: Voxels, cached: bool) -> list[Task]:
        return [partial(self._read_with_tiles, box, out, cached)]

    def _read_with_tiles(self, box: Box, out: Voxels, cached: bool) -> None:
        self.base.read_into(box, out, cached)
        self._lay_tiles_over(box, out)

    def peek_into(self, box: Box, out: Voxels, peek: Peek) -> None:
        self.base.peek_into(box, out, peek)
        self._lay_tiles_over(box, out)

    def _lay_tiles_over(self, box: Box, out: Voxels) -> None:
        for index, in_tile, in_box in cut_into_cells(box, self.tile_shape):
            if tile := self.tiles.get(index):
                np.copyto(out[in_box], tile.values[in_tile], where=tile.is_painted[in_tile])


def with_strokes(source: Source, strokes: Iterable[tuple[Box, Voxels]]) -> Painted:
    """Paint on a source, in memory.

    Parameters
    ----------
    source
        It may have been painted on already, and is left as it is.
    strokes
        Boxes, each with all its new values.

    Returns
    -------
    Painted
        Voxels that are set back to the base's value, as undo does, no longer count as painted.
    """
    before = source if isinstance(source, Painted) else Painted(source, {})
    tiles = dict(before.tiles)
    shape = before.tile_shape
    unpainted = _Tile(np.zeros(shape, source.dtype), np.zeros(shape, bool))
    for box, values in strokes:
        for index, in_tile, in_box in cut_into_cells(box, shape):
            underneath = before.base.read(shifted(in_box, start_of(box)), cached=True)
            old = tiles.pop(index, unpainted)
            new = _Tile(old.values.copy(), old.is_painted.copy())
            new.values[in_tile] = values[in_box]
            new.is_painted[in_tile] = values[in_box] != underneath
            if new.is_painted.any():
                tiles[index] = new
    return Painted(before.base, tiles)


def parse_points(key: Any, shape: Shape) -> Points | None:
    """Recognise a numpy index that has an array of integers for each axis.

    Parameters
    ----------
    key, shape
        What stands between the brackets, and the shape of the array.

    Returns
    -------
    Points or None
        The arrays, broadcast to one shape and without negative indices. None for any other kind of
        index, and for an array with one axis, which dask can index by itself.

    Raises
    ------
    IndexError
        If a point is outside the array.
    """
    if not isinstance(key, tuple) or len(key) != len(shape) or len(shape) < 2:
        return None
    if not all(isinstance(item, np.ndarray) and item.dtype.kind in "iu" for item in key):
        return None
    points = []
    for indices, size in zip(np.broadcast_arrays(*key), shape, strict=True):
        if indices.size and not -size <= int(indices.min()) <= int(indices.max()) < size:
            raise IndexError(f"An index is outside the shape {shape}")
        points.append(indices.astype(np.int64) % max(size, 1))
    return tuple(points)


def _by_chunk(points: Points, chunks: Shape) -> Iterator[tuple[Voxels, Box, Points]]:
    """Group points by chunk. Yield their numbers, the box around them, and their places in it."""
    coordinates = np.stack([indices.ravel() for indices in points])  # a column for each point
    if not coordinates.size:
        return
    chunk_indices = coordinates // np.array(chunks)[:, None]
    # The sort is stable, so of two values for one voxel the later still wins.
    order = np.lexsort(chunk_indices)
    next_is_elsewhere = np.diff(chunk_indices[:, order]).any(axis=0)
    group_starts = np.flatnonzero(next_is_elsewhere) + 1
    for numbers in np.split(order, group_starts):
        group = coordinates[:, numbers]
        start = group.min(axis=1)
        stop = group.max(axis=1) + 1
        box = tuple(map(slice, start.tolist(), stop.tolist()))
        yield numbers, box, tuple(group - start[:, None])


def read_points(
    read: Callable[[Box], Voxels], points: Points, chunks: Shape, dtype: np.dtype[Any]
) -> Voxels:
    """Read single voxels.

    Parameters
    ----------
    read
        A function that reads a box.
    points
        As `parse_points` gives them.
    chunks, dtype
        Those of the array that is read.

    Returns
    -------
    ndarray
        The values, in the shape of the index arrays.
    """
    values = np.empty(points[0].size, dtype)
    for numbers, box, in_box in _by_chunk(points, chunks):
        values[numbers] = read(box)[in_box]
    return values.reshape(points[0].shape)


def strokes_at_points(source: Source, points: Points, value: Any) -> Iterator[tuple[Box, Voxels]]:
    """Turn an assignment to single voxels into strokes for `with_strokes`.

    Parameters
    ----------
    source
        What is painted on.
    points
        As `parse_points` gives them.
    value
        One value for all of them, or one for each.

    Yields
    ------
    tuple
        A box around the points in one chunk, and all its voxels with those points changed.
    """
    values = np.broadcast_to(np.asarray(value, source.dtype), points[0].shape).ravel()
    for numbers, box, in_box in _by_chunk(points, source.chunks):
        block = source.read(box, cached=True)
        block[in_box] = values[numbers]
        yield box, block
