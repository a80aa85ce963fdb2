"""ilastik's `axistags`, where a resolution of 0 means unset."""

from napari_volio.arrays.node import Node
from napari_volio.conventions.statement import Statement, document
from napari_volio.geometry.axes import parse_axis


def read(node: Node) -> Statement | None:
    if "axistags" not in node.attrs:
        return None
    tags = document(node.attrs["axistags"])["axes"]
    units = document(node.attrs.get("axis_units") or {})
    return Statement(
        "ilastik",
        axes=[parse_axis(tag["key"]) for tag in tags],
        voxel_size=[tag.get("resolution") or None for tag in tags],
        units=[units.get(tag["key"]) for tag in tags],
    )
