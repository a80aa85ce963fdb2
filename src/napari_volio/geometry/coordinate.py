"""A tuple with element-wise arithmetic."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable, Iterable
from typing import Any

from napari_volio.errors import RoiError
from napari_volio.geometry.rounding import is_on_grid, same_position

Operand = Iterable[float | None] | float


def _number(value: Any) -> float | None:
    if value is None or type(value) is int:  # by far the commonest, and quick to tell
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise RoiError(f"a coordinate holds finite numbers or None, not {value!r}")
    number = float(value)
    return int(number) if number.is_integer() else number


class Coordinate(tuple[Any, ...]):
    """A position or size. Whole values are ints, and None (unbounded) stays None in arithmetic."""

    __slots__ = ()

    def __new__(cls, *values: Any) -> Coordinate:
        if len(values) == 1 and isinstance(values[0], Iterable):
            values = tuple(values[0])
        return super().__new__(cls, map(_number, values))

    @property
    def dims(self) -> int:
        return len(self)

    def is_multiple_of(self, other: Operand) -> bool:
        return all(a is None or is_on_grid(a, b) for a, b in self._pairs(other))

    def is_close(self, other: Iterable[float | None]) -> bool:
        """Equal but for float error."""
        other = Coordinate(other)
        return len(self) == len(other) and all(map(same_position, self, other))

    def _pairs(self, other: Operand) -> list[tuple[Any, Any]]:
        values = Coordinate(other if isinstance(other, Iterable) else [other] * len(self))
        if len(values) != len(self):
            raise RoiError(f"{self} has {len(self)} axes, but {values} has {len(values)}")
        return list(zip(self, values, strict=True))

    def _apply(self, operation: Callable[[Any, Any], Any], other: Operand) -> Coordinate:
        return Coordinate(
            None if a is None or b is None else operation(a, b) for a, b in self._pairs(other)
        )

    def __neg__(self) -> Coordinate:
        return self * -1

    def __abs__(self) -> Coordinate:
        return self._apply(lambda a, _: abs(a), 0)

    def __add__(self, other: Operand) -> Coordinate:  # type: ignore[override]
        return self._apply(operator.add, other)

    def __sub__(self, other: Operand) -> Coordinate:
        return self._apply(operator.sub, other)

    def __mul__(self, other: Operand) -> Coordinate:  # type: ignore[override]
        return self._apply(operator.mul, other)

    # There is no __radd__: daisy scripts write `(channels,) + shape` to concatenate.
    def __rmul__(self, other: Operand) -> Coordinate:  # type: ignore[override]
        return self * other

    def __truediv__(self, other: Operand) -> Coordinate:
        return self._apply(_divide, other)

    def __floordiv__(self, other: Operand) -> Coordinate:
        return self._apply(operator.floordiv, other)

    def __mod__(self, other: Operand) -> Coordinate:
        return self._apply(operator.mod, other)

    def __pow__(self, other: Operand) -> Coordinate:
        return self._apply(operator.pow, other)


def _divide(a: float, b: float) -> float:
    if isinstance(a, int) and isinstance(b, int) and a % b == 0:
        return a // b
    quotient = a / b
    return round(quotient) if same_position(quotient, round(quotient)) else quotient
