"""Showing a layer's first plane before its chunks go into the cache.

A plane may be a sixty-fourth of the chunks that are decoded for it. With a codec as fast as Blosc,
getting fresh memory for those from the system takes longer than decoding them. So they are decoded
into memory that is used again and again, and decoded once more for the cache when the plane is up.
"""

from __future__ import annotations

import math

from napari_volio.arrays.boxes import Box, shape_of
from napari_volio.arrays.cache import not_adding_to_cache
from napari_volio.arrays.sources.base import Voxels
from napari_volio.display.frames import Frame
from napari_volio.display.levels import Level
from napari_volio.limits import MIB

_FEWEST_DECODED_BYTES = 64 * MIB
_FEWEST_PLANES_PER_CHUNK = 8


def is_worth_showing_first(frame: Frame) -> bool:
    """Tell whether a frame is a thin slice of many local chunks that decode quickly.

    Parameters
    ----------
    frame
        The first of its layer.

    Returns
    -------
    bool
    """
    level = frame.level
    if level.is_remote or level.is_computed or frame.view.is_3d or not level.source.has_fast_codec:
        return False
    drawn_bytes = math.prod(shape_of(frame.box)) * level.source.dtype.itemsize
    fewest = max(_FEWEST_DECODED_BYTES, _FEWEST_PLANES_PER_CHUNK * drawn_bytes)
    return level.source.decoded_bytes(frame.box) >= fewest


def read_past_cache(level: Level, box: Box) -> Voxels:
    """Read a tile of a first plane.

    Parameters
    ----------
    level, box
        What to read.

    Returns
    -------
    ndarray
        Chunks that the cache holds are used, but none is added to it.
    """
    with not_adding_to_cache():
        return level.source.read(box, cached=True)
