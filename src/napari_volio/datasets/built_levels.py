"""The levels that `build_pyramid` stored: finding them, and keeping them true."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from napari_volio import limits
from napari_volio.arrays.array import Array
from napari_volio.arrays.boxes import Box, whole_box
from napari_volio.arrays.info import Origin
from napari_volio.arrays.levels import Patch, Recomputed, holds_ids, patches_for_levels
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.sources.base import Overlay, Source, Voxels, Write, write_all
from napari_volio.arrays.sources.stored import Stored, verify_leaves
from napari_volio.arrays.threads import Task
from napari_volio.datasets import source_state
from napari_volio.datasets.slots.folder import FolderSlot
from napari_volio.datasets.source_state import SourceState, own_share_of, recorded_state, share_of
from napari_volio.errors import ConflictError, PathNotFoundError, VolioError, warn, without_warnings
from napari_volio.formats.registry import ZARR
from napari_volio.geometry.coordinate import Coordinate
from napari_volio.storage.forks import ThreadLock
from napari_volio.storage.paths import cache_folder, digest
from napari_volio.storage.watching import stamp

SUFFIX = ".volio-pyramid.zarr"
# How long an opening waits to learn whether a pyramid is up to date.
CHECK_SECONDS = 0.5
_AFFORDABLE_BYTES = 2 * limits.GIB


def places_for(origin: Origin) -> dict[str, FolderSlot]:
    """Where a volume's built pyramid may be: "beside" it if it is local, or in the "cache"."""
    name, places = digest(origin.ds_name), {}
    if not origin.location.is_remote and os.path.exists(origin.location.path):
        beside = Path(os.path.realpath(origin.location.path) + SUFFIX)
        places["beside"] = FolderSlot(beside, name, ZARR.writer())
    cached = Path(os.path.realpath(cache_folder("pyramids")), f"{digest(origin.location)}.zarr")
    return places | {"cache": FolderSlot(cached, name, ZARR.writer())}


def built_pyramids(volume: Multiscale) -> list[FolderSlot]:
    """The pyramids that were built for `volume`, the newest first, up to date or not."""
    origin = volume[0].origin
    places = places_for(origin).values() if origin and not origin.level else ()
    records = [(place, place.target / source_state.FILE_NAME) for place in places]
    times = {place: os.path.getmtime(record) for place, record in records if os.path.isfile(record)}
    return sorted(times, key=times.__getitem__, reverse=True)


def _levels_in(pyramid: FolderSlot, volume: Multiscale) -> list[Array]:
    """The source's own metadata may have been corrected since, so only the factors are taken."""
    source_origins = [array.origin for array in volume if array.origin]
    source_paths = [path for origin in source_origins for path in origin.disk_paths]
    levels = []
    for index, level in enumerate(pyramid.open(), len(volume)):
        made_from = Coordinate(level.info.provenance["voxel_size"])
        placement = volume[-1].placement.coarser(level.voxel_size / made_from)
        own_paths = level.origin.disk_paths if level.origin else ()
        origin = replace(
            source_origins[0],
            level=index,
            disk_paths=(*own_paths, *source_paths),
            reduction="mode" if level.info.is_labels else "mean",
        )
        levels.append(Array.placed(level.data, placement, level.channel_axes, volume.info, origin))
    return levels


class _Verdict:
    """Whether a pyramid is up to date. Finding out takes a look at every file of its source.

    Attributes
    ----------
    is_current
        None until that is known.
    """

    def __init__(self, pyramid: FolderSlot, coarsest: Array):
        self._pyramid, self._coarsest, self._lock = pyramid.target, coarsest, ThreadLock()
        self._replacements = self._count_replacements()
        self.is_current: bool | None = None

    def __getstate__(self) -> dict[str, Any]:
        self.wait()  # or each worker of a cluster would look at every file
        return self.__dict__

    def wait(self) -> bool:
        with self._lock:
            if self.is_current is None:
                self.is_current = self._find_out()
            return self.is_current

    def _find_out(self) -> bool:
        record = self._pyramid / source_state.FILE_NAME
        with suppress(OSError):
            for _ in range(3):
                before = stamp(record)
                recorded = recorded_state(self._pyramid, self._coarsest)
                if recorded is None:
                    break
                if recorded == SourceState.of(self._coarsest).with_pyramid(self._pyramid):
                    return True
                if stamp(record) == before:  # or a write of ours came between, and kept it true
                    break
        return False

    def _count_replacements(self) -> int:
        sources = self._coarsest.source.walk()
        return sum(source.replacements for source in sources if isinstance(source, Stored))

    def check_source(self) -> None:
        """A pyramid is not for a source that has been made anew."""
        verify_leaves(self._coarsest.source, whole_box([1] * len(self._coarsest.shape)))
        if self._count_replacements() != self._replacements:
            self.is_current = False


class _BuiltLevel(Overlay):
    """A built level while that is true, and computed from the level above once it is not.

    Only the screen sees it before the check of its pyramid has ended.
    """

    why_read_only = "a built level cannot be written"

    def __init__(self, built: Array, finer: Array, verdict: _Verdict):
        super().__init__(built.source)
        self.location = built.origin.location if built.origin else None
        self.verdict = verdict
        self.computed = Recomputed(finer, built, holds_ids(built, labels=False))

    @property
    def inputs(self) -> Sequence[Source]:
        return [self.computed] if self.verdict.is_current is False else [self.base, self.computed]

    def read_tasks(self, box: Box, out: Voxels, cached: bool) -> list[Task]:
        return [partial(self._read, box, out, cached)]

    def _read(self, box: Box, out: Voxels, cached: bool) -> None:
        if not cached:
            self.verdict.wait()
        self.verdict.check_source()
        if self.verdict.is_current is not False:
            try:
                self.base.read_into(box, out, cached)
                return
            except (ConflictError, PathNotFoundError):  # it may be deleted at any time
                self.verdict.is_current = False
        if cached and self.decoded_bytes(box) > _AFFORDABLE_BYTES:
            raise ConflictError(f"the pyramid of {self.location} is out of date; build it again")
        self.computed.read_into(box, out, cached)

    def decoded_bytes(self, box: Box) -> int:
        return (self.computed if self.verdict.is_current is False else self.base).decoded_bytes(box)


def with_built_levels(
    volume: Multiscale, on_outdated: Callable[[], None] = lambda: None
) -> Multiscale:
    """`volume`, as opened from its file, and any levels that were built from it as it is now.

    Where the check of that takes over `CHECK_SECONDS`, it goes on in the background, and uncached
    reads of the built levels wait for it. If it then fails, they are computed from the source.

    Parameters
    ----------
    on_outdated
        Called if there is a pyramid but it is not up to date, perhaps later and on another thread.
    """
    pyramids = built_pyramids(volume)
    for pyramid in pyramids:
        verdict = _Verdict(pyramid, volume[-1])
        _in_background(verdict.wait).join(CHECK_SECONDS)
        is_current = verdict.is_current
        if is_current is False:
            continue
        levels = list(volume)
        try:
            for level in _levels_in(pyramid, volume):
                levels.append(level.replace(_BuiltLevel(level, levels[-1], verdict)))
        except (OSError, VolioError, KeyError):
            continue
        if is_current is None:
            _in_background(partial(_report_if_outdated, verdict, on_outdated))
        return Multiscale(levels)
    if pyramids:
        on_outdated()
    return volume


def _report_if_outdated(verdict: _Verdict, on_outdated: Callable[[], None]) -> None:
    if not verdict.wait():
        on_outdated()


def _in_background(work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=work, name="volio-pyramid-check", daemon=True)
    thread.start()
    return thread


@contextmanager
def built_levels_following(
    volume: Multiscale, writes: Sequence[Write], patches: Sequence[Patch]
) -> Iterator[None]:
    """Carry a write on into the built pyramids of `volume`. Hold its edit lock for this.

    A pyramid that was out of date, or that cannot be written, is out of date afterwards.

    Parameters
    ----------
    volume
        All stored levels.
    writes
        What the block writes into them.
    patches
        What that changes in the coarsest.
    """
    states = {pyramid: _state_of(pyramid, volume[-1]) for pyramid in built_pyramids(volume)}
    files = _files_written(writes) if states else []
    old_share = share_of(volume[-1], files) if files else 0
    yield
    for pyramid, state in states.items():
        if state is None:
            continue
        try:
            new_state = state.exchanging(old_share, share_of(volume[-1], files))
            with without_warnings():
                built = _levels_in(pyramid, volume)
            following = patches_for_levels([volume[-1], *built], patches, labels=False)
            own_writes = writes_of(built, following[1:])
            own_files = _files_written(own_writes)
            before = own_share_of(pyramid.target, own_files)
            write_all(own_writes)
            after = own_share_of(pyramid.target, own_files)
            new_state.exchanging(before, after).store(pyramid.target)
        except (OSError, VolioError, KeyError) as error:
            warn(f"the pyramid that was built for {volume[0].label} is out of date now: {error}")


def writes_of(levels: Sequence[Array], patches: Sequence[Sequence[Patch]]) -> list[Write]:
    """`patches` has a list for each of `levels`."""
    sources = [level.source for level in levels]
    pairs = zip(sources, patches, strict=True)
    return [Write(source, patch.box, patch.values) for source, own in pairs for patch in own]


def _state_of(pyramid: FolderSlot, coarsest: Array) -> SourceState | None:
    try:
        return recorded_state(pyramid.target, coarsest)
    except OSError:
        return None


def _files_written(writes: Sequence[Write]) -> list[Path]:
    leaves = (pair for source, box, _ in writes for pair in source.leaves(box))
    return [
        file for leaf, box in leaves if isinstance(leaf, Stored) for file in leaf.files_under(box)
    ]
