"""The tree of a Zarr or N5 container, in any store."""

from __future__ import annotations

import functools
import re
import zipfile
from collections.abc import Callable, Hashable
from pathlib import Path
from urllib.parse import unquote, urlsplit, urlunsplit

from napari_volio import limits
from napari_volio.arrays.headers import Header
from napari_volio.arrays.node import Node
from napari_volio.errors import PathNotFoundError, RemoteError, parsing
from napari_volio.formats.container_folders import (
    CONTAINER_SUFFIXES,
    METADATA_FILES,
    container_root,
    holds_chunks,
)
from napari_volio.formats.keyed_arrays import Description
from napari_volio.formats.registry import N5
from napari_volio.storage.documents import read_json
from napari_volio.storage.files import open_file
from napari_volio.storage.forks import cached_property
from napari_volio.storage.locations import Location
from napari_volio.storage.stores.archive import ZipStore
from napari_volio.storage.stores.base import DeniedError, FolderIndex, Store
from napari_volio.storage.stores.folder import FolderStore
from napari_volio.storage.stores.references import ReferenceStore

_LEVEL = re.compile(r"s?\d+")


@functools.cache
def _describers() -> dict[str, Callable[[Store, str], Description | None]]:
    """For each format, in the order in which they are tried, what reads a folder's metadata."""
    # Not at the top, since they load the codec libraries.
    from napari_volio.formats.n5 import blocks
    from napari_volio.formats.zarr import v2, v3

    return {v3.FORMAT: v3.describe, v2.FORMAT: v2.describe, blocks.FORMAT: blocks.describe}


class StoreNode(Node):
    """`is_implicit` marks a folder without metadata, which N5 and older Zarr allow as a group."""

    def __init__(self, store: Store, parent: StoreNode | None = None, name: str = ""):
        super().__init__(parent.location / name if parent else store.location, parent)
        self.store = store
        self.format = parent.format if parent else ""
        self.x_first = self.format == N5.name
        self._listed: FolderIndex = parent._listed if parent else FolderIndex([])
        self.is_implicit = True
        self._describe()

    def _describe(self) -> None:
        # On a server each try is a request, so a container is taken to be of one kind.
        describers = _describers()
        formats = [self.format] if self.store.is_remote and self.format else list(describers)
        denial = None
        for format_name in formats:
            try:
                with parsing(self.location, "metadata"):
                    found = describers[format_name](self.store, self.path)
                    if found:
                        self._adopt(format_name, found)
                        return
            except DeniedError as error:  # a server may deny hidden files, which N5 does not have
                denial = error
        if denial is not None:
            raise denial

    def _adopt(self, format_name: str, found: Description) -> None:
        self.format, self.x_first, self.is_implicit = format_name, format_name == N5.name, False
        self.attrs, self.open_source = dict(found.attrs), found.open_source
        self.header = Header(axes=found.axes)
        self.watch = found.watch
        if found.listed:
            self._listed = FolderIndex([f"{self.join(path)}/" for path in found.listed])

    @cached_property
    def disk_paths(self) -> tuple[Path, ...]:
        return self.store.disk_paths(self.path)

    @property
    def identity(self) -> Hashable:
        return self.store.path(self.path) or self.path

    @cached_property
    def _names(self) -> list[str]:
        if self.is_array:
            return []
        folder = self.store.path(self.path)
        if self.is_implicit and folder and holds_chunks(folder):
            return []
        with parsing(self.location, "the folder"):
            names = self.store.folders(self.path) or self._listed.under(self.path)
        return [name for name in names if not name.startswith(".")]

    def names(self) -> list[str]:
        return self._names

    def load_child(self, name: str) -> Node | None:
        if self.is_array:
            return None
        folder = self.store.path(self.join(name))
        if folder and not folder.is_dir():
            return None
        child = StoreNode(self.store, self, name)
        # A server that cannot list may have groups of which nothing shows.
        exists = folder or not child.is_implicit or name in self.names() or not self.names()
        return child if exists else None


def open_folder(location: Location) -> Node:
    folder = location.path
    root = container_root(folder)
    return StoreNode(FolderStore(Location.of(root))).require(folder.relative_to(root).as_posix())


def is_zipped_container(path: Path) -> bool:
    try:
        with open_file(path) as file, zipfile.ZipFile(file) as archive:
            return any(name.endswith(METADATA_FILES) for name in archive.namelist())
    except zipfile.BadZipFile:
        return True  # so that opening it says that it is truncated


def open_zip(location: Location) -> Node:
    return StoreNode(ZipStore(location))


def open_references(location: Location) -> Node:
    document = read_json(location.path, limits.REFERENCE_BYTES)
    with parsing(location, "the references"):
        return StoreNode(ReferenceStore(location, document))


def open_url(url: Location) -> tuple[Node, str]:
    """The container's root, and the path in it that `url` goes on to."""
    from napari_volio.storage.stores.remote import remote_store

    parts = urlsplit(url.address)
    names = parts.path.rstrip("/").split("/")
    if names[-1] in METADATA_FILES:
        names.pop()
    marked = [at for at, name in enumerate(names) if name.lower().endswith(CONTAINER_SUFFIXES)]
    cuts = [marked[-1] + 1] if marked else [len(names) - 1] * bool(_LEVEL.fullmatch(names[-1]))
    for end in dict.fromkeys([*cuts, len(names)]):
        store = remote_store(Location(urlunsplit(parts._replace(path="/".join(names[:end])))))
        root = StoreNode(store)
        if not root.is_implicit or root.names() or _has_first_level(root):
            return root, unquote("/".join(names[end:]))
    if store.denies_missing_keys:
        raise RemoteError(f"{store.location}: access denied")
    raise PathNotFoundError(f"{store.location}: no Zarr or N5 metadata there")


def _has_first_level(node: Node) -> bool:
    level = node.get("s0")
    return level is not None and level.is_array
