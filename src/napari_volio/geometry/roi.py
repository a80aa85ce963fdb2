"""A region of interest: a half-open box in world units."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, Protocol, runtime_checkable

from napari_volio.errors import RoiError
from napari_volio.geometry.coordinate import Coordinate, Operand
from napari_volio.geometry.placement import Placement, RoiFrame
from napari_volio.geometry.rounding import (
    Rounding,
    count_voxels,
    is_on_grid,
    same_position,
    tolerance_at,
)

# Where a Roi begins and ends along one axis. Both are infinite if the axis is unbounded.
_Span = tuple[float, float]

# How each mode of `snap_to_grid` rounds the begin and the end.
_SNAPPING: dict[str, tuple[Rounding, Rounding]] = {
    "grow": ("floor", "ceil"),
    "shrink": ("ceil", "floor"),
    "closest": ("nearest", "nearest"),
}
# Added before rounding for a hash, so that no common value, such as 0.5, lies on a boundary.
_HASH_NUDGE = 0.123456


@runtime_checkable
class RoiLike(Protocol):
    """Our Roi, daisy's or funlib.geometry's."""

    def get_offset(self) -> Any:
        """Give the lowest corner.

        Returns
        -------
        sequence
            A number or None for each axis.
        """

    def get_shape(self) -> Any:
        """Give the extent.

        Returns
        -------
        sequence
            A number or None for each axis.
        """


def as_roi(roi: RoiLike) -> Roi:
    """Convert another library's Roi to ours.

    Parameters
    ----------
    roi
        What a user gave as a region.

    Returns
    -------
    Roi
        `roi` itself, if it is one of ours.

    Raises
    ------
    RoiError
        If it is no kind of Roi.
    """
    if isinstance(roi, Roi):
        return roi
    if not isinstance(roi, RoiLike):
        raise RoiError(f"A region must be a Roi(offset, shape), not {roi!r}")
    return Roi(roi.get_offset(), roi.get_shape())


class Roi:
    """A region of interest: an immutable box in world units.

    It is half-open, so `begin` is inside it and `end` is not.

    `roi + x` and `roi - x` move it. `*`, `/`, `//` and `%` act on both the offset and the shape.
    `x` has a value for each axis, or is one number for all. Comparisons allow for float error.
    A Roi of daisy or funlib.geometry is accepted wherever one of these is.

    A Roi that comes from an Array, as `array.roi` and `array.snap(roi)` do, knows that Array's
    frame: its axes, its units and where it lies on screen. So a dataset that is made for the Roi
    lies over the Array. Methods, operators and pickling keep the frame, and equality ignores it.

    Parameters
    ----------
    offset
        The lowest corner. None, for one axis or in place of the whole sequence, leaves it open.
    shape
        The extent along each axis. None makes an axis unbounded.
    frame
        The `frame` of another Roi. Without one, the Roi is placed as daisy would place it.

    Raises
    ------
    RoiError
        If a value is neither a finite number nor None, or if the numbers of axes differ. Methods
        and operators raise it too, for an argument with another number of axes.

    Examples
    --------
    >>> from napari_volio import Roi
    >>> roi = Roi((40, 10, 10), (80, 20, 20))
    >>> roi.end
    (120, 30, 30)
    >>> roi.contains((40, 10, 10)), roi.contains((120, 10, 10))
    (True, False)
    >>> roi.intersect(Roi((None, 0, 0), (None, 16, 16)))
    Roi((40, 10, 10), (80, 6, 6))

    To index a numpy array, go from world units to voxels:

    >>> voxel_size = (40, 4, 4)
    >>> (roi.snap_to_grid(voxel_size) / voxel_size).to_slices()
    (slice(1, 3, None), slice(2, 8, None), slice(2, 8, None))
    """

    __slots__ = ("_frame", "_offset", "_shape")

    def __init__(
        self,
        offset: Iterable[float | None] | None,
        shape: Iterable[float | None],
        frame: RoiFrame | None = None,
    ):
        self._frame = frame
        self._shape = Coordinate(shape)
        begin = Coordinate([None] * len(self._shape) if offset is None else offset)
        if len(begin) != len(self._shape):
            raise RoiError(f"The offset {begin} and the shape {self._shape} differ in length")
        # An unbounded axis begins nowhere, whatever offset was given for it.
        self._offset = Coordinate(
            None if size is None else start for start, size in zip(begin, self._shape, strict=True)
        )

    @property
    def offset(self) -> Coordinate:
        """The lowest corner, which is inside the Roi."""
        return self._offset

    @property
    def begin(self) -> Coordinate:
        """The same as `offset`."""
        return self._offset

    @property
    def shape(self) -> Coordinate:
        """The extent along each axis, in world units."""
        return self._shape

    @property
    def end(self) -> Coordinate:
        """The highest corner, which is just outside the Roi."""
        return self._offset + self._shape

    @property
    def center(self) -> Coordinate:
        """The point halfway between `begin` and `end`. It is not rounded."""
        return self._offset + self._shape / 2

    @property
    def dims(self) -> int:
        """The number of axes."""
        return len(self._shape)

    @property
    def size(self) -> float | None:
        """The volume in world units, or None if an axis is unbounded."""
        return None if self.unbounded else math.prod(self._shape)

    @property
    def empty(self) -> bool:
        """Whether the extent along any axis is zero or negative."""
        return any(size is not None and size <= 0 for size in self._shape)

    @property
    def unbounded(self) -> bool:
        """Whether any axis is unbounded."""
        return None in self._shape

    @property
    def frame(self) -> RoiFrame | None:
        """The frame of the Array that this Roi came from, or None if it was made from numbers."""
        return self._frame

    def contains(self, other: RoiLike | Iterable[float | None]) -> bool:
        """Tell whether a Roi or a point lies within this Roi.

        Parameters
        ----------
        other
            A Roi, or the coordinates of a point.

        Returns
        -------
        bool
            An empty Roi is contained if its offset is, or if this Roi is empty too.
        """
        if isinstance(other, RoiLike):
            return self._contains_roi(as_roi(other))
        return self._contains_point(Coordinate(other))

    def _contains_roi(self, other: Roi) -> bool:
        if other.empty:
            return self.empty or self._contains_point(other.begin)
        for (begin, end), (other_begin, other_end) in self._span_pairs(other):
            if _is_before(other_begin, begin) or _is_before(end, other_end):
                return False
        return True

    def _contains_point(self, point: Coordinate) -> bool:
        if point.dims != self.dims:
            return False
        for position, (begin, end) in zip(point, self._spans(), strict=True):
            if math.isinf(begin):
                continue
            if position is None or _is_before(position, begin) or not _is_before(position, end):
                return False
        return True

    def intersects(self, other: RoiLike) -> bool:
        """Tell whether two Rois overlap.

        Parameters
        ----------
        other
            A Roi with as many axes.

        Returns
        -------
        bool
            False if they only touch, or if one is empty.
        """
        roi = as_roi(other)
        if self.empty or roi.empty:
            return False
        for (begin, end), (other_begin, other_end) in self._span_pairs(roi):
            if not (_is_before(begin, other_end) and _is_before(other_begin, end)):
                return False
        return True

    def intersect(self, other: RoiLike) -> Roi:
        """Find what two Rois have in common.

        Parameters
        ----------
        other
            A Roi with as many axes.

        Returns
        -------
        Roi
            Their overlap. If there is none, it is an empty Roi without an offset.
        """
        roi = as_roi(other)
        if not self.intersects(roi):
            return Roi(None, (0,) * self.dims)
        spans = [
            (max(begin, other_begin), min(end, other_end))
            for (begin, end), (other_begin, other_end) in self._span_pairs(roi)
        ]
        return _from_spans(spans, self.frame or roi.frame)

    def union(self, other: RoiLike) -> Roi:
        """Find the smallest Roi that contains two Rois.

        Parameters
        ----------
        other
            A Roi with as many axes.

        Returns
        -------
        Roi
            Their bounding box. An empty Roi adds nothing to it.
        """
        roi = as_roi(other)
        if self.empty:
            return roi
        if roi.empty:
            return self
        spans = [
            (min(begin, other_begin), max(end, other_end))
            for (begin, end), (other_begin, other_end) in self._span_pairs(roi)
        ]
        return _from_spans(spans, self.frame or roi.frame)

    def _spans(self) -> list[_Span]:
        return [
            (-math.inf, math.inf) if begin is None else (begin, end)
            for begin, end in zip(self.begin, self.end, strict=True)
        ]

    def _span_pairs(self, other: Roi) -> Iterable[tuple[_Span, _Span]]:
        """Pair our span with that of `other`, axis by axis."""
        if other.dims != self.dims:
            raise RoiError(f"{self} has {self.dims} axes, but {other} has {other.dims}")
        return zip(self._spans(), other._spans(), strict=True)

    def shift(self, by: Operand) -> Roi:
        """Move the Roi, as `roi + by` does.

        Parameters
        ----------
        by
            A distance for each axis, or one for all.

        Returns
        -------
        Roi
            A new Roi of the same shape.
        """
        return Roi(self.offset + by, self.shape, self.frame)

    def grow(self, amount_neg: Operand | None = 0, amount_pos: Operand | None = 0) -> Roi:
        """Add a margin to the Roi. A negative margin shrinks it.

        Parameters
        ----------
        amount_neg
            The margin before the begin: a distance for each axis, or one for all. None is 0.
        amount_pos
            Likewise, the margin after the end.

        Returns
        -------
        Roi
            A new Roi.

        Examples
        --------
        >>> from napari_volio import Roi
        >>> Roi((10, 10), (5, 5)).grow(2, (0, 1))
        Roi((8, 8), (7, 8))
        """
        before = 0 if amount_neg is None else amount_neg
        after = 0 if amount_pos is None else amount_pos
        return Roi(self.offset - before, self.shape + before + after, self.frame)

    def snap_to_grid(
        self, voxel_size: Iterable[float], mode: str = "grow", origin: Operand = 0
    ) -> Roi:
        """Align the Roi to a grid of voxels. For the grid of an Array, use `array.snap(roi)`.

        Parameters
        ----------
        voxel_size
            The spacing of the grid.
        mode
            "grow" moves each side outwards to the grid, "shrink" moves it inwards, and "closest"
            moves it the shorter way.
        origin
            A point that the grid passes through. By default it is 0.

        Returns
        -------
        Roi
            A new Roi whose corners are on the grid.

        Raises
        ------
        RoiError
            If the mode is unknown, or there is no positive voxel size for each axis.

        Examples
        --------
        >>> from napari_volio import Roi
        >>> Roi((3,), (10,)).snap_to_grid((4,))
        Roi((0,), (16,))
        >>> Roi((3,), (10,)).snap_to_grid((4,), "shrink", origin=1)
        Roi((5,), (8,))
        """
        sizes = Coordinate(voxel_size)
        if mode not in _SNAPPING:
            raise RoiError(f"The mode is one of {', '.join(_SNAPPING)}, not {mode!r}")
        if sizes.dims != self.dims or None in sizes or min(sizes, default=0) <= 0:
            raise RoiError(f"{self} needs {self.dims} positive voxel sizes, not {sizes}")
        grid_origin = Coordinate([0] * self.dims) + origin
        begin_rounding, end_rounding = _SNAPPING[mode]
        begin = _grid_index(self.begin, grid_origin, sizes, begin_rounding)
        end = _grid_index(self.end, grid_origin, sizes, end_rounding)
        return Roi(begin * sizes + grid_origin, (end - begin) * sizes, self.frame)

    def to_slices(self) -> tuple[slice, ...]:
        """Convert a Roi whose numbers are voxels to an index for a numpy array.

        Returns
        -------
        tuple of slice
            One for each axis. That of an unbounded axis takes everything.

        Raises
        ------
        RoiError
            If the offset or the shape is not in whole numbers.
        """
        slices = []
        for begin, size in zip(self.begin, self.shape, strict=True):
            if size is not None and size <= 0:
                slices.append(slice(None, 0))
            elif begin is None:
                slices.append(slice(None))
            elif is_on_grid(begin, 1) and is_on_grid(size, 1):
                slices.append(slice(round(begin), round(begin + size)))
            else:
                raise RoiError(f"{self} is not in whole voxels", advice="Use snap_to_grid first.")
        return tuple(slices)

    def placement(self, voxel_size: Iterable[float]) -> Placement:
        """Work out where voxels that fill this Roi would lie, as `prepare_ds` does.

        Parameters
        ----------
        voxel_size
            The size of those voxels.

        Returns
        -------
        Placement
            Their axes, units and position: in the Roi's frame, or else as daisy has them.
        """
        if self.frame is None:
            return Placement.at_corner(self.offset, voxel_size)
        return self.frame.placement_at(self.offset, voxel_size)

    def get_offset(self) -> Coordinate:
        """Give `offset`, under daisy's name for it.

        Returns
        -------
        Coordinate
        """
        return self.offset

    def get_begin(self) -> Coordinate:
        """Give `begin`, under daisy's name for it.

        Returns
        -------
        Coordinate
        """
        return self.begin

    def get_end(self) -> Coordinate:
        """Give `end`, under daisy's name for it.

        Returns
        -------
        Coordinate
        """
        return self.end

    def get_shape(self) -> Coordinate:
        """Give `shape`, under daisy's name for it.

        Returns
        -------
        Coordinate
        """
        return self.shape

    def get_center(self) -> Coordinate:
        """Give `center`, under daisy's name for it.

        Returns
        -------
        Coordinate
        """
        return self.center

    def get_size(self) -> float | None:
        """Give `size`, under daisy's name for it.

        Returns
        -------
        float or None
        """
        return self.size

    def get_bounding_box(self) -> tuple[slice, ...]:
        """Give the result of `to_slices`, under daisy's name for it.

        Returns
        -------
        tuple of slice
        """
        return self.to_slices()

    def copy(self) -> Roi:
        """Stand in for daisy's method of this name.

        Returns
        -------
        Roi
            This very Roi, since it cannot change.
        """
        return self

    def __add__(self, other: Operand) -> Roi:
        return self.shift(other)

    def __sub__(self, other: Operand) -> Roi:
        return Roi(self.offset - other, self.shape, self.frame)

    def __mul__(self, other: Operand) -> Roi:
        return Roi(self.offset * other, self.shape * other, self._scaled_frame(operator.mul, other))

    def __truediv__(self, other: Operand) -> Roi:
        frame = self._scaled_frame(operator.truediv, other)
        return Roi(self.offset / other, self.shape / other, frame)

    def __floordiv__(self, other: Operand) -> Roi:
        frame = self._scaled_frame(operator.truediv, other)  # only the Roi's numbers are rounded
        return Roi(self.offset // other, self.shape // other, frame)

    def __mod__(self, other: Operand) -> Roi:
        return Roi(self.offset % other, self.shape % other, self.frame)

    def _scaled_frame(self, operation: Callable[..., Coordinate], by: Operand) -> RoiFrame | None:
        if self.frame is None:
            return None
        return self.frame.stretched(operation(self.frame.stretch, by))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, RoiLike):
            return NotImplemented
        roi = as_roi(other)
        if not self.begin.is_close(roi.begin):
            return False
        if self.shape.is_close(roi.shape):
            return True
        # A shape that came from a subtraction has the float error of the much larger offset.
        return None not in self.end and self.end.is_close(roi.end)

    def __hash__(self) -> int:
        # The hash is coarse, because equality forgives float error.
        values = (*self.offset, *self.shape)
        return hash(tuple(None if v is None else round(v + _HASH_NUDGE) for v in values))

    def __reduce__(self) -> tuple[Any, ...]:
        return Roi, (tuple(self.offset), tuple(self.shape), self.frame)

    def __repr__(self) -> str:
        return f"Roi({self.offset}, {self.shape})"


def _is_before(position: float, other: float) -> bool:
    """Tell whether `position` is less than `other` by more than float error."""
    return position < other and not same_position(position, other)


def _from_spans(spans: list[_Span], frame: RoiFrame | None) -> Roi:
    offset = [None if math.isinf(begin) else begin for begin, _ in spans]
    shape = [None if math.isinf(begin) else end - begin for begin, end in spans]
    return Roi(offset, shape, frame)


def _grid_index(
    corner: Coordinate, grid_origin: Coordinate, voxel_size: Coordinate, rounding: Rounding
) -> Coordinate:
    """Count the whole voxels from the origin of a grid to `corner`."""
    counts: list[int | None] = []
    for position, start, size in zip(corner, grid_origin, voxel_size, strict=True):
        if position is None:
            counts.append(None)
        else:
            tolerance = tolerance_at(max(abs(position), abs(start)), size)
            counts.append(count_voxels(position - start, size, rounding, tolerance))
    return Coordinate(counts)
