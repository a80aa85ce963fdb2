"""A container as a tree of nodes: what formats provide and conventions read."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from napari_volio.arrays.headers import Header
from napari_volio.arrays.sources.base import Source
from napari_volio.errors import MetadataError, NotAVolumeError, reading_from
from napari_volio.storage.forks import cached_property
from napari_volio.storage.locations import Location, join_keys
from napari_volio.storage.watching import Watch


class Node:
    """A group or an array in a file. A format's opener returns one, without reading any voxels.

    - For a file with one array, return a plain `Node` that has `open_source` and a `header`.
    - For a file with a few arrays, make a node without `open_source`, and fill its `children`.
    - For a tree that is costly to list, subclass `Node` and give it `names` and `load_child`.

    A node only reports what the file holds. Conventions decide what that means.

    Parameters
    ----------
    location
        The file, and the node's path in it. For a child, that is `parent.location / name`.
    parent
        The group that it is in. None for the root.
    attrs
        The attributes that users and tools have set, exactly as the file holds them.
    header
        What the format itself says about the array, such as its axes and voxel size.
    open_source
        A function that makes the array's `Source`, which is usually a `Stored`. None for a group.
        It is not called until the array is needed, so that a broken array does not hide its
        neighbours. It should raise `MetadataError` for a malformed header, and `NotAVolumeError`
        for text or records. Such errors need not name the file. It must pickle, so use
        `functools.partial` and not a lambda.

    Attributes
    ----------
    format
        The name of the format, as users see it. If the opener leaves it empty on the node that it
        returns, the registry fills it in.
    x_first
        Whether lists in `attrs` start with the x axis, as they do in N5.
    levels
        The coarser copies that the format itself ties to this array, finest first.
    watch
        Watches the files that `attrs` and `header` came from. Set it, so that an open array notices
        when its position is changed.
    children
        The children that have been looked up, by name, with None for a name that has no node. A
        pickled copy starts without them.

    Examples
    --------
    >>> from functools import partial
    >>> import numpy as np
    >>> from napari_volio.arrays.sources.external import ExternalArray
    >>> root = Node(Location.of("fly.lab"))
    >>> root.children["raw"] = Node(
    ...     root.location / "raw",
    ...     root,
    ...     header=Header(axes=("y", "x")),
    ...     open_source=partial(ExternalArray, np.zeros((4, 6))),
    ... )
    >>> root.names()
    ['raw']
    >>> root.require("raw").source.shape
    (4, 6)
    """

    format = ""
    x_first = False

    def __init__(
        self,
        location: Location,
        parent: Node | None = None,
        *,
        attrs: Mapping[str, Any] | None = None,
        header: Header | None = None,
        open_source: Callable[[], Source] | None = None,
    ):
        self.location = location
        self.parent = parent
        self.attrs = dict(attrs or {})
        self.header = header or Header()
        self.open_source = open_source
        self.levels: list[Node] = []
        self.watch = Watch()
        self.children: dict[str, Node | None] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "children": {}}

    @property
    def path(self) -> str:
        """The node's path in its container, such as "volumes/raw". Empty for the root."""
        return self.location.inner

    @property
    def name(self) -> str:
        """The last name in `path`."""
        return self.path.rpartition("/")[2]

    @property
    def root(self) -> Node:
        """The node at the top of the tree."""
        return self.parent.root if self.parent else self

    @property
    def is_array(self) -> bool:
        """Whether the node has voxels."""
        return self.open_source is not None

    @cached_property
    def source(self) -> Source:
        """The array's voxels, which are opened at the first use.

        Raises
        ------
        NotAVolumeError
            If the node is a group.
        VolioError
            Whatever `open_source` raises, with the node's location added if it names none.
        """
        if self.open_source is None:
            raise NotAVolumeError("This is a group, not an array", self.location)
        with reading_from(self.location, "the array's metadata"):
            return self.open_source()

    @cached_property
    def disk_paths(self) -> tuple[Path, ...]:
        """The resolved local paths that hold this node, which an export must not replace.

        By default that is the whole file. In an HDF5 file, they go on with the dataset's path.
        """
        return (self.location.path.resolve(),)

    @property
    def identity(self) -> Hashable:
        """A value that is equal for two links to one group, so that a search visits it once."""
        return self.path

    def names(self) -> list[str]:
        """List the names that may be children. A subclass that loads them lazily overrides this.

        Returns
        -------
        list of str
            `get` may still give None for some. Empty if the store cannot list its content.
        """
        return list(self.children)

    def load_child(self, name: str) -> Node | None:
        """Open a child that is not in `children` yet. Subclasses override this, and `get` calls it.

        Parameters
        ----------
        name
            A single name, which cannot lead out of this group. It need not be one of `names`.

        Returns
        -------
        Node or None
            None if there is no such child.
        """
        return None

    def expect(self, paths: Iterable[str]) -> None:
        """Say which nodes `get` may soon be asked for, so that a server gets the requests together.

        This does not wait for their replies, never fails, and does not change what `get` gives.
        Only nodes on a server act on it.

        Parameters
        ----------
        paths
            As for `get`, the likeliest first. They need not exist.
        """

    def get(self, path: str) -> Node | None:
        """Find a node below this one.

        Parameters
        ----------
        path
            Names with "/" between them. An empty path gives this node.

        Returns
        -------
        Node or None
            None if there is no such node, or if the path tries to go up.
        """
        node = self
        for name in path.split("/"):
            if name in ("", "."):
                continue
            if name not in node.children:
                node.children[name] = node.load_child(name) if stays_inside(name) else None
            child = node.children[name]
            if child is None:
                return None
            node = child
        return node

    def require(self, path: str) -> Node:
        """Find a node that this one's metadata refers to.

        Parameters
        ----------
        path
            As for `get`.

        Returns
        -------
        Node

        Raises
        ------
        MetadataError
            If there is no such node.
        """
        node = self.get(path)
        if node is None:
            raise MetadataError(
                "The metadata refers to a group or array that is missing", self.location / path
            )
        return node

    def join(self, path: str) -> str:
        """Turn a path below this node into a path from the container's root.

        Parameters
        ----------
        path
            It need not exist.

        Returns
        -------
        str
        """
        return join_keys(self.path, path)

    def lineage(self) -> Iterator[Node]:
        """Go up the tree.

        Yields
        ------
        Node
            This node, then its parent, and so on up to the root.
        """
        node: Node | None = self
        while node is not None:
            yield node
            node = node.parent


def stays_inside(name: str) -> bool:
    """Tell whether a name is safe to open. Metadata must not lead us out of the container.

    Parameters
    ----------
    name
        One name of a path.

    Returns
    -------
    bool
    """
    return name != ".." and "\\" not in name and "\0" not in name
