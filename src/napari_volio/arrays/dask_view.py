"""A dask array that hands basic slices straight to its source.

Plain dask pays for every chunk of the volume on each slice, and for a task a chunk of the result.
"""

from __future__ import annotations

import math
import uuid
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import dask
import dask.array as da
import numpy as np
from numpy.typing import DTypeLike

from napari_volio.arrays.boxes import Box, Shape, parse_key, shape_of, whole_box
from napari_volio.arrays.prefetch import prefetcher
from napari_volio.arrays.sources.base import Source, Voxels
from napari_volio.arrays.sources.strokes import (
    parse_points,
    read_points,
    strokes_at_points,
    with_strokes,
)

_MIN_BLOCK_BYTES = 2**18
_MAX_BLOCKS_PER_AXIS = 2048


@dataclass(frozen=True, eq=False)
class Selection:
    """`box` of `source`, less the axes that an integer index dropped. Dask's tasks index it."""

    source: Source
    box: Box
    kept: tuple[int, ...]

    @property
    def shape(self) -> Shape:
        return shape_of(tuple(self.box[axis] for axis in self.kept))

    @property
    def ndim(self) -> int:
        return len(self.kept)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.source.dtype

    def narrowed(self, box: Box, rest: tuple[Any, ...]) -> Selection:
        spans = list(self.box)
        for axis, span in zip(self.kept, box, strict=True):
            spans[axis] = slice(spans[axis].start + span.start, spans[axis].start + span.stop)
        kept = tuple(axis for axis, item in zip(self.kept, rest, strict=True) if item != 0)
        return replace(self, box=tuple(spans), kept=kept)

    def __getitem__(self, key: Any) -> Any:
        box, rest = parse_key(key, self.shape)  # type: ignore[misc]
        block = self.source.read(self.narrowed(box, rest).box, cached=True)
        return block.reshape(shape_of(box))[rest]

    def blocks(self) -> tuple[Shape, ...]:
        """Dask chunks that follow the stored ones, merged where those are tiny or countless."""
        cell = list(self.source.chunks)
        for axis in reversed(range(len(cell))):
            while cell[axis] < self.source.shape[axis] and (
                self.source.shape[axis] > cell[axis] * _MAX_BLOCKS_PER_AXIS
                or (axis >= len(cell) - 2 and self._is_tiny(cell))
            ):
                cell[axis] *= 2
        phase = self.source.chunk_phase
        return tuple(_lengths(self.box[axis], cell[axis], phase[axis]) for axis in self.kept)

    def _is_tiny(self, cell: list[int]) -> bool:
        return math.prod(cell) * self.dtype.itemsize < _MIN_BLOCK_BYTES and min(cell[-2:]) < 32


def _lengths(span: slice, step: int, phase: int) -> Shape:
    length = span.stop - span.start
    first = min(length, step - (span.start + phase) % step)
    full, last = divmod(length - first, step)
    return (first, *[step] * full, *([last] if last else []))


class DaskView(da.Array):
    """Any operation other than slicing gives an ordinary dask array."""

    __slots__ = ("_selection", "_selection_name")
    _selection: Selection
    _selection_name: str

    @classmethod
    def of(cls, source: Source) -> DaskView:
        return cls._showing(Selection(source, whole_box(source.shape), tuple(range(source.ndim))))

    @classmethod
    def _showing(cls, selection: Selection) -> DaskView:
        # A fresh name each time, so that no cache keyed by names outlives a write.
        name = f"volio-{uuid.uuid4().hex}"
        meta = np.empty((0,) * selection.ndim, selection.dtype)
        plain = da.from_array(
            selection, selection.blocks(), name=name, meta=meta, fancy=False, asarray=False
        )
        view = cls(plain.dask, name, plain.chunks, meta=meta)
        view._selection, view._selection_name = selection, name
        return view

    @property
    def _direct(self) -> Selection | None:
        """The selection, unless dask has changed this array in place, which renames it."""
        return self._selection if getattr(self, "_selection_name", None) == self.name else None

    @property
    def source(self) -> Source | None:
        """The source, brush strokes included, while this is the whole of it."""
        selection = self._direct
        return selection.source if selection and selection.shape == selection.source.shape else None

    def __getitem__(self, key: Any) -> Any:
        selection = self._direct
        parsed = selection and parse_key(key, self.shape)
        if selection and parsed:
            view = self._showing(selection.narrowed(*parsed))
            steps = tuple(item for item in parsed[1] if item != 0)
            strided = any(item.step for item in steps)
            return da.Array.__getitem__(view, steps) if strided else view
        if selection and (points := parse_points(key, self.shape)):
            chunks = tuple(selection.source.chunks[axis] for axis in selection.kept)
            return read_points(selection.__getitem__, points, chunks, self.dtype)
        return super().__getitem__(key)  # type: ignore[no-untyped-call]

    def __setitem__(self, key: Any, value: Any) -> None:
        source = self.source
        basic, points = parse_key(key, self.shape), parse_points(key, self.shape)
        strokes: Iterable[tuple[Box, Voxels]]
        if source is None or isinstance(value, da.Array) or not (basic or points):
            super().__setitem__(key, value)  # type: ignore[no-untyped-call]
            return
        if points:
            strokes = strokes_at_points(source, points, value)
        elif basic:
            block = source.read(basic[0], cached=True)
            block[basic[1]] = value
            strokes = [(basic[0], block)] if block.size else []
        edited = self.of(with_strokes(source, strokes))
        self.dask, self._name = edited.dask, edited.name
        self._selection, self._selection_name = edited._selection, edited.name

    def __array__(self, dtype: DTypeLike | None = None, copy: Any = None, **kwargs: Any) -> Voxels:
        selection = self._direct
        if selection is None:
            return np.asarray(super().compute(), dtype)  # type: ignore[no-untyped-call]
        block = prefetcher().read(selection.source, selection.box)
        return np.asarray(block.reshape(selection.shape), dtype)

    def compute(self, **kwargs: Any) -> Any:
        if kwargs or self._direct is None or dask.config.get("scheduler", None):
            return super().compute(**kwargs)  # type: ignore[no-untyped-call]
        return self.__array__()[()]

    def copy(self) -> Any:
        selection = self._direct
        return self._showing(selection) if selection else super().copy()  # type: ignore[no-untyped-call]
