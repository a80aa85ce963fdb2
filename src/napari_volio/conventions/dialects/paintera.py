"""Paintera: a pyramid in `data`, placed by that group, beside tables that are no images."""

from functools import partial

from napari_volio.arrays.node import Node
from napari_volio.conventions.dialects.n5_viewer import factors_of
from napari_volio.conventions.dialects.plain_pyramids import level_at, level_names
from napari_volio.conventions.pyramid import build_volume
from napari_volio.conventions.statement import LEVEL_NAME, Contents, Statement, c_order, inherited


def is_level(node: Node) -> bool:
    group = node.parent
    if group is None or not LEVEL_NAME.fullmatch(node.name):
        return False
    in_dataset = group.name == "data" and group.parent and "painteraData" in group.parent.attrs
    return bool(in_dataset or (group.attrs.get("multiScale") and "resolution" in group.attrs))


def read(node: Node) -> Statement | None:
    kind = inherited(node, "painteraData")
    info = {"is_labels": kind["type"] == "label"} if kind else {}
    if node.attrs.get("isLabelMultiset"):
        info = {"is_labels": True}
    if node.parent is None or not is_level(node):
        return Statement("Paintera", info=info) if info else None
    attrs = node.parent.attrs
    return Statement(
        "Paintera",
        voxel_size=c_order(attrs.get("resolution"), True),
        corner=c_order(attrs.get("offset"), True),
        units=attrs.get("unit"),
        factors=factors_of(node),
        counts_from_corner=True,
        unit_is_implied=True,
        info=info,
    )


def contents(group: Node) -> Contents | None:
    if "painteraData" not in group.attrs or group.is_array:
        return None
    data = group.require("data")
    levels = [partial(level_at, data, name) for name in level_names(data) or [""]]
    return Contents({group.path: partial(build_volume, levels)})
