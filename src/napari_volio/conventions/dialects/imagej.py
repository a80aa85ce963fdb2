"""ImageJ and Fiji: the description of a TIFF, and the `element_size_um` of an HDF5 dataset.

Origins are in pixels, and are subtracted. `element_size_um` is z, y and x, whatever the rank.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from napari_volio.arrays.headers import TiffHeader
from napari_volio.arrays.info import Channel
from napari_volio.arrays.node import Node
from napari_volio.conventions.dialects.tiff_tags import CENTIMETRE, RESOLUTION_UNITS, pixel_sizes
from napari_volio.conventions.statement import Statement
from napari_volio.geometry.axes import PHYSICAL, SPATIAL


def read(node: Node) -> Statement | None:
    header = node.header
    if not isinstance(header, TiffHeader) or not header.imagej:
        return None
    stated = header.imagej
    unit = stated.get("unit")
    height, width = pixel_sizes(header)
    if unit == "um" and header.resolution_unit == CENTIMETRE:
        height, width = (size and size * 10_000 for size in (height, width))
    if unit is None and width not in (None, 1):
        unit = RESOLUTION_UNITS.get(header.resolution_unit)
    interval = float(stated.get("finterval", 0)) or None
    sizes = [abs(float(stated.get("spacing", 0))) or None, height, width]
    origins = [float(stated.get(f"{axis}origin", 0)) for axis in SPATIAL]
    return Statement(
        "ImageJ",
        axis_order=PHYSICAL,
        voxel_size=[interval, *sizes],
        centre=[0, *(-at * (size or 1) for at, size in zip(origins, sizes, strict=True))],
        units=[
            stated.get("tunit", "s") if interval else None,
            *(stated.get(f"{axis}unit", unit) for axis in SPATIAL),
        ],
        info={"channels": _channels(stated)},
    )


def _channels(stated: Mapping[str, Any]) -> tuple[Channel, ...]:
    """The last entry of a channel's look-up table is its colour."""
    tables = np.reshape(stated.get("LUTs", ()), (-1, 3, 256)).astype("u1")
    return tuple(Channel.parse(color=bytes(table[:, -1]).hex()) for table in tables)


def read_element_size(node: Node) -> Statement | None:
    size = node.attrs.get("element_size_um")
    if size is None:
        return None
    axis_order = SPATIAL[1:] if len(size) == 2 else SPATIAL
    return Statement("element_size_um", axis_order=axis_order, voxel_size=size, units="um")
