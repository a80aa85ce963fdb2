"""The tree of an HDF5 file, and making new datasets in one."""

from __future__ import annotations

import json
import posixpath
import secrets
from collections.abc import Callable, Hashable
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin

from napari_volio.arrays.boxes import clip
from napari_volio.arrays.tree import Node
from napari_volio.errors import CorruptDataError, OptionError, parsing
from napari_volio.formats.codecs import Codec
from napari_volio.formats.hdf5_array import open_dataset
from napari_volio.formats.hdf5_file import (
    Address,
    read_attributes,
    read_file,
    resolve_links,
    updating,
)
from napari_volio.formats.spec import ArraySpec
from napari_volio.storage.forks import cached_property
from napari_volio.storage.locations import disk_identity
from napari_volio.storage.watching import Watch

FORMAT = "HDF5"


class Hdf5Node(Node):
    """A group or dataset. `address` is where it really is, which a link may make another file."""

    format = FORMAT

    def __init__(
        self, item: h5py.HLObject, address: Address, container: str, parent: Node | None, name: str
    ):
        super().__init__(container, parent, name, read_attributes(item))
        self.address = address
        self._number = h5py.h5o.get_info(item.id).addr
        if isinstance(item, h5py.Dataset):
            self.open_source = partial(open_dataset, address, self.label)

    @property
    def identity(self) -> Hashable:
        return disk_identity(self.address.file), self._number

    @cached_property
    def locations(self) -> tuple[Path, ...]:
        return self.source.locations if self.is_array else (self.address.location,)

    @cached_property
    def _names(self) -> list[str]:
        if self.is_array:
            return []
        with parsing(self.label, "the group"):
            names = read_file(self.address.file, lambda file: list(file[self.address.name]))
        return [name for name in names if isinstance(name, str)]

    def names(self) -> list[str]:
        return self._names

    def load_child(self, name: str) -> Node | None:
        if self.is_array:
            return None
        address = Address(self.address.file, posixpath.join(self.address.name, name))

        def load(file: h5py.File) -> Node | Address | None:
            link = file.get(address.name, getlink=True)
            if isinstance(link, h5py.HardLink):
                return self._child_at(address, name, file)
            return None if link is None else address

        with parsing(self.label, repr(name)):
            watch = Watch.of_file(address.file)
            child = read_file(address.file, load)
            if isinstance(child, Address):
                target = resolve_links(child)
                watch.add_file(target.file)
                child = read_file(target.file, partial(self._child_at, target, name))
        if child is not None:
            child.watch = watch
        return child

    def _child_at(self, address: Address, name: str, file: h5py.File) -> Node | None:
        item = file.get(address.name)
        if item is None:
            raise CorruptDataError(f"{self.label}/{name} is a link to something missing")
        if isinstance(item, h5py.Datatype):
            return None
        return Hdf5Node(item, address, self.container, self, name)


def open_file(path: Path) -> Hdf5Node:
    address, watch = Address(path, "/"), Watch.of_file(path)
    with parsing(str(path), "the root group"):
        root = read_file(path, lambda file: Hdf5Node(file["/"], address, str(path), None, ""))
    root.watch = watch
    return root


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
    container.touch()
    with updating(container) as (file, _):
        _set_attributes(file.require_group(name or "/"), attrs)


def write_array(container: Path, name: str, spec: ArraySpec, attrs: dict[str, Any]) -> None:
    if spec.shards:
        raise OptionError("shards need Zarr v3, not HDF5")
    options = {"chunks": clip(spec.chunks, spec.shape), **_compression(spec.codec)}
    container.touch()
    with updating(container) as (file, _):
        _set_attributes(file.create_dataset(name, spec.shape, spec.dtype, **options), attrs)


def merge(draft: Path, name: str, target: Address, check: Callable[[], None]) -> None:
    """Copy `name` of our own file `draft` to `target`, in place of what is there.

    It is one transaction, and `check` is called as for `updating`.
    """
    with updating(target.file, check) as (file, changes), h5py.File(draft, "r") as addition:
        folder, leaf = posixpath.split(target.name)
        group = file.require_group(folder)
        # The old one goes last. Else the new one would take its space, and all be logged.
        interim = f"volio-{secrets.token_hex(4)}" if leaf in group else leaf
        _copy(addition[name], group, interim, changes.check)
        if interim != leaf:
            del group[leaf]
            group.move(interim, leaf)


def _copy(item: h5py.HLObject, parent: h5py.Group, name: str, check: Callable[[], None]) -> None:
    """A chunk at a time, unlike HDF5's own copy, so that a full disk or Ctrl-C stops it at once."""
    if isinstance(item, h5py.Group):
        copy = parent.create_group(name)
        for inner, child in item.items():
            _copy(child, copy, inner, check)
    else:
        copy = parent.create_dataset(name, item.shape, item.dtype, dcpl=item.id.get_create_plist())
        starts: list[tuple[int, ...]] = []
        item.id.chunk_iter(lambda chunk: starts.append(chunk.chunk_offset))
        for start in starts:
            skipped_filters, data = item.id.read_direct_chunk(start)
            copy.id.write_direct_chunk(start, data, skipped_filters)
            check()
    copy.attrs.update(item.attrs)
