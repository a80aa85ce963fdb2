"""Zarr v2. A chunk is one file, passed through numcodecs filters and a compressor."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numcodecs.compat import ensure_contiguous_ndarray

from napari_volio.arrays.boxes import Index
from napari_volio.arrays.sources.base import Voxels
from napari_volio.arrays.sources.chunked import voxel_dtype
from napari_volio.arrays.sources.stored import Stored
from napari_volio.errors import DestinationError, NotAVolumeError, OptionError, parsing
from napari_volio.formats.codecs import compress, decompress, load_codec, refuse_unsafe
from napari_volio.formats.container_folders import CHUNK_NAME
from napari_volio.formats.keyed_arrays import Description, OneKeyPerChunk, StoredArray
from napari_volio.formats.writing import ArraySpec
from napari_volio.storage.files import write_json
from napari_volio.storage.locations import join_keys
from napari_volio.storage.paths import some_entries
from napari_volio.storage.stores.base import DeniedError, Store
from napari_volio.storage.watching import Watch

FORMAT = "Zarr v2"


def describe(store: Store, prefix: str) -> Description | None:
    array = store.document(join_keys(prefix, ".zarray"))
    stated = store.document(join_keys(prefix, ".zattrs"))
    attrs = stated.content if stated else {}
    watch = stated.watch if stated else store.watch_for(join_keys(prefix, ".zattrs"))
    if array is not None:
        axes = attrs.get("_ARRAY_DIMENSIONS")
        return Description(
            attrs,
            Watch.joined([array.watch, watch]),
            partial(Zarr2Array, StoredArray(store, prefix, array, describe)),
            tuple(axes) if isinstance(axes, list) else None,
        )
    if stated is None and store.document(join_keys(prefix, ".zgroup")) is None:
        return None
    return Description(
        attrs, watch, listed=_listed(store) if store.is_remote and not prefix else ()
    )


def _listed(store: Store) -> tuple[str, ...]:
    try:
        consolidated = store.document(".zmetadata")
    except DeniedError:  # it is only a help in finding the datasets
        return ()
    keys = consolidated.content.get("metadata", ()) if consolidated else ()
    return tuple(key.rpartition("/")[0] for key in keys)


def parse_fill_value(value: Any, dtype: np.dtype[Any]) -> Any:
    """Besides "NaN" and "Infinity", some writers quote plain numbers."""
    if isinstance(value, str):
        is_whole = dtype.kind != "f" and value.lstrip("-").isdecimal()
        value = int(value) if is_whole else float(value)
    stated = np.array(0 if value is None else value)
    with np.errstate(invalid="ignore", over="ignore"):
        fill_value = stated.astype(dtype).reshape(())
    if dtype.kind != "f" and fill_value.item() != stated.item():
        raise ValueError(f"the fill value {value} does not fit the type {dtype}")
    return fill_value


class Zarr2Array(OneKeyPerChunk):
    def __init__(self, found: StoredArray):
        metadata, location = found.document.content, found.location
        if not isinstance(metadata["dtype"], str):
            raise NotAVolumeError(f"{location} holds records")
        dtype = voxel_dtype(metadata["dtype"], location)
        fill_value = parse_fill_value(metadata.get("fill_value"), dtype)
        super().__init__(found, metadata["shape"], dtype, metadata["chunks"], fill_value)
        self.stored_dtype = np.dtype(metadata["dtype"])
        self.is_fortran = metadata.get("order") == "F"
        self.codec = metadata.get("compressor")
        self.filters = metadata.get("filters") or []
        for codec in self.filters if self.codec is None else (self.codec, *self.filters):
            refuse_unsafe(codec["id"])
        self.separator = metadata.get("dimension_separator") or self._separator_on_disk()
        if self.separator not in (None, "/", "."):
            raise ValueError(f"{self.separator!r} cannot part a chunk's key")

    def _separator_on_disk(self) -> str | None:
        """Older writers nest chunks without saying so."""
        for entry in some_entries(self.folder, 32) if self.folder else ():
            if CHUNK_NAME.fullmatch(entry.name):
                return "/" if entry.is_dir() else "."
        return None

    @property
    def encoding(self) -> object:
        with parsing(self.location, "the filters"):
            filters = [load_codec(config).get_config() for config in self.filters]
        return self.stored_dtype, self.is_fortran, self.codec and self.codec["id"], filters

    def is_like(self, other: Stored) -> bool:
        separators = {self.separator, getattr(other, "separator", None)} - {None}
        return super().is_like(other) and len(separators) < 2

    def key(self, index: Index) -> str:
        return (self.separator or ".").join(map(str, index))

    def fetch(self, index: Index) -> bytes | None:
        if self.separator:
            return super().fetch(index)
        for separator in "./":
            data = self.fetch_key(separator.join(map(str, index)))
            if data is not None:
                self.separator = separator
                return data
        return None

    def decode(self, data: Any, index: Index) -> Voxels:
        limit = self.most_stored_bytes if self.filters else self.chunk_bytes
        for codec in (self.codec, *reversed(self.filters)):
            data = decompress(codec, data, limit)
        if not isinstance(data, bytes):
            data = ensure_contiguous_ndarray(np.ascontiguousarray(data)).view("u1")
        flat: Voxels = np.frombuffer(data, self.stored_dtype)
        chunk = flat.reshape(self.chunks, order="F" if self.is_fortran else "C")
        return chunk.astype(self.dtype, copy=False)

    def encode(self, values: Voxels) -> Any:
        chunk = self.padded(values)
        # With its shape, which an image codec needs.
        data: Any = np.ascontiguousarray(chunk.T if self.is_fortran else chunk, self.stored_dtype)
        try:
            for codec in (*self.filters, self.codec):
                data = compress(codec, data)
        except (ValueError, RuntimeError) as error:  # imagecodecs' errors are RuntimeErrors
            raise DestinationError(
                f"{self.location}: its codec refuses a chunk: {error}"
            ) from error
        return data if isinstance(data, bytes) else ensure_contiguous_ndarray(data).view("u1")


def write_group(container: Path, name: str, attrs: dict[str, Any]) -> None:
    if attrs:
        write_json(container / name / ".zattrs", attrs)
    write_json(container / name / ".zgroup", {"zarr_format": 2})


def write_array(container: Path, name: str, spec: ArraySpec, attrs: dict[str, Any]) -> None:
    if spec.shards:
        raise OptionError("shards need Zarr v3; pass zarr_format=3 for a new container")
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
