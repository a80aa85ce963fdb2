"""COSEM, and CellMap after it, which give each array a `transform`.

::

    "transform": {
        "axes": ["z", "y", "x"],
        "scale": [5.24, 4, 4],         the voxel size of this very level
        "translate": [0, 0, 0],        the centre of voxel 0
        "units": ["nm", "nm", "nm"]
    }

These lists end with x even inside N5, unless `ordering` is "F". Some writers call that key `order`.

The group of a pyramid may list its levels. The key is the same as OME-Zarr's, but the content is
not::

    "multiscales": [{"datasets": [{"path": "s0", "transform": {...}}, ...]}]
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from napari_volio.arrays.node import Node
from napari_volio.conventions.attributes import (
    axis_list,
    c_order,
    object_or_empty,
    required_value,
)
from napari_volio.conventions.pyramid import Level, build_volume
from napari_volio.conventions.statement import Contents, Statement
from napari_volio.geometry.axes import parse_axis
from napari_volio.geometry.placement import Placement
from napari_volio.geometry.units import unit_symbol
from napari_volio.storage.documents import list_of


def read(node: Node) -> Statement | None:
    """Read an array's own `transform`.

    Parameters
    ----------
    node
        The array.

    Returns
    -------
    Statement or None
        None unless it has a `transform` with a `scale`. Other tools use that name too.

    Raises
    ------
    MetadataError
        If the axes are not a list.
    """
    transform = node.attrs.get("transform")
    if not isinstance(transform, dict) or "scale" not in transform:
        return None
    return _statement(transform, node)


def _statement(transform: Mapping[str, Any], node: Node) -> Statement:
    axes = [parse_axis(name) for name in axis_list(transform, "axes")]
    if "ordering" in transform:
        x_first = transform["ordering"] == "F"
    elif "order" in transform:
        x_first = transform["order"] == "F"
    else:
        # In N5, unmarked lists that begin with x follow the order of `dimensions`.
        x_first = node.x_first and axes[:2] == ["x", "y"]
    return Statement(
        "COSEM",
        axes=c_order(axes, x_first),
        voxel_size=c_order(required_value(transform, "scale"), x_first),
        centre=c_order(transform.get("translate"), x_first),
        units=c_order(transform.get("units"), x_first),
    )


def contents(group: Node) -> Contents | None:
    """Find the pyramid that a group lists.

    Parameters
    ----------
    group
        Any node.

    Returns
    -------
    Contents or None
        None unless it has `multiscales` whose first level has a `transform`.

    Raises
    ------
    MetadataError
        If a level has no path.
    """
    match group.attrs.get("multiscales"):
        case [{"datasets": [{"transform": _}, *_]} as multiscale, *_]:
            datasets = list_of(multiscale, "datasets", dict)
        case _:
            return None  # it may be OME-Zarr's
    paths = [str(required_value(dataset, "path")) for dataset in datasets]
    group.expect(paths)
    levels = []
    level_folders = set()
    for path, dataset in zip(paths, datasets, strict=True):
        levels.append(partial(_level, group, path, dataset))
        level_folders.add(path.strip("/").partition("/")[0])
    unsearched_children = [name for name in group.names() if name not in level_folders]
    return Contents({group.path: partial(build_volume, levels)}, unsearched_children)


def _level(group: Node, path: str, dataset: Mapping[str, Any]) -> Level:
    node = group.require(path)
    transform = object_or_empty(dataset, "transform")
    if not transform:
        return Level(node)
    return Level(node, _statement(transform, node))


def write(axes: Sequence[str], placement: Placement) -> dict[str, Any]:
    """Make the `transform` of an array.

    Parameters
    ----------
    axes
        All of its axes, in stored order.
    placement
        Where it lies.

    Returns
    -------
    dict
        Its lists cover the channel axes too.
    """
    return {
        "ordering": "C",
        "axes": [axis.removesuffix("^") for axis in axes],
        "scale": placement.along(axes, placement.voxel_size, 1),
        "translate": placement.along(axes, placement.translation, 0),
        "units": [unit_symbol(unit) for unit in placement.along(axes, placement.units, None)],
    }
