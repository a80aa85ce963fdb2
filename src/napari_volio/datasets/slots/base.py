"""A name in a container, where a dataset may be put: what is there, and whether it may go."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.node import Node
from napari_volio.conventions.contents import contents_of, stated_contents
from napari_volio.errors import DestinationError, VolioError
from napari_volio.formats.writing import Writer
from napari_volio.storage.locations import Location
from napari_volio.storage.paths import holds_any


@dataclass(frozen=True)
class Slot(ABC):
    """A dataset is made in a `draft` of its slot, and `commit` then puts it in place.

    Attributes
    ----------
    container
        With links resolved. It need not exist yet.
    name
        The path in the container.
    writer
        The module of the container's format.
    """

    container: Path
    name: str
    writer: Writer

    @property
    def location(self) -> Location:
        return Location.of(self.container) / self.name

    @property
    @abstractmethod
    def target(self) -> Path:
        """The file or folder that a commit makes or changes."""

    @property
    @abstractmethod
    def disk_path(self) -> Path:
        """Where the dataset is or will be, with links resolved."""

    @abstractmethod
    def root(self) -> Node:
        """The container's tree as it is now."""

    @abstractmethod
    def prepare(self) -> None:
        """Clear what a killed attempt left, and put back what it had set aside."""

    def require_writable(self) -> None:  # noqa: B027
        """Raise `DestinationError` before the work is done, if a commit is bound to fail."""

    @abstractmethod
    def draft(self, workspace: Path) -> Slot:
        """Where to build the dataset, out of sight."""

    @abstractmethod
    def commit(self, workspace: Path, check: Callable[[], None]) -> None:
        """Put the draft in place, wholly or not at all.

        `check` is called when no other writer of ours can come between. It may raise.
        """

    @abstractmethod
    def is_link(self, node: Node) -> bool:
        """Whether the name itself is a link, given the `existing` node."""

    def stray_files(self, node: Node) -> list[str]:
        """What lies in `node` that is neither metadata, a chunk nor a child."""
        return []

    def refuse_to_enter_file(self, parent: Node, name: str) -> None:  # noqa: B027
        """Raise `DestinationError` if `parent` has something called `name` that is no node."""

    def existing(self) -> Node | None:
        """What has the name now."""
        if not self.container.exists():
            return None
        node = self.root()
        for part in self.name.split("/"):
            if node.is_array:
                raise DestinationError(f"{self.location} would be inside the array {node.location}")
            child = node.get(part)
            if child is None:
                self.refuse_to_enter_file(node, part)
                return None
            node = child
        return node

    def open(self) -> Multiscale:
        """The dataset or pyramid of this name, writable, and each level on its own."""
        node = self.root().require(self.name)
        return contents_of(node).volumes[node.path]()

    def holds(self, sources: Sequence[Path]) -> bool:
        """Whether replacing what is here would replace one of `sources`."""
        return holds_any(self.disk_path, sources)

    def refuse_to_touch(self, sources: Sequence[Path]) -> None:
        if self.holds(sources):
            raise DestinationError(
                f"{self.location} is the source, or holds it; choose another name"
            )

    def levels_around(self, node: Node) -> list[Node]:
        """All levels of the pyramid that the `existing` node is a level of, if there is one."""
        levels = _levels(node.parent) if node.parent else []
        return levels if node in levels else []

    def refuse_to_enter_pyramid(self, node: Node) -> None:
        """A group in place of one level would break the pyramid around it."""
        if self.levels_around(node):
            raise DestinationError(
                f"{self.location} is a level of a pyramid, so it is not replaced"
            )

    def require_replaceable(self, node: Node) -> None:
        """Only an array, or a group that holds one pyramid and nothing else."""
        if self.is_link(node):
            raise DestinationError(f"{self.location} is a link; it is not replaced")
        arrays = [node] if node.is_array else _levels(node)
        expected = {
            array.path.removeprefix(node.path).lstrip("/").split("/")[0] for array in arrays
        }
        others = [name for name in node.names() if name not in expected]
        others += [name for item in {node, *arrays} for name in self.stray_files(item)]
        if not arrays or others:
            held = f"also holds {others[0]!r}" if arrays else "is not a dataset or pyramid"
            raise DestinationError(f"{self.location} {held}, so it is not replaced")


def _levels(group: Node) -> list[Node]:
    try:
        contents = stated_contents(group)
        volume = (
            contents.volumes[group.path]() if contents and group.path in contents.volumes else ()
        )
    except VolioError:
        return []
    paths = [level.origin.ds_name for level in volume if level.origin]
    return [
        group.root.require(path)
        for path in paths
        if path != group.path and path.startswith(group.path)
    ]
