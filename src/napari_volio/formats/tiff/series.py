"""Opening a TIFF with tifffile, and taking plain, checked values from it.

tifffile parses a directory only when one of its properties is asked for, and raises any kind of
exception if that is damaged. It also passes on whatever a tag holds, such as text in place of a
size. So its properties are read in blocks of `decoding_directories`, and checked before use.
"""

from __future__ import annotations

import io
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile
from tifffile import COMPRESSION, FILLORDER, PHOTOMETRIC, PREDICTOR, RESUNIT

from napari_volio.arrays.boxes import Shape
from napari_volio.arrays.headers import TiffHeader
from napari_volio.errors import FormatError, MetadataError, VolioError, decoding
from napari_volio.formats.registry import TIFF
from napari_volio.storage.files import open_file


def decoding_directories(
    raises: type[VolioError] = MetadataError,
) -> AbstractContextManager[None]:
    """Guard calls into tifffile that read directories, tags or descriptions.

    Parameters
    ----------
    raises
        The class of the error that takes the place of tifffile's.

    Returns
    -------
    A context manager, whose block must hold nothing but calls into tifffile.
    """
    return decoding("The TIFF's directories cannot be read", raises=raises)


@contextmanager
def open_tiff(
    path: Path, raises: type[VolioError] = MetadataError, **options: Any
) -> Iterator[tifffile.TiffFile]:
    """Open a file through `storage`, and hand it to tifffile.

    Parameters
    ----------
    path
        The TIFF file.
    raises
        The class of the error if its header or first directory cannot be read.
    **options
        For `tifffile.TiffFile`.

    Yields
    ------
    tifffile.TiffFile
        It is closed at the end of the block.
    """
    # tifffile looks for the other files of a set beside the stream's name, which must be text.
    # That is beside the file itself, and not beside a link to it.
    with io.BufferedReader(open_file(os.path.realpath(path))) as stream:
        with decoding_directories(raises):
            tiff = tifffile.TiffFile(stream, **options)
        with tiff:
            yield tiff


class Page(NamedTuple):
    """Where the voxels of one page are. A segment is a strip or a tile.

    Attributes
    ----------
    path
        The file. In a set of OME files, that differs from page to page.
    keyframe_offset
        Where the directory is that says how to decode the segments.
    offsets, bytecounts
        The position and length of each segment. They are empty if their tag is unusable.
    """

    path: Path
    keyframe_offset: int
    offsets: Sequence[int]
    bytecounts: Sequence[int]


class Encoding(NamedTuple):
    """The codes in the tags Compression, Predictor and FillOrder. An unusable one is None."""

    compression: int | None
    predictor: int | None
    fill_order: int | None


NOT_ENCODED = Encoding(COMPRESSION.NONE, PREDICTOR.NONE, FILLORDER.MSB2LSB)


@dataclass(frozen=True, kw_only=True)
class PageLayout:
    """How each page of a series is stored.

    Attributes
    ----------
    shape
        Always five lengths: separate samples, depth, rows, columns and interleaved samples.
    stated_shape, stated_axes
        The same without the axes that a page does not use, and tifffile's letters for those left.
    segment_shape
        The five lengths of a strip or tile.
    dtype
        The type of a sample, in the file's byte order.
    bits_per_sample
        None if the samples of a pixel differ in this.
    encoding
        What has been done to the samples' bytes.
    is_raw
        Whether the first page lies in one piece, and needs no decoding.
    """

    shape: Shape
    stated_shape: Shape
    stated_axes: str
    segment_shape: Shape
    dtype: np.dtype[Any]
    bits_per_sample: int | None
    encoding: Encoding
    is_raw: bool

    @property
    def nbytes(self) -> int:
        """The size of one page's voxels."""
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True, kw_only=True)
class Series:
    """A stack of like pages, or one level of a pyramid of them.

    Attributes
    ----------
    shape, axes
        As the file states them, with tifffile's letters for the axes.
    layout
        How each page is stored.
    pages
        In order, with None for one that is missing.
    is_one_run
        Whether the pages follow one another as raw bytes. Each has then one offset and no length.
    """

    shape: Shape
    axes: str
    layout: PageLayout
    pages: list[Page | None]
    is_one_run: bool


def read_series(series: tifffile.TiffPageSeries, path: Path) -> Series:
    """Take all that is needed to find the voxels of a series.

    Parameters
    ----------
    series
        A series or level of an open TIFF.
    path
        That file.

    Returns
    -------
    Series
        It holds no object of tifffile's.

    Raises
    ------
    MetadataError
        If a directory cannot be read, or a size is no whole number.
    FormatError
        If the samples have a type that numpy lacks.
    """
    with decoding_directories():
        keyframe = series.keyframe
        shape = series.shape
        axes = "".join(series.axes)
        start = series.dataoffset
        nbytes = series.nbytes
        bytecounts = keyframe.databytecounts
    shape = checked_sizes(shape)
    layout = _read_layout(keyframe)
    start = _whole_number(start)
    pages: list[Page | None]
    if start and all(whole_numbers(bytecounts)):
        # This covers ImageJ's large stacks too, which have a directory for the first plane only.
        if not layout.nbytes:
            raise MetadataError("The pages have no pixels")
        starts = range(start, start + nbytes, layout.nbytes)
        pages = [Page(path, 0, (offset,), ()) for offset in starts]
        return Series(shape=shape, axes=axes, layout=layout, pages=pages, is_one_run=True)
    pages = _read_pages(series)
    return Series(shape=shape, axes=axes, layout=layout, pages=pages, is_one_run=False)


def _read_layout(keyframe: tifffile.TiffPage) -> PageLayout:
    """Read the one page whose tags stand for those of all pages in its series."""
    with decoding_directories():
        lengths = keyframe.shaped
        stated_shape = keyframe.shape
        stated_axes = keyframe.axes
        is_tiled = keyframe.is_tiled
        tile_shape = (keyframe.tiledepth, keyframe.tilelength, keyframe.tilewidth)
        rows_per_strip = keyframe.rowsperstrip
        dtype = keyframe.dtype
        byte_order = keyframe.parent.byteorder
        bits_per_sample = keyframe.bitspersample
        codes = (keyframe.compression, keyframe.predictor, keyframe.fillorder)
        is_raw = bool(keyframe.is_final)
    if dtype is None:
        raise FormatError("The samples are of a type that cannot be read")
    shape = checked_sizes(lengths)
    _, _, rows, columns, samples = shape
    if is_tiled:
        segment_shape = (1, *tile_shape, samples)
    else:
        segment_shape = (1, 1, min(_whole_number(rows_per_strip) or rows, rows), columns, samples)
    return PageLayout(
        shape=shape,
        stated_shape=checked_sizes(stated_shape),
        stated_axes=stated_axes,
        segment_shape=segment_shape,
        dtype=dtype.newbyteorder(byte_order),
        bits_per_sample=_whole_number(bits_per_sample),
        encoding=Encoding(*map(_whole_number, codes)),
        is_raw=is_raw,
    )


def _read_pages(series: tifffile.TiffPageSeries) -> list[Page | None]:
    with decoding_directories():
        stated_pages = list(series)  # this parses them all, so what follows is mere look-ups
    paths: dict[str, Path] = {}  # making a Path for each of many pages would be slow
    pages: list[Page | None] = []
    for page in stated_pages:
        if page is None or page.keyframe is None:
            pages.append(None)
            continue
        name = page.parent.filehandle.path
        if name not in paths:
            paths[name] = Path(name)
        offsets = whole_numbers(page.dataoffsets)
        bytecounts = whole_numbers(page.databytecounts)
        pages.append(Page(paths[name], page.keyframe.offset, offsets, bytecounts))
    return pages


def read_header(series: tifffile.TiffPageSeries) -> TiffHeader:
    """Read what the tags say about a series' colours and pixel size.

    Parameters
    ----------
    series
        A series of an open TIFF.

    Returns
    -------
    TiffHeader
        Without axes or descriptions. A resolution or unit that is unusable counts as not stated.
    """
    with decoding_directories():
        page = series.keyframe
        photometric = page.photometric
        samples = page.samplesperpixel
        y_resolution = page.tags.valueof("YResolution")
        x_resolution = page.tags.valueof("XResolution")
        unit = page.tags.valueof("ResolutionUnit", RESUNIT.INCH)  # the standard's default
    is_colour = _whole_number(photometric) in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
    return TiffHeader(
        name=TIFF.name,
        is_rgb=is_colour and _whole_number(samples) in (3, 4),  # the fourth is alpha
        resolution=(_ratio(y_resolution), _ratio(x_resolution)),
        resolution_unit=_unit_code(unit),
    )


def _ratio(value: Any) -> tuple[int, int] | None:
    """Take the first numerator and denominator from a tag that should hold just those."""
    if not isinstance(value, tuple) or len(value) < 2:
        return None
    if not all(isinstance(number, int | float) and math.isfinite(number) for number in value[:2]):
        return None
    return value[0], value[1]


def _unit_code(value: Any) -> int:
    try:
        return int(value)
    except (TypeError, ValueError, OverflowError):
        return int(RESUNIT.NONE)


def _whole_number(value: Any) -> int | None:
    return int(value) if isinstance(value, int | np.integer) else None


def whole_numbers(values: Any) -> tuple[int, ...]:
    """Take the value of a tag that should list offsets or lengths.

    Parameters
    ----------
    values
        As tifffile gives it.

    Returns
    -------
    tuple of int
        Empty if the tag holds anything else.
    """
    if not isinstance(values, tuple | list | bytes | np.ndarray) or len(values) == 0:
        return ()
    # All values of a tag have one type, and there may be millions, so the first stands for all.
    return tuple(values) if isinstance(values[0], int | np.integer) else ()


def checked_sizes(values: Sequence[Any]) -> Shape:
    """Make sure that the lengths of some axes are whole numbers.

    Parameters
    ----------
    values
        As tifffile gives them.

    Returns
    -------
    tuple of int
        The same lengths.

    Raises
    ------
    MetadataError
        If one is negative, or no whole number.
    """
    if not all(isinstance(size, int | np.integer) and size >= 0 for size in values):
        raise MetadataError(f"The image's size {values!r:.80} is not a list of whole numbers")
    return tuple(map(int, values))
