"""The groups, datasets and attributes of an HDF5 file, as a tree of nodes."""

from __future__ import annotations

import posixpath
from collections.abc import Hashable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from napari_volio.arrays.node import Node
from napari_volio.errors import (
    CorruptDataError,
    reading_metadata,
)
from napari_volio.formats.hdf5.files import Address, decoding_structure, read_file, resolve_links
from napari_volio.formats.hdf5.voxels import open_dataset
from napari_volio.formats.registry import HDF5
from napari_volio.storage.forks import cached_property
from napari_volio.storage.locations import Location
from napari_volio.storage.paths import disk_identity
from napari_volio.storage.watching import Watch

_MOST_VALUES_IN_AN_ATTRIBUTE = 2**20


def open_file(location: Location) -> Node:
    """Open an HDF5 file. Its groups and datasets are loaded when they are asked for.

    Parameters
    ----------
    location
        The file.

    Returns
    -------
    Node
        The root group.

    Raises
    ------
    CorruptDataError
        If the file cannot be opened as HDF5.
    MetadataError
        If its root group cannot be read.
    BusyError
        If that is because another program is writing to it.
    """

    def load_root(file: h5py.File) -> Node:
        with decoding_structure():
            group = file["/"]
        return _Hdf5Node(group, Address(location.path, "/"), location, None)

    watch = Watch.of_file(location.path)
    with reading_metadata(location):
        root = read_file(location.path, load_root)
    root.watch = watch
    return root


class _Hdf5Node(Node):
    """A group or dataset. It keeps no object of h5py's.

    Parameters
    ----------
    item
        The group or dataset, in its open file.
    address
        Where it really is. Behind a link, that may be in another file.
    location, parent
        Its place in the tree, as for `Node`.
    """

    format = HDF5.name

    def __init__(
        self, item: h5py.HLObject, address: Address, location: Location, parent: Node | None
    ):
        super().__init__(location, parent, attrs=_read_attributes(item))
        self._address = address
        with decoding_structure():
            self._offset_in_file = h5py.h5o.get_info(item.id).addr
        if isinstance(item, h5py.Dataset):
            self.open_source = partial(open_dataset, address, self.location)

    @property
    def identity(self) -> Hashable:
        return disk_identity(self._address.file), self._offset_in_file

    @cached_property
    def disk_paths(self) -> tuple[Path, ...]:
        return self.source.disk_paths if self.is_array else (self._address.disk_path,)

    def names(self) -> list[str]:
        return self._names

    @cached_property
    def _names(self) -> list[str]:
        if self.is_array:
            return []

        def list_names(file: h5py.File) -> list[str | bytes]:
            with decoding_structure():
                return list(file[self._address.name])

        with reading_metadata(self.location):
            names = read_file(self._address.file, list_names)
        # h5py gives bytes for a name that is not UTF-8.
        return [name for name in names if isinstance(name, str)]

    def load_child(self, name: str) -> Node | None:
        if self.is_array:
            return None
        address = Address(self._address.file, posixpath.join(self._address.name, name))

        def load_unless_linked(file: h5py.File) -> Node | Address | None:
            with decoding_structure():
                link = file.get(address.name, getlink=True)
            if link is None:
                return None
            if isinstance(link, h5py.HardLink):  # what HDF5 calls an ordinary entry
                return self._child_at(address, name, file)
            return address

        with reading_metadata(self.location / name):
            watch = Watch.of_file(address.file)
            child = read_file(address.file, load_unless_linked)
            if isinstance(child, Address):
                target = resolve_links(child)
                watch.add_file(target.file)
                child = read_file(target.file, partial(self._child_at, target, name))
        if child is not None:
            child.watch = watch
        return child

    def _child_at(self, address: Address, name: str, file: h5py.File) -> Node | None:
        with decoding_structure():
            item = file.get(address.name)
        if item is None:
            raise CorruptDataError("A link leads to something that is missing")
        if isinstance(item, h5py.Datatype):
            return None
        return _Hdf5Node(item, address, self.location / name, self)


def _read_attributes(item: h5py.HLObject) -> dict[str, Any]:
    """Read the attributes as JSON would give them, apart from empty and very large ones."""
    with decoding_structure():
        stored = item.attrs
        names = list(stored)
    attrs = {}
    for name in names:
        value = None
        # An attribute of a type that h5py cannot read says nothing about a volume.
        with decoding_structure(), suppress(OSError, TypeError):
            value = stored[name]
        if value is None or isinstance(value, h5py.Empty):
            continue
        if np.size(value) <= _MOST_VALUES_IN_AN_ATTRIBUTE:
            attrs[name] = _as_json(value)
    return attrs


def _as_json(value: Any) -> Any:
    """Turn numpy's values into Python's. A reference to another object becomes None."""
    if isinstance(value, np.ndarray):
        if value.dtype == "S1":  # Imaris stores text as an array of single letters
            return _as_text(value.tobytes())
        if value.ndim == 0:
            return _as_json(value[()])
        return [_as_json(item) for item in value]
    if isinstance(value, bytes):
        return _as_text(value)
    if isinstance(value, np.floating):
        return float(str(value))  # so that a float32 0.235 stays 0.235
    if isinstance(value, np.generic):
        return value.item()
    return value if isinstance(value, str) else None


def _as_text(data: bytes) -> str:
    try:
        text = data.decode()
    except UnicodeDecodeError:  # Imaris on Windows writes µ in this way
        text = data.decode("latin-1")
    return text.rstrip("\0")
