"""A slot in an HDF5 file."""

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
    """A slot in an HDF5 file.

    A dataset is drafted in a file of its own, and copied in by one transaction. If the container
    does not exist yet, the draft's file becomes the container.
    """

    @property
    def target(self) -> Path:
        return self.container

    @property
    def disk_path(self) -> Path:
        return self._resolved_address().disk_path

    def root(self) -> Node:
        return HDF5.open(self.location.container)

    def existing(self) -> Node | None:
        self._resolved_address()  # for its refusal of a link to another file
        return super().existing()

    def is_link(self, node: Node) -> bool:
        group, own_name = posixpath.split(f"/{self.name}")
        resolved_group = resolve_links(Address(self.container, group)).name
        return self._resolved_address().name != posixpath.join(resolved_group, own_name)

    def holds(self, sources: Sequence[Path]) -> bool:
        if not sources:
            return False
        node = self.existing()
        if node is None:
            return False
        file = disk_identity(self.container)
        for source in sources:
            if not Path(source.anchor).exists():
                continue  # it is on a drive that is gone
            found = disk_identity(source)
            if (found.device, found.inode) != (file.device, file.inode):
                continue
            source_node = node.root.get("/".join(found.inside))
            if source_node is None:
                continue
            # A group can have several names, so compare the objects' numbers in the file.
            if any(above.identity == node.identity for above in source_node.lineage()):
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
        # Of several writers that find no file, the lock lets only one make it. The others merge.
        with locked(lock_beside(self.container)):
            if not self.container.exists():
                check()
                rename(draft.container, self.container)
                return
        merge(draft.container, draft.name, self._resolved_address(), check)
        notice_replacement(self.disk_path)

    def _resolved_address(self) -> Address:
        """Follow the links on the way to the name, and refuse one that leaves the file."""
        address = Address(self.container, f"/{self.name}")
        if not self.container.exists():
            return address
        address = resolve_links(address)
        if not address.file.samefile(self.container):
            raise DestinationError(
                "The name leads through a link to another file",
                self.location,
                "Write to that file instead.",
            )
        return address
