"""Loading the chunks ahead of a slider, while no visible read is waiting.

napari does not say which slider is moving. So the prefetcher compares each read of a source with
the one before. If one plane has given way to a nearby one, the chunks beyond it are the goal, and
background threads load them into the cache.
"""

from __future__ import annotations

import atexit
import functools
import logging
import math
import threading
from typing import NamedTuple
from weakref import WeakKeyDictionary, ref

from napari_volio.arrays.boxes import Box, overlap, shape_of, with_span
from napari_volio.arrays.cache import cache
from napari_volio.arrays.sources.base import Source, Voxels
from napari_volio.arrays.threads import CORES, Task
from napari_volio.errors import VolioError
from napari_volio.storage.forks import per_process

# Thin chunks are loaded this many planes ahead, and thick ones one chunk ahead.
PLANES_AHEAD = 4
# The cache has to hold the chunks behind the view, those in it, and those ahead.
_GOALS_PER_BUDGET = 3
_THREADS = max(1, min(CORES - 1, 8))
_SECONDS_TO_STOP = 5


class _Scroll(NamedTuple):
    """A move of one slider, by a number of planes that is negative for going back."""

    axis: int
    step: int


class Prefetcher:
    """Follows the reads of each source, and loads what probably comes next.

    It keeps at most one plan for each source, and drops that as soon as the view goes elsewhere.
    It holds sources weakly, so that removing a layer frees its chunks.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()  # guards everything below
        self._last_reads: WeakKeyDictionary[Source, tuple[Box, _Scroll | None]]
        self._last_reads = WeakKeyDictionary()
        self._goals: WeakKeyDictionary[Source, Box] = WeakKeyDictionary()
        # A plan starts as its goal. A thread then turns that into tasks, with the next one last.
        self._plans: dict[ref[Source], Box | list[Task]] = {}
        self._threads: list[threading.Thread] = []
        self._visible_reads = 0
        self._running_tasks = 0
        self._is_stopping = False

    def read(self, source: Source, box: Box) -> Voxels:
        """Read what the user is waiting for. No background task starts until that is done.

        Parameters
        ----------
        source, box
            What to read, through the cache.

        Returns
        -------
        ndarray
            The voxels in the box.
        """
        with self._changed:
            self._visible_reads += 1
            self._update_plan(source, box)
        try:
            return source.read(box, cached=True)
        finally:
            with self._changed:
                self._visible_reads -= 1
                self._changed.notify_all()

    def wait_until_idle(self) -> None:
        """Wait until all that is planned has been loaded."""
        with self._changed:
            self._changed.wait_for(lambda: not self._plans and not self._running_tasks)

    def stop(self) -> None:
        """Drop all plans and end the threads, for good. This is called when Python exits."""
        with self._changed:
            self._is_stopping = True
            self._plans.clear()
            self._changed.notify_all()
        for thread in self._threads:
            thread.join(timeout=_SECONDS_TO_STOP)

    def _update_plan(self, source: Source, box: Box) -> None:
        last_box, last_scroll = self._last_reads.get(source, (None, None))
        if last_box == box or self._is_stopping:
            return
        scroll = _scroll_between(last_box, box, last_scroll) if last_box else None
        self._last_reads[source] = box, scroll
        goal = _box_ahead(source, box, scroll) if scroll else None
        if goal is None:
            self._goals.pop(source, None)
            self._plans.pop(ref(source), None)
        elif goal != self._goals.get(source):
            self._goals[source] = goal
            self._plans[ref(source)] = goal
            if not self._threads:
                self._start_threads()

    def _start_threads(self) -> None:
        for _ in range(_THREADS):
            thread = threading.Thread(target=self._work, name="volio-prefetch", daemon=True)
            self._threads.append(thread)
            thread.start()
        atexit.register(self.stop)

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._is_stopping or self._may_load())
                if self._is_stopping:
                    return
                task = self._take_task()
                self._running_tasks += 1
            _run_in_background(task)
            del task  # or it would keep a removed layer's chunks alive while this thread waits
            with self._changed:
                self._running_tasks -= 1
                self._changed.notify_all()

    def _may_load(self) -> bool:
        return bool(self._plans) and not self._visible_reads

    def _take_task(self) -> Task:
        weak_source = next(iter(self._plans))
        plan = self._plans.pop(weak_source)
        source = weak_source()
        if source is None:
            return lambda: None
        if isinstance(plan, tuple):
            return functools.partial(self._plan_tasks, source, plan)
        if len(plan) > 1:
            self._plans[weak_source] = plan  # at the back, so that layers take turns
        return plan.pop()

    def _plan_tasks(self, source: Source, goal: Box) -> None:
        # This is not done under the lock, because finding the leaves may open files.
        tasks: list[Task] = []
        for leaf, box in source.leaves(goal):
            tasks += leaf.prefetch_tasks(box)
        with self._changed:
            if tasks and self._goals.get(source) == goal and not self._is_stopping:
                self._plans[ref(source)] = tasks[::-1]


def _run_in_background(task: Task) -> None:
    try:
        task()
    except (VolioError, OSError, MemoryError):
        pass  # a chunk that fails here fails again, and is reported, when it is looked at
    except Exception:  # a bug of ours, which has no caller to go to and must not end the thread
        logging.getLogger(__name__).exception("Loading chunks ahead failed")


def _scroll_between(last_box: Box, box: Box, last_scroll: _Scroll | None) -> _Scroll | None:
    """Find the move of a slider that leads from one read to the next, if there is one."""
    lengths = zip(shape_of(last_box), shape_of(box), strict=True)
    slider_axes = [axis for axis, pair in enumerate(lengths) if pair == (1, 1)]
    moved_axes = [axis for axis in slider_axes if last_box[axis] != box[axis]]
    if len(moved_axes) == 1:
        axis = moved_axes[0]
        return _Scroll(axis, box[axis].start - last_box[axis].start)
    # After a tile of the coarsest level, napari reads its whole plane for the thumbnail. That is
    # still the same move.
    is_widened = not moved_axes and overlap(last_box, box) == last_box
    if is_widened and last_scroll and last_scroll.axis in slider_axes:
        return last_scroll
    return None


def _box_ahead(source: Source, box: Box, scroll: _Scroll) -> Box | None:
    """Find the chunks that come next, unless the move was a jump or they would crowd the cache."""
    axis, step = scroll
    depth = source.chunks[axis]
    if abs(step) > max(depth // 2, PLANES_AHEAD):
        return None
    plane = box[axis].start
    chunk_start = plane - (plane + source.chunk_phase[axis]) % depth
    most_layers = math.ceil(PLANES_AHEAD / depth)
    for layers in range(most_layers, 0, -1):
        start = chunk_start + depth if step > 0 else chunk_start - layers * depth
        stop = min(start + layers * depth, source.shape[axis])
        start = max(start, 0)
        goal = with_span(box, axis, start, stop)
        if start < stop and source.decoded_bytes(goal) <= cache.budget // _GOALS_PER_BUDGET:
            return goal
    return None


@per_process
def prefetcher() -> Prefetcher:
    """Get this process's prefetcher.

    Returns
    -------
    Prefetcher
        A forked child has its own, since it inherits no threads.
    """
    return Prefetcher()
