"""Compressing chunks, and getting voxels back out of them.

Whatever the format, a codec is named by a dict as numcodecs spells it, such as
`{"id": "gzip", "level": 5}`. The errors raised here name no file, since the caller adds that.

Importing this module loads numcodecs and imagecodecs.
"""

import lzma
import math
from collections.abc import Callable, Mapping
from typing import Any, Literal

import imagecodecs
import numcodecs
import numpy as np
from numcodecs.compat import ensure_contiguous_ndarray

from napari_volio.arrays.boxes import Shape
from napari_volio.arrays.sources.base import Voxels
from napari_volio.errors import (
    CorruptDataError,
    DestinationError,
    FormatError,
    MetadataError,
    decoding,
)
from napari_volio.formats.writing import Codec
from napari_volio.storage.documents import required

# The causes to give `decoding`, around a library that decodes or encodes a chunk.
DAMAGED = "The data is damaged"
REFUSED = "The codec refuses a chunk"

# numcodecs also has codecs that unpickle, so a file may name only these.
_CODECS_FOR_NUMBERS = (
    "adler32",
    "astype",
    "bitround",
    "blosc",
    "bz2",
    "crc32",
    "crc32c",
    "delta",
    "fixedscaleoffset",
    "fletcher32",
    "gzip",
    "jenkins_lookup3",
    "lz4",
    "lzma",
    "packbits",
    "pcodec",
    "quantize",
    "shuffle",
    "tifffile",
    "zfpy",
    "zlib",
    "zstd",
)
# These release the GIL and stop at a given size. gzip and zlib go through libdeflate.
_BOUNDED_DECODERS: dict[str, Callable[..., Any]] = {
    "gzip": imagecodecs.gzip_decode,
    "zlib": imagecodecs.deflate_decode,
    "zstd": imagecodecs.zstd_decode,
    "bz2": imagecodecs.bz2_decode,
    "xz": imagecodecs.lzma_decode,
}
_DEFLATE_ENCODERS: dict[str, Callable[..., Any]] = {
    "gzip": imagecodecs.gzip_encode,
    "zlib": imagecodecs.deflate_encode,
}
# These give plain bytes and not an image, so a buffer of ours can bound what they inflate to.
_IMAGECODECS_FOR_BYTES = tuple(
    f"imagecodecs_{name}" for name in ("bz2", "deflate", "lz4", "lzma", "lzw", "zlib", "zstd")
)
_ZLIB_DEFAULT_LEVEL = 6

_BLOSC_HEADER_BYTES = 16
_BLOSC_PLAIN_SIZE = slice(4, 8)
_BLOSC_FRAME_SIZE = slice(12, 16)
_LZ4_PLAIN_SIZE = slice(0, 4)  # numcodecs puts this before an LZ4 block


def damaged(reason: str) -> CorruptDataError:
    """Make the error for a chunk that fails one of our checks.

    Parameters
    ----------
    reason
        What is wrong with it, such as "its checksum is wrong".

    Returns
    -------
    CorruptDataError
        For the caller to raise. `Chunked.reading` adds the chunk and the file to it.
    """
    return CorruptDataError(f"{DAMAGED} ({reason})")


def voxels_from_bytes(
    data: Any, dtype: np.dtype[Any], shape: Shape, order: Literal["C", "F"] = "C"
) -> Voxels:
    """View bytes as an array, which they must fill exactly.

    Parameters
    ----------
    data
        Any contiguous buffer.
    dtype
        The type of the values, in the byte order in which they are stored.
    shape
        That of the array.
    order
        "C" if the last axis changes fastest, or "F" if the first does.

    Returns
    -------
    numpy.ndarray
        A view of `data`, not a copy.

    Raises
    ------
    CorruptDataError
        If there are too few bytes, or too many.

    Examples
    --------
    >>> voxels_from_bytes(bytes([1, 0, 2, 0]), np.dtype("<u2"), (1, 2)).tolist()
    [[1, 2]]
    >>> voxels_from_bytes(bytes(3), np.dtype("<u2"), (1, 2))
    Traceback (most recent call last):
    napari_volio.errors.CorruptDataError: The data is damaged (it has 3 bytes in place of 4)
    """
    found = memoryview(data).nbytes
    expected = math.prod(shape) * dtype.itemsize
    if found != expected:
        raise damaged(f"it has {found} bytes in place of {expected}")
    return np.frombuffer(data, dtype).reshape(shape, order=order)


def is_fast(name: str, settings: Mapping[str, Any]) -> bool:
    """Tell whether a codec decodes about as quickly as memory is copied.

    Parameters
    ----------
    name, settings
        As numcodecs or Zarr v3 have them.

    Returns
    -------
    bool
    """
    if name == "blosc":
        return settings.get("cname") not in ("zlib", "zstd")
    return name in ("lz4", "bytes", "crc32c", "transpose")


def refuse_unsafe(name: str) -> None:
    """Make sure that a codec only turns bytes into numbers, and so cannot run a file's code.

    Parameters
    ----------
    name
        The codec's id in numcodecs.

    Raises
    ------
    FormatError
        If it is not known to be such a codec.
    """
    is_image_codec = name.startswith("imagecodecs_") and name != "imagecodecs_numpy"
    if not (name in _CODECS_FOR_NUMBERS or is_image_codec):
        raise FormatError(f"The codec {name!r:.80} is not one for numbers")


def load_codec(config: Mapping[str, Any]) -> Any:
    """Make the numcodecs object for a codec.

    Parameters
    ----------
    config
        Its "id" and its settings.

    Returns
    -------
    numcodecs.abc.Codec
        With `encode`, `decode` and `get_config`.

    Raises
    ------
    FormatError
        If the codec is not one for numbers.
    MetadataError
        If it has no id, is not installed, or refuses the settings.
    """
    name = required(config, "id", str)
    refuse_unsafe(name)
    if name.startswith("imagecodecs_"):
        from imagecodecs.numcodecs import register_codecs

        register_codecs(verbose=False)
    elif name == "tifffile":
        from tifffile.numcodecs import register_codec

        register_codec()
    with decoding(f"The codec {name!r} cannot be loaded", raises=MetadataError):
        return numcodecs.get_codec(dict(config))


def decompress(codec: Codec | None, data: Any, limit: int) -> Any:
    """Undo a codec, without letting a small chunk inflate until it fills the memory.

    Parameters
    ----------
    codec
        None for data that is stored as it is.
    data
        The stored bytes, as any buffer.
    limit
        The most bytes that the result may have. It is fastest where this is the very size.

    Returns
    -------
    buffer
        It may be too short, so the caller checks its size, usually by `voxels_from_bytes`.

    Raises
    ------
    CorruptDataError
        If the data cannot be decoded, or inflates to more than `limit`.
    FormatError, MetadataError
        As for `load_codec`.

    Examples
    --------
    >>> codec = {"id": "zstd"}
    >>> bytes(decompress(codec, compress(codec, b"voxels"), limit=6))
    b'voxels'
    """
    if codec is None:
        return data
    name = codec["id"]
    if name in _BOUNDED_DECODERS:
        plain = _decompress_bounded(name, data, limit)
    elif name == "blosc":
        plain = _decompress_blosc(data, limit)
    elif name == "lzma":
        plain = _decompress_lzma(codec, data, limit)
    else:
        plain = _decompress_by_numcodecs(codec, data, limit)
    _refuse_oversized(memoryview(plain).nbytes, limit)
    return plain


def _refuse_oversized(size: int, limit: int) -> None:
    if size > limit:
        raise damaged("it inflates to more than its size")


def _decompress_bounded(name: str, data: Any, limit: int) -> Any:
    # bz2 and xz stop silently when their room is full, so only a spare byte shows an excess.
    # The others raise, and for them spare room would cost a copy.
    room = limit + 1 if name in ("bz2", "xz") else limit
    decode = _BOUNDED_DECODERS[name]
    with decoding(DAMAGED):
        return decode(data, out=room)


def _decompress_blosc(data: Any, limit: int) -> Any:
    # Blosc trusts its header, and would read past the end of a truncated chunk.
    frame_size = int.from_bytes(data[_BLOSC_FRAME_SIZE], "little")
    if not _BLOSC_HEADER_BYTES <= frame_size <= len(data):
        raise damaged("its Blosc frame is truncated or of the wrong size")
    _refuse_oversized(int.from_bytes(data[_BLOSC_PLAIN_SIZE], "little"), limit)
    with decoding(DAMAGED):
        return imagecodecs.blosc_decode(data[:frame_size], numthreads=1)


def _decompress_lzma(codec: Codec, data: Any, limit: int) -> bytes:
    kind = codec.get("format", lzma.FORMAT_XZ)
    # Every kind of stream but the raw one names its own filters.
    filters = codec.get("filters") if kind == lzma.FORMAT_RAW else None
    with decoding("The codec 'lzma' cannot be loaded", raises=MetadataError):
        decompressor = lzma.LZMADecompressor(kind, filters=filters)
    with decoding(DAMAGED):
        return decompressor.decompress(data, max_length=limit + 1)


def _decompress_by_numcodecs(codec: Codec, data: Any, limit: int) -> Any:
    if codec["id"] == "lz4":
        _refuse_oversized(int.from_bytes(data[_LZ4_PLAIN_SIZE], "little"), limit)
    decoder = load_codec(codec)
    options = {"out": bytearray(limit)} if codec["id"] in _IMAGECODECS_FOR_BYTES else {}
    with decoding(DAMAGED):
        plain = decoder.decode(data, **options)
        memoryview(plain)  # a filter may give what is no buffer, such as an array of dates
    return plain


def deflate_level(settings: Mapping[str, Any]) -> Any:
    """Take the level from the settings of gzip or zlib.

    Parameters
    ----------
    settings
        Without a "level", it is 5.

    Returns
    -------
    number
        Never negative: -1 stands for zlib's default, and so gives that.

    Raises
    ------
    MetadataError
        If the level is not a number.
    """
    level = settings.get("level", 5)
    if not isinstance(level, int | float | np.integer):
        raise MetadataError(f"The compression level is {level!r:.80}, not a number")
    return _ZLIB_DEFAULT_LEVEL if level < 0 else level


def compress(codec: Codec | None, values: Any) -> Any:
    """Apply a codec.

    Parameters
    ----------
    codec
        None to leave the values as they are.
    values
        A contiguous array or buffer. Blosc shuffles by its item size, and image codecs use its
        shape.

    Returns
    -------
    buffer
        The bytes to store.

    Raises
    ------
    DestinationError
        If the codec refuses the values.
    FormatError, MetadataError
        As for `load_codec`.
    """
    if codec is None:
        return values
    name = codec["id"]
    if name in _DEFLATE_ENCODERS:
        encode = _DEFLATE_ENCODERS[name]
        level = deflate_level(codec)
        with decoding(REFUSED, raises=DestinationError):
            return encode(ensure_contiguous_ndarray(values).view("u1"), level=level)
    # numcodecs has no "xz", but that is what its "lzma" writes by default.
    encoder = load_codec({"id": "lzma"} if name == "xz" else codec)
    with decoding(REFUSED, raises=DestinationError):
        return encoder.encode(values)
