"""The attributes that neuroglancer reads in N5.

::

    "axes": ["x", "y", "z", "c'"]        ' or ^ marks a channel
    "units": ["nm", "nm", "nm", ""]
    "resolution": [4, 4, 40, 1]          the voxel size of the finest level

All lists begin with x, and an array inherits each from the groups above it. Levels have
n5-viewer's `downsamplingFactors`. There is no position.
"""

from napari_volio.arrays.node import Node
from napari_volio.conventions.attributes import c_order, inherited
from napari_volio.conventions.dialects import n5_viewer, paintera
from napari_volio.conventions.statement import Statement
from napari_volio.geometry.axes import parse_axis


def read(node: Node) -> Statement | None:
    """Read the attributes that an N5 array has or inherits.

    Parameters
    ----------
    node
        The array.

    Returns
    -------
    Statement or None
        None outside N5, and for a level of Paintera's.
    """
    if not node.x_first or paintera.is_level(node):
        return None
    voxel_size = None
    units = inherited(node, "units")
    holder = _holder_of_resolution(node)
    if holder is not None:
        if owns_resolution(holder):
            voxel_size = holder.attrs["resolution"]
        if voxel_size is None:
            units = None  # they belong to another tool's voxel size
    return Statement(
        "neuroglancer",
        axes=_axes(node),
        voxel_size=c_order(voxel_size, x_first=True),
        units=c_order(units, x_first=True),
        factors=n5_viewer.downsampling_factors(node),
    )


def owns_resolution(node: Node) -> bool:
    """Tell neuroglancer's `resolution` from daisy's.

    daisy puts it on an array, beside `offset`, and writes neither `axes` nor `units`.

    Parameters
    ----------
    node
        The array or group that has the attribute.

    Returns
    -------
    bool
        Whether it is neuroglancer's.
    """
    if not node.x_first or "offset" in node.attrs or "voxel_size" in node.attrs:
        return False
    if not node.is_array:
        return True
    return bool(inherited(node, "axes") or inherited(node, "units"))


def _holder_of_resolution(node: Node) -> Node | None:
    for holder in node.lineage():
        if "resolution" in holder.attrs:
            return holder
    return None


def _axes(node: Node) -> list[str] | None:
    names = inherited(node, "axes")
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        return None  # another tool's attribute of this name
    return [parse_axis(name.replace("'", "^")) for name in reversed(names)]
