"""Knowing that a dataset is still the one that was opened.

Its identity is its layout and its placement. Finding those out means opening it again, so a cheap
`Watch` over its metadata says when that is due.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from napari_volio.errors import (
    BusyError,
    ConflictError,
    PathNotFoundError,
    RemoteError,
    VolioError,
    without_warnings,
)
from napari_volio.storage.background import BackgroundCall
from napari_volio.storage.forks import ThreadLock
from napari_volio.storage.locations import Location
from napari_volio.storage.watching import Watch

_SERVER_TRUSTED_SECONDS = 5.0
# Missing chunks come in crowds. While the server is being asked, it is asked anew only this often.
_SECONDS_BETWEEN_LOOKS = 0.02


class _Look(NamedTuple):
    """One round of asking a server whether the watched metadata has changed."""

    started: float
    renewed_watch: BackgroundCall[Watch | None]


class Identity:
    """Decides when to compare a dataset with what it was, and raises if it differs.

    Parameters
    ----------
    location
        Names the dataset in errors.
    watch
        Watches the files that describe the dataset.
    """

    def __init__(self, location: Location, watch: Watch):
        self.location = location
        self.watch = watch
        self._looked_at = time.monotonic()
        self._latest_look: _Look | None = None
        self._starting = ThreadLock()
        self._comparing = ThreadLock()

    def __getstate__(self) -> dict[str, Any]:
        # Another machine has another clock.
        return {**self.__dict__, "_looked_at": -math.inf, "_latest_look": None}

    def look_ahead(self) -> None:
        """Start asking the server if that is due, so that `verify` need not wait for it.

        Call this before requesting chunks. It does nothing for local files.
        """
        trusted_after = time.monotonic() - _SERVER_TRUSTED_SECONDS
        if self.watch.is_costly and self._looked_at <= trusted_after:
            self._look_started_after(trusted_after)

    def verify(self, is_unchanged: Callable[[], bool], insist: bool) -> None:
        """Compare the dataset with what it was, if the watched files have changed.

        Parameters
        ----------
        is_unchanged
            Opens the dataset again, and compares it.
        insist
            Whether to ask a server even if it has answered in the last few seconds. Local files are
            always looked at.

        Raises
        ------
        ConflictError
            If it differs, or if what is there does not open.
        PathNotFoundError
            If it is gone.
        """
        if not self.watch.is_costly:
            # A file is never looked at under a lock, since its writer may be the one who waits.
            self._accept(self.watch.look_again(), is_unchanged)
            return
        trusted_after = time.monotonic() - (0 if insist else _SERVER_TRUSTED_SECONDS)
        if self._looked_at > trusted_after:
            return
        look = self._look_started_after(trusted_after)
        renewed = look.renewed_watch.result()
        with self._comparing:
            if self._looked_at <= trusted_after:  # threads that share a look compare only once
                self._accept(renewed, is_unchanged)
                self._looked_at = look.started

    def _look_started_after(self, moment: float) -> _Look:
        """Share the latest look at the server if it is recent enough, or else start another."""
        with self._starting:
            latest = self._latest_look
            if latest is not None and not latest.renewed_watch.has_failed:
                if latest.started > moment:
                    return latest
                # Waiting for all of a look that began too early would cost a round trip.
                next_start = latest.started + _SECONDS_BETWEEN_LOOKS
                latest.renewed_watch.wait(max(0, next_start - time.monotonic()))
            look = _Look(time.monotonic(), BackgroundCall(self.watch.look_again))
            self._latest_look = look
            return look

    def _accept(self, renewed: Watch | None, is_unchanged: Callable[[], bool]) -> None:
        """Go on with the watch that a look has renewed, unless the dataset differs."""
        if renewed is not None:
            self._latest_look = None  # if the comparison fails, the next check starts afresh
            self._compare(is_unchanged)
            self.watch = renewed

    def _compare(self, is_unchanged: Callable[[], bool]) -> None:
        try:
            with without_warnings():
                unchanged = is_unchanged()
        except (BusyError, PathNotFoundError, RemoteError):
            raise  # these say nothing about a replacement
        except FileNotFoundError as error:
            raise PathNotFoundError("The dataset is no longer there", self.location) from error
        except VolioError as error:
            raise ConflictError(
                f"The dataset has been replaced or changed, or no longer opens ({error.cause})",
                self.location,
                "Please open it again.",
            ) from error
        if not unchanged:
            raise ConflictError(
                "The dataset has been replaced or changed", self.location, "Please open it again."
            )


class PlacementGuard(Identity):
    """The identity of a level's place in the world, which may be stated far from its voxels.

    Parameters
    ----------
    location, watch
        As for `Identity`.
    place
        Where the level lies, as a value that `==` compares.
    place_now
        Opens the level again, and gives its place. It must pickle.
    """

    def __init__(
        self, location: Location, watch: Watch, place: object, place_now: Callable[[], object]
    ):
        super().__init__(location, watch)
        self._place = place
        self._place_now = place_now

    def check(self, insist: bool) -> None:
        """Check that the level still lies where it did.

        Parameters
        ----------
        insist
            As for `verify`.

        Raises
        ------
        ConflictError
            If it lies elsewhere.
        """
        self.verify(lambda: self._place_now() == self._place, insist)
