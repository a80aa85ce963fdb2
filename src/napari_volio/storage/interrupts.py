"""Holding Ctrl-C back while something is under way that must not stop at just any point."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def interrupts_deferred() -> Iterator[Callable[[], None]]:
    """Note SIGINT and SIGTERM during the block, and run their handlers at its end.

    Only the main thread is ever interrupted, so on any other this does nothing.

    Yields
    ------
    A function that runs those handlers now, for points where stopping is safe.
    """
    handlers: dict[int, Any] = {}
    arrived: list[int] = []

    def note(number: int, _frame: object) -> None:
        arrived.append(number)

    def deliver() -> None:
        while arrived:
            number = arrived.pop()
            handlers[number](number, None)

    try:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                handler = signal.getsignal(number)
                if callable(handler):  # Otherwise the system ignores the signal, or kills us.
                    handlers[number] = handler
                    signal.signal(number, note)
        yield deliver
    finally:
        for deferred, original in handlers.items():
            signal.signal(deferred, original)
        deliver()
