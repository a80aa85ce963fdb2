"""Leaves whose voxels are in files, and how all handles on the same files hear of a write."""

from __future__ import annotations

import os
import weakref
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from napari_volio.arrays.boxes import Box, Index, Shape, cell_box, cut_into_cells, shape_of
from napari_volio.arrays.sources.base import Piece, Source, Voxels
from napari_volio.arrays.sources.chunked import Chunked
from napari_volio.arrays.sources.identity import Identity
from napari_volio.arrays.sources.views import OpenedLevel
from napari_volio.arrays.threads import Task
from napari_volio.errors import VolioError, writing_to
from napari_volio.storage.forks import ThreadLock
from napari_volio.storage.locations import Location
from napari_volio.storage.paths import disk_identity
from napari_volio.storage.watching import Watch

Part = tuple[Box, Voxels]  # values for a box within a chunk or shard

_handles: dict[Hashable, weakref.WeakSet[Stored]] = {}
_handles_lock = ThreadLock()


class Stored(Chunked):
    """Holds no open file between reads, so it pickles, forks and never blocks other programs.

    A format gives `load`, `layout` and `reopen`, and `write_unit_parts` if it can be written.

    Parameters
    ----------
    disk_paths
        The resolved local paths that hold the voxels.
    watch
        Over the files that the layout was read from.

    Attributes
    ----------
    edition
        Differs once the dataset has been made anew, even with the same layout.
    """

    location: Location
    edition: object = None
    _cached_replacements = 0

    def __init__(
        self,
        location: Location,
        shape: Iterable[int],
        dtype: DTypeLike,
        chunks: Iterable[int],
        fill_value: Any,
        disk_paths: Iterable[Path],
        watch: Watch,
    ):
        self.disk_paths = tuple(disk_paths)
        self.identity = Identity(location, watch)
        super().__init__(location, shape, dtype, chunks, fill_value)

    def _register(self) -> None:
        super()._register()
        # By name for a folder that is made anew, and by identity for a file with two names.
        self._keys: set[Hashable] = {os.fspath(path).casefold() for path in self.disk_paths}
        with suppress(OSError):
            self._keys.update(map(disk_identity, self.disk_paths))
        with _handles_lock:
            for key in self._keys:
                _handles.setdefault(key, weakref.WeakSet()).add(self)

    @property
    def layout(self) -> object:
        """All that decides where a voxel is stored, and how."""
        raise NotImplementedError

    def reopen(self) -> Stored:
        """What has this dataset's name now."""
        raise NotImplementedError

    def is_like(self, other: Stored) -> bool:
        """Whether this handle reads `other` rightly."""
        return type(other) is type(self) and other.layout == self.layout

    def verify(self, *, insist: bool = False) -> None:
        self.identity.verify(self._is_unchanged, insist)
        is_made_anew = self._cached_replacements != self.replacements
        if self.placement_guard is not None:
            self.placement_guard.check(insist=is_made_anew)
        # Not before the checks: after a conflict, the cache still has the right voxels to show.
        if is_made_anew:
            self._cached_replacements = self.replacements
            self.forget(None)

    def _is_unchanged(self) -> bool:
        now = self.reopen()
        if not self.is_like(now):
            return False
        if now.edition != self.edition:
            self.edition = now.edition
            self.replacements += 1
        return True

    def read_tasks(self, box: Box, out: Voxels, cached: bool) -> list[Task]:
        tasks = super().read_tasks(box, out, cached)
        if self.identity.watch.is_costly and not cached:  # beside the chunks, so it takes no time
            tasks.append(partial(self.verify, insist=True))
        return tasks

    @property
    def write_unit(self) -> Shape:
        """What is written in one piece: a chunk, or a shard."""
        return self.chunks

    def files_under(self, box: Box) -> Iterable[Path]:
        """The files that a write to `box` may change."""
        return self.disk_paths

    def write_tasks(self, pieces: Sequence[Piece]) -> list[Task]:
        units: dict[Index, list[Part]] = {}
        for _, box, values in pieces:
            for index, in_unit, in_box in cut_into_cells(box, self.write_unit):
                units.setdefault(index, []).append((in_unit, values[in_box]))
        return [partial(self._write_unit, *unit) for unit in units.items()]

    def _write_unit(self, index: Index, parts: list[Part]) -> None:
        with self.writing(cell_box(index, self.write_unit, self.shape)):
            self.write_unit_parts(index, parts)

    def write_unit_parts(self, index: Index, parts: Sequence[Part]) -> None:
        """Store `parts` in the chunk or shard `index`, and keep the rest of it."""
        raise NotImplementedError

    def merged(self, box: Box, parts: Sequence[Part]) -> Voxels:
        """The stored voxels of `box`, with `parts` over them."""
        shape = shape_of(box)
        if parts[0][1].shape == shape:
            return parts[0][1]
        values = np.empty(shape, self.dtype) if covers(parts, shape) else self.read(box)
        for in_box, part in parts:
            values[in_box] = part
        return values

    @contextmanager
    def writing(self, box: Box) -> Iterator[None]:
        """Name this dataset in errors, and afterwards drop `box` from every handle's cache."""
        try:
            with writing_to(self.location):
                yield
        finally:
            with _handles_lock:
                others = {handle for key in self._keys for handle in _handles.get(key, ())}
            for handle in {self, *others}:
                same_grid = (handle.shape, handle.disk_paths) == (self.shape, self.disk_paths)
                handle.forget(box if same_grid else None)

    def accept_own_write(self, file: Path) -> None:
        """Spare the next read a reopening, where voxels and metadata share one file."""
        for identity in filter(None, (self.identity, self.placement_guard)):
            identity.watch = identity.watch.after_own_write(file)

    def largest_first(self, sizes: Iterable[tuple[Index, int]]) -> Iterator[Box]:
        """Boxes for `occupied`: a chunk that compresses badly has something in it."""
        for index, _ in sorted(sizes, key=lambda item: -item[1]):
            if len(index) == self.ndim:
                yield cell_box(index, self.write_unit, self.shape)


def covers(parts: Sequence[Part], shape: Shape) -> bool:
    """Whether `parts`, which do not overlap, leave nothing of `shape` as it was."""
    return sum(values.size for _, values in parts) == np.prod(shape)


def notice_replacement(disk_path: Path) -> None:
    """Have open handles on data in `disk_path` show its new voxels, if they still fit it."""
    name = os.fspath(disk_path).casefold()
    affected: set[Stored] = set()
    with _handles_lock:
        for key, handles in list(_handles.items()):
            if not handles:
                del _handles[key]
            elif isinstance(key, str) and f"{key}{os.sep}".startswith(f"{name}{os.sep}"):
                affected.update(handles)
    for handle in affected:
        with suppress(VolioError):  # its next read from the disk says so
            handle.verify()


def verify_leaves(source: Source, box: Box) -> None:
    """Check the identity of the datasets under `box`."""
    for leaf, _ in source.leaves(box):
        if isinstance(leaf, Stored):
            leaf.verify()


def verify_all(source: Source) -> int:
    """Check the identity of every dataset that `source` reads, as far as they are open.

    Returns
    -------
    int
        A count that rises when one of them is made anew with the same layout and placement.
    """
    replacements = 0
    for item in source.walk():
        if isinstance(item, OpenedLevel):
            item.guard.check(insist=True)
        elif isinstance(item, Stored):
            item.verify(insist=True)
            replacements += item.replacements
    return replacements
