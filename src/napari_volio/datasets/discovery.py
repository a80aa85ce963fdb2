"""Finding the volumes in a container."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace

from natsort import natsorted

from napari_volio import limits
from napari_volio.arrays.array import Array
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.traits import Origin
from napari_volio.arrays.tree import Node
from napari_volio.conventions.label_guess import looks_like_labels
from napari_volio.conventions.layout_table import contents_of
from napari_volio.datasets.locating import Location
from napari_volio.errors import LimitError, NotAVolumeError, RemoteError, RoiError, VolioError, warn

Found = tuple[str, Callable[[], Multiscale]]
Complaint = Callable[[VolioError], None]


def _skip(error: VolioError) -> None:
    warn(f"{error}; skipping it")


def candidates(start: Node, complain: Complaint = _skip) -> Iterator[Found]:
    """What may be a volume at or below `start`, in natural order, with a way to open each."""
    stack = deque([(start, "", 0)])
    seen: set[Hashable] = set()
    visited = 0
    while stack:
        parent, name, depth = stack.pop()
        visited += 1
        if visited > limits.NODES:
            raise LimitError(f"{start.label} has over {limits.NODES} entries; open a group in it")
        try:
            node = parent.get(name)
            if node is None or (not node.is_array and node.identity in seen):
                continue
            if depth > limits.NESTING:
                raise LimitError(f"{node.label} is nested over {limits.NESTING} groups deep")
            seen.add(node.identity)
            contents = contents_of(node)
        except VolioError as error:
            if not name or isinstance(error, RemoteError):
                raise
            complain(error)
            continue
        yield from contents.volumes.items()
        stack.extend((node, child, depth + 1) for child in natsorted(contents.beyond, reverse=True))


def volumes(
    location: Location, found: Iterator[Found], complain: Complaint = _skip
) -> Iterator[Multiscale]:
    """Those of `found` that open, and have at least a plane of numbers."""
    for path, make in found:
        try:
            volume = make()
            if has_a_plane(volume):
                yield finished(volume, location, path)
        except NotAVolumeError:
            continue
        except RemoteError:
            raise
        except VolioError as error:
            complain(error)


def has_a_plane(volume: Multiscale) -> bool:
    return len(volume[0].shape) > 1 and all(volume[0].shape)


def finished(volume: Multiscale, location: Location, path: str) -> Multiscale:
    """With its origin, label-ness, and the container spec's crop."""
    traits, dtype = volume.traits, volume[0].dtype
    levels = []
    for index, level in enumerate(volume):
        held_in = level.origin.locations if level.origin else ()
        origin = Origin(location.filename, location.name_of(path), index, held_in)
        if traits.is_labels is None:
            name = path if path.strip("0123456789/") else origin.stem
            traits = replace(traits, is_labels=not traits.rgb and looks_like_labels(name, dtype))
        levels.append(Array.placed(level.data, level.placement, level.channel_axes, traits, origin))
    if location.crop is None:
        return Multiscale(levels)
    if not levels[0].roi.intersects(location.crop):
        raise RoiError(f"{levels[0].label} covers {levels[0].roi}, and so none of {location.crop}")
    return Multiscale(levels).crop(location.crop)
