"""Keeping readers from taking half a write-back for the data."""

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
    """Whether a write-back stopped halfway, and `undo_write_back` is due."""
    origin = as_multiscale(source)[0].origin
    return origin is not None and _was_interrupted(origin)


def _was_interrupted(origin: Origin) -> bool:
    if origin.home is None:
        return False
    journal = Journal(origin, origin.home)
    pending = stamp(journal.pending)
    if pending is None or is_held(edit_lock(origin.home)) or stamp(journal.pending) != pending:
        return False
    try:
        with without_warnings():
            return journal.read(journal.pending, stored_volume(origin)) is not None
    except FileNotFoundError:  # it has just been undone
        return False
    except VolioError:  # the undo will say what is wrong
        return True


def refuse_if_interrupted(origin: Origin) -> None:
    """Raise `ConflictError` if the volume holds half a write-back."""
    if _was_interrupted(origin):
        raise ConflictError(
            f"a write-back to {origin.location} was interrupted; take it back first, with Undo "
            "write-back in Edit region or with undo_write_back"
        )


@contextmanager
def between_write_backs(source: Source) -> Iterator[None]:
    """For a long read of `source`. It waits for a write-back, and needs no permission to write.

    Raises
    ------
    ConflictError
        If a write-back was interrupted before the block, or is made during it.
    """
    origins = {item.origin for item in source.walk() if isinstance(item, OpenedLevel)}
    before = {origin: _settled_journal(origin) for origin in origins}
    yield
    for origin, state in before.items():
        if _settled_journal(origin) != state:
            raise ConflictError(f"{origin.location} was edited while it was being read; try again")


def _settled_journal(origin: Origin) -> object:
    if origin.home is None:
        return None
    journal = Journal(origin, origin.home)
    while True:
        state = stamp(journal.folder), stamp(journal.last)
        if not (journal.pending.exists() and is_held(edit_lock(origin.home))):
            refuse_if_interrupted(origin)
            return state
        wait_until_free(edit_lock(origin.home))
