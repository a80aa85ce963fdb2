"""Running the passes of a plan on threads or on a dask.distributed cluster, and their progress."""

from __future__ import annotations

import contextlib
import itertools
import pickle
import threading
from collections.abc import Callable, Sequence
from typing import Any

from napari_volio.arrays.boxes import Box
from napari_volio.arrays.threads import CORES, run_all
from napari_volio.errors import CancelledError
from napari_volio.export.plan import Pass
from napari_volio.limits import MIB

# A function that is told the number of steps that are done, and their total.
Report = Callable[[int, int], None]

# Each block spreads over the cores by itself, so more at once would only take memory.
_BLOCKS_AT_ONCE = min(4, CORES + 1)
_BYTES_AT_ONCE = 128 * MIB
# On a cluster: how many blocks are submitted for each worker thread, and how long to wait for them
# when the export stops.
_QUEUED_PER_THREAD = 2
_LAST_BLOCKS_SECONDS = 60


class Progress:
    """Counts the steps of a piece of work from any thread, and stops the work when asked to.

    Parameters
    ----------
    report
        It is called after each step, by one thread at a time.
    cancel
        Once this event is set, `check` and `advance` raise.

    Attributes
    ----------
    done, total
        The number of steps so far, and the number that are expected.

    Examples
    --------
    >>> progress = Progress(lambda done, total: print(done, "of", total))
    >>> progress.expect(2)
    >>> progress.advance()
    1 of 2
    """

    def __init__(self, report: Report | None = None, cancel: threading.Event | None = None):
        self._report = report
        self._cancel = cancel
        self._lock = threading.Lock()
        self.done = 0
        self.total = 0

    def expect(self, steps: int) -> None:
        """Announce steps before they are taken.

        Parameters
        ----------
        steps
            How many to add to the total.
        """
        self.total += steps

    def check(self) -> None:
        """Stop the work if the caller has asked for that.

        Raises
        ------
        CancelledError
            If `cancel` is set.
        """
        if self._cancel is not None and self._cancel.is_set():
            raise CancelledError("The work was cancelled, and nothing was changed")

    def advance(self) -> None:
        """Count one step as done, report it, and then `check`."""
        with self._lock:
            self.done += 1
            if self._report:
                self._report(self.done, self.total)
        self.check()


def run_passes(passes: Sequence[Pass], progress: Progress, client: Any = None) -> None:
    """Run every block of every pass, and stop at the first error.

    Parameters
    ----------
    passes
        One is finished before the next begins.
    progress
        Each block counts as a step.
    client
        A dask.distributed Client. Without one, the blocks run on this computer's threads.
    """
    progress.expect(sum(work.block_count for work in passes))
    for work in passes:
        progress.check()
        if client is None:
            _run_on_threads(work, progress)
        else:
            _run_on_cluster(work, progress, client)


def _run_on_threads(work: Pass, progress: Progress) -> None:
    boxes = work.boxes()
    boxes_lock = threading.Lock()
    stop = threading.Event()

    def next_box() -> Box | None:
        with boxes_lock:
            if stop.is_set():
                return None
            return next(boxes, None)

    def run_blocks() -> None:
        try:
            while box := next_box():
                work.run(box)
                progress.advance()
        finally:
            stop.set()  # after an error, the other threads must take no more blocks

    blocks_that_fit = _BYTES_AT_ONCE // work.block_bytes
    thread_count = max(1, min(_BLOCKS_AT_ONCE, blocks_that_fit))
    run_all([run_blocks] * thread_count, thread_count)


def _run_on_cluster(work: Pass, progress: Progress, client: Any) -> None:
    import cloudpickle
    from distributed import as_completed, wait

    # The pass is sent as a task, and not as scattered data, so that it can be made again when the
    # worker that holds it dies.
    shared_pass = client.submit(pickle.loads, cloudpickle.dumps(work), pure=False)
    boxes = work.boxes()
    running: set[Any] = set()
    finished = as_completed(loop=client.loop)

    def submit_more_blocks() -> None:
        worker_threads = max(1, sum(client.nthreads().values()))
        room = max(0, _QUEUED_PER_THREAD * worker_threads - len(running))
        for box in itertools.islice(boxes, room):
            future = client.submit(Pass.run, shared_pass, box, pure=False)
            running.add(future)
            finished.add(future)

    try:
        submit_more_blocks()
        for future in finished:
            future.result()  # this raises the block's error, if it had one
            running.discard(future)
            progress.advance()
            submit_more_blocks()
    finally:
        # Blocks that are under way must end before their folder is removed. A failure of this wait
        # must not hide the error that stopped the export.
        with contextlib.suppress(Exception):
            wait(running, timeout=_LAST_BLOCKS_SECONDS)
        client.cancel([shared_pass, *running])
