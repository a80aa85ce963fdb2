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
from napari_volio.arrays.sources.base import Piece, Source, Voxels
from napari_volio.arrays.sources.identity import PlacementGuard
from napari_volio.arrays.sources.peeking import NOT_OPENED, is_peeking
from napari_volio.arrays.sources.wrappers import Overlay, Wrapper


class View(Wrapper):
    """The same voxels as another source. Each subclass varies that in one way.

    Parameters
    ----------
    base
        The other source. Reads and writes go straight to its leaves.
    """

    def __init__(self, base: Source):
        super().__init__(base)
        self.why_read_only = base.why_read_only

    def pieces(self, box: Box, values: Voxels) -> Iterator[Piece]:
        return self.base.pieces(box, values)


class OpenedLevel(View):
    """A level of a volume as it was opened, which notices if its position changes in the file.

    Parameters
    ----------
    base
        Its voxels.
    origin
        Where it was opened from.
    guard
        Knows where it was placed.
    """

    def __init__(self, base: Source, origin: Origin, guard: PlacementGuard):
        super().__init__(base)
        self.origin = origin
        self.disk_paths = origin.disk_paths
        self.guard = guard

    def pieces(self, box: Box, values: Voxels) -> Iterator[Piece]:
        for piece in self.base.pieces(box, values):
            # The leaf asks it just after reading and just before writing, so nothing slips between.
            piece.leaf.placement_guard = self.guard
            yield piece


class ReadOnly(View):
    """A source that refuses writes.

    Parameters
    ----------
    base
        Its voxels.
    reason
        The cause of the `ReadOnlyError`, unless the base has a reason of its own.
    """

    def __init__(self, base: Source, reason: str):
        super().__init__(base)
        self.why_read_only = base.why_read_only or reason


class Reinterpreted(View):
    """The same bits, taken as another type.

    Parameters
    ----------
    base
        Its voxels.
    dtype
        A type of the same size as the base's.
    """

    def __init__(self, base: Source, dtype: DTypeLike):
        super().__init__(base)
        self.dtype = np.dtype(dtype)

    def pieces(self, box: Box, values: Voxels) -> Iterator[Piece]:
        return self.base.pieces(box, values.view(self.base.dtype))


class _Window(View):
    """The view that `window` makes."""

    def __init__(self, base: Source, box: Box):
        super().__init__(base)
        self.start = start_of(box)
        self.shape = shape_of(box)

    @property
    def chunk_phase(self) -> Index:
        per_axis = zip(self.start, self.base.chunk_phase, self.chunks, strict=True)
        return tuple((start + phase) % size for start, phase, size in per_axis)

    def pieces(self, box: Box, values: Voxels) -> Iterator[Piece]:
        wanted = shifted(box, self.start)
        inside = overlap(wanted, whole_box(self.base.shape))
        if inside is not None:
            yield from self.base.pieces(inside, values[relative_to(inside, start_of(wanted))])


def window(base: Source, box: Box) -> Source:
    """Crop or pad a source, lazily.

    Parameters
    ----------
    base, box
        The source, and the box of it to show. Where that reaches outside, it reads as 0.

    Returns
    -------
    Source
        `base` itself, if the box is the whole of it.
    """
    return base if box == whole_box(base.shape) else _Window(base, box)


class _Rearranged(View):
    """The view that `rearranged` makes."""

    def __init__(self, base: Source, order: Sequence[int | None], fixed: Mapping[int, int]):
        super().__init__(base)
        self.order = tuple(order)
        self.fixed = {axis: fixed.get(axis, 0) for axis in range(base.ndim) if axis not in order}
        self.shape = self._in_order(base.shape, for_new_axis=1)
        self.chunks = self._in_order(base.chunks, for_new_axis=1)

    def _in_order(self, values: Sequence[int], for_new_axis: int) -> Shape:
        return tuple(for_new_axis if axis is None else values[axis] for axis in self.order)

    @property
    def chunk_phase(self) -> Index:
        return self._in_order(self.base.chunk_phase, for_new_axis=0)

    def pieces(self, box: Box, values: Voxels) -> Iterator[Piece]:
        # `key` drops the new axes from `values`, and appends one for each fixed axis. What is left
        # are the base's axes, in the order in which they are entered in `spans`.
        key: list[Any] = []
        spans: dict[int, slice] = {}
        for axis, span in zip(self.order, box, strict=True):
            if axis is None:
                key.append(0)
            else:
                key.append(slice(None))
                spans[axis] = span
        for axis, at in self.fixed.items():
            key.append(np.newaxis)
            spans[axis] = slice(at, at + 1)
        base_box = tuple(spans[axis] for axis in range(self.base.ndim))
        base_values = values[tuple(key)].transpose(np.argsort(list(spans)))
        return self.base.pieces(base_box, base_values)


def rearranged(
    base: Source, order: Sequence[int | None], fixed: Mapping[int, int] | None = None
) -> Source:
    """Reorder, add or drop the axes of a source, lazily.

    Parameters
    ----------
    base
        The source.
    order
        For each axis of the result, the base's axis that it is, or None for a new one of length 1.
    fixed
        The index at which to hold each of the base's axes that `order` leaves out. By default, 0.

    Returns
    -------
    Source
        `base` itself, if nothing changes.

    Examples
    --------
    >>> from napari_volio import Array, Roi
    >>> source = Array(np.zeros((2, 3, 4)), Roi((0, 0), (3, 4)), (1, 1)).source
    >>> rearranged(source, [None, 2, 1], fixed={0: 1}).shape
    (1, 4, 3)
    """
    if tuple(order) == tuple(range(base.ndim)):
        return base
    return _Rearranged(base, order, fixed or {})


def with_axes(base: Source, axes: Sequence[str], wanted: Sequence[str]) -> Source:
    """Rearrange a source by the names of its axes.

    Parameters
    ----------
    base, axes
        The source, and the name of each of its axes.
    wanted
        The axes of the result. One that the base lacks gets length 1, and one of the base's that is
        not wanted is held at index 0.

    Returns
    -------
    Source
    """
    return rearranged(base, [axes.index(axis) if axis in axes else None for axis in wanted])


class Mosaic(Source):
    """A grid of sources, such as stacked files, tiles or the wells of a plate.

    Each is opened when it is first read, and is cropped or padded to the shape of a cell.

    Parameters
    ----------
    sample
        One of the sources. It gives the shape of a cell, the type and the chunks.
    grid
        The number of cells along each axis.
    open_cell
        A function from a position in the grid to its source, or to None for a gap, which reads as
        0. It must pickle.

    Attributes
    ----------
    cell
        The shape of a cell.
    """

    def __init__(self, sample: Source, grid: Shape, open_cell: Callable[[Index], Source | None]):
        self.cell = sample.shape
        self.shape = multiply(grid, sample.shape)
        self.dtype = sample.dtype
        self.chunks = clip_shape(sample.chunks, sample.shape)
        self.why_read_only = sample.why_read_only
        self._is_remote = sample.is_remote
        self._open_cell = open_cell
        self._cells: dict[Index, Source | None] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_cells": {}}

    def pieces(self, box: Box, values: Voxels) -> Iterator[Piece]:
        for index, in_cell, in_box in cut_into_cells(box, self.cell):
            if index not in self._cells and is_peeking():
                yield Piece(NOT_OPENED, in_cell, values[in_box])
                continue
            if index not in self._cells:
                # If two threads open a cell at once, both go on with the same source.
                self._cells.setdefault(index, self._open_cell(index))
            cell = self._cells[index]
            if cell is not None:
                yield from window(cell, whole_box(self.cell)).pieces(in_cell, values[in_box])

    @property
    def is_remote(self) -> bool:
        return self._is_remote

    @property
    def inputs(self) -> Sequence[Source]:
        cells = list(self._cells.values())  # a copy, since another thread may be opening one
        return [cell for cell in cells if cell is not None]


def trace_views(source: Source) -> tuple[Shape, list[int], list[int | None]]:
    """Find where a source lies in the data under all its views and overlays.

    Parameters
    ----------
    source
        Such as a crop of one channel.

    Returns
    -------
    shape : Shape
        The shape of that data.
    start : list of int
        The voxel of that data at which the source starts.
    axes : list of int or None
        For each axis of the source, the data's axis that it is. None for one that a view has added.
    """
    if not isinstance(source, View | Overlay):
        return source.shape, [0] * source.ndim, list(range(source.ndim))
    shape, start, base_axes = trace_views(source.base)
    axes = base_axes
    moves: dict[int, int] = {}  # how far into its base the source starts, by the base's axis
    if isinstance(source, _Window):
        moves = dict(enumerate(source.start))
    elif isinstance(source, _Rearranged):
        moves = source.fixed
        axes = [None if axis is None else base_axes[axis] for axis in source.order]
    for base_axis, distance in moves.items():
        data_axis = base_axes[base_axis]
        if data_axis is not None:
            start[data_axis] += distance
    return shape, start, axes


def box_within(part: Source, stored: Source) -> Box | None:
    """Find which voxels of one view another view of the same dataset shows.

    Parameters
    ----------
    part
        Such as a layer's crop of one channel.
    stored
        Such as the whole level. It may have been opened separately.

    Returns
    -------
    Box or None
        A box of `stored`. None if the data under the two differs in shape, if their axes are in
        another order, or if `part` is empty or reaches outside `stored`.
    """
    shape, start, axes = trace_views(part)
    stored_shape, stored_start, stored_axes = trace_views(stored)
    data_axes = [axis for axis in axes if axis is not None]
    in_stored_order = [axis for axis in stored_axes if axis in data_axes]
    if shape != stored_shape or data_axes != in_stored_order:
        return None
    lengths = dict(zip(axes, part.shape, strict=True))
    spans = []
    for axis in stored_axes:
        if axis is None:
            spans.append(slice(0, 1))
        else:
            begin = start[axis] - stored_start[axis]
            spans.append(slice(begin, begin + lengths.get(axis, 1)))
    box = tuple(spans)
    return box if overlap(box, whole_box(stored.shape)) == box else None
