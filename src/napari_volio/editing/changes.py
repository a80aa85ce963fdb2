"""The chunks that a write-back changes, before and after: finding them, and taking them back."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from napari_volio.arrays.boxes import relative_to, shifted, start_of
from napari_volio.arrays.levels import LevelStep, Patch, bounding_box, holds_ids, patch_between
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.sources.base import Source
from napari_volio.arrays.threads import run_all
from napari_volio.datasets.level_writes import write_levels
from napari_volio.editing.journal import Change, Entry
from napari_volio.errors import CorruptDataError


def changes_from(volume: Multiscale, patches: Sequence[Sequence[Patch]]) -> list[Change]:
    """The chunks that `patches` change, each of which lies within one. Level 0 comes first."""
    changes: list[Change] = []

    def add(level: int, source: Source, patch: Patch) -> None:
        columns = zip(patch.box, source.chunks, source.chunk_phase, source.shape, strict=True)
        spans = []
        for span, step, phase, size in columns:
            start = span.start - (span.start + phase) % step
            spans.append(slice(max(0, start), min(size, start + step)))
        chunk = tuple(spans)
        before = source.read(chunk)
        after = before.copy()
        after[relative_to(patch.box, start_of(chunk))] = patch.values
        if not np.array_equal(before, after):
            changes.append(Change(level, chunk, before, after))

    for level, own in enumerate(patches):
        run_all([partial(add, level, volume[level].source, patch) for patch in own])
    return changes


def patches_from(changes: Sequence[Change], depth: int) -> list[list[Patch]]:
    """What must be written for `changes`, as a list for each of `depth` levels."""
    patches: list[list[Patch]] = [[] for _ in range(depth)]
    for level, box, before, after in changes:
        patches[level] += filter(None, [patch_between(box, before, after)])
    return patches


def edited_voxels(changes: Sequence[Change]) -> int:
    """How many voxels `changes` alter in level 0."""
    return sum(int((item.before != item.after).sum()) for item in changes if item.level == 0)


def still_stands(volume: Multiscale, entry: Entry, level: int | None = None) -> bool:
    """Whether each voxel that `entry` changed, in `level` or in all, holds what it wrote."""
    for change in entry.changes:
        if level in (None, change.level):
            differs = volume[change.level].source.read(change.box) != change.after
            if differs[change.before != change.after].any():
                return False
    return True


def take_back(volume: Multiscale, entry: Entry) -> None:
    """Restore the voxels that still hold what was written, so that others' later edits stay."""
    journalled: list[list[Patch]] = [[] for _ in volume]
    is_undisturbed = True
    for level, box, before, after in entry.changes:
        source = volume[level].source
        try:
            current = source.read(box)
        except CorruptDataError:  # torn by the interruption
            source.write(box, after)
            current = after
        is_undisturbed &= bool(((current == before) | (current == after)).all())
        edited = before != after
        if tight := bounding_box(edited):
            restored = np.where(current == after, before, current)
            journalled[level].append(
                Patch(shifted(tight, start_of(box)), restored[tight], edited[tight])
            )
    # A level's old voxels are right again only if nothing near has been edited since, and if the
    # level was there at the time. Otherwise it follows from the level above, as in a write-back.
    depth = entry.identity.get("depth", len(volume)) if is_undisturbed else 1
    patches: list[Sequence[Patch]] = [*journalled[:depth]]
    for finer, coarser in zip(volume.levels[depth - 1 :], volume.levels[depth:], strict=False):
        patches.append(LevelStep(finer, coarser, holds_ids(coarser, True)).follow(patches[-1]))
    if changes := changes_from(volume, patches):
        write_levels(volume, patches_from(changes, len(volume)))
