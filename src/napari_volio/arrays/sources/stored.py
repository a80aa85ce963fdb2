"""Leaves whose voxels are in files, and how all handles on the same files hear of a write.

A handle is one `Stored` object. Opening a dataset twice gives two, each with its own cached chunks.
"""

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

Part = tuple[Box, Voxels]  # a box within a chunk or shard, and the values for it

# This process's handles, under both the name and the identity on disk of each of their paths.
_handles: dict[Hashable, weakref.WeakSet[Stored]] = {}
_handles_lock = ThreadLock()


class Stored(Chunked):
    """An array in a file or on a server. This is the class that a new format subclasses.

    The subclass's constructor reads the header, and passes on what it says. It also gives:

    - `load`, which yields decoded chunks, and raises `CorruptDataError` for a damaged one.
      `Chunked.load` has the details.
    - `layout` and `reopen`. When the watched files change, the array is opened again and the two
      layouts are compared. If they differ, reads and writes raise `ConflictError`, instead of
      taking the new bytes for the old layout.
    - Either `why_read_only`, or `write_unit_parts` if it can be written.
    - Optionally `occupied`, which helps to find contrast limits in a sparse volume.

    It must hold no file open between reads, so that it pickles, survives a fork and never blocks
    other programs.

    Parameters
    ----------
    location, shape, dtype, chunks, fill_value
        As for `Chunked`, which checks them.
    disk_paths
        The resolved local paths that hold the voxels. Empty for an array on a server.
    watch
        Watches the files that the layout was read from. Make it before reading them, so that no
        change in between is missed.

    Attributes
    ----------
    edition
        A subclass sets this to a value that differs once the dataset has been made anew, even with
        the same layout. Cached chunks are then dropped, and a read that is under way starts again.
    identity
        Decides when to open the array again and compare.

    Examples
    --------
    A format whose first two bytes are its height and width, followed by a byte for each pixel:

    >>> from napari_volio import CorruptDataError
    >>> class TinyImage(Stored):
    ...     why_read_only = "A tiny image cannot be written"
    ...
    ...     def __init__(self, location):
    ...         watch = Watch.of_file(location.path)
    ...         with location.path.open("rb") as file:
    ...             header = file.read(2)
    ...         if len(header) < 2:
    ...             raise CorruptDataError("The header is cut short", location)
    ...         height, width = header
    ...         paths = [location.path.resolve()]
    ...         super().__init__(location, (height, width), "u1", (1, width), 0, paths, watch)
    ...
    ...     @property
    ...     def layout(self):
    ...         return self.shape
    ...
    ...     def reopen(self):
    ...         return TinyImage(self.location)
    ...
    ...     def load(self, indices):
    ...         with self.location.path.open("rb") as file:
    ...             for row, _ in indices:
    ...                 file.seek(2 + row * self.chunk_bytes)
    ...                 data = file.read(self.chunk_bytes)
    ...                 if len(data) < self.chunk_bytes:
    ...                     raise CorruptDataError("The file is cut short")
    ...                 yield np.frombuffer(data, self.dtype).reshape(self.chunks)
    >>> _ = Path("fly.tiny").write_bytes(bytes([2, 3, 10, 11, 12, 20]))
    >>> image = TinyImage(Location.of("fly.tiny"))
    >>> image[0].tolist()
    [10, 11, 12]
    >>> image[1]
    Traceback (most recent call last):
    napari_volio.errors.CorruptDataError: The file is cut short, in chunk (1, 0): ...fly.tiny
    """

    location: Location
    edition: object = None
    _cached_replacements = 0  # what `replacements` was when the cached chunks were read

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
        # The name finds a folder that is made anew, and the identity a file that has two names.
        self._keys: set[Hashable] = {_name_key(path) for path in self.disk_paths}
        with suppress(OSError):
            self._keys.update(map(disk_identity, self.disk_paths))
        with _handles_lock:
            for key in self._keys:
                _handles.setdefault(key, weakref.WeakSet()).add(self)

    @property
    def layout(self) -> object:
        """All that decides where a voxel is stored and how, as a value that `==` compares.

        A subclass gives this. It is usually a tuple of the shape, chunks, type and codec.
        """
        raise NotImplementedError

    def reopen(self) -> Stored:
        """Open whatever has this dataset's name by now. A subclass gives this.

        Returns
        -------
        Stored
            A new handle, whose header has been read afresh.

        Raises
        ------
        VolioError
            If it is gone, or does not open.
        """
        raise NotImplementedError

    def is_like(self, other: Stored) -> bool:
        """Tell whether this handle would read another's voxels correctly.

        Parameters
        ----------
        other
            What `reopen` has returned.

        Returns
        -------
        bool
            By default, whether the two have the same class and `layout`.
        """
        return type(other) is type(self) and other.layout == self.layout

    def verify(self, *, insist: bool = False) -> None:
        self.identity.verify(self._is_unchanged, insist)
        is_made_anew = self._cached_replacements != self.replacements
        if self.placement_guard is not None:
            self.placement_guard.check(insist=is_made_anew)
        # This follows the checks, since after a conflict the cache still has the voxels to show.
        if is_made_anew:
            self._cached_replacements = self.replacements
            self.forget(None)

    def _is_unchanged(self) -> bool:
        reopened = self.reopen()
        if not self.is_like(reopened):
            return False
        if reopened.edition != self.edition:
            self.edition = reopened.edition
            self.replacements += 1
        return True

    def read_tasks(self, box: Box, out: Voxels, cached: bool) -> list[Task]:
        tasks = super().read_tasks(box, out, cached)
        if self.identity.watch.is_costly and not cached:
            # The server is asked while the chunks are on their way, so this adds no waiting.
            tasks.append(partial(self.verify, insist=True))
        return tasks

    def largest_first(self, sizes: Iterable[tuple[Index, int]]) -> Iterator[Box]:
        """Make the boxes for `occupied`: a chunk that compresses badly has something in it.

        Parameters
        ----------
        sizes
            The indices of some chunks or shards, each with its stored size. An index with the wrong
            number of axes, as from a stray file, is skipped.

        Yields
        ------
        Box
            The voxels of each, starting with the largest.
        """
        for index, _ in sorted(sizes, key=lambda item: item[1], reverse=True):
            if len(index) == self.ndim:
                yield cell_box(index, self.write_unit, self.shape)

    @property
    def write_unit(self) -> Shape:
        """The shape of what is written in one piece: a chunk, or a shard of chunks."""
        return self.chunks

    def files_under(self, box: Box) -> Iterable[Path]:
        """List the files that a write may change.

        Parameters
        ----------
        box
            What would be written.

        Returns
        -------
        iterable of Path
            By default, all of `disk_paths`.
        """
        return self.disk_paths

    def write_tasks(self, pieces: Sequence[Piece]) -> list[Task]:
        by_unit: dict[Index, list[Part]] = {}
        for _, box, values in pieces:
            for index, in_unit, in_box in cut_into_cells(box, self.write_unit):
                by_unit.setdefault(index, []).append((in_unit, values[in_box]))
        return [partial(self._write_unit, index, parts) for index, parts in by_unit.items()]

    def _write_unit(self, index: Index, parts: list[Part]) -> None:
        with self.writing(cell_box(index, self.write_unit, self.shape)):
            self.write_unit_parts(index, parts)

    def write_unit_parts(self, index: Index, parts: Sequence[Part]) -> None:
        """Change some voxels of one chunk or shard, and keep the rest. A subclass may give this.

        It runs within `writing`, on several threads for different units. Other processes may write
        the same unit, so hold a lock from reading the old voxels to storing the new ones. Call
        `verify` just before the write takes effect.

        Parameters
        ----------
        index
            The unit's position in the grid of `write_unit`.
        parts
            Boxes that are counted from the unit's start, with their values. They do not overlap.
        """
        raise NotImplementedError

    def merged(self, box: Box, parts: Sequence[Part]) -> Voxels:
        """Lay new values over the stored ones, which are read only if any of them remain.

        Parameters
        ----------
        box
            Usually that of one chunk.
        parts
            As for `write_unit_parts`, counted from the start of `box`.

        Returns
        -------
        ndarray
            The new voxels of the whole box. It may be a view of the caller's values.
        """
        shape = shape_of(box)
        _, first_values = parts[0]
        if first_values.shape == shape:
            return first_values
        values = np.empty(shape, self.dtype) if covers(parts, shape) else self.read(box)
        for in_box, new_values in parts:
            values[in_box] = new_values
        return values

    @contextmanager
    def writing(self, box: Box) -> Iterator[None]:
        """Name this dataset in a write's errors, and afterwards update every handle's cache.

        Parameters
        ----------
        box
            What the block writes. It is dropped from the cache even if the write fails.

        Raises
        ------
        DestinationError
            In place of an `OSError` that is not ours.
        """
        try:
            with writing_to(self.location):
                yield
        finally:
            for handle in self._handles_on_same_files():
                has_same_grid = handle.shape == self.shape and handle.disk_paths == self.disk_paths
                handle.forget(box if has_same_grid else None)

    def _handles_on_same_files(self) -> set[Stored]:
        handles = {self}
        with _handles_lock:
            for key in self._keys:
                handles.update(_handles.get(key, ()))
        return handles

    def accept_own_write(self, file: Path) -> None:
        """Spare the next read a reopening, where voxels and metadata share one file.

        Parameters
        ----------
        file
            The file whose voxels this handle has just written.
        """
        for identity in (self.identity, self.placement_guard):
            if identity is not None:
                identity.watch = identity.watch.after_own_write(file)


def _name_key(path: Path) -> str:
    return os.fspath(path).casefold()  # some file systems ignore the case of letters


def covers(parts: Sequence[Part], shape: Shape) -> bool:
    """Tell whether a write leaves nothing of a chunk or shard as it was.

    Parameters
    ----------
    parts
        What is written to it. They do not overlap.
    shape
        The shape of as much of it as lies within the volume.

    Returns
    -------
    bool
    """
    return sum(values.size for _, values in parts) == np.prod(shape)


def notice_replacement(disk_path: Path) -> None:
    """Have open handles show the new voxels of a dataset that has been replaced, if they still fit.

    Parameters
    ----------
    disk_path
        The resolved path that has been replaced. Handles on anything within it are affected too.
    """
    replaced = _name_key(disk_path)
    affected: set[Stored] = set()
    with _handles_lock:
        for key, handles in list(_handles.items()):
            if not handles:
                del _handles[key]
            elif isinstance(key, str) and (key + os.sep).startswith(replaced + os.sep):
                affected.update(handles)
    for handle in affected:
        with suppress(VolioError):  # its next read from the disk raises this again
            handle.verify()


def verify_leaves(source: Source, box: Box) -> None:
    """Check that the datasets under a box are still the ones that were opened.

    Parameters
    ----------
    source, box
        Such as what is about to be written.

    Raises
    ------
    ConflictError, PathNotFoundError
        If one has been changed, or is gone.
    """
    for leaf, _ in source.leaves(box):
        if isinstance(leaf, Stored):
            leaf.verify()


def verify_all(source: Source) -> int:
    """Check every dataset that a source has opened, and always ask servers.

    Parameters
    ----------
    source
        Such as the source of an export.

    Returns
    -------
    int
        A count that rises when one of them is made anew with the same layout and placement.

    Raises
    ------
    ConflictError, PathNotFoundError
        If one has another layout or placement, or is gone.
    """
    replacements = 0
    for item in source.walk():
        if isinstance(item, OpenedLevel):
            item.guard.check(insist=True)
        elif isinstance(item, Stored):
            item.verify(insist=True)
            replacements += item.replacements
    return replacements
