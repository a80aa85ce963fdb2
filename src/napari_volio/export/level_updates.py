"""What an edit of level 0 changes in each level of a label pyramid."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from napari_volio.arrays.array import Array
from napari_volio.arrays.boxes import Box, overlap, relative, shape_of, shifted, start_of, whole
from napari_volio.arrays.downsample import downsample
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.source import Source, Voxels
from napari_volio.export.journal import Change
from napari_volio.geometry.coordinate import Coordinate
from napari_volio.geometry.rounding import count_voxels


def bounding_box(mask: Voxels) -> Box | None:
    others = [tuple(set(range(mask.ndim)) - {axis}) for axis in range(mask.ndim)]
    found = [np.flatnonzero(mask.any(axis=axes)) for axes in others]
    return tuple(slice(int(at[0]), int(at[-1]) + 1) for at in found) if found[0].size else None


def changes_for(volume: Multiscale, box: Box, values: Voxels, edited: Voxels) -> list[Change]:
    """`values` replaces level 0 in `box` wherever `edited` is set. Nothing is written."""
    changes = [_change(0, volume[0].source, box, values, edited)]
    for level, (finer, coarser) in enumerate(itertools.pairwise(volume), 1):
        reduced = _reduced(finer, coarser, changes[-1])
        if reduced is None:
            break
        changes.append(_change(level, coarser.source, *reduced))
    return changes


def _change(level: int, source: Source, box: Box, values: Voxels, edited: Voxels) -> Change:
    columns = zip(box, source.chunks, source.chunk_phase, source.shape, strict=True)
    chunks = tuple(
        slice(
            max(0, s.start - (s.start + phase) % step), min(size, s.stop + -(s.stop + phase) % step)
        )
        for s, step, phase, size in columns
    )
    before = source.read(chunks)
    after = before.copy()
    np.copyto(after[relative(box, start_of(chunks))], values, where=edited, casting="unsafe")
    return Change(level, chunks, before, after)


def _reduced(finer: Array, coarser: Array, change: Change) -> tuple[Box, Voxels, Voxels] | None:
    """The coarser level's box over the change, its new ids, and which of them are affected."""
    differs = change.before != change.after
    tight = bounding_box(differs)
    if tight is None:
        return None
    changed = finer.roi_of(shifted(tight, start_of(change.box)))
    box = overlap(coarser.box_of(coarser.snap(changed), outside=True), whole(coarser.shape))
    if box is None:
        return None
    channels = finer.n_channel_dims
    ratios = (*[1] * channels, *coarser.voxel_size / finer.voxel_size)
    shifts = (*[0] * channels, *(coarser.offset - finer.offset) / finer.voxel_size)
    factors = tuple(max(1, round(ratio)) for ratio in ratios)
    picks = list(map(_windows, box, ratios, shifts, factors, finer.shape))
    needed = tuple(slice(int(at.min()), int(at.max()) + 1) for at in picks)
    ids, affected = finer.source.read(needed), np.zeros(shape_of(needed), bool)
    if shared := overlap(needed, change.box):
        into, out_of = relative(shared, start_of(needed)), relative(shared, start_of(change.box))
        ids[into], affected[into] = change.after[out_of], differs[out_of]
    gather = np.ix_(*(at - at.min() for at in picks))
    split = [size for pair in zip(shape_of(box), factors, strict=True) for size in pair]
    touched: Any = affected[gather].reshape(split).any(axis=tuple(range(1, len(split), 2)))
    return box, downsample(ids[gather], factors, labels=True), touched


def _windows(span: slice, ratio: float, shift: float, factor: int, size: int) -> Voxels:
    """For each coarse voxel in `span`, the `factor` finer voxels under it."""
    edges = (Coordinate(range(span.start, span.stop)) * ratio) + shift
    starts = np.array([count_voxels(edge, 1, "nearest") for edge in edges])
    return np.asarray(np.clip(starts[:, None] + np.arange(factor), 0, size - 1)).ravel()
