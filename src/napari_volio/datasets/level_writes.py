"""Writing to a volume such that all its levels follow."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from napari_volio.arrays.levels import Patch, patches_for_levels
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.sources.base import Overlay, Piece, write_all
from napari_volio.arrays.sources.stored import verify_leaves
from napari_volio.arrays.threads import Task
from napari_volio.datasets.built_levels import built_levels_following, built_pyramids, writes_of
from napari_volio.errors import ConflictError, VolioError, without_warnings, writing_to
from napari_volio.storage.locks import lock_beside, locked
from napari_volio.storage.paths import nearest_existing
from napari_volio.storage.watching import Watch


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
    """Level 0 of a volume. What is written to it reaches every stored and built level.

    Parameters
    ----------
    volume
        As it was opened.
    home
        Where level 0 is.
    reopen
        Opens the volume again, whose levels may since have become more, fewer or other ones.
    """

    def __init__(self, volume: Multiscale, home: Path, reopen: Callable[[], Multiscale | None]):
        super().__init__(volume[0].source)
        self.volume, self.home, self._reopen = volume, home, reopen
        # What changes when a level comes or goes: the HDF5 or TIFF file, or the levels' folder.
        holder = nearest_existing(home)
        self._holder = holder.parent if holder.is_dir() else holder
        self._watch = Watch.of_file(self._holder)

    def write_tasks(self, pieces: Sequence[Piece]) -> list[Task]:
        return [lambda: self._write([Patch(box, values) for _, box, values in pieces])]

    def _write(self, patches: list[Patch]) -> None:
        volume = self._volume_now(patches)
        if len(volume) == 1 and not built_pyramids(volume):
            write_all(writes_of(volume, [patches]))
        else:
            # Two writers may share no chunk of level 0, and still one of a coarser level.
            with writing_to(volume[0].label), locked(edit_lock(self.home)):
                labels = bool(volume.info.is_labels)
                write_levels(volume, patches_for_levels(volume, patches, labels))
        if self._holder.is_file():
            self._watch = self._watch.after_own_write(self._holder)

    def _volume_now(self, patches: list[Patch]) -> Multiscale:
        renewed = self._watch.look_again()
        if renewed is not None:
            volume = None
            with without_warnings(), suppress(VolioError):
                volume = self._reopen()
            for patch in patches:  # afterwards, so that what was opened is what the caller means
                verify_leaves(self.base, patch.box)
            if volume is None:
                raise ConflictError(f"{self.volume[0].label} has been replaced; open it again")
            self.volume, self._watch = volume, renewed
        return self.volume
