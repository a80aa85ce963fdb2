"""Our own record, which states both the corner and the centre of voxel 0.

It is the attribute `volio` of an array, and in an OME-TIFF the description of the image::

    "volio": {
        "version": 1,
        "axes": ["c^", "z", "y", "x"],        all axes, in stored order
        "placed_axes": ["z", "y", "x"],       the axes that the next four lists follow
        "voxel_size": [40, 4, 4],
        "offset": [400, 80, 80],
        "translation": [420, 82, 82],
        "units": ["nanometer", "nanometer", "nanometer"]
    }

docs/stored.md describes these keys, and the optional ones.
"""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from napari_volio.arrays.headers import TiffHeader
from napari_volio.arrays.info import Channel, VolumeInfo
from napari_volio.arrays.node import Node
from napari_volio.conventions.attributes import (
    c_order,
    is_usable_number,
    is_usable_size,
    json_object,
    object_or_empty,
    objects_or_empty,
    parse_number,
    required_value,
)
from napari_volio.conventions.statement import Statement
from napari_volio.errors import MetadataError
from napari_volio.geometry.coordinate import Coordinate
from napari_volio.geometry.placement import Matrix, Placement, as_matrix
from napari_volio.storage.documents import checked, list_of, required

KEY = "volio"
_CONVENTION = "napari-volio"
_VERSION = 1


def write(axes: tuple[str, ...], placement: Placement, info: VolumeInfo) -> dict[str, Any]:
    """Make the record of an array.

    Parameters
    ----------
    axes
        All of its axes, in stored order.
    placement
        Where it lies.
    info
        What else is known about it.

    Returns
    -------
    dict
        The value to store under `KEY`.
    """
    record: dict[str, Any] = {
        "version": _VERSION,
        "axes": axes,
        "placed_axes": placement.axes,
        "voxel_size": placement.voxel_size,
        "offset": placement.offset,
        "translation": placement.translation,
        "units": placement.units,
    }
    if placement.affine is not None:
        record["affine"] = placement.affine
    if info.is_labels is not None:
        record["labels"] = info.is_labels
    if info.rgb:
        record["rgb"] = info.rgb
    if info.channels:
        record["channels"] = [asdict(channel) for channel in info.channels]
    if info.label_colors:
        record["label_colors"] = {str(id_): rgba for id_, rgba in info.label_colors.items()}
    if info.provenance:
        record["source"] = dict(info.provenance)
    return record


def read(node: Node) -> Statement | None:
    """Read the record of an array.

    daisy scripts move a dataset by setting its `resolution` or `offset`. Where those differ from
    the record, they are the newer, and win.

    Parameters
    ----------
    node
        The array.

    Returns
    -------
    Statement or None
        None if it has no record.

    Raises
    ------
    MetadataError
        If the record is malformed, or of a newer version.
    """
    record = _stored_record(node)
    if record is None:
        return None
    if required(record, "version", float) > _VERSION:
        raise MetadataError("The record is from a newer napari-volio")
    placed_axes = _names(record, "placed_axes")
    dims = len(placed_axes)
    recorded_size = _coordinate(record, "voxel_size", dims)
    recorded_corner = _coordinate(record, "offset", dims)
    centre = _coordinate(record, "translation", dims)
    if not all(is_usable_size(size) for size in recorded_size):
        raise MetadataError(f"The voxel size {recorded_size} is not all positive numbers")

    voxel_size = _as_edited(node, ("resolution", "voxel_size"), recorded_size)
    corner = _as_edited(node, ("offset",), recorded_corner)
    if voxel_size != recorded_size or corner != recorded_corner:
        voxels_from_corner = (centre - recorded_corner) / recorded_size
        centre = corner + voxels_from_corner * voxel_size

    return Statement(
        _CONVENTION,
        axes=_names(record, "axes"),
        axis_order=placed_axes,
        voxel_size=voxel_size,
        corner=corner,
        centre=centre,
        units=required_value(record, "units"),
        affine=_affine(record, dims),
        is_complete=True,
        unit_is_implied=True,
        info=_info(record),
    )


def recorded_axes(node: Node) -> list[str] | None:
    """Find which axes an array had when we wrote it.

    Parameters
    ----------
    node
        The array.

    Returns
    -------
    list of str or None
        In stored order. None if there is no record, or a malformed one, which `read` reports.
    """
    try:
        record = _stored_record(node)
        return None if record is None else _names(record, "axes")
    except MetadataError:
        return None


def _stored_record(node: Node) -> dict[str, Any] | None:
    holder = node.attrs
    if isinstance(node.header, TiffHeader) and node.header.ome_image is not None:
        description = node.header.ome_image.findtext("Description") or ""
        if not description.startswith(f'{{"{KEY}"'):
            return None
        holder = json_object(description, "The description")
    if holder.get(KEY) is None:
        return None
    return json_object(holder[KEY], "The record")


def _names(record: Mapping[str, Any], key: str) -> list[str]:
    return [str(name) for name in required(record, key, list)]


def _coordinate(document: Mapping[str, Any], key: str, dims: int) -> Coordinate:
    values = required(document, key, list)
    if len(values) != dims or not all(is_usable_number(value) for value in values):
        raise MetadataError(f"The value of {key!r} is {values!r:.80}, not {dims} finite numbers")
    return Coordinate(values)


def _as_edited(node: Node, daisy_keys: tuple[str, ...], recorded: Coordinate) -> Coordinate:
    """Give the first of daisy's attributes that differs from the record, or else the record's."""
    for key in daisy_keys:
        if key in node.attrs:
            stated = Coordinate(c_order(_coordinate(node.attrs, key, len(recorded)), node.x_first))
            if not stated.is_close(recorded):
                return stated
    return recorded


def _affine(record: Mapping[str, Any], dims: int) -> Matrix | None:
    if not record.get("affine"):
        return None
    rows = list_of(record, "affine", list)
    if len(rows) != dims + 1 or any(len(row) != dims + 1 for row in rows):
        raise MetadataError("The affine does not fit the axes")
    numbers = []
    for row in rows:
        numbers.append([parse_number(value, float, "An entry of the affine") for value in row])
    return as_matrix(numbers)


def _info(record: Mapping[str, Any]) -> dict[str, Any]:
    """Give only the fields that the record has, so that other conventions can add the rest."""
    info: dict[str, Any] = {}
    if "labels" in record:
        info["is_labels"] = bool(record["labels"])
    if record.get("rgb"):
        info["rgb"] = True
    if channels := objects_or_empty(record, "channels"):
        info["channels"] = tuple(_channel(channel) for channel in channels)
    if colors := object_or_empty(record, "label_colors"):
        info["label_colors"] = {
            parse_number(id_, int, "A label's id"): _rgba(rgba) for id_, rgba in colors.items()
        }
    if provenance := object_or_empty(record, "source"):
        info["provenance"] = dict(provenance)
    return info


def _channel(stated: Mapping[str, Any]) -> Channel:
    window = stated.get("window")
    if not isinstance(window, list):
        window = None  # it only affects the display, so it is no reason to distrust the record
    return Channel.parse(stated.get("name"), stated.get("color"), window)


def _rgba(stated: object) -> tuple[int, ...]:
    parts = checked(stated, list, "A label's colour")
    return tuple(parse_number(part, int, "A part of a label's colour") for part in parts)
