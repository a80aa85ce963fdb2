"""The one cache of decoded chunks, shared by all formats."""

import os
import threading
from collections import OrderedDict, deque
from collections.abc import Iterable
from typing import Any

import psutil
from numpy.typing import NDArray

from napari_volio.arrays.boxes import Index
from napari_volio.errors import OptionError, warn
from napari_volio.limits import GIB, MIB
from napari_volio.storage.forks import after_fork

_ENTRY_OVERHEAD = 512


def _default_budget() -> int:
    megabytes = os.environ.get("VOLIO_CACHE_MB", "")
    if megabytes.isdecimal():
        return int(megabytes) * MIB
    if megabytes:
        warn(f"VOLIO_CACHE_MB is {megabytes!r}, not a whole number; using the default")
    return min(4 * GIB, int(psutil.virtual_memory().total) // 4)


def _cost(chunk: NDArray[Any]) -> int:
    # An unwritten chunk is one broadcast value.
    return _ENTRY_OVERHEAD + (chunk.nbytes if any(chunk.strides) else 0)


class ChunkCache:
    """Least recently used chunks, within `budget` bytes. An owner is one open dataset."""

    def __init__(self, budget: int):
        self._budget = budget
        self._start_empty()

    def _start_empty(self) -> None:
        self._lock = threading.Lock()
        self._chunks: OrderedDict[tuple[int, Index], NDArray[Any]] = OrderedDict()
        self._owned: dict[int, set[Index]] = {}
        self._released: deque[int] = deque()
        self._used = 0

    @property
    def budget(self) -> int:
        return self._budget

    @budget.setter
    def budget(self, nbytes: int) -> None:
        if nbytes < 0:
            raise OptionError(f"the cache budget cannot be negative, but is {nbytes}")
        with self._lock:
            self._budget = int(nbytes)
            self._trim()

    @property
    def used(self) -> int:
        with self._lock:
            self._trim()
            return self._used

    def clear(self) -> None:
        with self._lock:
            self._released.extend(self._owned)
            self._trim()

    def find(self, owner: int, index: Index) -> NDArray[Any] | None:
        key = owner, index
        with self._lock:
            chunk = self._chunks.get(key)
            if chunk is not None:
                self._chunks.move_to_end(key)
        return chunk

    def add(self, owner: int, index: Index, chunk: NDArray[Any]) -> None:
        cost = _cost(chunk)
        if cost > self._budget:
            return
        with self._lock:
            self._remove(owner, index)
            self._chunks[owner, index] = chunk
            self._owned.setdefault(owner, set()).add(index)
            self._used += cost
            self._trim()

    def discard(self, owner: int, indices: Iterable[Index]) -> None:
        with self._lock:
            for index in indices:
                self._remove(owner, index)

    def release(self, owner: int) -> None:
        """Drop an owner's chunks. Never blocks: the garbage collector calls it at any moment."""
        self._released.append(owner)
        if self._lock.acquire(blocking=False):
            try:
                self._trim()
            finally:
                self._lock.release()

    def _remove(self, owner: int, index: Index) -> None:
        chunk = self._chunks.pop((owner, index), None)
        if chunk is not None:
            self._used -= _cost(chunk)
            self._owned[owner].discard(index)

    def _trim(self) -> None:
        while self._released:
            owner = self._released.popleft()
            for index in self._owned.pop(owner, ()):
                self._used -= _cost(self._chunks.pop((owner, index)))
        while self._used > self._budget:
            self._remove(*next(iter(self._chunks)))


cache = ChunkCache(_default_budget())
after_fork(cache._start_empty)
