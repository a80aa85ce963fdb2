"""Seeing to it that a chunk is loaded by one thread at a time, whoever asks for it."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from napari_volio.storage.forks import per_process
from napari_volio.storage.interrupts import interrupts_deferred

Key = TypeVar("Key", bound=Hashable)


class Claims:
    """The chunks that are being loaded right now."""

    def __init__(self) -> None:
        self._released = threading.Condition()
        self._held: set[Hashable] = set()

    @contextmanager
    def on_some_of(self, keys: Sequence[Key]) -> Iterator[list[Key]]:
        """Claim all chunks that no other thread is loading. If that is none, wait for one.

        This cannot deadlock, because a thread that holds claims asks for more only to compute its
        chunks, and those are on a finer level.

        Parameters
        ----------
        keys
            One for each chunk. There is at least one.

        Yields
        ------
        list
            The keys that are this thread's until the block ends.
        """
        claimed: list[Key] = []
        try:
            with self._released:
                claimed = self._released.wait_for(
                    lambda: [key for key in keys if key not in self._held]
                )
                self._held.update(claimed)
            yield claimed
        finally:
            with interrupts_deferred(), self._released:
                self._held.difference_update(claimed)
                self._released.notify_all()


@per_process
def claims() -> Claims:
    """Get the record of the chunks that this process is loading.

    Returns
    -------
    Claims
    """
    return Claims()
