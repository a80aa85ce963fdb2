"""Running a list of small jobs on all cores."""

import functools
import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

Task = Callable[[], None]

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
REMOTE_REQUESTS = 16


@functools.cache
def _pool(_process: int) -> ThreadPoolExecutor:
    # One a process, because a forked child inherits none of the threads.
    return ThreadPoolExecutor(max(CORES, REMOTE_REQUESTS), thread_name_prefix="volio")


def run_all(tasks: Sequence[Task], workers: int = CORES) -> None:
    """Run every task, stopping at the first error. Nothing is still running on return.

    The caller works too, so a task may call this again without risking a deadlock.
    """
    queue = deque(tasks)

    def drain() -> None:
        try:
            while task := _take(queue):
                task()
        finally:
            queue.clear()

    helpers = [_pool(os.getpid()).submit(drain) for _ in range(min(workers, len(tasks)) - 1)]
    try:
        drain()
    finally:
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()


def _take(queue: deque[Task]) -> Task | None:
    try:
        return queue.popleft()
    except IndexError:
        return None
