"""TIFF's own resolution tags, for a file that has no description by OME or ImageJ.

::

    XResolution       (10000, 13)      pixels per unit, as numerator and denominator
    YResolution       (10000, 13)
    ResolutionUnit    3                1 is none, 2 inch, 3 cm; tifffile adds 4 mm and 5 µm

Most programs fill these tags even if they know no size, so the usual placeholders are ignored.
"""

import math

import numpy as np

from napari_volio.arrays.headers import TiffHeader
from napari_volio.arrays.node import Node
from napari_volio.conventions.statement import Statement
from napari_volio.errors import MetadataError

_INCH = 2
CENTIMETRE = 3
RESOLUTION_UNITS = {_INCH: "inch", CENTIMETRE: "cm", 4: "mm", 5: "um"}
_INCHES_PER_UNIT = {_INCH: 1, CENTIMETRE: 1 / 2.54}

# What programs write when they know no size: dots per inch of a screen or a printer.
_SCREEN_DPI = 72
_PLACEHOLDER_DPI = (1, _SCREEN_DPI, 96, 150, 300)


def read(node: Node) -> Statement | None:
    """Read the pixel size of a plain TIFF.

    Parameters
    ----------
    node
        The array.

    Returns
    -------
    Statement or None
        None for any other file, and if the tags are missing or hold a placeholder.

    Raises
    ------
    MetadataError
        If a tag is no fraction.
    """
    header = node.header
    if not isinstance(header, TiffHeader):
        return None
    if header.ome_image is not None or header.imagej is not None:
        return None
    height, width = pixel_sizes(header)
    if width is None or width == 1:
        return None
    if header.resolution_unit == _INCH and width and round(1 / width, 2) in _PLACEHOLDER_DPI:
        return None
    unit = RESOLUTION_UNITS.get(header.resolution_unit)
    return Statement("TIFF", axis_order=("y", "x"), voxel_size=[height, width], units=unit)


def pixel_sizes(header: TiffHeader) -> tuple[float | None, float | None]:
    """Work out the size of a pixel from the resolution tags.

    Parameters
    ----------
    header
        That of a TIFF series.

    Returns
    -------
    height, width : float or None
        In the unit of the tags. None if a tag is missing or 0, or if it says 72 dots per inch,
        which ImageJ also takes to mean uncalibrated.

    Raises
    ------
    MetadataError
        If a tag is no fraction.
    """
    height, width = (_reciprocal(resolution) for resolution in header.resolution)
    inches_per_unit = _INCHES_PER_UNIT.get(header.resolution_unit)
    if width and inches_per_unit:
        width_in_inches = width * inches_per_unit
        if math.isclose(width_in_inches, 1 / _SCREEN_DPI, rel_tol=1e-3):
            return None, None
    return height, width


def _reciprocal(resolution: tuple[int, int] | None) -> float | None:
    if resolution is None:
        return None
    parts: list[float] = np.ravel(resolution).tolist()  # a malformed tag has any count of values
    if not parts or not all(parts):
        return None
    if len(parts) < 2:
        raise MetadataError(f"A resolution tag is {resolution!r:.80}, not a fraction")
    pixels, units = parts[:2]
    return units / pixels
