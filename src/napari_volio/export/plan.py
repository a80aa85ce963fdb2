"""Planning how to copy a volume and make its coarser levels, in as few passes as memory allows.

A pass cuts its source into blocks. It reads a block once, and then reduces and writes it for one
level after another. A block covers whole chunks or shards of every level that it writes, so no two
blocks share one, and they can run in any order on any machine.

A chunk of a coarser level lies over more of the source, so each further level of a pass needs a
larger block. Where a block would grow too large, the next pass takes over. Its source is the last
level that was written.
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

# A block does not grow beyond this size for the sake of another level.
BLOCK_BYTES = 32 * MIB
# It may be this many times larger where that saves decoding a source chunk again.
_STRETCH = 4
# A block that is this many times smaller is enlarged.
_TOO_SMALL = 8


@dataclass(frozen=True)
class LevelTarget:
    """An empty level of the output, which a pass is to fill.

    Attributes
    ----------
    voxels
        The level, open for writing.
    step
        The factors by which it is coarser than the level before it, or than the source.
    unit
        The shape of what must have a single writer: its shard, or else its chunk.
    """

    voxels: Source
    step: Shape
    unit: Shape

    def write(self, start: Index, block: Voxels) -> None:
        """Write a block, leaving out the chunks or shards that hold only zeros.

        Parameters
        ----------
        start
            The block's first voxel in this level. It is at the corner of a unit.
        block
            The voxels.
        """
        writes = []
        for box in cell_boxes(block.shape, self.unit):
            if not _is_empty(block[box]):
                writes.append(Write(self.voxels, shifted(box, start), block[box]))
        write_all(writes)


@dataclass(frozen=True)
class Pass:
    """One read of a source that fills one or more levels. It is pickled for a cluster's workers.

    Attributes
    ----------
    source
        What is read.
    targets
        The levels that are written, finest first.
    block
        The shape of a block, in voxels of the source.
    labels
        Whether to reduce by the commonest id, and not by the mean.
    """

    source: Source
    targets: tuple[LevelTarget, ...]
    block: Shape
    labels: bool

    @property
    def block_count(self) -> int:
        """The number of blocks."""
        return math.prod(ceil_divide(self.source.shape, self.block))

    @property
    def block_bytes(self) -> int:
        """The size of one block in memory."""
        return _bytes_of(self.block, self.source)

    def boxes(self) -> Iterator[Box]:
        """List the blocks.

        Returns
        -------
        Iterator
            The box of each block in the source, made on demand.
        """
        return cell_boxes(self.source.shape, self.block)

    def run(self, box: Box) -> None:
        """Read one block, and write it to every level of this pass.

        Parameters
        ----------
        box
            One of `boxes`.
        """
        block = self.source.read(box)
        if _is_empty(block):
            return
        start = start_of(box)
        for target in self.targets:
            block = downsample(block, target.step, self.labels)
            start = ceil_divide(start, target.step)
            target.write(start, block)


def plan_passes(source: Source, targets: Sequence[LevelTarget], labels: bool) -> list[Pass]:
    """Share the levels of an output among passes, and choose the block of each pass.

    Parameters
    ----------
    source
        The voxels to export.
    targets
        All levels of the output, finest first.
    labels
        Whether the values are ids.

    Returns
    -------
    list of Pass
        They must run in this order, since each reads what the one before it wrote.
    """
    passes = []
    remaining = list(targets)
    while remaining:
        next_pass = _plan_pass(source, remaining, labels)
        passes.append(next_pass)
        source = next_pass.targets[-1].voxels
        remaining = remaining[len(next_pass.targets) :]
    return passes


def deepest_chunk(source: Source) -> int:
    """Work out how many planes an output chunk may span.

    A block is at least as deep as an output chunk, and should hold whole source chunks. So a source
    that is chunked by large planes needs flat output chunks, or else its blocks would be too large.

    Parameters
    ----------
    source
        The voxels to export.

    Returns
    -------
    int
        The number of planes. It is never less than a source chunk has.
    """
    chunk = clip_shape(source.chunks, source.shape)
    depth, rows, columns = (1, 1, *chunk)[-3:]  # the source may have fewer than three axes
    plane_bytes = rows * columns * source.dtype.itemsize
    return max(depth, _STRETCH * BLOCK_BYTES // plane_bytes)


def _plan_pass(source: Source, targets: Sequence[LevelTarget], labels: bool) -> Pass:
    """Plan a pass that writes the first of `targets`, and as many more as fit in a block."""
    first = targets[0]
    is_coarser = math.prod(first.step) > 1
    if is_coarser and _bytes_of(multiply(first.unit, first.step), source) > BLOCK_BYTES:
        # What lies under one shard is too much to hold, so it is reduced as it is read.
        source = Downsampled(source, first.step, labels)
        first = replace(first, step=(1,) * source.ndim)

    included = [first]
    total_factors = first.step
    block = _grow_to_source_chunks(multiply(first.unit, total_factors), source)
    for target in targets[1:]:
        total_factors = multiply(total_factors, target.step)
        unit_in_source = multiply(target.unit, total_factors)
        larger = _common_multiple(block, unit_in_source, source.shape)
        if _bytes_of(larger, source) > BLOCK_BYTES:
            break
        block = larger
        included.append(target)
    return Pass(source, tuple(included), _grow_if_small(block, source), labels)


def _grow_to_source_chunks(block: Shape, source: Source) -> Shape:
    """Double a block until it is as large as a source chunk, as far as memory allows.

    A source chunk is decoded anew for each block that touches it.
    """
    chunk = clip_shape(source.chunks, source.shape)
    most_bytes = _STRETCH * BLOCK_BYTES
    for axis in reversed(range(len(block))):
        while block[axis] < chunk[axis] and 2 * _bytes_of(block, source) <= most_bytes:
            block = _doubled(block, axis)
    return block


def _grow_if_small(block: Shape, source: Source) -> Shape:
    """Double a small block, since those cost overhead and cut many chunks at their edges."""
    while _bytes_of(block, source) <= BLOCK_BYTES // _TOO_SMALL:
        # For each axis that has room to grow: how many source chunks the block spans.
        chunks_spanned = {}
        for axis in reversed(range(len(block))):  # so that the last axis wins a tie
            if block[axis] < source.shape[axis]:
                chunks_spanned[axis] = block[axis] / source.chunks[axis]
        if not chunks_spanned:
            break
        shortest_axis = min(chunks_spanned, key=lambda axis: chunks_spanned[axis])
        block = _doubled(block, shortest_axis)
    return block


def _common_multiple(first: Shape, second: Shape, limit: Shape) -> Shape:
    """Find the smallest shape that both shapes divide, but go no further than `limit`."""
    sizes = zip(first, second, limit, strict=True)
    return tuple(min(math.lcm(one, other), most) for one, other, most in sizes)


def _doubled(block: Shape, axis: int) -> Shape:
    sizes = list(block)
    sizes[axis] *= 2
    return tuple(sizes)


def _bytes_of(block: Shape, source: Source) -> int:
    return math.prod(clip_shape(block, source.shape)) * source.dtype.itemsize


def _is_empty(values: Voxels) -> bool:
    # This looks at the bits, so that -0.0 is written.
    return not values.view(f"u{values.itemsize}").any()
