"""neuroglancer's N5 attributes: `axes`, `units` and `resolution`, x first and inherited."""

from napari_volio.arrays.node import Node
from napari_volio.conventions.dialects import paintera
from napari_volio.conventions.dialects.n5_viewer import factors_of
from napari_volio.conventions.statement import Statement, c_order, inherited
from napari_volio.geometry.axes import parse_axis


def claims(node: Node) -> bool:
    """daisy writes `resolution` too, but on the array, beside `offset` and without these."""
    attrs = node.attrs
    if not node.x_first or {"offset", "voxel_size"} & attrs.keys():
        return False
    return not node.is_array or any(inherited(node, key) for key in ("axes", "units"))


def read(node: Node) -> Statement | None:
    if not node.x_first or paintera.is_level(node):
        return None
    holder = next((item for item in node.lineage() if "resolution" in item.attrs), None)
    size = holder.attrs["resolution"] if holder and claims(holder) else None
    axes, units = inherited(node, "axes"), inherited(node, "units")
    if holder and size is None:
        units = None
    named = isinstance(axes, list) and all(isinstance(name, str) for name in axes)
    return Statement(
        "neuroglancer",
        axes=[parse_axis(name.replace("'", "^")) for name in axes[::-1]] if named else None,
        voxel_size=c_order(size, True),
        units=c_order(units, True),
        factors=factors_of(node),
    )
