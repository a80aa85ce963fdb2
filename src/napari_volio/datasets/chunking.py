"""Choosing chunk shapes."""

import math
from collections.abc import Sequence

from napari_volio.arrays.boxes import Shape, clip
from napari_volio.errors import OptionError
from napari_volio.geometry.placement import Placement
from napari_volio.geometry.units import unit_ratio

_CHUNK_VOXELS = 2**20
_PREFERRED_SIDE = 256
_SMALLEST_SIDE = 32


def default_chunks(shape: Shape, placement: Placement, deepest: float = math.inf) -> Shape:
    """About a million voxels, as near to a cube in the world as doubling gets. One time point."""
    spatial = [axis for axis in range(-min(len(shape), 3), 0) if placement.axes[axis] != "t"]
    reach = {
        axis: placement.voxel_size[axis] * unit_ratio(placement.units[axis], placement.units[-1])
        for axis in spatial
    }
    chunks = [1] * len(shape)
    while math.prod(chunks) < _CHUNK_VOXELS:
        growing = [
            axis
            for axis in reversed(spatial)
            if chunks[axis] < shape[axis] and (axis > -3 or 2 * chunks[axis] <= deepest)
        ]
        if not growing:
            break
        axis = min(growing, key=lambda axis: chunks[axis] * reach[axis])
        chunks[axis] *= 2
    return clip(chunks, shape)


def dividing_chunks(block: Shape) -> Shape:
    """The divisor of each side that is nearest to 256, but not a sliver."""

    def side(size: int) -> int:
        small = [count for count in range(1, math.isqrt(size) + 1) if size % count == 0]
        divisors = [*small, *(size // count for count in small)]
        usable = [divisor for divisor in divisors if divisor >= min(size, _SMALLEST_SIDE)]
        return min(usable, key=lambda divisor: (abs(divisor - _PREFERRED_SIDE), divisor))

    return tuple(map(side, block))


def for_all_axes(sizes: int | Sequence[int], default: Shape, what: str) -> Shape:
    """A caller's chunk or shard shape, which may cover only the trailing axes."""
    given = [sizes] * min(3, len(default)) if isinstance(sizes, int) else list(sizes)
    if not 0 < len(given) <= len(default) or any(size < 1 or size != int(size) for size in given):
        raise OptionError(
            f"{what} must be up to {len(default)} positive whole numbers, not {sizes}"
        )
    return (*default[: len(default) - len(given)], *map(int, given))
