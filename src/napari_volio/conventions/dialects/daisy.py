"""daisy's `resolution` and `offset`, and funlib.persistence's `voxel_size` and axis names."""

from typing import Any

from napari_volio.arrays.node import Node
from napari_volio.conventions.dialects import neuroglancer, paintera
from napari_volio.conventions.statement import LEVEL_NAME, Statement, c_order
from napari_volio.geometry.axes import is_channel, parse_axis
from napari_volio.geometry.placement import Placement
from napari_volio.geometry.units import unit_symbol

_KEYS = {"resolution", "voxel_size", "offset", "axis_names"}


def read(node: Node) -> Statement | None:
    holder = node
    if not _KEYS & node.attrs.keys() and node.parent and LEVEL_NAME.fullmatch(node.name):
        holder = node.parent
    attrs = holder.attrs
    if not _KEYS & attrs.keys() or neuroglancer.claims(holder) or paintera.is_level(node):
        return None
    names = attrs.get("axis_names")
    x_first = node.x_first and (not names or "resolution" in attrs)
    axes = names and map(parse_axis, names, attrs.get("types") or [None] * len(names))
    return Statement(
        "daisy" if "resolution" in attrs else "funlib",
        axes=list(axes or ()),
        voxel_size=c_order(attrs.get("resolution", attrs.get("voxel_size")), x_first),
        corner=c_order(attrs.get("offset"), x_first),
        units=c_order(attrs.get("units", attrs.get("unit")), x_first),
        counts_from_corner=True,
        unit_is_implied=True,
    )


def write(axes: tuple[str, ...], placement: Placement, x_first: bool) -> dict[str, Any]:
    attrs: dict[str, Any] = {
        "resolution": c_order(list(placement.voxel_size), x_first),
        "voxel_size": c_order(list(placement.voxel_size), x_first),
        "offset": c_order(list(placement.offset), x_first),
    }
    if any(placement.units):
        attrs["units"] = c_order([unit_symbol(unit) for unit in placement.units], x_first)
    if not x_first:
        attrs["axis_names"] = list(axes)
        attrs["types"] = [_type(axis) for axis in axes]
    return attrs


def _type(axis: str) -> str:
    return "channel" if is_channel(axis) else "time" if axis == "t" else "space"
