"""Turning volumes into the layer data that napari takes from a reader."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from napari_volio.arrays.info import Channel
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.datasets.overrides import Overrides
from napari_volio.display.contrast import contrast_limits, slider_range
from napari_volio.gui.drawing.layer_display import draw_our_layers_progressively
from napari_volio.gui.layers.appearance import channel_color_options, label_options, layer_name
from napari_volio.gui.layers.common_space import CommonSpace, with_implied_units
from napari_volio.gui.layers.layer_source import (
    LAYER_SOURCE_KEY,
    MEMBERS_KEY,
    LayerSource,
    layer_source_of,
)
from napari_volio.gui.layers.transforms import transform_options

# napari's layer data tuple: the voxels, keywords for `viewer.add_...`, and "image" or "labels".
LayerData = tuple[Any, dict[str, Any], str]

# Callers add no more layers than this at once.
MOST_LAYERS = 32
# A volume with more channels than this gets a slider for them, in place of a layer for each.
_MOST_CHANNEL_LAYERS = 8
# Every visible layer is read at each step of a slider, so further ones start out hidden.
_MOST_VISIBLE_OF_A_KIND = 4


def build_layers(
    volumes: Sequence[Multiscale], viewer: Any = None, overrides: Overrides | None = None
) -> list[LayerData]:
    """Make a lazy layer for each volume, or for each of its channels.

    Parameters
    ----------
    volumes
        The volumes to show together. A few chunks of each image are read, for its contrast.
    viewer
        The viewer that they are for, whose units and axes they take on. They are not added to it.
    overrides
        Those that have been applied to the volumes, for the layers to remember.

    Returns
    -------
    list of LayerData
        The images, and then the labels, which so lie on top. The first few of each are visible.
    """
    draw_our_layers_progressively()
    volumes = with_implied_units(volumes)
    space = CommonSpace.of(viewer, volumes)
    images: list[LayerData] = []
    labels: list[LayerData] = []
    for volume in volumes:
        same_kind = labels if volume.info.is_labels else images
        layers = _layers_of_volume(volume, space, overrides or Overrides())
        is_visible = not same_kind or len(same_kind) + len(layers) <= _MOST_VISIBLE_OF_A_KIND
        for _, options, _ in layers:
            options["visible"] = is_visible
        same_kind.extend(layers)
    if viewer is not None:
        viewer.layers.events.inserted.connect(_widen_contrast_slider)
    return [*images, *labels]


def split_channels(volume: Multiscale) -> list[Multiscale]:
    """Split a volume into the parts that get a layer each.

    Parameters
    ----------
    volume
        Its first channel axes are split, for as long as that gives at most eight parts. The
        colours of an RGB image are never split.

    Returns
    -------
    list of Multiscale
        The parts, or only the volume itself.
    """
    finest = volume[0]
    splittable_axes = finest.n_channel_dims - int(volume.info.rgb)
    split_sizes: list[int] = []
    for size in finest.shape[:splittable_axes]:
        if math.prod(split_sizes) * size > _MOST_CHANNEL_LAYERS:
            break
        split_sizes.append(size)
    return [volume.channel(index) for index in np.ndindex(*split_sizes)]


def _layers_of_volume(
    volume: Multiscale, space: CommonSpace, overrides: Overrides
) -> list[LayerData]:
    parts = split_channels(volume)
    layers: list[LayerData] = []
    for index, part in enumerate(parts):
        layer_source = LayerSource.create(part, space, overrides)
        channel = part.info.channels[0] if part.info.channels else Channel()

        name = layer_name(volume)
        if len(parts) > 1:
            name += " " + (channel.name or f"c{index}")

        options = {"name": name, **_common_options(layer_source)}
        if part.info.is_labels:
            kind = "labels"
            options |= label_options(part.info)
        else:
            kind = "image"
            options["rgb"] = part.info.rgb
            options["contrast_limits"] = _first_contrast_limits(part)
            if not part.info.rgb:
                options |= channel_color_options(channel, index, len(parts))
        layers.append((layer_source.lazy_data(), options, kind))
    return layers


def _common_options(layer_source: LayerSource) -> dict[str, Any]:
    """Work out the keywords that Image and Labels layers both take."""
    metadata: dict[str, Any] = {LAYER_SOURCE_KEY: layer_source}
    if members := layer_source.volume.info.members:
        metadata[MEMBERS_KEY] = list(members)
    return {
        "multiscale": len(layer_source.levels) > 1,
        "cache": False,  # our own cache is shared by all layers, and hears of writes
        "metadata": metadata,
        **transform_options(layer_source.placement, layer_source.dimensions),
    }


def _first_contrast_limits(image: Multiscale) -> tuple[float, float]:
    info = image.info
    if info.rgb and image[0].dtype == "u1":
        return (0, 255)
    if len(info.channels) == 1 and info.channels[0].window:
        return info.channels[0].window
    return contrast_limits(image[-1].source)


def _widen_contrast_slider(event: Any) -> None:
    """Extend a new layer's slider, whose ends napari sets to the limits that a reader gives."""
    layer = event.value
    if layer_source_of(layer) is not None and hasattr(layer, "contrast_limits_range"):
        low, high = layer.contrast_limits
        lowest, highest = slider_range(np.dtype(layer.dtype), (low, high))
        layer.contrast_limits_range = (min(low, lowest), max(high, highest))
