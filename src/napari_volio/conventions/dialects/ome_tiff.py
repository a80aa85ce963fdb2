"""OME-TIFF, whose XML has one Image element for each series.

::

    <Image Name="embryo">
      <Pixels PhysicalSizeX="0.1" PhysicalSizeXUnit="µm" PhysicalSizeY="0.1" PhysicalSizeZ="0.3"
              TimeIncrement="5" TimeIncrementUnit="s" ...>
        <Channel Name="DAPI" Color="65535"/>

Each size is optional, and is in micrometres or seconds unless it has a unit. A colour is red,
green, blue and alpha in one signed 32-bit number. The stage positions of the planes are not used,
because the schema does not tie them to any pixel.
"""

from collections.abc import Sequence
from typing import Any
from xml.etree.ElementTree import Element

from napari_volio.arrays.headers import TiffHeader
from napari_volio.arrays.info import Channel
from napari_volio.arrays.node import Node
from napari_volio.conventions.attributes import parse_number
from napari_volio.conventions.statement import Statement
from napari_volio.errors import MetadataError
from napari_volio.geometry.placement import Placement
from napari_volio.geometry.units import is_length, is_time, unit_symbol

_SIZE_KEYS = {
    "t": "TimeIncrement",
    "z": "PhysicalSizeZ",
    "y": "PhysicalSizeY",
    "x": "PhysicalSizeX",
}
# Where the schema's symbol for a unit is not the ASCII one.
_OME_SYMBOLS = {"um": "µm", "us": "µs", "angstrom": "Å"}


def read(node: Node) -> Statement | None:
    """Read the voxel size, name and channels of an OME-TIFF series.

    Parameters
    ----------
    node
        The array.

    Returns
    -------
    Statement or None
        None for any other file.

    Raises
    ------
    MetadataError
        If the Pixels element is missing, or a size or colour is not a number.
    """
    if not isinstance(node.header, TiffHeader) or node.header.ome_image is None:
        return None
    image = node.header.ome_image
    pixels = image.find("Pixels")
    if pixels is None:
        raise MetadataError("The Pixels element is missing")

    sizes: dict[str, float] = {}
    units: dict[str, str] = {}
    for axis, key in _SIZE_KEYS.items():
        size = parse_number(pixels.get(key, 0), float, key)
        if size != 0:
            sizes[axis] = size
            units[axis] = pixels.get(f"{key}Unit", "s" if axis == "t" else "um")

    axes = tuple(_SIZE_KEYS)
    channels = tuple(_channel(element) for element in pixels.findall("Channel"))
    return Statement(
        "OME-TIFF",
        axis_order=axes,
        voxel_size=[sizes.get(axis) for axis in axes],
        units=[units.get(axis) for axis in axes],
        info={"name": image.get("Name"), "channels": channels},
    )


def _channel(element: Element) -> Channel:
    color = None
    if element.get("Color"):
        rgba = parse_number(element.get("Color"), int, "A channel's Color")
        rgb = (rgba >> 8) & 0xFFFFFF
        color = f"{rgb:06X}"
    return Channel.parse(element.get("Name"), color)


def write(placement: Placement, channels: Sequence[Channel]) -> dict[str, Any]:
    """Make the metadata of an export, in the form that tifffile turns into OME-XML.

    Parameters
    ----------
    placement
        Where the image lies. A size without a unit is left out, since OME would assume one.
    channels
        Their names and colours. It may be empty.

    Returns
    -------
    dict
        For tifffile's `metadata`.
    """
    metadata: dict[str, Any] = {}
    for axis, size, unit in zip(placement.axes, placement.voxel_size, placement.units, strict=True):
        unit_fits = is_time(unit) if axis == "t" else is_length(unit)
        if axis in _SIZE_KEYS and unit_fits:
            key = _SIZE_KEYS[axis]
            symbol = unit_symbol(unit)
            metadata[key] = size
            metadata[f"{key}Unit"] = _OME_SYMBOLS.get(symbol, symbol)
    if channels:
        metadata["Channel"] = {
            "Name": [channel.name or f"c{index}" for index, channel in enumerate(channels)],
            "Color": [_as_ome_color(channel.color or "FFFFFF") for channel in channels],
        }
    return metadata


def _as_ome_color(rgb: str) -> int:
    opaque = bytes.fromhex(f"{rgb}FF")
    return int.from_bytes(opaque, "big", signed=True)
