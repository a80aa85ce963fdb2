"""Reading only what is in memory, for the thread that draws and must never wait."""

from __future__ import annotations

from contextvars import ContextVar

import numpy as np
from numpy.typing import NDArray

from napari_volio.arrays.boxes import Box, shape_of
from napari_volio.arrays.cache import ChunkSet
from napari_volio.arrays.sources.base import Leaf, Peek, Source, Voxels
from napari_volio.arrays.threads import Task

_is_peeking = ContextVar("is_peeking", default=False)


def peek(source: Source, box: Box) -> tuple[Voxels, NDArray[np.bool_] | None, ChunkSet]:
    """Take what the cache holds of a box. No file is opened, and no server is asked.

    Parameters
    ----------
    source, box
        As for `Source.read`.

    Returns
    -------
    voxels : ndarray
        They are exact, except where they are missing.
    missing : ndarray or None
        A mask of the same shape. None if nothing is missing.
    chunks : ChunkSet
        The chunks under the box, whether they were found or not.

    Examples
    --------
    >>> from napari_volio import Roi, open_ds, prepare_ds
    >>> row = prepare_ds("fly.zarr", "raw", Roi((0, 0), (1, 4)), (1, 1), "u1", chunks=2)
    >>> row[row.roi] = 7
    >>> source = open_ds("fly.zarr", "raw").source
    >>> _ = source.read((slice(0, 1), slice(0, 1)), cached=True)
    >>> voxels, missing, _ = peek(source, (slice(0, 1), slice(0, 4)))
    >>> voxels.tolist(), missing.tolist()
    ([[7, 7, 0, 0]], [[False, False, True, True]])
    """
    voxels = np.zeros(shape_of(box), source.dtype)
    found = Peek()
    token = _is_peeking.set(True)
    try:
        source.peek_into(box, voxels, found)
    finally:
        _is_peeking.reset(token)
    if not found.missing:
        return voxels, None, found.chunks
    missing = np.zeros(voxels.shape, bool)
    for part in found.missing:
        _same_part_of(missing, part, voxels)[...] = True
    return voxels, missing, found.chunks


def _same_part_of(mask: NDArray[np.bool_], part: Voxels, whole: Voxels) -> NDArray[np.bool_]:
    """View a mask as `part` views `whole`, however the sources between have turned the axes."""
    offset = (part.ctypes.data - whole.ctypes.data) // whole.itemsize
    strides = tuple(stride // whole.itemsize for stride in part.strides)
    return np.ndarray(part.shape, bool, mask, offset, strides)


def is_peeking() -> bool:
    """Tell a source that opens files on demand whether it may do so.

    Returns
    -------
    bool
        If true, it gives `NOT_OPENED` as the leaf for each file that is not open yet.
    """
    return _is_peeking.get()


class _NotOpened(Leaf):
    """A leaf of which nothing is in memory."""

    def read_tasks(self, box: Box, out: Voxels, cached: bool) -> list[Task]:
        raise NotImplementedError("It is only peeked at")


NOT_OPENED = _NotOpened()
