"""Reading in the background, for results that a widget can do without.

This does not use superqt's workers. They share a small pool that napari waits for when it quits,
so a server that does not answer would hold up other work, and keep napari from closing.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

from qtpy.QtCore import QObject, Signal

from napari_volio.gui.messages import show_error

Result = TypeVar("Result")

# Qt handles all waiting results before it draws again, so a load may get only this far ahead.
_MOST_WAITING_RESULTS = 200


class Loader(QObject):
    """Runs each load on a thread of its own, and hands its results to the GUI thread one by one.

    Nothing waits for these threads when Python exits, so a load must not write anything.

    Parameters
    ----------
    widget
        The one that shows the results. When it is deleted, all loads are abandoned.
    """

    # A call to make on the GUI thread.
    _posted = Signal(object)

    def __init__(self, widget: QObject):
        super().__init__()  # without a parent, since its threads may outlive the widget
        self._running_count = 0
        self._abandoned = threading.Event()  # shared by the loads since the last `abandon_all`
        self._posted.connect(self._make_call)
        widget.destroyed.connect(self.abandon_all)

    @property
    def busy(self) -> bool:
        """Whether any load is running, or has results that are yet to be handed over."""
        return self._running_count > 0

    def start(
        self, produce: Callable[[], Iterable[Result]], consume: Callable[[Result], None]
    ) -> None:
        """Start a load. If it fails, its error becomes a notification.

        Parameters
        ----------
        produce
            It is called and iterated over on another thread.
        consume
            It is called on the GUI thread, with each result in turn.
        """
        self._running_count += 1
        load = partial(self._load, produce, consume, self._abandoned)
        threading.Thread(target=load, name="volio-browse", daemon=True).start()

    def abandon_all(self) -> None:
        """Stop the running loads at their next result, and drop the results that are under way."""
        self._abandoned.set()
        self._abandoned = threading.Event()

    def _load(
        self,
        produce: Callable[[], Iterable[Result]],
        consume: Callable[[Result], None],
        abandoned: threading.Event,
    ) -> None:
        room = threading.Semaphore(_MOST_WAITING_RESULTS)

        def send(receiver: Callable[[Any], None], value: Any) -> None:
            room.acquire()
            self._post(partial(receive, receiver, value))

        def receive(receiver: Callable[[Any], None], value: Any) -> None:  # on the GUI thread
            room.release()
            if not abandoned.is_set():
                receiver(value)

        try:
            for result in produce():
                if abandoned.is_set():
                    break
                send(consume, result)
        except Exception as error:
            send(show_error, error)
        self._post(self._count_finished)

    def _post(self, call: Callable[[], None]) -> None:
        with contextlib.suppress(RuntimeError):  # Qt deletes all its objects as Python exits
            self._posted.emit(call)

    def _make_call(self, call: Callable[[], None]) -> None:
        call()

    def _count_finished(self) -> None:
        self._running_count -= 1
