"""open_ds, open_multiscale and list_datasets."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import replace

from napari_volio.arrays.array import Array
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.traits import Origin
from napari_volio.arrays.tree import Node
from napari_volio.arrays.views import ReadOnly
from napari_volio.conventions.layout_table import contents_of, described
from napari_volio.datasets.discovery import candidates, finished, has_a_plane, volumes
from napari_volio.datasets.locating import Filename, Location, PathLike, locate
from napari_volio.datasets.sidecar import with_sidecar
from napari_volio.errors import (
    DatasetNotFoundError,
    MetadataError,
    NotAVolumeError,
    OptionError,
    ReadOnlyError,
    VolioError,
    warn,
)
from napari_volio.urls import without_credentials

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
    location = locate(filename).inside(ds_name)
    volume = named_volume(location) or _only_volume(location)
    if attr_filename is not None:
        volume = with_sidecar(volume, attr_filename)
    if mode == "r":
        return read_only(volume)
    if reason := volume[0].source.why_read_only:
        raise ReadOnlyError(reason)
    return volume


def list_datasets(filename: Filename) -> list[str]:
    """The `ds_name` of each volume at or below `filename`. A pyramid is one volume."""
    location = locate(filename)
    paths = [volume[0].origin.ds_name for volume in volumes_at(location) if volume[0].origin]
    return [path.removeprefix(location.name_of(location.path)).lstrip("/") for path in paths]


def stored_volume(origin: Origin, cropped: bool = False) -> Multiscale:
    """All levels of the volume that an array came from, afresh and not guarded against writes."""
    location = locate(origin.filename).inside(origin.ds_name)
    volume = named_volume(location if cropped else replace(location, crop=None))
    if volume is None or (origin.level < len(volume) and volume[origin.level].origin != origin):
        raise DatasetNotFoundError(f"{origin.label} no longer names the same files; open it again")
    return volume


def read_only(volume: Multiscale) -> Multiscale:
    reason = f"{volume[0].label} is open for reading; use mode='r+'"
    return Multiscale(level.replace(ReadOnly(level.source, reason)) for level in volume)


def volumes_at(location: Location) -> Iterator[Multiscale]:
    """Every volume at or below `location`. A broken one is an error only if it is alone."""
    node = location.root.get(location.path)
    if node is None or node.is_array:
        volume = named_volume(location) or _only_volume(location)
        if not has_a_plane(volume):
            raise NotAVolumeError(f"{volume[0].label} has the shape {volume[0].shape}: no plane")
        yield volume
        return
    errors: list[VolioError] = []
    count = 0
    try:
        for volume in volumes(location, candidates(node, errors.append), errors.append):
            count += 1
            yield volume
        if errors and not count:
            raise errors.pop(0)
    finally:
        for error in errors:
            warn(f"{error}; skipping it")


def _nearest_node(location: Location) -> Node:
    node = location.root
    for name in location.path.split("/"):
        child = node.get(name)
        if child is None:
            break
        node = child
    return node


def named_volume(location: Location) -> Multiscale | None:
    """The volume of exactly that path, or the level of that path within an enclosing one."""
    path, nearest = location.path, _nearest_node(location)
    is_array = nearest.path == path and nearest.is_array
    for node in nearest.lineage():
        with contextlib.suppress(*[MetadataError] * (node.path != path)):
            contents = described(node)
            if contents is None:
                continue
            if path in contents.volumes:
                return finished(contents.volumes[path](), location, path)
            if is_array and node.path in contents.volumes:
                volume = contents.volumes[node.path]()
                for index, level in enumerate(volume):
                    if level.origin and level.origin.ds_name == path:
                        return finished(volume, location, node.path)[index : index + 1]
    return finished(contents_of(nearest).volumes[path](), location, path) if is_array else None


def _only_volume(location: Location) -> Multiscale:
    node = location.root.get(location.path)
    if node is not None:
        found = list(itertools.islice(volumes_at(location), _LISTED + 1))
        if len(found) == 1:
            return found[0]
        if found:
            raise DatasetNotFoundError(
                f"{node.label} holds several volumes; name one of: {_names(found)}"
            )
        if not location.path:
            raise NotAVolumeError(f"{node.label} holds no volume")
    root = location.root
    others = volumes(location, candidates(root, lambda _: None), lambda _: None)
    listing = _names(list(itertools.islice(others, _LISTED + 1))) or "none"
    raise DatasetNotFoundError(f"{root.label} has no volume {location.path!r}; it has: {listing}")


def _names(found: list[Multiscale]) -> str:
    names = [volume[0].origin.ds_name or "/" for volume in found if volume[0].origin]
    return ", ".join(names[:_LISTED] + ["..."] * (len(names) > _LISTED))
