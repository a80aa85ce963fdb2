"""What a format's own header says of an array, as a statement like any convention's."""

from napari_volio.arrays.node import Node
from napari_volio.conventions.statement import Statement
from napari_volio.geometry.axes import PHYSICAL, parse_axis


def read(node: Node) -> Statement:
    """Restate an array's header, such as that of a KLB file.

    Parameters
    ----------
    node
        The array.

    Returns
    -------
    Statement
        It places nothing if the header holds no voxel size and no position.
    """
    header = node.header
    name = header.name or node.format
    axes = [parse_axis(axis) for axis in header.axes or ()]
    info = {"rgb": header.is_rgb, "members": header.members}
    placed = [axis for axis in PHYSICAL if axis in header.voxel_size or axis in header.translation]
    if not placed:
        return Statement(name, axes=axes, info=info)
    return Statement(
        name,
        axes=axes,
        axis_order=placed,
        voxel_size=[header.voxel_size.get(axis) for axis in placed],
        centre=[header.translation.get(axis) for axis in placed],
        units=[header.units.get(axis) for axis in placed],
        info=info,
    )
