"""The Image element of OME-XML. Stage positions are not tied to a pixel, and are not used."""

from collections.abc import Sequence
from typing import Any
from xml.etree.ElementTree import Element

from napari_volio.arrays.headers import TiffHeader
from napari_volio.arrays.info import Channel
from napari_volio.arrays.node import Node
from napari_volio.conventions.statement import Statement
from napari_volio.errors import MetadataError
from napari_volio.geometry.placement import Placement
from napari_volio.geometry.units import is_length, is_time, unit_symbol

_SIZES = {"t": "TimeIncrement", "z": "PhysicalSizeZ", "y": "PhysicalSizeY", "x": "PhysicalSizeX"}
_SYMBOLS = {"um": "µm", "us": "µs", "angstrom": "Å"}


def read(node: Node) -> Statement | None:
    image = node.header.ome_image if isinstance(node.header, TiffHeader) else None
    if image is None:
        return None
    pixels = image.find("Pixels")
    if pixels is None:
        raise MetadataError("The Pixels element is missing")
    sizes = [float(pixels.get(key, 0)) or None for key in _SIZES.values()]
    units = [pixels.get(f"{key}Unit", "s" if axis == "t" else "um") for axis, key in _SIZES.items()]
    return Statement(
        "OME-TIFF",
        axis_order=tuple(_SIZES),
        voxel_size=sizes,
        units=[unit if size else None for size, unit in zip(sizes, units, strict=True)],
        info={
            "name": image.get("Name"),
            "channels": tuple(map(_channel, pixels.findall("Channel"))),
        },
    )


def _channel(element: Element) -> Channel:
    rgba = element.get("Color")  # as a signed 32-bit number
    return Channel.parse(element.get("Name"), rgba and f"{int(rgba) >> 8 & 0xFFFFFF:06X}")


def write(placement: Placement, channels: Sequence[Channel]) -> dict[str, Any]:
    """As tifffile takes it. OME has no size without a unit."""
    metadata: dict[str, Any] = {}
    for axis, size, unit in zip(placement.axes, placement.voxel_size, placement.units, strict=True):
        if axis in _SIZES and (is_time if axis == "t" else is_length)(unit):
            symbol = unit_symbol(unit)
            metadata |= {_SIZES[axis]: size, f"{_SIZES[axis]}Unit": _SYMBOLS.get(symbol, symbol)}
    if channels:
        colors = [bytes.fromhex(f"{channel.color or 'FFFFFF'}FF") for channel in channels]
        metadata["Channel"] = {
            "Name": [channel.name or f"c{index}" for index, channel in enumerate(channels)],
            "Color": [int.from_bytes(color, "big", signed=True) for color in colors],
        }
    return metadata
