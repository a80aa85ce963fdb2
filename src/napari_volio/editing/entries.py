"""What the journal keeps of one write-back, and how that is stored as a numpy archive.

The archive holds no pickles. In version 2 its arrays are:

version
    2.
identity
    The entry's identity, as JSON text.
levels, starts
    For each changed chunk, its level and its first voxel.
before0, after0, before1, ...
    The voxels of each of those chunks.

Version 1 is read too. It has no identity, and one block of many chunks for each level `k` in
`levels`, as `startk`, `beforek` and `afterk`.
"""

from __future__ import annotations

import io
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

from napari_volio.arrays.boxes import Box, box_at, start_of
from napari_volio.arrays.sources.base import Voxels
from napari_volio.errors import MetadataError, decoding
from napari_volio.storage.documents import checked, required

_VERSION = 2
# The values of `dtype.kind` that each sort of array may have.
_INTEGERS = "iu"
_NUMBERS = "biufc"
_TEXT = "U"


class Change(NamedTuple):
    """One chunk of one level, before and after a write-back.

    The chunk is kept whole, so that it can be restored even if it is torn and cannot be read.

    Attributes
    ----------
    level
        The index of the level.
    box
        Where the chunk lies in that level.
    before, after
        Its voxels.
    """

    level: int
    box: Box
    before: Voxels
    after: Voxels

    def edited(self) -> NDArray[np.bool_]:
        """Find the voxels that this change alters.

        Returns
        -------
        numpy.ndarray
            A mask of the chunk's shape.
        """
        return np.asarray(self.before != self.after)

    def explains(self, current: Voxels) -> NDArray[np.bool_]:
        """Find the voxels that hold either their old value or their new one.

        Parameters
        ----------
        current
            What the chunk holds.

        Returns
        -------
        numpy.ndarray
            A mask of the chunk's shape. Where it is false, something else has written the voxel.
        """
        return np.asarray((current == self.before) | (current == self.after))


class Entry(NamedTuple):
    """One write-back.

    Attributes
    ----------
    changes
        Those of level 0 come first.
    identity
        What tells the dataset from another of its name: the `shape` and `dtype` of level 0, and the
        number of levels as `depth`. A journal beside a file adds the dataset's `edition`, and the
        inode of its own `folder`. It is empty in an entry of version 1.
    """

    changes: Sequence[Change]
    identity: dict[str, Any]


def encode_entry(entry: Entry) -> memoryview:
    """Make the archive of an entry.

    Parameters
    ----------
    entry
        It has at least one change.

    Returns
    -------
    memoryview
        The content of an `.npz` file.
    """
    arrays: dict[str, Any] = {
        "version": _VERSION,
        "identity": json.dumps(entry.identity),
        "levels": [change.level for change in entry.changes],
        "starts": [start_of(change.box) for change in entry.changes],
    }
    for number, change in enumerate(entry.changes):
        arrays[f"before{number}"] = change.before
        arrays[f"after{number}"] = change.after
    archive = io.BytesIO()
    np.savez_compressed(archive, allow_pickle=False, **arrays)
    return archive.getbuffer()


def decode_entry(data: bytes) -> Entry:
    """Read an entry from its archive.

    Parameters
    ----------
    data
        The content of an `.npz` file.

    Returns
    -------
    Entry
        Its first change is of level 0. In version 1, a change may span many chunks.

    Raises
    ------
    MetadataError
        If the archive is damaged, or is from a newer napari-volio. The caller adds the file.
    """
    with (
        decoding("The journal is damaged", raises=MetadataError),
        NpzFile(io.BytesIO(data), allow_pickle=False) as archive,
    ):
        arrays = dict(archive)

    version = _array(arrays, "version", _INTEGERS, ndim=0).item()
    if version > _VERSION:
        raise MetadataError("The journal is from a newer napari-volio")
    if version < 1:
        raise MetadataError(f"The journal has the unknown version {version}")
    levels = _array(arrays, "levels", _INTEGERS, ndim=1).tolist()
    if not levels or levels[0] != 0:
        raise MetadataError("The journal has no change of level 0")
    if min(levels) < 0:
        raise MetadataError("The journal has a change of a negative level")
    if version == 1:
        return _entry_of_version_1(arrays, levels)
    return _entry_of_version_2(arrays, levels)


def _entry_of_version_1(arrays: Mapping[str, object], levels: list[int]) -> Entry:
    changes = []
    for level in levels:
        start = _array(arrays, f"start{level}", _INTEGERS, ndim=1).tolist()
        changes.append(_change(arrays, number=level, level=level, start=start))
    return Entry(changes, identity={})


def _entry_of_version_2(arrays: Mapping[str, object], levels: list[int]) -> Entry:
    starts = _array(arrays, "starts", _INTEGERS, ndim=2).tolist()
    if len(starts) != len(levels):
        raise MetadataError(f"The journal has {len(starts)} starts for {len(levels)} changes")
    changes = []
    for number, level in enumerate(levels):
        changes.append(_change(arrays, number, level, starts[number]))
    return Entry(changes, _identity(arrays))


def _change(arrays: Mapping[str, object], number: int, level: int, start: list[int]) -> Change:
    before = _array(arrays, f"before{number}", _NUMBERS, ndim=len(start))
    after = _array(arrays, f"after{number}", _NUMBERS, ndim=len(start))
    if before.shape != after.shape:
        raise MetadataError(f"The journal's change {number} has two different shapes")
    return Change(level, box_at(start, before.shape), before, after)


def _identity(arrays: Mapping[str, object]) -> dict[str, Any]:
    text = _array(arrays, "identity", _TEXT, ndim=0).item()
    with decoding("The journal's identity is not valid JSON", raises=MetadataError):
        document = json.loads(text)
    identity: dict[str, Any] = checked(document, dict, "The journal's identity")
    # The other values are only compared with a dataset's, so they may be of any kind.
    if "depth" in identity and required(identity, "depth", int) < 1:
        raise MetadataError("The journal is for a volume without levels")
    return identity


def _array(arrays: Mapping[str, object], name: str, kinds: str, ndim: int) -> NDArray[Any]:
    """Take an array that the archive must have, of one of these `dtype.kind`s."""
    array = arrays.get(name)
    if not isinstance(array, np.ndarray):
        raise MetadataError(f"The journal lacks the array {name!r}")
    if array.dtype.kind not in kinds or array.ndim != ndim:
        raise MetadataError(f"The journal's array {name!r} has the wrong type or shape")
    return array
