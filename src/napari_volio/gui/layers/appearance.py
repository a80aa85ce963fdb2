"""The names and colours of new layers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from napari_volio.arrays.info import Channel, VolumeInfo
from napari_volio.arrays.multiscale import Multiscale

# Names that tools give to any dataset or image: ilastik's, and tifffile's in OME-XML.
_DEFAULT_DATASET_NAME = "exported_data"
_DEFAULT_IMAGE_NAME = "Image0"

_WHITE = "FFFFFF"
_COLORMAP_BY_COLOR = {
    _WHITE: "gray",
    "000000": "gray",
    "00FF00": "green",
    "FF00FF": "magenta",
    "00FFFF": "cyan",
    "FFFF00": "yellow",
    "FF0000": "red",
    "0000FF": "blue",
}
# There is one for each layer that a volume can be split into.
_CHANNEL_COLORMAPS = ("green", "magenta", "cyan", "yellow", "red", "blue", "bop orange", "gray")
_OPAQUE_GREY = (0.5, 0.5, 0.5, 1.0)
_TRANSPARENT = (0.0, 0.0, 0.0, 0.0)


def layer_name(volume: Multiscale) -> str:
    """Choose the name that tells a user most about a volume.

    That is usually the dataset's path in its container. A path like "" or "0" says nothing, so
    such a volume is named after its file.

    Parameters
    ----------
    volume
        From a file, or made in memory.

    Returns
    -------
    str
        Such as "raw", "embryo 2", or "raw level 3" for a coarser level that is opened by itself.
    """
    origin = volume[0].origin
    stated_name = volume.info.name
    if origin is None:
        return stated_name or "volume"
    dataset = origin.ds_name.removeprefix("volumes/")
    if volume.info.is_known_by_name:
        name = stated_name or dataset
    elif _is_only_numbers(dataset) or dataset == _DEFAULT_DATASET_NAME:
        name = _name_after_file(origin.location.stem, dataset, stated_name)
    else:
        name = dataset
    if origin.level:
        return f"{name} level {origin.level}"
    return name


def _is_only_numbers(dataset: str) -> bool:
    """Tell whether a path is like "2" or "0/1", or is the empty path of the root."""
    return not dataset.strip("0123456789/")


def _name_after_file(stem: str, dataset: str, stated_name: str | None) -> str:
    """Follow the file's name by whatever tells this volume from others in the file."""
    if stated_name is not None and _says_more_than(stem, stated_name):
        detail = stated_name
    elif dataset[:1].isdigit() and dataset.strip("0"):  # the first image needs no number
        detail = dataset
    else:
        detail = ""
    return " ".join(word for word in (stem, detail) if word)


def _says_more_than(stem: str, stated_name: str) -> bool:
    return stated_name != _DEFAULT_IMAGE_NAME and not stated_name.startswith(stem)


def channel_color_options(channel: Channel, index: int, count: int) -> dict[str, Any]:
    """Choose the colormap and the blending of one channel's layer.

    Parameters
    ----------
    channel
        What the file says about the channel.
    index, count
        The layer's place among the layers of its volume, and their number.

    Returns
    -------
    dict
        Keywords for `viewer.add_image`.
    """
    if count == 1:
        return {"colormap": _colormap_for(channel.color or _WHITE), "blending": "translucent"}
    # Many tools store white for every channel, which would make them impossible to tell apart.
    if channel.color and channel.color != _WHITE:
        colormap = _colormap_for(channel.color)
    else:
        colormap = _CHANNEL_COLORMAPS[index]
    return {"colormap": colormap, "blending": "additive"}


def _colormap_for(color: str) -> str:
    return _COLORMAP_BY_COLOR.get(color, f"#{color}")


def label_options(info: VolumeInfo) -> dict[str, Any]:
    """Pass on the colours and properties that a file gives its labels.

    Parameters
    ----------
    info
        That of a label volume.

    Returns
    -------
    dict
        Keywords for `viewer.add_labels`. It is empty if the file gives neither.
    """
    options: dict[str, Any] = {}
    if info.label_colors:
        options["colormap"] = _label_colormap(info.label_colors)
    if info.label_properties:
        options["features"] = _feature_table(info.label_properties)
    return options


def _label_colormap(colors: Mapping[int, tuple[int, ...]]) -> dict[int | None, Any]:
    # napari uses the colour under None for every id that has none of its own.
    colormap: dict[int | None, Any] = {None: np.array(_OPAQUE_GREY), 0: np.array(_TRANSPARENT)}
    for label_id, rgba in colors.items():
        colormap[label_id] = np.clip(np.array(rgba) / 255, 0, 1)
    return colormap


def _feature_table(properties: Mapping[int, Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Turn each label's properties into columns. napari takes the ids from the column "index"."""
    rows = list(properties.values())
    columns: dict[str, list[Any]] = {}
    for row in rows:
        for name in row:
            if name not in columns:
                columns[name] = [other.get(name) for other in rows]
    columns["index"] = list(properties)
    return columns
