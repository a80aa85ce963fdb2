"""Pyramids that no metadata lists: arrays called `s0` to `sN`, and a file's own levels."""

import itertools
from dataclasses import replace
from functools import partial

from napari_volio.arrays.headers import TiffHeader
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.node import Node
from napari_volio.arrays.sources.views import with_axes
from napari_volio.conventions import record
from napari_volio.conventions.pyramid import Level, build_volume
from napari_volio.conventions.statement import LEVEL_NAME, Contents
from napari_volio.errors import RemoteError, VolioError
from napari_volio.geometry.axes import parse_axis

_MOST_LEVELS = 40


def siblings(group: Node) -> Contents | None:
    names = level_names(group)
    if not names:
        return None
    levels = [partial(level_at, group, name) for name in names]
    unsearched_children = [name for name in group.names() if name not in names]
    return Contents({group.path: partial(build_volume, levels)}, unsearched_children)


def level_at(group: Node, path: str) -> Level:
    return Level(group.require(path))


def level_names(group: Node) -> list[str]:
    """Arrays called s0, s1, ... are levels only if each is clearly smaller than the last."""
    names = sorted(filter(LEVEL_NAME.fullmatch, group.names()), key=lambda name: int(name[1:]))
    if not group.names() and not group.is_array:  # a server that cannot list
        guesses = (f"s{index}" for index in range(_MOST_LEVELS))
        names = list(itertools.takewhile(lambda name: _is_array(group.get(name)), guesses))
    if len(names) > _MOST_LEVELS or (len(names) == 1 and names != ["s0"]):
        return []
    shapes = []
    for name in names:
        try:
            shapes.append(group.require(name).source.shape)
        except RemoteError:
            raise
        except VolioError:
            break
    if not (shapes and all(map(_shrinks, shapes, shapes[1:]))):
        return []
    sizes = [_own_voxel_size(group.require(name)) for name in names[: len(shapes)]]
    return [] if sizes[0] and sizes[0] in sizes[1:] else names


def _own_voxel_size(node: Node) -> object:
    """daisy's is never a finer level's, so arrays that state the same one are no pyramid."""
    if "downsamplingFactors" in node.attrs and record.KEY not in node.attrs:
        return None
    return node.attrs.get("resolution", node.attrs.get("voxel_size"))


def _is_array(node: Node | None) -> bool:
    return node is not None and node.is_array


def _shrinks(finer: tuple[int, ...], coarser: tuple[int, ...]) -> bool:
    if len(finer) != len(coarser):
        return False
    pairs = list(zip(finer, coarser, strict=True))
    return all(a >= b for a, b in pairs) and any(a >= 1.5 * b for a, b in pairs)


def own_levels(node: Node) -> Contents | None:
    if not node.levels and not isinstance(node.header, TiffHeader):
        return None
    return Contents({node.path: partial(_volume_of_own_levels, node)})


def _volume_of_own_levels(node: Node) -> Multiscale:
    nodes = [node, *node.levels]
    recorded = record.stored(node)
    if recorded and node.format == "TIFF":
        nodes = [_with_recorded_axes(level, recorded["axes"]) for level in nodes]
    return build_volume(map(Level, nodes))


def _with_recorded_axes(node: Node, axes: list[str]) -> Node:
    """tifffile drops axes of length 1, and with them the z of an exported plane."""
    present = [parse_axis(name) for name in node.header.axes or ()]
    if not set(present) <= set(axes):
        return node
    restored = Node(node.location, node.parent, header=replace(node.header, axes=None))
    restored.open_source = partial(with_axes, node.source, present, axes)
    restored.disk_paths = node.disk_paths
    return restored
