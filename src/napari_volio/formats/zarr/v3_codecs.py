"""Zarr v3's chains of codecs: those of the spec are ours, and any other goes to zarr-python."""

from typing import Any, Protocol

import google_crc32c
import numpy as np

from napari_volio.arrays.boxes import Shape
from napari_volio.arrays.sources.base import Voxels
from napari_volio.errors import FormatError, OptionError
from napari_volio.formats.codecs import compress, decompress, refuse_unsafe
from napari_volio.formats.writing import Codec
from napari_volio.limits import MIB
from napari_volio.storage.locations import Location

SHARDING = "sharding_indexed"
# The spec's codecs and their settings, with defaults. zarr-python refuses any other key.
_SETTINGS: dict[str, dict[str, Any]] = {
    "bytes": {"endian": "little"},
    "transpose": {"order": "C"},
    "crc32c": {},
    "gzip": {"level": 6},
    "zstd": {"level": 0, "checksum": False},
    "blosc": {"cname": "zstd", "clevel": 5, "shuffle": "noshuffle", "typesize": 1, "blocksize": 0},
    SHARDING: {"chunk_shape": [], "codecs": [], "index_codecs": [], "index_location": "end"},
}
_COMPRESSORS = ("gzip", "zstd", "blosc")
_SHUFFLES = ("noshuffle", "shuffle", "bitshuffle")
CHECKSUM_BYTES = 4

Chain = list[dict[str, Any]]


def tidy(codecs: list[Any], ndim: int, location: Location) -> Chain:
    """The codecs as the spec spells them, with all their settings."""
    tidied = []
    for codec in codecs:
        name = codec if isinstance(codec, str) else codec["name"]
        given = {} if isinstance(codec, str) else codec.get("configuration") or {}
        name = "bytes" if name == "endian" else name
        if name in _SETTINGS:
            given = {key: given.get(key, default) for key, default in _SETTINGS[name].items()}
        else:
            refuse_unsafe(name.removeprefix("numcodecs."))
        if name == "transpose" and isinstance(given["order"], str):
            given["order"] = list(range(ndim))[:: -1 if given["order"] == "F" else 1]
        if name == "gzip" and given["level"] < 0:
            given["level"] = 6
        if name == SHARDING:
            given["codecs"] = tidy(given["codecs"], ndim, location)
            given["index_codecs"] = tidy(given["index_codecs"], ndim + 1, location)
        tidied.append({"name": name, "configuration": given})
    return tidied


def compression(codec: Codec | None, itemsize: int) -> Chain:
    """One of our compressors as the end of a chain."""
    if codec is None:
        return []
    if codec["id"] not in _COMPRESSORS:
        raise OptionError(f"Zarr v3 has no {codec['id']} codec; use gzip, zstd or blosc")
    settings = {key: codec.get(key, default) for key, default in _SETTINGS[codec["id"]].items()}
    if codec["id"] == "blosc":
        shuffles = {0: "noshuffle", 2: "bitshuffle"}
        settings |= {"typesize": itemsize, "shuffle": shuffles.get(settings["shuffle"], "shuffle")}
    return [{"name": codec["id"], "configuration": settings}]


class Coder(Protocol):
    """Between one chunk at its full shape and its bytes."""

    def decode(self, data: Any) -> Voxels: ...

    def encode(self, values: Voxels) -> Any: ...


def coder_for(chain: Chain, shape: Shape, fill_value: Voxels, location: Location) -> Coder:
    """For chunks of `shape`, and of the type that `fill_value` has."""
    names = [codec["name"] for codec in chain]
    middle = names.index("bytes") if "bytes" in names else None
    if (
        middle is not None
        and set(names[:middle]) <= {"transpose"}
        and set(names[middle + 1 :]) <= {"crc32c", *_COMPRESSORS}
    ):
        return _SpecCoder(chain, middle, shape, fill_value.dtype, location)
    return _ZarrPythonCoder(chain, shape, fill_value, location)


class _SpecCoder:
    """Transposes, then plain bytes, then compressors and checksums."""

    def __init__(
        self, chain: Chain, middle: int, shape: Shape, dtype: np.dtype[Any], location: Location
    ):
        self.dtype, self.location = dtype, location
        self.order = list(range(len(shape)))
        for codec in chain[:middle]:
            self.order = [self.order[axis] for axis in codec["configuration"]["order"]]
        if sorted(self.order) != list(range(len(shape))):
            raise ValueError(f"{self.order} is no order of {len(shape)} axes")
        self.stored_shape = tuple(shape[axis] for axis in self.order)
        is_big_endian = chain[middle]["configuration"]["endian"] == "big"
        self.stored_dtype = dtype.newbyteorder(">" if is_big_endian else "<")
        self.steps = [_as_numcodecs(codec) for codec in chain[middle + 1 :]]
        self.nbytes = int(np.prod(shape)) * dtype.itemsize

    def decode(self, data: Any) -> Voxels:
        for position, step in reversed(list(enumerate(self.steps))):
            if step["id"] == "crc32c":
                data = _without_checksum(bytes(data))
            else:
                limit = 2 * self.nbytes + MIB if position else self.nbytes
                data = decompress(step, data, limit)
        chunk = np.frombuffer(data, self.stored_dtype).reshape(self.stored_shape)
        return chunk.transpose(np.argsort(self.order)).astype(self.dtype, copy=False)

    def encode(self, values: Voxels) -> Any:
        stored = np.ascontiguousarray(values.transpose(self.order), self.stored_dtype)
        # Blosc shuffles by item size, and buffers of swapped types cannot be cast to bytes.
        data: Any = stored.ravel().view(f"u{self.dtype.itemsize}")
        for step in self.steps:
            if step["id"] == "crc32c":
                plain = memoryview(data).tobytes()
                data = plain + google_crc32c.value(plain).to_bytes(CHECKSUM_BYTES, "little")
            else:
                data = compress(step, data)
        return data


def _as_numcodecs(codec: dict[str, Any]) -> Codec:
    step = {"id": codec["name"], **codec["configuration"]}
    if step["id"] == "blosc":
        del step["typesize"]
        shuffle = step["shuffle"]
        step["shuffle"] = _SHUFFLES.index(shuffle) if shuffle in _SHUFFLES else 1
    return step


def _without_checksum(data: bytes) -> bytes:
    plain, stated = data[:-CHECKSUM_BYTES], int.from_bytes(data[-CHECKSUM_BYTES:], "little")
    if len(data) < CHECKSUM_BYTES or google_crc32c.value(plain) != stated:
        raise ValueError("its checksum is wrong")
    return plain


class _ZarrPythonCoder:
    """Has zarr-python read or write an array of a single chunk, in memory."""

    def __init__(self, chain: Chain, shape: Shape, fill_value: Voxels, location: Location):
        self.chain, self.shape, self.fill_value, self.location = chain, shape, fill_value, location
        self.key = "/".join(["c", *"0" * len(shape)])

    def _array(self, stored: dict[str, Any]) -> Any:
        import zarr  # slow to import

        self._register_codecs()
        metadata = {
            "zarr_format": 3,
            "node_type": "array",
            "shape": self.shape,
            "data_type": self.fill_value.dtype.name,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": self.shape}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
            "fill_value": self.fill_value.item(),
            "codecs": self.chain,
        }
        path = zarr.storage.StorePath(zarr.storage.MemoryStore(stored))
        return zarr.Array.from_dict(path, metadata).with_config({"write_empty_chunks": True})

    def _register_codecs(self) -> None:
        names = str(self.chain)  # they may be within a shard
        if "'tifffile'" in names:
            import tifffile.zarr

            if not hasattr(tifffile.zarr, "register_codec"):
                raise FormatError(f"{self.location} needs a newer tifffile, for its Zarr codec")
            tifffile.zarr.register_codec()
        if "'imagecodecs_" in names:
            import imagecodecs.zarr

            imagecodecs.zarr.register_codecs(verbose=False)

    def decode(self, data: Any) -> Voxels:
        from zarr.core.buffer import default_buffer_prototype

        buffer = default_buffer_prototype().buffer.from_bytes(self._inflated_within_bounds(data))
        return np.asarray(self._array({self.key: buffer})[...])

    def _inflated_within_bounds(self, data: Any) -> Any:
        """zarr-python inflates without a limit, so the outer compressors are tried here first."""
        inner, limit = data, 16 * int(np.prod(self.shape)) + MIB
        for codec in reversed(self.chain):
            name = codec["name"].removeprefix("numcodecs.")
            if name == "crc32c":
                inner = bytes(inner)[:-CHECKSUM_BYTES]
            elif name in (*_COMPRESSORS, "zlib", "bz2", "lz4", "lzma"):
                inner = decompress({**codec["configuration"], "id": name}, inner, limit)
            else:
                break
        return data

    def encode(self, values: Voxels) -> Any:
        stored: dict[str, Any] = {}
        self._array(stored)[...] = values
        return stored[self.key].to_bytes()
