"""The tree of a Zarr or N5 container, whether in a folder, a zip, a reference file or a server."""

from __future__ import annotations

import functools
import itertools
import re
import zipfile
from collections.abc import Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit, urlunsplit

from napari_volio import limits
from napari_volio.arrays.headers import Header
from napari_volio.arrays.node import Node, stays_inside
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
from napari_volio.formats.registry import N5, ZARR, format_by_suffix
from napari_volio.storage import forks
from napari_volio.storage.documents import read_json
from napari_volio.storage.files import open_file
from napari_volio.storage.forks import cached_property
from napari_volio.storage.locations import Location, join_keys
from napari_volio.storage.stores.archive import ZipStore
from napari_volio.storage.stores.base import DeniedError, FolderIndex, Store
from napari_volio.storage.stores.folder import FolderStore
from napari_volio.storage.stores.references import ReferenceStore

_LEVEL_NAME = re.compile(r"s?\d+")  # such as s0 in N5, or 0 in OME-Zarr
_FIRST_LEVEL = "s0"  # where a server cannot list, it is the only sign of a plain pyramid
_MOST_EXPECTED_PATHS = 48


class _Reader(NamedTuple):
    """How one format reads a folder's metadata, and the files that it may ask for."""

    describe: Describe
    documents: tuple[str, ...]


@functools.cache
def _readers() -> dict[str, _Reader]:
    """Give each format's reader by the format's name, in the order of trying them."""
    # They are loaded only now, since they need the codec libraries.
    modules = [forks.load(f"{__package__}.{name}") for name in ("zarr.v3", "zarr.v2", "n5.blocks")]
    return {module.FORMAT: _Reader(module.describe, module.DOCUMENTS) for module in modules}


def _expect_folders(store: Store, paths: Iterable[str], formats: Sequence[str]) -> None:
    """Have a server asked for all the metadata that some folders would have in some formats."""
    names = [name for format_name in formats for name in _readers()[format_name].documents]
    store.expect_documents(join_keys(path, name) for path in paths for name in names)


def _steps_along(path: str) -> Iterator[str]:
    """Yield the paths that `Node.get` would load in turn, such as "em" and then "em/raw"."""
    names = [name for name in path.split("/") if name not in ("", ".")]
    for count, name in enumerate(names[: limits.NESTING], start=1):
        if not stays_inside(name):
            return
        yield "/".join(names[:count])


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

    def _formats_to_try(self) -> list[str]:
        if self.store.is_remote and self.format:
            # On a server each try is a request, so a container is taken to be of one kind.
            return [self.format]
        return list(_readers())

    def _read_metadata(self) -> None:
        formats = self._formats_to_try()
        _expect_folders(self.store, [self.path], formats)
        denial = None
        for format_name in formats:
            try:
                with reading_metadata(self.location, "its metadata"):
                    found = _readers()[format_name].describe(self.store, self.path)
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

    def expect(self, paths: Iterable[str]) -> None:
        if not self.store.is_remote or self.is_array:
            return
        likeliest = itertools.islice(paths, _MOST_EXPECTED_PATHS)
        folders = [self.join(step) for path in likeliest for step in _steps_along(path)]
        _expect_folders(self.store, folders, self._formats_to_try())
        # Only a folder with something expected in it is listed. Any other may be full of chunks.
        for group in dict.fromkeys(folder.rpartition("/")[0] for folder in folders):
            self.store.expect_listing(group)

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
    guesses = []
    for depth in _possible_root_depths(names):
        root_url = urlunsplit(parts._replace(path="/".join(names[:depth])))
        guesses.append((remote_store(Location(root_url)), unquote("/".join(names[depth:]))))
    for store, inner in guesses:
        _expect_opening(store, inner)
        root = StoreNode(store)
        if not root.is_implicit or root.names():
            return root, inner
        # The next guess is needed unless this root has a first level, so both are asked at once.
        root.expect([_FIRST_LEVEL])
        _expect_opening(*guesses[-1])
        if _has_first_level(root):
            return root, inner
    if store.denies_missing_keys:
        raise RemoteError("Access denied", store.location)
    raise PathNotFoundError("There is no Zarr or N5 metadata", store.location)


def _expect_opening(store: Store, inner: str) -> None:
    """Have a server asked at once for the metadata of the root, and of all the way to `inner`."""
    all_formats = list(_readers())
    _expect_folders(store, [""], all_formats)
    named_format = format_by_suffix(store.location.file_name)
    if named_format is not N5:
        store.expect_documents(ZARR.side_files)  # the consolidated metadata
    # Only the root tells the format. A wrong guess from the container's name costs a round trip.
    likely_formats = all_formats
    if named_format is N5:
        likely_formats = [N5.name]
    elif named_format is ZARR:
        likely_formats = [name for name in all_formats if name != N5.name]
    _expect_folders(store, _steps_along(join_keys(inner, _FIRST_LEVEL)), likely_formats)
    for path in ("", *_steps_along(inner)):
        store.expect_listing(path)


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
    level = node.get(_FIRST_LEVEL)
    return level is not None and level.is_array
