"""The voxels of a TIFF series: a grid of pages, each (samples, depth, rows, columns, samples)."""

from __future__ import annotations

import functools
import itertools
import math
import operator
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import tifffile

from napari_volio.arrays.boxes import (
    Box,
    Index,
    Shape,
    ceil_divide,
    clip,
    shape_of,
    start_of,
    whole,
)
from napari_volio.arrays.chunked import Chunked
from napari_volio.arrays.source import Voxels
from napari_volio.arrays.threads import Task
from napari_volio.errors import ConflictError, CorruptDataError, FormatError

_PAGE_AXES = 5
# Reading on to the next row is cheaper than seeking, up to about this many bytes a row.
_SKIPPED_BYTES = 2**13
_RUN_BYTES = 2**23


class Page(NamedTuple):
    path: Path
    keyframe_offset: int
    offsets: Sequence[int]
    bytecounts: Sequence[int]


def open_pages(series: tifffile.TiffPageSeries, grid: Shape, path: Path, label: str) -> TiffPages:
    keyframe = series.keyframe
    if series.dataoffset is not None:
        # Covers ImageJ's large stacks too, which have a directory for the first plane only.
        starts = range(series.dataoffset, series.dataoffset + series.nbytes, keyframe.nbytes)
        return TiffRows(label, path, grid, keyframe, [Page(path, 0, (at,), ()) for at in starts])
    pages: list[Page | None] = []
    for page in series:
        if page is None or page.keyframe is None:
            pages.append(None)
        else:
            file = Path(page.parent.filehandle.path)
            pages.append(Page(file, page.keyframe.offset, page.dataoffsets, page.databytecounts))
    plain = keyframe.is_final and all(page and _is_one_run(page, keyframe.nbytes) for page in pages)
    return (TiffRows if plain else TiffSegments)(label, path, grid, keyframe, pages)


def _is_one_run(page: Page, nbytes: int) -> bool:
    starts = itertools.accumulate(page.bytecounts[:-1], initial=page.offsets[0])
    return sum(page.bytecounts) == nbytes and tuple(starts) == tuple(page.offsets)


class TiffPages(Chunked):
    def __init__(
        self,
        label: str,
        path: Path,
        grid: Shape,
        keyframe: tifffile.TiffPage,
        pages: Sequence[Page | None],
    ):
        chunks = (*[1] * len(grid), *self.page_chunks(keyframe))
        if keyframe.dtype is None:
            raise FormatError(f"{label} has samples of a type that cannot be read")
        shape = (*grid, *keyframe.shaped)
        super().__init__(label, shape, keyframe.dtype, chunks, 0, path.resolve())
        if len(pages) != math.prod(grid):
            raise CorruptDataError(f"{label} has {len(pages)} pages, but its shape needs {grid}")
        self.grid, self.pages = grid, pages
        self.stored_dtype = self.dtype.newbyteorder(keyframe.parent.byteorder)
        self.sizes = {file: file.stat().st_size for file in {page.path for page in pages if page}}
        self.is_plain = keyframe.compression == keyframe.predictor == keyframe.fillorder == 1
        if not self.is_plain or keyframe.bitspersample != 8 * self.dtype.itemsize:
            self.why_read_only = f"{label} is a compressed TIFF, which cannot be written in place"

    @staticmethod
    def page_chunks(keyframe: tifffile.TiffPage) -> Shape:
        raise NotImplementedError

    def page(self, index: Index) -> Page:
        number = int(np.ravel_multi_index(index, self.grid)) if index else 0
        page = self.pages[number]
        if page is None:
            raise CorruptDataError(f"{self.label}: plane {number} is missing from the file(s)")
        return page

    @contextmanager
    def opened(self, page: Page, mode: str = "rb") -> Iterator[BinaryIO]:
        with open(page.path, mode) as file:
            if os.fstat(file.fileno()).st_size != self.sizes[page.path]:
                raise ConflictError(f"{page.path} has changed since it was opened; open it again")
            yield file  # type: ignore[misc]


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
                    if not page.offsets[segment] or not page.bytecounts[segment]:
                        yield None  # a sparse file
                        continue
                    if page.offsets[segment] + page.bytecounts[segment] > self.sizes[page.path]:
                        raise ValueError("the file is truncated")
                    file.seek(page.offsets[segment])
                    values = decode(file.read(page.bytecounts[segment]), segment)[0]
                    yield values[(None,) * (len(self.grid) + 1)]

    def store(self, box: Box, values: Voxels) -> None:
        index = tuple(at // size for at, size in zip(start_of(box), self.chunks, strict=True))
        page, segment = self.page(index[:-_PAGE_AXES]), self._segment(index)
        if page.bytecounts[segment] < values.nbytes:
            raise OSError("the file has no room for this tile")
        data = self.padded(values).astype(self.stored_dtype).tobytes()
        with self.opened(page, "r+b") as file:
            file.seek(page.offsets[segment])
            file.write(data[: page.bytecounts[segment]])  # a last strip is not padded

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
        return clip((1, 1, 256, 4096, keyframe.shaped[-1]), keyframe.shaped)

    def _runs(self, box: Box, slack: int) -> Iterator[tuple[Page, int, Shape, Any, Any]]:
        """Runs of bytes: page, offset, the run's shape, and the wanted part in run and box."""
        page_shape, inner = self.shape[-_PAGE_AXES:], box[-_PAGE_AXES:]
        strides = [math.prod(page_shape[axis + 1 :]) * self.dtype.itemsize for axis in range(5)]
        split = next(
            axis
            for axis in range(_PAGE_AXES)
            if strides[axis] <= slack or inner[axis + 1 :] == whole(page_shape[axis + 1 :])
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
                file.seek(offset)
                data = file.read(math.prod(shape) * self.dtype.itemsize)
                if len(data) < math.prod(shape) * self.dtype.itemsize:
                    raise ValueError("the file is truncated")
                out[in_box] = np.frombuffer(data, self.stored_dtype).reshape(shape)[in_run]

    def write_tasks(self, box: Box, values: Voxels) -> list[Task]:
        return [partial(self._write, box, *group, values) for group in self._grouped(box, 0)]

    def _write(self, box: Box, page: Page, runs: list[Any], values: Voxels) -> None:
        with self.writing(box), self.opened(page, "r+b") as file:
            for offset, _, _, in_box in runs:
                file.seek(offset)
                file.write(values[in_box].astype(self.stored_dtype).tobytes())
