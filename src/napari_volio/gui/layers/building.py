"""Volumes as napari layer data."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from napari_volio.arrays.dask_view import DaskView
from napari_volio.arrays.info import Channel, VolumeInfo
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.sources.base import Source
from napari_volio.arrays.sources.views import Reinterpreted, with_axes
from napari_volio.datasets.overrides import Overrides
from napari_volio.display.contrast import contrast_limits, full_range
from napari_volio.display.levels import display_levels, needs_window, windowed
from napari_volio.errors import warn
from napari_volio.geometry.axes import stored_axes
from napari_volio.geometry.placement import Placement
from napari_volio.gui.layers.frame import Frame, napari_units, with_shared_unit
from napari_volio.gui.layers.layer_source import KEY, LayerSource, layer_source_of

LayerData = tuple[Any, dict[str, Any], str]

SPLIT_CHANNELS = 8
WINDOW_SUFFIX = " (window)"
_VISIBLE = 4
_COLORMAPS = {
    "FFFFFF": "gray",
    "000000": "gray",
    "00FF00": "green",
    "FF00FF": "magenta",
    "00FFFF": "cyan",
    "FFFF00": "yellow",
    "FF0000": "red",
    "0000FF": "blue",
}
_DEFAULT_COLORMAPS = ("green", "magenta", "cyan", "yellow", "red", "blue", "bop orange", "gray")


def layer_count(volume: Multiscale) -> int:
    return len(list(_channels(volume)))


def layer_data(
    volumes: Sequence[Multiscale], viewer: Any = None, overrides: Overrides | None = None
) -> list[LayerData]:
    """One layer a volume or channel, labels on top, and only the first few of each visible."""
    volumes = with_shared_unit(volumes)
    frame = Frame.of(viewer, volumes)
    layers: dict[bool, list[LayerData]] = {False: [], True: []}
    for volume in volumes:
        same_kind = layers[bool(volume.info.is_labels)]
        channels = list(_channels(volume))
        visible = not same_kind or len(same_kind) + len(channels) <= _VISIBLE
        if needs_window(volume):
            warn(
                f"{volume[0].label} has no level small enough to show whole, so this is a window "
                "on its middle. In Browse volumes you can move the window, or build a pyramid"
            )
        for index, channel in enumerate(channels):
            data, options, kind = _layer(channel, frame, overrides or Overrides())
            stated = (*channel.info.channels, Channel())[0]
            name = _name(volume)
            if len(channels) > 1:
                name = f"{name} {stated.name or f'c{index}'}"
            options |= {"name": name + options["name"], "visible": visible}
            if kind == "image" and not channel.info.rgb:
                options |= _colors(stated, index, len(channels))
            same_kind.append((data, options, kind))
    if viewer is not None:
        viewer.layers.events.inserted.connect(_widen_contrast_range)
    return [*layers[False], *layers[True]]


def add_layers(viewer: Any, layers: Sequence[LayerData]) -> list[Any]:
    return [getattr(viewer, f"add_{kind}")(data, **options) for data, options, kind in layers]


def refresh_layers(viewer: Any) -> None:
    """Draw our layers again, from what their sources hold now."""
    for layer in filter(layer_source_of, viewer.layers):
        layer.refresh()


def _widen_contrast_range(event: Any) -> None:
    """napari takes the limits that a reader gives for the ends of the slider too."""
    layer = event.value
    if layer_source_of(layer) and hasattr(layer, "contrast_limits_range"):
        low, high = layer.contrast_limits
        least, most = full_range(np.dtype(layer.dtype), (low, high))
        layer.contrast_limits_range = (min(low, least), max(high, most))


def _channels(volume: Multiscale) -> Iterator[Multiscale]:
    first = volume[0]
    counts = first.shape[: first.n_channel_dims - volume.info.rgb]
    split = 0
    while split < len(counts) and np.prod(counts[: split + 1]) <= SPLIT_CHANNELS:
        split += 1
    return (volume.channel(index) for index in np.ndindex(*counts[:split]))


def _name(volume: Multiscale) -> str:
    origin, stated = volume[0].origin, volume.info.name
    if origin is None:
        return stated or "volume"
    path = origin.ds_name.removeprefix("volumes/")
    if volume.info.is_known_by_name:
        path = stated or path
    elif not path.strip("0123456789/") or path == "exported_data":
        unnamed = stated in (None, "Image0", origin.location.stem) or str(stated).startswith(
            origin.location.stem
        )
        parts = (
            origin.location.stem,
            (path if path.strip("0") and path[0].isdigit() else "") if unnamed else stated,
        )
        path = " ".join(filter(None, parts))
    return f"{path} level {origin.level}" if origin.level else path


def _layer(volume: Multiscale, frame: Frame, overrides: Overrides) -> LayerData:
    part = windowed(volume) if needs_window(volume) else volume
    shown = show(volume, part, frame, overrides)
    info, placement = volume.info, shown.placement
    metadata: dict[str, Any] = {KEY: shown}
    if info.members:
        metadata["members"] = list(info.members)
    options = {
        "name": WINDOW_SUFFIX * shown.is_window,
        "multiscale": len(shown.levels) > 1,
        "cache": False,  # ours is shared by all layers, and hears of writes
        "metadata": metadata,
        **transform_options(placement, shown.axes[: len(shown.axes) - info.rgb]),
    }
    if info.is_labels:
        return data_of(shown), options | _label_options(info), "labels"
    stated = info.channels[0].window if len(info.channels) == 1 else None
    if info.rgb and volume[0].dtype == "u1":
        stated = (0, 255)
    limits = stated or contrast_limits(part[-1].source)
    return data_of(shown), options | {"rgb": info.rgb, "contrast_limits": limits}, "image"


def show(volume: Multiscale, part: Multiscale, frame: Frame, overrides: Overrides) -> LayerSource:
    first = part[0]
    own = stored_axes(first.channel_axes, first.placement.axes)
    sliders = own[: first.n_channel_dims - first.info.rgb]
    placement = frame.fit(first.placement, bool(sliders))
    axes = (*sliders, *placement.axes, *own[len(sliders) : first.n_channel_dims])
    levels = [with_axes(_as_napari_type(level), own, axes) for level in display_levels(part)]
    return LayerSource(volume, part, axes, placement, tuple(levels), overrides)


def _as_napari_type(source: Source) -> Source:
    return Reinterpreted(source, "u1") if source.dtype == bool else source


def data_of(shown: LayerSource) -> Any:
    levels = [DaskView.of(level) for level in shown.levels]
    return levels if len(levels) > 1 else levels[0]


def transform_options(placement: Placement, axes: Sequence[str]) -> dict[str, Any]:
    full = placement.with_axes(axes)
    options = {
        "scale": tuple(map(float, full.voxel_size)),
        "translate": tuple(map(float, full.translation)),
        "units": napari_units(full.units),
        "axis_labels": tuple(axis.rstrip("^") for axis in axes),
    }
    return options | {"affine": np.array(full.affine)} if full.affine else options


def _colors(stated: Channel, index: int, count: int) -> dict[str, Any]:
    colormap = _DEFAULT_COLORMAPS[index] if count > 1 else "gray"
    if stated.color and (stated.color != "FFFFFF" or count == 1):
        colormap = _COLORMAPS.get(stated.color, f"#{stated.color}")
    return {"colormap": colormap, "blending": "additive" if count > 1 else "translucent"}


def _label_options(info: VolumeInfo) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if info.label_colors:
        colors = {
            id_: np.clip(np.array(rgba) / 255, 0, 1) for id_, rgba in info.label_colors.items()
        }
        options["colormap"] = {None: np.array([0.5, 0.5, 0.5, 1]), 0: np.zeros(4), **colors}
    if rows := info.label_properties:
        keys = dict.fromkeys(key for row in rows.values() for key in row)
        options["features"] = {key: [row.get(key) for row in rows.values()] for key in keys}
        options["features"]["index"] = list(rows)
    return options


def move_window(layer: Any, centre: Sequence[float], viewer: Any) -> None:
    """Show another part of an oversized volume. `centre` is a fraction of each spatial axis."""
    old = layer_source_of(layer)
    if old is None or not old.is_window:
        return
    frame = replace(Frame.of(viewer), axes=frozenset(old.placement.axes))
    frame = replace(frame, length=old.placement.units[-1] or frame.length)
    new = show(old.volume, windowed(old.volume, centre), frame, old.overrides)
    moved = (new.placement.translation - old.placement.translation) / old.placement.voxel_size
    visible, layer.visible = layer.visible, False
    layer.metadata[KEY] = new
    layer.data = data_of(new)
    layer.translate = (
        layer.translate
        + np.array(new.placement.along(new.axes[: layer.ndim], moved, 0)) * layer.scale
    )
    layer.visible = visible
