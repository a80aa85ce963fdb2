"""OME-Zarr 0.1 to 0.6: images, their labels, and bioformats2raw's series."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from napari_volio.arrays.info import Channel
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.node import Node
from napari_volio.conventions.alignment import placed_axes
from napari_volio.conventions.dialects.ome_zarr.transforms import Chain
from napari_volio.conventions.pyramid import Level, build_volume
from napari_volio.conventions.statement import Contents, Statement, c_order
from napari_volio.geometry.axes import parse_axis
from napari_volio.geometry.placement import as_matrix

_NO_IMAGES = ("OME", "tables", "coordinateTransformations")
_MOST_UNLISTED_SERIES = 1000


def metadata(node: Node) -> dict[str, Any]:
    """From 0.5 on it is under `ome`, though some writers leave parts outside."""
    return {**node.attrs, **(node.attrs.get("ome") or {})}


def contents(node: Node) -> Contents | None:
    stated = metadata(node)
    others = [name for name in node.names() if name not in _NO_IMAGES]
    if stated.get("multiscales") and not node.is_array:
        taken = {str(entry["path"]).split("/")[0] for entry in stated["multiscales"][0]["datasets"]}
        unsearched_children = [name for name in others or ["labels"] if name not in taken]
        return Contents({node.path: partial(image, node)}, unsearched_children)
    if node.name == "labels" and isinstance(stated.get("labels"), list):
        return Contents({}, list(dict.fromkeys([*map(str, stated["labels"]), *others])))
    if "bioformats2raw.layout" in stated:
        return Contents({}, others or _unlisted_series(node))
    if "well" in stated:
        return Contents({}, [str(entry["path"]) for entry in stated["well"]["images"]])
    if "scene" in stated:
        ends = [entry.get(end) for entry in _scene(node) for end in ("input", "output")]
        paths = [end["path"] for end in ends if isinstance(end, dict) and end.get("path")]
        return Contents({}, others or list(dict.fromkeys(paths)))
    return None


def _unlisted_series(root: Node) -> list[str]:
    group = root.get("OME")
    series = [str(path) for path in metadata(group).get("series", ())] if group else []
    if not series:
        while len(series) < _MOST_UNLISTED_SERIES:
            candidate = root.get(str(len(series)))
            if candidate is None or "multiscales" not in metadata(candidate):
                break
            series.append(candidate.name)
    return series


def _scene(node: Node | None) -> list[dict[str, Any]]:
    scene = metadata(node).get("scene") if node else None
    return list(scene.get("coordinateTransformations", ())) if scene else []


def image(group: Node) -> Multiscale:
    stated = metadata(group)
    multiscale = stated["multiscales"][0]
    info = _info(stated, group)
    return build_volume(
        partial(_level, group, multiscale, entry, info) for entry in multiscale["datasets"]
    )


def _axes(multiscale: dict[str, Any], entry: dict[str, Any], ndim: int) -> list[dict[str, Any]]:
    axes = multiscale.get("axes")
    if systems := multiscale.get("coordinateSystems"):
        output = _system((entry.get("coordinateTransformations") or [{}])[-1].get("output"))
        axes = next((item for item in systems if item["name"] == output), systems[0])["axes"]
    if axes is None:
        axes = "tczyx" if ndim == 5 else ()
    return [{"name": axis} if isinstance(axis, str) else axis for axis in axes]


def _system(end: Any) -> Any:
    return end.get("name") if isinstance(end, dict) else end


def _level(
    group: Node, multiscale: dict[str, Any], entry: dict[str, Any], info: dict[str, Any]
) -> Level:
    node = group.require(str(entry["path"]))
    stated_axes = _axes(multiscale, entry, node.source.ndim)
    axes = [parse_axis(axis["name"], axis.get("type")) for axis in stated_axes]
    own = entry.get("coordinateTransformations") or []
    chain = Chain(group.location)
    chain.extend(own)
    states_position = chain.translation is not None or entry is multiscale["datasets"][0]
    system = _system(own[-1].get("output")) if own else None
    for transform in multiscale.get("coordinateTransformations") or ():
        if _system(transform.get("input")) in (None, system):
            chain.extend([transform])
            system = _system(transform.get("output")) or system
    for transform in _scene(group.parent):
        if (
            isinstance(transform.get("input"), dict)
            and transform["input"].get("path") == group.name
        ):
            chain.extend([transform])
            break
    affine = None
    if chain.affine is not None:
        kept = [*(axes.index(axis) for axis in placed_axes(axes)), len(axes)]
        affine = as_matrix(chain.affine[np.ix_(kept, kept)])
    x_first = node.x_first and axes[:1] == ["x"]
    statement = Statement(
        "OME-Zarr",
        axes=c_order(axes, x_first),
        voxel_size=c_order(chain.scale, x_first),
        centre=c_order(chain.translation, x_first) if states_position else None,
        units=c_order([axis.get("unit") for axis in stated_axes], x_first) or None,
        affine=affine,
        info=info,
    )
    return Level(node, statement)


def _info(stated: dict[str, Any], group: Node) -> dict[str, Any]:
    info: dict[str, Any] = {}
    if channels := (stated.get("omero") or {}).get("channels"):
        info = {"channels": tuple(map(_channel, channels)), "is_labels": False}
    if "image-label" in stated or (group.parent and "labels" in metadata(group.parent)):
        label = stated.get("image-label") or {}
        colors, rows = label.get("colors") or (), label.get("properties") or ()
        info["is_labels"] = True
        info["label_colors"] = {
            int(item["label-value"]): tuple(map(int, item["rgba"]))
            for item in colors
            if len(item.get("rgba") or ()) == 4
        }
        info["label_properties"] = {
            int(row["label-value"]): {key: row[key] for key in row if key != "label-value"}
            for row in rows
        }
    return info


def _channel(stated: dict[str, Any]) -> Channel:
    window = stated.get("window") or {}
    limits = (window.get("start"), window.get("end"))
    return Channel.parse(stated.get("label"), stated.get("color"), limits)
