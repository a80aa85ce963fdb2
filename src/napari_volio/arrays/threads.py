"""Running a list of small jobs on all cores."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context

from napari_volio.storage.forks import per_process
from napari_volio.storage.interrupts import interrupts_deferred

Task = Callable[[], None]


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):  # a cluster job may be given only some of the cores
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


CORES = _usable_cores()
REMOTE_REQUESTS = 16  # how many requests one read may have waiting for a server

_most_workers: ContextVar[int | None] = ContextVar("most_workers", default=None)


@per_process
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(CORES, REMOTE_REQUESTS), thread_name_prefix="volio")


@contextmanager
def limited_to(workers: int | None) -> Iterator[None]:
    """Have every `run_all` within a block use no more than so many threads.

    Parameters
    ----------
    workers
        It includes the calling thread. None is no limit.
    """
    token = _most_workers.set(workers)
    try:
        yield
    finally:
        _most_workers.reset(token)


def usable_workers(wanted: int) -> int:
    """Tell how many threads `run_all` would use here.

    Parameters
    ----------
    wanted
        How many it would be asked for.

    Returns
    -------
    int
        Fewer, within `limited_to`.
    """
    return min(wanted, _most_workers.get() or wanted)


def run_all(tasks: Sequence[Task], workers: int = CORES) -> None:
    """Run tasks in parallel, and stop at the first error, which is raised here.

    Nothing is still running when this returns or raises. The calling thread takes tasks too, so a
    task may call this again without risking a deadlock.

    Parameters
    ----------
    tasks
        Functions without arguments. They all see the caller's context variables.
    workers
        The most threads to use, including the calling one.

    Examples
    --------
    >>> done = []
    >>> run_all([lambda: done.append("a"), lambda: done.append("b")])
    >>> sorted(done)
    ['a', 'b']
    """
    queue = deque(tasks)

    def work_through_queue() -> None:
        try:
            while task := _take(queue):
                task()
        finally:
            queue.clear()  # after an error, this stops the other threads

    extra_threads = min(usable_workers(workers), len(tasks)) - 1
    futures: list[Future[None]] = []
    try:
        if extra_threads > 0:
            # Ctrl-C in between could leave a thread started, and never waited for.
            with interrupts_deferred():
                _start_helpers(work_through_queue, extra_threads, futures)
        work_through_queue()
    finally:
        queue.clear()
        started = [future for future in futures if not future.cancel()]
        if started:
            with interrupts_deferred():
                wait(started)
    for future in started:
        future.result()


def _start_helpers(work: Task, count: int, futures: list[Future[None]]) -> None:
    pool = _pool()
    try:
        for _ in range(count):
            futures.append(pool.submit(copy_context().run, work))
    except RuntimeError as error:
        # Pools take no work once the main thread has ended. A write on another thread must still
        # be finished then, so that thread does all of its tasks itself.
        if "shutdown" not in str(error):
            raise


def _take(queue: deque[Task]) -> Task | None:
    # Asking for the length first would race with the other threads.
    try:
        return queue.popleft()
    except IndexError:
        return None
