"""What a format is asked to create, and the codecs that users can choose for it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from napari_volio.arrays.boxes import Shape
from napari_volio.errors import FormatError, MetadataError, OptionError, decoding

Codec = dict[str, Any]  # an "id" and settings, as numcodecs spells them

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
    """An array that is to be created. Its axes are in the order in which they are stored.

    Attributes
    ----------
    shape
        In voxels.
    dtype
        The type of the voxels.
    chunks
        The shape of what is compressed in one piece.
    shards
        The shape of what one file holds, if that is several chunks.
    codec
        None for no compression.
    axis_names
        One for each axis.
    """

    shape: Shape
    dtype: np.dtype[Any]
    chunks: Shape
    shards: Shape | None
    codec: Codec | None
    axis_names: tuple[str, ...]


class Writer(Protocol):
    """The module of a format that can be written.

    Each function makes one new node. The groups above it are the caller's concern.

    Attributes
    ----------
    FORMAT
        The name of the format and its version, such as "Zarr v2".
    """

    FORMAT: str

    def write_group(self, container: Path, name: str, attrs: dict[str, Any]) -> None:
        """Make a group.

        Parameters
        ----------
        container
            The file or folder that is the root.
        name
            The group's path in it. It is empty for the root itself.
        attrs
            The group's attributes.
        """

    def write_array(
        self, container: Path, name: str, spec: ArraySpec, attrs: dict[str, Any]
    ) -> None:
        """Make an array that has no chunks yet.

        Parameters
        ----------
        container, name, attrs
            As for `write_group`.
        spec
            The array's shape, type and storage.

        Raises
        ------
        OptionError
            If the format cannot store such an array.
        """


def parse_compressor(compressor: Any, default: Codec) -> Codec | None:
    """Turn a user's choice of compression into a codec that is known to work.

    Parameters
    ----------
    compressor
        "default", a key of `NAMED_CODECS`, None, or a numcodecs codec or its dict.
    default
        What "default" stands for.

    Returns
    -------
    dict or None
        None for no compression.

    Raises
    ------
    OptionError
        If the name is unknown, or the codec cannot be used.

    Examples
    --------
    >>> parse_compressor("zstd", default=GZIP)
    {'id': 'zstd', 'level': 3}
    """
    if compressor is None:
        return None
    if not isinstance(compressor, str):
        return _tried_out(compressor)
    if compressor == "default":
        return default
    if compressor not in NAMED_CODECS:
        advice = f"Use one of {', '.join(NAMED_CODECS)}."
        raise OptionError(f"The codec {compressor!r} is unknown", advice=advice)
    return NAMED_CODECS[compressor]


def _tried_out(compressor: Any) -> Codec:
    """Compress a few bytes with a user's own codec, and give all of its settings."""
    from napari_volio.formats.codecs import load_codec  # it loads the codec libraries

    cause = f"The compressor {compressor!r} cannot be used"
    config = compressor
    if not isinstance(compressor, Mapping):
        with decoding(cause, raises=OptionError):
            config = dict(compressor.get_config())
    try:
        codec = load_codec(config)
    except (FormatError, MetadataError) as error:
        raise OptionError(cause, advice=f"{error.cause}.") from error
    with decoding(cause, raises=OptionError):
        codec.encode(bytes(8))
    settings = codec.get_config()
    return {
        key: value.item() if isinstance(value, np.generic) else value
        for key, value in settings.items()
    }
