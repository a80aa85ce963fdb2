"""A container as a tree of nodes: what formats provide and conventions read."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any

from napari_volio.arrays.headers import Header
from napari_volio.arrays.sources.base import Source
from napari_volio.errors import MetadataError, NotAVolumeError, reading_from
from napari_volio.storage.forks import cached_property
from napari_volio.storage.locations import Location, join_keys
from napari_volio.storage.watching import Watch


class Node:
    """A group, or an array if it has `open_source`. Formats subclass it to load children lazily."""

    format = ""
    x_first = False  # attribute lists start with x, as in N5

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
        self.attrs = dict(attrs or {})  # only what the file holds
        self.header = header or Header()
        self.open_source = open_source
        self.levels: list[Node] = []  # coarser copies that the format itself ties to this array
        self.watch = Watch()  # over the files that `attrs` and `header` came from
        self.children: dict[str, Node | None] = {}

    @property
    def path(self) -> str:
        return self.location.inner

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def join(self, path: str) -> str:
        return join_keys(self.path, path)

    @property
    def is_array(self) -> bool:
        return self.open_source is not None

    @cached_property
    def source(self) -> Source:
        if self.open_source is None:
            raise NotAVolumeError(f"{self.location} is a group, not an array")
        with reading_from(self.location, "the array's metadata"):
            return self.open_source()

    @cached_property
    def disk_paths(self) -> tuple[Path, ...]:
        """The resolved paths that hold this node; see `Origin`."""
        return (self.location.path.resolve(),)

    @property
    def identity(self) -> Hashable:
        """Equal for two links to one group."""
        return self.path

    def names(self) -> list[str]:
        """What may be a child. Empty where the store cannot list."""
        return list(self.children)

    def load_child(self, name: str) -> Node | None:
        return None

    def get(self, path: str) -> Node | None:
        node = self
        for name in path.split("/"):
            if name in ("", "."):
                continue
            if name not in node.children:
                # A path from metadata must not lead out of the container.
                found = name != ".." and "\\" not in name and "\0" not in name
                node.children[name] = node.load_child(name) if found else None
            child = node.children[name]
            if child is None:
                return None
            node = child
        return node

    def require(self, path: str) -> Node:
        node = self.get(path)
        if node is None:
            raise MetadataError(f"{self.location} refers to {path!r}, which is missing")
        return node

    @property
    def root(self) -> Node:
        return self.parent.root if self.parent else self

    def lineage(self) -> Iterator[Node]:
        """This node, then its ancestors up to the root."""
        node: Node | None = self
        while node is not None:
            yield node
            node = node.parent

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "children": {}}
