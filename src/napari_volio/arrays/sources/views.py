"""Sources that rearrange other sources without touching voxels."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from napari_volio.arrays.boxes import (
    Box,
    Index,
    Shape,
    clip_shape,
    cut_into_cells,
    multiply,
    overlap,
    relative_to,
    shape_of,
    shifted,
    start_of,
    whole_box,
)
from napari_volio.arrays.info import Origin
from napari_volio.arrays.sources.base import Overlay, Piece, Source, Voxels, Wrapper
from napari_volio.arrays.sources.identity import PlacementGuard


class View(Wrapper):
    """The same voxels as `base`, for subclasses to vary."""

    def __init__(self, base: Source):
        super().__init__(base)
        self.why_read_only = base.why_read_only

    def pieces(self, box: Box, values: Voxels) -> Iterator[Piece]:
        return self.base.pieces(box, values)


class OpenedLevel(View):
    """A level of a volume as it was opened: it knows where it is from, and where it was placed."""

    def __init__(self, base: Source, origin: Origin, guard: PlacementGuard):
        super().__init__(base)
        self.origin, self.disk_paths, self.guard = origin, origin.disk_paths, guard

    def pieces(self, box: Box, values: Voxels) -> Iterator[Piece]:
        for piece in self.base.pieces(box, values):
            # The leaf asks it just after reading and just before writing, so nothing slips between.
            piece.leaf.placement_guard = self.guard
            yield piece


class ReadOnly(View):
    def __init__(self, base: Source, reason: str):
        super().__init__(base)
        self.why_read_only = base.why_read_only or reason


class Reinterpreted(View):
    """The same bits as another type of equal size."""

    def __init__(self, base: Source, dtype: DTypeLike):
        super().__init__(base)
        self.dtype = np.dtype(dtype)

    def pieces(self, box: Box, values: Voxels) -> Iterator[Piece]:
        return self.base.pieces(box, values.view(self.base.dtype))


class Window(View):
    """`box` of the base, padded with 0 where it reaches outside."""

    def __init__(self, base: Source, box: Box):
        super().__init__(base)
        self.start = start_of(box)
        self.shape = shape_of(box)

    @property
    def chunk_phase(self) -> Index:
        columns = zip(self.start, self.base.chunk_phase, self.chunks, strict=True)
        return tuple((start + phase) % size for start, phase, size in columns)

    def pieces(self, box: Box, values: Voxels) -> Iterator[Piece]:
        wanted = shifted(box, self.start)
        inside = overlap(wanted, whole_box(self.base.shape))
        if inside is not None:
            yield from self.base.pieces(inside, values[relative_to(inside, start_of(wanted))])


def window(base: Source, box: Box) -> Source:
    return base if box == whole_box(base.shape) else Window(base, box)


class Rearranged(View):
    """Axis i is the base's axis `order[i]`, or new and of length 1 where that is None.

    Base axes left out of `order` are held at their index in `fixed`, by default 0.
    """

    def __init__(self, base: Source, order: Sequence[int | None], fixed: Mapping[int, int]):
        super().__init__(base)
        self.order = tuple(order)
        self.fixed = {axis: fixed.get(axis, 0) for axis in range(base.ndim) if axis not in order}
        self.shape = self._pick(base.shape, 1)
        self.chunks = self._pick(base.chunks, 1)

    def _pick(self, values: Sequence[int], new: int) -> Shape:
        return tuple(new if axis is None else values[axis] for axis in self.order)

    @property
    def chunk_phase(self) -> Index:
        return self._pick(self.base.chunk_phase, 0)

    def pieces(self, box: Box, values: Voxels) -> Iterator[Piece]:
        spans = {axis: span for axis, span in zip(self.order, box, strict=True) if axis is not None}
        key: list[Any] = [0 if axis is None else slice(None) for axis in self.order]
        values = values[(*key, *[None] * len(self.fixed))]
        spans |= {axis: slice(at, at + 1) for axis, at in self.fixed.items()}
        positions = np.argsort(list(spans))
        base_box = tuple(spans[axis] for axis in range(self.base.ndim))
        return self.base.pieces(base_box, values.transpose(positions))


def rearranged(
    base: Source, order: Sequence[int | None], fixed: Mapping[int, int] | None = None
) -> Source:
    unchanged = tuple(order) == tuple(range(base.ndim))
    return base if unchanged else Rearranged(base, order, fixed or {})


def with_axes(base: Source, axes: Sequence[str], wanted: Sequence[str]) -> Source:
    """`base`, whose axes are called `axes`, in the order `wanted`. Missing ones get length 1."""
    return rearranged(base, [axes.index(axis) if axis in axes else None for axis in wanted])


class Mosaic(Source):
    """A grid of sources, each opened when first read: stacked files, tiles, or a plate's wells.

    `sample` gives the shape of a cell. `open_cell` returns None for a gap, and must pickle.
    """

    def __init__(self, sample: Source, grid: Shape, open_cell: Callable[[Index], Source | None]):
        self.cell = sample.shape
        self.shape = multiply(grid, sample.shape)
        self.dtype = sample.dtype
        self.chunks = clip_shape(sample.chunks, sample.shape)
        self.why_read_only = sample.why_read_only
        self._open_cell = open_cell
        self._cells: dict[Index, Source | None] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_cells": {}}

    def pieces(self, box: Box, values: Voxels) -> Iterator[Piece]:
        for index, in_cell, in_box in cut_into_cells(box, self.cell):
            if index not in self._cells:
                self._cells.setdefault(index, self._open_cell(index))
            cell = self._cells[index]
            if cell is not None:
                yield from window(cell, whole_box(self.cell)).pieces(in_cell, values[in_box])

    @property
    def inputs(self) -> Sequence[Source]:
        return [cell for cell in list(self._cells.values()) if cell is not None]


def trace_views(source: Source) -> tuple[Shape, list[int], list[int | None]]:
    """The shape of what lies under all views, `source`'s start in it, and its axes there."""
    if not isinstance(source, View | Overlay):
        return source.shape, [0] * source.ndim, list(range(source.ndim))
    shape, start, axes = trace_views(source.base)
    moves: dict[int, int] = {}
    if isinstance(source, Window):
        moves = dict(enumerate(source.start))
    elif isinstance(source, Rearranged):
        moves = source.fixed
    for axis, by in moves.items():
        if (under := axes[axis]) is not None:
            start[under] += by
    if isinstance(source, Rearranged):
        axes = [None if axis is None else axes[axis] for axis in source.order]
    return shape, start, axes


def box_within(part: Source, stored: Source) -> Box | None:
    """None if their data differs in shape, or their axes are in another order."""
    shape, start, axes = trace_views(part)
    stored_shape, stored_start, stored_axes = trace_views(stored)
    own = [axis for axis in axes if axis is not None]
    if shape != stored_shape or own != [axis for axis in stored_axes if axis in own]:
        return None
    lengths = dict(zip(axes, part.shape, strict=True))
    begins = [0 if axis is None else start[axis] - stored_start[axis] for axis in stored_axes]
    box = tuple(
        slice(begin, begin + (1 if axis is None else lengths.get(axis, 1)))
        for begin, axis in zip(begins, stored_axes, strict=True)
    )
    return box if overlap(box, whole_box(stored.shape)) == box else None
