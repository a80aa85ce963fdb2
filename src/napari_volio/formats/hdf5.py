"""The tree of an HDF5 file, and making new datasets in one."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Hashable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
from h5py._objects import phil as h5py_lock

from napari_volio.arrays.boxes import clip
from napari_volio.arrays.tree import Node, parsing
from napari_volio.errors import CorruptDataError, DestinationError, OptionError
from napari_volio.formats.codecs import Codec
from napari_volio.formats.hdf5_array import open_dataset
from napari_volio.formats.hdf5_file import (
    read_attributes,
    reading,
    resolve_links,
    updating,
)
from napari_volio.formats.spec import ArraySpec

FORMAT = "HDF5"


class Hdf5Node(Node):
    format = FORMAT

    def __init__(self, item: h5py.HLObject, container: str, parent: Node | None, name: str):
        super().__init__(container, parent, name, read_attributes(item))
        self._address = (Path(item.file.filename).resolve(), h5py.h5o.get_info(item.id).addr)
        if isinstance(item, h5py.Dataset):
            self.open_source = partial(open_dataset, Path(container), self.path, self.label)

    @property
    def identity(self) -> Hashable:
        return self._address

    @cached_property
    def locations(self) -> tuple[Path, ...]:
        with reading(Path(self.container)) as file:
            item = file[self.path or "/"]
            virtual = item.virtual_sources() if self.is_array and item.is_virtual else []
            own = Path(item.file.filename)
            parts = {
                (own if part.file_name == "." else own.parent / part.file_name).resolve()
                / part.dset_name.strip("/")
                for part in virtual
            }
            return (resolve_links(file, self.path), *sorted(parts))

    @cached_property
    def _names(self) -> list[str]:
        if self.is_array:
            return []
        with parsing(self.label, "the group"), reading(Path(self.container)) as file:
            return [name for name in file[self.path or "/"] if isinstance(name, str)]

    def names(self) -> list[str]:
        return self._names

    def load_child(self, name: str) -> Node | None:
        path = self.join(name)
        with parsing(self.label, repr(name)), reading(Path(self.container)) as file:
            if self.is_array or file.get(path, getlink=True) is None:
                return None
            item = file.get(path)
            if item is None:
                raise CorruptDataError(f"{self.label}/{name} is a link to something missing")
            return (
                None
                if isinstance(item, h5py.Datatype)
                else Hdf5Node(item, self.container, self, name)
            )


def open_file(path: Path) -> Node:
    with parsing(str(path), "the root group"), reading(path) as file:
        return Hdf5Node(file["/"], str(path), None, "")


def _set_attributes(item: h5py.HLObject, attrs: dict[str, Any]) -> None:
    for name, value in attrs.items():
        item.attrs[name] = json.dumps(value) if isinstance(value, dict) else value


def _compression(codec: Codec | None) -> Any:
    if codec is None:
        return {}
    if codec["id"] in ("gzip", "zlib"):
        return {"compression": "gzip", "compression_opts": codec.get("level", 5)}
    if codec["id"] == "zstd":
        return hdf5plugin.Zstd(codec.get("level", 3))
    if codec["id"] == "blosc":
        return hdf5plugin.Blosc(codec["cname"], codec["clevel"], abs(codec["shuffle"]))
    raise OptionError(f"HDF5 cannot be written with {codec['id']}; use gzip, zstd or blosc")


def write_group(container: Path, name: str, attrs: dict[str, Any]) -> None:
    with updating(container, "a") as file:
        _set_attributes(file.require_group(name or "/"), attrs)


def write_array(container: Path, name: str, spec: ArraySpec, attrs: dict[str, Any]) -> None:
    if spec.shards:
        raise OptionError("shards need Zarr v3, not HDF5")
    options = {"chunks": clip(spec.chunks, spec.shape), **_compression(spec.codec)}
    with updating(container, "a") as file:
        _set_attributes(file.create_dataset(name, spec.shape, spec.dtype, **options), attrs)


def merge(original: Path, addition: Path, name: str, result: Path) -> None:
    """Write `result`: a copy of `original` that has `addition`'s `name` in place of its own."""
    busy = DestinationError(f"{original} is open for writing elsewhere; close it there first")
    if not os.access(original, os.W_OK):
        raise DestinationError(f"{original} is write-protected")
    try:
        with h5py_lock:
            # What a writer went on to store in the old file would be lost, so HDF5's lock is held.
            guard = h5py.File(original, "r")
    except OSError as error:
        raise busy from error
    with guard:
        if guard.mode != "r":
            raise busy
        shutil.copyfile(original, result)
    with h5py.File(result, "r+") as merged, reading(addition) as file:
        folder, _, leaf = name.rpartition("/")
        group = merged.require_group(folder or "/")
        if leaf in group:
            del group[leaf]
        file.copy(name, group, leaf)
