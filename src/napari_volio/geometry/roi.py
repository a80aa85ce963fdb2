"""A half-open box in world units."""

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

_SNAPPING: dict[str, tuple[Rounding, Rounding]] = {
    "grow": ("floor", "ceil"),
    "shrink": ("ceil", "floor"),
    "closest": ("nearest", "nearest"),
}


@runtime_checkable
class RoiLike(Protocol):
    """Our Roi, daisy's or funlib.geometry's."""

    def get_offset(self) -> Any: ...
    def get_shape(self) -> Any: ...


def as_roi(roi: RoiLike) -> Roi:
    if isinstance(roi, Roi):
        return roi
    if not isinstance(roi, RoiLike):
        raise RoiError(f"expected a Roi(offset, shape), not {roi!r}")
    return Roi(roi.get_offset(), roi.get_shape())


def _before(a: float, b: float) -> bool:
    return a < b and not same_position(a, b)


class Roi:
    """An immutable region. An axis whose shape is None is unbounded.

    One that comes from an Array knows that Array's frame, so that what is made for it lies over
    the Array. Arithmetic and pickling keep the frame, and equality ignores it.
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
            raise RoiError(f"offset {begin} and shape {self._shape} differ in length")
        self._offset = Coordinate(
            None if size is None else start for start, size in zip(begin, self._shape, strict=True)
        )

    @property
    def frame(self) -> RoiFrame | None:
        return self._frame

    def placement(self, voxel_size: Iterable[float]) -> Placement:
        """A grid that begins where this Roi does: in its frame, or else as daisy has it."""
        if self.frame is None:
            return Placement.at_corner(self.offset, voxel_size)
        return self.frame.placement_at(self.offset, voxel_size)

    @property
    def offset(self) -> Coordinate:
        return self._offset

    @property
    def begin(self) -> Coordinate:
        return self._offset

    @property
    def shape(self) -> Coordinate:
        return self._shape

    @property
    def end(self) -> Coordinate:
        return self._offset + self._shape

    @property
    def center(self) -> Coordinate:
        return self._offset + self._shape / 2

    @property
    def dims(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> float | None:
        return None if self.unbounded else math.prod(self._shape)

    @property
    def empty(self) -> bool:
        return any(size is not None and size <= 0 for size in self._shape)

    @property
    def unbounded(self) -> bool:
        return None in self._shape

    def get_offset(self) -> Coordinate:
        return self.offset

    def get_begin(self) -> Coordinate:
        return self.begin

    def get_end(self) -> Coordinate:
        return self.end

    def get_shape(self) -> Coordinate:
        return self.shape

    def get_center(self) -> Coordinate:
        return self.center

    def get_size(self) -> float | None:
        return self.size

    def get_bounding_box(self) -> tuple[slice, ...]:
        return self.to_slices()

    def copy(self) -> Roi:
        return self

    def to_slices(self) -> tuple[slice, ...]:
        """Slices for a Roi that is in voxels."""
        slices = []
        for begin, size in zip(self.begin, self.shape, strict=True):
            if size is not None and size <= 0:
                slices.append(slice(None, 0))
            elif begin is None:
                slices.append(slice(None))
            elif is_on_grid(begin, 1) and is_on_grid(size, 1):
                slices.append(slice(round(begin), round(begin + size)))
            else:
                raise RoiError(f"{self} is not in whole voxels; use snap_to_grid first")
        return tuple(slices)

    def _spans(self) -> list[tuple[float, float]]:
        return [
            (-math.inf, math.inf) if begin is None else (begin, end)
            for begin, end in zip(self.begin, self.end, strict=True)
        ]

    def _beside(self, other: Roi) -> list[tuple[float, float, float, float]]:
        if other.dims != self.dims:
            raise RoiError(f"{self} has {self.dims} axes, but {other} has {other.dims}")
        return [(*a, *b) for a, b in zip(self._spans(), other._spans(), strict=True)]

    def _spanning(self, other: Roi, spans: list[tuple[float, float]]) -> Roi:
        return Roi(
            (None if math.isinf(begin) else begin for begin, _ in spans),
            (None if math.isinf(begin) else end - begin for begin, end in spans),
            self.frame or other.frame,
        )

    def contains(self, other: RoiLike | Iterable[float | None]) -> bool:
        """Whether a Roi or a point lies within this one."""
        if isinstance(other, RoiLike):
            roi = as_roi(other)
            if roi.empty:
                return self.empty or self.contains(roi.begin)
            return not any(_before(c, a) or _before(b, d) for a, b, c, d in self._beside(roi))
        point = Coordinate(other)
        return len(point) == self.dims and all(
            math.isinf(begin) or (at is not None and not _before(at, begin) and _before(at, end))
            for at, (begin, end) in zip(point, self._spans(), strict=True)
        )

    def intersects(self, other: RoiLike) -> bool:
        roi = as_roi(other)
        if self.empty or roi.empty:
            return False
        return all(_before(a, d) and _before(c, b) for a, b, c, d in self._beside(roi))

    def intersect(self, other: RoiLike) -> Roi:
        roi = as_roi(other)
        if not self.intersects(roi):
            return Roi(None, (0,) * self.dims)
        return self._spanning(roi, [(max(a, c), min(b, d)) for a, b, c, d in self._beside(roi)])

    def union(self, other: RoiLike) -> Roi:
        roi = as_roi(other)
        if self.empty or roi.empty:
            return roi if self.empty else self
        return self._spanning(roi, [(min(a, c), max(b, d)) for a, b, c, d in self._beside(roi)])

    def shift(self, by: Operand) -> Roi:
        return Roi(self.offset + by, self.shape, self.frame)

    def grow(self, amount_neg: Operand | None = 0, amount_pos: Operand | None = 0) -> Roi:
        before = 0 if amount_neg is None else amount_neg
        after = 0 if amount_pos is None else amount_pos
        return Roi(self.offset - before, self.shape + before + after, self.frame)

    def snap_to_grid(
        self, voxel_size: Iterable[float], mode: str = "grow", origin: Operand = 0
    ) -> Roi:
        """Align to a grid through `origin`. `mode` is "grow", "shrink" or "closest"."""
        sizes = Coordinate(voxel_size)
        if mode not in _SNAPPING:
            raise RoiError(f"unknown mode {mode!r}; use one of {', '.join(_SNAPPING)}")
        if len(sizes) != self.dims or min(sizes) <= 0:
            raise RoiError(f"{self} needs {self.dims} positive voxel sizes, not {sizes}")
        zero = sizes * 0 + origin

        def in_voxels(corner: Coordinate, rounding: Rounding) -> Coordinate:
            counts: list[int | None] = []
            for at, start, size in zip(corner, zero, sizes, strict=True):
                if at is None:
                    counts.append(None)
                else:
                    tolerance = tolerance_at(max(abs(at), abs(start)), size)
                    counts.append(count_voxels(at - start, size, rounding, tolerance))
            return Coordinate(counts)

        begin, end = map(in_voxels, (self.begin, self.end), _SNAPPING[mode])
        return Roi(begin * sizes + zero, (end - begin) * sizes, self.frame)

    def __add__(self, other: Operand) -> Roi:
        return self.shift(other)

    def __sub__(self, other: Operand) -> Roi:
        return Roi(self.offset - other, self.shape, self.frame)

    def __mul__(self, other: Operand) -> Roi:
        return Roi(self.offset * other, self.shape * other, self._scaled_frame(operator.mul, other))

    def __truediv__(self, other: Operand) -> Roi:
        return Roi(
            self.offset / other, self.shape / other, self._scaled_frame(operator.truediv, other)
        )

    def __floordiv__(self, other: Operand) -> Roi:
        frame = self._scaled_frame(operator.truediv, other)
        return Roi(self.offset // other, self.shape // other, frame)

    def __mod__(self, other: Operand) -> Roi:
        return Roi(self.offset % other, self.shape % other, self.frame)

    def _scaled_frame(self, operation: Callable[..., Coordinate], by: Operand) -> RoiFrame | None:
        return self.frame and self.frame.stretched(operation(self.frame.stretch, by))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, RoiLike):
            return NotImplemented
        roi = as_roi(other)
        # By its end, since a shape that came from a subtraction has the offset's float error.
        return self.begin.is_close(roi.begin) and (
            self.shape.is_close(roi.shape) or (None not in self.end and self.end.is_close(roi.end))
        )

    def __hash__(self) -> int:
        # Coarse, because equality forgives float error.
        return hash(tuple(n and round(n + 0.123456) for n in (*self.offset, *self.shape)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Roi, (tuple(self.offset), tuple(self.shape), self.frame)

    def __repr__(self) -> str:
        return f"Roi({self.offset}, {self.shape})"
