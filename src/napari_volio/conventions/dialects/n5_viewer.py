"""n5-viewer, which shows N5 pyramids in Fiji.

Each of the levels `s0`, `s1` and so on has::

    "pixelResolution": {"dimensions": [4, 4, 40], "unit": "nm"}
    "downsamplingFactors": [2, 2, 1]

All lists begin with x. `pixelResolution` is the voxel size of the finest level, even on a coarser
one, and may be a bare list without a unit. There is no position.

Older files put `pixelResolution` on a group above the levels, with the factors of all of them::

    "scales": [[1, 1, 1], [2, 2, 1]]
"""

from collections.abc import Sequence
from typing import Any

from napari_volio.arrays.node import Node
from napari_volio.conventions.attributes import c_order, inherited, level_number, required_value
from napari_volio.conventions.statement import Statement
from napari_volio.geometry.axes import SPATIAL
from napari_volio.geometry.placement import Placement
from napari_volio.geometry.units import unit_ratio, unit_symbol
from napari_volio.storage.documents import checked

_MOST_HALVINGS = 40  # no axis is longer than 2**40


def read(node: Node) -> Statement | None:
    """Read the `pixelResolution` of an array, or of a group above it.

    Parameters
    ----------
    node
        The array.

    Returns
    -------
    Statement or None
        None if there is none.

    Raises
    ------
    MetadataError
        If it holds no voxel size.
    """
    resolution = inherited(node, "pixelResolution")
    if resolution is None:
        return None
    if isinstance(resolution, dict):
        voxel_size = required_value(resolution, "dimensions")
        unit = resolution.get("unit")
    else:
        voxel_size = resolution
        unit = None
    factors = downsampling_factors(node)
    if factors is None:
        factors = _factors_from_name(node, voxel_size)
    return Statement(
        "n5-viewer", voxel_size=c_order(voxel_size, x_first=True), units=unit, factors=factors
    )


def downsampling_factors(node: Node) -> object:
    """Find how much coarser a level is than the finest. neuroglancer and Paintera do the same.

    Parameters
    ----------
    node
        The array. A group's list of all levels' factors wins over the array's own.

    Returns
    -------
    object
        The factors, unchecked but with x last. None if none are stated.
    """
    number = level_number(node.name)
    if number is not None and node.parent is not None:
        rows = inherited(node.parent, "downsamplingFactors") or inherited(node.parent, "scales")
        if isinstance(rows, list) and number < len(rows) and isinstance(rows[0], list):
            return c_order(rows[number], x_first=True)
    return c_order(node.attrs.get("downsamplingFactors"), x_first=True)


def _factors_from_name(node: Node, voxel_size: object) -> list[int] | None:
    """Assume, as n5-viewer does, that `sN` has been halved N times in x, y and z.

    Where there is an `s0`, comparing the shapes of the levels is the better guess.
    """
    number = level_number(node.name)
    if number is None or node.parent is None or node.parent.get("s0") is not None:
        return None
    dims = len(checked(voxel_size, list, "The voxel size"))
    spatial_dims = min(dims, len(SPATIAL))
    factor = 2 ** min(number, _MOST_HALVINGS)
    return [1] * (dims - spatial_dims) + [factor] * spatial_dims


def write(axes: Sequence[str], first: Placement, level: Placement) -> dict[str, Any]:
    """Make the attributes of one level.

    Parameters
    ----------
    axes
        All of its axes, in stored order.
    first
        Where the finest level lies.
    level
        Where this level lies.

    Returns
    -------
    dict
        n5-viewer has one unit for all axes, so lengths are converted to that of x.
    """
    unit = first.units[-1]
    voxel_size = first.voxel_size * [unit_ratio(own_unit, unit) for own_unit in first.units]
    factors = level.voxel_size / first.voxel_size
    return {
        "pixelResolution": {
            "dimensions": first.along(axes, voxel_size, 1)[::-1],
            "unit": unit_symbol(unit) or "pixel",
        },
        "downsamplingFactors": first.along(axes, factors, 1)[::-1],
    }
