"""A name in a container where a dataset may be put: what is there, and whether it may go."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.node import Node
from napari_volio.conventions.contents import contents_of, stated_contents
from napari_volio.errors import DestinationError, NotAVolumeError, VolioError
from napari_volio.formats.writing import Writer
from napari_volio.storage.locations import Location
from napari_volio.storage.paths import holds_any


@dataclass(frozen=True)
class Slot(ABC):
    """A name in a container, where a dataset may be put.

    A writer calls `prepare`, and decides from `existing` whether to go on. It then builds the
    dataset in a `draft` of the slot, and `commit` puts that in place.

    Attributes
    ----------
    container
        Its path, with links resolved. It need not exist yet.
    name
        The dataset's path in the container.
    writer
        The module of the container's format.
    """

    container: Path
    name: str
    writer: Writer

    @property
    def location(self) -> Location:
        """The container and the name, for messages."""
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
        """Open the container afresh.

        Returns
        -------
        Node
            The root of its tree.
        """

    @abstractmethod
    def prepare(self) -> None:
        """Clear what a killed attempt left, and put back what it had set aside.

        Raises
        ------
        DestinationError
            If this system does not allow the name.
        """

    def require_writable(self) -> None:  # noqa: B027
        """Refuse before the work is done, if the commit is bound to fail.

        Raises
        ------
        DestinationError
            If the container is write-protected or in use, as far as this kind of slot can tell.
        """

    @abstractmethod
    def draft(self, workspace: Path) -> Slot:
        """Name the slot in which to build the dataset out of sight.

        Parameters
        ----------
        workspace
            A folder of our own, on the same disk as `target`.

        Returns
        -------
        Slot
            A slot of the same format, inside `workspace`.
        """

    @abstractmethod
    def commit(self, workspace: Path, check: Callable[[], None]) -> None:
        """Put the draft in place, wholly or not at all.

        Parameters
        ----------
        workspace
            The folder that `draft` was given.
        check
            Called when no other writer of ours can come between. It may raise to stop the commit.

        Raises
        ------
        DestinationError
            If the container cannot take the draft.
        """

    @abstractmethod
    def is_link(self, node: Node) -> bool:
        """Tell whether the name itself is a link.

        Parameters
        ----------
        node
            What `existing` gave.

        Returns
        -------
        bool
            False if only a group above it is a link.
        """

    def stray_files(self, node: Node) -> list[str]:
        """List the files that replacing a node would delete, although they are no part of it.

        Parameters
        ----------
        node
            A group or array in the container.

        Returns
        -------
        list of str
            The names of what is neither metadata, a chunk nor a child.
        """
        return []

    def refuse_to_enter_file(self, parent: Node, name: str) -> None:  # noqa: B027
        """Make sure that a name which is not a node is really free.

        Parameters
        ----------
        parent
            A group in the container.
        name
            The name of a child that `parent` does not have.

        Raises
        ------
        DestinationError
            If something else, such as an ordinary file, has that name.
        """

    def existing(self) -> Node | None:
        """Look at what has the name at this moment.

        Returns
        -------
        Node or None
            None if the name is free.

        Raises
        ------
        DestinationError
            If the name leads into an array, or to something that is no group or dataset.
        """
        if not self.container.exists():
            return None
        node = self.root()
        for part in self.name.split("/"):
            if node.is_array:
                array_name = node.path or "/"
                raise DestinationError(
                    f"The dataset would be inside the array {array_name!r}", self.location
                )
            child = node.get(part)
            if child is None:
                self.refuse_to_enter_file(node, part)
                return None
            node = child
        return node

    def open(self) -> Multiscale:
        """Open the dataset or pyramid that has the name.

        Returns
        -------
        Multiscale
            Its levels. They are writable, and a write to one does not reach the others.

        Raises
        ------
        VolioError
            If nothing has the name, or what has it is broken or no volume.
        """
        node = self.root().require(self.name)
        volumes = contents_of(node).volumes
        if node.path not in volumes:
            raise NotAVolumeError("The group is not a dataset or pyramid", self.location)
        return volumes[node.path]()

    def holds(self, sources: Sequence[Path]) -> bool:
        """Tell whether replacing what has the name would replace other data too.

        Parameters
        ----------
        sources
            The disk paths of that data.

        Returns
        -------
        bool
            Whether one of them is in this slot, however its path is spelled.
        """
        return holds_any(self.disk_path, sources)

    def refuse_to_touch(self, sources: Sequence[Path]) -> None:
        """Make sure that a commit cannot replace the data that the new dataset is made from.

        Parameters
        ----------
        sources
            The disk paths of that data.

        Raises
        ------
        DestinationError
            If this slot `holds` any of them.
        """
        if self.holds(sources):
            raise DestinationError(
                "The destination is the source, or holds it", self.location, "Choose another name."
            )

    def levels_around(self, node: Node) -> list[Node]:
        """Find the pyramid that a node is a level of.

        Parameters
        ----------
        node
            What `existing` gave.

        Returns
        -------
        list of Node
            All levels of that pyramid, including `node`. It is empty if `node` is not a level.
        """
        if node.parent is None:
            return []
        levels = _levels_of(node.parent)
        return levels if node in levels else []

    def refuse_to_enter_pyramid(self, node: Node) -> None:
        """Make sure that no group takes the place of a level, which would break its pyramid.

        Parameters
        ----------
        node
            What `existing` gave.

        Raises
        ------
        DestinationError
            If it is a level of a pyramid.
        """
        if self.levels_around(node):
            raise DestinationError(
                "The destination is a level of a pyramid, so it is not replaced", self.location
            )

    def require_replaceable(self, node: Node) -> None:
        """Make sure that a node is an array, or a group that holds one pyramid and nothing else.

        Parameters
        ----------
        node
            What `existing` gave.

        Raises
        ------
        DestinationError
            If it is a link, another kind of group, or holds anything else.
        """
        if self.is_link(node):
            raise DestinationError(
                "The destination is a link, so it is not replaced", self.location
            )
        arrays = [node] if node.is_array else _levels_of(node)
        if not arrays:
            raise DestinationError(
                "The destination is not a dataset or pyramid, so it is not replaced", self.location
            )
        extras = self._extras_in(node, arrays)
        if extras:
            raise DestinationError(
                f"The destination also holds {extras[0]!r}, so it is not replaced", self.location
            )

    def _extras_in(self, node: Node, arrays: list[Node]) -> list[str]:
        """Name the children and files of `node` that are no part of `arrays`."""
        leading_to_arrays = set()
        for array in arrays:
            path_below_node = array.path.removeprefix(node.path).lstrip("/")
            leading_to_arrays.add(path_below_node.split("/")[0])
        extras = [name for name in node.names() if name not in leading_to_arrays]
        for member in {node, *arrays}:
            extras += self.stray_files(member)
        return extras


def _levels_of(group: Node) -> list[Node]:
    """Find the levels inside `group`. There are none unless it opens as a pyramid."""
    try:
        contents = stated_contents(group)
        if contents is None or group.path not in contents.volumes:
            return []
        pyramid = contents.volumes[group.path]()
    except VolioError:
        return []
    paths = [level.origin.ds_name for level in pyramid if level.origin]
    inner_paths = [path for path in paths if path != group.path and path.startswith(group.path)]
    return [group.root.require(path) for path in inner_paths]
