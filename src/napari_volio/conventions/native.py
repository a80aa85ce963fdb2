"""What a format says by itself: axis names, TIFF's resolution tags, KLB's pixel size."""

import math
from typing import Any

from napari_volio.arrays.node import Node
from napari_volio.conventions.statement import Statement
from napari_volio.geometry.axes import PHYSICAL, parse_axis

CENTIMETRE = 3
RESOLUTION_UNITS = {2: "inch", CENTIMETRE: "cm", 4: "mm", 5: "um"}
# What programs write when they know no size: dots per inch of a screen or a printer.
_PLACEHOLDER_DPI = (1, 72, 96, 150, 300)


def pixel_sizes(tags: dict[str, Any]) -> list[float | None]:
    """Height and width from TIFF's tags."""
    sizes = [ratio[1] / ratio[0] if ratio and all(ratio) else None for ratio in tags["resolution"]]
    inches = {2: 1, CENTIMETRE: 1 / 2.54}.get(tags["resolution_unit"])
    if inches and sizes[-1] and math.isclose(sizes[-1] * inches, 1 / 72, rel_tol=1e-3):
        return [None, None]
    return sizes


def read(node: Node) -> Statement:
    axes = node.axes and [parse_axis(name) for name in node.axes]
    if "tar" in node.attrs:
        return Statement("tar", axes=axes, info=node.attrs["tar"])
    if "klb_pixel_size" in node.attrs:
        return _klb(node.attrs["klb_pixel_size"], axes)
    if "tiff" not in node.attrs:
        return Statement(node.format, axes=axes)
    tags = node.attrs["tiff"]
    info = {"rgb": tags["rgb"]}
    sizes, unit = pixel_sizes(tags), RESOLUTION_UNITS.get(tags["resolution_unit"])
    in_print = unit == "inch" and round(1 / (sizes[-1] or 1), 2) in _PLACEHOLDER_DPI
    if {"ome_xml", "imagej"} & node.attrs.keys() or in_print or sizes[-1] in (None, 1):
        return Statement("TIFF", axes=axes, info=info)
    return Statement("TIFF", axes, ("y", "x"), sizes, units=unit, info=info)


def _klb(by_axis: dict[str, float], axes: Any) -> Statement:
    """A size of 1 cannot be told from unset."""
    sizes = [by_axis[axis] for axis in PHYSICAL]
    if all(size == 1 for size in sizes):
        return Statement("KLB", axes=axes)
    length = "um" if any(size != 1 for size in sizes[1:]) else None
    units = ["s" if sizes[0] != 1 else None, length, length, length]
    return Statement("KLB", axes, PHYSICAL, sizes, units=units)
