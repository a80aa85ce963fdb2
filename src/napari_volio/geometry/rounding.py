"""The one place where world distances become voxel counts."""

import math
from typing import Literal

Rounding = Literal["floor", "ceil", "nearest"]

# In voxels. Absorbs float error: int(k * 5.24 / 5.24) is not always k.
TOLERANCE = 1e-5


def tolerance_at(position: float, voxel_size: float) -> float:
    """In voxels. Far from 0, as a time in seconds since 1970 is, a float's own steps are wider."""
    return min(max(TOLERANCE, 4 * math.ulp(position) / voxel_size), 0.25)


def count_voxels(
    distance: float, voxel_size: float, rounding: Rounding, tolerance: float = TOLERANCE
) -> int:
    """`distance` in whole voxels. Ties of "nearest" go down, as in daisy."""
    if rounding == "nearest":
        return count_voxels(2 * distance - voxel_size, 2 * voxel_size, "ceil", tolerance)
    if isinstance(distance, int) and isinstance(voxel_size, int):
        return distance // voxel_size if rounding == "floor" else -(-distance // voxel_size)
    voxels = distance / voxel_size
    return math.floor(voxels + tolerance) if rounding == "floor" else math.ceil(voxels - tolerance)


def is_on_grid(distance: float, voxel_size: float, tolerance: float = TOLERANCE) -> bool:
    below = count_voxels(distance, voxel_size, "floor", tolerance)
    return below == count_voxels(distance, voxel_size, "ceil", tolerance)


def same_position(a: float | None, b: float | None) -> bool:
    """Equal but for float error."""
    if a is None or b is None or (isinstance(a, int) and isinstance(b, int)):
        return a == b
    largest = max(abs(a), abs(b))
    if math.isinf(largest):
        return a == b
    # Twelve digits, but more for large numbers: at 1.7e9 seconds, twelve are over a millisecond.
    return abs(a - b) <= max(1e-14, min(1e-12 * largest, 1e-6), 16 * math.ulp(largest))
