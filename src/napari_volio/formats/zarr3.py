"""Zarr v3, through tensorstore where it can be used and zarr-python elsewhere."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_volio.arrays.boxes import Box, Index, Shape, cell_box
from napari_volio.arrays.chunked import checked_shape, voxel_dtype
from napari_volio.arrays.source import Voxels
from napari_volio.errors import FormatError, MetadataError, NotAVolumeError, OptionError
from napari_volio.formats.codecs import Codec, refuse_unsafe
from napari_volio.formats.keyed import Description, InStore
from napari_volio.formats.spec import ArraySpec
from napari_volio.formats.stores.base import Store, join
from napari_volio.formats.stores.folder import write_json
from napari_volio.formats.zarr2 import parse_fill_value

FORMAT = "Zarr v3"

_SHARDING = "sharding_indexed"
# The spec's codecs and their settings, with defaults. Both libraries refuse any other key.
_SETTINGS: dict[str, dict[str, Any]] = {
    "bytes": {"endian": "little"},
    "transpose": {"order": "C"},
    "crc32c": {},
    "gzip": {"level": 6},
    "zstd": {"level": 0, "checksum": False},
    "blosc": {"cname": "zstd", "clevel": 5, "shuffle": "noshuffle", "typesize": 1, "blocksize": 0},
    _SHARDING: {"chunk_shape": [], "codecs": [], "index_codecs": [], "index_location": "end"},
}
_FIRST_PROCESS = os.getpid()


def describe(store: Store, prefix: str) -> Description | None:
    metadata = store.json(join(prefix, "zarr.json"))
    if metadata is None:
        return None
    attrs = metadata.get("attributes") or {}
    if metadata.get("node_type") == "array":
        names = metadata.get("dimension_names")
        axes = tuple(names) if names and all(names) else None
        return Description(attrs, partial(Zarr3Array, store, prefix, metadata), axes)
    listed = (metadata.get("consolidated_metadata") or {}).get("metadata", ())
    return Description(attrs, listed=tuple(listed) if store.is_remote else ())


def _tidy(codecs: list[Any], ndim: int, label: str, others: list[str]) -> list[dict[str, Any]]:
    """The codecs as the spec spells them. Those beyond the spec are added to `others`."""
    tidied = []
    for codec in codecs:
        name = codec if isinstance(codec, str) else codec["name"]
        given = {} if isinstance(codec, str) else codec.get("configuration") or {}
        name = "bytes" if name == "endian" else name
        if name in _SETTINGS:
            given = {key: given.get(key, default) for key, default in _SETTINGS[name].items()}
        else:
            refuse_unsafe(name.removeprefix("numcodecs."), label)
            others.append(name)
        if name == "transpose" and isinstance(given["order"], str):
            given["order"] = list(range(ndim))[:: -1 if given["order"] == "F" else 1]
        if name == "gzip" and given["level"] < 0:
            given["level"] = 6
        if name == _SHARDING:
            given["codecs"] = _tidy(given["codecs"], ndim, label, others)
            given["index_codecs"] = _tidy(given["index_codecs"], ndim + 1, label, others)
        tidied.append({"name": name, "configuration": given})
    return tidied


class Zarr3Array(InStore):
    def __init__(self, store: Store, prefix: str, metadata: dict[str, Any]):
        label, data_type = store.label(prefix), metadata["data_type"]
        if not str(data_type).startswith(("bool", "int", "uint", "float")):
            raise NotAVolumeError(f"{label} holds {data_type}, not real numbers")
        if metadata["chunk_grid"]["name"] != "regular" or metadata.get("storage_transformers"):
            raise FormatError(f"{label} has an irregular chunk grid or a storage transformer")
        dtype = voxel_dtype(data_type, label)
        self.extra_codecs: list[str] = []
        codecs = _tidy(metadata["codecs"], len(metadata["shape"]), label, self.extra_codecs)
        outer = metadata["chunk_grid"]["configuration"]["chunk_shape"]
        self.shards = checked_shape(outer, "the chunk shape", label, minimum=1)
        inner = (
            codecs[0]["configuration"]["chunk_shape"] if codecs[0]["name"] == _SHARDING else outer
        )
        fill = metadata.get("fill_value")
        if isinstance(fill, str) and fill.startswith("0x"):
            fill_value = np.array(int(fill, 16), f"u{dtype.itemsize}").view(dtype)
        else:
            fill_value = parse_fill_value(fill, dtype)
        super().__init__(store, prefix, metadata["shape"], dtype, inner, fill_value)
        if len(self.shards) != self.ndim:
            raise MetadataError(f"{label}: shards {self.shards} do not fit the shape {self.shape}")
        kept = (
            "zarr_format",
            "node_type",
            "shape",
            "data_type",
            "chunk_grid",
            "chunk_key_encoding",
        )
        self.metadata = {key: metadata[key] for key in kept} | {"codecs": codecs}
        self.metadata["fill_value"] = fill_value.item() if np.isfinite(fill_value) else fill
        self._engines: dict[int, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_engines": {}}

    @property
    def write_unit(self) -> Shape:
        return self.shards

    @property
    def _uses_tensorstore(self) -> bool:
        # tensorstore aborts the process when it is used after a fork, as daisy's workers would.
        return bool(self.location) and not self.extra_codecs and os.getpid() == _FIRST_PROCESS

    def _engine(self) -> Any:
        if os.getpid() not in self._engines:
            self._engines[os.getpid()] = self._open_engine()
        return self._engines[os.getpid()]

    def _open_engine(self) -> Any:
        if not self._uses_tensorstore:
            from napari_volio.formats.zarr_python import open_array

            return open_array(self.chunk_store, self.prefix, self.metadata, self.extra_codecs)
        import tensorstore

        spec = {
            "driver": "zarr3",
            "kvstore": {"driver": "file", "path": f"{self.location}/"},
            "metadata": self.metadata,
            "context": {"file_io_sync": False},
        }
        return tensorstore.open(spec, open=True, assume_metadata=True).result()

    def load(self, indices: Sequence[Index]) -> Iterator[Voxels]:
        self.require_folder()
        engine = self._engine()
        boxes = [cell_box(index, self.chunks, self.shape) for index in indices]
        if not self._uses_tensorstore:
            return (engine[box] for box in boxes)
        import tensorstore

        with tensorstore.Batch() as batch:
            reads = [engine[box].read(batch=batch) for box in boxes]
        return (read.result() for read in reads)

    def store(self, box: Box, values: Voxels) -> None:
        self.require_folder()
        try:
            self._engine()[box] = values
        except ValueError as error:  # how tensorstore reports a full disk
            raise OSError(str(error).partition(" [")[0]) from error


def _compression(codec: Codec | None, itemsize: int) -> list[dict[str, Any]]:
    if codec is None:
        return []
    if codec["id"] not in ("gzip", "zstd", "blosc"):
        raise OptionError(f"Zarr v3 has no {codec['id']} codec; use gzip, zstd or blosc")
    settings = {key: codec.get(key, default) for key, default in _SETTINGS[codec["id"]].items()}
    if codec["id"] == "blosc":
        shuffles = {0: "noshuffle", 2: "bitshuffle"}
        settings |= {"typesize": itemsize, "shuffle": shuffles.get(settings["shuffle"], "shuffle")}
    return [{"name": codec["id"], "configuration": settings}]


def write_group(container: Path, name: str, attrs: dict[str, Any]) -> None:
    metadata = {"zarr_format": 3, "node_type": "group", "attributes": attrs}
    write_json(container / name / "zarr.json", metadata)


def write_array(container: Path, name: str, spec: ArraySpec, attrs: dict[str, Any]) -> None:
    plain = {"name": "bytes", "configuration": {"endian": "little"}}
    codecs = [plain, *_compression(spec.codec, spec.dtype.itemsize)]
    if spec.shards:
        sharding = {
            "chunk_shape": spec.chunks,
            "codecs": codecs,
            "index_codecs": [plain, {"name": "crc32c"}],
            "index_location": "end",
        }
        codecs = [{"name": _SHARDING, "configuration": sharding}]
    grid = {"name": "regular", "configuration": {"chunk_shape": spec.shards or spec.chunks}}
    metadata = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": spec.shape,
        "data_type": spec.dtype.name,
        "chunk_grid": grid,
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": spec.dtype.type(0).item(),
        "codecs": codecs,
        "dimension_names": spec.axis_names,
        "attributes": attrs,
    }
    write_json(container / name / "zarr.json", metadata)
