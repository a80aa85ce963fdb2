"""Zarr v3. A key holds one chunk, or a shard: many chunks and an index of where they are."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_volio import limits
from napari_volio.arrays.boxes import Index, Shape, ceil_divide, cell_box, cut_into_cells
from napari_volio.arrays.sources.base import Voxels
from napari_volio.arrays.sources.chunked import checked_shape, voxel_dtype
from napari_volio.arrays.sources.stored import Part, covers
from napari_volio.arrays.threads import run_all
from napari_volio.errors import FormatError, LimitError, MetadataError, NotAVolumeError
from napari_volio.formats.keyed_arrays import Description, InStore, OneKeyPerChunk, StoredArray
from napari_volio.formats.writing import ArraySpec
from napari_volio.formats.zarr.v2 import parse_fill_value
from napari_volio.formats.zarr.v3_codecs import (
    CHECKSUM_BYTES,
    SHARDING,
    Chain,
    coder_for,
    compression,
    tidy,
)
from napari_volio.storage.files import write_json
from napari_volio.storage.locations import join_keys
from napari_volio.storage.stores.base import ReadSpan, Store

FORMAT = "Zarr v3"

_ABSENT = 2**64 - 1  # the offset and length of a chunk that its shard does not hold


def describe(store: Store, prefix: str) -> Description | None:
    document = store.document(join_keys(prefix, "zarr.json"))
    if document is None:
        return None
    metadata = document.content
    attrs = metadata.get("attributes") or {}
    if metadata.get("node_type") == "array":
        names = metadata.get("dimension_names")
        axes = tuple(names) if names and all(names) else None
        opener = partial(_open_array, StoredArray(store, prefix, document, describe))
        return Description(attrs, document.watch, opener, axes)
    listed = (metadata.get("consolidated_metadata") or {}).get("metadata", ())
    return Description(attrs, document.watch, listed=tuple(listed) if store.is_remote else ())


def _open_array(found: StoredArray) -> InStore:
    metadata, location = found.document.content, found.location
    data_type = metadata["data_type"]
    if not str(data_type).startswith(("bool", "int", "uint", "float")):
        raise NotAVolumeError(f"{location} holds {data_type}, not real numbers")
    if metadata["chunk_grid"]["name"] != "regular" or metadata.get("storage_transformers"):
        raise FormatError(f"{location} has an irregular chunk grid or a storage transformer")
    chain = tidy(metadata["codecs"], len(metadata["shape"]), location)
    # With another codec before or after it, a shard can only be decoded whole.
    is_sharded = [codec["name"] for codec in chain] == [SHARDING]
    return (
        Zarr3Shards(found, chain[0]["configuration"]) if is_sharded else Zarr3Chunks(found, chain)
    )


class _Zarr3Array(InStore):
    def __init__(self, found: StoredArray, chunks: Sequence[int], chain: Chain):
        metadata = found.document.content
        dtype = voxel_dtype(metadata["data_type"], found.location)
        fill = metadata.get("fill_value")
        if isinstance(fill, str) and fill.startswith("0x"):
            fill_value = np.array(int(fill, 16), f"u{dtype.itemsize}").view(dtype)
        else:
            fill_value = parse_fill_value(fill, dtype)
        super().__init__(found, metadata["shape"], dtype, chunks, fill_value)
        self.coder = coder_for(chain, self.chunks, self.fill_value, self.location)
        self.chain = tidy(metadata["codecs"], self.ndim, self.location)
        keys = metadata["chunk_key_encoding"]
        keys = {"name": keys} if isinstance(keys, str) else keys
        self.key_start, usual = {"default": (("c",), "/"), "v2": ((), ".")}[keys["name"]]
        self.separator = (keys.get("configuration") or {}).get("separator", usual)
        if self.separator not in ("/", "."):
            raise MetadataError(f"{self.location}: {self.separator!r} cannot part a chunk's key")

    @property
    def encoding(self) -> object:
        return self.chain, self.key_start, self.separator

    def key(self, index: Index) -> str:
        return str(self.separator).join([*self.key_start, *map(str, index)])


def _grid_of(found: StoredArray) -> Sequence[int]:
    return list(found.document.content["chunk_grid"]["configuration"]["chunk_shape"])


class Zarr3Chunks(_Zarr3Array, OneKeyPerChunk):
    def __init__(self, found: StoredArray, chain: Chain):
        super().__init__(found, _grid_of(found), chain)

    def decode(self, data: bytes, index: Index) -> Voxels:
        return self.coder.decode(data)

    def encode(self, values: Voxels) -> Any:
        return self.coder.encode(self.padded(values))


class Zarr3Shards(_Zarr3Array):
    """The index has an offset and a length for each chunk, and is at one end of the shard."""

    def __init__(self, found: StoredArray, sharding: dict[str, Any]):
        super().__init__(found, sharding["chunk_shape"], sharding["codecs"])
        self.shards = checked_shape(_grid_of(found), "the shard shape", self.location, minimum=1)
        if len(self.shards) != self.ndim or any(np.mod(self.shards, self.chunks)):
            raise MetadataError(f"{self.location}: shards {self.shards} do not fit {self.chunks}")
        self.per_shard = ceil_divide(self.shards, self.chunks)
        checksums = [codec["name"] for codec in sharding["index_codecs"]].count("crc32c")
        self.index_bytes = 16 * math.prod(self.per_shard) + CHECKSUM_BYTES * checksums
        if self.index_bytes > limits.CHUNK_BYTES:
            raise LimitError(f"{self.location}: the index of one shard is over the limit of 2 GiB")
        self.index_is_first = sharding["index_location"] == "start"
        self.index_coder = coder_for(
            sharding["index_codecs"], (*self.per_shard, 2), np.array(_ABSENT, "u8"), self.location
        )

    @property
    def write_unit(self) -> Shape:
        return self.shards

    def _shard_of(self, index: Index) -> Index:
        return tuple(at // count for at, count in zip(index, self.per_shard, strict=True))

    def _within_shard(self, index: Index) -> Index:
        return tuple(at % count for at, count in zip(index, self.per_shard, strict=True))

    def _stored_chunks(self, shard: Index, wanted: Sequence[Index]) -> list[bytes | None]:
        """The bytes of chunks, by their indices within `shard`."""

        def read(read_index: ReadSpan, read_rest: ReadSpan) -> list[bytes | None]:
            size = self.index_bytes
            data = read_index(slice(0, size) if self.index_is_first else slice(-size, None))
            if data is None:
                return [None] * len(wanted)
            table = self.index_coder.decode(data)
            return [self._stored_chunk(read_rest, *table[index].tolist()) for index in wanted]

        return self.chunk_store.read_parts(join_keys(self.prefix, self.key(shard)), read)

    def _stored_chunk(self, read: ReadSpan, offset: int, length: int) -> bytes | None:
        if offset == length == _ABSENT:
            return None
        data = read(slice(offset, offset + length)) if length <= self.most_stored_bytes else None
        if data is None or len(data) != length:
            raise ValueError("its shard is truncated, or the shard's index is wrong")
        return data

    def load(self, indices: Sequence[Index]) -> Iterator[Voxels | None]:
        for shard, group in itertools.groupby(indices, self._shard_of):
            for data in self._stored_chunks(shard, list(map(self._within_shard, group))):
                yield None if data is None else self.coder.decode(data)

    def encode_unit(self, index: Index, parts: Sequence[Part]) -> Sequence[Any]:
        """Chunks that no part touches keep their bytes, and are not decoded."""
        parts_by_chunk: dict[Index, list[Part]] = {}
        for in_shard, values in parts:
            for inner, in_chunk, in_part in cut_into_cells(in_shard, self.chunks):
                parts_by_chunk.setdefault(inner, []).append((in_chunk, values[in_part]))
        extent = tuple(s.stop - s.start for s in cell_box(index, self.shards, self.shape))
        encoded: dict[Index, Any] = {}
        if not covers(parts, extent):
            kept = [inner for inner in np.ndindex(self.per_shard) if inner not in parts_by_chunk]
            with self.reading(lambda: f"shard {index}"):
                encoded.update(zip(kept, self._stored_chunks(index, kept), strict=True))

        def encode(inner: Index) -> None:
            overall = tuple(np.add(np.multiply(index, self.per_shard), inner).tolist())
            values = self.merged(cell_box(overall, self.chunks, self.shape), parts_by_chunk[inner])
            bits = f"u{self.dtype.itemsize}"  # so that -0.0 and NaN count as what they are
            if (values.view(bits) != self.fill_value.view(bits)).any():
                encoded[inner] = self.coder.encode(self.padded(values))

        run_all([partial(encode, inner) for inner in parts_by_chunk])
        return self._as_shard({inner: data for inner, data in encoded.items() if data is not None})

    def _as_shard(self, chunks: dict[Index, Any]) -> list[Any]:
        table = np.full((*self.per_shard, 2), _ABSENT, "u8")
        offset = self.index_bytes if self.index_is_first else 0
        pieces = []
        for inner in sorted(chunks):
            length = memoryview(chunks[inner]).nbytes
            table[inner] = offset, length
            offset += length
            pieces.append(chunks[inner])
        encoded_table = self.index_coder.encode(table)
        return [encoded_table, *pieces] if self.index_is_first else [*pieces, encoded_table]


def write_group(container: Path, name: str, attrs: dict[str, Any]) -> None:
    metadata = {"zarr_format": 3, "node_type": "group", "attributes": attrs}
    write_json(container / name / "zarr.json", metadata)


def write_array(container: Path, name: str, spec: ArraySpec, attrs: dict[str, Any]) -> None:
    plain = {"name": "bytes", "configuration": {"endian": "little"}}
    codecs = [plain, *compression(spec.codec, spec.dtype.itemsize)]
    if spec.shards:
        sharding = {
            "chunk_shape": spec.chunks,
            "codecs": codecs,
            "index_codecs": [plain, {"name": "crc32c"}],
            "index_location": "end",
        }
        codecs = [{"name": SHARDING, "configuration": sharding}]
    grid = {"name": "regular", "configuration": {"chunk_shape": spec.shards or spec.chunks}}
    metadata = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": spec.shape,
        "data_type": spec.dtype.name,
        "chunk_grid": grid,
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": spec.dtype.type(0).item(),
        "codecs": codecs,
        "dimension_names": spec.axis_names,
        "attributes": attrs,
    }
    write_json(container / name / "zarr.json", metadata)
