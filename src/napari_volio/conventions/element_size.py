"""Fiji's `element_size_um`: z, y and x, whatever the array's rank."""

from napari_volio.arrays.tree import Node
from napari_volio.conventions.statement import Statement
from napari_volio.geometry.axes import SPATIAL


def read(node: Node) -> Statement | None:
    size = node.attrs.get("element_size_um")
    if size is None:
        return None
    over = SPATIAL[1:] if len(size) == 2 else SPATIAL
    return Statement("element_size_um", over=over, voxel_size=size, units="um")
