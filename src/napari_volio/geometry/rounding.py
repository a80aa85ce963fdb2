"""The one place where distances in the world become numbers of voxels."""

import math
from typing import Literal

Rounding = Literal["floor", "ceil", "nearest"]

# A position this near to the grid, in voxels, counts as on it. That absorbs float error:
# int(k * 5.24 / 5.24) is not always k.
TOLERANCE = 1e-5
_LARGEST_TOLERANCE = 0.25

# Two positions are the same if they agree in twelve digits. Large numbers must agree in more,
# since at 1.7e9 seconds the twelfth digit is over a millisecond.
_RELATIVE_ERROR = 1e-12
_LARGEST_ERROR = 1e-6
_ERROR_NEAR_ZERO = 1e-14

# How many steps between neighbouring floats are always forgiven, however large the numbers are.
_FLOAT_STEPS_OFF_GRID = 4
_FLOAT_STEPS_APART = 16


def tolerance_at(position: float, voxel_size: float) -> float:
    """Find how far from the grid a position may be, and still count as on it.

    Far from 0, as a time in seconds since 1970 is, the steps between neighbouring floats can be
    wider than `TOLERANCE`.

    Parameters
    ----------
    position
        The largest number that went into the position, in world units.
    voxel_size
        The spacing of the grid.

    Returns
    -------
    float
        In voxels: at least `TOLERANCE`, and at most a quarter.
    """
    float_error = _FLOAT_STEPS_OFF_GRID * math.ulp(position) / voxel_size
    return min(max(TOLERANCE, float_error), _LARGEST_TOLERANCE)


def count_voxels(
    distance: float, voxel_size: float, rounding: Rounding, tolerance: float = TOLERANCE
) -> int:
    """Express a distance in whole voxels.

    Parameters
    ----------
    distance, voxel_size
        In world units. If both are ints, the result is exact at any size.
    rounding
        Which way to round. Ties of "nearest" go down, as in daisy.
    tolerance
        In voxels. A distance this near to a whole number of voxels is taken for that number.

    Returns
    -------
    int
        The number of voxels, which is negative for a negative distance.

    Examples
    --------
    >>> int(0.3 / 0.1), count_voxels(0.3, 0.1, "floor")
    (2, 3)
    """
    if rounding == "nearest":
        # Go back half a voxel and round up. Both numbers are doubled so that ints stay ints.
        return count_voxels(2 * distance - voxel_size, 2 * voxel_size, "ceil", tolerance)
    if isinstance(distance, int) and isinstance(voxel_size, int):
        if rounding == "floor":
            return distance // voxel_size
        return -(-distance // voxel_size)  # an integer division that rounds up
    voxels = distance / voxel_size
    if rounding == "floor":
        return math.floor(voxels + tolerance)
    return math.ceil(voxels - tolerance)


def is_on_grid(distance: float, voxel_size: float, tolerance: float = TOLERANCE) -> bool:
    """Tell whether a distance is a whole number of voxels.

    Parameters
    ----------
    distance, voxel_size, tolerance
        As for `count_voxels`.

    Returns
    -------
    bool
        Whether rounding it down and rounding it up agree.
    """
    rounded_down = count_voxels(distance, voxel_size, "floor", tolerance)
    rounded_up = count_voxels(distance, voxel_size, "ceil", tolerance)
    return rounded_down == rounded_up


def same_position(a: float | None, b: float | None) -> bool:
    """Tell whether two positions are equal but for float error.

    Parameters
    ----------
    a, b
        In the same unit. None, an infinity and a pair of ints are compared exactly.

    Returns
    -------
    bool
        Whether they count as equal.
    """
    if a is None or b is None or (isinstance(a, int) and isinstance(b, int)):
        return a == b
    largest = max(abs(a), abs(b))
    if math.isinf(largest):
        return a == b
    by_digits = min(_RELATIVE_ERROR * largest, _LARGEST_ERROR)
    by_float_steps = _FLOAT_STEPS_APART * math.ulp(largest)
    return abs(a - b) <= max(_ERROR_NEAR_ZERO, by_digits, by_float_steps)
