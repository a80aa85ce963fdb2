"""The one cache of decoded chunks, shared by all formats."""

import math
import numbers
import os
import threading
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import psutil
from numpy.typing import NDArray

from napari_volio.arrays.allocator import return_freed_memory
from napari_volio.arrays.boxes import Box, Index
from napari_volio.errors import OptionError, warn
from napari_volio.limits import GIB, MIB
from napari_volio.storage.forks import after_fork

_ENTRY_OVERHEAD_BYTES = 512
_MOST_PINNED_SHARE = 0.75  # of the budget, so that chunks can still come and go
# The memory of dropped chunks goes back to the system once they add up to this.
_SHARE_TO_RETURN = 1 / 16  # of the budget
_FEWEST_BYTES_TO_RETURN = 16 * MIB

_is_adding = ContextVar("is_adding", default=True)


@contextmanager
def not_adding_to_cache() -> Iterator[None]:
    """Have the reads within a block use what the cache holds, but add nothing to it."""
    token = _is_adding.set(False)
    try:
        yield
    finally:
        _is_adding.reset(token)


def is_adding_to_cache() -> bool:
    """Tell whether a read should keep the chunks that it loads.

    Returns
    -------
    bool
        False within `not_adding_to_cache`.
    """
    return _is_adding.get()


def _default_budget() -> int:
    megabytes = os.environ.get("VOLIO_CACHE_MB", "")
    if megabytes.isdecimal():
        return int(megabytes) * MIB
    if megabytes:
        warn(f"VOLIO_CACHE_MB is {megabytes!r}, not a whole number", advice="The default is used.")
    return min(4 * GIB, int(psutil.virtual_memory().total) // 4)


def _bytes_held(chunk: NDArray[Any]) -> int:
    if not any(chunk.strides):  # an unwritten chunk is one value, broadcast to its shape
        return _ENTRY_OVERHEAD_BYTES
    return _ENTRY_OVERHEAD_BYTES + chunk.nbytes


@dataclass
class ChunkSet:
    """Some chunks, whether or not the cache holds them.

    Attributes
    ----------
    boxes
        By the number of each dataset, as for `ChunkCache.find`: boxes in its grid of chunks.
    nbytes
        The size of all the chunks, once they are decoded.
    """

    boxes: dict[int, list[Box]] = field(default_factory=dict)
    nbytes: int = 0

    def __contains__(self, key: tuple[int, Index]) -> bool:
        owner, index = key
        for box in self.boxes.get(owner, ()):
            if all(span.start <= at < span.stop for at, span in zip(index, box, strict=True)):
                return True
        return False


class ChunkCache:
    """The decoded chunks that are kept in memory. Use the one instance, `napari_volio.cache`.

    All open volumes share it, whatever their format. napari's layers and `Array.to_dask` read
    through it, while `Array.to_ndarray` always reads from storage. When it is full, the chunks that
    were used longest ago are dropped, apart from those on screen. A write through napari-volio
    drops the chunks that it changes, for every open view in the same process.

    `budget`, `used` and `clear` are for users. The other methods are for code that reads chunks.

    Parameters
    ----------
    budget
        The most bytes to hold.

    Examples
    --------
    >>> from napari_volio import Roi, cache, prepare_ds
    >>> raw = prepare_ds("fly.zarr", "raw", Roi((0, 0), (64, 64)), (1, 1), "uint8")
    >>> raw[raw.roi] = 7
    >>> previous = cache.budget
    >>> cache.budget = 512 * 2**20
    >>> voxels = raw.to_dask().compute()
    >>> cache.used >= voxels.nbytes
    True
    >>> cache.clear()
    >>> cache.used
    0
    >>> cache.budget = previous
    """

    def __init__(self, budget: int):
        self._budget = budget
        self._start_empty()

    def _start_empty(self) -> None:
        self._lock = threading.Lock()
        # By owner and index. The chunk that was used longest ago comes first.
        self._chunks: OrderedDict[tuple[int, Index], NDArray[Any]] = OrderedDict()
        self._indices_by_owner: dict[int, set[Index]] = {}
        self._released_owners: deque[int] = deque()  # their chunks go at the next `_trim`
        self._pinned: dict[int, ChunkSet] = {}
        self._used = 0
        self._dropped_bytes = 0  # since memory was last returned

    @property
    def budget(self) -> int:
        """The most bytes that the cache may hold. Lowering it drops chunks at once.

        It starts as the environment variable `VOLIO_CACHE_MB` says, in MiB. Without that, it is
        4 GiB, or a quarter of the memory if that is less. Scrolling is smooth while it holds three
        layers of chunks of what is on screen. Setting it to anything but a finite number of 0 or
        more raises `OptionError`.
        """
        return self._budget

    @budget.setter
    def budget(self, nbytes: int) -> None:
        if not (isinstance(nbytes, numbers.Real) and 0 <= nbytes < math.inf):
            raise OptionError(f"The cache budget must be 0 or more bytes, not {nbytes!r}")
        with self._lock:
            self._budget = int(nbytes)
            self._trim()
        self._return_memory_if_due()

    @property
    def used(self) -> int:
        """How many bytes the cache holds."""
        with self._lock:
            self._trim()
            return self._used

    def clear(self) -> None:
        """Drop all chunks. Open volumes stay usable, and read theirs again when they need them."""
        with self._lock:
            self._released_owners.extend(self._indices_by_owner)
            self._trim()
        self._return_memory_if_due()

    def find(self, owner: int, index: Index) -> NDArray[Any] | None:
        """Look a chunk up, which counts as using it.

        Parameters
        ----------
        owner
            A number that stands for one open dataset.
        index
            The chunk's position in that dataset's grid.

        Returns
        -------
        ndarray or None
            The chunk, which must not be changed. None if it is not held.
        """
        key = owner, index
        with self._lock:
            chunk = self._chunks.get(key)
            if chunk is not None:
                self._chunks.move_to_end(key)
        return chunk

    def add(self, owner: int, index: Index, chunk: NDArray[Any]) -> None:
        """Keep a chunk, unless it is larger than the whole budget.

        Parameters
        ----------
        owner, index
            As for `find`.
        chunk
            It is not copied, so it must not be changed afterwards.
        """
        nbytes = _bytes_held(chunk)
        if nbytes > self._budget:
            return
        with self._lock:
            self._remove(owner, index)
            self._chunks[owner, index] = chunk
            self._indices_by_owner.setdefault(owner, set()).add(index)
            self._used += nbytes
            self._trim()
        self._return_memory_if_due()

    def discard(self, owner: int, indices: Iterable[Index]) -> None:
        """Drop some chunks of a dataset, if they are held.

        Parameters
        ----------
        owner, indices
            As for `find`.
        """
        with self._lock:
            for index in indices:
                self._remove(owner, index)

    def release(self, owner: int) -> None:
        """Drop all chunks of a dataset.

        This never waits, since the garbage collector may call it on a thread that holds the lock.
        If the lock is taken, the chunks go when the cache is next trimmed.

        Parameters
        ----------
        owner
            As for `find`.
        """
        self._released_owners.append(owner)
        if self._lock.acquire(blocking=False):
            try:
                self._trim()
            finally:
                self._lock.release()

    def pin(self, holder: int, chunks: ChunkSet) -> None:
        """Keep the chunks on screen while others are dropped, unless they would fill the budget.

        Parameters
        ----------
        holder
            A number that stands for one layer. What it has pinned before is unpinned.
        chunks
            They need not have been loaded yet.
        """
        self.unpin(holder)
        room = _MOST_PINNED_SHARE * self._budget - chunks.nbytes
        if room < 0:
            return
        for other, pinned in reversed(list(self._pinned.items())):  # the oldest have to give way
            room -= pinned.nbytes
            if room < 0:
                self.unpin(other)
        self._pinned[holder] = chunks

    def unpin(self, holder: int) -> None:
        """Undo `pin`. Like `release`, this never waits.

        Parameters
        ----------
        holder
            As for `pin`.
        """
        self._pinned.pop(holder, None)

    def _remove(self, owner: int, index: Index) -> None:
        chunk = self._chunks.pop((owner, index), None)
        if chunk is not None:
            self._used -= _bytes_held(chunk)
            self._dropped_bytes += _bytes_held(chunk)
            self._indices_by_owner[owner].discard(index)

    def _trim(self) -> None:
        """Drop released chunks, then the oldest until the rest fit. The caller holds the lock."""
        while self._released_owners:
            owner = self._released_owners.popleft()
            for index in list(self._indices_by_owner.get(owner, ())):
                self._remove(owner, index)
            self._indices_by_owner.pop(owner, None)
        reprieves = len(self._chunks)  # if only pinned chunks are left, the budget still holds
        while self._used > self._budget:
            oldest = next(iter(self._chunks))
            if reprieves and any(oldest in chunks for chunks in list(self._pinned.values())):
                reprieves -= 1
                self._chunks.move_to_end(oldest)
            else:
                self._remove(*oldest)

    def _return_memory_if_due(self) -> None:
        """Call this without the lock, since it takes some milliseconds."""
        if self._dropped_bytes >= max(_FEWEST_BYTES_TO_RETURN, _SHARE_TO_RETURN * self._budget):
            self._dropped_bytes = 0
            return_freed_memory()


cache = ChunkCache(_default_budget())
after_fork(cache._start_empty)  # another thread may have been changing it at the fork
