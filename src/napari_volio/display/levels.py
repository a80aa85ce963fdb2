"""The levels that a layer shows, such that no slice hangs or exhausts memory.

napari reads a whole plane of the coarsest level at each step of a slider, and all of that level
for the 3D view. Where a file's own coarsest level is too large for that, coarser ones are computed.
"""

from __future__ import annotations

import math

from napari_volio.arrays.array import Array
from napari_volio.arrays.boxes import (
    Box,
    Shape,
    relative_to,
    shape_of,
    start_of,
    whole_box,
    with_span,
)
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.sources.base import Overlay, Source, Voxels
from napari_volio.arrays.sources.downsample import Downsampled
from napari_volio.arrays.sources.views import window
from napari_volio.arrays.threads import Task
from napari_volio.errors import warn
from napari_volio.geometry.rounding import count_voxels
from napari_volio.limits import GIB

# The longest side of a texture that we count on a graphics driver to take.
TEXTURE_SIDE_3D = 2048
TEXTURE_SIDE_2D = 16384
# The most memory that the coarsest level may take in one view.
_COARSEST_LEVEL_BYTES = 1 * GIB
# The most stored data that is decoded to compute the 3D view.
_MOST_DECODED_BYTES_3D = 4 * GIB


def display_levels(volume: Multiscale) -> list[Source]:
    """Choose the levels of a volume's layer. No voxels are read.

    Parameters
    ----------
    volume
        The volume, or the window on it that is shown.

    Returns
    -------
    list of Source
        From finest to coarsest: the stored levels, and then as many computed ones as napari needs.

    Examples
    --------
    >>> import numpy as np
    >>> from napari_volio import Roi
    >>> wide = Array(np.zeros((2, 8, 5000), "uint8"), Roi((0, 0, 0), (2, 8, 5000)), (1, 1, 1))
    >>> [level.shape for level in display_levels(Multiscale([wide]))]
    [(2, 8, 5000), (2, 4, 2500), (2, 2, 1250)]
    """
    finest = volume[0]
    levels = _stored_levels(volume)
    while _needs_coarser_level(finest, levels):
        factors = _next_factors(finest, levels[-1].shape)
        levels.append(Downsampled(levels[-1], factors, bool(volume.info.is_labels)))
    if isinstance(levels[-1], Downsampled):
        levels[-1] = _BudgetedLevel(levels[-1], finest.label)
    return levels


def is_stack(array: Array) -> bool:
    """Tell whether an array has depth, as opposed to being a picture or a movie of pictures.

    Parameters
    ----------
    array
        One level of a volume.

    Returns
    -------
    bool
        Whether the axis before y is one of space, and has more than one plane.
    """
    axes = array.placement.axes
    return len(axes) >= 3 and axes[-3] != "t" and array.shape[-3] > 1


def _stored_levels(volume: Multiscale) -> list[Source]:
    """Crop or pad each level to cover just level 0, since napari stretches it over that."""
    finest = volume[0]
    levels = [finest.source]
    for level in volume.levels[1:]:
        fitted = window(level.source, _box_covering(finest, level))
        if _is_smaller(fitted.shape, levels[-1].shape):  # napari refuses any other
            levels.append(fitted)
    return levels


def _is_smaller(shape: Shape, other: Shape) -> bool:
    return shape != other and all(a <= b for a, b in zip(shape, other, strict=True))


def _box_covering(finest: Array, level: Array) -> Box:
    """Find the voxels of `level` that lie over `finest`. The box may reach outside `level`."""
    box = list(whole_box(level.shape[: level.n_channel_dims]))
    stored_counts = level.shape[level.n_channel_dims :]
    wanted = finest.roi - level.offset
    for begin, length, voxel_size, stored_count in zip(
        wanted.begin, wanted.shape, level.voxel_size, stored_counts, strict=True
    ):
        start = count_voxels(begin, voxel_size, "nearest")
        # Some tools round a level's shape up and others down. Both fit as they are.
        if start == 0 and abs(length / voxel_size - stored_count) < 1:
            count = stored_count
        else:
            count = max(1, count_voxels(length, voxel_size, "nearest"))
        box.append(slice(start, start + count))
    return tuple(box)


def _has_3d_view(finest: Array) -> bool:
    """Tell whether the layer has a third axis. The 3D view takes it, whatever it means."""
    channel_sliders = finest.n_channel_dims - int(finest.info.rgb)
    return len(finest.placement.axes) > 2 or channel_sliders > 0


def _needs_coarser_level(finest: Array, levels: list[Source]) -> bool:
    """Tell whether the last of `levels` is too large for memory or for a texture."""
    shape = levels[-1].shape
    has_3d_view = _has_3d_view(finest)
    viewed_shape = shape[-3:] if has_3d_view else shape[-2:]
    if math.prod(viewed_shape) * finest.dtype.itemsize > _COARSEST_LEVEL_BYTES:
        return True
    # napari itself thins out a single level that is beyond the limit for 3D. That will do for a
    # movie or for channels, which are seldom looked at in 3D.
    if has_3d_view and (len(levels) > 1 or is_stack(finest)):
        return max(shape[-3:]) > TEXTURE_SIDE_3D
    return max(shape[-2:]) > TEXTURE_SIDE_2D


def _next_factors(finest: Array, shape: Shape) -> Shape:
    """Choose by how much each axis shrinks from a level of `shape` to the next.

    y and x are always halved, or napari would choose the level at any zoom. The axis before them
    is halved only where it must be, since a plane of such a level needs several stored ones.
    """
    factors = [1] * len(shape)
    factors[-2:] = [min(2, size) for size in shape[-2:]]
    if _has_3d_view(finest) and shape[-3] > TEXTURE_SIDE_3D:
        factors[-3] = 2
    return tuple(factors)


class _BudgetedLevel(Overlay):
    """The coarsest computed level. The 3D view asks for all of it, and gets what is affordable."""

    why_read_only = Downsampled.why_read_only

    def __init__(self, base: Source, volume_label: str):
        super().__init__(base)
        self._volume_label = volume_label

    def read_tasks(self, box: Box, out: Voxels, cached: bool) -> list[Task]:
        affordable = self._affordable_part(box)
        target = out[relative_to(affordable, start_of(box))]
        return [lambda: self.base.read_into(affordable, target, cached)]

    def _affordable_part(self, box: Box) -> Box:
        """Return `box`, or with a warning only its middle planes."""
        cost = self.base.decoded_bytes(box)
        if cost <= _MOST_DECODED_BYTES_3D or self.ndim < 3:
            return box
        depth = shape_of(box)[-3]
        if depth <= 1:
            return box
        kept = max(1, depth * _MOST_DECODED_BYTES_3D // cost)
        start = box[-3].start + (depth - kept) // 2
        warn(
            f"Only the middle {kept} of {depth} planes are shown, "
            "since no level is small enough for this view",
            self._volume_label,
            "Build its pyramid in Browse volumes.",
        )
        return with_span(box, self.ndim - 3, start, start + kept)
