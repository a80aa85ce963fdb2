"""The levels that `build_pyramid` stored: finding them, and keeping them true to their source."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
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
from napari_volio.arrays.sources.base import Peek, Source, Voxels, Write, write_all
from napari_volio.arrays.sources.stored import Stored, verify_leaves
from napari_volio.arrays.sources.wrappers import Overlay
from napari_volio.arrays.threads import Task
from napari_volio.datasets import source_state
from napari_volio.datasets.slots.folder import FolderSlot
from napari_volio.datasets.source_state import SourceState, own_share_of, recorded_state, share_of
from napari_volio.errors import (
    ConflictError,
    MetadataError,
    PathNotFoundError,
    VolioError,
    reading_from,
    warn,
    without_warnings,
)
from napari_volio.formats.registry import ZARR
from napari_volio.geometry.coordinate import Coordinate, read_coordinate
from napari_volio.storage.forks import ThreadLock
from napari_volio.storage.paths import cache_folder, digest
from napari_volio.storage.watching import stamp

# How long an opening waits to learn whether a pyramid is up to date.
CHECK_SECONDS = 0.5
_SUFFIX = ".volio-pyramid.zarr"
# How often a check is made, if our own writes keep coming in between.
_CHECK_ATTEMPTS = 3
# The most that one read for the screen may decode, in order to stand in for an outdated level.
_AFFORDABLE_BYTES = 2 * limits.GIB


def places_for(origin: Origin) -> dict[str, FolderSlot]:
    """List the places where a volume's built pyramid may be.

    Parameters
    ----------
    origin
        That of the volume.

    Returns
    -------
    dict
        The slot in the user's "cache" folder and, for a local file or folder, the one "beside" it.
    """
    # Both digests are names on disk. If either changed, existing pyramids would not be found.
    name = digest(origin.ds_name)
    cached_name = f"{digest(origin.location)}.zarr"
    places = {}
    if not origin.location.is_remote and os.path.exists(origin.location.path):
        beside = Path(os.path.realpath(origin.location.path) + _SUFFIX)
        places["beside"] = FolderSlot(beside, name, ZARR.writer())
    cached = Path(os.path.realpath(cache_folder("pyramids")), cached_name)
    places["cache"] = FolderSlot(cached, name, ZARR.writer())
    return places


def built_pyramids(volume: Multiscale) -> list[FolderSlot]:
    """Find the pyramids that were built for a volume, whether or not they are up to date.

    Parameters
    ----------
    volume
        As opened from its file. A coarser level on its own has no pyramid.

    Returns
    -------
    list of FolderSlot
        The newest first.
    """
    origin = volume[0].origin
    if origin is None or origin.level > 0:
        return []
    recorded_at = {}
    for place in places_for(origin).values():
        record = place.target / source_state.FILE_NAME
        if os.path.isfile(record):
            recorded_at[place] = os.path.getmtime(record)
    return sorted(recorded_at, key=lambda place: recorded_at[place], reverse=True)


def with_built_levels(
    volume: Multiscale, on_outdated: Callable[[], None] = lambda: None
) -> Multiscale:
    """Add to a volume the levels that were built from it, if they are up to date.

    If the check of that takes over `CHECK_SECONDS`, the levels are added and the check goes on in
    the background. Uncached reads of them wait for it. If it then fails, they are computed from
    the source instead.

    Parameters
    ----------
    volume
        As opened from its file.
    on_outdated
        Called if there is a pyramid but it is not up to date, perhaps later and on another thread.

    Returns
    -------
    Multiscale
        The stored levels, followed by those of the newest usable pyramid, if there is one.
    """
    pyramids = built_pyramids(volume)
    for pyramid in pyramids:
        verdict = _Verdict(pyramid, volume[-1])
        _in_background(verdict.wait).join(CHECK_SECONDS)
        is_current = verdict.is_current  # read once, since the other thread may still set it
        if is_current is False:
            continue
        levels = list(volume)
        try:
            for level in _open_levels(pyramid, volume):
                levels.append(level.replace(_BuiltLevel(level, levels[-1], verdict)))
        except (OSError, VolioError):
            continue  # a pyramid that is damaged or gone counts as outdated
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


def _open_levels(pyramid: FolderSlot, volume: Multiscale) -> list[Array]:
    """Open the levels of `pyramid`, placed and numbered as further levels of `volume`."""
    source_origins = [level.origin for level in volume if level.origin]
    source_paths: list[Path] = []
    for origin in source_origins:
        source_paths += origin.disk_paths

    levels = []
    for index, level in enumerate(pyramid.open(), start=len(volume)):
        # The source's metadata may have been corrected since, so only the factors are taken.
        placement = volume[-1].placement.coarser(_factors_of(level, pyramid))
        own_paths = level.origin.disk_paths if level.origin else ()
        origin = replace(
            source_origins[0],
            level=index,
            disk_paths=(*own_paths, *source_paths),
            reduction="mode" if level.info.is_labels else "mean",
        )
        levels.append(Array.placed(level.data, placement, level.channel_axes, volume.info, origin))
    return levels


def _factors_of(level: Array, pyramid: FolderSlot) -> Coordinate:
    """Find how much coarser a built level is than the stored level that it was built from."""
    with reading_from(pyramid.location, "the record of the pyramid's source"):
        source_size = read_coordinate(level.info.provenance, "voxel_size", is_size=True)
        if source_size.dims != level.voxel_size.dims:
            raise MetadataError(f"The voxel size {source_size} does not fit the level's axes")
    return level.voxel_size / source_size


def _usable_record(pyramid: Path, coarsest: Array) -> SourceState | None:
    """Read the state that `pyramid` is true for. None if it is unknown, or not of `coarsest`."""
    try:
        return recorded_state(pyramid, coarsest)
    except (OSError, MetadataError):
        return None


class _Verdict:
    """Whether a pyramid is up to date. Finding out takes a look at every file of its source.

    Parameters
    ----------
    pyramid
        Where it is.
    coarsest
        The stored level that it was built from.

    Attributes
    ----------
    is_current
        None until that is known.
    """

    def __init__(self, pyramid: FolderSlot, coarsest: Array):
        self._pyramid = pyramid.target
        self._coarsest = coarsest
        self._lock = ThreadLock()
        self._replacements = self._count_replacements()
        self.is_current: bool | None = None

    def __getstate__(self) -> dict[str, Any]:
        self.wait()  # or each worker of a cluster would look at every file
        return self.__dict__

    def wait(self) -> bool:
        """Find out whether the pyramid is up to date, or wait for the thread that is doing so."""
        with self._lock:
            if self.is_current is None:
                try:
                    self.is_current = self._matches_record()
                except OSError:
                    self.is_current = False
            return self.is_current

    def check_source(self) -> None:
        """Count the pyramid as outdated if its source has been made anew since it was opened."""
        first_voxel = whole_box([1] * len(self._coarsest.shape))
        verify_leaves(self._coarsest.source, first_voxel)
        self.check_replacements()

    def check_replacements(self) -> None:
        """Do so only if this is known already, without asking a disk or a server."""
        if self._count_replacements() != self._replacements:
            self.is_current = False

    def _matches_record(self) -> bool:
        record = self._pyramid / source_state.FILE_NAME
        for _ in range(_CHECK_ATTEMPTS):
            stamp_before = stamp(record)
            recorded = _usable_record(self._pyramid, self._coarsest)
            if recorded is None:
                return False
            if recorded == SourceState.of(self._coarsest).with_pyramid(self._pyramid):
                return True
            if stamp(record) == stamp_before:
                return False
            # A write of ours came in between. It may have kept the pyramid true, so look again.
        return False

    def _count_replacements(self) -> int:
        sources = self._coarsest.source.walk()
        return sum(source.replacements for source in sources if isinstance(source, Stored))


class _BuiltLevel(Overlay):
    """A built level. Once it is outdated, its voxels are computed from the next finer level.

    Only cached reads, which are for the screen, see it before the check of its pyramid has ended.
    """

    why_read_only = "A built level cannot be written"

    def __init__(self, built: Array, finer: Array, verdict: _Verdict):
        super().__init__(built.source)
        self.location = built.origin.location if built.origin else None
        self.verdict = verdict
        self.computed = Recomputed(finer, built, holds_ids(built, labels=False))

    @property
    def _is_outdated(self) -> bool:
        return self.verdict.is_current is False  # and not None, as it is during the check

    @property
    def inputs(self) -> Sequence[Source]:
        if self._is_outdated:
            return [self.computed]
        return [self.base, self.computed]

    def read_tasks(self, box: Box, out: Voxels, cached: bool) -> list[Task]:
        return [partial(self._read, box, out, cached)]

    def _read(self, box: Box, out: Voxels, cached: bool) -> None:
        if not cached:
            self.verdict.wait()
        self.verdict.check_source()
        if not self._is_outdated:
            try:
                self.base.read_into(box, out, cached)
                return
            except (ConflictError, PathNotFoundError):  # a pyramid may be deleted at any time
                self.verdict.is_current = False
        if cached and self.decoded_bytes(box) > _AFFORDABLE_BYTES:
            raise ConflictError("The pyramid is out of date", self.location, "Build it again.")
        self.computed.read_into(box, out, cached)

    @property
    def _in_use(self) -> Source:
        return self.computed if self._is_outdated else self.base

    def peek_into(self, box: Box, out: Voxels, peek: Peek) -> None:
        self.verdict.check_replacements()
        self._in_use.peek_into(box, out, peek)

    def decoded_bytes(self, box: Box) -> int:
        return self._in_use.decoded_bytes(box)


@contextmanager
def built_levels_following(
    volume: Multiscale, writes: Sequence[Write], patches: Sequence[Patch]
) -> Iterator[None]:
    """Carry the write that a block makes on into a volume's built pyramids.

    The caller holds the volume's edit lock. A pyramid that was out of date stays so. One that
    cannot be written becomes so, with a warning.

    Parameters
    ----------
    volume
        All stored levels.
    writes
        What the block writes into them.
    patches
        What that changes in the coarsest stored level.
    """
    coarsest = volume[-1]
    states = {
        pyramid: _usable_record(pyramid.target, coarsest) for pyramid in built_pyramids(volume)
    }
    files = _files_written(writes) if states else []
    old_share = share_of(coarsest, files) if files else 0
    yield
    for pyramid, state in states.items():
        if state is None:
            continue
        try:
            # If the record was wrong before the write, this leaves it just as wrong.
            new_state = state.exchanging(old_share, share_of(coarsest, files))
            _write_to_pyramid(pyramid, volume, patches, new_state)
        except (OSError, VolioError) as error:
            warn("A write has left the built pyramid out of date", volume[0].label, str(error))


def _write_to_pyramid(
    pyramid: FolderSlot, volume: Multiscale, patches: Sequence[Patch], state: SourceState
) -> None:
    """Bring the built levels in line with `patches`, and only then record the source's `state`."""
    with without_warnings():
        built = _open_levels(pyramid, volume)
    _, *built_patches = patches_for_levels([volume[-1], *built], patches, labels=False)
    writes = writes_of(built, built_patches)
    files = _files_written(writes)
    old_share = own_share_of(pyramid.target, files)
    write_all(writes)
    new_share = own_share_of(pyramid.target, files)
    state.exchanging(old_share, new_share).store(pyramid.target)


def writes_of(levels: Sequence[Array], patches: Sequence[Sequence[Patch]]) -> list[Write]:
    """Turn the patches of several levels into writes that can be stored together.

    Parameters
    ----------
    levels
        The levels to write to.
    patches
        A list of patches for each of `levels`.

    Returns
    -------
    list of Write
        One for each patch, to be given to `write_all`.
    """
    writes = []
    for level, level_patches in zip(levels, patches, strict=True):
        source = level.source
        for patch in level_patches:
            writes.append(Write(source, patch.box, patch.values))
    return writes


def _files_written(writes: Sequence[Write]) -> list[Path]:
    files: list[Path] = []
    for write in writes:
        for leaf, box in write.source.leaves(write.box):
            if isinstance(leaf, Stored):
                files.extend(leaf.files_under(box))
    return files
