"""KLB, the Keller lab's block format: a 319-byte header, a table of block ends, the blocks."""

import io
import math
import struct
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from napari_volio import limits
from napari_volio.arrays.boxes import Box, Index, ceil_divide, cell_box, clip_shape, shape_of
from napari_volio.arrays.headers import Header
from napari_volio.arrays.node import Node
from napari_volio.arrays.sources.base import Voxels
from napari_volio.arrays.sources.chunked import checked_shape
from napari_volio.arrays.sources.stored import Stored
from napari_volio.arrays.sources.views import with_axes
from napari_volio.errors import CorruptDataError, LimitError, MetadataError
from napari_volio.formats.codecs import decompress
from napari_volio.formats.registry import first_bytes
from napari_volio.geometry.axes import PHYSICAL, SPATIAL
from napari_volio.storage import files
from napari_volio.storage.locations import Location
from napari_volio.storage.watching import Watch, stamp

_HEADER = struct.Struct("<B5I5fBB256s5I")
_AXES = ("t", "c", "z", "y", "x")
_DTYPES = ("u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f4", "f8")
_CODECS = (None, {"id": "bz2"}, {"id": "zlib"})
_SAMPLED_BLOCKS = 2**16


def recognises(path: Path) -> bool:
    """There is no magic number, so without the suffix the whole header must make sense."""
    if path.suffix.lower() == ".klb":
        return True
    try:
        return first_bytes(path)[:1] == b"\2" and bool(KlbBlocks(Location.of(path)))
    except (CorruptDataError, LimitError, MetadataError):
        return False


def open_file(location: Location) -> Node:
    blocks = KlbBlocks(location)
    sizes = dict(zip(_AXES, blocks.shape, strict=True))
    axes = [axis for axis in _AXES if sizes[axis] > 1 or axis in "yx"]
    if "t" in axes and "z" not in axes:
        axes.insert(-2, "z")
    header = _header(tuple(axes), dict(zip(_AXES, blocks.pixel_size, strict=True)))
    node = Node(location, header=header, open_source=partial(with_axes, blocks, _AXES, axes))
    node.watch = blocks.identity.watch
    return node


def _header(axes: tuple[str, ...], pixel_size: dict[str, float]) -> Header:
    """KLB measures in micrometres and seconds, and a size of 1 cannot be told from unset."""
    units = {}
    if pixel_size["t"] != 1:
        units["t"] = "s"
    if any(pixel_size[axis] != 1 for axis in SPATIAL):
        units |= dict.fromkeys(SPATIAL, "um")
    voxel_size = {axis: pixel_size[axis] for axis in PHYSICAL} if units else {}
    return Header(name="KLB", axes=axes, voxel_size=voxel_size, units=units)


class KlbBlocks(Stored):
    def __init__(self, location: Location):
        self.path = path = location.path
        self.edition = written = stamp(path)
        watch = Watch.of_stamp(path, written)
        with files.open_file(path) as file:
            self.header = file.read(_HEADER.size)
            if len(self.header) < _HEADER.size:
                raise CorruptDataError(f"{path} is truncated: it ends within the KLB header")
            fields = _HEADER.unpack(self.header)
            if fields[11] >= len(_DTYPES) or fields[12] >= len(_CODECS):
                raise MetadataError(f"{path}: unknown KLB type {fields[11]} or codec {fields[12]}")
            shape = checked_shape(fields[5:0:-1], "the size", location, minimum=1)
            block = checked_shape(fields[:13:-1], "the block size", location, minimum=1)
            dtype, chunks = _DTYPES[fields[11]], clip_shape(block, shape)
            super().__init__(location, shape, dtype, chunks, 0, [path.resolve()], watch)
            self.pixel_size = [float(str(np.float32(size))) for size in fields[10:5:-1]]
            self.codec = _CODECS[fields[12]]
            self.grid = ceil_divide(self.shape, self.chunks)
            self.count = math.prod(self.grid)
            if self.count > limits.KLB_BLOCKS:
                raise LimitError(f"{path} claims {self.count} blocks; the limit is 2^27")
            self.data_start = _HEADER.size + 8 * self.count
            self.size = path.stat().st_size
            if self.size < self.data_start or self.size < self._extent(file, self.count - 1)[1]:
                raise CorruptDataError(f"{path} is truncated: its KLB blocks end past the file")
        self.why_read_only = f"{path} is a KLB file, which cannot be written"

    @property
    def layout(self) -> object:
        return self.header

    def reopen(self) -> Stored:
        return KlbBlocks(self.location)

    def _extent(self, file: io.FileIO, number: int) -> tuple[int, int]:
        ends = files.read_at(file, _HEADER.size + 8 * (number - 1), 16)
        start, end = struct.unpack("<QQ", ends)
        return self.data_start + (start if number else 0), self.data_start + end

    def load(self, indices: Sequence[Index]) -> Iterator[Voxels]:
        with files.open_file(self.path) as file:
            for index in indices:
                start, end = self._extent(file, int(np.ravel_multi_index(index, self.grid)))
                if not start < end <= start + 2 * self.chunk_bytes + 1024:
                    raise ValueError("the block table is out of order")
                data = files.read_at(file, start, end - start)
                shape = shape_of(cell_box(index, self.chunks, self.shape))
                nbytes = math.prod(shape) * self.dtype.itemsize
                plain = decompress(self.codec, data, nbytes)
                yield np.frombuffer(plain, self.dtype.newbyteorder("<")).reshape(shape)

    def occupied(self) -> Iterator[Box]:
        count = min(self.count, _SAMPLED_BLOCKS)
        ends = files.read_range(self.path, slice(_HEADER.size, _HEADER.size + 8 * count))
        sizes = np.diff(np.frombuffer(ends, "<i8", len(ends) // 8), prepend=0)
        return self.largest_first(
            (tuple(map(int, np.unravel_index(number, self.grid))), int(sizes[number]))
            for number in np.argsort(sizes)[-256:]
        )
