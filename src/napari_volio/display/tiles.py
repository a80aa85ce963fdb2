"""Cutting a box into the small jobs that the scheduler runs, from the centre outward."""

from __future__ import annotations

import math

import numpy as np

from napari_volio.arrays.boxes import Box, box_at, cells_under, shape_of, shifted, start_of
from napari_volio.arrays.threads import CORES
from napari_volio.display.levels import Level
from napari_volio.display.views import View
from napari_volio.limits import MIB

# On a local disk, chunks are loaded in groups of up to this size, which share the cost of a job.
_LOCAL_TILE_BYTES = 4 * MIB
_FEWEST_LOCAL_TILES = 2 * CORES
_MOST_TILES = 2**15


class Tiles:
    """The parts of a box, in the order in which they are loaded. They follow the chunks.

    A tile is as thick as the box along the axes that are not displayed.

    Parameters
    ----------
    level, box
        The level, and the box of it that is cut up.
    view
        Gives the displayed axes and the centre.
    """

    def __init__(self, level: Level, box: Box, view: View):
        self._box = box
        self._displayed = sorted(view.displayed)
        self._phase = level.source.chunk_phase
        self._shape = list(level.source.chunks)
        while self._should_grow(level):
            self._grow()

        grid = self._grid()
        self._cells = np.indices(shape_of(grid)).reshape(len(grid), -1).T + start_of(grid)
        centre = shifted(level.box_over(box_at(view.centre, [1] * len(box))), self._phase)
        middles = (self._cells + 0.5) * [self._shape[axis] for axis in self._displayed]
        offsets = middles - [centre[axis].start for axis in self._displayed]
        self._order = np.argsort(np.square(offsets).sum(axis=1), kind="stable")

    def __len__(self) -> int:
        return len(self._order)

    def __getitem__(self, number: int) -> Box:
        return self._box_of(self._cells[self._order[number]].tolist())

    def _box_of(self, cell: list[int]) -> Box:
        spans = list(self._box)
        for axis, position in zip(self._displayed, cell, strict=True):
            start = position * self._shape[axis] - self._phase[axis]
            stop = start + self._shape[axis]
            spans[axis] = slice(max(start, spans[axis].start), min(stop, spans[axis].stop))
        return tuple(spans)

    def _grid(self) -> Box:
        """Find the tiles that the box touches, along the displayed axes."""
        cells = cells_under(shifted(self._box, self._phase), tuple(self._shape))
        return tuple(cells[axis] for axis in self._displayed)

    def _should_grow(self, level: Level) -> bool:
        grid = self._grid()
        count = math.prod(shape_of(grid))
        if count > _MOST_TILES:
            return True
        if level.is_remote or count < 2 * _FEWEST_LOCAL_TILES:  # each request needs its own thread
            return False
        middle_tile = self._box_of([(span.start + span.stop) // 2 for span in grid])
        return 2 * level.source.decoded_bytes(middle_tile) <= _LOCAL_TILE_BYTES

    def _grow(self) -> None:
        """Double a tile's shortest side, among the axes that have more than one tile."""
        counts = dict(zip(self._displayed, shape_of(self._grid()), strict=True))
        divided_axes = [axis for axis in reversed(self._displayed) if counts[axis] > 1]
        self._shape[min(divided_axes, key=lambda axis: self._shape[axis])] *= 2
