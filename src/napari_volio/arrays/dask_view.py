"""A dask array that hands basic slices straight to its source.

On each slice, plain dask pays for every chunk of the volume, and then runs a task for each chunk
of the result. That is too slow for scrolling through a large volume.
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
from napari_volio.arrays.sources.base import Source, Voxels
from napari_volio.arrays.sources.strokes import (
    parse_points,
    read_points,
    strokes_at_points,
    with_strokes,
)

# A block is tiny if it is under both of these.
_MIN_BLOCK_BYTES = 2**18
_MIN_BLOCK_SIDE = 32
_MAX_BLOCKS_PER_AXIS = 2048

# With dask's setting `array.query-planning`, `da.Array` is another class. It holds an expression
# in place of a graph, and has no `__array__`, `__setitem__` or `copy`.
_QUERY_PLANNING = hasattr(da.Array, "expr")


@dataclass(frozen=True, eq=False)
class _Selection:
    """A box of a source, less the axes that an integer index has dropped. Dask's tasks index it."""

    source: Source
    box: Box
    kept_axes: tuple[int, ...]
    name: str = ""

    def __dask_tokenize__(self) -> str:
        # Query planning ignores the name that it is given, and would hash the pickled source.
        return self.name

    @property
    def shape(self) -> Shape:
        return shape_of(tuple(self.box[axis] for axis in self.kept_axes))

    @property
    def ndim(self) -> int:
        return len(self.kept_axes)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.source.dtype

    def narrowed(self, box: Box, in_box: tuple[Any, ...]) -> _Selection:
        """Select what `parse_key` has made of an index, but ignore its steps."""
        spans = list(self.box)
        kept_axes = []
        for axis, span, item in zip(self.kept_axes, box, in_box, strict=True):
            start = spans[axis].start
            spans[axis] = slice(start + span.start, start + span.stop)
            if isinstance(item, slice):
                kept_axes.append(axis)
        return _Selection(self.source, tuple(spans), tuple(kept_axes))

    def __getitem__(self, key: Any) -> Any:
        parsed = parse_key(key, self.shape)
        assert parsed is not None  # dask is told to pass only integers and slices
        box, in_box = parsed
        block = self.source.read(self.narrowed(box, in_box).box, cached=True)
        return block.reshape(shape_of(box))[in_box]

    def dask_chunks(self) -> tuple[Shape, ...]:
        """List the lengths of dask's blocks along each axis. They follow the stored chunks."""
        block = self._block_shape()
        phase = self.source.chunk_phase
        return tuple(_lengths(self.box[axis], block[axis], phase[axis]) for axis in self.kept_axes)

    def _block_shape(self) -> list[int]:
        """Merge stored chunks where they are tiny or countless."""
        block = list(self.source.chunks)
        for axis in reversed(range(len(block))):
            size = self.source.shape[axis]
            is_in_plane = axis >= len(block) - 2
            while block[axis] < size:
                are_countless = size > block[axis] * _MAX_BLOCKS_PER_AXIS
                if not (are_countless or (is_in_plane and self._is_tiny(block))):
                    break
                block[axis] *= 2
        return block

    def _is_tiny(self, block: list[int]) -> bool:
        nbytes = math.prod(block) * self.dtype.itemsize
        return nbytes < _MIN_BLOCK_BYTES and min(block[-2:]) < _MIN_BLOCK_SIDE


def _lengths(span: slice, step: int, phase: int) -> Shape:
    """Cut a span along a grid on which voxel 0 lies `phase` voxels into a cell."""
    length = span.stop - span.start
    first = min(length, step - (span.start + phase) % step)
    full_count, last = divmod(length - first, step)
    lengths = [first] + [step] * full_count
    if last:
        lengths.append(last)
    return tuple(lengths)


class DaskView(da.Array):
    """A dask array over a source, which reads through the chunk cache. `of` makes one.

    Indexing it with integers and slices gives another view, and turning a view into a numpy array
    reads the source directly. Arithmetic and the like give an ordinary dask array. Assignments are
    held in memory, so napari can paint on it and no file changes.

    Examples
    --------
    >>> import numpy as np
    >>> from napari_volio import Array, Roi
    >>> array = Array(np.zeros((2, 3), "uint8"), Roi((0, 0), (2, 3)), (1, 1))
    >>> view = DaskView.of(array.source)
    >>> view[0, 1:] = 7
    >>> np.asarray(view[0]).tolist(), array.to_ndarray()[0].tolist()
    ([0, 7, 7], [0, 0, 0])
    """

    __slots__ = ("_selection", "_selection_name")
    _selection: _Selection
    _selection_name: str  # the name that dask had for this array when `_selection` was set

    @classmethod
    def of(cls, source: Source) -> DaskView:
        """Make a view of a whole source, without reading it.

        Parameters
        ----------
        source
            The voxels to show.

        Returns
        -------
        DaskView
        """
        return cls._showing(_Selection(source, whole_box(source.shape), tuple(range(source.ndim))))

    @classmethod
    def _showing(cls, selection: _Selection) -> DaskView:
        # Each view has a fresh name, so that no cache that is keyed by names outlives a write.
        name = f"volio-{uuid.uuid4().hex}"
        selection = replace(selection, name=name)
        meta = np.empty((0,) * selection.ndim, selection.dtype)
        plain = da.from_array(
            selection, selection.dask_chunks(), name=name, meta=meta, fancy=False, asarray=False
        )
        if _QUERY_PLANNING:
            view = cls._of_expression(plain)
        else:
            view = cls(plain.dask, name, plain.chunks, meta=meta)
        view._selection = selection
        view._selection_name = view.name
        return view

    @classmethod
    def _of_expression(cls, plain: Any) -> DaskView:
        """Give a query-planning array the methods of this class. It has no selection yet."""
        return cls(plain.expr)  # type: ignore[call-arg]

    @property
    def _direct(self) -> _Selection | None:
        """The selection, unless there is none or dask has changed this array in place."""
        # Dask renames an array whenever it changes it.
        if getattr(self, "_selection_name", None) != self.name:
            return None
        return self._selection

    @property
    def source(self) -> Source | None:
        """The source with any brush strokes over it. None unless this view is the whole of it."""
        selection = self._direct
        if selection is None or selection.shape != selection.source.shape:
            return None
        return selection.source

    def __getitem__(self, key: Any) -> Any:
        selection = self._direct
        if selection is None:
            return self._indexed_by_dask(key)
        if parsed := parse_key(key, self.shape):
            box, in_box = parsed
            view = self._showing(selection.narrowed(box, in_box))
            steps = tuple(item for item in in_box if isinstance(item, slice))
            is_strided = any(item.step for item in steps)
            return view._indexed_by_dask(steps) if is_strided else view
        if points := parse_points(key, self.shape):
            chunks = tuple(selection.source.chunks[axis] for axis in selection.kept_axes)
            return read_points(selection.__getitem__, points, chunks, self.dtype)
        return self._indexed_by_dask(key)

    def _indexed_by_dask(self, key: Any) -> Any:
        result = super().__getitem__(key)  # type: ignore[no-untyped-call]
        # Without our `__array__`, numpy would make an array of objects of it.
        return self._of_expression(result) if _QUERY_PLANNING else result

    def __setitem__(self, key: Any, value: Any) -> None:
        source = self.source
        strokes = None if source is None else _strokes_for(source, key, value)
        if source is not None and strokes is not None:
            self._become(self.of(with_strokes(source, strokes)))
        elif _QUERY_PLANNING:
            raise NotImplementedError(
                "With dask's query planning, only numbers and numpy arrays can be assigned, and "
                "only to slices or points of the whole volume"
            )
        else:
            super().__setitem__(key, value)  # type: ignore[no-untyped-call]

    def _become(self, other: Any) -> None:
        """Take on the content of another view of the same shape."""
        if _QUERY_PLANNING:
            self._expr = other.expr
        else:
            self.dask = other.dask
            self._name = other.name
        self._selection = other._selection
        self._selection_name = other.name

    def __array__(self, dtype: DTypeLike | None = None, copy: Any = None, **kwargs: Any) -> Voxels:
        selection = self._direct
        if selection is None:
            return np.asarray(super().compute(), dtype)  # type: ignore[no-untyped-call]
        block = selection.source.read(selection.box, cached=True)
        return np.asarray(block.reshape(selection.shape), dtype)

    def compute(self, **kwargs: Any) -> Any:
        """Read directly, unless the caller or dask's settings ask for a certain way to compute."""
        if kwargs or self._direct is None or dask.config.get("scheduler", None):
            return super().compute(**kwargs)  # type: ignore[no-untyped-call]
        return self.__array__()[()]  # a single voxel comes as a scalar, as it does from dask

    def copy(self) -> Any:
        """Make a lazy copy, which later assignments to this view do not change."""
        selection = self._direct
        if selection is not None:
            return self._showing(selection)
        if _QUERY_PLANNING:
            return self._of_expression(self)
        return super().copy()  # type: ignore[no-untyped-call]


def _strokes_for(source: Source, key: Any, value: Any) -> Iterable[tuple[Box, Voxels]] | None:
    """Turn an assignment into boxes with their new values. None for one that is left to dask."""
    parsed = parse_key(key, source.shape)
    points = parse_points(key, source.shape)
    if isinstance(value, da.Array):
        return None
    if points:
        return strokes_at_points(source, points, value)
    if not parsed:
        return None
    box, in_box = parsed
    block = source.read(box, cached=True)
    block[in_box] = value
    return [(box, block)] if block.size else []
