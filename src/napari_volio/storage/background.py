"""Waiting for a server on another thread, so that several requests take the time of one."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

from napari_volio.errors import VolioError

T = TypeVar("T")


class BackgroundCall(Generic[T]):
    """A call that starts at once on a thread of its own. Nobody has to ask for its result.

    A failure is raised only by `result`, so a request may be sent before it is known to be needed.

    Parameters
    ----------
    function
        It must be safe to repeat, and to abandon when the program ends.

    Examples
    --------
    >>> calls = [BackgroundCall(word.upper) for word in ("raw", "labels")]
    >>> [call.result() for call in calls]
    ['RAW', 'LABELS']
    """

    def __init__(self, function: Callable[[], T]):
        self._function = function
        self._value: tuple[T] | None = None  # wrapped, since the value itself may be None
        self._error: VolioError | OSError | None = None
        # Python would wait at its exit for a pool's threads, and so for a server that is silent.
        self._thread = threading.Thread(target=self._run, name="volio-request", daemon=True)
        with suppress(RuntimeError):  # there is no thread to be had, as when Python is exiting
            self._thread.start()

    def _run(self) -> None:
        try:
            self._value = (self._function(),)
        except (VolioError, OSError) as error:
            self._error = error

    @property
    def is_running(self) -> bool:
        """Whether the call is still under way. In a forked child, it never is."""
        return self._thread.is_alive()

    @property
    def has_failed(self) -> bool:
        """Whether the call has ended in an error."""
        return self._error is not None

    def wait(self, seconds: float | None = None) -> None:
        """Wait until the call has ended, in whatever way.

        Parameters
        ----------
        seconds
            The longest time to wait. By default there is no limit.
        """
        if self.is_running:
            self._thread.join(seconds)

    def result(self) -> T:
        """Wait for the call. Any number of threads may do so.

        Returns
        -------
        What the function returned.

        Raises
        ------
        VolioError, OSError
            What the function raised.
        """
        self.wait()
        if self._error is not None:
            raise self._error
        if self._value is not None:
            return self._value[0]
        # The thread never started, was left behind by a fork, or met a bug that must show here.
        return self._function()
