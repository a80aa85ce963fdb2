"""What a format itself says about an array, apart from the attributes that users and tools set.

A format puts one of these on each node, and conventions read it. So the two need not know each
other, and no attribute can be mistaken for a fact of the format.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from xml.etree.ElementTree import Element


@dataclass(frozen=True, kw_only=True)
class Header:
    """The facts that any format may state about an array. All of them are optional.

    A format fills in what its own header holds, and passes this to the array's `Node`. The array is
    then placed by it, unless an attribute that takes precedence says otherwise. Leave out what the
    file does not state, rather than giving a default.

    Subclass this only for facts that a convention has to interpret, as `TiffHeader` does.

    Attributes
    ----------
    name
        The name under which users are told where the array's position came from. By default it is
        the name of the node's format.
    axes
        A name for each stored axis, the slowest first, out of "t", "c", "z", "y" and "x".
    voxel_size
        The distance from one voxel to the next, by the name of the axis.
    translation
        The centre of voxel 0, by the name of the axis.
    units
        Such as "nm" or "s", by the name of the axis.
    is_rgb
        Whether the last channel axis holds red, green, blue and perhaps alpha.
    members
        For an archive, the name of the file that each plane came from.

    Examples
    --------
    A stack with planes 2 µm apart, and pixels of 0.5 µm:

    >>> header = Header(
    ...     axes=("z", "y", "x"),
    ...     voxel_size={"z": 2, "y": 0.5, "x": 0.5},
    ...     units=dict.fromkeys("zyx", "um"),
    ... )
    """

    name: str = ""
    axes: tuple[str, ...] | None = None
    voxel_size: Mapping[str, float] = field(default_factory=dict)
    translation: Mapping[str, float] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)
    is_rgb: bool = False
    members: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class TiffHeader(Header):
    """The tags and descriptions of a TIFF series. Conventions decide what they mean.

    Attributes
    ----------
    resolution
        The tags YResolution and XResolution: pixels per unit as numerator and denominator, or None.
    resolution_unit
        The code in the tag ResolutionUnit.
    ome_image
        The series' Image element of the OME-XML, if there is one.
    imagej
        ImageJ's description and metadata, as tifffile parses them, if there are any.
    """

    resolution: tuple[tuple[int, int] | None, ...]
    resolution_unit: int
    ome_image: Element | None = None
    imagej: Mapping[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class SpimDataHeader(Header):
    """The header of the root of an HDF5 or N5 container that BigDataViewer's XML describes.

    Attributes
    ----------
    document
        The SpimData element of that XML.
    """

    document: Element
