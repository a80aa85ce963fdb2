"""Running a block plan on threads or on a dask.distributed cluster, and reporting its progress."""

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


# Each block spreads over the cores by itself, so more at once would only take memory.
_BLOCKS_AT_ONCE = min(4, CORES + 1)
_BYTES_AT_ONCE = 128 * MIB
_QUEUED_PER_THREAD = 2


def run_passes(passes: Sequence[Pass], progress: Progress, client: Any = None) -> None:
    progress.expect(sum(item.count for item in passes))
    for item in passes:
        progress.check()
        if client is None:
            _on_threads(item, progress)
        else:
            _on_cluster(item, progress, client)


def _on_threads(work: Pass, progress: Progress) -> None:
    boxes, taking, stop = work.boxes(), threading.Lock(), threading.Event()

    def take() -> Box | None:
        with taking:
            return None if stop.is_set() else next(boxes, None)

    def drain() -> None:
        try:
            while box := take():
                work.run(box)
                progress.advance()
        finally:
            stop.set()

    at_once = max(1, min(_BLOCKS_AT_ONCE, _BYTES_AT_ONCE // work.block_bytes))
    run_all([drain] * at_once, at_once)


def _on_cluster(work: Pass, progress: Progress, client: Any) -> None:
    import cloudpickle
    from distributed import as_completed, wait

    # A task, not scattered data, so that it can be made again when its worker dies.
    shared = client.submit(pickle.loads, cloudpickle.dumps(work), pure=False)
    boxes = work.boxes()
    running: set[Any] = set()
    finished = as_completed(loop=client.loop)

    def top_up() -> None:
        room = _QUEUED_PER_THREAD * max(1, sum(client.nthreads().values())) - len(running)
        for box in itertools.islice(boxes, max(room, 0)):
            future = client.submit(Pass.run, shared, box, pure=False)
            running.add(future)
            finished.add(future)

    try:
        top_up()
        for future in finished:
            future.result()
            running.discard(future)
            progress.advance()
            top_up()
    finally:
        # Blocks that are under way must end before their folder is removed.
        with contextlib.suppress(Exception):
            wait(running, timeout=60)
        client.cancel([shared, *running])
