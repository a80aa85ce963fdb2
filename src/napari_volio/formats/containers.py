"""The tree of a Zarr or N5 container, whether in a folder, a zip, a reference file or a server."""

from __future__ import annotations

import functools
import re
import zipfile
from collections.abc import Hashable
from pathlib import Path
from urllib.parse import unquote, urlsplit, urlunsplit

from napari_volio import limits
from napari_volio.arrays.headers import Header
from napari_volio.arrays.node import Node
from napari_volio.errors import (
    CorruptDataError,
    PathNotFoundError,
    RemoteError,
    decoding,
    reading_from,
    reading_metadata,
)
from napari_volio.formats.container_folders import (
    CONTAINER_SUFFIXES,
    METADATA_FILES,
    container_root,
    holds_chunks,
)
from napari_volio.formats.keyed_arrays import Describe, Description
from napari_volio.formats.registry import N5
from napari_volio.storage import forks
from napari_volio.storage.documents import read_json
from napari_volio.storage.files import open_file
from napari_volio.storage.forks import cached_property
from napari_volio.storage.locations import Location
from napari_volio.storage.stores.archive import ZipStore
from napari_volio.storage.stores.base import DeniedError, FolderIndex, Store
from napari_volio.storage.stores.folder import FolderStore
from napari_volio.storage.stores.references import ReferenceStore

_LEVEL_NAME = re.compile(r"s?\d+")  # such as s0 in N5, or 0 in OME-Zarr


@functools.cache
def _describers() -> dict[str, Describe]:
    """Give each format's function for reading a folder's metadata, in the order of trying them."""
    # They are loaded only now, since they need the codec libraries.
    modules = [forks.load(f"{__package__}.{name}") for name in ("zarr.v3", "zarr.v2", "n5.blocks")]
    return {module.FORMAT: module.describe for module in modules}


class StoreNode(Node):
    """A group or an array in a Zarr or N5 container. Its metadata is read when it is made.

    Parameters
    ----------
    store
        The container.
    parent
        The group above, or None for the root.
    name
        This node's name in that group.

    Attributes
    ----------
    is_implicit
        Whether the folder has no metadata, which N5 and older Zarr allow for a group.

    Raises
    ------
    MetadataError
        If its metadata is malformed, or cannot be read.
    """

    def __init__(self, store: Store, parent: StoreNode | None = None, name: str = ""):
        super().__init__(parent.location / name if parent else store.location, parent)
        self.store = store
        # Until its own metadata says otherwise, a node is like its parent.
        self._set_format(parent.format if parent else "")
        self._listed: FolderIndex = parent._listed if parent else FolderIndex([])
        self.is_implicit = True
        self._read_metadata()

    def _set_format(self, format_name: str) -> None:
        self.format = format_name
        self.x_first = format_name == N5.name

    def _read_metadata(self) -> None:
        describers = _describers()
        if self.store.is_remote and self.format:
            # On a server each try is a request, so a container is taken to be of one kind.
            describers = {self.format: describers[self.format]}
        denial = None
        for format_name, describe in describers.items():
            try:
                with reading_metadata(self.location, "its metadata"):
                    found = describe(self.store, self.path)
            except DeniedError as error:  # a server may deny hidden files, which N5 does not have
                denial = error
                continue
            if found is not None:
                self._adopt(format_name, found)
                return
        if denial is not None:
            raise denial

    def _adopt(self, format_name: str, found: Description) -> None:
        self._set_format(format_name)
        self.is_implicit = False
        self.attrs = dict(found.attrs)
        self.open_source = found.open_source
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
            return []  # an array that has lost its metadata may have millions of folders
        with reading_metadata(self.location, "its list of folders"):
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
        if folder or not child.is_implicit:
            return child
        # A server that cannot list may have groups of which nothing shows.
        if name in self.names() or not self.names():
            return child
        return None


def open_folder(location: Location) -> Node:
    """Open a folder that is a Zarr or N5 container, or lies within one.

    Parameters
    ----------
    location
        A local folder.

    Returns
    -------
    Node
        That folder, with the groups above it as its parents, since they may say where it lies.
    """
    root = container_root(location.path)
    inner = location.path.relative_to(root).as_posix()
    return StoreNode(FolderStore(Location.of(root))).require(inner)


def is_zipped_container(path: Path) -> bool:
    """Tell whether a zip file holds a Zarr or N5 container.

    Parameters
    ----------
    path
        A file that starts like a zip.

    Returns
    -------
    bool
        It is true of a damaged zip too, so that opening it says what is wrong.
    """
    with open_file(path) as file:
        try:
            with decoding("The zip is damaged"), zipfile.ZipFile(file) as archive:
                names = archive.namelist()
        except CorruptDataError:
            return True
    return any(name.endswith(METADATA_FILES) for name in names)


def open_zip(location: Location) -> Node:
    """Open a container within a zip file, without unpacking it.

    Parameters
    ----------
    location
        A local file.

    Returns
    -------
    Node
        The container's root.
    """
    return StoreNode(ZipStore(location))


def open_references(location: Location) -> Node:
    """Open the container that an fsspec (kerchunk) reference file describes.

    Parameters
    ----------
    location
        A local JSON file.

    Returns
    -------
    Node
        The container's root.
    """
    document = read_json(location.path, limits.REFERENCE_BYTES)
    with reading_from(location, "its references"):
        return StoreNode(ReferenceStore(location, document))


def open_url(url: Location) -> tuple[Node, str]:
    """Open a container on a server.

    Parameters
    ----------
    url
        That of the container, of a group or array in it, or of one of their metadata files.

    Returns
    -------
    root : Node
        The container's root.
    inner : str
        The path in it that the URL goes on to.

    Raises
    ------
    PathNotFoundError
        If there is no container.
    RemoteError
        If the server fails, or denies access.
    """
    from napari_volio.storage.stores.remote import remote_store  # it loads requests

    parts = urlsplit(url.address)
    names = parts.path.rstrip("/").split("/")
    if names[-1] in METADATA_FILES:
        names.pop()
    for depth in _possible_root_depths(names):
        root_url = urlunsplit(parts._replace(path="/".join(names[:depth])))
        store = remote_store(Location(root_url))
        root = StoreNode(store)
        if not root.is_implicit or root.names() or _has_first_level(root):
            return root, unquote("/".join(names[depth:]))
    if store.denies_missing_keys:
        raise RemoteError("Access denied", store.location)
    raise PathNotFoundError("There is no Zarr or N5 metadata", store.location)


def _possible_root_depths(names: list[str]) -> list[int]:
    """Guess how many of the names in a URL's path lead to the root, the likeliest guess first."""
    whole = len(names)
    if names[-1].lower().endswith(CONTAINER_SUFFIXES):
        return [whole]
    for depth in reversed(range(1, whole)):
        if names[depth - 1].lower().endswith(CONTAINER_SUFFIXES):
            return [depth, whole]
    if _LEVEL_NAME.fullmatch(names[-1]):  # the group above says where a level lies
        return [whole - 1, whole]
    return [whole]


def _has_first_level(node: Node) -> bool:
    level = node.get("s0")
    return level is not None and level.is_array
