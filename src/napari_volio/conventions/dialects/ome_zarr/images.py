"""OME-Zarr images, and the groups that lead to them.

An image is a group that lists its levels, from the finest to the coarsest. In version 0.4::

    "multiscales": [{
        "axes": [{"name": "z", "type": "space", "unit": "micrometer"}, ...],
        "datasets": [{"path": "0", "coordinateTransformations": [...]}, ...],
        "coordinateTransformations": [...]          for all levels, after their own
    }]
    "omero": {"channels": [{"label": "DAPI", "color": "0000FF", "window": {"start": 0, "end": 9}}]}
    "image-label": {"colors": [{"label-value": 5, "rgba": [255, 0, 0, 255]}], "properties": [...]}

Up to 0.2 the axes are always t, c, z, y and x, and in 0.3 they are bare names. From 0.5 on, all of
this is inside the attribute `ome`. In 0.6, `coordinateSystems` has several named lists of axes, and
each transformation leads from an `input` system to an `output` system.

Four kinds of group only lead to images::

    "labels": ["cells"]                             an image's segmentations
    "well": {"images": [{"path": "0"}]}             the fields of view of a plate's well
    "bioformats2raw.layout": 3                      the series 0, 1 and so on of a converted file
    "scene": {"coordinateTransformations": [...]}   images that are placed together, from 0.6 on
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from napari_volio.arrays.info import Channel
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.node import Node
from napari_volio.conventions.attributes import (
    axis_list,
    c_order,
    object_or_empty,
    objects_or_empty,
    parse_number,
    required_value,
)
from napari_volio.conventions.dialects.ome_zarr.transforms import Chain
from napari_volio.conventions.pyramid import Level, build_volume
from napari_volio.conventions.statement import Contents, Statement
from napari_volio.errors import MetadataError, reading_from
from napari_volio.geometry.axes import parse_axis
from napari_volio.storage.documents import checked, required

_Json = Mapping[str, Any]

_PART = "its OME-Zarr metadata"
_GROUPS_WITHOUT_IMAGES = ("OME", "tables", "coordinateTransformations")
_MOST_UNLISTED_SERIES = 1000
_AXES_OF_EARLY_VERSIONS = "tczyx"
# The search of an image goes into `labels`, which a server that cannot list tries as a pyramid.
_SEARCHED_FOR_LABELS = "labels/s0"


def metadata(node: Node) -> dict[str, Any]:
    """Gather a node's OME-Zarr metadata, of any version.

    Parameters
    ----------
    node
        Any node.

    Returns
    -------
    dict
        What is inside `ome`, and all other attributes, since some writers leave parts outside.

    Raises
    ------
    MetadataError
        If `ome` is not an object.
    """
    with reading_from(node.location, _PART):
        return {**node.attrs, **object_or_empty(node.attrs, "ome")}


def contents(node: Node) -> Contents | None:
    """Find the image that a group is, or the children that lead to images.

    Many servers cannot list their folders. There, the children are those that the metadata names.

    Parameters
    ----------
    node
        Any node.

    Returns
    -------
    Contents or None
        None unless it is one of the groups that this module describes.

    Raises
    ------
    MetadataError
        If the list of levels or of children is malformed.
    """
    if node.is_array:
        return None
    stated = metadata(node)
    children = [name for name in node.names() if name not in _GROUPS_WITHOUT_IMAGES]
    if stated.get("multiscales"):
        datasets = objects_or_empty(_first_multiscale(stated), "datasets")
        level_paths = [_path_of(dataset) for dataset in datasets]
        level_folders = {path.partition("/")[0] for path in level_paths}
        others = [name for name in children or ["labels"] if name not in level_folders]
        _expect_levels_and_labels(node, level_paths)
        return Contents({node.path: partial(image, node)}, others)
    if node.name == "labels" and isinstance(stated.get("labels"), list):
        listed = [str(name) for name in stated["labels"]]
        _expect_label_images(node, listed)
        return Contents({}, _without_repeats(listed + children))
    if "bioformats2raw.layout" in stated:
        return Contents({}, children or _series(node))
    if isinstance(stated.get("well"), dict):
        return Contents({}, fields_of_view(node))
    if isinstance(stated.get("scene"), dict):
        return Contents({}, children or _images_of_scene(node))
    return None


def _expect_levels_and_labels(group: Node, level_paths: list[str]) -> None:
    """Expect the nodes that opening an image, and searching it for labels, will ask for."""
    group.expect(level_paths)
    if "labels" in group.names() or not group.names():
        group.expect([_SEARCHED_FOR_LABELS])


def _expect_label_images(labels: Node, names: list[str]) -> None:
    """Expect label images together with their levels, which are mostly named like the image's."""
    labels.expect(names)
    siblings = list(labels.parent.children.values()) if labels.parent else []
    paths = [node.name for node in siblings if node is not None and node.is_array]
    if not labels.names():
        paths.append(_SEARCHED_FOR_LABELS)
    labels.expect(f"{name}/{path}" for name in names for path in paths)


def fields_of_view(well: Node) -> list[str]:
    """List the images of a plate's well.

    Parameters
    ----------
    well
        The well's group.

    Returns
    -------
    list of str
        Their paths within the well.

    Raises
    ------
    MetadataError
        If the group does not list them.
    """
    with reading_from(well.location, _PART):
        stated = required(metadata(well), "well", dict)
        if stated.get("images") is None:
            raise MetadataError("The well's list of images is missing")
        return [_path_of(entry) for entry in objects_or_empty(stated, "images")]


def _path_of(entry: _Json) -> str:
    return str(required_value(entry, "path"))


def _without_repeats(names: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(names))


def _series(root: Node) -> list[str]:
    """Find bioformats2raw's series in the group `OME`, or else by trying 0, 1 and so on."""
    group = root.get("OME")
    listed = None if group is None else metadata(group).get("series")
    if listed and isinstance(listed, list):
        return [str(path) for path in listed]
    series = []
    for number in range(_MOST_UNLISTED_SERIES):
        candidate = root.get(str(number))
        if candidate is None or "multiscales" not in metadata(candidate):
            break
        series.append(candidate.name)
    return series


def _transformations_of_scene(group: Node) -> Iterator[_Json]:
    scene = object_or_empty(metadata(group), "scene")
    if scene.get("coordinateTransformations"):
        for entry in required(scene, "coordinateTransformations", list):
            yield checked(entry, dict, "A transformation of the scene")


def _images_of_scene(group: Node) -> list[str]:
    paths = []
    for transformation in _transformations_of_scene(group):
        for end in (transformation.get("input"), transformation.get("output")):
            if isinstance(end, dict) and end.get("path"):
                paths.append(_path_of(end))
    return _without_repeats(paths)


def image(group: Node) -> Multiscale:
    """Open an image.

    Parameters
    ----------
    group
        It has `multiscales`. If that lists several pyramids, the first is used.

    Returns
    -------
    Multiscale
        With the channels' names and colours, or those of the labels.

    Raises
    ------
    MetadataError
        If the metadata is malformed, or the finest level is missing.
    """
    with reading_from(group.location, _PART):
        stated = metadata(group)
        multiscale = _first_multiscale(stated)
        info = _info(stated, group)
        return build_volume(
            partial(_level, group, multiscale, dataset, info, is_finest=number == 0)
            for number, dataset in enumerate(objects_or_empty(multiscale, "datasets"))
        )


def _first_multiscale(stated: _Json) -> _Json:
    multiscales = required(stated, "multiscales", list)
    if not multiscales:
        raise MetadataError("The value of 'multiscales' is empty")
    return checked(multiscales[0], dict, "The first entry of 'multiscales'")


def _level(group: Node, multiscale: _Json, dataset: _Json, info: _Json, is_finest: bool) -> Level:
    node = group.require(_path_of(dataset))
    own = objects_or_empty(dataset, "coordinateTransformations")
    system = _system_name(own[-1].get("output")) if own else None
    stated_axes = _stated_axes(multiscale, system, node.source.ndim)
    axes = [parse_axis(required_value(axis, "name"), axis.get("type")) for axis in stated_axes]
    units = [axis.get("unit") for axis in stated_axes]

    chain = Chain(group.location)
    chain.extend(own)
    # A coarser level without a translation of its own shares the finest level's corner, whatever
    # translation follows for the whole image.
    states_position = is_finest or chain.translation is not None
    chain.extend(_transformations_of_all_levels(multiscale, system))
    chain.extend(_transformation_into_scene(group))

    # In N5, the lists may follow the order of `dimensions`.
    x_first = node.x_first and axes[:1] == ["x"]
    statement = Statement(
        "OME-Zarr",
        axes=c_order(axes, x_first),
        voxel_size=c_order(chain.scale, x_first),
        centre=c_order(chain.translation, x_first) if states_position else None,
        units=c_order(units, x_first) if units else None,
        affine=chain.placed_affine(axes),
        info=info,
    )
    return Level(node, statement)


def _system_name(end: object) -> object:
    """Give the name in an `input` or `output`, which drafts of 0.6 have in place of an object."""
    return end.get("name") if isinstance(end, dict) else end


def _stated_axes(multiscale: _Json, system: object, ndim: int) -> list[_Json]:
    """Give the axes of a level as objects, whichever version describes them."""
    holder = multiscale
    if multiscale.get("coordinateSystems"):
        holder = _coordinate_system(required(multiscale, "coordinateSystems", list), system)
    entries = axis_list(holder, "axes")
    if holder.get("axes") is None and ndim == len(_AXES_OF_EARLY_VERSIONS):
        entries = list(_AXES_OF_EARLY_VERSIONS)
    axes: list[_Json] = []
    for entry in entries:
        if isinstance(entry, str):
            axes.append({"name": entry})
        else:
            axes.append(checked(entry, dict, "An axis"))
    return axes


def _coordinate_system(systems: Sequence[object], name: object) -> _Json:
    """Find the system of that name, or else take the first."""
    for entry in systems:
        system = checked(entry, dict, "A coordinate system")
        if required_value(system, "name") == name:
            return system
    return checked(systems[0], dict, "A coordinate system")


def _transformations_of_all_levels(multiscale: _Json, system: object) -> list[_Json]:
    """Pick those that lead on from a level's system. Before 0.6 none names one, so all do."""
    picked: list[_Json] = []
    for transformation in objects_or_empty(multiscale, "coordinateTransformations"):
        start = _system_name(transformation.get("input"))
        if start is None or start == system:
            picked.append(transformation)
            system = _system_name(transformation.get("output")) or system
    return picked


def _transformation_into_scene(group: Node) -> list[_Json]:
    """Pick the first one by which the group above places this image, if there is one."""
    if group.parent is None:
        return []
    with reading_from(group.parent.location, _PART):
        for transformation in _transformations_of_scene(group.parent):
            start = transformation.get("input")
            if isinstance(start, dict) and start.get("path") == group.name:
                return [transformation]
    return []


def _info(stated: _Json, group: Node) -> dict[str, Any]:
    info: dict[str, Any] = {}
    channels = objects_or_empty(object_or_empty(stated, "omero"), "channels")
    if channels:
        info["channels"] = tuple(_channel(channel) for channel in channels)
        info["is_labels"] = False
    if "image-label" in stated or _is_in_labels_group(group):
        label = object_or_empty(stated, "image-label")
        info["is_labels"] = True
        info["label_colors"] = _label_colors(label)
        info["label_properties"] = _label_properties(label)
    return info


def _is_in_labels_group(group: Node) -> bool:
    return group.parent is not None and "labels" in metadata(group.parent)


def _channel(stated: _Json) -> Channel:
    window = object_or_empty(stated, "window")
    limits = (window.get("start"), window.get("end"))
    return Channel.parse(stated.get("label"), stated.get("color"), limits)


def _label_colors(label: _Json) -> dict[int, tuple[int, ...]]:
    colors = {}
    for entry in _entries_with_id(label, "colors"):
        rgba = entry.get("rgba")
        if isinstance(rgba, list) and len(rgba) == len("rgba"):
            parts = [parse_number(part, int, "A part of 'rgba'") for part in rgba]
            colors[_label_id(entry)] = tuple(parts)
    return colors


def _label_properties(label: _Json) -> dict[int, dict[str, Any]]:
    properties = {}
    for entry in _entries_with_id(label, "properties"):
        row = {key: value for key, value in entry.items() if key != "label-value"}
        properties[_label_id(entry)] = row
    return properties


def _entries_with_id(label: _Json, key: str) -> list[_Json]:
    """List colours or properties. One that is for no label is no reason to refuse the voxels."""
    return [entry for entry in objects_or_empty(label, key) if entry.get("label-value") is not None]


def _label_id(entry: _Json) -> int:
    return parse_number(required_value(entry, "label-value"), int, "The value of 'label-value'")
