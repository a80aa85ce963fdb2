"""daisy, and funlib.persistence, which took over its datasets.

daisy writes two attributes on an array, and no unit::

    "resolution": [40, 4, 4]       the voxel size
    "offset": [400, 80, 80]        the corner of voxel 0, in world units

They describe the last axes, and any axes before those are channels. In N5 they begin with x.

funlib.persistence has another name for the voxel size, and describes the axes. Its lists end with
x in every format::

    "voxel_size": [40, 4, 4]
    "offset": [400, 80, 80]
    "units": ["nm", "nm", "nm"]
    "axis_names": ["c^", "z", "y", "x"]        ^ marks a channel
    "types": ["channel", "space", "space", "space"]
"""

from collections.abc import Mapping
from typing import Any

from napari_volio.arrays.node import Node
from napari_volio.conventions.attributes import axis_list, c_order, level_number
from napari_volio.conventions.dialects import neuroglancer, paintera
from napari_volio.conventions.statement import Statement
from napari_volio.geometry.axes import is_channel, parse_axis
from napari_volio.geometry.placement import Placement
from napari_volio.geometry.units import unit_symbol

_KEYS = ("resolution", "voxel_size", "offset", "axis_names")


def read(node: Node) -> Statement | None:
    """Read the attributes of daisy or funlib.persistence.

    Parameters
    ----------
    node
        The array. A level such as `s0` that has none of the attributes takes its group's.

    Returns
    -------
    Statement or None
        None if there are none, or if they are neuroglancer's or Paintera's of the same names.

    Raises
    ------
    MetadataError
        If the names or types of the axes are not a list.
    """
    holder = _holder_of_attributes(node)
    if holder is None or neuroglancer.owns_resolution(holder) or paintera.is_level(node):
        return None
    attrs = holder.attrs
    is_daisy = "resolution" in attrs
    # Only the names of the axes show that it was funlib.persistence which wrote to N5.
    x_first = node.x_first and (is_daisy or not attrs.get("axis_names"))
    voxel_size = attrs["resolution"] if is_daisy else attrs.get("voxel_size")
    return Statement(
        "daisy" if is_daisy else "funlib",
        axes=_axes(attrs),
        voxel_size=c_order(voxel_size, x_first),
        corner=c_order(attrs.get("offset"), x_first),
        units=c_order(attrs.get("units", attrs.get("unit")), x_first),
        counts_from_corner=True,
        unit_is_implied=True,
    )


def _holder_of_attributes(node: Node) -> Node | None:
    candidates = [node]
    if node.parent is not None and level_number(node.name) is not None:
        candidates.append(node.parent)
    for candidate in candidates:
        if any(key in candidate.attrs for key in _KEYS):
            return candidate
    return None


def _axes(attrs: Mapping[str, Any]) -> list[str]:
    names = axis_list(attrs, "axis_names")
    if not names:
        return []
    types = axis_list(attrs, "types") or [None] * len(names)
    return [parse_axis(name, type_) for name, type_ in zip(names, types, strict=False)]


def write(axes: tuple[str, ...], placement: Placement, x_first: bool) -> dict[str, Any]:
    """Make attributes that both daisy and funlib.persistence read.

    Parameters
    ----------
    axes
        All of the array's axes, in stored order.
    placement
        Where it lies.
    x_first
        Whether the format is N5. There the lists begin with x, and the axes are not named.

    Returns
    -------
    dict
        The attributes of the array.
    """
    attrs: dict[str, Any] = {
        "resolution": c_order(list(placement.voxel_size), x_first),
        "voxel_size": c_order(list(placement.voxel_size), x_first),
        "offset": c_order(list(placement.offset), x_first),
    }
    if any(placement.units):
        attrs["units"] = c_order([unit_symbol(unit) for unit in placement.units], x_first)
    if not x_first:
        attrs["axis_names"] = list(axes)
        attrs["types"] = [_type_of(axis) for axis in axes]
    return attrs


def _type_of(axis: str) -> str:
    if is_channel(axis):
        return "channel"
    if axis == "t":
        return "time"
    return "space"
