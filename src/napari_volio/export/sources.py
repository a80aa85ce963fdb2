"""Which files an array's voxels come from, so that an export never replaces them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from napari_volio.arrays.array import Array


def storage_of(array: Array) -> list[Path]:
    return [*(array.origin.locations if array.origin else ()), *_found_in(array.data)]


def _found_in(data: Any) -> Iterator[Path]:
    """Through views, wrappers and dask graphs, down to our own, zarr's, h5py's or a memmap."""
    kind = type(data).__module__.partition(".")[0]
    if kind == "zarr":
        for folder in filter(None, (getattr(data.store, name, None) for name in ("root", "path"))):
            yield Path(folder, data.path).resolve()
    elif kind == "h5py":
        yield Path(data.file.filename).resolve() / data.name.strip("/")
    elif kind == "numpy" and getattr(data, "filename", None):
        yield Path(data.filename).resolve()
    elif hasattr(data, "__dask_graph__"):
        for name, layer in getattr(data.dask, "layers", {}).items():
            for stored in layer.values() if name.startswith("original-") else ():
                yield from _found_in(stored)
    elif kind == "napari_volio":
        if getattr(data, "location", None):
            yield data.location
        for name in ("base", "source", "data"):
            yield from _found_in(getattr(data, name, None))
