"""Leaves that are read a chunk at a time, through the cache."""

from __future__ import annotations

import itertools
import math
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from napari_volio import limits
from napari_volio.arrays.boxes import Box, Index, Shape, cell_box, cut, shape_of, whole
from napari_volio.arrays.cache import cache
from napari_volio.arrays.source import Leaf, Voxels
from napari_volio.arrays.threads import Task
from napari_volio.errors import (
    ConflictError,
    CorruptDataError,
    DestinationError,
    LimitError,
    MetadataError,
    NotAVolumeError,
    VolioError,
)
from napari_volio.folders import lock

Cut = tuple[Index, Box, Box]

_BATCH_BYTES = 4 * limits.MIB
_owners = itertools.count()
# Open datasets by where they are stored, so that a write through one handle reaches the others.
_handles: dict[Path, weakref.WeakSet[Chunked]] = {}
_handles_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_handles_lock.acquire,
        after_in_parent=_handles_lock.release,
        after_in_child=_handles_lock._at_fork_reinit,  # type: ignore[attr-defined]
    )


def mark_replaced(location: Path, alike: bool = False) -> None:
    """Open handles under `location` must not mix their metadata with new chunks.

    If the new data is `alike` in all its metadata, they go on, and show the new voxels.
    """
    with _handles_lock:
        for stored, handles in list(_handles.items()):
            if not handles:
                del _handles[stored]
            elif stored.is_relative_to(location):
                for handle in list(handles):
                    handle.replaced |= not alike
                    if alike:
                        handle.forget(None)


def voxel_dtype(dtype: DTypeLike, label: str) -> np.dtype[Any]:
    """`dtype` in native byte order, if it is one that a volume can have."""
    parsed = np.dtype(dtype)
    if parsed.kind not in "biuf":
        raise NotAVolumeError(f"{label} holds {parsed}, not real numbers")
    return parsed.newbyteorder("=")


def checked_shape(values: Iterable[Any], what: str, label: str, minimum: int = 0) -> Shape:
    sizes = tuple(values)
    if not all(isinstance(size, int | np.integer) and size >= minimum for size in sizes):
        raise MetadataError(f"{label}: {what} {list(sizes)} is not a list of whole sizes")
    if len(sizes) > limits.AXES or any(size > limits.AXIS_LENGTH for size in sizes):
        raise LimitError(f"{label}: {what} {list(sizes)} has too many axes, or too long a one")
    return tuple(map(int, sizes))


class Chunked(Leaf):
    """Holds no open file between reads, so it pickles, forks and never blocks other programs.

    A format gives `load` and `store`, or replaces the tasks where it can address single rows.
    """

    replaced = False

    def __init__(
        self,
        label: str,
        shape: Iterable[int],
        dtype: DTypeLike,
        chunks: Iterable[int],
        fill_value: Any = 0,
        location: Path | None = None,
    ):
        self.label = label
        self.location = location
        self.dtype = voxel_dtype(dtype, label)
        self.shape = checked_shape(shape, "the shape", label)
        self.chunks = checked_shape(chunks, "the chunk shape", label, minimum=1)
        self.fill_value = np.array(fill_value, self.dtype)
        if not self.shape:
            raise NotAVolumeError(f"{label} is a single value")
        if len(self.chunks) != len(self.shape):
            raise MetadataError(f"{label}: chunks {self.chunks} do not fit the shape {self.shape}")
        self.chunk_bytes = math.prod(self.chunks) * self.dtype.itemsize
        if self.chunk_bytes > limits.CHUNK_BYTES:
            raise LimitError(f"{label}: one chunk of {self.chunks} is over the limit of 2 GiB")
        self._register()

    def _register(self) -> None:
        self._owner = next(_owners)
        self._writes = 0
        weakref.finalize(self, cache.release, self._owner).atexit = False
        if self.location is not None:
            with _handles_lock:
                _handles.setdefault(self.location, weakref.WeakSet()).add(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._register()

    def load(self, indices: Sequence[Index]) -> Iterable[Voxels | None]:
        """Decode chunks; None for an unwritten one. Edge chunks may be cut short or padded."""
        raise NotImplementedError

    def store(self, box: Box, values: Voxels) -> None:
        """Write one whole `write_unit`, cut short at the edges."""
        raise NotImplementedError

    @property
    def write_unit(self) -> Shape:
        """What two writers must not share: a chunk, or a shard."""
        return self.chunks

    def release(self) -> None:
        cache.release(self._owner)

    def read_tasks(self, box: Box, out: Voxels, cached: bool) -> list[Task]:
        missing = []
        # No list of all the cuts: thousands of live tuples a step set off full garbage collections.
        for item in cut(box, self.chunks):
            index, in_chunk, in_box = item
            chunk = cache.find(self._owner, index) if cached else None
            if chunk is None:
                missing.append(item)
            else:
                out[in_box] = chunk[in_chunk]
        return [partial(self._fetch, batch, out, cached) for batch in self._batches(missing)]

    def prefetch_tasks(self, box: Box) -> list[Task]:
        missing = self._uncached(cut(box, self.chunks))
        return [partial(self._prefetch, batch) for batch in self._batches(missing, limits.MIB)]

    def _uncached(self, cuts: Iterable[Cut]) -> list[Cut]:
        return [item for item in cuts if cache.find(self._owner, item[0]) is None]

    def _batches(self, cuts: list[Cut], nbytes: int = _BATCH_BYTES) -> list[list[Cut]]:
        size = max(1, min(nbytes // self.chunk_bytes, len(cuts) // (2 * self.workers)))
        return [cuts[start : start + size] for start in range(0, len(cuts), size)]

    def _prefetch(self, cuts: list[Cut]) -> None:
        if missing := self._uncached(cuts):
            self._fetch(missing, None, cached=True)

    def _fetch(self, cuts: list[Cut], out: Voxels | None, cached: bool) -> None:
        writes = self._writes
        indices = [index for index, _, _ in cuts]
        blank = np.broadcast_to(self.fill_value, self.chunks)
        done = 0
        try:
            with self.reading(lambda: f"chunk {indices[min(done, len(indices) - 1)]}"):
                for loaded, (index, in_chunk, in_box) in zip(self.load(indices), cuts, strict=True):
                    chunk = blank if loaded is None else loaded
                    if out is not None:
                        out[in_box] = chunk[in_chunk]
                    if cached:
                        cache.add(self._owner, index, chunk)
                    done += 1
        finally:
            if writes != self._writes:  # what we read may already be out of date
                cache.discard(self._owner, indices)

    @contextmanager
    def reading(self, part: Callable[[], str] = lambda: "its data") -> Iterator[None]:
        """Name this dataset, and the part of it, in whatever error a codec or the disk raises."""
        self._refuse_if_replaced()
        try:
            yield
        except VolioError:
            raise
        except Exception as error:
            cause = f"{part()} is damaged or unreadable: {error}"
            raise CorruptDataError(f"{self.label}: {cause}") from error

    def _refuse_if_replaced(self) -> None:
        if self.replaced:
            raise ConflictError(f"{self.label} has been replaced; open it again")

    def write_tasks(self, box: Box, values: Voxels) -> list[Task]:
        return [
            partial(self._write_part, index, in_unit, values[in_box])
            for index, in_unit, in_box in cut(box, self.write_unit)
        ]

    def _write_part(self, index: Index, in_unit: Box, values: Voxels) -> None:
        box = cell_box(index, self.write_unit, self.shape)
        with self.writing(box):
            if values.shape == shape_of(box):
                self.store(box, values)
                return
            with lock("chunk", (self.location, index)):
                merged = self.read(box)
                merged[in_unit] = values
                self.store(box, merged)

    @contextmanager
    def writing(self, box: Box) -> Iterator[None]:
        """Name this dataset in errors, and afterwards drop `box` from every handle's cache."""
        self._refuse_if_replaced()
        try:
            yield
        except VolioError:
            raise
        except OSError as error:
            raise DestinationError(f"{self.label} could not be written: {error}") from error
        finally:
            with _handles_lock:
                handles = list(_handles.get(self.location, ())) if self.location else [self]
            for handle in handles:
                handle.forget(box)

    def forget(self, box: Box | None) -> None:
        """The stored voxels in `box`, or anywhere, have changed."""
        self._writes += 1
        if box is None:
            self.release()
        else:
            cache.discard(self._owner, (index for index, _, _ in cut(box, self.chunks)))

    def padded(self, values: Voxels, shape: Shape | None = None) -> Voxels:
        """An edge chunk at full size."""
        shape = shape or self.chunks
        if values.shape == shape:
            return values
        full = np.full(shape, self.fill_value, self.dtype)
        full[whole(values.shape)] = values
        return full

    def largest_first(self, sizes: Iterable[tuple[Index, int]]) -> Iterator[Box]:
        """Boxes for `occupied`: a chunk that compresses badly has something in it."""
        for index, _ in sorted(sizes, key=lambda item: -item[1]):
            if len(index) == self.ndim:
                yield cell_box(index, self.write_unit, self.shape)
