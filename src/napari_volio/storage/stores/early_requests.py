"""Requests for metadata that are sent before they are needed, to save round trips."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from napari_volio.storage.background import BackgroundCall

T = TypeVar("T")

MOST_AT_ONCE = 48

# A small server, such as Python's own, drops connections beyond a short queue, and each of those
# then waits for a second. A server that answers quickly is therefore sent only a few at a time.
_MOST_FOR_A_QUICK_SERVER = 6
_QUICK_SECONDS = 0.03


class _Sent(NamedTuple):
    """A request that may still be under way."""

    started: float
    call: BackgroundCall[Any]


class EarlyRequests(Generic[T]):
    """The early requests of one store, by URL.

    A URL is requested early at most once, and never after it has been read. So whoever reads it
    again, to see whether it has changed, gets a fresh reply.
    """

    def __init__(self) -> None:
        self._known_urls: set[str] = set()
        self._untaken: dict[str, BackgroundCall[T]] = {}
        self._under_way: list[_Sent] = []
        self._reply_seconds = math.inf  # the least that a reply has taken

    def __contains__(self, url: str) -> bool:
        return url in self._known_urls

    def send(self, url: str, request: Callable[[], T]) -> None:
        """Start a request, unless its URL is known already or too many are under way.

        Parameters
        ----------
        url
            What it asks for.
        request
            Makes the request. If that fails, only `reply` raises.
        """
        if url in self._known_urls:
            return
        self._under_way = [sent for sent in self._under_way if sent.call.is_running]
        if len(self._under_way) >= MOST_AT_ONCE:
            return
        is_known_to_be_slow = _QUICK_SECONDS < self._reply_seconds < math.inf
        if len(self._under_way) >= _MOST_FOR_A_QUICK_SERVER and not is_known_to_be_slow:
            oldest = self._under_way[0]
            oldest.call.wait(max(0, oldest.started + _QUICK_SECONDS - time.monotonic()))
        sent = _Sent(time.monotonic(), BackgroundCall(partial(self._timed, request)))
        self._known_urls.add(url)
        self._untaken[url] = sent.call
        self._under_way.append(sent)

    def reply(self, url: str, request: Callable[[], T]) -> T:
        """Take the reply to an early request, or else make the request now.

        Parameters
        ----------
        url, request
            As for `send`.

        Returns
        -------
        What the request gave.

        Raises
        ------
        RemoteError
            If the request failed.
        """
        self._known_urls.add(url)
        early = self._untaken.pop(url, None)
        return request() if early is None else early.result()

    def _timed(self, request: Callable[[], T]) -> T:
        started = time.monotonic()
        reply = request()
        self._reply_seconds = min(self._reply_seconds, time.monotonic() - started)
        return reply
