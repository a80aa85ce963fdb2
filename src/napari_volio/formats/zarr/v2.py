"""Zarr v2. A chunk is one file, passed through numcodecs filters and then a compressor.

An array's layout is in `.zarray`, a group is marked by `.zgroup`, and the attributes of either are
in `.zattrs`. Chunks at the array's edge are stored at full size.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numcodecs.compat import ensure_contiguous_ndarray

from napari_volio.arrays.boxes import Index
from napari_volio.arrays.sources.base import Voxels
from napari_volio.arrays.sources.checks import voxel_dtype
from napari_volio.arrays.sources.stored import Stored
from napari_volio.errors import (
    DestinationError,
    MetadataError,
    NotAVolumeError,
    OptionError,
    decoding,
    reading_from,
)
from napari_volio.formats.codecs import (
    DAMAGED,
    REFUSED,
    compress,
    decompress,
    is_fast,
    load_codec,
    refuse_unsafe,
    voxels_from_bytes,
)
from napari_volio.formats.container_folders import CHUNK_NAME
from napari_volio.formats.keyed_arrays import (
    Description,
    OneKeyPerChunk,
    StoredArray,
    optional_or_empty,
    required_of_any_kind,
)
from napari_volio.formats.writing import ArraySpec, Codec
from napari_volio.storage.background import BackgroundCall
from napari_volio.storage.documents import checked, required
from napari_volio.storage.files import write_json
from napari_volio.storage.locations import join_keys
from napari_volio.storage.paths import some_entries
from napari_volio.storage.stores.base import DeniedError, Store
from napari_volio.storage.watching import Watch

FORMAT = "Zarr v2"
DOCUMENTS = (".zarray", ".zattrs", ".zgroup")
SEPARATORS = (".", "/")  # one of them stands between the numbers in a chunk's key

_SAMPLED_ENTRIES = 32


def describe(store: Store, prefix: str) -> Description | None:
    """Read the Zarr v2 metadata of one folder.

    Parameters
    ----------
    store
        The container.
    prefix
        The folder's path in it.

    Returns
    -------
    Description or None
        None if the folder has no such metadata.

    Raises
    ------
    MetadataError
        If a metadata file is malformed.
    """
    zarray = store.document(join_keys(prefix, ".zarray"))
    zattrs = store.document(join_keys(prefix, ".zattrs"))
    attrs = zattrs.content if zattrs else {}
    attrs_watch = zattrs.watch if zattrs else store.watch_for(join_keys(prefix, ".zattrs"))
    if zarray is not None:
        axes = attrs.get("_ARRAY_DIMENSIONS")  # xarray's names for them
        return Description(
            attrs,
            Watch.joined([zarray.watch, attrs_watch]),
            open_source=partial(Zarr2Array, StoredArray(store, prefix, zarray, describe)),
            axes=tuple(axes) if isinstance(axes, list) else None,
        )
    if zattrs is None and store.document(join_keys(prefix, ".zgroup")) is None:
        return None
    if store.is_remote and not prefix:
        return Description(attrs, attrs_watch, listed=_consolidated_paths(store))
    return Description(attrs, attrs_watch)


def _consolidated_paths(store: Store) -> tuple[str, ...]:
    """List the groups and arrays that the root's `.zmetadata` knows of."""
    try:
        consolidated = store.document(".zmetadata")
    except DeniedError:  # it is only a help in finding the datasets
        return ()
    if consolidated is None:
        return ()
    files = optional_or_empty(consolidated.content, "metadata", dict)
    return tuple(key.rpartition("/")[0] for key in files)


def parse_fill_value(value: Any, dtype: np.dtype[Any]) -> Voxels:
    """Turn a `fill_value` from the metadata into a voxel.

    Parameters
    ----------
    value
        A number, None for 0, or text. Besides "NaN" and "Infinity", some writers quote plain
        numbers too.
    dtype
        The type of the array.

    Returns
    -------
    numpy.ndarray
        With no axes.

    Raises
    ------
    MetadataError
        If it is not a number, or a type of whole numbers cannot hold it exactly.
    """
    cause = f"The fill value {value!r:.80} does not fit the type {dtype}"
    if value is None:
        value = 0
    elif isinstance(value, str):
        # A float would lose the last digits of a large whole number.
        is_whole = dtype.kind != "f" and value.lstrip("-").isdecimal()
        parse = int if is_whole else float
        with decoding(cause, raises=MetadataError):
            value = parse(value)
    with decoding(cause, raises=MetadataError), np.errstate(invalid="ignore", over="ignore"):
        stated = np.array(value)
        fill_value = stated.astype(dtype).reshape(())
    if dtype.kind != "f" and fill_value.item() != stated.item():
        raise MetadataError(cause)
    return fill_value


def _checked_codec(value: object, what: str) -> Codec:
    codec = checked(value, dict, what)
    refuse_unsafe(required(codec, "id", str))
    return codec


class Zarr2Array(OneKeyPerChunk):
    """The voxels of a Zarr v2 array.

    Parameters
    ----------
    found
        The array's place, and its `.zarray`.

    Attributes
    ----------
    stored_dtype
        The type of the voxels, in the byte order in which they are stored.
    order
        "C" if the last axis changes fastest within a chunk, or "F" if the first does.
    filters, codec
        A chunk is written through each filter in turn, and then through the codec.
    separator
        What stands between the numbers in a chunk's key. It is None until that is known.

    Raises
    ------
    MetadataError
        If `.zarray` is malformed.
    NotAVolumeError
        If the array holds no real numbers.
    FormatError
        If it names a codec that is not one for numbers.
    """

    def __init__(self, found: StoredArray):
        metadata = found.document.content
        type_name = required_of_any_kind(metadata, "dtype")
        if not isinstance(type_name, str):  # records have a list of their fields here
            raise NotAVolumeError("The array holds records, not real numbers", found.location)
        dtype = voxel_dtype(type_name, found.location)
        super().__init__(
            found,
            shape=required(metadata, "shape", list),
            dtype=dtype,
            chunks=required(metadata, "chunks", list),
            fill_value=parse_fill_value(metadata.get("fill_value"), dtype),
        )
        self.stored_dtype = np.dtype(type_name)
        self.order: Literal["C", "F"] = "F" if metadata.get("order") == "F" else "C"

        self.codec: Codec | None = None
        if metadata.get("compressor") is not None:
            self.codec = _checked_codec(metadata["compressor"], "The compressor")
        filters = optional_or_empty(metadata, "filters", list)
        self.filters = [_checked_codec(value, "A filter") for value in filters]

        self.separator = metadata.get("dimension_separator") or self._separator_on_disk()
        if self.separator is not None and self.separator not in SEPARATORS:
            raise MetadataError(f"The dimension separator is {self.separator!r:.80}, not . or /")

    def _separator_on_disk(self) -> str | None:
        """Look at a chunk's name, since older writers nest chunks in folders without saying so."""
        if self.folder is None:
            return None
        for entry in some_entries(self.folder, _SAMPLED_ENTRIES):
            if CHUNK_NAME.fullmatch(entry.name):
                return "/" if entry.is_dir() else "."
        return None

    @property
    def has_fast_codec(self) -> bool:
        return self.codec is None or is_fast(self.codec["id"], self.codec)

    @property
    def encoding(self) -> object:
        with reading_from(self.location, "its filters"):
            filters = [load_codec(config).get_config() for config in self.filters]
        codec_name = self.codec["id"] if self.codec else None
        return self.stored_dtype, self.order, codec_name, filters

    def is_like(self, other: Stored) -> bool:
        if not (super().is_like(other) and isinstance(other, Zarr2Array)):
            return False
        # A separator that is not known yet agrees with either.
        return None in (self.separator, other.separator) or self.separator == other.separator

    def key(self, index: Index) -> str:
        return (self.separator or ".").join(map(str, index))

    def fetch(self, index: Index) -> bytes | None:
        if self.separator:
            return super().fetch(index)
        keys = [separator.join(map(str, index)) for separator in SEPARATORS]
        fetches: list[Callable[[], bytes | None]] = [partial(self._fetch_key, key) for key in keys]
        if self.chunk_store.is_remote:  # both requests go out before either is waited for
            fetches = [BackgroundCall(fetch).result for fetch in fetches]
        # The first chunk that is found settles the separator.
        for separator, fetch in zip(SEPARATORS, fetches, strict=True):
            data = fetch()
            if data is not None:
                self.separator = separator
                return data
        return None

    def decode(self, data: Any, index: Index) -> Voxels:
        limit = self.most_stored_bytes if self.filters else self.chunk_bytes
        for codec in (self.codec, *reversed(self.filters)):
            data = decompress(codec, data, limit)
        if not isinstance(data, bytes):  # filters and image codecs give arrays
            with decoding(DAMAGED):
                data = ensure_contiguous_ndarray(np.ascontiguousarray(data)).view("u1")
        chunk = voxels_from_bytes(data, self.stored_dtype, self.chunks, self.order)
        return chunk.astype(self.dtype, copy=False)

    def encode(self, values: Voxels) -> Any:
        chunk = self.padded(values)
        if self.order == "F":
            chunk = chunk.T
        # The chunk is not flattened, since an image codec needs its shape.
        data: Any = np.ascontiguousarray(chunk, self.stored_dtype)
        for codec in (*self.filters, self.codec):
            data = compress(codec, data)
        if isinstance(data, bytes):
            return data
        with decoding(REFUSED, raises=DestinationError):
            return ensure_contiguous_ndarray(data).view("u1")


def write_group(container: Path, name: str, attrs: dict[str, Any]) -> None:
    """Make a Zarr v2 group.

    Parameters
    ----------
    container, name, attrs
        As for `Writer.write_group`.
    """
    if attrs:
        write_json(container / name / ".zattrs", attrs)
    write_json(container / name / ".zgroup", {"zarr_format": 2})


def write_array(container: Path, name: str, spec: ArraySpec, attrs: dict[str, Any]) -> None:
    """Make a Zarr v2 array that has no chunks yet.

    Parameters
    ----------
    container, name, spec, attrs
        As for `Writer.write_array`.

    Raises
    ------
    OptionError
        If it is to have shards.
    """
    if spec.shards:
        raise OptionError("Zarr v2 has no shards", advice="Pass zarr_format=3 for a new container.")
    write_json(container / name / ".zattrs", attrs)
    metadata = {
        "zarr_format": 2,
        "shape": spec.shape,
        "chunks": spec.chunks,
        "dtype": spec.dtype.str,
        "compressor": spec.codec,
        "fill_value": spec.dtype.type(0).item(),
        "order": "C",
        "filters": None,
        "dimension_separator": "/",
    }
    write_json(container / name / ".zarray", metadata)
