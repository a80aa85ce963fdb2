"""Turning volumes into the layer data that napari takes from a reader."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from napari_volio.arrays.info import Channel
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.datasets.overrides import Overrides
from napari_volio.display.contrast import Contrast, contrast_around, estimate_contrasts
from napari_volio.gui.drawing.layer_display import draw_our_layers_progressively
from napari_volio.gui.layers.appearance import (
    Role,
    channel_color_options,
    label_options,
    layer_name,
    overlay_options,
    role_of,
)
from napari_volio.gui.layers.arrival import (
    LOOK_KEY,
    Look,
    lowest_role,
    report_time_step,
    shows_an_overlay,
    welcome_layers,
)
from napari_volio.gui.layers.common_space import CommonSpace, with_implied_units
from napari_volio.gui.layers.layer_source import LAYER_SOURCE_KEY, MEMBERS_KEY, LayerSource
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
        From the bottom to the top: raw images, overlays, and labels. The first few images and the
        first few labels are visible.
    """
    draw_our_layers_progressively()
    volumes = with_implied_units(volumes)
    space = CommonSpace.of(viewer, volumes)
    overrides = overrides or Overrides()
    volumes = [_with_time_step(volume, space) for volume in volumes]

    images = [volume for volume in volumes if not volume.info.is_labels]
    layers = _image_layers(images, viewer, space, overrides)
    label_layers: list[LayerData] = []
    for volume in volumes:
        if volume.info.is_labels:
            label_layers += _label_layers(volume, len(label_layers), space, overrides)
    if viewer is not None:
        welcome_layers(viewer, space.clock)
    return [*layers, *label_layers]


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


def _with_time_step(volume: Multiscale, space: CommonSpace) -> Multiscale:
    timed = space.with_time_step(volume)
    if timed is not volume and space.clock is not None:
        report_time_step(layer_name(volume), space.clock)
    return timed


def _image_layers(
    images: Sequence[Multiscale], viewer: Any, space: CommonSpace, overrides: Overrides
) -> list[LayerData]:
    images = sorted(images, key=lambda image: (role_of(image), not _hides_what_is_below(image)))
    parts_of_images = [split_channels(image) for image in images]
    contrasts = iter(_contrasts([part for parts in parts_of_images for part in parts]))
    bottom_role = min([lowest_role(viewer), *map(role_of, images)])
    has_overlay = shows_an_overlay(viewer)

    layers: list[LayerData] = []
    for image, parts in zip(images, parts_of_images, strict=True):
        role = role_of(image)
        is_overlay = role > bottom_role and role != Role.CHANNEL
        shown_count = len(parts) if _starts_visible(len(layers), len(parts)) else 0
        if is_overlay:  # its first channels mean something by themselves
            shown_count = max(shown_count, _MOST_VISIBLE_OF_A_KIND - len(layers))
        for index, part in enumerate(parts):
            data, options = _data_and_options(part, _name(image, parts, index), space, overrides)
            contrast = next(contrasts)
            options["metadata"][LOOK_KEY] = Look(role, contrast.slider_range)
            options |= {"visible": index < shown_count, "contrast_limits": contrast.limits}
            options["rgb"] = part.info.rgb
            if not part.info.rgb:
                options |= channel_color_options(_channel(part), index, len(parts), is_overlay)
            if is_overlay:
                options |= overlay_options(is_lowest=index == 0 and not has_overlay)
            layers.append((data, options, "image"))
        has_overlay |= is_overlay and shown_count > 0
    return layers


def _label_layers(
    volume: Multiscale, layers_so_far: int, space: CommonSpace, overrides: Overrides
) -> list[LayerData]:
    parts = split_channels(volume)
    layers: list[LayerData] = []
    for index, part in enumerate(parts):
        data, options = _data_and_options(part, _name(volume, parts, index), space, overrides)
        options |= {"visible": _starts_visible(layers_so_far, len(parts)), **label_options(part)}
        layers.append((data, options, "labels"))
    return layers


def _starts_visible(layers_so_far: int, new_layers: int) -> bool:
    return layers_so_far == 0 or layers_so_far + new_layers <= _MOST_VISIBLE_OF_A_KIND


def _hides_what_is_below(image: Multiscale) -> bool:
    parts = split_channels(image)
    blending = channel_color_options(_channel(parts[0]), 0, len(parts))["blending"]
    return bool(blending != "additive")


def _channel(part: Multiscale) -> Channel:
    return part.info.channels[0] if part.info.channels else Channel()


def _name(volume: Multiscale, parts: Sequence[Multiscale], index: int) -> str:
    if len(parts) == 1:
        return layer_name(volume)
    return f"{layer_name(volume)} {_channel(parts[index]).name or f'c{index}'}"


def _data_and_options(
    part: Multiscale, name: str, space: CommonSpace, overrides: Overrides
) -> tuple[Any, dict[str, Any]]:
    """Make a layer's data, and the keywords that Image and Labels layers both take."""
    layer_source = LayerSource.create(part, space, overrides)
    metadata: dict[str, Any] = {LAYER_SOURCE_KEY: layer_source}
    if members := layer_source.volume.info.members:
        metadata[MEMBERS_KEY] = list(members)
    return layer_source.lazy_data(), {
        "name": name,
        "multiscale": len(layer_source.levels) > 1,
        "cache": False,  # our own cache is shared by all layers, and hears of writes
        "metadata": metadata,
        **transform_options(layer_source.placement, layer_source.dimensions),
    }


def _contrasts(images: Sequence[Multiscale]) -> list[Contrast]:
    """Take each image's contrast from its file, and estimate the rest together."""
    stated = [_stated_contrast(image) for image in images]
    unknown = [image for image, contrast in zip(images, stated, strict=True) if contrast is None]
    estimates = iter(estimate_contrasts([image[-1].source for image in unknown]))
    return [contrast or next(estimates) for contrast in stated]


def _stated_contrast(image: Multiscale) -> Contrast | None:
    info, dtype = image.info, image[0].dtype
    if info.rgb and dtype == "u1":
        return contrast_around((0, 255), dtype)
    if len(info.channels) == 1 and info.channels[0].window:
        return contrast_around(info.channels[0].window, dtype)
    return None
