"""The voxels of a TIFF series.

They are one array: a grid of pages, followed by the five axes that every page has. Those are
separate samples, depth, rows, columns and interleaved samples. Most of them have the length 1.
"""

from __future__ import annotations

import functools
import io
import itertools
import math
import operator
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile

from napari_volio.arrays.boxes import (
    Box,
    Index,
    Shape,
    ceil_divide,
    cell_box,
    clip_shape,
    shape_of,
    whole_box,
)
from napari_volio.arrays.sources.base import Piece, Voxels
from napari_volio.arrays.sources.stored import Part, Stored
from napari_volio.arrays.threads import Task
from napari_volio.errors import ConflictError, CorruptDataError, DestinationError, decoding
from napari_volio.formats.tiff.series import (
    NOT_ENCODED,
    Page,
    Series,
    decoding_directories,
    open_tiff,
)
from napari_volio.storage.files import open_file, read_at, write_at
from napari_volio.storage.locations import Location
from napari_volio.storage.locks import lock_beside, locked
from napari_volio.storage.watching import Watch

_PAGE_AXES = 5
# Reading on to the next row is cheaper than seeking, up to about this many bytes a row.
_SKIPPED_BYTES = 2**13
_RUN_BYTES = 2**23
# The rows and columns that stand in for a chunk, where any row can be read by itself.
_NOMINAL_TILE = (256, 4096)
_TRUNCATED = "The file is truncated"


class SeriesFile(NamedTuple):
    """The file that describes a series.

    Attributes
    ----------
    path
        The file. In a set of OME files, the pages may be in others.
    watch
        Over the files that the description was read from.
    reopen
        Opens the same series again. It must pickle.
    """

    path: Path
    watch: Watch
    reopen: Callable[[], Stored]


def open_pages(series: Series, grid: Shape, file: SeriesFile, location: Location) -> TiffPages:
    """Choose the fastest way to read a series.

    Parameters
    ----------
    series, grid, file, location
        As for `TiffPages`.

    Returns
    -------
    TiffPages
        One that reads single rows if every page allows that, or else one that reads segments.

    Raises
    ------
    CorruptDataError
        If the series has another number of pages than `grid` needs.
    """
    layout = series.layout
    if series.is_one_run or (layout.is_raw and _are_in_one_piece_each(series)):
        page_chunks = clip_shape((1, 1, *_NOMINAL_TILE, layout.shape[-1]), layout.shape)
        return TiffRows(series, grid, page_chunks, file, location)
    return _TiffSegments(series, grid, layout.segment_shape, file, location)


def _are_in_one_piece_each(series: Series) -> bool:
    """Tell whether every page's segments follow one another, and hold just its voxels."""
    nbytes = series.layout.nbytes
    for page in series.pages:
        if page is None or not page.offsets or not page.offsets[0]:
            return False
        starts = itertools.accumulate(page.bytecounts[:-1], initial=page.offsets[0])
        if sum(page.bytecounts) != nbytes or tuple(starts) != tuple(page.offsets):
            return False
    return True


def _flat_index(index: Index, shape: Shape) -> int:
    """Count the cells that come before `index`. numpy's own would overflow for a damaged shape."""
    number = 0
    for at, length in zip(index, shape, strict=True):
        number = number * length + at
    return number


class TiffPages(Stored):
    """What both ways of reading a series share: finding a page, and opening its file.

    Parameters
    ----------
    series
        Its pages, and how they are stored.
    grid
        The shape in which the pages are arranged. It is empty for a single page.
    page_chunks
        The shape of a chunk along the five axes of a page.
    file
        The file that describes the series.
    location
        The name that the user knows the series by.
    """

    def __init__(
        self, series: Series, grid: Shape, page_chunks: Shape, file: SeriesFile, location: Location
    ):
        layout = series.layout
        shape = (*grid, *layout.shape)
        chunks = (1,) * len(grid) + page_chunks
        paths = {page.path for page in series.pages if page is not None}
        self._file_sizes = {path: path.stat().st_size for path in paths}
        disk_paths = sorted({path.resolve() for path in {file.path, *paths}})
        super().__init__(location, shape, layout.dtype, chunks, 0, disk_paths, file.watch)
        if len(series.pages) != math.prod(grid):
            cause = f"The series has {len(series.pages)} pages, but its shape needs {grid}"
            raise CorruptDataError(cause, location)
        self.edition = file.path.stat().st_ino
        self._file = file
        self._grid = grid
        self._pages = series.pages
        self._stored_dtype = layout.dtype
        self._encoding = layout.encoding
        if layout.encoding != NOT_ENCODED or layout.bits_per_sample != 8 * self.dtype.itemsize:
            self.why_read_only = "A compressed TIFF cannot be written in place"

    @property
    def layout(self) -> object:
        voxels = (self.shape, self.chunks, self._stored_dtype, self._encoding)
        return *voxels, self._pages, self._file_sizes

    def reopen(self) -> Stored:
        return self._file.reopen()

    def files_under(self, box: Box) -> set[Path]:
        ranges = [range(span.start, span.stop) for span in box[:-_PAGE_AXES]]
        paths = {self._page_at(index).path for index in itertools.product(*ranges)}
        return {path.resolve() for path in paths}

    def _page_at(self, grid_index: Index) -> Page:
        number = _flat_index(grid_index, self._grid)
        page = self._pages[number]
        if page is None:
            raise CorruptDataError(f"Plane {number} is missing from the file(s)", self.location)
        return page

    @contextmanager
    def _opened(self, page: Page, mode: str = "r") -> Iterator[io.FileIO]:
        """Open the file of `page`, if it still has the size that it had."""
        with open_file(page.path, mode) as file:
            if os.fstat(file.fileno()).st_size != self._file_sizes[page.path]:
                raise ConflictError(
                    "The file has changed since it was opened", page.path, "Please open it again."
                )
            yield file

    @contextmanager
    def _changing(self, page: Page) -> Iterator[io.FileIO]:
        """Open the file of `page` for writing, if this is still the series that was opened."""
        with self._opened(page, "r+") as file:
            self.verify()  # after opening, so that a file which replaces it is not the one written
            yield file
        self.accept_own_write(self._file.path)


@functools.lru_cache(maxsize=256)
def _decoder(path: Path, keyframe_offset: int, _handle_number: int) -> Callable[..., Any]:
    """Get tifffile's function that decodes a segment.

    It does not pickle, so it is kept here and not on a handle. The handle's number is part of the
    key, because a file that is opened anew may have been replaced.
    """
    with open_tiff(path, CorruptDataError) as tiff, decoding_directories(CorruptDataError):
        tiff.filehandle.seek(keyframe_offset)
        keyframe = tifffile.TiffPage(tiff, index=0)
        return partial(
            keyframe.decode, jpegtables=keyframe.jpegtables, jpegheader=keyframe.jpegheader
        )


class _TiffSegments(TiffPages):
    """A series whose chunks are its strips or tiles. tifffile decodes them."""

    @property
    def _segments_per_page(self) -> Shape:
        return ceil_divide(self.shape[-_PAGE_AXES:], self.chunks[-_PAGE_AXES:])

    def _segment_number(self, index: Index) -> int:
        """Find the position of a chunk in its page's lists of offsets and lengths."""
        return _flat_index(index[-_PAGE_AXES:], self._segments_per_page)

    def load(self, indices: Sequence[Index]) -> Iterator[Voxels | None]:
        for grid_index, in_page in itertools.groupby(indices, lambda index: index[:-_PAGE_AXES]):
            page = self._page_at(grid_index)
            with self._opened(page) as file:
                decode = _decoder(page.path, page.keyframe_offset, self._owner)
                for index in in_page:
                    segment = self._segment_number(index)
                    data = self._read_segment(file, page, segment)
                    if data is None:
                        yield None
                        continue
                    with decoding("A strip or tile cannot be decoded"):
                        values, _position, _shape = decode(data, segment)
                    yield self._as_chunk(values, index)

    def _read_segment(self, file: io.FileIO, page: Page, segment: int) -> bytes | None:
        """Read a segment's bytes. Return None for one that a sparse file leaves out."""
        if not _is_listed(page, segment):
            raise CorruptDataError(f"Strip or tile {segment} is not listed in its page")
        offset = page.offsets[segment]
        length = page.bytecounts[segment]
        if offset == 0 and length == 0:
            return None
        if offset <= 0 or length <= 0:
            raise CorruptDataError(f"Strip or tile {segment} has no offset or no length")
        if offset + length > self._file_sizes[page.path]:
            raise CorruptDataError(_TRUNCATED)
        return read_at(file, offset, length)

    def _as_chunk(self, values: Voxels, index: Index) -> Voxels:
        """Give a decoded segment all our axes. It has those of a page, less separate samples."""
        chunk = values[(np.newaxis,) * (len(self._grid) + 1)]
        if chunk.shape != self.chunks:  # at an edge, it may be cut to the image
            needed = shape_of(cell_box(index, self.chunks, self.shape))
            if chunk.ndim != self.ndim or np.less(chunk.shape, needed).any():
                raise CorruptDataError(f"A strip or tile has only the shape {values.shape}")
        return chunk

    def write_unit_parts(self, index: Index, parts: Sequence[Part]) -> None:
        page = self._page_at(index[:-_PAGE_AXES])
        segment = self._segment_number(index)
        with locked(lock_beside(page.path.resolve())):
            values = self.merged(cell_box(index, self.chunks, self.shape), parts)
            if not _has_room(page, segment, values.nbytes):
                raise DestinationError("The file has no room for this tile", self.location)
            data = self.padded(values).astype(self._stored_dtype).tobytes()
            with self._changing(page) as file:
                # A last strip is not padded.
                write_at(file, page.offsets[segment], data[: page.bytecounts[segment]])

    def occupied(self) -> Iterator[Box]:
        counts = self._segments_per_page
        sizes = []
        for grid_index, page in zip(np.ndindex(*self._grid), self._pages, strict=True):
            if page is not None and len(page.bytecounts) == math.prod(counts):
                largest = int(np.argmax(page.bytecounts))
                index = (*grid_index, *map(int, np.unravel_index(largest, counts)))
                sizes.append((index, page.bytecounts[largest]))
        return self.largest_first(sizes)


def _is_listed(page: Page, segment: int) -> bool:
    return segment < len(page.offsets) and segment < len(page.bytecounts)


def _has_room(page: Page, segment: int, nbytes: int) -> bool:
    if not _is_listed(page, segment):
        return False
    return page.offsets[segment] > 0 and page.bytecounts[segment] >= nbytes


class _Run(NamedTuple):
    """Bytes of a page that are read or written in one go.

    Attributes
    ----------
    page, offset
        The page, and where the bytes begin in its file.
    shape
        That of the voxels which the bytes hold.
    in_run, in_box
        Indices of the wanted voxels: among those of the run, and among those of the caller's box.
    """

    page: Page
    offset: int
    shape: Shape
    in_run: tuple[Any, ...]
    in_box: tuple[int | slice, ...]


class TiffRows(TiffPages):
    """A series whose pages are uncompressed, and each in one piece.

    Only the rows that are asked for are read, and they are not cached.
    """

    def _runs(self, box: Box, slack: int) -> Iterator[_Run]:
        """Cover `box` with runs. Rows of up to `slack` bytes are taken whole, wanted or not."""
        page_shape = self.shape[-_PAGE_AXES:]
        in_page = box[-_PAGE_AXES:]
        strides = [
            math.prod(page_shape[axis + 1 :]) * self.dtype.itemsize for axis in range(_PAGE_AXES)
        ]
        # A run goes along one axis, and takes all of the later ones. The last axis always serves.
        for axis in range(_PAGE_AXES):
            later_shape = page_shape[axis + 1 :]
            if strides[axis] <= slack or in_page[axis + 1 :] == whole_box(later_shape):
                break
        span = in_page[axis]
        in_run = (..., *in_page[axis + 1 :])
        longest = max(1, _RUN_BYTES // strides[axis])
        grid_axes = len(self._grid)
        earlier = box[: grid_axes + axis]
        for position in np.ndindex(*shape_of(earlier)):
            index = tuple(at + part.start for at, part in zip(position, earlier, strict=True))
            page = self._page_at(index[:grid_axes])
            base = page.offsets[0] + sum(map(operator.mul, index[grid_axes:], strides))
            for start in range(span.start, span.stop, longest):
                length = min(longest, span.stop - start)
                in_box = (*position, slice(start - span.start, start - span.start + length))
                offset = base + start * strides[axis]
                yield _Run(page, offset, (length, *later_shape), in_run, in_box)

    def _runs_by_page(self, box: Box, slack: int) -> Iterator[tuple[Page, list[_Run]]]:
        for page, runs in itertools.groupby(self._runs(box, slack), lambda run: run.page):
            yield page, list(runs)

    def read_tasks(self, box: Box, out: Voxels, cached: bool) -> list[Task]:
        return [
            partial(self._read, page, runs, out)
            for page, runs in self._runs_by_page(box, _SKIPPED_BYTES)
        ]

    def _read(self, page: Page, runs: list[_Run], out: Voxels) -> None:
        file_size = self._file_sizes[page.path]
        with self.reading(), self._opened(page) as file:
            for _, offset, shape, in_run, in_box in runs:
                nbytes = math.prod(shape) * self.dtype.itemsize
                if offset + nbytes > file_size:  # a damaged offset may be too large to seek to
                    raise CorruptDataError(_TRUNCATED)
                data = read_at(file, offset, nbytes)
                if len(data) < nbytes:
                    raise CorruptDataError(_TRUNCATED)
                out[in_box] = np.frombuffer(data, self._stored_dtype).reshape(shape)[in_run]
        self.verify()

    def write_tasks(self, pieces: Sequence[Piece]) -> list[Task]:
        return [partial(self._write, box, values) for _, box, values in pieces]

    def _write(self, box: Box, values: Voxels) -> None:
        with self.writing(box):
            for page, runs in self._runs_by_page(box, slack=0):
                with self._changing(page) as file:
                    for run in runs:
                        data = values[run.in_box].astype(self._stored_dtype).tobytes()
                        if run.offset + len(data) > self._file_sizes[page.path]:
                            raise CorruptDataError(_TRUNCATED, page.path)
                        write_at(file, run.offset, data)
