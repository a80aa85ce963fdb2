"""The voxels before and after a write-back, kept beside the source so that it can be undone."""

from __future__ import annotations

import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from napari_volio.arrays.array import Array
from napari_volio.arrays.boxes import Box, box_at, start_of
from napari_volio.arrays.source import Voxels
from napari_volio.arrays.tree import parsing
from napari_volio.datasets.renaming import flush
from napari_volio.errors import DestinationError, ReadOnlyError
from napari_volio.folders import digest
from napari_volio.formats.stores.folder import write_atomically

VERSION = 1


class Change(NamedTuple):
    """Whole chunks of one level, so that a torn chunk can be restored without reading it."""

    level: int
    box: Box
    before: Voxels
    after: Voxels


class Journal:
    """`pending` exists only while voxels are being written, or after that was interrupted."""

    def __init__(self, array: Array):
        if array.origin is None or not array.origin.locations:
            raise ReadOnlyError(f"{array.label} is not stored on this computer's disks")
        location = array.origin.locations[0]
        holder = next(filter(os.path.exists, (location, *location.parents)))
        if holder.is_dir():
            self.folder = holder / ".volio-journal"
        else:
            self.folder = holder.with_name(f".{holder.name}.volio-journal") / digest(
                array.origin.ds_name
            )
        self.pending, self.last = self.folder / "pending.npz", self.folder / "last.npz"

    def begin(self, changes: Sequence[Change]) -> None:
        arrays = {
            "version": np.array(VERSION),
            "levels": np.array([item.level for item in changes]),
        }
        for level, box, before, after in changes:
            arrays |= {f"start{level}": np.array(start_of(box))}
            arrays |= {f"before{level}": before, f"after{level}": after}
        data = io.BytesIO()
        np.savez_compressed(data, allow_pickle=False, **arrays)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            write_atomically(self.pending, data.getbuffer())
            flush(self.pending)
        except OSError as error:
            raise DestinationError(f"{self.folder}: cannot save the old voxels: {error}") from error

    def finish(self) -> None:
        os.replace(self.pending, self.last)

    @staticmethod
    def read(path: Path) -> list[Change]:
        with parsing(str(path), "the journal"), np.load(path, allow_pickle=False) as saved:
            if saved["version"] > VERSION:
                raise ValueError("it is from a newer napari-volio")
            changes = []
            for level in saved["levels"].tolist():
                before, after = saved[f"before{level}"], saved[f"after{level}"]
                box = box_at(saved[f"start{level}"].tolist(), before.shape)
                changes.append(Change(level, box, before, after))
            return changes
