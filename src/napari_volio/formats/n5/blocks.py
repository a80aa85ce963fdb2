"""N5. Attribute lists and block paths start with x, and voxels are big-endian.

`attributes.json` holds both an array's layout and its attributes. Each block is one file: a header
that gives the block's own shape, and then the compressed voxels. Some writers cut the blocks at
the array's edge short, and others pad them.

The specification is the README of github.com/saalfeldlab/n5.
"""

import math
import struct
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs

from napari_volio import limits
from napari_volio.arrays.boxes import Index, Shape, cell_box, shape_of
from napari_volio.arrays.sources.base import Voxels
from napari_volio.errors import FormatError, NotAVolumeError, OptionError, decoding
from napari_volio.formats.codecs import (
    DAMAGED,
    compress,
    damaged,
    decompress,
    is_fast,
    voxels_from_bytes,
)
from napari_volio.formats.keyed_arrays import (
    Description,
    OneKeyPerChunk,
    StoredArray,
    optional_or_empty,
    required_of_any_kind,
)
from napari_volio.formats.n5.label_multisets import decode_multiset
from napari_volio.formats.writing import ArraySpec, Codec
from napari_volio.storage.documents import required
from napari_volio.storage.files import write_json
from napari_volio.storage.locations import join_keys
from napari_volio.storage.stores.base import Store

FORMAT = "N5"
DOCUMENTS = ("attributes.json",)

# The codec for each of N5's types of compression, apart from "raw" and "lz4".
_CODEC_IDS = {"gzip": "gzip", "bzip2": "bz2", "xz": "xz", "blosc": "blosc", "zstd": "zstd"}
# N5's type for each codec that it calls by another name.
_COMPRESSION_TYPES = {"zlib": "gzip", "bz2": "bzip2", "lzma": "xz"}
# The settings that N5 and numcodecs spell alike, with their defaults.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "gzip": {"level": 5},
    "zstd": {"level": 3},
    "blosc": {"cname": "lz4", "clevel": 5, "shuffle": 1, "blocksize": 0},
}

# A block starts with its mode and its number of axes. A uint32 size follows for each axis, and in
# the variable mode a uint32 count of elements. The only other mode is for objects.
_MODE_AND_RANK = struct.Struct(">HH")
_NORMAL_MODE = 0
_VARIABLE_MODE = 1

# Each piece of an LZ4 stream starts with a mark, a token, its stored and its plain length, and
# a checksum. The high half of the token is the method of compression.
_LZ4_HEADER = struct.Struct("<8sBIII")
_LZ4_MARK = b"LZ4Block"
_LZ4_UNCOMPRESSED = 1


def describe(store: Store, prefix: str) -> Description | None:
    """Read the N5 attributes of one folder.

    Parameters
    ----------
    store
        The container.
    prefix
        The folder's path in it.

    Returns
    -------
    Description or None
        None if the folder has no `attributes.json`.

    Raises
    ------
    MetadataError
        If that file is not a JSON object.
    """
    document = store.document(join_keys(prefix, "attributes.json"))
    if document is None:
        return None
    attrs = document.content
    if "dimensions" in attrs and "blockSize" in attrs:
        found = StoredArray(store, prefix, document, describe)
        return Description(attrs, document.watch, open_source=partial(_N5Array, found))
    return Description(attrs, document.watch)


class _N5Array(OneKeyPerChunk):
    """The voxels of an N5 dataset, with the axes reversed so that x comes last."""

    def __init__(self, found: StoredArray):
        attrs = found.document.content
        self.is_multiset = bool(attrs.get("isLabelMultiset"))
        data_type = str(required_of_any_kind(attrs, "dataType"))
        if data_type in ("object", "string"):
            raise NotAVolumeError("The array holds objects, not numbers", found.location)
        super().__init__(
            found,
            shape=required(attrs, "dimensions", list)[::-1],
            dtype="uint64" if self.is_multiset else data_type,
            chunks=required(attrs, "blockSize", list)[::-1],
        )
        self.stored_dtype = self.dtype.newbyteorder(">")
        self.compression, self.codec = _parse_compression(attrs)
        if self.is_multiset:
            self.why_read_only = "Label multisets cannot be written"
            self.most_stored_bytes = limits.CHUNK_BYTES  # each voxel may hold a long list
        elif self.compression == "lz4":
            self.why_read_only = "N5's lz4 blocks cannot be written"

    @property
    def has_fast_codec(self) -> bool:
        return self.codec is None or is_fast(self.codec["id"], self.codec)

    @property
    def encoding(self) -> object:
        codec_name = self.codec["id"] if self.codec else None
        return self.is_multiset, self.compression, codec_name

    def key(self, index: Index) -> str:
        return "/".join(map(str, reversed(index)))

    def index_of(self, numbers: Index) -> Index:
        return numbers[::-1]

    def decode(self, data: bytes, index: Index) -> Voxels:
        header = _parse_block_header(data, self.chunks)
        shape = header.shape
        payload = memoryview(data)[header.nbytes :]
        if self.is_multiset:  # its elements are bytes
            plain = self._decompress(payload, min(header.elements, limits.CHUNK_BYTES))
            block = decode_multiset(plain, math.prod(shape)).reshape(shape)
        else:
            plain = self._decompress(payload, math.prod(shape) * self.dtype.itemsize)
            block = voxels_from_bytes(plain, self.stored_dtype, shape)
        block = block.astype(self.dtype, copy=False)
        if shape == self.chunks or shape == shape_of(cell_box(index, self.chunks, self.shape)):
            return block
        return self.padded(block)  # it was at the edge, before the dataset grew

    def _decompress(self, payload: memoryview, limit: int) -> Any:
        if self.compression == "lz4":
            return _decompress_lz4_stream(payload, limit)
        return decompress(self.codec, payload, limit)

    def encode(self, values: Voxels) -> bytes:
        header = _MODE_AND_RANK.pack(_NORMAL_MODE, self.ndim)
        header += struct.pack(f">{self.ndim}I", *values.shape[::-1])
        big_endian = values.astype(self.stored_dtype, order="C").ravel()
        # Blosc shuffles by item size, and buffers of swapped types cannot be cast to bytes.
        words = big_endian.view(f"u{self.dtype.itemsize}")
        return header + bytes(compress(self.codec, words))


class _BlockHeader(NamedTuple):
    shape: Shape  # with x last
    elements: int  # one for each voxel, unless the header counts them itself
    nbytes: int  # the length of the header


def _parse_block_header(data: bytes, chunks: Shape) -> _BlockHeader:
    if len(data) < _MODE_AND_RANK.size:
        raise damaged("it ends within its header")
    mode, rank = _MODE_AND_RANK.unpack_from(data)
    if mode not in (_NORMAL_MODE, _VARIABLE_MODE) or rank != len(chunks):
        raise damaged(f"its header has mode {mode} and {rank} axes")
    count = rank + 1 if mode == _VARIABLE_MODE else rank
    nbytes = _MODE_AND_RANK.size + 4 * count
    if len(data) < nbytes:
        raise damaged("it ends within its header")
    numbers = struct.unpack_from(f">{count}I", data, _MODE_AND_RANK.size)
    shape = numbers[:rank][::-1]
    if any(size > limit for size, limit in zip(shape, chunks, strict=True)):
        raise damaged(f"its header claims the shape {shape}")
    elements = numbers[rank] if mode == _VARIABLE_MODE else math.prod(shape)
    return _BlockHeader(shape, elements, nbytes)


def _decompress_lz4_stream(data: memoryview, limit: int) -> bytes:
    """Decode lz4-java's block stream, which is neither an LZ4 frame nor a bare LZ4 block."""
    plain = bytearray()
    position = 0
    while position < len(data):
        start = position + _LZ4_HEADER.size
        if start > len(data):
            raise damaged("its LZ4 stream is truncated")
        mark, token, stored_size, plain_size, _checksum = _LZ4_HEADER.unpack_from(data, position)
        position = start + stored_size
        if mark != _LZ4_MARK or position > len(data) or len(plain) + plain_size > limit:
            raise damaged("its LZ4 stream is truncated or malformed")
        if plain_size == 0:  # the piece that ends the stream
            continue
        piece = bytes(data[start:position])
        if token >> 4 == _LZ4_UNCOMPRESSED:
            plain += piece
        else:
            with decoding(DAMAGED):
                plain += imagecodecs.lz4_decode(piece, out=plain_size)
    return bytes(plain)


def _with_defaults(name: str, given: dict[str, Any]) -> dict[str, Any]:
    defaults = _DEFAULTS.get(name, {})
    return {key: given.get(key, default) for key, default in defaults.items()}


def _parse_compression(attrs: dict[str, Any]) -> tuple[str, Codec | None]:
    """Find N5's type of compression, and the codec for it if there is one."""
    compression = optional_or_empty(attrs, "compression", dict)
    if not compression:  # N5 1.x has only the name of the type
        compression = {"type": attrs.get("compressionType", "raw")}
    kind = required_of_any_kind(compression, "type")
    if kind in ("raw", "lz4"):
        return kind, None
    if not isinstance(kind, str) or kind not in _CODEC_IDS:
        raise FormatError(f"The compression {kind!r:.80} is unknown")
    codec = _with_defaults(kind, compression)
    codec["id"] = "zlib" if compression.get("useZlib") else _CODEC_IDS[kind]
    return kind, codec


def _compression_attribute(codec: Codec | None) -> dict[str, Any]:
    """Spell a codec as N5's attribute `compression`."""
    if codec is None:
        return {"type": "raw"}
    kind = _COMPRESSION_TYPES.get(codec["id"], codec["id"])
    if kind not in _CODEC_IDS:
        advice = f"Use one of {', '.join(_CODEC_IDS)}."
        raise OptionError(f"N5 cannot be written with {kind}", advice=advice)
    compression = {"type": kind, **_with_defaults(kind, codec)}
    if kind == "gzip":
        compression["useZlib"] = codec["id"] == "zlib"
    elif kind == "bzip2":
        compression["blockSize"] = 9
    elif kind == "xz":
        compression["preset"] = 6
    return compression


def write_group(container: Path, name: str, attrs: dict[str, Any]) -> None:
    """Make an N5 group. The root also states the version of the format.

    Parameters
    ----------
    container, name, attrs
        As for `Writer.write_group`.
    """
    if not name:
        attrs = {"n5": "2.0.0", **attrs}
    write_json(container / name / "attributes.json", attrs)


def write_array(container: Path, name: str, spec: ArraySpec, attrs: dict[str, Any]) -> None:
    """Make an N5 dataset that has no blocks yet.

    Parameters
    ----------
    container, name, spec, attrs
        As for `Writer.write_array`.

    Raises
    ------
    OptionError
        If it is to have shards, or a type or a codec that N5 lacks.
    """
    if spec.shards:
        raise OptionError("N5 has no shards", advice="Use Zarr v3.")
    if spec.dtype.name in ("bool", "float16"):
        raise OptionError(f"N5 has no {spec.dtype} type", advice="Use Zarr or HDF5.")
    metadata = {
        "dimensions": spec.shape[::-1],
        "blockSize": spec.chunks[::-1],
        "dataType": spec.dtype.name,
        "compression": _compression_attribute(spec.codec),
    }
    write_json(container / name / "attributes.json", metadata | attrs)
