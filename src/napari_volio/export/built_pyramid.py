"""Coarser levels for a volume that lacks them, stored apart from it."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal

from napari_volio.arrays.array import Array
from napari_volio.arrays.multiscale import Multiscale, as_multiscale
from napari_volio.arrays.traits import Origin
from napari_volio.datasets.destination import Destination
from napari_volio.datasets.opening import open_multiscale, stored_volume
from napari_volio.datasets.staging import require_space, staged
from napari_volio.errors import DestinationError, OptionError, VolioError
from napari_volio.export.progress import Progress, Report
from napari_volio.export.pyramid_writing import Storage, coarser_steps, write_pyramid
from napari_volio.export.sizing import stored_bytes
from napari_volio.folders import cache_folder, digest
from napari_volio.formats import zarr2
from napari_volio.formats.stores.folder import some_entries, write_atomically
from napari_volio.geometry.coordinate import Coordinate
from napari_volio.urls import is_url

Where = Literal["beside", "cache"]
SUFFIX = ".volio-pyramid.zarr"
_STAMP = ".volio-source"
_STAMPED_ENTRIES = 50_000


def build_pyramid(
    source: Array | Multiscale,
    where: Where = "beside",
    *,
    progress: Report | None = None,
    cancel: threading.Event | None = None,
) -> Path | None:
    """Store the levels that `source` lacks, for later drops to find. None if it lacks none."""
    origin = as_multiscale(source)[0].origin
    if origin is None or where not in ("beside", "cache"):
        raise OptionError(
            "build_pyramid takes a volume opened from a file, and 'beside' or 'cache'"
        )
    volume = stored_volume(origin, cropped=True)
    made_from = {"path": origin.label, "voxel_size": volume[-1].voxel_size}
    coarsest = volume.with_traits(provenance=made_from)[-1]
    steps = coarser_steps(coarsest)
    if not steps:
        return None
    places = _places(origin)
    destination = places.get(where, places["cache"])
    stamp = _stamp(volume)

    def check() -> bool:
        if _stamp(volume) != stamp:
            raise DestinationError(f"{origin.label} changed while its pyramid was being built")
        return True

    shrink = math.prod(steps[0])
    require_space(
        destination.container,
        lambda free: stored_bytes(coarsest, "default", free * shrink) // shrink,
    )
    with staged(destination, check) as draft:
        write_pyramid(coarsest, steps, draft, origin.stem, Storage(), Progress(progress, cancel))
        write_atomically(draft.container / draft.name / _STAMP, stamp.encode())
    return destination.container / destination.name


def with_built_levels(volume: Multiscale, mode: str = "r") -> Multiscale:
    """`volume`, as opened from its file, and any levels that were built from it as it is now."""
    origin = volume[0].origin
    for destination in _places(origin).values() if origin and not origin.level else ():
        with contextlib.suppress(OSError, VolioError):
            stamp = destination.container / destination.name / _STAMP
            if stamp.read_bytes() == _stamp(volume).encode():
                built = open_multiscale(destination.container, destination.name, mode)
                return Multiscale(
                    [*volume, *(_continuing(volume, *item) for item in enumerate(built))]
                )
    return volume


def _continuing(volume: Multiscale, index: int, level: Array) -> Array:
    """The source's own metadata may have been corrected since, so only the factors are taken."""
    made_from = Coordinate(level.traits.provenance["voxel_size"])
    placement = volume[-1].placement.coarser(level.voxel_size / made_from)
    held_in = (
        path for array in (level, *volume) if array.origin for path in array.origin.locations
    )
    origin = volume[0].origin and replace(
        volume[0].origin, level=len(volume) + index, locations=tuple(held_in)
    )
    return Array.placed(level.data, placement, level.channel_axes, volume.traits, origin)


def restamp(volume: Multiscale, built: Array) -> None:
    """Record that the pyramid which holds the level `built` matches `volume` again."""
    if built.origin:
        write_atomically(built.origin.locations[0].with_name(_STAMP), _stamp(volume).encode())


def _places(origin: Origin) -> dict[str, Destination]:
    name, places = digest(origin.ds_name), {}
    if not is_url(origin.filename) and os.path.exists(origin.filename):
        beside = Path(os.path.realpath(origin.filename) + SUFFIX)
        places["beside"] = Destination(beside, name, zarr2.FORMAT)
    cached = cache_folder("pyramids").resolve() / f"{digest(origin.label)}.zarr"
    return places | {"cache": Destination(cached, name, zarr2.FORMAT)}


def _stamp(volume: Multiscale) -> str:
    """Changes with the coarsest level's shape, and with the sizes and times of its files."""
    level = volume[-1]
    entries = itertools.islice(
        _entries(level.origin.locations if level.origin else ()), _STAMPED_ENTRIES
    )
    return digest((level.shape, level.dtype.str, sorted(entries)))


def _entries(locations: tuple[Path, ...]) -> Iterator[tuple[str, int, int]]:
    """Breadth first, since a folder's time shows that a chunk in it was replaced."""
    for location in locations:
        top = next(filter(os.path.exists, (location, *location.parents)))  # an HDF5 dataset's file
        waiting = deque([str(top)])
        while waiting:
            path = waiting.popleft()
            status = os.stat(path)
            inner = [e.path for e in some_entries(path, _STAMPED_ENTRIES) if e.name[0] != "."]
            if len(waiting) < _STAMPED_ENTRIES:
                waiting.extend(sorted(inner))
            if path != str(top) or not inner:
                yield os.path.relpath(path, top), status.st_size, status.st_mtime_ns
