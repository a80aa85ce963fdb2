"""Pyramids that no metadata lists.

Many tools just put arrays called `s0`, `s1` and so on into one group. Such names could also stand
for samples or sections, so their shapes and voxel sizes must bear the guess out.

A format may also tie coarser copies to an array by itself, as TIFF does with its SubIFDs.
"""

import itertools
from dataclasses import replace
from functools import partial

from napari_volio import limits
from napari_volio.arrays.boxes import Shape
from napari_volio.arrays.headers import TiffHeader
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.node import Node
from napari_volio.arrays.sources.views import with_axes
from napari_volio.conventions import record
from napari_volio.conventions.attributes import level_number
from napari_volio.conventions.pyramid import Level, build_volume
from napari_volio.conventions.statement import Contents
from napari_volio.errors import RemoteError, VolioError
from napari_volio.geometry.axes import parse_axis

_MOST_LEVELS = 40
_LEVELS_ASKED_AT_ONCE = 8  # of a server that cannot list
_SMALLEST_FACTOR = 1.5  # by which a level must shrink along at least one axis


def siblings(group: Node) -> Contents | None:
    """Find a pyramid of arrays called `s0`, `s1` and so on.

    Parameters
    ----------
    group
        Any node.

    Returns
    -------
    Contents or None
        None if it holds no such pyramid.
    """
    names = level_names(group)
    if not names:
        return None
    levels = [partial(level_at, group, name) for name in names]
    unsearched_children = [name for name in group.names() if name not in names]
    return Contents({group.path: partial(build_volume, levels)}, unsearched_children)


def level_at(group: Node, path: str) -> Level:
    """Find a level about which its group says nothing.

    Parameters
    ----------
    group
        The group.
    path
        From the group to the array.

    Returns
    -------
    Level
        It is placed by the array's own attributes.

    Raises
    ------
    MetadataError
        If the array is missing.
    """
    return Level(group.require(path))


def level_names(group: Node) -> list[str]:
    """List the children called `s0`, `s1` and so on, if each is clearly smaller than the last.

    Parameters
    ----------
    group
        Any node.

    Returns
    -------
    list of str
        From the finest to the coarsest. Empty if they are no pyramid.

    Raises
    ------
    RemoteError
        If a server fails.
    """
    names = _names_like_levels(group)
    if len(names) > _MOST_LEVELS or (len(names) == 1 and names != ["s0"]):
        return []
    arrays = _arrays_that_open(group, names)
    if not arrays:
        return []
    for finer, coarser in itertools.pairwise(arrays):
        if not _is_clearly_smaller(coarser.source.shape, finer.source.shape):
            return []
    finest_size, *coarser_sizes = [_own_voxel_size(array) for array in arrays]
    if finest_size and finest_size in coarser_sizes:
        return []  # they are volumes of different extent, at one resolution
    return names


def _names_like_levels(group: Node) -> list[str]:
    if group.is_array or group.names():
        numbers = {}
        for name in group.names():
            if (number := level_number(name)) is not None:
                numbers[name] = number
        return sorted(numbers, key=lambda name: numbers[name])

    # It may be on a server that cannot list its folders, so ask for one name after another.
    names = []
    for number in range(_MOST_LEVELS):
        child = group.get(f"s{number}")
        if child is None or not child.is_array:
            break
        names.append(child.name)
        if number % _LEVELS_ASKED_AT_ONCE == 0:
            group.expect(f"s{number + 1 + ahead}" for ahead in range(_LEVELS_ASKED_AT_ONCE))
    return names


def _arrays_that_open(group: Node, names: list[str]) -> list[Node]:
    """Open arrays up to the first that is broken, which `build_volume` will report."""
    group.expect(names)
    arrays = []
    for name in names:
        try:
            array = group.require(name)
            _ = array.source
        except RemoteError:
            raise
        except VolioError:
            break
        arrays.append(array)
    return arrays


def _is_clearly_smaller(coarser: Shape, finer: Shape) -> bool:
    if len(coarser) != len(finer):
        return False
    lengths = list(zip(coarser, finer, strict=True))
    if any(short > long for short, long in lengths):
        return False
    return any(long >= _SMALLEST_FACTOR * short for short, long in lengths)


def _own_voxel_size(node: Node) -> object:
    """Give daisy's voxel size, which is the array's own. Beside factors it may be level 0's."""
    if "downsamplingFactors" in node.attrs and record.KEY not in node.attrs:
        return None
    return node.attrs.get("resolution", node.attrs.get("voxel_size"))


def own_levels(node: Node) -> Contents | None:
    """Find the volume of an array to which its format ties the levels, as a TIFF series.

    Parameters
    ----------
    node
        Any node.

    Returns
    -------
    Contents or None
        None unless it has such levels, or is from a TIFF.
    """
    if not node.levels and not isinstance(node.header, TiffHeader):
        return None
    return Contents({node.path: partial(_volume_of_own_levels, node)})


def _volume_of_own_levels(node: Node) -> Multiscale:
    nodes = [node, *node.levels]
    recorded_axes = record.recorded_axes(node) if node.format == "TIFF" else None
    if recorded_axes is not None:
        nodes = [_with_recorded_axes(level, recorded_axes) for level in nodes]
    return build_volume(partial(Level, level) for level in nodes)


def _with_recorded_axes(node: Node, axes: list[str]) -> Node:
    """Put back the axes of length 1 that tifffile drops, such as the z of an exported plane."""
    present = [parse_axis(name) for name in node.header.axes or ()]
    are_distinct = len(set(axes)) == len(axes)
    if not are_distinct or len(axes) > limits.AXES or not set(present) <= set(axes):
        return node
    restored = Node(
        node.location,
        node.parent,
        header=replace(node.header, axes=None),
        open_source=partial(with_axes, node.source, present, axes),
    )
    restored.disk_paths = node.disk_paths
    return restored
