"""Paintera, which keeps a pyramid beside tables that are no images.

::

    cells                   "painteraData": {"type": "label"}, or "raw"
    cells/data              "multiScale": true, "resolution": [4, 4, 40], "offset": [8, 8, 80]
    cells/data/s0           "isLabelMultiset": true, if each voxel holds several labels
    cells/data/s1           "downsamplingFactors": [2, 2, 1]
    cells/unique-labels     a table, as are label-to-block-mapping and others

All lists begin with x. The group `data` places all levels, and Paintera ignores a level's own
`resolution` and `offset`. We read the offset as the corner of voxel 0.
"""

from functools import partial
from typing import Any

from napari_volio.arrays.node import Node
from napari_volio.conventions.attributes import c_order, inherited, level_number, required_value
from napari_volio.conventions.dialects import n5_viewer, plain_pyramids
from napari_volio.conventions.pyramid import build_volume
from napari_volio.conventions.statement import Contents, Statement
from napari_volio.storage.documents import checked


def is_level(node: Node) -> bool:
    """Tell whether an array is a level of a pyramid that Paintera's attributes place.

    Parameters
    ----------
    node
        The array.

    Returns
    -------
    bool
        True also for a `multiScale` group by itself, without `painteraData` above it.
    """
    group = node.parent
    if group is None or level_number(node.name) is None:
        return False
    if group.name == "data" and group.parent is not None and "painteraData" in group.parent.attrs:
        return True
    return bool(group.attrs.get("multiScale")) and "resolution" in group.attrs


def read(node: Node) -> Statement | None:
    """Read where a level lies, and whether it holds labels.

    Parameters
    ----------
    node
        The array.

    Returns
    -------
    Statement or None
        None if it is no part of Paintera's data.

    Raises
    ------
    MetadataError
        If `painteraData` has no type.
    """
    info = _info(node)
    if node.parent is None or not is_level(node):
        return Statement("Paintera", info=info) if info else None
    attrs = node.parent.attrs
    return Statement(
        "Paintera",
        voxel_size=c_order(attrs.get("resolution"), x_first=True),
        corner=c_order(attrs.get("offset"), x_first=True),
        units=attrs.get("unit"),
        factors=n5_viewer.downsampling_factors(node),
        counts_from_corner=True,
        unit_is_implied=True,
        info=info,
    )


def _info(node: Node) -> dict[str, Any]:
    if node.attrs.get("isLabelMultiset"):
        return {"is_labels": True}
    stated = inherited(node, "painteraData")
    if not stated:
        return {}
    dataset = checked(stated, dict, "The value of 'painteraData'")
    return {"is_labels": required_value(dataset, "type") == "label"}


def contents(group: Node) -> Contents | None:
    """Find the one volume of a Paintera dataset, and pass over its tables.

    Parameters
    ----------
    group
        Any node.

    Returns
    -------
    Contents or None
        None unless it is a group with `painteraData`.

    Raises
    ------
    MetadataError
        If `data` is missing.
    """
    if group.is_array or "painteraData" not in group.attrs:
        return None
    group.expect(["data/s0"])
    data = group.require("data")
    paths = [f"data/{name}" for name in plain_pyramids.level_names(data)]
    if not paths:
        paths = ["data"]  # a single array
    levels = [partial(plain_pyramids.level_at, group, path) for path in paths]
    return Contents({group.path: partial(build_volume, levels)})
