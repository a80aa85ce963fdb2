"""Finding the volumes in a container."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from functools import partial
from typing import Literal

from natsort import natsorted

from napari_volio import limits
from napari_volio.arrays.array import Array
from napari_volio.arrays.info import Origin
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.node import Node
from napari_volio.arrays.sources.identity import PlacementGuard
from napari_volio.arrays.sources.views import OpenedLevel, trace_views
from napari_volio.conventions.contents import contents_of, stated_contents
from napari_volio.conventions.label_guess import looks_like_labels
from napari_volio.datasets.locating import ContainerPath, Filename, locate
from napari_volio.errors import (
    LimitError,
    MetadataError,
    NotAVolumeError,
    RemoteError,
    RoiError,
    VolioError,
    warn,
)
from napari_volio.storage.locations import Location
from napari_volio.storage.watching import Watch

Found = tuple[str, Callable[[], Multiscale]]
Complaint = Callable[[VolioError], None]


def _skip(error: VolioError) -> None:
    warn(f"{error}; skipping it")


def find_candidates(start: Node, complain: Complaint = _skip) -> Iterator[Found]:
    """What may be a volume at or below `start`, in natural order, with a way to open each."""
    stack = deque([(start, "", 0)])
    seen: set[Hashable] = set()
    visited = 0
    while stack:
        parent, name, depth = stack.pop()
        visited += 1
        if visited > limits.NODES:
            raise LimitError(
                f"{start.location} has over {limits.NODES} entries; open a group in it"
            )
        try:
            node = parent.get(name)
            if node is None or (not node.is_array and node.identity in seen):
                continue
            if depth > limits.NESTING:
                raise LimitError(f"{node.location} is nested over {limits.NESTING} groups deep")
            seen.add(node.identity)
            contents = contents_of(node)
        except VolioError as error:
            if not name or isinstance(error, RemoteError):
                raise
            complain(error)
            continue
        yield from contents.volumes.items()
        stack.extend(
            (node, child, depth + 1)
            for child in natsorted(contents.unsearched_children, reverse=True)
        )


def open_candidates(
    place: ContainerPath, found: Iterator[Found], complain: Complaint = _skip
) -> Iterator[Multiscale]:
    """Those of `found` that open, and have at least a plane of numbers."""
    for path, make in found:
        try:
            volume = make()
            if has_a_plane(volume):
                yield with_origin(volume, place, path)
        except NotAVolumeError:
            continue
        except RemoteError:
            raise
        except VolioError as error:
            complain(error)


def has_a_plane(volume: Multiscale) -> bool:
    return len(volume[0].shape) > 1 and all(volume[0].shape)


def named_volume(place: ContainerPath) -> Multiscale | None:
    """The volume of exactly that path, or the level of that path within an enclosing one."""
    path, nearest = place.path, _nearest_node(place.root, place.path)
    is_array = nearest.path == path and nearest.is_array
    for node in nearest.lineage():
        try:
            contents = stated_contents(node)
            if contents is None:
                continue
            if path in contents.volumes:
                return with_origin(contents.volumes[path](), place, path)
            if is_array and node.path in contents.volumes:
                volume = contents.volumes[node.path]()
                for index, level in enumerate(volume):
                    if level.origin and level.origin.ds_name == path:
                        return with_origin(volume, place, node.path, only_level=index)
        except MetadataError:
            if node.path == path:  # a broken group above does not keep an array from opening
                raise
    return with_origin(contents_of(nearest).volumes[path](), place, path) if is_array else None


def _nearest_node(root: Node, path: str) -> Node:
    node = root
    for name in path.split("/"):
        child = node.get(name)
        if child is None:
            break
        node = child
    return node


def with_origin(
    volume: Multiscale, place: ContainerPath, path: str, only_level: int | None = None
) -> Multiscale:
    """With its origin, label-ness and identity, and the container spec's crop.

    Parameters
    ----------
    volume
        As a convention built it from the node at `path`.
    only_level
        The one level to keep, because it is what `place` names.
    """
    info, finest = volume.info, volume[0].origin
    home = finest.disk_paths[0] if finest and finest.disk_paths else None
    origin = Origin(place.container / place.name_of(path), home=home)
    # Only our own record says how its levels were made.
    is_export = bool(info.provenance)
    reduction: Literal["mode", "mean"] = "mode" if info.is_labels else "mean"
    if info.is_labels is None:
        name = path if path.strip("0123456789/") else origin.location.stem
        is_labels = not info.rgb and looks_like_labels(name, volume[0].dtype)
        info = replace(info, is_labels=is_labels)
    levels: list[Array] = []
    for index in range(len(volume)) if only_level is None else [only_level]:
        level = volume[index]
        own = replace(
            origin,
            level=index,
            disk_paths=level.origin.disk_paths if level.origin else (),
            reduction=reduction if is_export and index else None,
        )
        named = path if only_level is None else place.path
        place_now = partial(_place_now, place.files or place.container, named, len(levels))
        watch = _watch_over(place.root, path, [volume[0], level])
        source = OpenedLevel(
            level.source, own, PlacementGuard(own.location, watch, _place(level), place_now)
        )
        levels.append(Array.placed(source, level.placement, level.channel_axes, info, own))
    return crop_to_spec(Multiscale(levels), place)


def crop_to_spec(volume: Multiscale, place: ContainerPath) -> Multiscale:
    """The part of `volume` that a container spec cuts out, or else all of it."""
    if place.crop is None:
        return volume
    if not volume.roi.intersects(place.crop):
        raise RoiError(f"{volume[0].label} covers {volume.roi}, and so none of {place.crop}")
    return volume.crop(place.crop)


def _watch_over(root: Node, path: str, levels: list[Array]) -> Watch:
    """Over the metadata that places `levels`, which may be in any group above them."""
    paths = {path, *(level.origin.ds_name for level in levels if level.origin)}
    nodes = {node for item in paths for node in _nearest_node(root, item).lineage()}
    # Each look at a server is a request, so there the groups above the volume are left out.
    return Watch.joined(
        node.watch for node in nodes if not node.watch.is_costly or node.path.startswith(path)
    )


def _place(level: Array) -> object:
    """Where the voxels of `level` lie in the world, and which stored axis is which."""
    _, start, axes = trace_views(level.source)
    files = level.origin.disk_paths[:1] if level.origin else ()
    return level.placement, level.channel_axes, start, axes, files


def volume_now(filename: Filename | Location, path: str) -> Multiscale | None:
    """The whole volume at `path` in the container that `filename` names, opened afresh."""
    return named_volume(replace(locate(filename), path=path, crop=None))


def _place_now(filename: Filename | Location, path: str, level: int) -> object:
    volume = volume_now(filename, path)
    return _place(volume[level]) if volume and level < len(volume) else None
