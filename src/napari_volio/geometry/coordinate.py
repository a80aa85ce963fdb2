"""A position or size, as a tuple with element-wise arithmetic."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from napari_volio.errors import MetadataError, RoiError
from napari_volio.geometry.rounding import is_on_grid, same_position
from napari_volio.storage.documents import checked

# Either a value for each axis, or one number for all of them.
Operand = Iterable[float | None] | float

# Bounds on the numbers in a file, within which products and quotients cannot overflow a float.
_LARGEST_STATED = 1e30
_SMALLEST_STATED_SIZE = 1e-30


class Coordinate(tuple[Any, ...]):
    """A position or size: a tuple of numbers with element-wise arithmetic.

    It holds floats, and whole values are ints. None stands for an unbounded axis, and stays None
    in arithmetic.

    The operators `+ - * / // % **` take a sequence with a value for each axis, or one number for
    all axes. `-coordinate` and `abs(coordinate)` work too. Unlike in daisy, `/` is exact, so use
    `//` to round down. With a plain tuple on its left, `+` concatenates, as daisy scripts expect.

    Parameters
    ----------
    *values
        A number or None for each axis, given one by one or as a single sequence.

    Raises
    ------
    RoiError
        If a value is neither a finite number nor None, or if operands differ in length.

    Examples
    --------
    >>> from napari_volio import Coordinate
    >>> voxel_size = Coordinate(40, 4, 4)
    >>> voxel_size * (10, 64, 64) + 1
    (401, 257, 257)
    >>> voxel_size / 8
    (5, 0.5, 0.5)
    >>> (3,) + voxel_size
    (3, 40, 4, 4)
    """

    __slots__ = ()

    def __new__(cls, *values: Any) -> Coordinate:
        if len(values) == 1 and isinstance(values[0], Iterable):
            values = tuple(values[0])
        return super().__new__(cls, map(_plain_number, values))

    @property
    def dims(self) -> int:
        """The number of axes."""
        return len(self)

    def is_multiple_of(self, other: Operand) -> bool:
        """Tell whether each value is a whole multiple of another, allowing for float error.

        Parameters
        ----------
        other
            A step for each axis, such as a voxel size, or one step for all axes.

        Returns
        -------
        bool
            Whether that holds on all axes. Unbounded axes are left out.

        Examples
        --------
        >>> from napari_volio import Coordinate
        >>> Coordinate(0.3, 8).is_multiple_of((0.1, 4))
        True
        """
        return all(value is None or is_on_grid(value, step) for value, step in self._pairs(other))

    def is_close(self, other: Iterable[float | None]) -> bool:
        """Compare with another coordinate, allowing for float error.

        Parameters
        ----------
        other
            A value for each axis.

        Returns
        -------
        bool
            Whether the two have as many axes, and agree on each in about twelve digits.

        Examples
        --------
        >>> from napari_volio import Coordinate
        >>> Coordinate(0.1 + 0.2, 1).is_close((0.3, 1))
        True
        """
        other = Coordinate(other)
        return len(self) == len(other) and all(map(same_position, self, other))

    def _pairs(self, other: Operand) -> Iterable[tuple[Any, Any]]:
        """Pair each of our values with the operand's value for the same axis."""
        if not isinstance(other, Iterable):
            other = [other] * len(self)
        values = Coordinate(other)
        if len(values) != len(self):
            raise RoiError(
                f"The coordinate {self} has {len(self)} axes, but {values} has {len(values)}"
            )
        return zip(self, values, strict=True)

    def _apply(self, operation: Callable[[Any, Any], Any], other: Operand) -> Coordinate:
        results: list[float | None] = []
        for ours, theirs in self._pairs(other):
            if ours is None or theirs is None:
                results.append(None)
            else:
                results.append(operation(ours, theirs))
        return Coordinate(results)

    def __neg__(self) -> Coordinate:
        return self * -1

    def __abs__(self) -> Coordinate:
        return Coordinate(None if value is None else abs(value) for value in self)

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


def _plain_number(value: Any) -> float | None:
    """Convert any kind of number to an int if it is whole, or else to a float."""
    if value is None or type(value) is int:  # by far the commonest, and quick to tell
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise RoiError(f"A coordinate holds finite numbers or None, not {value!r}")
    number = float(value)
    return int(number) if number.is_integer() else number


def _divide(dividend: float, divisor: float) -> float:
    """Divide such that a quotient which is whole but for float error comes out whole."""
    if isinstance(dividend, int) and isinstance(divisor, int) and dividend % divisor == 0:
        return dividend // divisor
    quotient = dividend / divisor
    whole = round(quotient)
    return whole if same_position(quotient, whole) else quotient


def read_coordinate(
    document: Mapping[str, Any], key: str, *, is_size: bool = False, allow_null: bool = False
) -> Coordinate:
    """Take a checked position or size out of a JSON object.

    Parameters
    ----------
    document
        The object.
    key
        The name of a list of numbers. A bare number counts as a list of one.
    is_size
        Whether the numbers must be positive.
    allow_null
        Whether an entry may be null, for an unbounded axis.

    Returns
    -------
    Coordinate
        The numbers. The caller checks that there is one for each axis.

    Raises
    ------
    MetadataError
        If the list is missing or unusable. The caller's `reading_from` adds the file.
    """
    stated = document.get(key)
    if stated is None:
        raise MetadataError(f"The value of {key!r} is missing")
    entries = stated if isinstance(stated, list) else [stated]
    for entry in entries:
        if entry is None and allow_null:
            continue
        number = checked(entry, float, f"An entry of {key!r}")
        if not -_LARGEST_STATED <= number <= _LARGEST_STATED:  # NaN fails this too
            raise MetadataError(f"An entry of {key!r} is {number!r:.80}, which is out of range")
        if is_size and number < _SMALLEST_STATED_SIZE:
            raise MetadataError(f"An entry of {key!r} is {number}, which is too small for a size")
    return Coordinate(entries)
