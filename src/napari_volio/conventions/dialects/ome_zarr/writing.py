"""The OME-Zarr metadata of an export: 0.4 in Zarr v2, 0.5 in Zarr v3."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from napari_volio.arrays.info import Channel, VolumeInfo
from napari_volio.geometry.axes import SPATIAL, is_channel
from napari_volio.geometry.placement import Placement
from napari_volio.geometry.units import Unit, is_length, is_time


def can_describe(axes: Sequence[str]) -> bool:
    """The spec allows one time axis, one other, and two or three of space."""
    spatial = sum(axis in SPATIAL for axis in axes)
    return spatial >= 2 and len(axes) - spatial - ("t" in axes) <= 1


def write(
    version: str,
    name: str,
    axes: Sequence[str],
    levels: Sequence[Placement],
    info: VolumeInfo,
    dtype: np.dtype[Any],
) -> dict[str, Any]:
    versioned = {"version": version} if version == "0.4" else {}
    multiscale = {
        **versioned,
        "name": name,
        "axes": list(map(_axis, axes, levels[0].along(axes, levels[0].units, None))),
        "datasets": [_dataset(f"s{index}", axes, level) for index, level in enumerate(levels)],
        "type": "mode" if info.is_labels else "mean",
    }
    document: dict[str, Any] = {"multiscales": [multiscale]}
    if info.is_labels:
        document["image-label"] = versioned | _label(info)
    elif info.channels:
        document["omero"] = {"channels": [_channel(item, dtype) for item in info.channels]}
    return document if versioned else {"ome": {"version": version, **document}}


def _axis(axis: str, unit: Unit) -> dict[str, str]:
    if is_channel(axis) or axis not in ("t", *SPATIAL):
        return {"name": axis.rstrip("^"), "type": "channel"}
    stated = {"name": axis, "type": "time" if axis == "t" else "space"}
    fits = (is_time if axis == "t" else is_length)(unit)
    return stated | {"unit": unit} if unit and fits else stated


def _dataset(path: str, axes: Sequence[str], level: Placement) -> dict[str, Any]:
    scale = list(map(float, level.along(axes, level.voxel_size, 1)))
    translation = list(map(float, level.along(axes, level.translation, 0)))
    return {
        "path": path,
        "coordinateTransformations": [
            {"type": "scale", "scale": scale},
            {"type": "translation", "translation": translation},
        ],
    }


def _label(info: VolumeInfo) -> dict[str, Any]:
    lists = {
        "colors": [{"label-value": id_, "rgba": rgba} for id_, rgba in info.label_colors.items()],
        "properties": [{"label-value": id_, **row} for id_, row in info.label_properties.items()],
    }
    return {key: rows for key, rows in lists.items() if rows}


def _channel(channel: Channel, dtype: np.dtype[Any]) -> dict[str, Any]:
    full = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else None
    start, end = channel.window or full or (0, 1)
    low, high = full or (start, end)
    window = {"start": start, "end": end, "min": low, "max": high}
    named = {"label": channel.name} if channel.name else {}
    return {**named, "color": channel.color or "FFFFFF", "window": window, "active": True}
