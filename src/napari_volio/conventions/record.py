"""Our own record, which states both corner and centre. docs/stored.md describes it."""

import json
from dataclasses import asdict
from typing import Any

from napari_volio.arrays.headers import TiffHeader
from napari_volio.arrays.info import Channel, VolumeInfo
from napari_volio.arrays.node import Node
from napari_volio.conventions.statement import Statement, c_order, document
from napari_volio.geometry.coordinate import Coordinate
from napari_volio.geometry.placement import Placement, as_matrix

KEY = "volio"
CONVENTION = "napari-volio"
VERSION = 1


def write(axes: tuple[str, ...], placement: Placement, info: VolumeInfo) -> dict[str, Any]:
    """`axes` are in stored order."""
    optional = {
        "affine": placement.affine,
        "labels": info.is_labels,
        "rgb": info.rgb or None,
        "channels": [asdict(channel) for channel in info.channels] or None,
        "label_colors": {str(id_): rgba for id_, rgba in info.label_colors.items()} or None,
        "source": dict(info.provenance) or None,
    }
    return {
        "version": VERSION,
        "axes": axes,
        "placed_axes": placement.axes,
        "voxel_size": placement.voxel_size,
        "offset": placement.offset,
        "translation": placement.translation,
        "units": placement.units,
        **{key: value for key, value in optional.items() if value is not None},
    }


def stored(node: Node) -> Any:
    image = node.header.ome_image if isinstance(node.header, TiffHeader) else None
    if image is None:
        return document(node.attrs.get(KEY))
    description = image.findtext("Description") or ""
    return json.loads(description)[KEY] if description.startswith(f'{{"{KEY}"') else None


def read(node: Node) -> Statement | None:
    record = stored(node)
    if record is None:
        return None
    if record["version"] > VERSION:
        raise ValueError("it is from a newer napari-volio")
    size, corner = Coordinate(record["voxel_size"]), Coordinate(record["offset"])
    centre = Coordinate(record["translation"])
    new_size = _edited(node, ("resolution", "voxel_size"), size)
    new_corner = _edited(node, ("offset",), corner)
    if (new_size, new_corner) != (size, corner):
        centre = new_corner + (centre - corner) / size * new_size
    affine = as_matrix(record["affine"]) if record.get("affine") else None
    if affine and {len(affine), *map(len, affine)} != {len(size) + 1}:
        raise ValueError("the affine does not fit the axes")
    return Statement(
        CONVENTION,
        axes=[str(axis) for axis in record["axes"]],
        axis_order=[str(axis) for axis in record["placed_axes"]],
        voxel_size=new_size,
        corner=new_corner,
        centre=centre,
        units=record["units"],
        affine=affine,
        is_complete=True,
        unit_is_implied=True,
        info=_info(record),
    )


def _edited(node: Node, keys: tuple[str, ...], recorded: Coordinate) -> Coordinate:
    """daisy scripts move a dataset by setting its attributes, which then outdate the record."""
    stated = (Coordinate(c_order(node.attrs[k], node.x_first)) for k in keys if k in node.attrs)
    return next((values for values in stated if not values.is_close(recorded)), recorded)


def _info(record: dict[str, Any]) -> dict[str, Any]:
    colors = record.get("label_colors", {})
    info = {
        "rgb": bool(record.get("rgb")),
        "channels": tuple(Channel.parse(**channel) for channel in record.get("channels", ())),
        "label_colors": {int(id_): tuple(map(int, rgba)) for id_, rgba in colors.items()},
        "provenance": dict(record.get("source", {})),
    }
    said = {"is_labels": bool(record["labels"])} if "labels" in record else {}
    return {key: value for key, value in info.items() if value} | said
