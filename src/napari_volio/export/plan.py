"""The block plan: copying a volume and making its coarser levels in as few passes as fit.

A block covers whole chunks or shards of every level that it writes, so no two blocks share one.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from napari_volio.arrays.boxes import (
    Box,
    Index,
    Shape,
    ceil_divide,
    cell_boxes,
    clip_shape,
    multiply,
    shifted,
    start_of,
)
from napari_volio.arrays.sources.base import Source, Voxels, Write, write_all
from napari_volio.arrays.sources.downsample import Downsampled, downsample
from napari_volio.limits import MIB

BLOCK_BYTES = 32 * MIB
# A block may be this many times larger where that saves decoding a source chunk again.
STRETCH = 4


@dataclass(frozen=True)
class LevelTarget:
    """A level to fill. `step` leads to it from the level before, `unit` is its chunk or shard."""

    voxels: Source
    step: Shape
    unit: Shape

    def write(self, start: Index, block: Voxels) -> None:
        """Empty chunks and shards are left out."""
        units = [box for box in cell_boxes(block.shape, self.unit) if _has_bits(block[box])]
        write_all(Write(self.voxels, shifted(box, start), block[box]) for box in units)


def _has_bits(values: Voxels) -> bool:
    return bool(values.view(f"u{values.itemsize}").any())  # so that -0.0 is kept


@dataclass(frozen=True)
class Pass:
    source: Source
    targets: tuple[LevelTarget, ...]
    block: Shape
    labels: bool

    @property
    def count(self) -> int:
        return math.prod(ceil_divide(self.source.shape, self.block))

    @property
    def block_bytes(self) -> int:
        return _nbytes(self.block, self.source)

    def boxes(self) -> Iterator[Box]:
        return cell_boxes(self.source.shape, self.block)

    def run(self, box: Box) -> None:
        block, start = self.source.read(box), start_of(box)
        if not _has_bits(block):
            return
        for target in self.targets:
            block = downsample(block, target.step, self.labels)
            start = ceil_divide(start, target.step)
            target.write(start, block)


def plan_passes(source: Source, targets: Sequence[LevelTarget], labels: bool) -> list[Pass]:
    passes = []
    while targets:
        first, *rest = targets
        if (
            math.prod(first.step) > 1
            and _nbytes(multiply(first.unit, first.step), source) > BLOCK_BYTES
        ):
            # What lies under a shard is too much to hold, so it is reduced as it is read.
            source = Downsampled(source, first.step, labels)
            targets = [replace(first, step=(1,) * source.ndim), *rest]
        factors = targets[0].step
        block = _covering_chunks(multiply(targets[0].unit, factors), source)
        fused = 1
        for target in targets[1:]:
            factors = multiply(factors, target.step)
            wider = _common_block(block, multiply(target.unit, factors), source.shape)
            if _nbytes(wider, source) > BLOCK_BYTES:
                break
            block, fused = wider, fused + 1
        passes.append(Pass(source, tuple(targets[:fused]), _widened(block, source), labels))
        source, targets = targets[fused - 1].voxels, targets[fused:]
    return passes


def deepest_chunk(source: Source) -> int:
    """How many planes an output chunk may span, for one block to take whole source chunks."""
    depth, rows, columns = (1, 1, *clip_shape(source.chunks, source.shape))[-3:]
    return max(depth, STRETCH * BLOCK_BYTES // (rows * columns * source.dtype.itemsize))


def _nbytes(block: Shape, source: Source) -> int:
    return math.prod(clip_shape(block, source.shape)) * source.dtype.itemsize


def _common_block(a: Shape, b: Shape, shape: Shape) -> Shape:
    return tuple(map(min, map(math.lcm, a, b), shape))


def _doubled(block: Shape, axis: int) -> Shape:
    return tuple(size * (2 if at == axis else 1) for at, size in enumerate(block))


def _covering_chunks(block: Shape, source: Source) -> Shape:
    """A source chunk that is larger than a block would be decoded once for each."""
    chunks = clip_shape(source.chunks, source.shape)
    for axis in reversed(range(len(block))):
        while block[axis] < chunks[axis] and 2 * _nbytes(block, source) <= STRETCH * BLOCK_BYTES:
            block = _doubled(block, axis)
    return block


def _widened(block: Shape, source: Source) -> Shape:
    """Small blocks cost overhead, and cut many chunks at their edges."""
    while _nbytes(block, source) <= BLOCK_BYTES // 8:
        short = [axis for axis, size in enumerate(block) if size < source.shape[axis]]
        if not short:
            break
        block = _doubled(block, min(reversed(short), key=lambda a: block[a] / source.chunks[a]))
    return block
