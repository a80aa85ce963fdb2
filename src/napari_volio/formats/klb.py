"""KLB, the Keller lab's block format.

A file is a header of 319 bytes, a table of where each block ends, and then the blocks. Each block
is compressed by itself. Blocks are numbered with x changing fastest, as are the voxels within one,
and the blocks at the volume's edge are cut short. These facts are from `klb_imageHeader.cpp` and
`klb_imageIO.cpp` in github.com/JaneliaSciComp/keller-lab-block-filetype.

This module is a whole format, and a good one to copy for your own. A format needs:

- a row in `registry.FORMATS`, which here names the functions `recognises` and `open_file`;
- a function that opens a file as a `Node`, with a `Header` for its axes and voxel size;
- a subclass of `Stored` that decodes chunks. Slicing, caching and threads come with that class.
"""

import io
import math
import os
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from napari_volio import limits
from napari_volio.arrays.boxes import Box, Index, Shape, ceil_divide, cell_box, clip_shape, shape_of
from napari_volio.arrays.headers import Header
from napari_volio.arrays.node import Node
from napari_volio.arrays.sources.base import Voxels
from napari_volio.arrays.sources.checks import checked_shape
from napari_volio.arrays.sources.stored import Stored
from napari_volio.arrays.sources.views import with_axes
from napari_volio.errors import CorruptDataError, LimitError, MetadataError, reading_from
from napari_volio.formats.codecs import damaged, decompress, voxels_from_bytes
from napari_volio.formats.registry import first_bytes
from napari_volio.formats.writing import Codec
from napari_volio.geometry.axes import PHYSICAL, SPATIAL
from napari_volio.storage import files
from napari_volio.storage.locations import Location
from napari_volio.storage.watching import Watch, stamp

# The header has no padding. Its numbers are in the byte order of the machine that wrote it, which
# is little-endian in every file known. Its lists are in the order x, y, z, c, t.
_HEADER_FIELDS = np.dtype(
    [
        ("version", "u1"),
        ("size", "<u4", 5),
        ("pixel_size", "<f4", 5),  # in micrometres, and in seconds for t
        ("data_type", "u1"),  # a position in _DATA_TYPES
        ("compression", "u1"),  # a position in _CODECS
        ("metadata", "V256"),  # free text, often with garbage after its first zero byte
        ("block_size", "<u4", 5),
    ]
)
_HEADER_BYTES = _HEADER_FIELDS.itemsize
_VERSION = 2  # the version byte has had no other value
_DATA_TYPES = ("<u1", "<u2", "<u4", "<u8", "<i1", "<i2", "<i4", "<i8", "<f4", "<f8")
_CODECS = (None, {"id": "bz2"}, {"id": "zlib"})
_AXES = ("t", "c", "z", "y", "x")  # the header's order reversed, so that the slowest comes first

# The table has a uint64 for each block: where it ends, counted from the end of the table.
_ENTRY_BYTES = 8
_TWO_ENTRIES = struct.Struct("<QQ")

# `occupied` looks at the first so many blocks, and offers the largest few of them.
_SAMPLED_BLOCKS = 2**16
_OFFERED_BLOCKS = 256


def recognises(path: Path) -> bool:
    """Tell whether a file is KLB.

    The format has no magic number. So unless the suffix says so, the whole header must make sense.

    Parameters
    ----------
    path
        A file that no other format has claimed.

    Returns
    -------
    bool
        Whether to open it with `open_file`.
    """
    if path.suffix.lower() == ".klb":
        return True
    if not first_bytes(path).startswith(bytes([_VERSION])):
        return False
    try:
        _KlbBlocks(Location.of(path))
    except (CorruptDataError, LimitError, MetadataError):
        return False
    return True


def open_file(location: Location) -> Node:
    """Open a KLB file, without reading any of its voxels.

    Parameters
    ----------
    location
        A local file.

    Returns
    -------
    Node
        An array, without those of the axes t, c and z that the file does not use.

    Raises
    ------
    CorruptDataError
        If the file is truncated.
    MetadataError
        If its header makes no sense.
    LimitError
        If it has too many blocks, or too large ones.
    """
    blocks = _KlbBlocks(location)
    axes = _used_axes(blocks.shape)
    node = Node(
        location,
        header=_calibration(axes, blocks.header.pixel_size),
        open_source=partial(with_axes, blocks, _AXES, axes),
    )
    node.watch = blocks.identity.watch  # the calibration changes when the file does
    return node


def _used_axes(shape: Shape) -> tuple[str, ...]:
    """Leave out the axes of length 1, except y and x, and z in a time series."""
    used = {axis for axis, size in zip(_AXES, shape, strict=True) if size > 1}
    used |= {"y", "x"}
    if "t" in used:
        used.add("z")
    return tuple(axis for axis in _AXES if axis in used)


def _calibration(axes: tuple[str, ...], pixel_size: dict[str, float]) -> Header:
    """State the voxel size. KLB's default is 1, so a size of 1 is taken to have no unit."""
    units = {}
    if pixel_size["t"] != 1:
        units["t"] = "s"
    if any(pixel_size[axis] != 1 for axis in SPATIAL):
        units |= dict.fromkeys(SPATIAL, "um")
    if not units:
        return Header(name="KLB", axes=axes)
    voxel_size = {axis: pixel_size[axis] for axis in PHYSICAL}
    return Header(name="KLB", axes=axes, voxel_size=voxel_size, units=units)


@dataclass(frozen=True)
class _KlbHeader:
    """What the header says, checked, and with its axes in the order of `_AXES`."""

    shape: Shape
    block_shape: Shape
    pixel_size: dict[str, float]
    stored_dtype: np.dtype[np.generic]
    codec: Codec | None


def _parse_header(data: bytes, location: Location) -> _KlbHeader:
    """Check every field that is used, so that a bad file gives an error that says what is wrong."""
    if len(data) < _HEADER_BYTES:
        raise CorruptDataError("The file is truncated within its KLB header", location)
    fields = np.frombuffer(data, _HEADER_FIELDS)[0]
    if fields["data_type"] >= len(_DATA_TYPES):
        raise MetadataError(f"The KLB data type {fields['data_type']} is unknown", location)
    if fields["compression"] >= len(_CODECS):
        raise MetadataError(f"The KLB compression {fields['compression']} is unknown", location)
    shape = fields["size"][::-1].tolist()
    block_shape = fields["block_size"][::-1].tolist()
    # By way of text, the float32 that is nearest to 0.1 becomes 0.1 and not 0.10000000149.
    pixel_size = [float(str(size)) for size in fields["pixel_size"][::-1]]
    return _KlbHeader(
        shape=checked_shape(shape, "the size", location, minimum=1),
        block_shape=checked_shape(block_shape, "the block size", location, minimum=1),
        pixel_size=dict(zip(_AXES, pixel_size, strict=True)),
        stored_dtype=np.dtype(_DATA_TYPES[fields["data_type"]]),
        codec=_CODECS[fields["compression"]],
    )


class _KlbBlocks(Stored):
    """The voxels of a KLB file, with all five axes. Each block is one chunk.

    Like every `Stored`, it keeps no file open between reads. So it can be pickled, and several
    threads can read at once.
    """

    def __init__(self, location: Location):
        self.path = location.path
        # The file is stamped before it is read, so that a change in between is noticed later.
        written = stamp(self.path)
        self.edition = written
        with files.open_file(self.path) as file:
            self.header_bytes = files.read_at(file, 0, _HEADER_BYTES)
            self.header = _parse_header(self.header_bytes, location)
            super().__init__(
                location,
                shape=self.header.shape,
                dtype=self.header.stored_dtype,
                chunks=clip_shape(self.header.block_shape, self.header.shape),
                fill_value=0,
                disk_paths=[self.path.resolve()],
                watch=Watch.of_stamp(self.path, written),
            )
            self.grid = ceil_divide(self.shape, self.chunks)
            self.block_count = math.prod(self.grid)
            self.table_end = _HEADER_BYTES + _ENTRY_BYTES * self.block_count
            with reading_from(location):
                self._check_table(file)
        self.why_read_only = "A KLB file cannot be written"

    def _check_table(self, file: io.FileIO) -> None:
        """Refuse a truncated file at once, and not only when its last block is looked at."""
        if self.block_count > limits.KLB_BLOCKS:
            raise LimitError(f"The file claims {self.block_count} blocks, over the limit of 2^27")
        _, end = self._extent(file, self.block_count - 1)
        if end > os.fstat(file.fileno()).st_size:
            raise CorruptDataError("The file is truncated before the end of its KLB blocks")

    @property
    def layout(self) -> object:
        # The table is read afresh for each block, so only another header makes this one useless.
        return self.header_bytes

    def reopen(self) -> Stored:
        return _KlbBlocks(self.location)

    def load(self, indices: Sequence[Index]) -> Iterator[Voxels]:
        # Errors need not name the block or the file here, since the caller adds both.
        with files.open_file(self.path) as file:
            file_size = os.fstat(file.fileno()).st_size
            for index in indices:
                data = self._read_block(file, file_size, index)
                shape = shape_of(cell_box(index, self.chunks, self.shape))
                plain = decompress(self.header.codec, data, math.prod(shape) * self.dtype.itemsize)
                yield voxels_from_bytes(plain, self.header.stored_dtype, shape)

    def _read_block(self, file: io.FileIO, file_size: int, index: Index) -> bytes:
        start, end = self._extent(file, int(np.ravel_multi_index(index, self.grid)))
        longest = 2 * self.chunk_bytes + 1024  # compression never enlarges a block by this much
        if not 0 < end - start <= longest:
            raise damaged("the table of blocks is out of order")
        if end > file_size:
            raise damaged("its block ends past the end of the file")
        return files.read_at(file, start, end - start)

    def _extent(self, file: io.FileIO, number: int) -> tuple[int, int]:
        """Find the bytes of the file at which a block starts and ends."""
        # A block starts where the one before it ends, so one read gets both entries.
        previous_entry = _HEADER_BYTES + _ENTRY_BYTES * (number - 1)
        entries = files.read_at(file, previous_entry, _TWO_ENTRIES.size)
        if len(entries) < _TWO_ENTRIES.size:
            raise CorruptDataError("The file is truncated within its table of KLB blocks")
        start, end = _TWO_ENTRIES.unpack(entries)
        if number == 0:  # what comes before the first entry is the end of the header
            start = 0
        return self.table_end + start, self.table_end + end

    def occupied(self) -> Iterator[Box]:
        # A format can do without this method. It helps to find voxels for the contrast limits.
        count = min(self.block_count, _SAMPLED_BLOCKS)
        span = slice(_HEADER_BYTES, _HEADER_BYTES + _ENTRY_BYTES * count)
        table = files.read_range(self.path, span)
        ends = np.frombuffer(table, "<i8", len(table) // _ENTRY_BYTES)
        sizes = np.diff(ends, prepend=0)
        largest = []
        for number in np.argsort(sizes)[-_OFFERED_BLOCKS:]:
            index = tuple(map(int, np.unravel_index(number, self.grid)))
            largest.append((index, int(sizes[number])))
        return self.largest_first(largest)
