"""n5-viewer: `pixelResolution` is level 0's on every level, and all lists start with x."""

from collections.abc import Sequence
from typing import Any

from napari_volio.arrays.node import Node
from napari_volio.conventions.statement import LEVEL_NAME, Statement, c_order, inherited
from napari_volio.geometry.placement import Placement
from napari_volio.geometry.units import unit_ratio, unit_symbol


def factors_of(node: Node) -> Any:
    """As the level's group lists them, or else the level itself."""
    level = LEVEL_NAME.fullmatch(node.name)
    if level and node.parent:
        rows = inherited(node.parent, "downsamplingFactors") or inherited(node.parent, "scales")
        if isinstance(rows, list) and int(level[1]) < len(rows) and isinstance(rows[0], list):
            return c_order(rows[int(level[1])], True)
    return c_order(node.attrs.get("downsamplingFactors"), True)


def read(node: Node) -> Statement | None:
    size, unit, factors = inherited(node, "pixelResolution"), None, factors_of(node)
    if size is None:
        return None
    if isinstance(size, dict):
        size, unit = size["dimensions"], size.get("unit")
    level = LEVEL_NAME.fullmatch(node.name)
    if factors is None and level and node.parent and node.parent.get("s0") is None:
        factors = [2 ** min(int(level[1]), 40) if axis < 3 else 1 for axis in range(len(size))][
            ::-1
        ]
    return Statement("n5-viewer", voxel_size=c_order(size, True), units=unit, factors=factors)


def write(axes: Sequence[str], first: Placement, level: Placement) -> dict[str, Any]:
    unit = first.units[-1]
    size = first.voxel_size * [unit_ratio(own, unit) for own in first.units]
    return {
        "pixelResolution": {
            "dimensions": first.along(axes, size, 1)[::-1],
            "unit": unit_symbol(unit) or "pixel",
        },
        "downsamplingFactors": first.along(axes, level.voxel_size / first.voxel_size, 1)[::-1],
    }
