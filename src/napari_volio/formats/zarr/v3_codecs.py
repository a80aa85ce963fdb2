"""Zarr v3's chains of codecs.

A chain lists the steps from a chunk's voxels to its stored bytes. We run the codecs of the
specification ourselves, which is faster, and hand a chain with any other to zarr-python.
"""

import math
from typing import Any, Protocol

import google_crc32c
import numpy as np

from napari_volio.arrays.boxes import Shape
from napari_volio.arrays.sources.base import Voxels
from napari_volio.errors import DestinationError, FormatError, MetadataError, OptionError, decoding
from napari_volio.formats.codecs import (
    DAMAGED,
    REFUSED,
    compress,
    damaged,
    decompress,
    deflate_level,
    refuse_unsafe,
    voxels_from_bytes,
)
from napari_volio.formats.keyed_arrays import WIDEST_VOXEL_BYTES, optional_or_empty
from napari_volio.formats.writing import Codec
from napari_volio.limits import MIB
from napari_volio.storage.documents import checked, required

Chain = list[dict[str, Any]]  # each codec has a "name" and a "configuration"

SHARDING = "sharding_indexed"
CHECKSUM_BYTES = 4

# The specification's codecs, and the defaults of their settings. Any other setting is dropped,
# since zarr-python would refuse it.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "bytes": {"endian": "little"},
    "transpose": {"order": "C"},
    "crc32c": {},
    "gzip": {"level": 6},
    "zstd": {"level": 0, "checksum": False},
    "blosc": {"cname": "zstd", "clevel": 5, "shuffle": "noshuffle", "typesize": 1, "blocksize": 0},
    SHARDING: {"chunk_shape": [], "codecs": [], "index_codecs": [], "index_location": "end"},
}
_COMPRESSORS = ("gzip", "zstd", "blosc")
_NUMCODECS_COMPRESSORS = ("zlib", "bz2", "lz4", "lzma")
_BLOSC_SHUFFLES = ("noshuffle", "shuffle", "bitshuffle")  # numcodecs calls them 0, 1 and 2


def name_and_settings(value: object, what: str) -> tuple[str, dict[str, Any]]:
    """Take apart a codec, or any other value that Zarr v3 gives a name and a configuration.

    Parameters
    ----------
    value
        An object with a "name", or just the name.
    what
        Names the value in an error, such as "A codec".

    Returns
    -------
    name : str
    settings : dict
        Empty if it has no "configuration".

    Raises
    ------
    MetadataError
        If it is malformed.
    """
    if isinstance(value, str):
        return value, {}
    stated = checked(value, dict, what)
    return required(stated, "name", str), optional_or_empty(stated, "configuration", dict)


def parse_chain(codecs: list[Any], ndim: int) -> Chain:
    """Spell the codecs of a file as the specification does, with all of their settings.

    Parameters
    ----------
    codecs
        As `zarr.json` has them. Spellings from drafts of the specification will do.
    ndim
        The number of a chunk's axes.

    Returns
    -------
    list of dict
        Equal for two files that mean the same.

    Raises
    ------
    MetadataError
        If a codec is malformed.
    FormatError
        If a codec is not one for numbers.

    Examples
    --------
    >>> parse_chain([{"name": "transpose", "configuration": {"order": "F"}}, "endian"], ndim=2)
    [{'name': 'transpose', 'configuration': {'order': [1, 0]}},
     {'name': 'bytes', 'configuration': {'endian': 'little'}}]
    """
    chain = []
    for codec in codecs:
        name, settings = name_and_settings(codec, "A codec")
        if name == "endian":
            name = "bytes"
        if name in _DEFAULTS:
            settings = _complete_settings(name, settings, ndim)
        else:
            refuse_unsafe(name.removeprefix("numcodecs."))
        chain.append({"name": name, "configuration": settings})
    return chain


def _with_defaults(name: str, given: dict[str, Any]) -> dict[str, Any]:
    return {key: given.get(key, default) for key, default in _DEFAULTS[name].items()}


def _complete_settings(name: str, given: dict[str, Any], ndim: int) -> dict[str, Any]:
    settings = _with_defaults(name, given)
    if name == "transpose" and isinstance(settings["order"], str):
        axes = list(range(ndim))
        settings["order"] = axes[::-1] if settings["order"] == "F" else axes
    elif name == "gzip":
        settings["level"] = deflate_level(settings)
    elif name == SHARDING:
        settings["codecs"] = parse_chain(required(settings, "codecs", list), ndim)
        # The index has one more axis, for the offset and the length of each chunk.
        settings["index_codecs"] = parse_chain(required(settings, "index_codecs", list), ndim + 1)
    return settings


def compressor_chain(codec: Codec | None, itemsize: int) -> Chain:
    """Spell one of our compressors as the end of a chain.

    Parameters
    ----------
    codec
        None for no compression.
    itemsize
        The bytes of one voxel, by which Blosc shuffles.

    Returns
    -------
    list of dict
        One codec, or none.

    Raises
    ------
    OptionError
        If the specification does not have that compressor.
    """
    if codec is None:
        return []
    name = codec["id"]
    if name not in _COMPRESSORS:
        raise OptionError(f"Zarr v3 has no {name} codec", advice="Use gzip, zstd or blosc.")
    settings = _with_defaults(name, codec)
    if name == "blosc":
        shuffle_names = dict(enumerate(_BLOSC_SHUFFLES))
        settings["shuffle"] = shuffle_names.get(settings["shuffle"], "shuffle")
        settings["typesize"] = itemsize
    return [{"name": name, "configuration": settings}]


class Coder(Protocol):
    """Converts between one chunk, at its full shape, and its stored bytes."""

    def decode(self, data: Any) -> Voxels:
        """Run the chain backwards.

        Parameters
        ----------
        data
            The stored bytes.

        Returns
        -------
        numpy.ndarray
            In native byte order.

        Raises
        ------
        CorruptDataError
            If the bytes are damaged.
        """

    def encode(self, values: Voxels) -> Any:
        """Run the chain forwards.

        Parameters
        ----------
        values
            The voxels of a whole chunk.

        Returns
        -------
        buffer
            The bytes to store.

        Raises
        ------
        DestinationError
            If a codec refuses the voxels.
        """


def coder_for(chain: Chain, shape: Shape, fill_value: Voxels) -> Coder:
    """Choose what runs a chain.

    Parameters
    ----------
    chain
        From `parse_chain`.
    shape
        That of a chunk.
    fill_value
        It also gives the type of the voxels.

    Returns
    -------
    Coder
        Our own if it can run every step, and otherwise one that uses zarr-python.

    Raises
    ------
    MetadataError
        If a transposition does not fit the shape.
    """
    names = [codec["name"] for codec in chain]
    if "bytes" in names:
        at = names.index("bytes")
        if set(names[:at]) <= {"transpose"} and set(names[at + 1 :]) <= {"crc32c", *_COMPRESSORS}:
            return _OwnCoder(chain[:at], chain[at], chain[at + 1 :], shape, fill_value.dtype)
    return _ZarrPythonCoder(chain, shape, fill_value)


class _OwnCoder:
    """Runs transpositions, then the step from voxels to bytes, then compressors and checksums."""

    def __init__(
        self,
        transposes: Chain,
        to_bytes: dict[str, Any],
        on_bytes: Chain,
        shape: Shape,
        dtype: np.dtype[Any],
    ):
        self.dtype = dtype
        self.order = _stored_order(transposes, len(shape))
        self.inverse_order = np.argsort(self.order).tolist()
        self.stored_shape = tuple(shape[axis] for axis in self.order)
        is_big_endian = to_bytes["configuration"]["endian"] == "big"
        self.stored_dtype = dtype.newbyteorder(">" if is_big_endian else "<")
        self.steps = [_as_numcodecs(codec) for codec in on_bytes]
        self.nbytes = math.prod(shape) * dtype.itemsize

    def decode(self, data: Any) -> Voxels:
        for position in reversed(range(len(self.steps))):
            step = self.steps[position]
            if step["id"] == "crc32c":
                data = _without_checksum(bytes(data))
            else:
                # The first step took plain voxels. A later one took what may have grown since.
                limit = self.nbytes if position == 0 else 2 * self.nbytes + MIB
                data = decompress(step, data, limit)
        stored = voxels_from_bytes(data, self.stored_dtype, self.stored_shape)
        return stored.transpose(self.inverse_order).astype(self.dtype, copy=False)

    def encode(self, values: Voxels) -> Any:
        stored = np.ascontiguousarray(values.transpose(self.order), self.stored_dtype)
        # Blosc shuffles by item size, and buffers of swapped types cannot be cast to bytes.
        data: Any = stored.ravel().view(f"u{self.dtype.itemsize}")
        for step in self.steps:
            if step["id"] == "crc32c":
                data = _with_checksum(memoryview(data).tobytes())
            else:
                data = compress(step, data)
        return data


def _stored_order(transposes: Chain, ndim: int) -> list[int]:
    """Find which of a chunk's axes each stored axis is, after all transpositions."""
    order = list(range(ndim))
    for codec in transposes:
        axes = required(codec["configuration"], "order", list)
        are_axes = all(isinstance(axis, int) and -ndim <= axis < ndim for axis in axes)
        if not are_axes or sorted(axis % ndim for axis in axes) != list(range(ndim)):
            raise MetadataError(f"The transposition {axes!r:.80} is not an order of {ndim} axes")
        order = [order[axis] for axis in axes]
    return order


def _as_numcodecs(codec: dict[str, Any]) -> Codec:
    step = {"id": codec["name"], **codec["configuration"]}
    if step["id"] == "blosc":
        del step["typesize"]  # numcodecs takes it from the buffer
        shuffle = step["shuffle"] if step["shuffle"] in _BLOSC_SHUFFLES else "shuffle"
        step["shuffle"] = _BLOSC_SHUFFLES.index(shuffle)
    return step


def _with_checksum(plain: bytes) -> bytes:
    checksum: int = google_crc32c.value(plain)
    return plain + checksum.to_bytes(CHECKSUM_BYTES, "little")


def _without_checksum(data: bytes) -> bytes:
    plain = data[:-CHECKSUM_BYTES]
    stated = int.from_bytes(data[-CHECKSUM_BYTES:], "little")
    if len(data) < CHECKSUM_BYTES or google_crc32c.value(plain) != stated:
        raise damaged("its checksum is wrong")
    return plain


class _ZarrPythonCoder:
    """Has zarr-python read or write an array that is a single chunk, in memory."""

    def __init__(self, chain: Chain, shape: Shape, fill_value: Voxels):
        self.chain = chain
        self.shape = shape
        self.fill_value = fill_value
        self.key = "c" + "/0" * len(shape)

    def decode(self, data: Any) -> Voxels:
        from zarr.core.buffer import default_buffer_prototype

        self._refuse_oversized(data)
        array = self._array_in({self.key: default_buffer_prototype().buffer.from_bytes(data)})
        with decoding(DAMAGED):
            return np.asarray(array[...])

    def encode(self, values: Voxels) -> Any:
        stored: dict[str, Any] = {}
        array = self._array_in(stored)
        with decoding(REFUSED, raises=DestinationError):
            array[...] = values
        return stored[self.key].to_bytes()

    def _refuse_oversized(self, data: Any) -> None:
        """Try the outer compressors first, since zarr-python inflates without a limit."""
        limit = WIDEST_VOXEL_BYTES * math.prod(self.shape) + MIB
        for codec in reversed(self.chain):
            name = codec["name"].removeprefix("numcodecs.")
            if name == "crc32c":
                data = bytes(data)[:-CHECKSUM_BYTES]
            elif name in (*_COMPRESSORS, *_NUMCODECS_COMPRESSORS):
                data = decompress({**codec["configuration"], "id": name}, data, limit)
            else:
                return

    def _array_in(self, stored: dict[str, Any]) -> Any:
        """Make a zarr-python array that keeps its one chunk in the dict `stored`."""
        import zarr  # slow to import

        _register_plugins(_names_in(self.chain))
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
        with decoding("The codecs cannot be loaded", raises=MetadataError):
            return zarr.Array.from_dict(path, metadata).with_config({"write_empty_chunks": True})


def _names_in(chain: Chain) -> set[str]:
    """Collect the names of all codecs, those within shards too."""
    names = set()
    for codec in chain:
        names.add(codec["name"])
        if codec["name"] == SHARDING:
            names |= _names_in(codec["configuration"]["codecs"])
            names |= _names_in(codec["configuration"]["index_codecs"])
    return names


def _register_plugins(names: set[str]) -> None:
    """Tell zarr-python of those among the named codecs that other libraries provide."""
    if "tifffile" in names:
        import tifffile.zarr

        if not hasattr(tifffile.zarr, "register_codec"):
            raise FormatError("The codec 'tifffile' needs a newer version of tifffile")
        tifffile.zarr.register_codec()
    if any(name.startswith("imagecodecs_") for name in names):
        try:
            import imagecodecs.zarr
        except ImportError as error:
            raise FormatError("The codec needs a newer version of imagecodecs") from error
        imagecodecs.zarr.register_codecs(verbose=False)
