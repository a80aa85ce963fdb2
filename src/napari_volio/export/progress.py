"""Reporting progress, and stopping when asked."""

import threading
from collections.abc import Callable

from napari_volio.errors import CancelledError

Report = Callable[[int, int], None]


class Progress:
    """Counts steps from any thread. `report` gets the steps done and the total."""

    def __init__(self, report: Report | None = None, cancel: threading.Event | None = None):
        self._report, self._cancel = report, cancel
        self._lock = threading.Lock()
        self.done = self.total = 0

    def expect(self, steps: int) -> None:
        self.total += steps

    def check(self) -> None:
        if self._cancel is not None and self._cancel.is_set():
            raise CancelledError("cancelled; nothing was changed")

    def advance(self) -> None:
        with self._lock:
            self.done += 1
            if self._report:
                self._report(self.done, self.total)
        self.check()
