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
from napari_volio.arrays.boxes import (
    Box,
    Index,
    Shape,
    cells_touched,
    cells_under,
    clip_shape,
    cut_into_cells,
    whole_box,
)
from napari_volio.arrays.cache import cache, is_adding_to_cache
from napari_volio.arrays.claims import claims
from napari_volio.arrays.sources.base import Leaf, Peek, Source, Voxels
from napari_volio.arrays.sources.checks import checked_fill_value, checked_shape, voxel_dtype
from napari_volio.arrays.sources.wrappers import Wrapper
from napari_volio.arrays.threads import Task, usable_workers
from napari_volio.errors import (
    CorruptDataError,
    LimitError,
    MetadataError,
    NotAVolumeError,
    VolioError,
)
from napari_volio.storage.locations import Location

_Cut = tuple[Index, Box, Box]  # as `cut_into_cells` yields: index, in_chunk, in_box

_READ_BATCH_BYTES = 4 * limits.MIB
_BATCHES_PER_WORKER = 2
_WIDEST_INTEGER_BYTES = 8

_cache_owners = itertools.count()
_change_numbers = itertools.count(1)


class Chunked(Leaf):
    """A leaf whose voxels come in a regular grid of chunks. A subclass gives `load`.

    This class works out which chunks a read needs, loads them on all cores, and keeps them in the
    cache. A format that can read single rows more cheaply may override `read_tasks` instead, and
    then reads within `reading`. An array in a file subclasses `Stored`, which adds to this.

    The arguments may come straight from a file, since they are checked here.

    Parameters
    ----------
    location
        Names the dataset in errors. None if it is not in a file.
    shape
        The number of voxels along each axis, the slowest axis first.
    dtype
        The type of a voxel, in any byte order.
    chunks
        The shape of a chunk, in the same order as `shape`.
    fill_value
        The number that fills a chunk that was never written.

    Attributes
    ----------
    chunk_bytes
        The size of one whole chunk, once it is decoded.
    last_change
        Rises whenever this leaf's voxels are known to have changed.
    last_change_anywhere
        The highest `last_change` of all leaves.

    Raises
    ------
    MetadataError
        If an argument is malformed, or they do not fit each other.
    NotAVolumeError
        If the voxels are not real numbers, or there are no axes.
    LimitError
        If the shape or a chunk is too large.

    Examples
    --------
    >>> class Rows(Chunked):
    ...     def load(self, indices):
    ...         for row, _ in indices:
    ...             if row == 0:
    ...                 yield np.ones(self.chunks, self.dtype)
    ...             elif row == 1:
    ...                 yield None
    ...             else:
    ...                 raise CorruptDataError("The checksum is wrong")
    >>> rows = Rows(Location("fly.lab"), (3, 4), "uint8", chunks=(1, 4), fill_value=9)
    >>> rows[:2].tolist()
    [[1, 1, 1, 1], [9, 9, 9, 9]]
    >>> rows[2]
    Traceback (most recent call last):
    napari_volio.errors.CorruptDataError: The checksum is wrong, in chunk (2, 0): fly.lab
    """

    last_change = 0
    last_change_anywhere = 0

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
        self.fill_value = checked_fill_value(fill_value, self.dtype, location)
        if not self.shape:
            raise NotAVolumeError("The dataset is a single value", location)
        if len(self.chunks) != len(self.shape):
            raise MetadataError(
                f"The chunks {self.chunks} do not fit the shape {self.shape}", location
            )
        self.chunk_bytes = math.prod(self.chunks) * self.dtype.itemsize
        if self.chunk_bytes > limits.CHUNK_BYTES:
            raise LimitError(f"One chunk of {self.chunks} is over the limit of 2 GiB", location)
        self._register()

    def _register(self) -> None:
        """Make this leaf known to its process. An unpickled copy does so again."""
        self._owner = next(_cache_owners)
        finalizer = weakref.finalize(self, cache.release, self._owner)
        finalizer.atexit = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, last_change=0)  # each process numbers its own changes
        self._register()

    def load(self, indices: Sequence[Index]) -> Iterable[Voxels | None]:
        """Read and decode some chunks. This is the method that a subclass gives.

        Several threads call it at once, each with its own batch. So open the file here, and keep
        no handle. Yield each chunk before decoding the next, so that an error names the right one.

        Parameters
        ----------
        indices
            The chunks' positions in the grid of chunks, not in voxels.

        Yields
        ------
        ndarray or None
            Exactly one for each index, in the same order. None is a chunk that was never written,
            which reads as `fill_value`. An array has this leaf's `dtype` and the shape `chunks`. At
            the edge of the volume it may instead be cut short, to the shape of its `cell_box`. The
            cache keeps it as it is, so its buffer must not be used again.

        Raises
        ------
        CorruptDataError
            Raise this for a chunk that is damaged. Put `errors.decoding` around the call into a
            codec, and check the size of the result, since nothing here does. Give no location: the
            dataset and the chunk are added to the message. An `OSError` from the disk is turned
            into this error too. Any other exception counts as a bug, and passes unchanged.
        """
        raise NotImplementedError

    def verify(self, *, insist: bool = False) -> None:
        """Check that what was just read belongs to the dataset that was opened.

        This is called after each batch of chunks. It does nothing here, and `Stored` overrides it.

        Parameters
        ----------
        insist
            Whether to ask a server even if it was asked a moment ago.

        Raises
        ------
        ConflictError
            If the dataset has been changed or replaced.
        PathNotFoundError
            If it is gone.
        """

    @contextmanager
    def reading(self, part: Callable[[], str] = lambda: "its voxels") -> Iterator[None]:
        """Name this dataset, and the part of it, in the errors of a decoder or of the disk.

        `load` already runs within this. Use it around any other code that reads voxels. Errors that
        name a file already, and bugs, pass unchanged.

        Parameters
        ----------
        part
            Says what was being read, such as "shard (0, 1)". It is called only after an error.

        Raises
        ------
        CorruptDataError
            In place of an `OSError` that is not ours.
        ConflictError, PathNotFoundError
            Instead, if the read failed because the dataset has been replaced or removed.
        """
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

    def padded(self, values: Voxels, shape: Shape | None = None) -> Voxels:
        """Bring a chunk at the edge of the volume to full size.

        Parameters
        ----------
        values
            The part of the chunk that lies within the volume.
        shape
            The full size. By default it is `chunks`.

        Returns
        -------
        ndarray
            `values` itself if it has that size, or else a copy that is padded with `fill_value`.
        """
        shape = shape or self.chunks
        if values.shape == shape:
            return values
        full = np.full(shape, self.fill_value, self.dtype)
        full[whole_box(values.shape)] = values
        return full

    def is_blank(self, values: Voxels) -> bool:
        """Compare voxels with `fill_value`, bit by bit, since that may be NaN.

        Parameters
        ----------
        values
            Of this leaf's type.

        Returns
        -------
        bool
            Whether all are the same as it. Always false for a type that is wider than any integer.
        """
        if self.dtype.itemsize > _WIDEST_INTEGER_BYTES:
            return False
        bits = f"u{self.dtype.itemsize}"
        return bool((values.view(bits) == self.fill_value.view(bits)).all())

    def forget(self, box: Box | None) -> None:
        """Note that voxels have changed, and drop their chunks from the cache.

        Parameters
        ----------
        box
            Where they have changed. None if that may be anywhere.
        """
        change = next(_change_numbers)
        self.last_change = change
        Chunked.last_change_anywhere = change
        if box is None:
            cache.release(self._owner)
        else:
            cache.discard(self._owner, (index for index, _, _ in cut_into_cells(box, self.chunks)))

    def release(self) -> None:
        cache.release(self._owner)
        super().release()

    def read_tasks(self, box: Box, out: Voxels, cached: bool) -> list[Task]:
        cuts = cut_into_cells(box, self.chunks)
        if not cached:
            return [partial(self._fetch, batch, out, False) for batch in self._batches(list(cuts))]
        missing = self._copy_cached(cuts, out)
        return [partial(self._fetch_once, batch, out) for batch in self._batches(missing)]

    def peek_into(self, box: Box, out: Voxels, peek: Peek) -> None:
        missing = self._copy_cached(cut_into_cells(box, self.chunks), out)
        count = cells_touched(box, self.chunks)
        if len(missing) == count:
            peek.missing.append(out)
        else:
            peek.missing += [out[in_box] for _, _, in_box in missing]
        peek.chunks.boxes.setdefault(self._owner, []).append(cells_under(box, self.chunks))
        peek.chunks.nbytes += count * self.chunk_bytes

    def _copy_cached(self, cuts: Iterable[_Cut], out: Voxels) -> list[_Cut]:
        """Copy the shares of the chunks that the cache holds to `out`, and list the others."""
        missing = []
        # Only the missing cuts are kept. Thousands of live tuples at each step of a slider would
        # set off full garbage collections.
        for cut in cuts:
            index, in_chunk, in_box = cut
            chunk = cache.find(self._owner, index)
            if chunk is None:
                missing.append(cut)
            else:
                out[in_box] = chunk[in_chunk]
        return missing

    def _batches(self, cuts: list[_Cut]) -> list[list[_Cut]]:
        """Group chunks, so that small ones share the cost of a task but all workers have some."""
        size = _READ_BATCH_BYTES // self.chunk_bytes
        workers = usable_workers(self.workers)
        if workers > 1:
            size = min(size, len(cuts) // (_BATCHES_PER_WORKER * workers))
        size = max(1, size)
        return [cuts[start : start + size] for start in range(0, len(cuts), size)]

    def _fetch_once(self, cuts: list[_Cut], out: Voxels) -> None:
        """Fetch a batch through the cache, and wait for the chunks that others are loading."""
        waiting = {(self._owner, cut[0]): cut for cut in cuts}
        while waiting:
            with claims().on_some_of(list(waiting)) as keys:
                # Another thread may have loaded them since this one last looked.
                missing = self._copy_cached([waiting.pop(key) for key in keys], out)
                if missing:
                    self._fetch(missing, out, cached=True)

    def _fetch(self, cuts: list[_Cut], out: Voxels, cached: bool) -> None:
        """Load a batch of chunks, copy their shares to `out`, and cache them if that is wanted."""
        change_before = self.last_change
        indices = [index for index, _, _ in cuts]
        blank = np.broadcast_to(self.fill_value, self.chunks)
        is_kept = cached and is_adding_to_cache()
        # A chunk that is not for the cache is let go at once, so that the next reuses its memory.
        kept: list[Voxels] = []
        loaded_count = 0
        has_blank = False

        def current_chunk() -> str:
            return f"chunk {indices[min(loaded_count, len(indices) - 1)]}"

        with self.reading(current_chunk):
            for loaded, (_, in_chunk, in_box) in zip(self.load(indices), cuts, strict=True):
                chunk = blank if loaded is None else loaded
                has_blank |= loaded is None
                out[in_box] = chunk[in_chunk]
                loaded_count += 1
                if is_kept:
                    kept.append(chunk)
        # A dataset that is gone looks just like one with unwritten chunks.
        self.verify(insist=has_blank)
        if is_kept:
            for index, chunk in zip(indices, kept, strict=True):
                cache.add(self._owner, index, chunk)
            if self.last_change != change_before:  # what we read may already be out of date
                cache.discard(self._owner, indices)


class Computed(Wrapper, Chunked):
    """Chunks that are computed from another source. A subclass gives `load`.

    They are cached like stored chunks, and dropped when anything under the base changes.

    Parameters
    ----------
    base
        What they are computed from. They have its type.
    shape, chunks
        The shape of the result, and that of its chunks.
    """

    why_read_only = "A computed level cannot be written"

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
        self._forget_if_outdated()
        return super().read_tasks(box, out, cached)

    def peek_into(self, box: Box, out: Voxels, peek: Peek) -> None:
        self._forget_if_outdated()
        super().peek_into(box, out, peek)

    def _forget_if_outdated(self) -> None:
        latest_change = Chunked.last_change_anywhere
        if has_changed_since(self.base, self._up_to_date_at):
            self.forget(None)
        self._up_to_date_at = latest_change


def has_changed_since(source: Source, change: int) -> bool:
    """Tell whether any voxels under a source are known to have changed. Nothing is read.

    Parameters
    ----------
    source
        Any source.
    change
        What `Chunked.last_change_anywhere` was at the time in question.

    Returns
    -------
    bool
    """
    if change == Chunked.last_change_anywhere:  # the usual case, which needs no walk
        return False
    # A computed leaf changes only because a stored one under it has, and notices that later.
    return any(
        isinstance(item, Chunked) and not isinstance(item, Computed) and item.last_change > change
        for item in source.walk()
    )
