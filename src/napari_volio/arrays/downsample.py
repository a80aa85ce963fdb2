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
    clip,
    multiply,
    whole,
)
from napari_volio.arrays.chunked import Chunked
from napari_volio.arrays.source import Source, Voxels
from napari_volio.geometry.placement import Placement
from napari_volio.geometry.units import unit_ratio
from napari_volio.limits import MIB

_MODE_SAMPLES_PER_AXIS = 3


def halvings(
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


def _mean(block: Voxels, factors: Shape) -> Voxels:
    window = math.prod(factors)
    exact = block.dtype.kind in "iu" and block.dtype.itemsize < 8
    wide: np.dtype[Any] = np.dtype("f8")
    if exact:
        wide = np.dtype(f"{block.dtype.kind}{2 * block.dtype.itemsize if window <= 128 else 8}")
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
    if exact:
        total += counts // 2
        total //= counts
    else:
        total /= counts
        if block.dtype.kind in "iu":
            # The largest 64-bit integer rounds up to a float that no longer fits.
            total = np.minimum(np.rint(total), np.nextafter(float(np.iinfo(block.dtype).max), 0))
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


class Downsampled(Chunked):
    """A level computed on demand. One plane of it needs one layer of the base's chunks."""

    why_read_only = "a computed level cannot be written"

    def __init__(self, base: Source, factors: Shape, labels: bool):
        self.base, self.factors, self.labels = base, factors, labels
        shape = ceil_divide(base.shape, factors)
        chunks = list(ceil_divide(base.chunks, factors))
        for axis in (-1, -2, -1, -2, -1, -2):
            if math.prod(multiply(chunks, factors)) * base.dtype.itemsize <= 2 * MIB:
                chunks[axis] *= 2
        leaf, _ = next(base.leaves(whole([1] * base.ndim)), (None, None))
        location = leaf.location if isinstance(leaf, Chunked) else None  # to hear of writes
        super().__init__("a computed level", shape, base.dtype, clip(chunks, shape), 0, location)

    def forget(self, box: Box | None) -> None:
        super().forget(None)

    def decoded_bytes(self, box: Box) -> int:
        columns = zip(box, self.factors, self.base.shape, strict=True)
        return self.base.decoded_bytes(
            tuple(slice(s.start * by, min(s.stop * by, size)) for s, by, size in columns)
        )

    def load(self, indices: Sequence[Index]) -> Iterator[Voxels | None]:
        cell = multiply(self.chunks, self.factors)
        for index in indices:
            # Stored chunks stay out of the cache, where they would evict what is made of them.
            cached = isinstance(self.base, Downsampled)
            block = self.base.read(cell_box(index, cell, self.base.shape), cached=cached)
            yield downsample(block, self.factors, self.labels) if block.any() else None
