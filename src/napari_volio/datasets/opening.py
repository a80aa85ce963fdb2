"""open_ds, open_multiscale and list_datasets."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from napari_volio.arrays.array import Array
from napari_volio.arrays.info import Origin
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.sources.views import ReadOnly
from napari_volio.datasets.discovery import (
    crop_to_spec,
    find_candidates,
    has_a_plane,
    named_volume,
    open_candidates,
    volume_now,
)
from napari_volio.datasets.level_writes import LevelsFollow
from napari_volio.datasets.locating import ContainerPath, Filename, locate
from napari_volio.datasets.overrides import with_sidecar
from napari_volio.errors import (
    DatasetNotFoundError,
    NotAVolumeError,
    OptionError,
    ReadOnlyError,
    VolioError,
    warn,
)
from napari_volio.storage.locations import PathLike, join_keys, without_credentials
from napari_volio.storage.staging import set_aside_copy

_LISTED = 20


def open_ds(
    filename: Filename,
    ds_name: str | int | None = None,
    mode: str = "r",
    attr_filename: PathLike | None = None,
) -> Array:
    """One array, lazily. A pyramid gives its finest level. No mode creates or erases anything."""
    return open_multiscale(filename, ds_name, mode, attr_filename)[0]


def open_multiscale(
    filename: Filename,
    ds_name: str | int | None = None,
    mode: str = "r",
    attr_filename: PathLike | None = None,
) -> Multiscale:
    """All stored levels of a volume, lazily. The path of one level gives just that level."""
    if mode not in ("r", "r+", "a"):
        shown = without_credentials(str(filename))
        raise OptionError(f"{shown}: the mode is 'r', 'r+' or 'a', not {mode!r}; see prepare_ds")
    place = locate(filename).inside(ds_name)
    uncropped = replace(place, crop=None)
    named = named_volume(uncropped)
    volume = named or _only_volume(uncropped)
    if mode == "r":
        volume = as_read_only(volume)
    elif reason := volume[0].source.why_read_only:
        raise ReadOnlyError(reason)
    elif (origin := volume[0].origin) and origin.home:
        is_one_level = named is not None and origin.ds_name != place.name_of(place.path)
        if not is_one_level:
            path = join_keys(place.prefix, origin.ds_name)
            reopen = partial(volume_now, place.files or place.container, path)
            finest = volume[0].replace(LevelsFollow(volume, origin.home, reopen))
            volume = Multiscale([finest, *volume.levels[1:]])
    volume = crop_to_spec(volume, place)
    return volume if attr_filename is None else with_sidecar(volume, attr_filename)


def list_datasets(filename: Filename) -> list[str]:
    """The `ds_name` of each volume at or below `filename`. A pyramid is one volume."""
    place = locate(filename)
    paths = [volume[0].origin.ds_name for volume in volumes_at(place) if volume[0].origin]
    return [path.removeprefix(place.name_of(place.path)).lstrip("/") for path in paths]


def stored_volume(origin: Origin, with_crop: bool = False) -> Multiscale:
    """All levels of the volume that an array came from, afresh and not guarded against writes."""
    place = locate(origin.location)
    volume = named_volume(place if with_crop else replace(place, crop=None))
    if volume is None or (origin.level < len(volume) and volume[origin.level].origin != origin):
        raise DatasetNotFoundError(
            f"{origin.location} no longer names the same files; open it again"
        )
    return volume


def reopen_volume(volume: Multiscale) -> Multiscale:
    """What is stored now under the name that `volume` was opened by."""
    origin = volume[0].origin
    if origin is None:
        return volume
    now = named_volume(locate(origin.location))
    if now is None or origin.level >= len(now):
        raise DatasetNotFoundError(f"{origin.location} is no longer there")
    return now[origin.level : origin.level + 1] if origin.level else now


def as_read_only(volume: Multiscale) -> Multiscale:
    reason = f"{volume[0].label} is open for reading; use mode='r+'"
    return Multiscale(level.replace(ReadOnly(level.source, reason)) for level in volume)


def volumes_at(place: ContainerPath) -> Iterator[Multiscale]:
    """Every volume at or below `place`. A broken one is an error only if it is alone."""
    node = place.root.get(place.path)
    if node is None or node.is_array:
        volume = named_volume(place) or _only_volume(place)
        if not has_a_plane(volume):
            raise NotAVolumeError(f"{volume[0].label} has the shape {volume[0].shape}: no plane")
        yield volume
        return
    errors: list[VolioError] = []
    count = 0
    try:
        for volume in open_candidates(place, find_candidates(node, errors.append), errors.append):
            count += 1
            yield volume
        if errors and not count:
            raise errors.pop(0)
    finally:
        for error in errors:
            warn(f"{error}; skipping it")


def _only_volume(place: ContainerPath) -> Multiscale:
    node = place.root.get(place.path)
    if node is not None:
        found = list(itertools.islice(volumes_at(place), _LISTED + 1))
        if len(found) == 1:
            return found[0]
        if found:
            raise DatasetNotFoundError(
                f"{node.location} holds several volumes; name one of: {_names(found)}"
            )
        if not place.path:
            raise NotAVolumeError(f"{node.location} holds no volume")
    root = place.root
    container = root.location.path
    if container.is_dir() and (copy := set_aside_copy(container / place.path, container)):
        raise DatasetNotFoundError(
            f"{root.location}/{place.path} is being replaced, or that was cut short. Its old data "
            f"is safe in {copy}; if nothing is running, move that folder back"
        )
    others = open_candidates(place, find_candidates(root, lambda _: None), lambda _: None)
    listing = _names(list(itertools.islice(others, _LISTED + 1))) or "none"
    raise DatasetNotFoundError(f"{root.location} has no volume {place.path!r}; it has: {listing}")


def _names(found: list[Multiscale]) -> str:
    names = [volume[0].origin.ds_name or "/" for volume in found if volume[0].origin]
    return ", ".join(names[:_LISTED] + ["..."] * (len(names) > _LISTED))
