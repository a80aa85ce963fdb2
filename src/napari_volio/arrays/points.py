"""Reading and painting single voxels by one index array an axis. napari edits so; dask cannot.

The points are taken a chunk at a time, since the box around them may be the whole volume.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from napari_volio.arrays.boxes import Box, Shape
from napari_volio.arrays.source import Source, Voxels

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
