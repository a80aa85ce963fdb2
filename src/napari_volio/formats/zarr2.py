"""Zarr v2. A chunk is one file, passed through numcodecs filters and a compressor."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numcodecs.compat import ensure_contiguous_ndarray

from napari_volio.arrays.boxes import Index
from napari_volio.arrays.chunked import voxel_dtype
from napari_volio.arrays.source import Voxels
from napari_volio.errors import NotAVolumeError, OptionError
from napari_volio.formats.codecs import compress, decompress, load_codec, refuse_unsafe
from napari_volio.formats.keyed import Description, OneKeyPerChunk
from napari_volio.formats.spec import ArraySpec
from napari_volio.formats.stores.base import Store, join
from napari_volio.formats.stores.folder import CHUNK_NAME, some_entries, write_json

FORMAT = "Zarr v2"


def describe(store: Store, prefix: str) -> Description | None:
    metadata = store.json(join(prefix, ".zarray"))
    attrs = store.json(join(prefix, ".zattrs"))
    if metadata is not None:
        axes = (attrs or {}).get("_ARRAY_DIMENSIONS")
        opener = partial(Zarr2Array, store, prefix, metadata)
        return Description(attrs or {}, opener, tuple(axes) if isinstance(axes, list) else None)
    if attrs is None and store.json(join(prefix, ".zgroup")) is None:
        return None
    consolidated = store.json(".zmetadata") if store.is_remote and not prefix else None
    keys = (consolidated or {}).get("metadata", ())
    return Description(attrs or {}, listed=tuple(key.rpartition("/")[0] for key in keys))


def parse_fill_value(value: Any, dtype: np.dtype[Any]) -> Any:
    """Besides "NaN" and "Infinity", some writers quote plain numbers."""
    if isinstance(value, str):
        value = float(value) if dtype.kind == "f" or not value.isdecimal() else int(value)
    return np.array(value or 0).astype(dtype).reshape(())


class Zarr2Array(OneKeyPerChunk):
    def __init__(self, store: Store, prefix: str, metadata: dict[str, Any]):
        label = store.label(prefix)
        if not isinstance(metadata["dtype"], str):
            raise NotAVolumeError(f"{label} holds records")
        dtype = voxel_dtype(metadata["dtype"], label)
        fill_value = parse_fill_value(metadata.get("fill_value"), dtype)
        super().__init__(store, prefix, metadata["shape"], dtype, metadata["chunks"], fill_value)
        self.stored_dtype = np.dtype(metadata["dtype"])
        self.order: Any = metadata.get("order") or "C"
        self.codec = metadata.get("compressor")
        self.filters = metadata.get("filters") or []
        for codec in filter(None, (self.codec, *self.filters)):
            refuse_unsafe(codec["id"], label)
        self.separator = metadata.get("dimension_separator") or self._separator_on_disk()

    def _separator_on_disk(self) -> str | None:
        """Older writers nest chunks without saying so."""
        for entry in some_entries(self.location, 32) if self.location else ():
            if CHUNK_NAME.fullmatch(entry.name):
                return "/" if entry.is_dir() else "."
        return None

    def key(self, index: Index) -> str:
        return (self.separator or ".").join(map(str, index))

    def fetch(self, index: Index) -> bytes | None:
        if self.separator:
            return super().fetch(index)
        for separator in "./":
            data = self.chunk_store.get(join(self.prefix, separator.join(map(str, index))))
            if data is not None:
                self.separator = separator
                return data
        return None

    def decode(self, data: bytes, index: Index) -> Voxels:
        plain = decompress(self.codec, data, None if self.filters else self.chunk_bytes, self.label)
        for config in reversed(self.filters):
            plain = load_codec(config, self.label).decode(plain)
        if not isinstance(plain, bytes):
            plain = ensure_contiguous_ndarray(np.ascontiguousarray(plain)).view("u1")
        chunk: Voxels = np.frombuffer(plain, self.stored_dtype).reshape(
            self.chunks, order=self.order
        )
        return chunk.astype(self.dtype, copy=False)

    def encode(self, values: Voxels) -> Any:
        data = self.padded(values).astype(self.stored_dtype, copy=False).ravel(self.order)
        for config in self.filters:
            data = load_codec(config, self.label).encode(data)
        return compress(self.codec, data, self.label)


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
