"""Loading the chunks ahead of a slider while nothing visible is waiting."""

from __future__ import annotations

import atexit
import contextlib
import functools
import threading
import weakref

from napari_volio.arrays.boxes import Box, overlap, shape_of, with_span
from napari_volio.arrays.cache import cache
from napari_volio.arrays.sources.base import Source, Voxels
from napari_volio.arrays.threads import CORES, Task
from napari_volio.storage.forks import per_process

Scroll = tuple[int, int]  # axis and step

# Thin chunks are fetched this many planes ahead; thick ones one chunk ahead.
PLANES_AHEAD = 4
_SHARE_OF_BUDGET = 3
_THREADS = max(1, min(CORES - 1, 8))


class Prefetcher:
    """Keeps at most one plan a source, and drops it as soon as the view goes elsewhere."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._last: weakref.WeakKeyDictionary[Source, tuple[Box, Scroll | None]]
        self._last = weakref.WeakKeyDictionary()
        self._goals: weakref.WeakKeyDictionary[Source, Box] = weakref.WeakKeyDictionary()
        self._plans: dict[weakref.ref[Source], list[Task] | Box] = {}
        self._threads: list[threading.Thread] = []
        self._visible_reads = 0
        self._running = 0
        self._stopping = False

    def read(self, source: Source, box: Box) -> Voxels:
        """Read what the user is waiting for, then look ahead."""
        with self._changed:
            self._visible_reads += 1
            self._follow(source, box)
        try:
            return source.read(box, cached=True)
        finally:
            with self._changed:
                self._visible_reads -= 1
                self._changed.notify_all()

    def wait_until_idle(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._plans and not self._running)

    def stop(self) -> None:
        with self._changed:
            self._stopping = True
            self._plans.clear()
            self._changed.notify_all()
        for thread in self._threads:
            thread.join(timeout=5)

    def _follow(self, source: Source, box: Box) -> None:
        last, scroll = self._last.get(source, (None, None))
        if last == box or self._stopping:
            return
        scroll = _scroll(last, box, scroll) if last else None
        self._last[source] = box, scroll
        goal = _ahead(source, box, *scroll) if scroll else None
        if goal is None:
            self._goals.pop(source, None)
            self._plans.pop(weakref.ref(source), None)
        elif goal != self._goals.get(source):
            self._goals[source] = self._plans[weakref.ref(source)] = goal
            if not self._threads:
                self._start()

    def _start(self) -> None:
        for _ in range(_THREADS):
            thread = threading.Thread(target=self._work, name="volio-prefetch", daemon=True)
            self._threads.append(thread)
            thread.start()
        atexit.register(self.stop)

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._stopping or (self._plans and not self._visible_reads)
                )
                if self._stopping:
                    return
                task: Task | None = self._next_task()
                self._running += 1
            # A chunk that fails here fails again, aloud, when it is looked at.
            with contextlib.suppress(Exception):
                task()  # type: ignore[misc]
            task = None  # it would keep a removed layer's chunks alive
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    def _next_task(self) -> Task:
        key = next(iter(self._plans))
        plan = self._plans.pop(key)
        source = key()
        if source is None:
            return lambda: None
        if isinstance(plan, tuple):
            return functools.partial(self._expand, source, plan)
        if len(plan) > 1:
            self._plans[key] = plan  # to the back, so that layers take turns
        return plan.pop()

    def _expand(self, source: Source, goal: Box) -> None:
        # Not under the lock, because finding the leaves may open files.
        tasks = [task for leaf, box in source.leaves(goal) for task in leaf.prefetch_tasks(box)]
        with self._changed:
            if tasks and self._goals.get(source) == goal and not self._stopping:
                self._plans[weakref.ref(source)] = tasks[::-1]


def _scroll(last: Box, box: Box, previous: Scroll | None) -> Scroll | None:
    """The slider step that leads from `last` to `box`, if any."""
    thin = [axis for axis, size in enumerate(shape_of(box)) if size == 1 == shape_of(last)[axis]]
    moved = [axis for axis in thin if last[axis] != box[axis]]
    if len(moved) == 1:
        return moved[0], box[moved[0]].start - last[moved[0]].start
    # After a tile of the coarsest level, napari reads its whole plane for the thumbnail.
    widened = not moved and overlap(last, box) == last
    return previous if widened and previous and previous[0] in thin else None


def _ahead(source: Source, box: Box, axis: int, step: int) -> Box | None:
    """The chunks that come next, unless the step was a jump or they would crowd the cache."""
    at, depth = box[axis].start, source.chunks[axis]
    if abs(step) > max(depth // 2, PLANES_AHEAD):
        return None
    chunk_start = at - (at + source.chunk_phase[axis]) % depth
    for layers in range(-(-PLANES_AHEAD // depth), 0, -1):
        start = chunk_start + depth if step > 0 else chunk_start - layers * depth
        start, stop = max(start, 0), min(start + layers * depth, source.shape[axis])
        goal = with_span(box, axis, start, stop)
        if start < stop and source.decoded_bytes(goal) <= cache.budget // _SHARE_OF_BUDGET:
            return goal
    return None


@per_process
def prefetcher() -> Prefetcher:
    return Prefetcher()
