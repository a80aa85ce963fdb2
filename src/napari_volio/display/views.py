"""What the user is looking at, and which voxels of which level are drawn for it.

The work for one view is bounded, however large the volume is and however far the user zooms out.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from napari_volio.arrays.boxes import Box, overlap, shape_of, whole_box, with_span
from napari_volio.arrays.sources.base import Voxels
from napari_volio.display.levels import (
    COARSEST_LEVEL_BYTES,
    TEXTURE_SIDE_2D,
    TEXTURE_SIDE_3D,
    Level,
)
from napari_volio.limits import GIB, MIB

# What is drawn is grown to whole chunks, so that a short pan needs nothing new. Chunks that are
# longer than this count as several.
_LONGEST_STEP_2D = 512
_LONGEST_STEP_3D = 32
# The lengths that are tried for the sides of a view that has to be cut down.
_PART_SIDES = [round(2 ** (quarter / 4)) for quarter in range(4 * 24)]


@dataclass(frozen=True)
class View:
    """What is visible of one layer, in voxels of level 0.

    Attributes
    ----------
    box
        The visible voxels. Along a displayed axis it may reach outside the layer, or miss it.
    displayed
        The axes that are on screen, in the screen's order.
    sliced
        The axes that have a slider. The colours of an RGB image are in neither list.
    centre
        The voxel in the middle of the screen. Loading starts there.
    level
        The level that suits the zoom, or that the user has locked. None is the finest that fits.
    is_3d
        Whether the viewer is in 3D, even if the layer has only two axes to display.
    projection
        The name of the numpy function that flattens a thick slice, such as "max".
    """

    box: Box
    displayed: tuple[int, ...]
    sliced: tuple[int, ...]
    centre: tuple[int, ...]
    level: int | None
    is_3d: bool
    projection: str

    @property
    def slab(self) -> object:
        """A value that is equal for two views that differ only in where the camera is."""
        spans = [self.box[axis] for axis in self.sliced]
        return spans, self.displayed, self.is_3d, self.projection

    def flattened(self, voxels: Voxels) -> Voxels:
        """Project a thick slice.

        Parameters
        ----------
        voxels
            With all axes of the layer.

        Returns
        -------
        ndarray
            Its sliced axes have length 1. It is `voxels` itself if they have that already.
        """
        if all(voxels.shape[axis] == 1 for axis in self.sliced):
            return voxels
        project = getattr(np, self.projection)
        return np.asarray(project(voxels, axis=self.sliced, keepdims=True))

    def around_centre(self, side: int) -> View:
        """Cut this view down to its middle.

        Parameters
        ----------
        side
            The most voxels to keep along each displayed axis.

        Returns
        -------
        View
        """
        box = self.box
        for axis in self.displayed:
            span = box[axis]
            start = max(span.start, min(self.centre[axis] - side // 2, span.stop - side))
            box = with_span(box, axis, start, min(start + side, span.stop))
        return replace(self, box=box)


class Choice(NamedTuple):
    """The voxels that are drawn for a view.

    Attributes
    ----------
    number, box
        The number of the level, and a box of that level.
    is_cut_down
        Whether this is only the middle of the view, because all of it would be too much work.
    """

    number: int
    box: Box
    is_cut_down: bool = False


class _Budget(NamedTuple):
    """The most that one picture may take."""

    drawn_bytes: int
    decoded_bytes: int

    def allows(self, level: Level, box: Box, view: View) -> bool:
        sides = [shape_of(box)[axis] for axis in view.displayed]
        return (
            max(sides) <= (TEXTURE_SIDE_3D if view.is_3d else TEXTURE_SIDE_2D)
            and math.prod(sides) * level.source.dtype.itemsize <= self.drawn_bytes
            and level.source.decoded_bytes(box) <= self.decoded_bytes
        )


# For the level that a view must have: the one that suits the zoom, or in 3D the coarsest.
_NEEDED_2D = _Budget(COARSEST_LEVEL_BYTES, 2 * GIB)
_NEEDED_3D = _Budget(COARSEST_LEVEL_BYTES, 4 * GIB)
# For a finer level than that.
_FINER_2D = _Budget(32 * MIB, 2 * GIB)
_FINER_3D = _Budget(128 * MIB, 4 * GIB)
# For the middle of a view. It is small, since the user has to zoom in for the rest anyway.
_PART_2D = _Budget(32 * MIB, 256 * MIB)
_PART_3D = _Budget(128 * MIB, 1 * GIB)


def choose(levels: Sequence[Level], view: View) -> Choice | None:
    """Decide what is drawn. A level is used only if it has the slab that holds the view's planes.

    Parameters
    ----------
    levels
        Those of the layer.
    view
        What is visible.

    Returns
    -------
    Choice or None
        None if nothing of the layer is visible. A layer with one level is always drawn whole,
        since napari paints on it that way.
    """
    whole = whole_box(levels[0].source.shape)
    if len(levels) == 1:
        return Choice(0, whole_planes(levels[0], view))
    visible = overlap(view.box, whole)
    if visible is None:
        return None
    view = replace(view, box=visible)

    needed = len(levels) - 1 if view.level is None else view.level
    boxes = {number: box_to_draw(levels[number], view) for number in range(needed + 1)}
    usable = {number: box for number, box in boxes.items() if box is not None}
    tried = list(usable) if view.level is None else [max(usable)]
    for number in tried:
        if view.is_3d:
            budget = _NEEDED_3D if number == needed else _FINER_3D
        else:
            budget = _NEEDED_2D if number == needed else _FINER_2D
        if budget.allows(levels[number], usable[number], view):
            return Choice(number, usable[number])
    return _cut_down(levels, view, sorted(usable, reverse=True))


def box_to_draw(level: Level, view: View) -> Box | None:
    """Find the voxels of one level that lie under a view.

    Parameters
    ----------
    level, view
        Of one layer.

    Returns
    -------
    Box or None
        None if there are none, or if the level lacks the slab. Many tools round a level's shape
        down, and so leave the last few planes out.
    """
    source = level.source
    box = level.box_over(view.box)
    for axis in view.sliced:
        if box[axis].start < 0 or box[axis].stop > source.shape[axis]:
            return None
    for axis in view.displayed:
        step = min(source.chunks[axis], _LONGEST_STEP_3D if view.is_3d else _LONGEST_STEP_2D)
        phase = source.chunk_phase[axis]
        start = box[axis].start - (box[axis].start + phase) % step
        stop = box[axis].stop + -(box[axis].stop + phase) % step
        box = with_span(box, axis, start, stop)
    return overlap(box, level.extent)


def whole_planes(level: Level, view: View) -> Box:
    """Find all voxels of one level in a view's slab, wherever the camera is.

    Parameters
    ----------
    level, view
        Of one layer.

    Returns
    -------
    Box
        It reaches outside the level if that lacks the slab.
    """
    box = level.box_over(view.box)
    for axis in view.displayed:
        box = with_span(box, axis, level.extent[axis].start, level.extent[axis].stop)
    return box


def _cut_down(levels: Sequence[Level], view: View, numbers: list[int]) -> Choice | None:
    """Choose as much of the middle of a view as is affordable, from the first level with any."""
    for number in numbers:
        side = _longest_affordable_side(levels[number], view)
        if side is None and number > 0:
            continue
        part = view.around_centre(side or 1)
        if view.level is None:
            # Computed levels cost as much as the one that they are made from, which is sharper.
            number = next((n for n in range(number) if _is_affordable(levels[n], part)), number)
        if box := box_to_draw(levels[number], part):
            return Choice(number, box, is_cut_down=True)
    return None


def _longest_affordable_side(level: Level, view: View) -> int | None:
    def is_too_long(side: int) -> bool:
        return not _is_affordable(level, view.around_centre(side))

    count = bisect.bisect_left(_PART_SIDES, True, key=is_too_long)
    return _PART_SIDES[count - 1] if count else None


def _is_affordable(level: Level, part: View) -> bool:
    box = box_to_draw(level, part)
    budget = _PART_3D if part.is_3d else _PART_2D
    return box is not None and budget.allows(level, box, part)
