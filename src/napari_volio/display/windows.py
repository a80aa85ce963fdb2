"""Showing only a window on a volume of which even one plane would take too long to read."""

from __future__ import annotations

import math
from collections.abc import Sequence

from napari_volio.arrays.array import Array
from napari_volio.arrays.boxes import box_at, whole_box
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.display.levels import TEXTURE_SIDE_3D, is_stack
from napari_volio.limits import GIB, MIB

# The most stored data that is decoded for one plane: of a whole volume, and of a window on one.
_WHOLE_PLANE_BYTES = 2 * GIB
_WINDOW_PLANE_BYTES = 256 * MIB
_MIDDLE = (0.5, 0.5, 0.5)


def needs_window(volume: Multiscale) -> bool:
    """Tell whether a volume is too large to be shown whole.

    Parameters
    ----------
    volume
        With all the levels that it has.

    Returns
    -------
    bool
        Whether one plane of its layer's coarsest level would take over 2 GiB of decoding.
    """
    coarsest = volume[-1]
    shape = list(coarsest.shape[-2:])
    if is_stack(coarsest):
        # A very deep stack gets computed levels that halve z too, and one plane of those is made
        # from several stored planes.
        stored_planes = math.ceil(coarsest.shape[-3] / TEXTURE_SIDE_3D)
        shape.insert(0, stored_planes)
    return _decoded_bytes(coarsest, shape) > _WHOLE_PLANE_BYTES


def window_on(volume: Multiscale, centre: Sequence[float] = _MIDDLE) -> Multiscale:
    """Crop a volume to a part that is quick to show.

    Parameters
    ----------
    volume
        One for which `needs_window` is true.
    centre
        The middle of the window along z, y and x, each as a fraction of the volume's length.

    Returns
    -------
    Multiscale
        The crop. It has all channels and time points.
    """
    coarsest = volume[-1]
    shape = _window_shape(coarsest)
    starts = [
        _window_start(centre[axis], shape[axis], coarsest.shape[axis], coarsest.source.chunks[axis])
        for axis in range(-len(shape), 0)
    ]
    other_axes = whole_box(coarsest.shape[: -len(shape)])
    return volume.crop(coarsest.roi_of((*other_axes, *box_at(starts, shape))))


def _decoded_bytes(array: Array, last_sides: Sequence[int]) -> int:
    """Count the bytes decoded for a box that has these last sides, and is otherwise 1 thick."""
    thin_sides = [1] * (len(array.shape) - len(last_sides))
    return array.source.decoded_bytes(whole_box([*thin_sides, *last_sides]))


def _window_shape(array: Array) -> list[int]:
    """Choose the window's size along y and x, and for a stack along z too."""
    sides = [min(size, TEXTURE_SIDE_3D) for size in array.shape[-2:]]
    chunk_sides = array.source.chunks[-2:]
    while _decoded_bytes(array, sides) > _WINDOW_PLANE_BYTES:
        if all(side <= chunk for side, chunk in zip(sides, chunk_sides, strict=True)):
            break  # less than a chunk costs no less to decode
        sides = [math.ceil(side / 2) for side in sides]
    if is_stack(array):
        sides.insert(0, min(array.shape[-3], TEXTURE_SIDE_3D))
    return sides


def _window_start(fraction: float, side: int, size: int, chunk: int) -> int:
    """Place the window along one axis: inside the array, and if possible on a chunk's edge."""
    step = chunk if chunk < side else 1
    start = round((fraction * size - side / 2) / step) * step
    return max(0, min(start, size - side))
