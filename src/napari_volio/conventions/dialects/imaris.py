"""Imaris, whose HDF5 file has one array for each level, time point and channel.

::

    DataSet/ResolutionLevel 0/TimePoint 0/Channel 0         "ImageSizeX": "255", and Y and Z
    DataSet/ResolutionLevel 0/TimePoint 0/Channel 0/Data    z, y, x, padded to whole chunks
    DataSetInfo/Image        "ExtMin0": "0", "ExtMax0": "25.5", and so on; "Unit": "um"
    DataSetInfo/Channel 0    "Name": "actin", "Color": "1.000 0.000 0.000", "ColorRange": "0 255"

All attributes are text. `ExtMin` and `ExtMax` are the outer faces of one box, which every level
fills, and their digits 0, 1 and 2 stand for x, y and z. So a level's voxel size is the size of that
box divided by the level's shape.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from napari_volio.arrays.boxes import Index, Shape, whole_box
from napari_volio.arrays.info import Channel
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.node import Node
from napari_volio.arrays.sources.base import Source
from napari_volio.arrays.sources.views import window
from napari_volio.conventions.attributes import is_usable_number, parse_number
from napari_volio.conventions.pyramid import Level, build_volume
from napari_volio.conventions.stacking import stack_nodes
from napari_volio.conventions.statement import Contents, Statement
from napari_volio.errors import MetadataError, reading_from
from napari_volio.geometry.axes import SPATIAL

_ARRAY_PATH = re.compile(r"DataSet/ResolutionLevel (\d+)/TimePoint (\d+)/Channel (\d+)/Data")
_DIGITS_OF_Z_Y_X = (2, 1, 0)
_UNNAMED_CHANNEL = "(name not specified)"


def contents(node: Node) -> Contents | None:
    """Find the one volume of an Imaris file, and pass over its thumbnail and histograms.

    Parameters
    ----------
    node
        Any node. The root and `DataSet` give the whole volume, and a `Data` array only itself.

    Returns
    -------
    Contents or None
        None if it is none of those.

    Raises
    ------
    MetadataError
        If the finest level has no time point or no channel.
    """
    if match := _ARRAY_PATH.fullmatch(node.path):
        level, time, channel = (int(number) for number in match.groups())
        return Contents({node.path: partial(_volume, node.root, [level], [time], [channel])})
    if node.format != "HDF5" or node.path not in ("", "DataSet"):
        return None
    root = node.root
    levels = _numbered_children(root, "DataSet", "ResolutionLevel")
    if not levels:
        return None
    finest = f"DataSet/ResolutionLevel {levels[0]}"
    times = _numbered_children(root, finest, "TimePoint")
    if not times:
        raise MetadataError("The finest level has no time point")
    channels = _numbered_children(root, f"{finest}/TimePoint {times[0]}", "Channel")
    if not channels:
        raise MetadataError("The first time point has no channel")
    return Contents({node.path: partial(_volume, root, levels, times, channels)})


def _numbered_children(root: Node, path: str, word: str) -> list[int]:
    """List, in order, the numbers of the children that have names such as "Channel 2"."""
    group = root.get(path)
    if group is None:
        return []
    matches = [re.fullmatch(rf"{word} (\d+)", name) for name in group.names()]
    return sorted(int(match[1]) for match in matches if match)


def _volume(
    root: Node, levels: Sequence[int], times: Sequence[int], channels: Sequence[int]
) -> Multiscale:
    return build_volume(partial(_level, root, level, times, channels) for level in levels)


def _level(root: Node, level: int, times: Sequence[int], channels: Sequence[int]) -> Level:
    paths: dict[Index, str] = {}
    for channel_index, channel in enumerate(channels):
        for time_index, time in enumerate(times):
            path = f"DataSet/ResolutionLevel {level}/TimePoint {time}/Channel {channel}/Data"
            paths[channel_index, time_index] = path
    node = stack_nodes(root, (len(channels), len(times)), paths, _without_padding)

    axes = []
    if len(channels) > 1:
        axes.append("c^")
    if len(times) > 1:
        axes.append("t")
    described = tuple(_channel(_dataset_info(root, f"Channel {number}")) for number in channels)
    statement = Statement(
        "Imaris", axes=[*axes, *SPATIAL], axis_order=SPATIAL, info={"channels": described}
    )
    image = _dataset_info(root, "Image")
    if "ExtMax0" in image:
        statement = _filling_the_box(statement, image, node.source.shape[-len(SPATIAL) :])
    return Level(node, statement)


def _dataset_info(root: Node, name: str) -> Mapping[str, Any]:
    group = root.get(f"DataSetInfo/{name}")
    return {} if group is None else group.attrs


def _without_padding(data: Node) -> Source:
    """Cut an array down to the size that its channel's group states."""
    padded = data.source
    attrs = {} if data.parent is None else data.parent.attrs
    # All arrays but the first are opened in the middle of a read, where nothing else names them.
    with reading_from(data.location, "its Imaris metadata"):
        if padded.ndim != len(SPATIAL):
            raise MetadataError(f"The array has {padded.ndim} axes, not z, y and x")
        shape = []
        for axis, padded_length in zip(SPATIAL, padded.shape, strict=True):
            key = f"ImageSize{axis.upper()}"
            length = parse_number(attrs.get(key, padded_length), int, key)
            shape.append(max(0, min(length, padded_length)))
    return window(padded, whole_box(shape))


def _filling_the_box(statement: Statement, image: Mapping[str, Any], shape: Shape) -> Statement:
    """Add the corner, voxel size and unit with which a level of this shape fills the box."""
    if 0 in shape:
        raise MetadataError(f"A level has the shape {shape}, and so no voxels")
    corner = []
    voxel_size = []
    for digit, length in zip(_DIGITS_OF_Z_Y_X, shape, strict=True):
        begin = parse_number(image.get(f"ExtMin{digit}", 0), float, f"ExtMin{digit}")
        end = parse_number(image.get(f"ExtMax{digit}", 1), float, f"ExtMax{digit}")
        corner.append(begin)
        voxel_size.append((end - begin) / length)
    unit = image.get("Unit") or "um"
    return replace(statement, corner=corner, voxel_size=voxel_size, units=unit)


def _channel(attrs: Mapping[str, Any]) -> Channel:
    name = attrs.get("Name")
    if name == _UNNAMED_CHANNEL:
        name = None
    color = None
    rgb = _numbers(attrs, "Color")  # each from 0 to 1
    if all(is_usable_number(part) for part in rgb):
        color = "".join(f"{round(255 * part):02X}" for part in rgb)
    return Channel.parse(name, color, _numbers(attrs, "ColorRange"))


def _numbers(attrs: Mapping[str, Any], key: str) -> list[float]:
    words = str(attrs.get(key, "")).split()
    return [parse_number(word, float, f"A part of {key}") for word in words]
