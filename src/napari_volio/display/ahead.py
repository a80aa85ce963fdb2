"""Loading what the user will probably look at next, once what is visible is there."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from typing import NamedTuple

from napari_volio.arrays.boxes import Box, cells_touched, overlap, with_span
from napari_volio.arrays.cache import cache
from napari_volio.arrays.scheduler import Request, Urgency
from napari_volio.display.levels import Level
from napari_volio.display.tiles import Tiles
from napari_volio.display.views import Choice, View, whole_planes
from napari_volio.errors import VolioError
from napari_volio.limits import MIB

# Thin chunks are loaded this many planes ahead, and thick ones one chunk ahead.
PLANES_AHEAD = 4
# The cache has to hold the chunks behind the view, those in it, and those ahead.
_SLABS_PER_BUDGET = 3
# The whole plane of the coarsest level is loaded if it is no more than this.
_OVERVIEW_CHUNKS = 16
_OVERVIEW_BYTES = 16 * MIB


class _Scroll(NamedTuple):
    """A move of one slider, by a number of planes that is negative for going back."""

    axis: int
    step: int


class Lookahead:
    """Follows the views of one layer, and guesses the next ones."""

    def __init__(self) -> None:
        self._last_view: View | None = None
        self._scroll: _Scroll | None = None
        self._requests: list[tuple[Level, Box, Request]] = []

    def requests(self, levels: Sequence[Level], view: View, choice: Choice) -> list[Request]:
        """Note a new view, and plan what to load after it.

        Parameters
        ----------
        levels, view, choice
            The layer's levels, what is visible, and what is drawn for that.

        Returns
        -------
        list of Request
            The planes or time points beyond a slider that has just been moved a little. Before
            them comes an overview, so that a pan or a zoom out has something to show at once.
        """
        if self._last_view is not None and view.slab != self._last_view.slab:
            self._scroll = _scroll_between(self._last_view, view)
        self._last_view = view

        wanted = []
        if choice.number < len(levels) - 1 and (box := _overview(levels[-1], view)):
            wanted.append((levels[-1], box))
        if self._scroll is not None:
            level = levels[choice.number]
            wanted += [(level, box) for box in _boxes_ahead(level, choice.box, self._scroll)]
        self._requests = [(level, box, self._request(level, box, view)) for level, box in wanted]
        return [request for _, _, request in self._requests]

    def _request(self, level: Level, box: Box, view: View) -> Request:
        """Go on with the request from the step before if it is the same, or else make one."""
        for old_level, old_box, request in self._requests:
            if old_level is level and old_box == box:
                return request
        return request_for_cache(level, box, view)


def request_for_cache(level: Level, box: Box, view: View) -> Request:
    """Plan to bring some chunks into the cache, once all that is visible has been loaded.

    Parameters
    ----------
    level, box, view
        As for `Tiles`.

    Returns
    -------
    Request
    """
    tiles = Tiles(level, box, view)

    def load(number: int) -> None:
        # A chunk that fails here fails again, and is reported, when it is looked at.
        with contextlib.suppress(VolioError, OSError, MemoryError):
            level.source.read(tiles[number], cached=True)

    return Request(load, len(tiles), Urgency.AHEAD, level.is_remote)


def _scroll_between(last_view: View, view: View) -> _Scroll | None:
    if last_view.sliced != view.sliced:
        return None
    moved_axes = [axis for axis in view.sliced if last_view.box[axis] != view.box[axis]]
    if len(moved_axes) != 1:
        return None
    (axis,) = moved_axes
    is_forward = view.box[axis].stop > last_view.box[axis].stop
    if is_forward:
        return _Scroll(axis, view.box[axis].stop - last_view.box[axis].stop)
    return _Scroll(axis, view.box[axis].start - last_view.box[axis].start)


def _boxes_ahead(level: Level, box: Box, scroll: _Scroll) -> list[Box]:
    """Pick one plane in each of the next layers of chunks. A jump says nothing about the next."""
    axis, step = scroll
    source = level.source
    depth = source.chunks[axis]
    if abs(step) / level.factors[axis] > max(depth // 2, PLANES_AHEAD):
        return []
    plane = box[axis].stop - 1 if step > 0 else box[axis].start
    chunk_start = plane - (plane + source.chunk_phase[axis]) % depth
    boxes = []
    room = cache.budget // _SLABS_PER_BUDGET
    for distance in range(1, 1 + math.ceil(PLANES_AHEAD / depth)):
        if step > 0:
            plane = chunk_start + distance * depth
        else:
            plane = chunk_start - (distance - 1) * depth - 1
        if not 0 <= plane < source.shape[axis]:
            break
        ahead = with_span(box, axis, plane, plane + 1)
        room -= source.decoded_bytes(ahead)
        if room < 0:
            break
        boxes.append(ahead)
    return boxes


def _overview(coarsest: Level, view: View) -> Box | None:
    box = overlap(whole_planes(coarsest, view), coarsest.extent)
    if box is None or view.is_3d:
        return None
    source = coarsest.source
    if cells_touched(box, source.chunks) > _OVERVIEW_CHUNKS:
        return None
    return box if source.decoded_bytes(box) <= _OVERVIEW_BYTES else None
