"""Other libraries' arrays as sources, and the files that lie behind them."""

from __future__ import annotations

import gc
import io
import os
import types
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from typing import Any
from urllib.request import url2pathname

import numpy as np

from napari_volio.arrays.boxes import Box
from napari_volio.arrays.sources.base import Leaf, Piece, Source, Voxels
from napari_volio.arrays.threads import Task
from napari_volio.storage.forks import cached_property

# What these refer to is the program, not an array's data.
_CODE = (type, types.ModuleType, types.CodeType, types.FrameType, types.BuiltinFunctionType)
_LONGEST_PATH = 4096


class ExternalArray(Leaf):
    """Someone else's array: numpy, dask, zarr, h5py, or anything else that slices."""

    def __init__(self, data: Any):
        self.data = data
        self.shape = tuple(map(int, data.shape))
        self.dtype = np.dtype(getattr(data.dtype, "numpy_dtype", data.dtype)).newbyteorder("=")
        chunks = getattr(data, "chunksize", None) or getattr(data, "chunks", None)
        regular = isinstance(chunks, tuple) and all(isinstance(size, int) for size in chunks)
        unchunked = (*[1] * (self.ndim - 1), *self.shape[-1:])
        self.chunks = tuple(max(1, size) for size in (chunks if regular and chunks else unchunked))

    def read_tasks(self, box: Box, out: Voxels, cached: bool) -> list[Task]:
        return [lambda: out.__setitem__(..., np.asarray(self.data[box]))]

    def write_tasks(self, pieces: Sequence[Piece]) -> list[Task]:
        def write() -> None:
            for _, box, values in pieces:
                self.data[box] = values

        return [write]

    @cached_property
    def _behind(self) -> list[Source | Path]:
        return list(_found_behind(self.data))

    @property
    def inputs(self) -> Sequence[Source]:
        return [item for item in self._behind if isinstance(item, Source)]

    @property
    def disk_paths(self) -> tuple[Path, ...]:  # type: ignore[override]
        return tuple(item for item in self._behind if isinstance(item, Path))


def _found_behind(data: Any) -> Iterator[Source | Path]:
    """Our sources and other libraries' files, in all the objects that `data` is made of.

    dask keeps an array in many ways, inlined or in a closure among them, and so do xarray and
    users' own classes. So every reference is followed, and not a list of known places.
    """
    waiting, seen = [data], {id(data)}
    while waiting:
        item = waiting.pop()
        if isinstance(item, Source):
            yield item
            continue
        yield from (Path(os.path.realpath(path)) for path in _paths_of(item))
        for part in _parts_of(item):
            if id(part) not in seen and not isinstance(part, _CODE):
                seen.add(id(part))
                waiting.append(part)


def _library_of(item: Any) -> str:
    return str(type(item).__module__).partition(".")[0]


def _parts_of(item: Any) -> list[Any]:
    if isinstance(item, np.ndarray):
        return [item.base]
    if isinstance(item, types.FunctionType):  # not its globals
        return [item.__closure__, item.__defaults__, item.__kwdefaults__]
    return gc.get_referents(item)


def _paths_of(item: Any) -> Iterator[str | Path]:
    library = _library_of(item)
    if library == "zarr" and hasattr(item, "store_path"):
        store = item.store_path.store
        store = getattr(store, "_store", store)  # under a wrapper
        folder = getattr(store, "root", None) or getattr(store, "path", None)
        if folder:
            yield Path(folder, item.store_path.path)
    elif library == "h5py" and hasattr(item, "is_virtual") and item.id.valid:
        file = Path(item.file.filename)
        yield file / (item.name or "").strip("/")
        for part in item.virtual_sources() if item.is_virtual else ():
            holder = file if part.file_name == "." else file.parent / part.file_name
            yield holder / part.dset_name.strip("/")
    elif library == "z5py" and hasattr(item, "chunks") and hasattr(item, "file"):
        yield Path(item.file.filename, item.name.strip("/"))
    elif library == "tensorstore" and hasattr(item, "kvstore"):
        yield from _paths_in_spec(item.spec().to_json(), "")
    elif isinstance(item, np.memmap) and item.filename:
        yield item.filename
    elif isinstance(item, io.FileIO) and isinstance(item.name, str):
        yield item.name
    elif _looks_like_a_path(item) and os.path.exists(item):  # as `dask.delayed(imread)` holds
        yield Path(item)


def _looks_like_a_path(item: Any) -> bool:
    if not isinstance(item, str) or len(item) > _LONGEST_PATH:
        return isinstance(item, PurePath)
    return "." in item.strip(".") or os.path.isabs(item)


def _paths_in_spec(spec: Any, inner: str) -> Iterator[Path]:
    """tensorstore nests specs, for a cast, a stack, a zip or shards."""
    if isinstance(spec, str) and spec.startswith("file://"):
        yield Path(url2pathname(spec.removeprefix("file://")), inner)
    elif isinstance(spec, dict) and spec.get("driver") == "file":
        yield Path(spec.get("path", ""), inner)
    elif isinstance(spec, dict | list):
        inner = spec.get("path", "") if isinstance(spec, dict) else ""
        for part in spec.values() if isinstance(spec, dict) else spec:
            yield from _paths_in_spec(part, inner)


def disk_paths_under(source: Source) -> list[Path]:
    """Every local file or folder that the voxels of `source` come from."""
    found = ((*item.disk_paths, *item.indirect_disk_paths()) for item in source.walk())
    return list(dict.fromkeys(path for paths in found for path in paths))
