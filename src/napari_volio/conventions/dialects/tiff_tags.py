"""TIFF's own resolution tags, where no description of OME or ImageJ says more."""

import math

from napari_volio.arrays.headers import TiffHeader
from napari_volio.arrays.node import Node
from napari_volio.conventions.statement import Statement

CENTIMETRE = 3
RESOLUTION_UNITS = {2: "inch", CENTIMETRE: "cm", 4: "mm", 5: "um"}
# What programs write when they know no size: dots per inch of a screen or a printer.
_PLACEHOLDER_DPI = (1, 72, 96, 150, 300)


def pixel_sizes(header: TiffHeader) -> list[float | None]:
    """Height and width from TIFF's tags."""
    sizes = [ratio[1] / ratio[0] if ratio and all(ratio) else None for ratio in header.resolution]
    inches = {2: 1, CENTIMETRE: 1 / 2.54}.get(header.resolution_unit)
    if inches and sizes[-1] and math.isclose(sizes[-1] * inches, 1 / 72, rel_tol=1e-3):
        return [None, None]
    return sizes


def read(node: Node) -> Statement | None:
    header = node.header
    if not isinstance(header, TiffHeader):
        return None
    if header.ome_image is not None or header.imagej is not None:
        return None
    sizes, unit = pixel_sizes(header), RESOLUTION_UNITS.get(header.resolution_unit)
    in_print = unit == "inch" and round(1 / (sizes[-1] or 1), 2) in _PLACEHOLDER_DPI
    if in_print or sizes[-1] in (None, 1):
        return None
    return Statement("TIFF", axis_order=("y", "x"), voxel_size=sizes, units=unit)
