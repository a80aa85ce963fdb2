"""The tree of an HDF5 file, and making new datasets in one."""

from __future__ import annotations

import posixpath
from collections.abc import Hashable
from functools import partial
from pathlib import Path

import h5py

from napari_volio.arrays.node import Node
from napari_volio.errors import CorruptDataError, parsing
from napari_volio.formats.hdf5.files import (
    Address,
    read_attributes,
    read_file,
    resolve_links,
)
from napari_volio.formats.hdf5.voxels import open_dataset
from napari_volio.formats.registry import HDF5
from napari_volio.storage.forks import cached_property
from napari_volio.storage.locations import Location
from napari_volio.storage.paths import disk_identity
from napari_volio.storage.watching import Watch


class Hdf5Node(Node):
    """A group or dataset. `address` is where it really is, which a link may make another file."""

    format = HDF5.name

    def __init__(
        self, item: h5py.HLObject, address: Address, location: Location, parent: Node | None
    ):
        super().__init__(location, parent, attrs=read_attributes(item))
        self.address = address
        self._number = h5py.h5o.get_info(item.id).addr
        if isinstance(item, h5py.Dataset):
            self.open_source = partial(open_dataset, address, self.location)

    @property
    def identity(self) -> Hashable:
        return disk_identity(self.address.file), self._number

    @cached_property
    def disk_paths(self) -> tuple[Path, ...]:
        return self.source.disk_paths if self.is_array else (self.address.disk_path,)

    @cached_property
    def _names(self) -> list[str]:
        if self.is_array:
            return []
        with parsing(self.location, "the group"):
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

        with parsing(self.location, repr(name)):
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
            raise CorruptDataError(f"{self.location}/{name} is a link to something missing")
        if isinstance(item, h5py.Datatype):
            return None
        return Hdf5Node(item, address, self.location / name, self)


def open_file(location: Location) -> Hdf5Node:
    path = location.path
    address, watch = Address(path, "/"), Watch.of_file(path)
    with parsing(location, "the root group"):
        root = read_file(path, lambda file: Hdf5Node(file["/"], address, location, None))
    root.watch = watch
    return root
