"""Edits held in memory over a source that stays untouched."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from napari_volio.arrays.boxes import Box, Index, cell_box, clip, cut
from napari_volio.arrays.source import Leaf, Source, Voxels
from napari_volio.arrays.threads import Task

_TILE = 128


class Painted(Leaf):
    """Immutable: an edit gives a new one, so that earlier slices and copies keep their voxels."""

    why_read_only = "brush strokes are held in memory; export the layer to store them"

    def __init__(self, base: Source, tiles: Mapping[Index, Voxels]):
        self.base, self.tiles = base, tiles
        self.shape, self.dtype, self.chunks = base.shape, base.dtype, base.chunks
        self.tile_shape = clip((*[1] * base.ndim, _TILE, _TILE)[-base.ndim :], base.shape)

    def read_tasks(self, box: Box, out: Voxels, cached: bool) -> list[Task]:
        def fill() -> None:
            out[...] = self.base.read(box, cached=cached)
            for index, in_tile, in_box in cut(box, self.tile_shape):
                if index in self.tiles:
                    out[in_box] = self.tiles[index][in_tile]

        return [fill]

    def prefetch_tasks(self, box: Box) -> list[Task]:
        return [task for leaf, part in self.base.leaves(box) for task in leaf.prefetch_tasks(part)]


def painted(source: Source, box: Box, values: Voxels) -> Painted:
    """`source` with `values` in `box`."""
    before = source if isinstance(source, Painted) else Painted(source, {})
    tiles = dict(before.tiles)
    for index, in_tile, in_box in cut(box, before.tile_shape):
        tile = before.read(cell_box(index, before.tile_shape, before.shape), cached=True)
        if not np.array_equal(tile[in_tile], values[in_box]):
            tile[in_tile] = values[in_box]
            tiles[index] = tile
    return Painted(before.base, tiles)
