"""The voxels of Zarr v3 arrays.

A key holds either one chunk or a shard. A shard is many chunks, and at one end an index that gives
the offset and the length of each. So one chunk can be read without the rest of its shard.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from napari_volio import limits
from napari_volio.arrays.boxes import Index, Shape, ceil_divide, cell_box, cut_into_cells, shape_of
from napari_volio.arrays.sources.base import Voxels
from napari_volio.arrays.sources.checks import checked_shape, voxel_dtype
from napari_volio.arrays.sources.stored import Part, covers
from napari_volio.arrays.threads import run_all
from napari_volio.errors import FormatError, LimitError, MetadataError, NotAVolumeError, decoding
from napari_volio.formats.codecs import damaged, is_fast
from napari_volio.formats.keyed_arrays import (
    InStore,
    OneKeyPerChunk,
    StoredArray,
    required_of_any_kind,
)
from napari_volio.formats.zarr.v2 import SEPARATORS, parse_fill_value
from napari_volio.formats.zarr.v3_codecs import (
    CHECKSUM_BYTES,
    SHARDING,
    Chain,
    coder_for,
    name_and_settings,
    parse_chain,
)
from napari_volio.storage.documents import required
from napari_volio.storage.locations import join_keys
from napari_volio.storage.stores.base import ReadSpan

_ABSENT = 2**64 - 1  # the offset and the length of a chunk that its shard does not hold
_INDEX_ENTRY_BYTES = 16  # an offset and a length, each a uint64


def open_array(found: StoredArray) -> InStore:
    """Open a Zarr v3 array, with or without shards.

    Parameters
    ----------
    found
        The array's place, and its `zarr.json`.

    Returns
    -------
    InStore
        Its voxels. None of them has been read yet.

    Raises
    ------
    MetadataError
        If `zarr.json` is malformed.
    NotAVolumeError
        If the array holds no real numbers.
    FormatError
        If it uses a part of Zarr that we do not read.
    """
    metadata = found.document.content
    data_type = str(required_of_any_kind(metadata, "data_type"))
    if not data_type.startswith(("bool", "int", "uint", "float")):
        raise NotAVolumeError(f"The array holds {data_type:.80}, not real numbers", found.location)
    if metadata.get("storage_transformers"):
        raise FormatError("The array has a storage transformer", found.location)
    grid = required(metadata, "chunk_grid", dict)
    if required_of_any_kind(grid, "name") != "regular":
        raise FormatError("The array has an irregular chunk grid", found.location)
    key_shape = required(required(grid, "configuration", dict), "chunk_shape", list)
    ndim = len(required(metadata, "shape", list))
    chain = parse_chain(required(metadata, "codecs", list), ndim)
    # With another codec before or after it, a shard can only be decoded whole, like a chunk.
    if [codec["name"] for codec in chain] == [SHARDING]:
        return _ShardedArray(found, key_shape, chain)
    return _UnshardedArray(found, key_shape, chain)


def _fill_value(value: Any, dtype: np.dtype[Any]) -> Voxels:
    """Parse a fill value. Besides the spellings of v2, it may give its bits in hexadecimal."""
    if not (isinstance(value, str) and value.startswith("0x")):
        return parse_fill_value(value, dtype)
    cause = f"The fill value {value!r:.80} does not fit the type {dtype}"
    with decoding(cause, raises=MetadataError):
        return np.array(int(value, 16), f"u{dtype.itemsize}").view(dtype)


def _key_encoding(metadata: dict[str, Any]) -> tuple[tuple[str, ...], str]:
    """Find what comes before the numbers in a key, and what stands between them."""
    stated = required_of_any_kind(metadata, "chunk_key_encoding")
    name, settings = name_and_settings(stated, "The chunk key encoding")
    start: tuple[str, ...]
    if name == "default":  # as in c/1/2
        start = ("c",)
        separator = settings.get("separator", "/")
    elif name == "v2":  # as in 1.2
        start = ()
        separator = settings.get("separator", ".")
    else:
        raise MetadataError(f"The chunk key encoding {name!r:.80} is unknown")
    if separator not in SEPARATORS:
        raise MetadataError(f"The separator of chunk keys is {separator!r:.80}, not . or /")
    return start, separator


class _Zarr3Array(InStore):
    """What arrays with and without shards have in common.

    Parameters
    ----------
    found
        The array's place, and its `zarr.json`.
    chain
        All of the array's codecs.
    chunks, chunk_chain
        The shape and the codecs of one chunk, which may lie within a shard.
    """

    def __init__(self, found: StoredArray, chain: Chain, chunks: list[int], chunk_chain: Chain):
        metadata = found.document.content
        dtype = voxel_dtype(metadata["data_type"], found.location)
        fill_value = _fill_value(metadata.get("fill_value"), dtype)
        super().__init__(found, metadata["shape"], dtype, chunks, fill_value)
        self.chain = chain
        self._chunk_chain = chunk_chain
        self.coder = coder_for(chunk_chain, self.chunks, self.fill_value)
        self.key_start, self.separator = _key_encoding(metadata)

    @property
    def has_fast_codec(self) -> bool:
        return all(is_fast(codec["name"], codec["configuration"]) for codec in self._chunk_chain)

    @property
    def encoding(self) -> object:
        return self.chain, self.key_start, self.separator

    def key(self, index: Index) -> str:
        return self.separator.join([*self.key_start, *map(str, index)])


class _UnshardedArray(_Zarr3Array, OneKeyPerChunk):
    def __init__(self, found: StoredArray, chunks: list[int], chain: Chain):
        super().__init__(found, chain, chunks, chain)

    def decode(self, data: bytes, index: Index) -> Voxels:
        return self.coder.decode(data)

    def encode(self, values: Voxels) -> Any:
        return self.coder.encode(self.padded(values))


class _ShardedArray(_Zarr3Array):
    """An array whose only codec is sharding. It is read by chunks, and written by shards.

    A chunk has an index in the whole array, and an `inner` index within its shard.
    """

    def __init__(self, found: StoredArray, shards: list[int], chain: Chain):
        sharding = chain[0]["configuration"]
        super().__init__(found, chain, required(sharding, "chunk_shape", list), sharding["codecs"])
        self.shards = checked_shape(shards, "the shard shape", self.location, minimum=1)
        if len(self.shards) != self.ndim or any(np.mod(self.shards, self.chunks)):
            raise MetadataError(f"Shards of {self.shards} do not fit chunks of {self.chunks}")
        self.per_shard = ceil_divide(self.shards, self.chunks)

        index_chain = sharding["index_codecs"]
        checksums = [codec["name"] for codec in index_chain].count("crc32c")
        entries = math.prod(self.per_shard)
        self.index_bytes = _INDEX_ENTRY_BYTES * entries + CHECKSUM_BYTES * checksums
        if self.index_bytes > limits.CHUNK_BYTES:
            raise LimitError("The index of one shard is over the limit of 2 GiB", self.location)
        self.index_is_first = sharding["index_location"] == "start"
        self.index_coder = coder_for(index_chain, (*self.per_shard, 2), np.array(_ABSENT, "u8"))

    @property
    def write_unit(self) -> Shape:
        return self.shards

    def _shard_of(self, index: Index) -> Index:
        return tuple(at // count for at, count in zip(index, self.per_shard, strict=True))

    def _inner_index(self, index: Index) -> Index:
        return tuple(at % count for at, count in zip(index, self.per_shard, strict=True))

    def _array_index(self, shard: Index, inner: Index) -> Index:
        axes = zip(shard, self.per_shard, inner, strict=True)
        return tuple(at * count + within for at, count, within in axes)

    def load(self, indices: Sequence[Index]) -> Iterator[Voxels | None]:
        self.look_ahead()
        for shard, in_shard in itertools.groupby(indices, self._shard_of):
            wanted = [self._inner_index(index) for index in in_shard]
            for data in self._stored_chunks(shard, wanted):
                yield None if data is None else self.coder.decode(data)

    def _stored_chunks(self, shard: Index, wanted: Sequence[Index]) -> list[bytes | None]:
        """Get the bytes of some chunks by their inner indices, all from one version of `shard`."""
        size = self.index_bytes
        index_span = slice(0, size) if self.index_is_first else slice(-size, None)

        def read(read_index: ReadSpan, read_rest: ReadSpan) -> list[bytes | None]:
            data = read_index(index_span)
            if data is None:  # the shard was never written
                return [None] * len(wanted)
            table = self.index_coder.decode(data)
            extents = [table[inner].tolist() for inner in wanted]
            return [self._stored_chunk(read_rest, offset, length) for offset, length in extents]

        return self.chunk_store.read_parts(join_keys(self.prefix, self.key(shard)), read)

    def _stored_chunk(self, read: ReadSpan, offset: int, length: int) -> bytes | None:
        if offset == length == _ABSENT:
            return None
        if length > self.most_stored_bytes:
            raise damaged(f"its shard's index gives it a length of {length} bytes")
        data = read(slice(offset, offset + length))
        if data is None or len(data) != length:
            raise damaged("its shard is truncated, or the shard's index is wrong")
        return data

    def encode_unit(self, index: Index, parts: Sequence[Part]) -> Sequence[Any]:
        parts_by_chunk: dict[Index, list[Part]] = {}
        for in_shard, values in parts:
            for inner, in_chunk, in_part in cut_into_cells(in_shard, self.chunks):
                parts_by_chunk.setdefault(inner, []).append((in_chunk, values[in_part]))

        # Chunks that no part touches keep their bytes, and are not decoded.
        encoded: dict[Index, Any] = {}
        if not covers(parts, shape_of(cell_box(index, self.shards, self.shape))):
            kept = [inner for inner in np.ndindex(self.per_shard) if inner not in parts_by_chunk]
            with self.reading(lambda: f"shard {index}"):
                encoded.update(zip(kept, self._stored_chunks(index, kept), strict=True))

        def encode(inner: Index) -> None:
            box = cell_box(self._array_index(index, inner), self.chunks, self.shape)
            values = self.merged(box, parts_by_chunk[inner])
            if not self.is_blank(values):
                encoded[inner] = self.coder.encode(self.padded(values))

        run_all([partial(encode, inner) for inner in parts_by_chunk])
        return self._as_shard({inner: data for inner, data in encoded.items() if data is not None})

    def _as_shard(self, chunks: dict[Index, Any]) -> list[Any]:
        """Lay encoded chunks one after another, and add their index."""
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
