"""A slot in a Zarr or N5 container. A dataset is a folder, and takes its place by a rename."""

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

_CLUTTER = ("Thumbs.db", "desktop.ini")
_LOCK = ".volio-lock"


def visible_entries(folder: Path) -> list[os.DirEntry[str]]:
    """Some of what a user has put into `folder`."""
    entries = some_entries(folder, 4096)
    return [entry for entry in entries if entry.name[0] != "." and entry.name not in _CLUTTER]


class FolderSlot(Slot):
    @property
    def target(self) -> Path:
        return self.container / self.name

    @property
    def disk_path(self) -> Path:
        return Path(os.path.realpath(self.target))

    def root(self) -> Node:
        return StoreNode(FolderStore(self.location.container))

    def existing(self) -> Node | None:
        """An empty folder counts as nothing."""
        node = super().existing()
        return node if some_entries(self.target, 1) else None

    def refuse_to_enter_file(self, parent: Node, name: str) -> None:
        path = self.container / parent.join(name)
        if os.path.lexists(path) and not path.is_dir():
            raise DestinationError(f"{parent.location}/{name} is a file, not a group or dataset")

    def is_link(self, node: Node) -> bool:
        unlinked = Path(os.path.realpath(self.target.parent), self.target.name)
        return self.disk_path != unlinked  # not `islink`, which misses Windows' junctions

    def stray_files(self, node: Node) -> list[str]:
        entries = visible_entries(self.container / node.path)
        entries = [entry for entry in entries if entry.name not in METADATA_FILES]
        if node.is_array:
            return [e.name for e in entries if e.name != "c" and not CHUNK_NAME.fullmatch(e.name)]
        return [entry.name for entry in entries if not entry.is_dir()]

    def prepare(self) -> None:
        require_file_names(self.name, self.container)
        if clear_leftovers(self.target, self.container) and self.target.is_dir():
            with self._locks():
                self._list_in_consolidated()

    def draft(self, workspace: Path) -> Slot:
        return FolderSlot(workspace, "new", self.writer)

    def commit(self, workspace: Path, check: Callable[[], None]) -> None:
        self.container.mkdir(parents=True, exist_ok=True)
        with self._locks():
            if has_metadata(self.container) and self.root().format != self.writer.FORMAT:
                raise DestinationError(f"{self.container} was just made in another format")
            check()
            for group in reversed(PurePosixPath(self.name).parents):
                if not has_metadata(self.container / group):
                    self.writer.write_group(self.container, "/".join(group.parts), {})
            try:
                update_consolidated(self.container, self.name, listed=False)
                put_folder_in_place(self.draft(workspace).target, self.target, workspace)
            finally:
                self._list_in_consolidated()
        notice_replacement(self.disk_path)

    def _locks(self) -> ExitStack:
        """Those of the groups above the name, as far as they exist and we may write them."""
        with ExitStack() as stack:
            groups = reversed(PurePosixPath(self.name).parents)
            for folder in dict.fromkeys((self.container / group).resolve() for group in groups):
                if folder.is_dir() and os.access(folder, os.W_OK):
                    stack.enter_context(locked(folder / _LOCK))
            return stack.pop_all()

    def _list_in_consolidated(self) -> None:
        try:
            update_consolidated(self.container, self.name)
        except (OSError, VolioError) as error:
            warn(f"{self.location} cannot be added to the consolidated metadata above it: {error}")
