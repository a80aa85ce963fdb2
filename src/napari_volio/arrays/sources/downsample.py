"""Making a coarser level: which axes to halve, and how voxels are combined."""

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
    multiply,
)
from napari_volio.arrays.sources.base import Source, Voxels
from napari_volio.arrays.sources.chunked import Computed
from napari_volio.geometry.placement import Placement
from napari_volio.geometry.units import unit_ratio
from napari_volio.limits import MIB

_MODE_SAMPLES_PER_AXIS = 3


def halving_steps(
    shape: Shape,
    placement: Placement,
    small_enough: Callable[[Shape], bool],
    axes: Sequence[int] | None = None,
) -> list[Shape]:
    """Factors from each level to the next, until `small_enough` says so of the spatial shape.

    The finest axes are halved first, so that voxels become more cubic. `shape` and the factors
    include channel axes. `axes` limits the choice, counting from the end.
    """
    dims = len(placement.axes)
    spatial = [axis for axis in range(-min(dims, 3), 0) if placement.axes[axis] != "t"]
    spatial = [axis for axis in spatial if axes is None or axis in axes]
    sizes = {
        axis: placement.voxel_size[axis] * unit_ratio(placement.units[axis], placement.units[-1])
        for axis in spatial
    }
    steps = []
    while not small_enough(tuple(shape[axis] for axis in spatial)):
        open_axes = [axis for axis in spatial if shape[axis] > 1]
        finest = min(sizes[axis] for axis in open_axes)
        factors = [1] * len(shape)
        for axis in open_axes:
            if sizes[axis] < 1.5 * finest:
                factors[axis] = 2
                sizes[axis] *= 2
        steps.append(tuple(factors))
        shape = ceil_divide(shape, factors)
    return steps


def downsample(block: Voxels, factors: Shape, labels: bool) -> Voxels:
    """The mean of each window, or for labels its commonest id. Edge windows may be partial."""
    if math.prod(factors) == 1:
        return block
    return _mode(block, factors) if labels or block.dtype == bool else _mean(block, factors)


def _along(axis: int, span: slice) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, span)


def _window_sums(block: Voxels, factors: Shape, wide: np.dtype[Any]) -> tuple[Voxels, Any]:
    """Each window's sum in the type `wide`, and how many voxels it has."""
    total = block
    counts: Any = 1
    for axis, factor in enumerate(factors):
        if factor == 1:
            continue
        parts = [total[_along(axis, slice(start, None, factor))] for start in range(factor)]
        length = total.shape[axis]
        if length % factor == 0:
            total = np.add(parts[0], parts[1], dtype=wide)
            parts = parts[2:]
            counts = counts * factor
        else:
            total = parts.pop(0).astype(wide)
            covered = np.minimum(factor, length - np.arange(0, length, factor)).astype(wide)
            counts = counts * covered.reshape(-1, *[1] * (block.ndim - axis - 1))
        for part in parts:
            total[_along(axis, slice(part.shape[axis]))] += part
    return total, counts


def _mean(block: Voxels, factors: Shape) -> Voxels:
    """Integers are rounded to the nearest, and a half goes up."""
    if block.dtype.kind == "f":
        return _float_mean(block, factors)
    if block.dtype.itemsize == 8:
        return _mean_of_64_bits(block, factors)
    width = 2 * block.dtype.itemsize if math.prod(factors) <= 128 else 8
    total, counts = _window_sums(block, factors, np.dtype(f"{block.dtype.kind}{width}"))
    total += counts // 2
    total //= counts
    return total.astype(block.dtype)


def _mean_of_64_bits(block: Voxels, factors: Shape) -> Voxels:
    """No wider type exists, so the upper and lower 32 bits are summed apart."""
    upper, counts = _window_sums(block >> 32, factors, block.dtype)
    lower, _ = _window_sums(block & 0xFFFFFFFF, factors, block.dtype)
    quotient, remainder = np.divmod(upper, counts)
    return np.asarray((quotient << 32) + ((remainder << 32) + lower + counts // 2) // counts)


def _float_mean(block: Voxels, factors: Shape) -> Voxels:
    """NaN stands for a missing value, so a window is NaN only if it has no other."""
    wide = np.dtype("f8")
    with np.errstate(invalid="ignore", over="ignore"):
        total, counts = _window_sums(block, factors, wide)
        if not np.isfinite(total).all():
            # A power of two loses no digits, and keeps sums of the largest floats finite.
            scale = 2.0 ** -math.prod(factors).bit_length()
            missing = np.isnan(block)
            scaled = np.multiply(np.where(missing, 0, block), scale, dtype=wide)
            total, _ = _window_sums(scaled, factors, wide)
            counts = _window_sums(~missing, factors, wide)[0] * scale
        total /= counts
    return total.astype(block.dtype)


def _mode(block: Voxels, factors: Shape) -> Voxels:
    missing = [(0, -size % factor) for size, factor in zip(block.shape, factors, strict=True)]
    if any(after for _, after in missing):
        block = np.pad(block, missing, mode="edge")
    starts = [range(0, factor, -(-factor // _MODE_SAMPLES_PER_AXIS)) for factor in factors]
    candidates = [
        np.ascontiguousarray(block[tuple(map(slice, start, block.shape, factors))])
        for start in itertools.product(*starts)
    ]
    best = candidates[0].copy()
    best_votes = np.zeros(best.shape, np.uint8)
    for position, candidate in enumerate(candidates):
        votes = np.ones(best.shape, np.uint8)
        for other in candidates[position + 1 :]:
            votes += candidate == other
        np.copyto(best, candidate, where=votes > best_votes)
        np.maximum(best_votes, votes, out=best_votes)
    return best


class Downsampled(Computed):
    """A level computed on demand. One plane of it needs one layer of the base's chunks."""

    def __init__(self, base: Source, factors: Shape, labels: bool):
        self.factors, self.labels = factors, labels
        chunks = list(ceil_divide(base.chunks, factors))
        for axis in (-1, -2, -1, -2, -1, -2):
            if math.prod(multiply(chunks, factors)) * base.dtype.itemsize <= 2 * MIB:
                chunks[axis] *= 2
        super().__init__(base, ceil_divide(base.shape, factors), tuple(chunks))

    def decoded_bytes(self, box: Box) -> int:
        columns = zip(box, self.factors, self.base.shape, strict=True)
        return self.base.decoded_bytes(
            tuple(slice(s.start * by, min(s.stop * by, size)) for s, by, size in columns)
        )

    def load(self, indices: Sequence[Index]) -> Iterator[Voxels | None]:
        cell = multiply(self.chunks, self.factors)
        for index in indices:
            # Stored chunks stay out of the cache, where they would evict what is made of them.
            cached = isinstance(self.base, Computed)
            block = self.base.read(cell_box(index, cell, self.base.shape), cached=cached)
            yield downsample(block, self.factors, self.labels) if block.any() else None
