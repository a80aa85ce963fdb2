"""Finding the volumes in a container, and telling each one where it came from.

The conventions say which volumes a node describes. This module asks them, either about one name or
about a whole tree.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

from natsort import natsorted

from napari_volio import limits
from napari_volio.arrays.array import Array
from napari_volio.arrays.info import Origin, VolumeInfo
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
)
from napari_volio.storage.locations import Location
from napari_volio.storage.watching import Watch

# The path of what may be a volume, and a function that opens it.
Candidate = tuple[str, Callable[[], Multiscale]]
ErrorHandler = Callable[[VolioError], None]


def find_candidates(start: Node, on_error: ErrorHandler) -> Iterator[Candidate]:
    """Search a tree for what may be volumes, depth first and in natural order.

    Parameters
    ----------
    start
        The node at and below which to search.
    on_error
        Takes the error of each broken node below `start`. The search then goes on.

    Yields
    ------
    Candidate
        A path, and a function that opens the volume there.

    Raises
    ------
    LimitError
        If the tree has too many entries.
    VolioError
        If `start` itself is broken, or a server fails.
    """
    # A node waits as its parent and its name, so that it is not loaded before its turn.
    waiting = [(start, "", 0)]
    seen: set[Hashable] = set()
    visited = 0
    while waiting:
        parent, name, depth = waiting.pop()
        visited += 1
        if visited > limits.NODES:
            raise LimitError(
                f"There are over {limits.NODES} entries", start.location, "Open a group in it."
            )
        try:
            node = parent.get(name)
            if node is None:
                continue
            if not node.is_array and node.identity in seen:
                continue  # a link to a group that has been searched, perhaps in a cycle
            if depth > limits.NESTING:
                raise LimitError(f"Groups are nested over {limits.NESTING} deep", node.location)
            seen.add(node.identity)
            contents = contents_of(node)
        except VolioError as error:
            is_start = not name
            if is_start or isinstance(error, RemoteError):
                raise
            on_error(error)
            continue
        yield from contents.volumes.items()
        children = natsorted(contents.unsearched_children, reverse=True)
        node.expect(reversed(children))
        for child in children:
            waiting.append((node, child, depth + 1))


def open_candidates(
    place: ContainerPath, candidates: Iterable[Candidate], on_error: ErrorHandler
) -> Iterator[Multiscale]:
    """Open candidates one by one, leaving out those that hold no plane of numbers.

    Parameters
    ----------
    place
        The container that they are in.
    candidates
        As from `find_candidates`.
    on_error
        Takes the error of each candidate that is broken.

    Yields
    ------
    Multiscale
        Each volume, with its origin and with the container spec's crop.

    Raises
    ------
    RemoteError
        If a server fails.
    """
    for path, open_volume in candidates:
        try:
            volume = open_volume()
            if has_a_plane(volume):
                yield crop_to_spec(_with_origin(volume, place, path), place)
        except NotAVolumeError:
            continue
        except RemoteError:
            raise
        except VolioError as error:
            on_error(error)


def has_a_plane(volume: Multiscale) -> bool:
    """Tell whether there is anything in a volume that could be shown.

    Parameters
    ----------
    volume
        Any volume.

    Returns
    -------
    bool
        Whether it has at least two axes, and none of length 0.
    """
    shape = volume[0].shape
    return len(shape) >= 2 and 0 not in shape


def named_volume(place: ContainerPath) -> Multiscale | None:
    """Open the volume that has exactly a given path.

    The path need not be that of a node, since a convention may give its volumes names of their own.

    Parameters
    ----------
    place
        The container and the path. If that is the path of a level, the result has only that level,
        placed as its pyramid says.

    Returns
    -------
    Multiscale or None
        The volume, with its origin and with the container spec's crop. None if the path leads to
        nothing, or to a group that is no volume.

    Raises
    ------
    VolioError
        If the volume is broken.
    """
    nearest = _nearest_node(place.root, place.path)
    names_an_array = nearest.path == place.path and nearest.is_array
    volume = _stated_at_or_above(nearest, place, names_an_array)
    if volume is None:
        if not names_an_array:
            return None
        plain_array = contents_of(nearest).volumes[place.path]()
        volume = _with_origin(plain_array, place, place.path)
    return crop_to_spec(volume, place)


def volume_now(filename: Filename | Location, path: str) -> Multiscale | None:
    """Open a container afresh, and in it a whole volume, whatever a container spec would cut out.

    Parameters
    ----------
    filename
        Names the container.
    path
        The volume's path from the container's root.

    Returns
    -------
    Multiscale or None
        As for `named_volume`.
    """
    return named_volume(replace(locate(filename), path=path, crop=None))


def crop_to_spec(volume: Multiscale, place: ContainerPath) -> Multiscale:
    """Cut out the region that a container spec asks for.

    Parameters
    ----------
    volume
        The whole volume.
    place
        What it was opened through.

    Returns
    -------
    Multiscale
        All of `volume`, if there is no spec or the spec has no region.

    Raises
    ------
    MetadataError
        If the region has another number of axes than the volume.
    RoiError
        If it lies outside the volume.
    """
    crop = place.crop
    if crop is None:
        return volume
    if crop.dims != volume.roi.dims:
        raise MetadataError(
            f"The container spec has {crop.dims} axes, but the volume has {volume.roi.dims}",
            volume[0].label,
        )
    if not volume.roi.intersects(crop):
        raise RoiError(
            f"The container spec's {crop} is outside the volume",
            volume[0].label,
            f"It covers {volume.roi}.",
        )
    return volume.crop(crop)


def _nearest_node(root: Node, path: str) -> Node:
    """Follow `path` for as long as there are nodes."""
    root.expect([path])
    node = root
    for name in path.split("/"):
        child = node.get(name)
        if child is None:
            break
        node = child
    return node


def _stated_at_or_above(
    nearest: Node, place: ContainerPath, names_an_array: bool
) -> Multiscale | None:
    """Ask `nearest`, and then each group above it, whether its metadata describes `place`."""
    for node in nearest.lineage():
        try:
            volume = _stated_by(node, place, names_an_array)
        except (MetadataError, NotAVolumeError):
            if node.path == place.path:
                raise
            continue  # a broken group above does not keep an array from opening
        if volume is not None:
            return volume
    return None


def _stated_by(node: Node, place: ContainerPath, names_an_array: bool) -> Multiscale | None:
    """Open `place` as one of the volumes that `node` describes, or as a level of its pyramid."""
    contents = stated_contents(node)
    if contents is None:
        return None
    if place.path in contents.volumes:
        return _with_origin(contents.volumes[place.path](), place, place.path)
    if names_an_array and node.path in contents.volumes:
        pyramid = contents.volumes[node.path]()
        for index, level in enumerate(pyramid):
            if level.origin and level.origin.ds_name == place.path:
                return _with_origin(pyramid, place, node.path, only_level=index)
    return None


def _with_origin(
    volume: Multiscale, place: ContainerPath, path: str, only_level: int | None = None
) -> Multiscale:
    """Complete a volume: say where it is from and whether it holds labels, and guard its position.

    Parameters
    ----------
    volume
        As a convention built it. The origin of each level still names that level's own node.
    place
        What the user named.
    path
        The path of the volume as a whole.
    only_level
        The one level to keep, because it is what `place` names.
    """
    location = place.container / place.name_of(path)
    finest_paths = _disk_paths(volume[0])
    home = finest_paths[0] if finest_paths else None
    info = _with_label_guess(volume, path, location)
    if only_level is None:
        kept_indices = list(range(len(volume)))
        opened_path = path
    else:
        kept_indices = [only_level]
        opened_path = place.path

    levels = []
    for index_in_result, index in enumerate(kept_indices):
        level = volume[index]
        origin = Origin(
            location,
            level=index,
            disk_paths=_disk_paths(level),
            home=home,
            reduction=_known_reduction(volume.info, index),
        )
        watch = _watch_over_metadata(place.root, path, [volume[0], level])
        position_now = partial(_position_now, place.filename, opened_path, index_in_result)
        guard = PlacementGuard(location, watch, _position_of(level), position_now)
        source = OpenedLevel(level.source, origin, guard)
        levels.append(Array.placed(source, level.placement, level.channel_axes, info, origin))
    return Multiscale(levels)


def _disk_paths(level: Array) -> tuple[Path, ...]:
    return level.origin.disk_paths if level.origin else ()


def _with_label_guess(volume: Multiscale, path: str, location: Location) -> VolumeInfo:
    """Guess from the name and the type whether a volume holds labels, unless its file says."""
    info = volume.info
    if info.is_labels is not None:
        return info
    # A path of only digits, such as a TIFF series has, tells nothing. The file's name may.
    name = path if path.strip("0123456789/") else location.stem
    is_labels = not info.rgb and looks_like_labels(name, volume[0].dtype)
    return replace(info, is_labels=is_labels)


def _known_reduction(info: VolumeInfo, level: int) -> Literal["mode", "mean"] | None:
    """Say how a level was made from the finer one. That is known only for our own exports."""
    is_export = bool(info.provenance)
    if level == 0 or not is_export:
        return None
    return "mode" if info.is_labels else "mean"


def _watch_over_metadata(root: Node, volume_path: str, levels: list[Array]) -> Watch:
    """Watch the metadata that places `levels`, which may be in any group above them."""
    paths = {level.origin.ds_name for level in levels if level.origin}
    nodes: set[Node] = set()
    for path in {volume_path, *paths}:
        nodes.update(_nearest_node(root, path).lineage())
    # Each look at a server is a request, so there the groups above the volume are left out.
    watched = [
        node for node in nodes if not node.watch.is_costly or node.path.startswith(volume_path)
    ]
    return Watch.joined(node.watch for node in watched)


def _position_of(level: Array) -> object:
    """Sum up, for comparing, where a level's voxels lie and which stored axis is which."""
    _, start, axes = trace_views(level.source)
    return level.placement, level.channel_axes, start, axes, _disk_paths(level)[:1]


def _position_now(filename: Filename | Location, path: str, level: int) -> object:
    volume = volume_now(filename, path)
    if volume is None or level >= len(volume):
        return None
    return _position_of(volume[level])
