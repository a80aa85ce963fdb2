"""The chunks that a write-back changes: finding them, and taking them back.

An edit has two forms. A `Patch` holds the new voxels of a small box, and is what gets written. A
`Change` holds a whole chunk before and after, and is what the journal keeps.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from napari_volio.arrays.boxes import Box, relative_to, shifted, start_of
from napari_volio.arrays.levels import Patch, bounding_box, patch_between, patches_for_levels
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.sources.base import Source, Voxels
from napari_volio.arrays.threads import run_all
from napari_volio.datasets.level_writes import write_levels
from napari_volio.editing.entries import Change, Entry
from napari_volio.errors import CorruptDataError


def changes_from(volume: Multiscale, patches: Sequence[Sequence[Patch]]) -> list[Change]:
    """Read the chunks that patches lie in, and work out what each would become.

    Parameters
    ----------
    volume
        All levels. Nothing is written to them.
    patches
        A list for each level. No patch reaches over more than one chunk.

    Returns
    -------
    list of Change
        Those of level 0 come first. A patch that would change nothing is left out.
    """
    changes: list[Change] = []

    def add_change(level: int, source: Source, patch: Patch) -> None:
        chunk = _chunk_around(patch.box, source)
        before = source.read(chunk)
        after = before.copy()
        after[relative_to(patch.box, start_of(chunk))] = patch.values
        if not np.array_equal(before, after):
            changes.append(Change(level, chunk, before, after))

    for level, level_patches in enumerate(patches):
        source = volume[level].source
        run_all([partial(add_change, level, source, patch) for patch in level_patches])
    return changes


def patches_from(changes: Sequence[Change], depth: int) -> list[list[Patch]]:
    """Work out what must be written to make some changes.

    Parameters
    ----------
    changes
        Of any levels.
    depth
        The number of levels.

    Returns
    -------
    list
        For each level, a list with the smallest patch that makes each of its changes.
    """
    patches: list[list[Patch]] = [[] for _ in range(depth)]
    for change in changes:
        patch = patch_between(change.box, change.before, change.after)
        if patch is not None:
            patches[change.level].append(patch)
    return patches


def edited_voxels(changes: Sequence[Change]) -> int:
    """Count the voxels that some changes alter.

    Parameters
    ----------
    changes
        Of any levels.

    Returns
    -------
    int
        The number in level 0.
    """
    return sum(int(change.edited().sum()) for change in changes if change.level == 0)


def still_stands(volume: Multiscale, entry: Entry, level: int | None = None) -> bool:
    """Tell whether a volume still holds what a write-back wrote.

    Parameters
    ----------
    volume
        All levels.
    entry
        The write-back.
    level
        The only level to look at. By default all are looked at.

    Returns
    -------
    bool
        Whether each voxel that it changed has its new value. Other voxels do not matter.
    """
    for change in entry.changes:
        if level is not None and change.level != level:
            continue
        current = volume[change.level].source.read(change.box)
        differs = current != change.after
        if differs[change.edited()].any():
            return False
    return True


def take_back(volume: Multiscale, entry: Entry) -> None:
    """Restore the voxels that a write-back changed, in every level.

    Only voxels that still hold what it wrote are restored, so that later edits by others stay. This
    can be repeated, and works however much of the write-back was done.

    Parameters
    ----------
    volume
        All levels, open for writing. The caller holds the volume's edit lock.
    entry
        The write-back.
    """
    restoring: list[list[Patch]] = [[] for _ in volume]
    was_edited_since = False
    for change in entry.changes:
        current = _read_or_repair(volume[change.level].source, change)
        if not change.explains(current).all():
            was_edited_since = True
        patch = _restoring_patch(change, current)
        if patch is not None:
            restoring[change.level].append(patch)

    # A coarser level's old voxels are right again only if nothing near has been edited since, and
    # if the level was there at the time. Any other level is computed anew, as in a write-back.
    levels_at_the_time = entry.identity.get("depth", len(volume))
    restored_levels = 1 if was_edited_since else min(levels_at_the_time, len(volume))
    last = restored_levels - 1
    from_last_on = patches_for_levels(volume.levels[last:], restoring[last], labels=True)

    changes = changes_from(volume, [*restoring[:last], *from_last_on])
    if changes:
        write_levels(volume, patches_from(changes, len(volume)))


def _chunk_around(box: Box, source: Source) -> Box:
    """Find the chunk that a box begins in, as far as that chunk lies within the source."""
    spans = []
    for axis, span in enumerate(box):
        chunk_size = source.chunks[axis]
        # A view may begin in the middle of a chunk. Its phase says how far in.
        position_in_chunk = (span.start + source.chunk_phase[axis]) % chunk_size
        start = span.start - position_in_chunk
        stop = start + chunk_size
        spans.append(slice(max(0, start), min(source.shape[axis], stop)))
    return tuple(spans)


def _read_or_repair(source: Source, change: Change) -> Voxels:
    """Read the chunk of a change. One that an interruption has torn is first written whole."""
    try:
        return source.read(change.box)
    except CorruptDataError:
        source.write(change.box, change.after)
        return change.after


def _restoring_patch(change: Change, current: Voxels) -> Patch | None:
    """Make the patch that restores the edited voxels of a chunk, unless they were edited again."""
    edited = change.edited()
    around_edit = bounding_box(edited)
    if around_edit is None:
        return None
    restored = np.where(current == change.after, change.before, current)
    box = shifted(around_edit, start_of(change.box))
    return Patch(box, restored[around_edit], edited[around_edit])
