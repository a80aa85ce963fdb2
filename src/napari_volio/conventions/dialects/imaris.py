"""Imaris: one padded array a level, time point and channel, all within one bounding box."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from napari_volio.arrays.boxes import whole_box
from napari_volio.arrays.info import Channel
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.node import Node
from napari_volio.arrays.sources.base import Source
from napari_volio.arrays.sources.views import window
from napari_volio.conventions.pyramid import Level, build_volume, stack_nodes
from napari_volio.conventions.statement import Contents, Statement
from napari_volio.geometry.axes import SPATIAL

_PIECE = re.compile(r"DataSet/ResolutionLevel (\d+)/TimePoint (\d+)/Channel (\d+)/Data")


def contents(node: Node) -> Contents | None:
    if piece := _PIECE.fullmatch(node.path):
        numbers = ([int(number)] for number in piece.groups())
        return Contents({node.path: partial(_volume, node.root, *numbers)})
    if node.format != "HDF5" or node.path not in ("", "DataSet"):
        return None
    root = node.root
    levels = _numbers(root.get("DataSet"), "ResolutionLevel")
    if not levels:
        return None
    finest = f"DataSet/ResolutionLevel {levels[0]}"
    times = _numbers(root.get(finest), "TimePoint")
    channels = _numbers(root.get(f"{finest}/TimePoint {times[0]}"), "Channel")
    return Contents({node.path: partial(_volume, root, levels, times, channels)})


def _numbers(group: Node | None, word: str) -> list[int]:
    matches = (re.fullmatch(rf"{word} (\d+)", name) for name in (group.names() if group else ()))
    return sorted(int(match[1]) for match in matches if match)


def _info(root: Node, name: str) -> dict[str, Any]:
    group = root.get(f"DataSetInfo/{name}")
    return group.attrs if group else {}


def _unpadded(data: Node) -> Source:
    stated = data.parent.attrs if data.parent else {}
    sizes = zip("ZYX", data.source.shape, strict=True)
    shape = [min(int(stated.get(f"ImageSize{axis}", size)), size) for axis, size in sizes]
    return window(data.source, whole_box([max(size, 0) for size in shape]))


def _volume(
    root: Node, levels: Sequence[int], times: Sequence[int], channels: Sequence[int]
) -> Multiscale:
    return build_volume(partial(_level, root, level, times, channels) for level in levels)


def _level(root: Node, level: int, times: Sequence[int], channels: Sequence[int]) -> Level:
    paths: dict[tuple[int, ...], str] = {
        (c, t): f"DataSet/ResolutionLevel {level}/TimePoint {time}/Channel {channel}/Data"
        for (c, channel), (t, time) in itertools.product(enumerate(channels), enumerate(times))
    }
    node = stack_nodes(root, (len(channels), len(times)), paths, _unpadded)
    image, sizes, corner = _info(root, "Image"), None, None
    if "ExtMax0" in image:
        corner = [float(image.get(f"ExtMin{axis}", 0)) for axis in (2, 1, 0)]
        ends = [float(image.get(f"ExtMax{axis}", 1)) for axis in (2, 1, 0)]
        columns = zip(corner, ends, node.source.shape[-3:], strict=True)
        sizes = [(end - begin) / count for begin, end, count in columns]
    statement = Statement(
        "Imaris",
        axes=[*["c^"] * (len(channels) > 1), *["t"] * (len(times) > 1), *SPATIAL],
        axis_order=SPATIAL,
        voxel_size=sizes,
        corner=corner,
        units=(image.get("Unit") or "um") if sizes else None,
        info={"channels": tuple(_channel(_info(root, f"Channel {at}")) for at in channels)},
    )
    return Level(node, statement)


def _channel(stated: dict[str, Any]) -> Channel:
    levels, limits = (str(stated.get(key, "")).split() for key in ("Color", "ColorRange"))
    color = "".join(f"{round(255 * float(level)):02X}" for level in levels)
    name = stated.get("Name")
    return Channel.parse(
        None if name == "(name not specified)" else name, color, map(float, limits)
    )
