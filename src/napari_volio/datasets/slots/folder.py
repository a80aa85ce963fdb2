"""A slot in a Zarr or N5 container."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path, PurePosixPath

from napari_volio.arrays.node import Node
from napari_volio.arrays.sources.stored import notice_replacement
from napari_volio.datasets.names import require_file_names
from napari_volio.datasets.slots.base import Slot
from napari_volio.errors import DestinationError, VolioError, warn
from napari_volio.formats.container_folders import CHUNK_NAME, METADATA_FILES, has_metadata
from napari_volio.formats.containers import StoreNode
from napari_volio.formats.zarr.consolidated import update_consolidated
from napari_volio.storage.locks import locked
from napari_volio.storage.paths import some_entries
from napari_volio.storage.staging import clear_leftovers, put_folder_in_place
from napari_volio.storage.stores.folder import FolderStore

_CLUTTER = ("Thumbs.db", "desktop.ini")  # what Windows leaves in folders
_LOCK = ".volio-lock"
_MOST_ENTRIES = 4096  # a folder may hold millions of chunks
_V3_CHUNK_FOLDER = "c"


def visible_entries(folder: Path) -> list[os.DirEntry[str]]:
    """List some of what a user or a program has put into a folder.

    Parameters
    ----------
    folder
        Any path. One that cannot be listed has no entries.

    Returns
    -------
    list of os.DirEntry
        Its first few thousand entries, without hidden files and the system's clutter.
    """
    return [
        entry
        for entry in some_entries(folder, _MOST_ENTRIES)
        if not entry.name.startswith(".") and entry.name not in _CLUTTER
    ]


class FolderSlot(Slot):
    """A slot in a Zarr or N5 container. A dataset is a folder, and takes its place by a rename."""

    @property
    def target(self) -> Path:
        return self.container / self.name

    @property
    def disk_path(self) -> Path:
        return Path(os.path.realpath(self.target))

    def root(self) -> Node:
        return StoreNode(FolderStore(self.location.container))

    def existing(self) -> Node | None:
        node = super().existing()
        if not some_entries(self.target, 1):
            return None  # an empty folder counts as nothing
        return node

    def refuse_to_enter_file(self, parent: Node, name: str) -> None:
        path = self.container / parent.join(name)
        if os.path.lexists(path) and not path.is_dir():
            raise DestinationError(
                "The name is that of a file, not a group or dataset", parent.location / name
            )

    def is_link(self, node: Node) -> bool:
        # `os.path.islink` would miss the junctions of Windows.
        if_no_link = Path(os.path.realpath(self.target.parent), self.target.name)
        return self.disk_path != if_no_link

    def stray_files(self, node: Node) -> list[str]:
        entries = visible_entries(self.container / node.path)
        entries = [entry for entry in entries if entry.name not in METADATA_FILES]
        if node.is_array:
            return [entry.name for entry in entries if not _may_hold_chunks(entry.name)]
        return [entry.name for entry in entries if not entry.is_dir()]

    def prepare(self) -> None:
        require_file_names(self.name, self.container)
        had_leftovers = clear_leftovers(self.target, self.container)
        if had_leftovers and self.target.is_dir():
            # The killed attempt may have taken the dataset out of the consolidated metadata.
            with self._lock_groups():
                self._list_in_consolidated()

    def draft(self, workspace: Path) -> Slot:
        return FolderSlot(workspace, "new", self.writer)

    def commit(self, workspace: Path, check: Callable[[], None]) -> None:
        self.container.mkdir(parents=True, exist_ok=True)
        with self._lock_groups():
            if has_metadata(self.container) and self.root().format != self.writer.FORMAT:
                raise DestinationError(
                    "The container was just made in another format", self.container
                )
            check()
            for group in self._groups_above():
                if not has_metadata(self.container / group):
                    self.writer.write_group(self.container, group, {})
            try:
                # Unlisting it first keeps other readers from reading new chunks by old metadata.
                update_consolidated(self.container, self.name, listed=False)
                put_folder_in_place(self.draft(workspace).target, self.target, workspace)
            finally:
                self._list_in_consolidated()
        notice_replacement(self.disk_path)

    def _groups_above(self) -> list[str]:
        """List the paths of the groups above the name, beginning with "" for the root."""
        return ["/".join(group.parts) for group in reversed(PurePosixPath(self.name).parents)]

    def _lock_groups(self) -> ExitStack:
        """Lock the groups above the name from the root down, where they exist and are writable."""
        folders = [(self.container / group).resolve() for group in self._groups_above()]
        with ExitStack() as locks:
            for folder in dict.fromkeys(folders):  # through a link, a folder may come twice
                if folder.is_dir() and os.access(folder, os.W_OK):
                    locks.enter_context(locked(folder / _LOCK))
            return locks.pop_all()

    def _list_in_consolidated(self) -> None:
        try:
            update_consolidated(self.container, self.name)
        except (OSError, VolioError) as error:
            warn(
                "The dataset cannot be added to the consolidated metadata above it",
                self.location,
                str(error),
            )


def _may_hold_chunks(name: str) -> bool:
    return name == _V3_CHUNK_FOLDER or bool(CHUNK_NAME.fullmatch(name))
