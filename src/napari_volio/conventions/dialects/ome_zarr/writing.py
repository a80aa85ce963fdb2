"""The OME-Zarr metadata of an export: version 0.4 in Zarr v2, and 0.5 in Zarr v3.

`images.py` shows what the attributes look like.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from napari_volio.arrays.info import Channel, VolumeInfo
from napari_volio.geometry.axes import PHYSICAL, SPATIAL
from napari_volio.geometry.placement import Placement
from napari_volio.geometry.units import Unit, is_length, is_time


def can_describe(axes: Sequence[str]) -> bool:
    """Tell whether the spec allows these axes: two or three of space, one of time and one other.

    Parameters
    ----------
    axes
        All of an array's axes.

    Returns
    -------
    bool
        Whether `write` can describe the array.

    Examples
    --------
    >>> can_describe(["t", "c^", "y", "x"]), can_describe(["c0^", "c1^", "y", "x"])
    (True, False)
    """
    spatial = [axis for axis in axes if axis in SPATIAL]
    others = [axis for axis in axes if axis not in PHYSICAL]
    return len(spatial) >= 2 and len(others) <= 1


def write(
    version: str,
    name: str,
    axes: Sequence[str],
    levels: Sequence[Placement],
    info: VolumeInfo,
    dtype: np.dtype[Any],
) -> dict[str, Any]:
    """Make the attributes of an image's group.

    Parameters
    ----------
    version
        "0.4" or "0.5".
    name
        The image's name.
    axes
        All of its axes, in stored order.
    levels
        Where each of the arrays `s0`, `s1` and so on lies.
    info
        Its channels, or the colours and properties of its labels.
    dtype
        The type of its voxels, which bounds a channel's contrast limits.

    Returns
    -------
    dict
        The attributes.
    """
    # In 0.4 each part states the version. In 0.5 it is stated once, with all parts inside `ome`.
    version_of_part = {"version": version} if version == "0.4" else {}
    finest = levels[0]
    units = finest.along(axes, finest.units, None)
    multiscale = {
        **version_of_part,
        "name": name,
        "axes": [_axis(axis, unit) for axis, unit in zip(axes, units, strict=True)],
        "datasets": [_dataset(f"s{index}", axes, level) for index, level in enumerate(levels)],
        "type": "mode" if info.is_labels else "mean",
    }
    parts: dict[str, Any] = {"multiscales": [multiscale]}
    if info.is_labels:
        parts["image-label"] = {**version_of_part, **_image_label(info)}
    elif info.channels:
        parts["omero"] = {"channels": [_channel(channel, dtype) for channel in info.channels]}
    if version == "0.4":
        return parts
    return {"ome": {"version": version, **parts}}


def _axis(axis: str, unit: Unit) -> dict[str, str]:
    if axis not in PHYSICAL:
        return {"name": axis.rstrip("^"), "type": "channel"}
    stated = {"name": axis, "type": "time" if axis == "t" else "space"}
    unit_fits = is_time(unit) if axis == "t" else is_length(unit)
    if unit and unit_fits:
        stated["unit"] = unit
    return stated


def _dataset(path: str, axes: Sequence[str], level: Placement) -> dict[str, Any]:
    scale = [float(size) for size in level.along(axes, level.voxel_size, 1)]
    translation = [float(position) for position in level.along(axes, level.translation, 0)]
    return {
        "path": path,
        "coordinateTransformations": [
            {"type": "scale", "scale": scale},
            {"type": "translation", "translation": translation},
        ],
    }


def _image_label(info: VolumeInfo) -> dict[str, Any]:
    label: dict[str, Any] = {}
    if info.label_colors:
        label["colors"] = [
            {"label-value": id_, "rgba": rgba} for id_, rgba in info.label_colors.items()
        ]
    if info.label_properties:
        label["properties"] = [
            {"label-value": id_, **row} for id_, row in info.label_properties.items()
        ]
    return label


def _channel(channel: Channel, dtype: np.dtype[Any]) -> dict[str, Any]:
    stated: dict[str, Any] = {}
    if channel.name:
        stated["label"] = channel.name
    stated["color"] = channel.color or "FFFFFF"
    stated["window"] = _window(channel, dtype)
    stated["active"] = True
    return stated


def _window(channel: Channel, dtype: np.dtype[Any]) -> dict[str, float]:
    """Give the contrast limits as `start` and `end`, within the range from `min` to `max`."""
    full_range: tuple[float, float]
    if dtype.kind in "iu":
        full_range = (np.iinfo(dtype).min, np.iinfo(dtype).max)
    else:
        full_range = channel.window or (0, 1)
    start, end = channel.window or full_range
    lowest, highest = full_range
    return {"start": start, "end": end, "min": lowest, "max": highest}
