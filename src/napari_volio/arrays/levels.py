"""How a coarser level follows from the one above it, whatever their sizes and offsets."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from napari_volio.arrays.array import Array
from napari_volio.arrays.boxes import (
    Box,
    Index,
    cell_box,
    cut_into_cells,
    overlap,
    relative_to,
    shape_of,
    shifted,
    start_of,
)
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.sources.base import Voxels
from napari_volio.arrays.sources.chunked import Computed
from napari_volio.arrays.sources.downsample import downsample
from napari_volio.arrays.threads import run_all
from napari_volio.errors import OptionError
from napari_volio.geometry.rounding import TOLERANCE


class Patch(NamedTuple):
    """All the new values of a box, and which of them are changes; None if all count as such."""

    box: Box
    values: Voxels
    changed: Voxels | None = None


def bounding_box(mask: Voxels) -> Box | None:
    """The smallest box around what is set; None if nothing is."""
    others = [tuple(set(range(mask.ndim)) - {axis}) for axis in range(mask.ndim)]
    found = [np.flatnonzero(mask.any(axis=axes)) for axes in others]
    return tuple(slice(int(at[0]), int(at[-1]) + 1) for at in found) if found[0].size else None


def patch_between(box: Box, before: Voxels, after: Voxels) -> Patch | None:
    """The smallest patch that turns `before` into `after`, which both fill `box`."""
    changed = before != after
    tight = bounding_box(changed)
    if tight is None:
        return None
    return Patch(shifted(tight, start_of(box)), after[tight], changed[tight])


def holds_ids(level: Array, labels: bool) -> bool:
    """Whether `level` holds ids or means: as it was made, or else as `labels` says."""
    reduction = level.origin and level.origin.reduction
    return reduction == "mode" if reduction else labels


class LevelStep:
    """From one level to the next. Each coarse voxel stands for a window of finer ones."""

    def __init__(self, finer: Array, coarser: Array, labels: bool):
        self.finer, self.coarser, self.labels = finer.source, coarser.source, labels
        channels = finer.n_channel_dims
        self._ratios = (*[1] * channels, *coarser.voxel_size / finer.voxel_size)
        self._shifts = (*[0] * channels, *(coarser.offset - finer.offset) / finer.voxel_size)
        self.factors = tuple(max(1, round(ratio)) for ratio in self._ratios)

    def _windows(self, axis: int, span: slice) -> Voxels:
        """A row of finer indices for each coarse voxel in `span`. They may reach outside."""
        edges = np.arange(span.start, span.stop) * self._ratios[axis] + self._shifts[axis]
        starts = np.ceil(edges - 0.5 - TOLERANCE).astype(np.int64)
        return np.asarray(starts[:, None] + np.arange(self.factors[axis]))

    def _picks(self, box: Box) -> list[Voxels]:
        """On each axis, the finer voxels that `downsample` makes `box` of."""
        picks = []
        for axis, (span, size) in enumerate(zip(box, self.finer.shape, strict=True)):
            windows = self._windows(axis, span)
            flat = windows.ravel()
            if windows[-1, 0] < size:  # the last window may be partial, as it is in an export
                flat = flat[flat < size]
            picks.append(np.clip(flat, 0, size - 1))
        return picks

    def _over(self, box: Box) -> Box | None:
        """The coarse voxels whose windows touch the finer `box`."""
        spans = []
        for axis, span in enumerate(box):
            ratio, shift, size = self._ratios[axis], self._shifts[axis], self.finer.shape[axis]
            first = max(0, int((span.start - shift) // ratio) - 2)
            last = min(self.coarser.shape[axis], int((span.stop - shift) // ratio) + 3)
            windows = np.clip(self._windows(axis, slice(first, last)), 0, size - 1)
            touching = np.flatnonzero((windows[:, 0] < span.stop) & (windows[:, -1] >= span.start))
            if not touching.size:
                return None
            spans.append(slice(first + int(touching[0]), first + int(touching[-1]) + 1))
        return tuple(spans)

    def reduce(self, box: Box, patches: Sequence[Patch] = ()) -> tuple[Voxels, Voxels]:
        """The coarse voxels in `box` once `patches` are applied, and which lie over a change."""
        picks = self._picks(box)
        needed = tuple(slice(int(at.min()), int(at.max()) + 1) for at in picks)
        shared = [(patch, part) for patch in patches if (part := overlap(needed, patch.box))]
        if any(part == needed for _, part in shared):
            values = np.empty(shape_of(needed), self.finer.dtype)
        else:
            values = self.finer.read(needed)
        changed = np.zeros(values.shape, bool)
        for patch, part in shared:
            into, out_of = (
                relative_to(part, start_of(needed)),
                relative_to(part, start_of(patch.box)),
            )
            values[into] = patch.values[out_of]
            changed[into] = True if patch.changed is None else patch.changed[out_of]
        for axis, (at, span) in enumerate(zip(picks, needed, strict=True)):
            if not np.array_equal(at, np.arange(span.start, span.stop)):
                values, changed = (item.take(at - span.start, axis) for item in (values, changed))
        return downsample(values, self.factors, self.labels), _any_in_window(changed, self.factors)

    def follow(self, patches: Sequence[Patch]) -> list[Patch]:
        """What `patches` of the finer level change in the coarser, at most one patch a chunk."""
        by_chunk: dict[Index, list[tuple[Box, Patch]]] = {}
        for patch in patches:
            if over := self._over(patch.box):
                on_grid = shifted(over, self.coarser.chunk_phase)
                for index, _, in_box in cut_into_cells(on_grid, self.coarser.chunks):
                    by_chunk.setdefault(index, []).append((shifted(in_box, start_of(over)), patch))
        result: list[Patch] = []
        run_all([partial(self._follow_in_chunk, items, result) for items in by_chunk.values()])
        return result

    def _follow_in_chunk(self, items: list[tuple[Box, Patch]], result: list[Patch]) -> None:
        box = tuple(
            slice(min(span.start for span in spans), max(span.stop for span in spans))
            for spans in zip(*(part for part, _ in items), strict=True)
        )
        values, affected = self.reduce(box, [patch for _, patch in items])
        if not affected.all():  # the rest may have been made in another way, and stays
            values = np.where(affected, values, self.coarser.read(box))
        # Whatever lies over a change counts as one, so that writing again repairs every level.
        result.append(Patch(box, values, affected))


def _any_in_window(mask: Voxels, factors: Sequence[int]) -> Voxels:
    if mask.all():
        return np.ones([-(-n // by) for n, by in zip(mask.shape, factors, strict=True)], bool)
    for axis, factor in enumerate(factors):
        if factor > 1:
            mask = np.logical_or.reduceat(mask, range(0, mask.shape[axis], factor), axis)
    return mask


def patches_for_levels(
    levels: Sequence[Array], patches: Sequence[Patch], labels: bool
) -> list[Sequence[Patch]]:
    """`patches` of the first of `levels`, and those that follow in each of the others."""
    result = [patches]
    for finer, coarser in itertools.pairwise(levels):
        result.append(LevelStep(finer, coarser, holds_ids(coarser, labels)).follow(result[-1]))
    return result


class Recomputed(Computed):
    """A level on the grid of a stored one, computed from the level above in its place."""

    def __init__(self, finer: Array, coarser: Array, labels: bool):
        self.step = LevelStep(finer, coarser, labels)
        super().__init__(finer.source, coarser.shape, coarser.source.chunks)

    def decoded_bytes(self, box: Box) -> int:
        columns = zip(box, self.step.factors, strict=True)
        return self.base.decoded_bytes(tuple(slice(s.start * by, s.stop * by) for s, by in columns))

    def load(self, indices: Sequence[Index]) -> Iterator[Voxels]:
        for index in indices:
            yield self.step.reduce(cell_box(index, self.chunks, self.shape))[0]


def as_labels(volume: Multiscale) -> Multiscale:
    """`volume` taken as ids. Levels that are known to hold means are computed afresh.

    Raises
    ------
    OptionError
        If it holds floats, or if its finest level is itself one of means.
    """
    first = volume[0]
    if first.dtype.kind == "f":
        raise OptionError(f"{first.label} holds {first.dtype}, and so cannot be labels")
    if not holds_ids(first, labels=True):
        raise OptionError(f"this level of {first.label} holds means, not ids; start from level 0")
    levels = [first]
    for level in volume.levels[1:]:
        if level.origin and not holds_ids(level, labels=True):
            origin = replace(level.origin, reduction="mode")
            source = Recomputed(levels[-1], level, labels=True)
            level = Array.placed(source, level.placement, level.channel_axes, level.info, origin)
        levels.append(level)
    return Multiscale(levels).with_info(is_labels=True)
