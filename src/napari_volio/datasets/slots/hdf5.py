"""A slot in an HDF5 file. A dataset is drafted in a file of its own, and copied in at one go."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Sequence
from pathlib import Path

from napari_volio.arrays.node import Node
from napari_volio.arrays.sources.stored import notice_replacement
from napari_volio.datasets.slots.base import Slot
from napari_volio.errors import DestinationError, writing_to
from napari_volio.formats.hdf5.files import Address, refuse_if_open_here, resolve_links
from napari_volio.formats.hdf5.writing import merge
from napari_volio.formats.registry import HDF5
from napari_volio.storage.files import rename
from napari_volio.storage.locks import lock_beside, locked
from napari_volio.storage.paths import disk_identity
from napari_volio.storage.shared_files import require_turn
from napari_volio.storage.staging import clear_leftovers


class Hdf5Slot(Slot):
    @property
    def target(self) -> Path:
        return self.container

    def _address(self) -> Address:
        address = Address(self.container, f"/{self.name}")
        if not self.container.exists():
            return address
        address = resolve_links(address)
        if not address.file.samefile(self.container):
            raise DestinationError(
                f"{self.location} leads through a link to another file; write there"
            )
        return address

    @property
    def disk_path(self) -> Path:
        return self._address().disk_path

    def root(self) -> Node:
        return HDF5.open(self.location.container)

    def existing(self) -> Node | None:
        self._address()
        return super().existing()

    def is_link(self, node: Node) -> bool:
        group, leaf = posixpath.split(f"/{self.name}")
        unlinked = posixpath.join(resolve_links(Address(self.container, group)).name, leaf)
        return self._address().name != unlinked

    def holds(self, sources: Sequence[Path]) -> bool:
        """By the objects' numbers in the file, since a group can have several names."""
        node = self.existing() if sources else None
        if node is None:
            return False
        file = disk_identity(self.container)
        for source in filter(lambda path: Path(path.anchor).exists(), sources):
            found = disk_identity(source)
            held = node.root.get("/".join(found.inside)) if found[:2] == file[:2] else None
            if held and any(above.identity == node.identity for above in held.lineage()):
                return True
        return False

    def prepare(self) -> None:
        clear_leftovers(self.container, self.container)

    def require_writable(self) -> None:
        if self.container.exists():
            refuse_if_open_here(self.container)
            with writing_to(self.container):
                require_turn(self.container)

    def draft(self, workspace: Path) -> Slot:
        return Hdf5Slot(workspace / "new.h5", self.name, self.writer)

    def commit(self, workspace: Path, check: Callable[[], None]) -> None:
        draft = self.draft(workspace)
        self.container.parent.mkdir(parents=True, exist_ok=True)
        with locked(lock_beside(self.container)):
            if not self.container.exists():
                check()
                rename(draft.container, self.container)
                return
        merge(draft.container, draft.name, self._address(), check)
        notice_replacement(self.disk_path)
