"""ilastik, which names the axes of the datasets that it exports.

Both attributes are JSON text::

    "axistags": {"axes": [{"key": "z", "resolution": 2.0}, ..., {"key": "c", "resolution": 0}]}
    "axis_units": {"z": "um", "y": "um", "x": "um"}

The axes are in the array's own order, which can be any: x may come before y, and the channel is
usually last. A resolution of 0 means that none was set. Only newer versions write `axis_units`.
There is no position.
"""

from napari_volio.arrays.node import Node
from napari_volio.conventions.attributes import json_object, required_value
from napari_volio.conventions.statement import Statement
from napari_volio.geometry.axes import parse_axis
from napari_volio.storage.documents import checked, required


def read(node: Node) -> Statement | None:
    """Read the axes, voxel size and units that ilastik gave an array.

    Parameters
    ----------
    node
        The array.

    Returns
    -------
    Statement or None
        None if it has no `axistags`.

    Raises
    ------
    MetadataError
        If the attributes are malformed.
    """
    if "axistags" not in node.attrs:
        return None
    axistags = json_object(node.attrs["axistags"], "The value of 'axistags'")
    units = json_object(node.attrs.get("axis_units") or {}, "The value of 'axis_units'")
    tags = [checked(tag, dict, "An axis") for tag in required(axistags, "axes", list)]
    keys = [str(required_value(tag, "key")) for tag in tags]
    return Statement(
        "ilastik",
        axes=[parse_axis(key) for key in keys],
        voxel_size=[tag.get("resolution") or None for tag in tags],
        units=[units.get(key) for key in keys],
    )
