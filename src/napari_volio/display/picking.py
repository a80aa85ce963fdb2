"""The values under the mouse. They are exact or unknown, and never those of a preview."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from napari_volio.arrays.boxes import Box, covers, overlap, whole_box, with_span
from napari_volio.arrays.sources.base import Voxels
from napari_volio.display.camera import Floats
from napari_volio.display.frames import Frame
from napari_volio.display.levels import Level
from napari_volio.display.pictures import Picture
from napari_volio.display.views import View, choose
from napari_volio.geometry.rounding import TOLERANCE


def value_at(
    levels: Sequence[Level], view: View, frame: Frame | None, position: Floats, may_wait: bool
) -> tuple[int, Any]:
    """Look up one voxel of a view's slab, at the level that is drawn.

    Parameters
    ----------
    levels, view, frame
        The layer's levels, the view that gives the slab, and the frame on screen if there is one.
    position
        In voxels of level 0. Only the displayed axes count.
    may_wait
        Whether to read the voxel. Otherwise it is known only if it has arrived in `frame`.

    Returns
    -------
    number : int
        That of the level.
    value : object
        None if the position is outside the layer, or the voxel is not known.
    """
    number = 0 if frame is None else frame.level.number
    if not covers(levels[0].extent, _voxel_at(levels[0], view, position)):
        return number, None
    while not covers(levels[number].extent, _voxel_at(levels[number], view, position)):
        number -= 1
    level = levels[number]
    in_level = _voxel_at(level, view, position)

    if may_wait:
        voxels = view.flattened(level.source.read(in_level, cached=True))
    elif frame and frame.level.number == number and frame.view.slab == view.slab:
        if not frame.has(in_level):
            return number, None
        voxels = frame.voxels[frame.place_of(in_level)]
    else:
        return number, None
    return number, voxels[(0,) * len(position)]


def _voxel_at(level: Level, view: View, position: Floats) -> Box:
    """Find the voxel that is drawn at a position. Its edges may cut through those of level 0."""
    box = level.box_over(view.box)
    for axis in view.displayed:
        from_corner = position[axis] + 0.5 - level.shift[axis]
        at = math.floor(from_corner / level.factors[axis] + TOLERANCE)
        box = with_span(box, axis, at, at + 1)
    return box


def values_along(
    levels: Sequence[Level], view: View, frame: Frame | None, ends: Floats, may_wait: bool
) -> Voxels | None:
    """Look up the voxels on a ray through a 3D view.

    Parameters
    ----------
    levels, view, frame
        As for `value_at`.
    ends
        The first and the last point, as for `Picture.along_ray`.
    may_wait
        Whether to read the voxels if `frame` does not have them all.

    Returns
    -------
    ndarray or None
        None if they are not known.
    """
    box = view.box
    for axis, low, high in zip(view.displayed, ends.min(axis=0), ends.max(axis=0), strict=True):
        box = with_span(box, axis, int(np.floor(low)), int(np.floor(high)) + 1)
    inside = overlap(box, whole_box(levels[0].source.shape))
    if inside is None:
        return None
    around_ray = replace(view, box=inside)

    is_current = frame is not None and frame.is_exact and frame.view.slab == view.slab
    if frame and is_current and (not may_wait or frame.lies_under(around_ray)):
        return Picture(frame, frame.voxels).along_ray(*ends)
    choice = choose(levels, around_ray) if may_wait else None
    if choice is None:
        return None
    # `choose` takes all of a layer that has only one level, which is more than the ray needs.
    box_to_read = inside if len(levels) == 1 else choice.box
    frame = Frame(levels[choice.number], box_to_read, around_ray)
    frame.load_now()
    return Picture(frame, frame.voxels).along_ray(*ends)
