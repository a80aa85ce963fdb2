"""Other libraries' arrays as sources, and the files that lie behind them.

An export must not replace the files that it reads from, even if it was handed them as a dask, zarr
or h5py array. So this module searches such an array for its files.
"""

from __future__ import annotations

import gc
import io
import os
import types
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path, PurePath
from typing import Any
from urllib.request import url2pathname

import numpy as np

from napari_volio.arrays.boxes import Box, Shape
from napari_volio.arrays.sources.base import Leaf, Piece, Source, Voxels
from napari_volio.arrays.threads import Task
from napari_volio.storage.forks import cached_property

# The search stops at these, since they refer to the program and not to an array's data.
_CODE_TYPES = (type, types.ModuleType, types.CodeType, types.FrameType, types.BuiltinFunctionType)
_LONGEST_PATH = 4096


class ExternalArray(Leaf):
    """Another library's array, as a source. It does not use the chunk cache.

    Parameters
    ----------
    data
        A numpy, dask, zarr or h5py array, or anything else that has `shape` and `dtype` and slices.
    """

    def __init__(self, data: Any):
        self.data = data
        self.shape = tuple(map(int, data.shape))
        dtype = getattr(data.dtype, "numpy_dtype", data.dtype)  # tensorstore has types of its own
        self.dtype = np.dtype(dtype).newbyteorder("=")
        self.chunks = tuple(max(1, size) for size in _chunks_of(data, self.shape))

    def read_tasks(self, box: Box, out: Voxels, cached: bool) -> list[Task]:
        return [partial(self._read_box, box, out)]

    def _read_box(self, box: Box, out: Voxels) -> None:
        block = self.data[box]
        if not hasattr(block, "__array__") and hasattr(block, "compute"):
            # With dask's setting `array.query-planning`, numpy cannot convert its arrays.
            block = block.compute()
        out[...] = np.asarray(block)

    def write_tasks(self, pieces: Sequence[Piece]) -> list[Task]:
        return [partial(self._write_pieces, pieces)]

    def _write_pieces(self, pieces: Sequence[Piece]) -> None:
        for _, box, values in pieces:
            self.data[box] = values

    @cached_property
    def _behind(self) -> list[Source | Path]:
        return list(_sources_and_paths_behind(self.data))

    @property
    def inputs(self) -> Sequence[Source]:
        return [item for item in self._behind if isinstance(item, Source)]

    @property
    def disk_paths(self) -> tuple[Path, ...]:  # type: ignore[override]
        return tuple(item for item in self._behind if isinstance(item, Path))


def _chunks_of(data: Any, shape: Shape) -> Shape:
    """Find an array's chunk shape. Without a regular one, each row counts as a chunk."""
    # Dask's `chunks` lists the length of every chunk, and its `chunksize` is the largest.
    chunks = getattr(data, "chunksize", None) or getattr(data, "chunks", None)
    if isinstance(chunks, tuple) and chunks and all(isinstance(size, int) for size in chunks):
        return chunks
    return (1,) * (len(shape) - 1) + shape[-1:]


def disk_paths_under(source: Source) -> list[Path]:
    """Find every local file or folder that the voxels of a source come from.

    Parameters
    ----------
    source
        Any source. Finding its indirect paths may open files.

    Returns
    -------
    list of Path
        Each once. In an HDF5 file, a path goes on with that of the dataset.
    """
    paths: list[Path] = []
    for item in source.walk():
        paths += item.disk_paths
        paths += item.indirect_disk_paths()
    return list(dict.fromkeys(paths))


def _sources_and_paths_behind(data: Any) -> Iterator[Source | Path]:
    """Find our sources and other libraries' files, in all the objects that an array is made of.

    Dask keeps an array in many ways, inlined or in a closure among them, and so do xarray and
    users' own classes. So every reference is followed, and not a list of known places.
    """
    waiting = [data]
    seen = {id(data)}
    while waiting:
        item = waiting.pop()
        if isinstance(item, Source):
            yield item
            continue
        for path in _paths_of(item):
            yield Path(os.path.realpath(path))
        for part in _parts_of(item):
            if id(part) not in seen and not isinstance(part, _CODE_TYPES):
                seen.add(id(part))
                waiting.append(part)


def _parts_of(item: Any) -> list[Any]:
    if isinstance(item, np.ndarray):  # it may be a view of a memory map
        return [item.base]
    if isinstance(item, types.FunctionType):  # its globals would lead to the whole program
        return [item.__closure__, item.__defaults__, item.__kwdefaults__]
    return gc.get_referents(item)


def _paths_of(item: Any) -> Iterator[str | Path]:
    # Going by the module's name spares us importing each library.
    library = str(type(item).__module__).partition(".")[0]
    if library == "zarr" and hasattr(item, "store_path"):
        yield from _zarr_paths(item)
    elif library == "h5py" and hasattr(item, "is_virtual") and item.id.valid:
        yield from _h5py_paths(item)
    elif library == "z5py" and hasattr(item, "chunks") and hasattr(item, "file"):
        yield Path(item.file.filename, item.name.strip("/"))
    elif library == "tensorstore" and hasattr(item, "kvstore"):
        yield from _tensorstore_paths(item.spec().to_json(), "")
    elif isinstance(item, np.memmap) and item.filename:
        yield item.filename
    elif isinstance(item, io.FileIO) and isinstance(item.name, str):
        yield item.name
    elif _looks_like_a_path(item) and os.path.exists(item):  # as in `dask.delayed(imread)(path)`
        yield Path(item)


def _looks_like_a_path(item: Any) -> bool:
    if isinstance(item, PurePath):
        return True
    if not isinstance(item, str) or len(item) > _LONGEST_PATH:
        return False
    has_suffix = "." in item.strip(".")  # so that "." and ".." do not count
    return has_suffix or os.path.isabs(item)


def _zarr_paths(array: Any) -> Iterator[Path]:
    store = array.store_path.store
    store = getattr(store, "_store", store)  # a wrapper, such as for logging, holds the real one
    container = getattr(store, "root", None) or getattr(store, "path", None)
    if container:
        yield Path(container, array.store_path.path)


def _h5py_paths(dataset: Any) -> Iterator[Path]:
    file = Path(dataset.file.filename)
    yield file / (dataset.name or "").strip("/")
    if dataset.is_virtual:
        for part in dataset.virtual_sources():
            part_file = file if part.file_name == "." else file.parent / part.file_name
            yield part_file / part.dset_name.strip("/")


def _tensorstore_paths(spec: Any, inner: str) -> Iterator[Path]:
    """Search a spec, which nests others for a cast, a stack, a zip or shards.

    `inner` is the path that the enclosing spec names within this one.
    """
    if isinstance(spec, str) and spec.startswith("file://"):
        yield Path(url2pathname(spec.removeprefix("file://")), inner)
    elif isinstance(spec, dict) and spec.get("driver") == "file":
        yield Path(spec.get("path", ""), inner)
    elif isinstance(spec, dict):
        for part in spec.values():
            yield from _tensorstore_paths(part, spec.get("path", ""))
    elif isinstance(spec, list):
        for part in spec:
            yield from _tensorstore_paths(part, "")
