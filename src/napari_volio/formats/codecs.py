"""Compression, named by numcodecs-style dicts whatever the format."""

import lzma
from collections.abc import Callable, Mapping
from typing import Any

import imagecodecs
import numcodecs
from numcodecs.compat import ensure_contiguous_ndarray

from napari_volio.errors import FormatError
from napari_volio.formats.writing import Codec

# numcodecs also has codecs that unpickle, so a file may name only these.
_NUMERIC = [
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
]
# These release the GIL and stop at the expected size. gzip and zlib go through libdeflate.
_BOUNDED: dict[str, Callable[..., Any]] = {
    "gzip": imagecodecs.gzip_decode,
    "zlib": imagecodecs.deflate_decode,
    "zstd": imagecodecs.zstd_decode,
    "bz2": imagecodecs.bz2_decode,
    "xz": imagecodecs.lzma_decode,
}
_IMAGECODECS_FOR_BYTES = [
    f"imagecodecs_{name}" for name in ("bz2", "deflate", "lz4", "lzma", "lzw", "zlib", "zstd")
]


def refuse_unsafe(name: str) -> None:
    image_codec = name.startswith("imagecodecs_") and name != "imagecodecs_numpy"
    if not (name in _NUMERIC or image_codec):
        raise FormatError(f"The codec {name!r} is not one for numbers")


def load_codec(config: Mapping[str, Any]) -> Any:
    name = config["id"]
    refuse_unsafe(name)
    if name.startswith("imagecodecs_"):
        from imagecodecs.numcodecs import register_codecs

        register_codecs(verbose=False)
    elif name == "tifffile":
        from tifffile.numcodecs import register_codec

        register_codec()
    return numcodecs.get_codec(dict(config))


def decompress(codec: Codec | None, data: Any, limit: int) -> Any:
    """Undo `codec`, and stop at about `limit` bytes. The caller checks the size that it gets.

    It is fastest where `limit` is that very size.
    """
    if codec is None:
        return data
    name = codec["id"]
    if name in _BOUNDED:
        # Two of them stop silently when the room is full. For the rest, spare room costs a copy.
        plain = _BOUNDED[name](data, out=limit + (name in ("bz2", "xz")))
    elif name == "blosc":
        # Blosc trusts its header, and would read past the end of a truncated chunk.
        size, _, packed = (_little_endian(data, at) for at in (4, 8, 12))
        if not 16 <= packed <= len(data) or size > limit:
            raise ValueError("its Blosc frame is truncated or of the wrong size")
        plain = imagecodecs.blosc_decode(data[:packed], numthreads=1)
    elif name == "lzma":
        kind = codec.get("format", lzma.FORMAT_XZ)
        filters = codec.get("filters") if kind == lzma.FORMAT_RAW else None
        plain = lzma.LZMADecompressor(kind, filters=filters).decompress(data, limit + 1)
    elif name == "lz4" and _little_endian(data, 0) > limit:
        raise ValueError("it inflates to more than its size")
    elif name in _IMAGECODECS_FOR_BYTES:
        plain = load_codec(codec).decode(data, out=bytearray(limit))
    else:
        plain = load_codec(codec).decode(data)
    if memoryview(plain).nbytes > limit:
        raise ValueError("it inflates to more than its size")
    return plain


def _little_endian(data: Any, offset: int) -> int:
    return int.from_bytes(data[offset : offset + 4], "little")


def compress(codec: Codec | None, values: Any) -> Any:
    if codec is None:
        return values
    if codec["id"] in ("gzip", "zlib"):
        level = codec.get("level", 5)
        encode: Any = (
            imagecodecs.gzip_encode if codec["id"] == "gzip" else imagecodecs.deflate_encode
        )
        return encode(
            ensure_contiguous_ndarray(values).view("u1"), level=level if level >= 0 else 6
        )
    return load_codec({"id": "lzma"} if codec["id"] == "xz" else codec).encode(values)
