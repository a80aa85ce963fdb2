"""Writing to a volume such that all its levels follow."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

from napari_volio.arrays.levels import Patch, patches_for_levels
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.sources.base import Piece, write_all
from napari_volio.arrays.sources.stored import verify_leaves
from napari_volio.arrays.sources.wrappers import Overlay
from napari_volio.arrays.threads import Task
from napari_volio.datasets.built_levels import built_levels_following, built_pyramids, writes_of
from napari_volio.errors import ConflictError, VolioError, without_warnings, writing_to
from napari_volio.storage.locks import lock_beside, locked
from napari_volio.storage.paths import nearest_existing
from napari_volio.storage.watching import Watch


def edit_lock(home: Path) -> Path:
    """Name the lock that must be held for a change to several levels of a volume.

    Parameters
    ----------
    home
        Where level 0 is: a folder, a file, or a path that goes on into an HDF5 file.

    Returns
    -------
    Path
        The lock file, in that folder or beside that file.
    """
    holder = nearest_existing(home)
    if holder.is_dir():
        return holder / ".volio-edit"
    return lock_beside(holder, "edit")


def write_levels(volume: Multiscale, patches: Sequence[Sequence[Patch]]) -> None:
    """Store patches in each stored level, and carry them on into the built levels.

    The caller holds the `edit_lock`. In an HDF5 file, all stored levels change in one transaction.

    Parameters
    ----------
    volume
        All stored levels.
    patches
        A list of patches for each of those levels.

    Raises
    ------
    VolioError
        If a stored level cannot be written. For a built level, that is only a warning.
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
        Opens the volume again, since its levels may have changed in number or kind. It must pickle.

    Attributes
    ----------
    volume
        The levels as they were when last looked at.
    home
        As given.
    """

    def __init__(self, volume: Multiscale, home: Path, reopen: Callable[[], Multiscale | None]):
        super().__init__(volume[0].source)
        self.volume = volume
        self.home = home
        self._reopen = reopen
        # What changes when a level comes or goes: the HDF5 or TIFF file, or the levels' folder.
        holder = nearest_existing(home)
        self._holder = holder.parent if holder.is_dir() else holder
        self._watch = Watch.of_file(self._holder)

    def write_tasks(self, pieces: Sequence[Piece]) -> list[Task]:
        patches = [Patch(piece.box, piece.values) for piece in pieces]
        return [lambda: self._write(patches)]

    def _write(self, patches: list[Patch]) -> None:
        volume = self._current_volume(patches)
        if len(volume) == 1 and not built_pyramids(volume):
            write_all(writes_of(volume, [patches]))
        else:
            # Two writers that share no chunk of level 0 may still share one of a coarser level.
            with writing_to(volume[0].label), locked(edit_lock(self.home)):
                is_labels = bool(volume.info.is_labels)
                write_levels(volume, patches_for_levels(volume, patches, is_labels))
        if self._holder.is_file():
            self._watch = self._watch.after_own_write(self._holder)

    def _current_volume(self, patches: list[Patch]) -> Multiscale:
        """Give the volume's levels, and open them again first if they may have changed."""
        renewed_watch = self._watch.look_again()
        if renewed_watch is None:
            return self.volume
        try:
            with without_warnings():
                volume = self._reopen()
        except VolioError:
            volume = None
        # Checking level 0 after the opening shows that what was opened is still the caller's.
        for patch in patches:
            verify_leaves(self.base, patch.box)
        if volume is None:
            raise ConflictError(
                "The volume has been replaced", self.volume[0].label, "Please open it again."
            )
        self.volume = volume
        self._watch = renewed_watch
        return volume
