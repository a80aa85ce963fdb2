"""The tree of a Zarr or N5 container, in any store."""

from __future__ import annotations

import re
from collections.abc import Hashable
from pathlib import Path
from urllib.parse import unquote, urlsplit, urlunsplit

from napari_volio import limits
from napari_volio.arrays.node import Node
from napari_volio.errors import PathNotFoundError, RemoteError, parsing
from napari_volio.formats.container_folders import METADATA_FILES, has_metadata, holds_chunks
from napari_volio.formats.keyed_arrays import Description
from napari_volio.formats.n5 import blocks as n5
from napari_volio.formats.zarr import v2 as zarr2
from napari_volio.formats.zarr import v3 as zarr3
from napari_volio.storage.documents import read_json
from napari_volio.storage.forks import cached_property
from napari_volio.storage.stores.archive import ZipStore
from napari_volio.storage.stores.base import DeniedError, FolderIndex, Store
from napari_volio.storage.stores.folder import FolderStore
from napari_volio.storage.stores.references import ReferenceStore

CONTAINER_SUFFIXES = (".zarr", ".n5", ".zr")
_DIALECTS = {dialect.FORMAT: dialect for dialect in (zarr3, zarr2, n5)}
_LEVEL = re.compile(r"s?\d+")


class StoreNode(Node):
    """`is_implicit` marks a folder without metadata, which N5 and older Zarr allow as a group."""

    def __init__(self, store: Store, parent: StoreNode | None = None, name: str = ""):
        super().__init__(store.location, parent, name)
        self.store = store
        self.format = parent.format if parent else ""
        self.x_first = self.format == n5.FORMAT
        self._listed: FolderIndex = parent._listed if parent else FolderIndex([])
        self.is_implicit = True
        self._describe()

    def _describe(self) -> None:
        # On a server each try is a request, so a container is taken to be of one kind.
        formats = [self.format] if self.store.is_remote and self.format else list(_DIALECTS)
        denial = None
        for format_name in formats:
            try:
                with parsing(self.label, "metadata"):
                    found = _DIALECTS[format_name].describe(self.store, self.path)
                    if found:
                        self._adopt(format_name, found)
                        return
            except DeniedError as error:  # a server may deny hidden files, which N5 does not have
                denial = error
        if denial is not None:
            raise denial

    def _adopt(self, format_name: str, found: Description) -> None:
        self.format, self.x_first, self.is_implicit = format_name, format_name == n5.FORMAT, False
        self.attrs, self.open_source, self.axes = dict(found.attrs), found.open_source, found.axes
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
        with parsing(self.label, "the folder"):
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


def container_root(folder: Path) -> Path:
    """The container that `folder` is part of; itself if there is no sign of one."""
    for candidate in (folder, *folder.parents):
        if candidate.suffix.lower() in CONTAINER_SUFFIXES:
            return candidate
    root = folder
    for parent in folder.parents[:4]:
        if has_metadata(parent) or (root == folder and parent == folder.parent and _is_level(root)):
            root = parent
    return root


def _is_level(folder: Path) -> bool:
    return bool(re.fullmatch(r"s\d+", folder.name))


def open_folder(folder: Path) -> Node:
    root = container_root(folder)
    return StoreNode(FolderStore(str(root))).require(folder.relative_to(root).as_posix())


def open_zip(path: Path) -> Node:
    return StoreNode(ZipStore(str(path)))


def open_references(path: Path) -> Node:
    document = read_json(path, limits.REFERENCE_BYTES)
    with parsing(str(path), "the references"):
        return StoreNode(ReferenceStore(str(path), document))


def open_url(url: str) -> tuple[Node, str]:
    """The container's root, and the path in it that `url` goes on to."""
    from napari_volio.storage.stores.remote import remote_store

    parts = urlsplit(url)
    names = parts.path.rstrip("/").split("/")
    if names[-1] in METADATA_FILES:
        names.pop()
    marked = [at for at, name in enumerate(names) if name.lower().endswith(CONTAINER_SUFFIXES)]
    cuts = [marked[-1] + 1] if marked else [len(names) - 1] * bool(_LEVEL.fullmatch(names[-1]))
    for end in dict.fromkeys([*cuts, len(names)]):
        store = remote_store(urlunsplit(parts._replace(path="/".join(names[:end]))))
        root = StoreNode(store)
        if not root.is_implicit or root.names() or _has_first_level(root):
            return root, unquote("/".join(names[end:]))
    if store.denies_missing_keys:
        raise RemoteError(f"{store.label()}: access denied")
    raise PathNotFoundError(f"{store.label()}: no Zarr or N5 metadata there")


def _has_first_level(node: Node) -> bool:
    level = node.get("s0")
    return level is not None and level.is_array
