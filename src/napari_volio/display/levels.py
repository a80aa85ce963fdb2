"""The levels that a layer shows, such that no slice hangs or exhausts memory."""

from __future__ import annotations

import math
from collections.abc import Sequence

from napari_volio.arrays.array import Array
from napari_volio.arrays.boxes import (
    Box,
    Shape,
    box_at,
    ceil_divide,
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
from napari_volio.limits import GIB, MIB

TEXTURE_SIDE_3D = 2048
TEXTURE_SIDE_2D = 16384
COARSEST_BYTES = 1 * GIB
PLANE_BYTES = 2 * GIB
WINDOW_PLANE_BYTES = 256 * MIB
VOLUME_BYTES = 4 * GIB


def _plane(array: Array, sides: Sequence[int] | None = None) -> Box:
    return whole_box((*[1] * (len(array.shape) - 2), *(sides or array.shape[-2:])))


def needs_window(volume: Multiscale) -> bool:
    coarsest = volume[-1]
    if coarsest.source.decoded_bytes(_plane(coarsest)) > PLANE_BYTES:
        return True
    # Computed levels would have to halve z too, and then take many planes to make one.
    depth = -(-coarsest.shape[-3] // TEXTURE_SIDE_3D) if _is_stack(coarsest) else 1
    slab = with_span(_plane(coarsest), len(coarsest.shape) - 3, 0, depth) if depth > 1 else None
    return slab is not None and coarsest.source.decoded_bytes(slab) > PLANE_BYTES


def _is_stack(array: Array) -> bool:
    return array.placement.axes[-3:-2] not in ((), ("t",)) and array.shape[-3] > 1


def windowed(volume: Multiscale, centre: Sequence[float] | None = None) -> Multiscale:
    """A part that is quick to show, around `centre` (fractions of each spatial axis)."""
    coarsest = volume[-1]
    sides = [min(size, TEXTURE_SIDE_3D) for size in coarsest.shape[-2:]]
    while coarsest.source.decoded_bytes(_plane(coarsest, sides)) > WINDOW_PLANE_BYTES:
        if all(
            side <= chunk for side, chunk in zip(sides, coarsest.source.chunks[-2:], strict=True)
        ):
            break
        sides = [-(-side // 2) for side in sides]
    if _is_stack(coarsest):
        sides.insert(0, min(coarsest.shape[-3], TEXTURE_SIDE_3D))
    count = len(sides)
    fractions = (0.5, 0.5, 0.5, *(centre or ()))[-count:]
    columns = zip(
        fractions, sides, coarsest.shape[-count:], coarsest.source.chunks[-count:], strict=True
    )
    starts = [_window_start(*column) for column in columns]
    box = (*whole_box(coarsest.shape[:-count]), *box_at(starts, sides))
    return volume.crop(coarsest.roi_of(box))


def _window_start(fraction: float, side: int, size: int, chunk: int) -> int:
    step = chunk if chunk < side else 1
    return max(0, min(round((fraction * size - side / 2) / step) * step, size - side))


def display_levels(volume: Multiscale) -> list[Source]:
    """napari stretches each level over level 0, so each is cropped or padded to cover just that."""
    levels = [volume[0].source]
    for level in volume.levels[1:]:
        fitted = window(level.source, _box_over(level, volume[0]))
        if _is_smaller(fitted.shape, levels[-1].shape):
            levels.append(fitted)
    for factors in _missing_steps(volume[0], levels[-1].shape, len(levels) > 1):
        levels.append(Downsampled(levels[-1], factors, bool(volume.info.is_labels)))
    if isinstance(levels[-1], Downsampled):
        levels[-1] = BudgetedLevel(levels[-1], volume[0].label)
    return levels


def _is_smaller(shape: Shape, above: Shape) -> bool:
    return shape != above and all(a <= b for a, b in zip(shape, above, strict=True))


def _box_over(level: Array, finest: Array) -> Box:
    channels = level.n_channel_dims
    box = list(whole_box(level.shape[:channels]))
    local = finest.roi - level.offset
    for begin, length, size, stored in zip(
        local.begin, local.shape, level.voxel_size, level.shape[channels:], strict=True
    ):
        start = count_voxels(begin, size, "nearest")
        fits = start == 0 and abs(length / size - stored) < 1
        count = stored if fits else max(1, count_voxels(length, size, "nearest"))
        box.append(slice(start, start + count))
    return tuple(box)


def _missing_steps(finest: Array, shape: Shape, has_levels: bool) -> list[Shape]:
    """The 3D view takes the last three axes, whatever they mean.

    The first of them is halved only where it must be, since a plane of such a level needs several
    stored ones. y and x are always halved, or napari would choose the level at any zoom.
    """
    steps: list[Shape] = []
    deep = len(finest.placement.axes) > 2 or finest.n_channel_dims > finest.info.rgb
    while True:
        # Of a single level, napari itself thins out what is beyond the texture limit.
        in_3d = deep and (has_levels or bool(steps) or _is_stack(finest))
        sides = shape[-3:] if in_3d else shape[-2:]
        nbytes = math.prod(shape[-3:] if deep else sides) * finest.dtype.itemsize
        if (
            max(sides) <= (TEXTURE_SIDE_3D if in_3d else TEXTURE_SIDE_2D)
            and nbytes <= COARSEST_BYTES
        ):
            return steps
        factors = [1] * (len(shape) - 2) + [min(2, size) for size in shape[-2:]]
        if deep and shape[-3] > TEXTURE_SIDE_3D:
            factors[-3] = 2
        steps.append(tuple(factors))
        shape = ceil_divide(shape, factors)


class BudgetedLevel(Overlay):
    """The coarsest computed level. The 3D view asks for all of it, and gets what is affordable."""

    why_read_only = Downsampled.why_read_only

    def __init__(self, base: Source, label: str):
        super().__init__(base)
        self._volume_label = label

    def read_tasks(self, box: Box, out: Voxels, cached: bool) -> list[Task]:
        part, cost = box, self.base.decoded_bytes(box)
        if cost > VOLUME_BYTES and self.ndim > 2 and shape_of(box)[-3] > 1:
            depth = shape_of(box)[-3]
            kept = max(1, depth * VOLUME_BYTES // cost)
            start = box[-3].start + (depth - kept) // 2
            part = with_span(box, self.ndim - 3, start, start + kept)
            warn(
                f"{self._volume_label} has no level small enough for this view, which shows only "
                f"the middle {kept} of {depth} planes. Build its pyramid in Browse volumes"
            )
        view = out[relative_to(part, start_of(box))]
        return [lambda: self.base.read_into(part, view, cached)]
