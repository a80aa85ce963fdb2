"""The journal of a volume: where its last write-back is kept, and whether that still applies.

Restoring old voxels into other data than they came from would damage it. So an entry is used only
if the dataset has the identity that the entry records, and if enough of its voxels are as recorded.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from napari_volio.arrays.array import Array
from napari_volio.arrays.boxes import Box, cut_into_cells, overlap, shifted, start_of, whole_box
from napari_volio.arrays.info import Origin
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.sources.base import Source
from napari_volio.arrays.sources.stored import Stored
from napari_volio.editing.entries import Change, Entry, decode_entry, encode_entry
from napari_volio.errors import CorruptDataError, reading_from, writing_to
from napari_volio.storage.files import read_range, rename, write_atomically
from napari_volio.storage.paths import digest, nearest_existing

# The share of the labels in an entry's chunks that must be as it recorded them. After a finished
# write-back, others may go on editing for long. An undo of it checks each edited voxel as well, so
# less evidence will do.
_SHARE_IF_INTERRUPTED = 0.5
_SHARE_IF_FINISHED = 0.1


class Journal:
    """The files that let a volume's last write-back be undone. Making this object creates none.

    Parameters
    ----------
    origin
        Where the volume is stored.
    home
        The origin's `home`, which must not be None.

    Attributes
    ----------
    folder
        The hidden folder that holds both entries. It is in the folder of level 0, or beside a file.
    pending
        The entry that exists only while voxels are being written, or after that was interrupted.
    last
        The entry of the last write-back that was finished.
    """

    def __init__(self, origin: Origin, home: Path):
        holder = nearest_existing(home)
        # A journal in a dataset's own folder goes when the dataset is replaced. One that is beside
        # a file stays, so it has to record more of the dataset's identity.
        self._is_beside_file = not holder.is_dir()
        if self._is_beside_file:
            self.folder = holder.with_name(f".{holder.name}.volio-journal") / digest(origin.ds_name)
        else:
            self.folder = holder / ".volio-journal"
        self.pending = self.folder / "pending.npz"
        self.last = self.folder / "last.npz"

    def begin(self, volume: Multiscale, changes: Sequence[Change]) -> None:
        """Store the pending entry of a write-back, and wait until it is on the disk.

        Parameters
        ----------
        volume
            All levels, before any of them is written.
        changes
            What is about to be written. Those of level 0 come first.

        Raises
        ------
        DestinationError
            If the entry cannot be written.
        """
        with writing_to(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            entry = Entry(changes, self._identity_of(volume, changes[0].box))
            write_atomically(self.pending, encode_entry(entry), durable=True, locked=True)

    def finish(self) -> None:
        """Make the pending entry the last one, once all its voxels are written."""
        rename(self.pending, self.last)

    def read(self, path: Path, volume: Multiscale) -> Entry | None:
        """Read an entry, if it was made for the data that a volume holds.

        Parameters
        ----------
        path
            Either `pending` or `last`.
        volume
            All levels.

        Returns
        -------
        Entry or None
            Each of its changes lies in one chunk of the volume. Those that fit none of its levels
            are left out. None if the entry was made for other data.

        Raises
        ------
        MetadataError
            If the file is damaged, or is from a newer napari-volio.
        """
        data = read_range(path)
        with reading_from(path):
            entry = decode_entry(data)
        if not _fits(entry.changes[0], volume[0]) or not self._has_same_identity(entry, volume):
            return None

        changes: list[Change] = []
        for change in entry.changes:
            if change.level < len(volume) and _fits(change, volume[change.level]):
                changes += _split_into_chunks(change, volume[change.level].source)
        share = _SHARE_IF_INTERRUPTED if path == self.pending else _SHARE_IF_FINISHED
        if not _has_recorded_labels(volume[0], changes, share):
            return None
        return Entry(changes, entry.identity)

    def _identity_of(self, volume: Multiscale, box: Box) -> dict[str, Any]:
        """Describe the dataset under a box of level 0, to tell it from another of its name."""
        finest = volume[0]
        identity = {"shape": list(finest.shape), "dtype": finest.dtype.name, "depth": len(volume)}
        first_leaf, _ = next(finest.source.leaves(box), (None, None))
        if self._is_beside_file and isinstance(first_leaf, Stored):
            identity["edition"] = str(first_leaf.edition)
            identity["folder"] = os.stat(self.folder).st_ino
        return identity

    def _has_same_identity(self, entry: Entry, volume: Multiscale) -> bool:
        recorded = entry.identity
        current = self._identity_of(volume, entry.changes[0].box)
        compared_keys = ["shape", "dtype"]
        # A copy of both the file and the journal has new inodes, and so a new edition, but is the
        # same data. So the edition counts only while the journal is in its first folder.
        if current.get("folder") == recorded.get("folder"):
            compared_keys.append("edition")
        return all(current.get(key) == recorded[key] for key in compared_keys if key in recorded)


def _fits(change: Change, level: Array) -> bool:
    """Tell whether a change has the type and axes of a level, and lies wholly within it."""
    if change.before.dtype != level.dtype or len(change.box) != len(level.shape):
        return False
    return overlap(change.box, whole_box(level.shape)) == change.box


def _split_into_chunks(change: Change, source: Source) -> Iterator[Change]:
    """Cut a change along the chunk grid, and leave out the parts that alter nothing."""
    on_chunk_grid = shifted(change.box, source.chunk_phase)
    for _, _, part in cut_into_cells(on_chunk_grid, source.chunks):
        before = change.before[part]
        after = change.after[part]
        if not np.array_equal(before, after):
            yield Change(change.level, shifted(part, start_of(change.box)), before, after)


def _has_recorded_labels(finest: Array, changes: Sequence[Change], share: float) -> bool:
    """Tell whether at least `share` of the labels in the changed chunks are as they were recorded.

    A file that another program writes anew can keep its inode and its layout, so only its voxels
    show that it is other data. The labels around the edit show it best, although some of them may
    have been edited since. Background shows nothing. The share must be reached both among those
    labels and among the edited voxels.
    """
    surrounding_count = 0
    surrounding_matches = 0
    edited_count = 0
    edited_matches = 0
    for change in changes:
        if change.level != 0:
            continue
        try:
            current = finest.source.read(change.box)
        except CorruptDataError:  # the interruption has torn this chunk
            continue
        matches = change.explains(current)
        edited = change.edited()
        surrounding = ~edited & (change.before != 0)
        surrounding_count += int(surrounding.sum())
        surrounding_matches += int(matches[surrounding].sum())
        edited_count += int(edited.sum())
        edited_matches += int(matches[edited].sum())
    return (
        surrounding_matches >= share * surrounding_count and edited_matches >= share * edited_count
    )
