"""Edits held in memory over a source that stays untouched."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from napari_volio.arrays.boxes import Box, Index, cell_box, clip, cut
from napari_volio.arrays.source import Overlay, Source, Voxels
from napari_volio.arrays.threads import Task

_TILE = 128


class Painted(Overlay):
    """Immutable: an edit gives a new one, so that earlier slices and copies keep their voxels."""

    why_read_only = "brush strokes are held in memory; export the layer to store them"

    def __init__(self, base: Source, tiles: Mapping[Index, Voxels]):
        super().__init__(base)
        self.tiles = tiles
        self.tile_shape = clip((*[1] * base.ndim, _TILE, _TILE)[-base.ndim :], base.shape)

    def read_tasks(self, box: Box, out: Voxels, cached: bool) -> list[Task]:
        def fill() -> None:
            self.base.read_into(box, out, cached)
            for index, in_tile, in_box in cut(box, self.tile_shape):
                if index in self.tiles:
                    out[in_box] = self.tiles[index][in_tile]

        return [fill]


def painted(source: Source, strokes: Iterable[tuple[Box, Voxels]]) -> Painted:
    """`source` with each stroke's values in its box."""
    before = source if isinstance(source, Painted) else Painted(source, {})
    tiles = dict(before.tiles)
    after = Painted(before.base, tiles)
    for box, values in strokes:
        for index, in_tile, in_box in cut(box, after.tile_shape):
            tile = after.read(cell_box(index, after.tile_shape, after.shape), cached=True)
            if not np.array_equal(tile[in_tile], values[in_box]):
                tile[in_tile] = values[in_box]
                tiles[index] = tile
    return after
