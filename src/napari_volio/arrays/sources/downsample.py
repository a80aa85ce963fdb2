"""Making a coarser level: which axes to halve, and how voxels are combined.

Each coarse voxel stands for a window of finer ones. The shape of that window is called the factors.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from napari_volio.arrays.boxes import (
    Box,
    Index,
    Shape,
    ceil_divide,
    cell_box,
    clip_shape,
    multiply,
    whole_box,
)
from napari_volio.arrays.sources.base import Source, Voxels
from napari_volio.arrays.sources.chunked import Computed
from napari_volio.geometry.placement import Placement
from napari_volio.geometry.units import unit_ratio
from napari_volio.limits import MIB

# An axis is halved along with the finest one if its voxels are less than this many times as long.
_NEARLY_AS_FINE = 1.5
# A window of up to this many voxels can be summed in a type of twice their width.
_SMALL_WINDOW_VOXELS = 128
# Finding the commonest id takes time by the square of the number of voxels that have a vote.
_MODE_SAMPLES_PER_AXIS = 3
# A computed chunk is widened, up to three times in x and in y, while no more is decoded for it.
_SMALL_BLOCK_BYTES = 2 * MIB
_WIDENED_AXES = (-1, -2) * 3


def halving_steps(
    shape: Shape,
    placement: Placement,
    small_enough: Callable[[Shape], bool],
    axes: Sequence[int] | None = None,
) -> list[Shape]:
    """Plan the levels of a pyramid. The finest axes are halved first, so voxels become more cubic.

    Parameters
    ----------
    shape, placement
        Those of the finest level. The shape includes channel axes.
    small_enough
        Tells whether a level may be the last, from its lengths along the axes that may be halved.
    axes
        The axes that may be halved, as negative numbers. By default, all spatial ones. Time and
        channels are never halved.

    Returns
    -------
    list of Shape
        The factors from each level to the next, 1 or 2 for each axis of `shape`.

    Examples
    --------
    >>> placement = Placement.at_corner((0, 0, 0), (16, 4, 4))
    >>> halving_steps((100, 800, 800), placement, lambda shape: max(shape) <= 100)
    [(1, 2, 2), (1, 2, 2), (2, 2, 2)]
    """
    voxel_size = _spatial_voxel_size(placement, axes)
    steps = []
    while not small_enough(tuple(shape[axis] for axis in voxel_size)):
        divisible_axes = [axis for axis in voxel_size if shape[axis] > 1]
        finest = min(voxel_size[axis] for axis in divisible_axes)
        factors = [1] * len(shape)
        for axis in divisible_axes:
            if voxel_size[axis] < _NEARLY_AS_FINE * finest:
                factors[axis] = 2
                voxel_size[axis] *= 2
        steps.append(tuple(factors))
        shape = ceil_divide(shape, factors)
    return steps


def _spatial_voxel_size(placement: Placement, axes: Sequence[int] | None) -> dict[int, float]:
    """Find the voxel size along each axis that may be halved, all in the unit of the last axis."""
    voxel_size = {}
    for axis in range(-min(len(placement.axes), 3), 0):
        if placement.axes[axis] != "t" and (axes is None or axis in axes):
            to_common_unit = unit_ratio(placement.units[axis], placement.units[-1])
            voxel_size[axis] = placement.voxel_size[axis] * to_common_unit
    return voxel_size


def downsample(block: Voxels, factors: Shape, labels: bool) -> Voxels:
    """Combine each window of a block into one voxel.

    Parameters
    ----------
    block
        The finer voxels. The last window along an axis may be partial.
    factors
        The shape of a window.
    labels
        Whether to take a window's commonest id, as is always done for booleans. Otherwise it is the
        mean, which skips NaN. Integer means are rounded to the nearest, and a half goes up.

    Returns
    -------
    ndarray
        Of the same type. It is `block` itself if all factors are 1.

    Examples
    --------
    >>> row = np.array([2, 2, 9, 5, 6], "uint8")
    >>> downsample(row, (3,), labels=False).tolist(), downsample(row, (3,), labels=True).tolist()
    ([4, 6], [2, 6])
    """
    if math.prod(factors) == 1:
        return block
    if labels or block.dtype == bool:
        return _mode(block, factors)
    if block.dtype.kind == "f":
        return _float_mean(block, factors)
    if block.dtype.itemsize == 8:
        return _mean_of_64_bits(block, factors)
    return _integer_mean(block, factors)


def _along(axis: int, span: slice) -> tuple[slice, ...]:
    return (slice(None),) * axis + (span,)


def _window_sums(block: Voxels, factors: Shape, wide: np.dtype[Any]) -> tuple[Voxels, Any]:
    """Sum each window in the type `wide`, and give voxel counts that broadcast to the sums."""
    total = block
    counts: Any = 1
    for axis, factor in enumerate(factors):
        if factor == 1:
            continue
        # The first voxel of every window along this axis, then the second, and so on.
        layers = [total[_along(axis, slice(start, None, factor))] for start in range(factor)]
        length = total.shape[axis]
        if length % factor == 0:
            total = np.add(layers[0], layers[1], dtype=wide)  # widens and adds in one pass
            remaining = layers[2:]
            counts = counts * factor
        else:
            total = layers[0].astype(wide)
            remaining = layers[1:]
            window_starts = np.arange(0, length, factor)
            window_lengths = np.minimum(factor, length - window_starts).astype(wide)
            later_axes = (1,) * (block.ndim - axis - 1)
            counts = counts * window_lengths.reshape(-1, *later_axes)
        for layer in remaining:  # one may lack the last window
            total[_along(axis, slice(layer.shape[axis]))] += layer
    return total, counts


def _integer_mean(block: Voxels, factors: Shape) -> Voxels:
    is_small = math.prod(factors) <= _SMALL_WINDOW_VOXELS
    sum_bytes = 2 * block.dtype.itemsize if is_small else 8
    total, counts = _window_sums(block, factors, np.dtype(f"{block.dtype.kind}{sum_bytes}"))
    total += counts // 2
    total //= counts
    return total.astype(block.dtype)


def _mean_of_64_bits(block: Voxels, factors: Shape) -> Voxels:
    """Sum the upper and the lower 32 bits apart, since no wider type exists."""
    upper, counts = _window_sums(block >> 32, factors, block.dtype)
    lower, _ = _window_sums(block & 0xFFFFFFFF, factors, block.dtype)
    # This is long division, with two digits of 32 bits.
    upper_mean, remainder = np.divmod(upper, counts)
    lower_mean = ((remainder << 32) + lower + counts // 2) // counts
    return np.asarray((upper_mean << 32) + lower_mean)


def _float_mean(block: Voxels, factors: Shape) -> Voxels:
    """Take NaN as a missing value, so that a window's mean is NaN only if it has no other."""
    wide = np.dtype("f8")
    with np.errstate(invalid="ignore", over="ignore"):
        total, counts = _window_sums(block, factors, wide)
        if not np.isfinite(total).all():
            # A power of two loses no digits, and keeps sums of the largest floats finite.
            scale = 2.0 ** -math.prod(factors).bit_length()
            missing = np.isnan(block)
            scaled = np.multiply(np.where(missing, 0, block), scale, dtype=wide)
            total, _ = _window_sums(scaled, factors, wide)
            present, _ = _window_sums(~missing, factors, wide)
            counts = present * scale
        total /= counts
    return total.astype(block.dtype)


def _mode(block: Voxels, factors: Shape) -> Voxels:
    """Take the commonest of a sample of each window's voxels. In a tie, the first one wins."""
    padding = [(0, -size % factor) for size, factor in zip(block.shape, factors, strict=True)]
    if any(after for _, after in padding):
        block = np.pad(block, padding, mode="edge")

    # Each candidate holds one voxel of every window, from the same place within it.
    places = [range(0, factor, math.ceil(factor / _MODE_SAMPLES_PER_AXIS)) for factor in factors]
    candidates = []
    for place in itertools.product(*places):
        in_every_window = tuple(map(slice, place, block.shape, factors))
        candidates.append(np.ascontiguousarray(block[in_every_window]))

    best = candidates[0].copy()
    best_votes = np.zeros(best.shape, np.uint8)
    for position, candidate in enumerate(candidates):
        # Counting only the later ones will do, since an id's first candidate gets all its votes.
        votes = np.ones(best.shape, np.uint8)
        for other in candidates[position + 1 :]:
            votes += candidate == other
        np.copyto(best, candidate, where=votes > best_votes)
        np.maximum(best_votes, votes, out=best_votes)
    return best


class Downsampled(Computed):
    """A coarser level that is computed on demand.

    Its chunks follow the base's, so one plane of it needs only one layer of the base's chunks.
    They shrink from level to level, so that computing one of them is always a small job.

    Parameters
    ----------
    base
        The finer level.
    factors, labels
        As for `downsample`.
    """

    def __init__(self, base: Source, factors: Shape, labels: bool):
        self.factors = factors
        self.labels = labels
        chunks = list(ceil_divide(base.chunks, factors))
        for axis in _WIDENED_AXES:
            in_base = whole_box(clip_shape(multiply(chunks, factors), base.shape))
            if base.decoded_bytes(in_base) <= _SMALL_BLOCK_BYTES:
                chunks[axis] *= 2
        super().__init__(base, ceil_divide(base.shape, factors), tuple(chunks))

    def decoded_bytes(self, box: Box) -> int:
        in_base = []
        for span, factor, size in zip(box, self.factors, self.base.shape, strict=True):
            in_base.append(slice(span.start * factor, min(span.stop * factor, size)))
        return self.base.decoded_bytes(tuple(in_base))

    def load(self, indices: Sequence[Index]) -> Iterator[Voxels | None]:
        cell = multiply(self.chunks, self.factors)
        # Stored chunks stay out of the cache, where they would evict what is made of them.
        cached = isinstance(self.base, Computed)
        for index in indices:
            block = self.base.read(cell_box(index, cell, self.base.shape), cached=cached)
            # A chunk of zeros is given as unwritten, which takes no room in the cache.
            yield downsample(block, self.factors, self.labels) if block.any() else None
