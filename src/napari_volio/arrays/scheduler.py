"""The one scheduler that decides which chunks are loaded next, and on which thread.

Each layer on screen is a client. Whenever its view changes, it says anew what it needs, and
whatever it asked for before and has not been started is dropped. `claims` sees to it that a chunk
is loaded by one thread at a time, whoever asks for it.
"""

from __future__ import annotations

import atexit
import logging
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple
from weakref import WeakKeyDictionary

from napari_volio.arrays.threads import CORES, limited_to
from napari_volio.storage.forks import per_process


class Urgency(IntEnum):
    """Why something is wanted. A lower number goes first."""

    COARSE = 0  # for a first, rough picture of what is visible
    SHARP = 1  # for the final picture
    AHEAD = 2  # for the planes or time points that will probably be looked at next


# A task starts only while fewer than this many are running. The less urgent leave some room, so
# that a jump does not wait for them, and loading ahead leaves a core to the user.
_LOCAL_SLOTS = {Urgency.COARSE: CORES, Urgency.SHARP: CORES, Urgency.AHEAD: max(1, CORES - 1)}
_REMOTE_SLOTS = {Urgency.COARSE: 32, Urgency.SHARP: 28, Urgency.AHEAD: 16}
# While the window draws, only a trickle goes on. Many threads would keep it from getting its turn
# in Python, and it would stutter.
_TRICKLE_OF_LOCAL_SLOTS = max(1, CORES - 1)
_TRICKLE_OF_REMOTE_SLOTS = 1
_SECONDS_TO_GIVE_WAY = 0.1
# A server's coarse chunks get this head start at most. Beside many other requests, they would come
# no sooner than those.
_HEAD_START_SECONDS = 0.25
_IDLE_SECONDS = 30  # a thread ends after this long without work
_SECONDS_TO_STOP = 5


@dataclass(eq=False)
class Request:
    """A numbered row of small tasks, which are started in order.

    Attributes
    ----------
    run
        Does the task with a given number, on a thread of the scheduler. It handles its own errors.
    count
        The number of tasks.
    urgency
        Among equally urgent requests, the one that has got least far goes next.
    is_remote
        Whether the tasks mostly wait for a server, so that many can run on few cores.
    not_before
        No task starts until `time.monotonic` has reached this.
    started
        How many of the tasks have been started.
    """

    run: Callable[[int], None]
    count: int
    urgency: Urgency
    is_remote: bool = False
    not_before: float = 0.0
    started: int = 0


class _Running(NamedTuple):
    client_id: int
    urgency: Urgency
    is_remote: bool
    head_start_ends: float


class Scheduler:
    """Runs the most urgent requests of all clients on background threads.

    Examples
    --------
    >>> class Layer: ...
    >>> layer, done = Layer(), []
    >>> scheduler().request(layer, [Request(done.append, 3, Urgency.SHARP)])
    >>> scheduler().wait_until_idle()
    >>> sorted(done)
    [0, 1, 2]
    """

    def __init__(self) -> None:
        lock = threading.RLock()  # guards everything below
        self._work_arrived = threading.Condition(lock)
        self._task_ended = threading.Condition(lock)
        self._requests: WeakKeyDictionary[object, list[Request]] = WeakKeyDictionary()
        self._running: list[_Running] = []
        self._thread_count = 0
        self._giving_way_until = 0.0
        self._is_stopping = False
        atexit.register(self.stop)

    def request(self, client: object, requests: Iterable[Request]) -> None:
        """Replace all that a client has asked for. Tasks that are running are left to finish.

        Parameters
        ----------
        client
            It is held weakly, and its requests are dropped when it is gone.
        requests
            One that has been made before goes on where it was.
        """
        with self._work_arrived:
            self._requests[client] = [item for item in requests if item.started < item.count]
            if self._requests[client]:
                self._call_a_thread()

    def give_way(self) -> None:
        """Start few tasks for a moment, because the window is about to be drawn."""
        now = time.monotonic()
        if now > self._giving_way_until:
            self._giving_way_until = now + _SECONDS_TO_GIVE_WAY

    def go_on(self) -> None:
        """End `give_way` early, because the window has been drawn."""
        with self._work_arrived:
            self._giving_way_until = 0
            if any(self._requests.values()):
                self._call_a_thread()

    def wait_until_idle(self) -> None:
        """Wait until all that has been asked for is done."""
        with self._task_ended:
            while self._running or (any(self._requests.values()) and not self._is_stopping):
                self._task_ended.wait(0.05)  # a client may vanish without a word

    def stop(self) -> None:
        """Start no more tasks, for good. This is called when Python exits."""
        with self._task_ended:
            self._is_stopping = True
            # A thread that is still inside HDF5 would crash the exit. A server may never answer.
            self._task_ended.wait_for(
                lambda: all(task.is_remote for task in self._running), _SECONDS_TO_STOP
            )

    def _call_a_thread(self) -> None:
        """Have one thread look for work. If it finds some, it calls the next."""
        if self._thread_count > len(self._running):
            self._work_arrived.notify()
        elif not self._is_stopping:
            self._thread_count += 1
            threading.Thread(target=self._work, name="volio-load", daemon=True).start()

    def _work(self) -> None:
        while self._run_next_task():
            pass

    def _run_next_task(self) -> bool:
        """Wait for a task and run it. False means that this thread is no longer needed."""
        with self._work_arrived:
            taken = self._wait_for_task()
            if taken is None:
                self._thread_count -= 1
                return False
            running, request, number = taken
            if any(self._requests.values()):
                self._call_a_thread()
        # Where the tasks alone keep all cores busy, splitting them up further only costs time.
        is_split = request.is_remote or request.count < CORES
        try:
            with limited_to(None if is_split else 1):
                request.run(number)
        except Exception:  # a bug of ours, which has no caller to go to and must not end the thread
            logging.getLogger(__name__).exception("Loading chunks failed")
        with self._task_ended:
            self._running.remove(running)
            self._task_ended.notify_all()
        return True

    def _wait_for_task(self) -> tuple[_Running, Request, int] | None:
        give_up_at = time.monotonic() + _IDLE_SECONDS
        while not self._is_stopping:
            now = time.monotonic()
            if taken := self._take_task(now):
                return taken
            delays = [at - now for at in self._starting_times() if at > now]
            if not delays and now >= give_up_at:
                break
            self._work_arrived.wait(min(delays, default=give_up_at - now))
        return None

    def _starting_times(self) -> list[float]:
        times = [item.not_before for requests in self._requests.values() for item in requests]
        return [*times, *(task.head_start_ends for task in self._running), self._giving_way_until]

    def _take_task(self, now: float) -> tuple[_Running, Request, int] | None:
        ready = []
        for client, requests in self._requests.items():
            # A client's requests go in their order, and one that must wait holds up the rest.
            if requests and self._may_start(client, requests[0], now):
                ready.append((client, requests[0]))
        if not ready:
            return None
        client, request = min(ready, key=lambda pair: _rank(pair[1]))
        number = request.started
        request.started += 1
        if request.started == request.count:
            self._requests[client].pop(0)
        has_head_start = request.is_remote and request.urgency == Urgency.COARSE
        head_start_ends = now + _HEAD_START_SECONDS if has_head_start else 0
        running = _Running(id(client), request.urgency, request.is_remote, head_start_ends)
        self._running.append(running)
        return running, request, number

    def _may_start(self, client: object, request: Request, now: float) -> bool:
        own = [task for task in self._running if task.client_id == id(client)]
        if request.not_before > now:
            return False
        if request.urgency == Urgency.SHARP and any(task.head_start_ends > now for task in own):
            return False
        if request.urgency == Urgency.AHEAD:
            if any(task.urgency != Urgency.AHEAD for task in own):
                return False
        elif not own:
            return True  # even if a disk or server that hangs has taken every slot
        taken = sum(task.is_remote == request.is_remote for task in self._running)
        if request.urgency != Urgency.COARSE and now < self._giving_way_until:
            trickle = _TRICKLE_OF_REMOTE_SLOTS if request.is_remote else _TRICKLE_OF_LOCAL_SLOTS
            if taken >= trickle:
                return False
        slots = _REMOTE_SLOTS if request.is_remote else _LOCAL_SLOTS
        return taken < slots[request.urgency]


def _rank(request: Request) -> tuple[int, float]:
    return request.urgency, request.started / request.count


@per_process
def scheduler() -> Scheduler:
    """Get this process's scheduler.

    Returns
    -------
    Scheduler
        A forked child has its own, since it inherits no threads.
    """
    return Scheduler()
