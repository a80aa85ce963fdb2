"""Leaves that are read a chunk at a time, through the cache."""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from napari_volio import limits
from napari_volio.arrays.boxes import Box, Index, Shape, clip_shape, cut_into_cells, whole_box
from napari_volio.arrays.cache import cache
from napari_volio.arrays.sources.base import Leaf, Source, Voxels, Wrapper
from napari_volio.arrays.threads import Task
from napari_volio.errors import (
    CorruptDataError,
    LimitError,
    MetadataError,
    NotAVolumeError,
    VolioError,
)
from napari_volio.storage.locations import Location

Cut = tuple[Index, Box, Box]

_BATCH_BYTES = 4 * limits.MIB
_owners = itertools.count()
_change_numbers = itertools.count(1)


def voxel_dtype(dtype: DTypeLike, location: Location | None) -> np.dtype[Any]:
    """`dtype` in native byte order, if it is one that a volume can have."""
    parsed = np.dtype(dtype)
    if parsed.kind not in "biuf":
        raise NotAVolumeError(f"{location} holds {parsed}, not real numbers")
    return parsed.newbyteorder("=")


def checked_shape(
    values: Iterable[Any], what: str, location: Location | None, minimum: int = 0
) -> Shape:
    sizes = tuple(values)
    if not all(isinstance(size, int | np.integer) and size >= minimum for size in sizes):
        raise MetadataError(f"{location}: {what} {list(sizes)} is not a list of whole sizes")
    if len(sizes) > limits.AXES or any(size > limits.AXIS_LENGTH for size in sizes):
        raise LimitError(f"{location}: {what} {list(sizes)} has too many axes, or too long a one")
    return tuple(map(int, sizes))


class Chunked(Leaf):
    """A subclass gives `load`, or replaces the tasks where it can address single rows.

    Attributes
    ----------
    last_change
        Rises whenever this leaf's voxels are known to have changed.
    last_change_anywhere
        The highest `last_change` of all leaves.
    """

    last_change = last_change_anywhere = 0

    def __init__(
        self,
        location: Location | None,
        shape: Iterable[int],
        dtype: DTypeLike,
        chunks: Iterable[int],
        fill_value: Any = 0,
    ):
        self.location = location
        self.dtype = voxel_dtype(dtype, location)
        self.shape = checked_shape(shape, "the shape", location)
        self.chunks = checked_shape(chunks, "the chunk shape", location, minimum=1)
        self.fill_value = np.array(fill_value, self.dtype)
        if not self.shape:
            raise NotAVolumeError(f"{location} is a single value")
        if len(self.chunks) != len(self.shape):
            raise MetadataError(
                f"{location}: chunks {self.chunks} do not fit the shape {self.shape}"
            )
        self.chunk_bytes = math.prod(self.chunks) * self.dtype.itemsize
        if self.chunk_bytes > limits.CHUNK_BYTES:
            raise LimitError(f"{location}: one chunk of {self.chunks} is over the limit of 2 GiB")
        self._register()

    def _register(self) -> None:
        self._owner = next(_owners)
        weakref.finalize(self, cache.release, self._owner).atexit = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, last_change=0)
        self._register()

    def load(self, indices: Sequence[Index]) -> Iterable[Voxels | None]:
        """Decode chunks; None for an unwritten one. Edge chunks may be cut short or padded."""
        raise NotImplementedError

    def verify(self, *, insist: bool = False) -> None:
        """Raise unless what was just read belongs to the dataset that was opened.

        A server is asked only now and then, unless the caller would `insist`.
        """

    def release(self) -> None:
        cache.release(self._owner)
        super().release()

    def read_tasks(self, box: Box, out: Voxels, cached: bool) -> list[Task]:
        missing = []
        # No list of all the cuts: thousands of live tuples a step set off full garbage collections.
        for item in cut_into_cells(box, self.chunks):
            index, in_chunk, in_box = item
            chunk = cache.find(self._owner, index) if cached else None
            if chunk is None:
                missing.append(item)
            else:
                out[in_box] = chunk[in_chunk]
        return [partial(self._fetch, batch, out, cached) for batch in self._batches(missing)]

    def prefetch_tasks(self, box: Box) -> list[Task]:
        missing = self._uncached(cut_into_cells(box, self.chunks))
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
        last_change = self.last_change
        indices = [index for index, _, _ in cuts]
        blank = np.broadcast_to(self.fill_value, self.chunks)
        chunks: list[Voxels] = []
        with self.reading(lambda: f"chunk {indices[min(len(chunks), len(indices) - 1)]}"):
            for loaded, (_, in_chunk, in_box) in zip(self.load(indices), cuts, strict=True):
                chunk = blank if loaded is None else loaded
                if out is not None:
                    out[in_box] = chunk[in_chunk]
                chunks.append(chunk)
        # A dataset that is gone looks just like one with unwritten chunks.
        self.verify(insist=any(chunk is blank for chunk in chunks))
        if cached:
            for index, chunk in zip(indices, chunks, strict=True):
                cache.add(self._owner, index, chunk)
            if last_change != self.last_change:  # what we read may already be out of date
                cache.discard(self._owner, indices)

    @contextmanager
    def reading(self, part: Callable[[], str] = lambda: "its voxels") -> Iterator[None]:
        """Name this dataset, and the part of it, in the errors of a decoder or of the disk."""
        try:
            yield
        except VolioError as error:
            if error.location is None and self.location is not None:
                self.verify(insist=True)  # another dataset's chunks would not decode either
                error.add_location(self.location, part())
            raise
        except OSError as error:
            self.verify(insist=True)
            cause = f"Reading failed ({error.strerror or error}), in {part()}"
            raise CorruptDataError(cause, self.location) from error

    def forget(self, box: Box | None) -> None:
        """The voxels in `box`, or anywhere, have changed."""
        self.last_change = Chunked.last_change_anywhere = next(_change_numbers)
        if box is None:
            cache.release(self._owner)
        else:
            cache.discard(self._owner, (index for index, _, _ in cut_into_cells(box, self.chunks)))

    def padded(self, values: Voxels, shape: Shape | None = None) -> Voxels:
        """An edge chunk at full size."""
        shape = shape or self.chunks
        if values.shape == shape:
            return values
        full = np.full(shape, self.fill_value, self.dtype)
        full[whole_box(values.shape)] = values
        return full


class Computed(Wrapper, Chunked):
    """Chunks that are computed from `base`, and forgotten when anything under it changes."""

    why_read_only = "a computed level cannot be written"

    def __init__(self, base: Source, shape: Shape, chunks: Shape):
        self.base = base
        Chunked.__init__(self, None, shape, base.dtype, clip_shape(chunks, shape))

    def _register(self) -> None:
        super()._register()
        self._up_to_date_at = Chunked.last_change_anywhere

    @property
    def chunk_phase(self) -> Index:
        return (0,) * self.ndim

    def read_tasks(self, box: Box, out: Voxels, cached: bool) -> list[Task]:
        self._catch_up()
        return super().read_tasks(box, out, cached)

    def prefetch_tasks(self, box: Box) -> list[Task]:
        self._catch_up()
        return super().prefetch_tasks(box)

    def _catch_up(self) -> None:
        now = Chunked.last_change_anywhere
        if now == self._up_to_date_at:
            return
        under = (source for source in self.base.walk() if isinstance(source, Chunked))
        if any(source.last_change > self._up_to_date_at for source in under):
            self.forget(None)
        self._up_to_date_at = now
