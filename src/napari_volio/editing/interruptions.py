"""Keeping readers from taking half a write-back for the data.

While a write-back writes voxels, its journal has a pending entry and it holds the volume's edit
lock. So a pending entry without that lock means that the write-back was interrupted.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from napari_volio.arrays.array import Array
from napari_volio.arrays.info import Origin
from napari_volio.arrays.multiscale import Multiscale, as_multiscale
from napari_volio.arrays.sources.base import Source
from napari_volio.arrays.sources.views import OpenedLevel
from napari_volio.datasets.level_writes import edit_lock
from napari_volio.datasets.opening import stored_volume
from napari_volio.editing.journal import Journal
from napari_volio.errors import ConflictError, VolioError, without_warnings
from napari_volio.storage.locks import is_held, wait_until_free
from napari_volio.storage.watching import stamp


def was_interrupted(source: Array | Multiscale) -> bool:
    """Tell whether a write-back to a volume stopped halfway.

    Parameters
    ----------
    source
        Any volume.

    Returns
    -------
    bool
        Whether `undo_write_back` is due. It is false while a write-back is still running.
    """
    origin = as_multiscale(source)[0].origin
    return origin is not None and _has_abandoned_entry(origin)


def refuse_if_interrupted(origin: Origin) -> None:
    """Make sure that a volume does not hold half a write-back.

    Parameters
    ----------
    origin
        Where the volume is stored.

    Raises
    ------
    ConflictError
        If a write-back to it was interrupted.
    """
    if _has_abandoned_entry(origin):
        raise ConflictError(
            "A write-back was interrupted",
            origin.location,
            "Take it back first, with Undo write-back in Edit region or with undo_write_back.",
        )


@contextmanager
def between_write_backs(source: Source) -> Iterator[None]:
    """Guard a long read against write-backs.

    This waits for a write-back that is running, and notices one that is made during the block. It
    takes no lock, so it needs no permission to write.

    Parameters
    ----------
    source
        What the block reads. Every stored volume behind it is watched.

    Raises
    ------
    ConflictError
        If a write-back was interrupted before the block, or is made during it.
    """
    origins = {part.origin for part in source.walk() if isinstance(part, OpenedLevel)}
    states_before = {origin: _settled_journal_state(origin) for origin in origins}
    yield
    for origin, state in states_before.items():
        if _settled_journal_state(origin) != state:
            raise ConflictError(
                "The volume was edited while it was being read", origin.location, "Try again."
            )


def _has_abandoned_entry(origin: Origin) -> bool:
    """Tell whether a volume's journal has a pending entry that nobody is working on."""
    if origin.home is None:
        return False
    journal = Journal(origin, origin.home)
    pending_stamp = stamp(journal.pending)
    if pending_stamp is None or is_held(edit_lock(origin.home)):
        return False
    if stamp(journal.pending) != pending_stamp:  # it was finished just before the lock was tried
        return False
    try:
        with without_warnings():
            entry = journal.read(journal.pending, stored_volume(origin))
    except FileNotFoundError:  # it has just been undone
        return False
    except VolioError:  # the undo will say what is wrong
        return True
    return entry is not None


def _settled_journal_state(origin: Origin) -> object:
    """Wait until no write-back is running, and give a value that the next one would change."""
    if origin.home is None:
        return None
    journal = Journal(origin, origin.home)
    while True:
        state = (stamp(journal.folder), stamp(journal.last))
        is_running = journal.pending.exists() and is_held(edit_lock(origin.home))
        if not is_running:
            refuse_if_interrupted(origin)
            return state
        wait_until_free(edit_lock(origin.home))
