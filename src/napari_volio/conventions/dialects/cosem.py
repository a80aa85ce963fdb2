"""COSEM's `transform`: in C order even inside N5, unless marked otherwise."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from napari_volio.arrays.node import Node
from napari_volio.conventions.pyramid import Level, build_volume
from napari_volio.conventions.statement import Contents, Statement, c_order
from napari_volio.geometry.axes import is_channel, parse_axis
from napari_volio.geometry.placement import Placement
from napari_volio.geometry.units import unit_symbol


def read(node: Node) -> Statement | None:
    transform = node.attrs.get("transform")
    return parse(transform, node) if isinstance(transform, dict) and "scale" in transform else None


def parse(transform: dict[str, Any], node: Node) -> Statement:
    axes = [parse_axis(name) for name in transform.get("axes") or ()]
    # Unmarked lists that start with x in N5 follow `dimensions`.
    unmarked = "F" if node.x_first and axes[:2] == ["x", "y"] else "C"
    x_first = transform.get("ordering", transform.get("order", unmarked)) == "F"
    return Statement(
        "COSEM",
        axes=c_order(axes, x_first),
        voxel_size=c_order(transform["scale"], x_first),
        centre=c_order(transform.get("translate"), x_first),
        units=c_order(transform.get("units"), x_first),
    )


def write(axes: Sequence[str], placement: Placement) -> dict[str, Any]:
    return {
        "ordering": "C",
        "axes": [axis[:-1] if is_channel(axis) else axis for axis in axes],
        "scale": placement.along(axes, placement.voxel_size, 1),
        "translate": placement.along(axes, placement.translation, 0),
        "units": list(map(unit_symbol, placement.along(axes, placement.units, None))),
    }


def contents(group: Node) -> Contents | None:
    """COSEM uses OME-Zarr's key, with a `transform` for each level."""
    multiscales = group.attrs.get("multiscales")
    if not multiscales or "transform" not in multiscales[0]["datasets"][0]:
        return None
    entries = multiscales[0]["datasets"]
    levels = [partial(_level, group, entry["path"], entry.get("transform")) for entry in entries]
    level_names = {str(entry["path"]).strip("/").partition("/")[0] for entry in entries}
    unsearched_children = [name for name in group.names() if name not in level_names]
    return Contents({group.path: partial(build_volume, levels)}, unsearched_children)


def _level(group: Node, path: str, transform: dict[str, Any] | None) -> Level:
    node = group.require(path)
    return Level(node, parse(transform, node) if transform else None)
