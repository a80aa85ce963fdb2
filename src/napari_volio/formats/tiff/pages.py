"""The voxels of a TIFF series: a grid of pages, each (samples, depth, rows, columns, samples)."""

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
from napari_volio.errors import ConflictError, CorruptDataError, FormatError
from napari_volio.storage.files import open_file, read_at, write_at
from napari_volio.storage.locations import Location
from napari_volio.storage.locks import lock_beside, locked
from napari_volio.storage.watching import Watch

_PAGE_AXES = 5
# Reading on to the next row is cheaper than seeking, up to about this many bytes a row.
_SKIPPED_BYTES = 2**13
_RUN_BYTES = 2**23


class Page(NamedTuple):
    path: Path
    keyframe_offset: int
    offsets: Sequence[int]
    bytecounts: Sequence[int]


class SeriesFile(NamedTuple):
    """The file that describes a series, a watch over it, and a way to open the series again."""

    path: Path
    watch: Watch
    reopen: Callable[[], Stored]


def open_pages(
    series: tifffile.TiffPageSeries, grid: Shape, file: SeriesFile, location: Location
) -> TiffPages:
    keyframe = series.keyframe
    if series.dataoffset and all(keyframe.databytecounts):
        # Covers ImageJ's large stacks too, which have a directory for the first plane only.
        starts = range(series.dataoffset, series.dataoffset + series.nbytes, keyframe.nbytes)
        runs = [Page(file.path, 0, (start,), ()) for start in starts]
        return TiffRows(location, file, grid, keyframe, runs)
    pages: list[Page | None] = []
    for page in series:
        if page is None or page.keyframe is None:
            pages.append(None)
        else:
            path = Path(page.parent.filehandle.path)
            pages.append(Page(path, page.keyframe.offset, page.dataoffsets, page.databytecounts))
    plain = keyframe.is_final and all(page and _is_one_run(page, keyframe.nbytes) for page in pages)
    return (TiffRows if plain else TiffSegments)(location, file, grid, keyframe, pages)


def _is_one_run(page: Page, nbytes: int) -> bool:
    if not (page.offsets and page.offsets[0]):
        return False
    starts = itertools.accumulate(page.bytecounts[:-1], initial=page.offsets[0])
    return sum(page.bytecounts) == nbytes and tuple(starts) == tuple(page.offsets)


class TiffPages(Stored):
    def __init__(
        self,
        location: Location,
        file: SeriesFile,
        grid: Shape,
        keyframe: tifffile.TiffPage,
        pages: Sequence[Page | None],
    ):
        chunks = (*[1] * len(grid), *self.page_chunks(keyframe))
        if keyframe.dtype is None:
            raise FormatError(f"{location} has samples of a type that cannot be read")
        shape = (*grid, *keyframe.shaped)
        self.sizes = {path: path.stat().st_size for path in {page.path for page in pages if page}}
        disk_paths = sorted({path.resolve() for path in (file.path, *self.sizes)})
        super().__init__(location, shape, keyframe.dtype, chunks, 0, disk_paths, file.watch)
        if len(pages) != math.prod(grid):
            raise CorruptDataError(f"{location} has {len(pages)} pages, but its shape needs {grid}")
        self.file, self.grid, self.pages = file, grid, pages
        self.edition = file.path.stat().st_ino
        self.stored_dtype = self.dtype.newbyteorder(keyframe.parent.byteorder)
        self.encoding = (keyframe.compression, keyframe.predictor, keyframe.fillorder)
        if self.encoding != (1, 1, 1) or keyframe.bitspersample != 8 * self.dtype.itemsize:
            self.why_read_only = (
                f"{location} is a compressed TIFF, which cannot be written in place"
            )

    @property
    def layout(self) -> object:
        return self.shape, self.chunks, self.stored_dtype, self.encoding, self.pages, self.sizes

    def reopen(self) -> Stored:
        return self.file.reopen()

    def files_under(self, box: Box) -> set[Path]:
        indices = itertools.product(*(range(s.start, s.stop) for s in box[: len(self.grid)]))
        return {path.resolve() for path in {self.page(index).path for index in indices}}

    @contextmanager
    def changing(self, page: Page) -> Iterator[io.FileIO]:
        """The file of `page`, open for writing, if this is still the dataset that was opened."""
        with self.opened(page, "r+") as file:
            self.verify()  # after opening, so that a file which replaces it is not the one written
            yield file
        self.accept_own_write(self.file.path)

    @staticmethod
    def page_chunks(keyframe: tifffile.TiffPage) -> Shape:
        raise NotImplementedError

    def page(self, index: Index) -> Page:
        number = int(np.ravel_multi_index(index, self.grid)) if index else 0
        page = self.pages[number]
        if page is None:
            raise CorruptDataError(f"{self.location}: plane {number} is missing from the file(s)")
        return page

    @contextmanager
    def opened(self, page: Page, mode: str = "r") -> Iterator[io.FileIO]:
        with open_file(page.path, mode) as file:
            if os.fstat(file.fileno()).st_size != self.sizes[page.path]:
                raise ConflictError(f"{page.path} has changed since it was opened; open it again")
            yield file


@functools.lru_cache(maxsize=256)
def _decoder(path: Path, keyframe_offset: int, _opened_as: int) -> Any:
    with tifffile.TiffFile(path) as tiff:
        tiff.filehandle.seek(keyframe_offset)
        keyframe = tifffile.TiffPage(tiff, index=0)
        return partial(
            keyframe.decode, jpegtables=keyframe.jpegtables, jpegheader=keyframe.jpegheader
        )


class TiffSegments(TiffPages):
    """Strips or tiles, decoded by tifffile."""

    @staticmethod
    def page_chunks(keyframe: tifffile.TiffPage) -> Shape:
        _, _, rows, columns, samples = keyframe.shaped
        if keyframe.is_tiled:
            return (1, keyframe.tiledepth, keyframe.tilelength, keyframe.tilewidth, samples)
        return (1, 1, min(keyframe.rowsperstrip or rows, rows), columns, samples)

    def _segment(self, index: Index) -> int:
        counts = ceil_divide(self.shape[-_PAGE_AXES:], self.chunks[-_PAGE_AXES:])
        return int(np.ravel_multi_index(index[-_PAGE_AXES:], counts))

    def load(self, indices: Sequence[Index]) -> Iterator[Voxels | None]:
        for page_index, group in itertools.groupby(indices, lambda index: index[:-_PAGE_AXES]):
            page = self.page(page_index)
            with self.opened(page) as file:
                decode = _decoder(page.path, page.keyframe_offset, self._owner)
                for segment in map(self._segment, group):
                    offset, length = page.offsets[segment], page.bytecounts[segment]
                    if not offset and not length:
                        yield None  # a sparse file
                        continue
                    if not offset or not length:
                        raise ValueError(f"strip or tile {segment} has no offset or no length")
                    if offset + length > self.sizes[page.path]:
                        raise ValueError("the file is truncated")
                    values = decode(read_at(file, offset, length), segment)[0]
                    yield values[(None,) * (len(self.grid) + 1)]

    def write_unit_parts(self, index: Index, parts: Sequence[Part]) -> None:
        page, segment = self.page(index[:-_PAGE_AXES]), self._segment(index)
        with locked(lock_beside(page.path.resolve())):
            values = self.merged(cell_box(index, self.chunks, self.shape), parts)
            if not page.offsets[segment] or page.bytecounts[segment] < values.nbytes:
                raise OSError("the file has no room for this tile")
            data = self.padded(values).astype(self.stored_dtype).tobytes()
            with self.changing(page) as file:
                # A last strip is not padded.
                write_at(file, page.offsets[segment], data[: page.bytecounts[segment]])

    def occupied(self) -> Iterator[Box]:
        counts = ceil_divide(self.shape[-_PAGE_AXES:], self.chunks[-_PAGE_AXES:])
        sizes = []
        for page_index, page in zip(np.ndindex(*self.grid), self.pages, strict=True):
            if page and len(page.bytecounts) == math.prod(counts):
                segment = int(np.argmax(page.bytecounts))
                index = (*page_index, *map(int, np.unravel_index(segment, counts)))
                sizes.append((index, page.bytecounts[segment]))
        return self.largest_first(sizes)


class TiffRows(TiffPages):
    """Uncompressed pages in one piece each. Only the rows asked for are read, and not cached."""

    @staticmethod
    def page_chunks(keyframe: tifffile.TiffPage) -> Shape:
        return clip_shape((1, 1, 256, 4096, keyframe.shaped[-1]), keyframe.shaped)

    def _runs(self, box: Box, slack: int) -> Iterator[tuple[Page, int, Shape, Any, Any]]:
        """Runs of bytes: page, offset, the run's shape, and the wanted part in run and box."""
        page_shape, inner = self.shape[-_PAGE_AXES:], box[-_PAGE_AXES:]
        strides = [math.prod(page_shape[axis + 1 :]) * self.dtype.itemsize for axis in range(5)]
        split = next(
            axis
            for axis in range(_PAGE_AXES)
            if strides[axis] <= slack or inner[axis + 1 :] == whole_box(page_shape[axis + 1 :])
        )
        leading, span = box[: len(self.grid) + split], inner[split]
        step = max(1, _RUN_BYTES // strides[split])
        for local in np.ndindex(*shape_of(leading)):
            index = tuple(at + part.start for at, part in zip(local, leading, strict=True))
            page = self.page(index[: len(self.grid)])
            base = page.offsets[0] + sum(map(operator.mul, index[len(self.grid) :], strides))
            for start in range(span.start, span.stop, step):
                count = min(step, span.stop - start)
                in_box = (*local, slice(start - span.start, start - span.start + count))
                shape, in_run = (count, *page_shape[split + 1 :]), (..., *inner[split + 1 :])
                yield page, base + start * strides[split], shape, in_run, in_box

    def _grouped(self, box: Box, slack: int) -> Iterator[tuple[Page, list[Any]]]:
        for page, runs in itertools.groupby(self._runs(box, slack), lambda run: run[0]):
            yield page, [run[1:] for run in runs]

    def read_tasks(self, box: Box, out: Voxels, cached: bool) -> list[Task]:
        return [partial(self._read, *group, out) for group in self._grouped(box, _SKIPPED_BYTES)]

    def prefetch_tasks(self, box: Box) -> list[Task]:
        return []

    def _read(self, page: Page, runs: list[Any], out: Voxels) -> None:
        with self.reading(), self.opened(page) as file:
            for offset, shape, in_run, in_box in runs:
                data = read_at(file, offset, math.prod(shape) * self.dtype.itemsize)
                if len(data) < math.prod(shape) * self.dtype.itemsize:
                    raise ValueError("the file is truncated")
                out[in_box] = np.frombuffer(data, self.stored_dtype).reshape(shape)[in_run]
        self.verify()

    def write_tasks(self, pieces: Sequence[Piece]) -> list[Task]:
        return [partial(self._write, box, values) for _, box, values in pieces]

    def _write(self, box: Box, values: Voxels) -> None:
        with self.writing(box):
            for page, runs in self._grouped(box, 0):
                with self.changing(page) as file:
                    for offset, _, _, in_box in runs:
                        data = values[in_box].astype(self.stored_dtype).tobytes()
                        if offset + len(data) > self.sizes[page.path]:
                            raise CorruptDataError(f"{page.path} is truncated")
                        write_at(file, offset, data)
