"""The voxels before and after a write-back, kept beside the source so that it can be undone."""

from __future__ import annotations

import io
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from napari_volio.arrays.array import Array
from napari_volio.arrays.boxes import (
    Box,
    box_at,
    cut_into_cells,
    overlap,
    shifted,
    start_of,
    whole_box,
)
from napari_volio.arrays.info import Origin
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.sources.base import Source, Voxels
from napari_volio.arrays.sources.stored import Stored
from napari_volio.errors import CorruptDataError, parsing, writing_to
from napari_volio.storage.files import read_range, rename, write_atomically
from napari_volio.storage.paths import digest, nearest_existing

VERSION = 2


class Change(NamedTuple):
    """One whole chunk of one level, so that a torn chunk can be restored without reading it."""

    level: int
    box: Box
    before: Voxels
    after: Voxels


class Entry(NamedTuple):
    """One write-back.

    Attributes
    ----------
    changes
        Those of level 0 come first.
    identity
        Of the dataset, as `Journal.identity_of` gives it. Version 1 has none.
    """

    changes: Sequence[Change]
    identity: dict[str, Any]


class Journal:
    """`pending` exists only while voxels are being written, or after that was interrupted."""

    def __init__(self, origin: Origin, home: Path):
        holder = nearest_existing(home)
        # In the dataset's own folder, it goes when the dataset is replaced. Beside a file, not.
        self._outlives_dataset = not holder.is_dir()
        if self._outlives_dataset:
            self.folder = holder.with_name(f".{holder.name}.volio-journal") / digest(origin.ds_name)
        else:
            self.folder = holder / ".volio-journal"
        self.pending, self.last = self.folder / "pending.npz", self.folder / "last.npz"

    def identity_of(self, volume: Multiscale, box: Box) -> dict[str, Any]:
        """What tells the dataset under `box` from another of its name."""
        finest = volume[0]
        identity = {"shape": list(finest.shape), "dtype": finest.dtype.name, "depth": len(volume)}
        leaf, _ = next(finest.source.leaves(box), (None, None))
        if self._outlives_dataset and isinstance(leaf, Stored):
            # A copy of both the file and the journal has new inodes, and is the same data.
            identity |= {"edition": str(leaf.edition), "folder": os.stat(self.folder).st_ino}
        return identity

    def begin(self, volume: Multiscale, changes: Sequence[Change]) -> None:
        """Store `pending`, and wait until it is on the disk."""
        with writing_to(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            arrays: dict[str, Any] = {
                "version": VERSION,
                "identity": json.dumps(self.identity_of(volume, changes[0].box)),
                "levels": [change.level for change in changes],
                "starts": [start_of(change.box) for change in changes],
            }
            for number, change in enumerate(changes):
                arrays |= {f"before{number}": change.before, f"after{number}": change.after}
            data = io.BytesIO()
            np.savez_compressed(data, allow_pickle=False, **arrays)
            write_atomically(self.pending, data.getbuffer(), durable=True, locked=True)

    def finish(self) -> None:
        rename(self.pending, self.last)

    def read(self, path: Path, volume: Multiscale) -> Entry | None:
        """The entry in `path`; None if it was made for other data than `volume` holds now."""
        entry = _load(path)
        finest = entry.changes[0]
        if not _fits(finest, volume[0]) or not self._has_identity(entry, volume):
            return None
        changes = [
            chunk
            for change in entry.changes
            if change.level < len(volume) and _fits(change, volume[change.level])
            for chunk in _by_chunk(change, volume[change.level].source)
        ]
        # After a finished write-back, others may go on editing for long. An undo of it checks
        # each edited voxel as well, so less evidence will do.
        share = 0.5 if path == self.pending else 0.1
        if not _is_recognised(changes, volume[0], share):
            return None
        return entry._replace(changes=changes)

    def _has_identity(self, entry: Entry, volume: Multiscale) -> bool:
        now, then = self.identity_of(volume, entry.changes[0].box), entry.identity
        keys = ["shape", "dtype"]
        if now.get("folder") == then.get("folder"):
            keys.append("edition")
        return all(now.get(key) == then[key] for key in keys if key in then)


def _load(path: Path) -> Entry:
    content = io.BytesIO(read_range(path))
    with parsing(str(path), "the journal"), np.load(content, allow_pickle=False) as saved:
        if saved["version"] > VERSION:
            raise ValueError("it is from a newer napari-volio")
        levels = saved["levels"].tolist()
        if saved["version"] == 1:  # it has one block of many chunks a level
            numbers, starts, identity = levels, [saved[f"start{k}"] for k in levels], {}
        else:
            numbers, starts = range(len(levels)), saved["starts"]
            identity = json.loads(saved["identity"].item())
        changes = []
        for number, level, start in zip(numbers, levels, starts, strict=True):
            before, after = saved[f"before{number}"], saved[f"after{number}"]
            changes.append(Change(level, box_at(start.tolist(), before.shape), before, after))
        if changes[0].level != 0:
            raise ValueError("it has no change of level 0")
        return Entry(changes, identity)


def _fits(change: Change, level: Array) -> bool:
    if change.before.dtype != level.dtype or len(change.box) != len(level.shape):
        return False
    return overlap(change.box, whole_box(level.shape)) == change.box


def _by_chunk(change: Change, source: Source) -> Iterator[Change]:
    for _, _, part in cut_into_cells(shifted(change.box, source.chunk_phase), source.chunks):
        before, after = change.before[part], change.after[part]
        if not np.array_equal(before, after):
            yield Change(change.level, shifted(part, start_of(change.box)), before, after)


def _is_recognised(changes: Sequence[Change], finest: Array, share: float) -> bool:
    """Whether at least `share` of the labels in the chunks are as they were journalled.

    A file that another program writes anew can keep its inode and its layout. The labels around
    the edit tell best, and some of them may have been edited since. Background tells nothing.
    """
    around = around_kept = edited = edited_kept = 0
    for level, box, before, after in changes:
        if level != 0:
            continue
        try:
            current = finest.source.read(box)
        except CorruptDataError:  # torn by the interruption
            continue
        is_kept = (current == before) | (current == after)
        is_edited = before != after
        is_around = ~is_edited & (before != 0)
        around += is_around.sum()
        around_kept += is_kept[is_around].sum()
        edited += is_edited.sum()
        edited_kept += is_kept[is_edited].sum()
    return bool(around_kept >= share * around and edited_kept >= share * edited)
