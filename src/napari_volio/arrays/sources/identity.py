"""Knowing that a dataset is still the one that was opened.

Its identity is its layout and its placement. Finding those out means opening it again, so a cheap
`Watch` over its metadata says when that is due.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from napari_volio.errors import (
    BusyError,
    ConflictError,
    PathNotFoundError,
    RemoteError,
    VolioError,
    without_warnings,
)
from napari_volio.storage.forks import ThreadLock
from napari_volio.storage.locations import Location
from napari_volio.storage.watching import Watch

SERVER_TRUSTED_SECONDS = 5.0


class Identity:
    """Says when to compare a dataset with what it was, and raises if it differs.

    Parameters
    ----------
    location
        Names the dataset in errors.
    watch
        Over the files that the dataset was described by.
    """

    def __init__(self, location: Location, watch: Watch):
        self.location, self.watch = location, watch
        self._looked_at = time.monotonic()
        self._one_request = ThreadLock()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_looked_at": -math.inf}  # another machine has another clock

    def verify(self, is_unchanged: Callable[[], bool], insist: bool) -> None:
        """Call `is_unchanged`, which opens the dataset again, if its files have changed.

        Raises
        ------
        ConflictError
            If that says no, or if what is there now does not open.
        """
        asked_at = time.monotonic()
        trusted = 0 if insist else SERVER_TRUSTED_SECONDS
        if self.watch.is_costly and self._looked_at > asked_at - trusted:
            return
        # Threads that wait for a server share one answer. A file is never looked at under a
        # lock, since its writer may be the one who is waiting.
        with self._one_request if self.watch.is_costly else nullcontext():
            if self.watch.is_costly and self._looked_at > asked_at - trusted:
                return
            started = time.monotonic()
            renewed = self.watch.look_again()
            if renewed is not None:
                self._compare(is_unchanged)
                self.watch = renewed
            self._looked_at = started

    def _compare(self, is_unchanged: Callable[[], bool]) -> None:
        conflict = ConflictError(f"{self.location} has been replaced or changed; open it again")
        try:
            with without_warnings():
                unchanged = is_unchanged()
        except (BusyError, PathNotFoundError, RemoteError):
            raise
        except FileNotFoundError as error:
            raise PathNotFoundError(f"{self.location} is no longer there") from error
        except VolioError as error:
            raise conflict from error
        if not unchanged:
            raise conflict


class PlacementGuard(Identity):
    """The identity of a level's place in the world, which may be stated far from its voxels.

    Parameters
    ----------
    place
        Compares equal for the same place.
    place_now
        Opens the level again, and gives its place. It must pickle.
    """

    def __init__(
        self, location: Location, watch: Watch, place: object, place_now: Callable[[], object]
    ):
        super().__init__(location, watch)
        self._place, self._place_now = place, place_now

    def check(self, insist: bool) -> None:
        """Raise `ConflictError` if the level lies elsewhere now."""
        self.verify(lambda: self._place_now() == self._place, insist)
