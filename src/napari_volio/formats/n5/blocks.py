"""N5. Attribute lists and block paths start with x, and voxels are big-endian."""

import math
import struct
from functools import partial
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np

from napari_volio import limits
from napari_volio.arrays.boxes import Index, cell_box, shape_of
from napari_volio.arrays.sources.base import Voxels
from napari_volio.errors import FormatError, NotAVolumeError, OptionError
from napari_volio.formats.codecs import compress, decompress
from napari_volio.formats.keyed_arrays import Description, OneKeyPerChunk, StoredArray
from napari_volio.formats.n5.label_multisets import decode_multiset
from napari_volio.formats.writing import ArraySpec, Codec
from napari_volio.storage.files import write_json
from napari_volio.storage.locations import join_keys
from napari_volio.storage.stores.base import Store

FORMAT = "N5"

_CODEC_IDS = {"gzip": "gzip", "bzip2": "bz2", "xz": "xz", "blosc": "blosc", "zstd": "zstd"}
_SETTINGS: dict[str, dict[str, Any]] = {
    "gzip": {"level": 5},
    "zstd": {"level": 3},
    "blosc": {"cname": "lz4", "clevel": 5, "shuffle": 1, "blocksize": 0},
}
_LZ4_HEADER = struct.Struct("<8sBIII")


def describe(store: Store, prefix: str) -> Description | None:
    document = store.document(join_keys(prefix, "attributes.json"))
    if document is None:
        return None
    attrs = document.content
    is_array = "dimensions" in attrs and "blockSize" in attrs
    opener = partial(N5Array, StoredArray(store, prefix, document, describe))
    return Description(attrs, document.watch, opener if is_array else None)


def decode_lz4_stream(data: bytes, limit: int) -> bytes:
    """lz4-java's block stream, which is neither an LZ4 frame nor a bare block."""
    plain, position = bytearray(), 0
    while position < len(data):
        magic, token, packed, size, _ = _LZ4_HEADER.unpack_from(data, position)
        position += _LZ4_HEADER.size + packed
        if magic != b"LZ4Block" or position > len(data) or len(plain) + size > limit:
            raise ValueError("its LZ4 stream is truncated or malformed")
        payload = data[position - packed : position]
        if size:
            plain += payload if token >> 4 == 1 else imagecodecs.lz4_decode(payload, out=size)
    return bytes(plain)


class N5Array(OneKeyPerChunk):
    def __init__(self, found: StoredArray):
        attrs, location = found.document.content, found.location
        self.is_multiset = bool(attrs.get("isLabelMultiset"))
        if attrs["dataType"] in ("object", "string"):
            raise NotAVolumeError(f"{location} holds objects, not numbers")
        dtype = "uint64" if self.is_multiset else str(attrs["dataType"])
        super().__init__(found, attrs["dimensions"][::-1], dtype, attrs["blockSize"][::-1])
        compression = attrs.get("compression") or {"type": attrs.get("compressionType", "raw")}
        self.compression = compression["type"]
        if self.compression not in ("raw", "lz4", *_CODEC_IDS):
            raise FormatError(f"{location} uses the unknown compression {self.compression!r}")
        self.codec: Codec | None = None
        if name := _CODEC_IDS.get(self.compression):
            self.codec = {k: compression.get(k, v) for k, v in _SETTINGS.get(name, {}).items()}
            self.codec["id"] = "zlib" if compression.get("useZlib") else name
        if self.is_multiset or self.compression == "lz4":
            kind = "label multisets" if self.is_multiset else "lz4 blocks"
            self.why_read_only = f"{location} holds {kind}, which cannot be written"
        if self.is_multiset:  # a voxel may hold a long list
            self.most_stored_bytes = limits.CHUNK_BYTES

    @property
    def encoding(self) -> object:
        return self.is_multiset, self.compression, self.codec and self.codec["id"]

    def key(self, index: Index) -> str:
        return "/".join(map(str, reversed(index)))

    def index_of(self, numbers: Index) -> Index:
        return numbers[::-1]

    def decode(self, data: bytes, index: Index) -> Voxels:
        mode, rank = struct.unpack_from(">HH", data)
        if mode > 1 or rank != self.ndim:
            raise ValueError(f"its header has mode {mode} and {rank} axes")
        shape = struct.unpack_from(f">{rank}I", data, 4)[::-1]
        if any(size > limit for size, limit in zip(shape, self.chunks, strict=True)):
            raise ValueError(f"its header claims the shape {shape}")
        start = 4 + 4 * rank + 4 * mode
        nbytes = math.prod(shape) * self.dtype.itemsize
        if self.is_multiset:
            nbytes = min(struct.unpack_from(">I", data, start - 4)[0], limits.CHUNK_BYTES)
        if self.compression == "lz4":
            plain = decode_lz4_stream(data[start:], nbytes)
        else:
            plain = decompress(self.codec, memoryview(data)[start:], nbytes)
        if self.is_multiset:
            block = decode_multiset(plain, math.prod(shape)).reshape(shape)
        else:
            block = np.frombuffer(plain, self.dtype.newbyteorder(">")).reshape(shape)
        block = block.astype(self.dtype, copy=False)
        if shape in (self.chunks, shape_of(cell_box(index, self.chunks, self.shape))):
            return block
        return self.padded(block)  # written before the dataset grew

    def encode(self, values: Voxels) -> bytes:
        header = struct.pack(f">HH{self.ndim}I", 0, self.ndim, *values.shape[::-1])
        big_endian = values.astype(self.dtype.newbyteorder(">"), order="C").ravel()
        # Blosc shuffles by item size, and buffers of swapped types cannot be cast to bytes.
        words = big_endian.view(f"u{self.dtype.itemsize}")
        return header + bytes(compress(self.codec, words))


def _compression(codec: Codec | None) -> dict[str, Any]:
    if codec is None:
        return {"type": "raw"}
    name = {"zlib": "gzip", "bz2": "bzip2", "lzma": "xz"}.get(codec["id"], codec["id"])
    if name not in _CODEC_IDS:
        raise OptionError(f"N5 cannot be written with {name}; use one of {', '.join(_CODEC_IDS)}")
    settings = {key: codec.get(key, default) for key, default in _SETTINGS.get(name, {}).items()}
    fixed: dict[str, dict[str, Any]] = {
        "gzip": {"useZlib": codec["id"] == "zlib"},
        "bzip2": {"blockSize": 9},
        "xz": {"preset": 6},
    }
    return {"type": name, **settings, **fixed.get(name, {})}


def write_group(container: Path, name: str, attrs: dict[str, Any]) -> None:
    write_json(container / name / "attributes.json", attrs if name else {"n5": "2.0.0", **attrs})


def write_array(container: Path, name: str, spec: ArraySpec, attrs: dict[str, Any]) -> None:
    if spec.shards:
        raise OptionError("shards need Zarr v3, not N5")
    if spec.dtype.name in ("bool", "float16"):
        raise OptionError(f"N5 has no {spec.dtype} type; use Zarr or HDF5")
    metadata = {
        "dimensions": spec.shape[::-1],
        "blockSize": spec.chunks[::-1],
        "dataType": spec.dtype.name,
        "compression": _compression(spec.codec),
    }
    write_json(container / name / "attributes.json", metadata | attrs)
