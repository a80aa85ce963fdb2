"""The names, colours and blending of new layers."""

from __future__ import annotations

import re
from collections.abc import Mapping
from enum import IntEnum
from typing import Any

import numpy as np
from napari.utils.colormaps import label_colormap

from napari_volio.arrays.info import CHANNEL_COLORS, Channel
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.display.contrast import background_id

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
    "FF8000": "bop orange",
}
# The first three affinities are commonly shown as the red, green and blue of one picture.
_OVERLAY_COLORS = ("FF0000", "00FF00", "0000FF", "00FFFF", "FF00FF", "FFFF00", "FF8000", _WHITE)
_OVERLAY_OPACITY = 0.5
_LABEL_COLOR_COUNT = 49  # as in napari's own colormap for labels
_OPAQUE_GREY = (0.5, 0.5, 0.5, 1.0)
_TRANSPARENT = (0.0, 0.0, 0.0, 0.0)

_RAW_WORD = re.compile("raw|em|img|image|gr[ae]yscale")
_OVERLAY_WORD = re.compile(
    "affs?|affinit(y|ies)|lsds?|preds?|predictions?|probs?|probabilit(y|ies)|masks?"
    "|boundar(y|ies)|distances?|heatmaps?"
)


class Role(IntEnum):
    """What an image is to the others beside it. One with a higher role is laid over a lower one."""

    RAW = 0
    UNCLEAR = 1  # floats or several channels, which a microscope or a network may have made
    CHANNEL = 2  # it has colours of its own, and is added to whatever is below
    OVERLAY = 3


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


def _words_of(volume: Multiscale) -> list[str]:
    """Split a name such as "setup2/predAffs" into its words, in lower case."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", layer_name(volume))
    return re.findall("[a-z]+", spaced.lower())


def role_of(image: Multiscale) -> Role:
    """Guess whether an image is raw data, or something that was computed from it.

    Parameters
    ----------
    image
        The last word of its name that suggests either answer decides, such as "raw" or "affs".

    Returns
    -------
    Role
        Without such a word, an image is raw if it is RGB, or one grey channel of integers.
    """
    for word in reversed(_words_of(image)):
        if _RAW_WORD.fullmatch(word):
            return Role.RAW
        if _OVERLAY_WORD.fullmatch(word):
            return Role.OVERLAY
    if image.info.rgb:
        return Role.RAW
    if any(map(_own_colormap, image.info.channels)):
        return Role.CHANNEL
    finest = image[0]
    has_channels = any(size > 1 for size in finest.shape[: finest.n_channel_dims])
    return Role.UNCLEAR if has_channels or finest.dtype.kind == "f" else Role.RAW


def channel_color_options(
    channel: Channel, index: int, count: int, as_overlay: bool = False
) -> dict[str, Any]:
    """Choose the colormap and the blending of one channel's layer.

    Parameters
    ----------
    channel
        What the file says about the channel.
    index, count
        The layer's place among the layers of its volume, and their number.
    as_overlay
        Whether it is to stand out from grey data below it.

    Returns
    -------
    dict
        Keywords for `viewer.add_image`. Only a grey layer hides what is below it. One with a colour
        is a channel, even if it comes alone, since the others may follow in files of their own.
    """
    colormap = _own_colormap(channel)
    if colormap is None and count == 1 and not as_overlay:
        return {"colormap": "gray", "blending": "translucent"}
    colors = _OVERLAY_COLORS if as_overlay and count >= 3 else CHANNEL_COLORS
    return {"colormap": colormap or _colormap_for(colors[index]), "blending": "additive"}


def overlay_options(is_lowest: bool) -> dict[str, Any]:
    """Choose the blending of a layer through which raw data is to show.

    Parameters
    ----------
    is_lowest
        Whether no other overlay is below it. The lowest dims the raw data by half, and the others
        add to that. If all were added, bright data would turn white.

    Returns
    -------
    dict
        Keywords for `viewer.add_image`, which are also attributes of a layer.
    """
    blending = "translucent_no_depth" if is_lowest else "additive"
    return {"blending": blending, "opacity": _OVERLAY_OPACITY}


def _own_colormap(channel: Channel) -> str | None:
    """Name the colour that a file gives a channel. Many tools store white for every channel."""
    colormap = _colormap_for(channel.color or _WHITE)
    return None if colormap == "gray" else colormap


def _colormap_for(color: str) -> str:
    return _COLORMAP_BY_COLOR.get(color, f"#{color}")


def label_options(labels: Multiscale) -> dict[str, Any]:
    """Pass on the colours and properties that a file gives its labels, and find their background.

    Parameters
    ----------
    labels
        A label volume. If it may follow CREMI, a few of its chunks are read.

    Returns
    -------
    dict
        Keywords for `viewer.add_labels`. It is empty if napari's defaults will do.
    """
    info = labels.info
    options: dict[str, Any] = {}
    if info.label_colors:
        options["colormap"] = _label_colormap(info.label_colors)
    elif _may_be_cremi_clefts(labels) and (background := background_id(labels[-1].source)):
        options["colormap"] = label_colormap(_LABEL_COLOR_COUNT, background_value=background)
    if info.label_properties:
        options["features"] = _feature_table(info.label_properties)
    return options


def _may_be_cremi_clefts(labels: Multiscale) -> bool:
    """CREMI's clefts have the background 2^64 - 1. Some of their copies keep it, and some use 0."""
    return labels[0].dtype == "u8" and not {"cleft", "clefts"}.isdisjoint(_words_of(labels))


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
