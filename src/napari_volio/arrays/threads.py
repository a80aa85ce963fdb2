"""Running a list of small jobs on all cores."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import copy_context

from napari_volio.storage.forks import per_process
from napari_volio.storage.interrupts import interrupts_deferred

Task = Callable[[], None]

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
REMOTE_REQUESTS = 16


@per_process
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(CORES, REMOTE_REQUESTS), thread_name_prefix="volio")


def run_all(tasks: Sequence[Task], workers: int = CORES) -> None:
    """Run every task, stopping at the first error. Nothing is still running on return.

    The caller works too, so a task may call this again without risking a deadlock. All tasks
    see the caller's context variables.
    """
    queue = deque(tasks)

    def drain() -> None:
        try:
            while task := _take(queue):
                task()
        finally:
            queue.clear()

    helpers: list[Future[None]] = []
    try:
        if min(workers, len(tasks)) > 1:
            with interrupts_deferred():  # or a helper could be started, and never waited for
                for _ in range(min(workers, len(tasks)) - 1):
                    helpers.append(_pool().submit(copy_context().run, drain))
        drain()
    finally:
        queue.clear()
        started = [helper for helper in helpers if not helper.cancel()]
        if started:
            with interrupts_deferred():
                wait(started)
    for helper in started:
        helper.result()


def _take(queue: deque[Task]) -> Task | None:
    try:
        return queue.popleft()
    except IndexError:
        return None
