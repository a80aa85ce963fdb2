"""What a format is asked to create, and the codecs that users can choose for it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from napari_volio.arrays.boxes import Shape
from napari_volio.errors import OptionError

Codec = dict[str, Any]
GZIP: Codec = {"id": "gzip", "level": 5}
BLOSC_ZSTD: Codec = {"id": "blosc", "cname": "zstd", "clevel": 1, "shuffle": 1}
NAMED_CODECS: dict[str, Codec | None] = {
    "blosc-zstd": BLOSC_ZSTD,
    "blosc-lz4": {"id": "blosc", "cname": "lz4", "clevel": 5, "shuffle": 1},
    "zstd": {"id": "zstd", "level": 3},
    "gzip": GZIP,
    "none": None,
}


@dataclass(frozen=True)
class ArraySpec:
    """In stored axis order."""

    shape: Shape
    dtype: np.dtype[Any]
    chunks: Shape
    shards: Shape | None
    codec: Codec | None
    axis_names: tuple[str, ...]


class Writer(Protocol):
    """A format's module. Both functions make a new node; parents are the caller's concern."""

    FORMAT: str

    def write_group(self, container: Path, name: str, attrs: dict[str, Any]) -> None: ...

    def write_array(
        self, container: Path, name: str, spec: ArraySpec, attrs: dict[str, Any]
    ) -> None: ...


def parse_compressor(compressor: Any, default: Codec) -> Codec | None:
    """From what a caller may give: "default", a name, None, a dict or a numcodecs codec."""
    if isinstance(compressor, str):
        if compressor not in ("default", *NAMED_CODECS):
            raise OptionError(f"unknown codec {compressor!r}; use one of {', '.join(NAMED_CODECS)}")
        return NAMED_CODECS.get(compressor, default)
    if compressor is None:
        return None
    from napari_volio.formats.codecs import load_codec  # it loads the libraries

    try:
        config = compressor if isinstance(compressor, Mapping) else compressor.get_config()
        codec = load_codec(config)
        codec.encode(bytes(8))
    except Exception as error:
        raise OptionError(f"cannot compress with {compressor!r}: {error}") from error
    return dict(codec.get_config())
