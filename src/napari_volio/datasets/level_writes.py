"""Writing to a volume such that all its levels follow."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from napari_volio.arrays.levels import Patch, patches_for_levels
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.source import Overlay, Piece, write_all
from napari_volio.arrays.stored import verify_leaves
from napari_volio.arrays.threads import Task
from napari_volio.datasets.built_levels import built_levels_following, built_pyramids, writes_of
from napari_volio.errors import writing_to
from napari_volio.storage.locations import nearest_existing
from napari_volio.storage.locks import lock_beside, locked


def edit_lock(home: Path) -> Path:
    """The lock for changes that span levels. `home` is where level 0 is."""
    holder = nearest_existing(home)
    return holder / ".volio-edit" if holder.is_dir() else lock_beside(holder, "edit")


def write_levels(volume: Multiscale, patches: Sequence[Sequence[Patch]]) -> None:
    """Store a list of patches in each stored level, and carry them on into built ones.

    Hold the `edit_lock` for this. In an HDF5 file, all stored levels change in one transaction.
    """
    writes = writes_of(volume, patches)
    with built_levels_following(volume, writes, patches[-1]):
        write_all(writes)


class LevelsFollow(Overlay):
    """Level 0 of `volume`. What is written to it reaches every stored and built level."""

    def __init__(self, volume: Multiscale, home: Path):
        super().__init__(volume[0].source)
        self.volume, self.home = volume, home

    def write_tasks(self, pieces: Sequence[Piece]) -> list[Task]:
        return [lambda: self._write([Patch(box, values) for _, box, values in pieces])]

    def _write(self, patches: list[Patch]) -> None:
        if len(self.volume) == 1 and not built_pyramids(self.volume):
            write_all(writes_of(self.volume, [patches]))
            return
        for patch in patches:  # or the lock might be made where the dataset no longer is
            verify_leaves(self.base, patch.box)
        # Two writers may share no chunk of level 0, and still one of a coarser level.
        with writing_to(self.volume[0].label), locked(edit_lock(self.home)):
            labels = bool(self.volume.traits.is_labels)
            write_levels(self.volume, patches_for_levels(self.volume, patches, labels))
