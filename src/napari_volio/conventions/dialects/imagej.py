"""ImageJ and Fiji, which calibrate a TIFF in its description and an HDF5 dataset by an attribute.

A TIFF's description has one setting a line, each left out where it has its default::

    ImageJ=1.54f
    unit=micron       of all lengths, unless there is a `yunit` or `zunit`
    spacing=0.3       the step in z, whose sign means nothing
    finterval=5       the step in time, in `tunit` or else in seconds
    xorigin=10        the pixel that lies at 0, and likewise `yorigin` and `zorigin`

The height and width of a pixel are in TIFF's own resolution tags.

Fiji's HDF5 plugin writes one attribute, which PlantSeg also puts on Zarr arrays::

    "element_size_um": [0.3, 0.1, 0.1]      z, y and x, whatever other axes the array has
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from napari_volio.arrays.headers import TiffHeader
from napari_volio.arrays.info import Channel
from napari_volio.arrays.node import Node
from napari_volio.conventions.attributes import parse_number
from napari_volio.conventions.dialects.tiff_tags import CENTIMETRE, RESOLUTION_UNITS, pixel_sizes
from napari_volio.conventions.statement import Statement
from napari_volio.errors import MetadataError, decoding
from napari_volio.geometry.axes import PHYSICAL, SPATIAL
from napari_volio.storage.documents import optional

_MICROMETRES_PER_CENTIMETRE = 10_000
_LOOKUP_TABLE_SHAPE = (3, 256)  # red, green and blue for each brightness


def read(node: Node) -> Statement | None:
    """Read the calibration and the channels' colours of a TIFF that ImageJ wrote.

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
        If a setting is not a number, or the look-up tables are malformed.
    """
    header = node.header
    if not isinstance(header, TiffHeader) or not header.imagej:
        return None
    settings = header.imagej
    height, width, unit = _pixel_size_and_unit(header, settings.get("unit"))
    depth = abs(_number(settings, "spacing")) or None
    interval = _number(settings, "finterval") or None
    time_unit = settings.get("tunit", "s") if interval else None

    centre = []
    length_units = []
    for axis, size in zip(SPATIAL, (depth, height, width), strict=True):
        centre.append(-_number(settings, f"{axis}origin") * (size or 1))
        length_units.append(settings.get(f"{axis}unit", unit))

    return Statement(
        "ImageJ",
        axis_order=PHYSICAL,
        voxel_size=[interval, depth, height, width],
        centre=[0, *centre],
        units=[time_unit, *length_units],
        info={"channels": _channels(settings)},
    )


def _number(settings: Mapping[str, Any], key: str) -> float:
    """Give 0 for a setting that is left out."""
    return parse_number(settings.get(key, 0), float, f"The value of {key!r}")


def _pixel_size_and_unit(
    header: TiffHeader, stated_unit: object
) -> tuple[float | None, float | None, object]:
    """Combine the tags with the description's unit, which overrides theirs."""
    height, width = pixel_sizes(header)
    if stated_unit == "um" and header.resolution_unit == CENTIMETRE:
        # In this one case ImageJ converts the numbers, and does not just rename their unit.
        if height is not None:
            height *= _MICROMETRES_PER_CENTIMETRE
        if width is not None:
            width *= _MICROMETRES_PER_CENTIMETRE
    is_calibrated = width is not None and width != 1
    if stated_unit is None and is_calibrated:
        return height, width, RESOLUTION_UNITS.get(header.resolution_unit)
    return height, width, stated_unit


def _channels(settings: Mapping[str, Any]) -> tuple[Channel, ...]:
    """Take each channel's colour from the brightest entry of its look-up table."""
    stated = settings.get("LUTs", ())
    with decoding("The look-up tables are malformed", raises=MetadataError):
        tables = np.reshape(stated, (-1, *_LOOKUP_TABLE_SHAPE)).astype("u1")
    return tuple(Channel.parse(color=bytes(table[:, -1]).hex()) for table in tables)


def read_element_size(node: Node) -> Statement | None:
    """Read an array's `element_size_um`.

    Parameters
    ----------
    node
        The array.

    Returns
    -------
    Statement or None
        None if it has no such attribute.

    Raises
    ------
    MetadataError
        If the attribute is not a list.
    """
    voxel_size = optional(node.attrs, "element_size_um", list)
    if voxel_size is None:
        return None
    axis_order = ("y", "x") if len(voxel_size) == 2 else SPATIAL
    return Statement("element_size_um", axis_order=axis_order, voxel_size=voxel_size, units="um")
