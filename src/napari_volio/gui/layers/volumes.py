"""Any Image or Labels layer as a volume, placed where the layer stands.

A layer that still shows what we gave it leads back to its file's volume, with its stored levels
and all else that the file says. Any other layer's volume is made from its arrays.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from napari_volio.arrays.array import Array
from napari_volio.arrays.dask_view import DaskView
from napari_volio.arrays.info import Channel, VolumeInfo
from napari_volio.arrays.levels import as_labels
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.sources.base import Source
from napari_volio.arrays.sources.external import ExternalArray
from napari_volio.arrays.sources.strokes import Painted
from napari_volio.arrays.sources.views import with_axes
from napari_volio.conventions.placing import guess_factors
from napari_volio.geometry.axes import (
    PHYSICAL,
    is_channel,
    parse_axis,
    physical_axes,
    standard_order,
    stored_axes,
)
from napari_volio.geometry.placement import Placement
from napari_volio.gui.layers.layer_source import LayerSource, layer_source_in, layer_source_of
from napari_volio.gui.layers.transforms import placement_of_layer

# A layer has not been moved while its matrix differs by no more than these rounding errors.
_ERROR_OF_EACH_ENTRY = 1e-12
_ERROR_OF_LARGEST_ENTRY = 1e-14
_RGB_AXIS = "s^"


def volume_of(layer: Any) -> Multiscale:
    """Take a layer as a volume. No voxels are read.

    Parameters
    ----------
    layer
        Any Image or Labels layer.

    Returns
    -------
    Multiscale
        With the layer's brush strokes, and its scale, translate and other transforms.

    Examples
    --------
    >>> from napari.layers import Image
    >>> layer = Image(np.zeros((10, 20), "uint8"), scale=(4, 4), translate=(2, 102))
    >>> tuple(volume_of(layer).roi.begin), tuple(volume_of(layer).roi.shape)
    ((0, 100), (40, 80))
    """
    data, state, kind = layer.as_layer_data_tuple()
    return volume_from_layer_data(data, state, kind)


def volume_from_layer_data(data: Any, state: Mapping[str, Any], kind: str) -> Multiscale:
    """Take a layer data tuple, which is what writers get, as a volume.

    Parameters
    ----------
    data
        The layer's array, or a list of its levels.
    state
        The layer's settings.
    kind
        "image" or "labels".

    Returns
    -------
    Multiscale
        As for `volume_of`.
    """
    arrays = data if state.get("multiscale") else [data]
    levels = [_as_source(array) for array in arrays]
    layer_source = layer_source_in(state.get("metadata") or {})
    if layer_source is not None and _still_shows(layer_source, levels[0]):
        volume = _volume_behind_our_layer(layer_source, levels[0], state)
    else:
        volume = _volume_from_arrays(levels, state, layer_source)

    if kind == "labels":
        volume = as_labels(volume)
    channels = volume.info.channels
    if kind == "image" and not volume.info.rgb and volume[0].n_channel_dims == 0:
        stated_name = channels[0].name if channels else None
        channels = (_channel_as_displayed(state, stated_name),)
    return volume.with_info(is_labels=kind == "labels", channels=channels)


def layer_axes(layer: Any) -> tuple[str, ...]:
    """Name each of a layer's dimensions.

    Parameters
    ----------
    layer
        Any napari layer.

    Returns
    -------
    tuple of str
        Such as ("c^", "z", "y", "x"). If the layer's axis labels are not such names, its last
        dimensions are taken for t, z, y and x.
    """
    return _dimension_names(layer.axis_labels, layer.ndim, layer_source_of(layer))


def _dimension_names(
    axis_labels: Sequence[str], ndim: int, layer_source: LayerSource | None
) -> tuple[str, ...]:
    if layer_source is not None and len(layer_source.dimensions) == ndim:
        return layer_source.dimensions
    names = tuple(parse_axis(label) for label in axis_labels)
    known_names = set(names) & {*PHYSICAL, "c^"}
    if len(known_names) == ndim and {"y", "x"} <= known_names:
        return names
    return physical_axes(ndim)


def _as_source(array: Any) -> Source:
    source = array.source if isinstance(array, DaskView) else None
    return ExternalArray(array) if source is None else source


def _still_shows(layer_source: LayerSource, finest: Source) -> bool:
    """Tell whether a layer's data is what we gave it, apart from brush strokes.

    The metadata alone cannot tell, since it stays when a script replaces `layer.data`.
    """
    unpainted = finest.base if isinstance(finest, Painted) else finest
    return unpainted is layer_source.levels[0].data


def _volume_behind_our_layer(
    layer_source: LayerSource, finest: Source, state: Mapping[str, Any]
) -> Multiscale:
    volume = layer_source.volume
    if isinstance(finest, Painted):
        # Only the finest level has the strokes, so the coarser ones are left out.
        volume_axes = stored_axes(volume[0].channel_axes, volume[0].placement.axes)
        painted = with_axes(finest, layer_source.axes, volume_axes)
        volume = Multiscale([volume[0].replace(painted)])
    return _moved_with_layer(volume, layer_source, state)


def _moved_with_layer(
    volume: Multiscale, layer_source: LayerSource, state: Mapping[str, Any]
) -> Multiscale:
    """Apply to `volume` whatever the user has changed about the layer's transforms."""
    axes = volume[0].placement.axes
    original = layer_source.placement.with_axes(axes)
    current = placement_of_layer(state, layer_source.dimensions).with_axes(axes)
    if _is_same_position(current, original):
        return volume  # which keeps the file's own units and exact numbers

    # A Roi begins at the corner of voxel 0 in some formats, and at its centre in others.
    voxels_to_first_centre = (original.translation - original.offset) / original.voxel_size
    offset = current.translation - voxels_to_first_centre * current.voxel_size
    return volume.moved_to(replace(current, offset=offset))


def _is_same_position(current: Placement, original: Placement) -> bool:
    if current.units != original.units:
        return False
    matrix = original.index_to_world()
    tolerance = _ERROR_OF_LARGEST_ENTRY * np.abs(matrix).max()
    return np.allclose(current.index_to_world(), matrix, rtol=_ERROR_OF_EACH_ENTRY, atol=tolerance)


def _volume_from_arrays(
    levels: list[Source], state: Mapping[str, Any], layer_source: LayerSource | None
) -> Multiscale:
    """Make a volume of a layer's own arrays, with their axes put into our standard order."""
    is_rgb = bool(state.get("rgb"))
    ndim = levels[0].ndim - int(is_rgb)
    dimensions = _dimension_names(state.get("axis_labels") or (), ndim, layer_source)
    data_axes = (*dimensions, _RGB_AXIS) if is_rgb else dimensions
    volume_axes = [data_axes[index] for index in standard_order(data_axes)]
    channel_names = [axis.removesuffix("^") for axis in volume_axes if is_channel(axis)]
    physical = slice(len(channel_names), None)

    placement = placement_of_layer(state, dimensions).with_axes(volume_axes[physical])
    arrays: list[Array] = []
    for level in levels:
        source = with_axes(level, data_axes, volume_axes)
        if arrays:  # a layer knows only the shapes of its coarser levels
            factors = guess_factors(arrays[-1].shape[physical], source.shape[physical])
            placement = placement.coarser(factors)
        arrays.append(Array.placed(source, placement, channel_names, VolumeInfo(rgb=is_rgb)))
    return Multiscale(arrays)


def _channel_as_displayed(state: Mapping[str, Any], stated_name: str | None) -> Channel:
    """Describe an Image layer's colour and contrast, so that an export opens looking the same."""
    limits = state.get("contrast_limits")
    window = None if limits is None else [float(limit) for limit in limits]
    color = _last_color(state.get("colormap"))
    return Channel.parse(stated_name or state.get("name"), color, window)


def _last_color(colormap: Any) -> str | None:
    """Return the colour of a colormap's highest value, as RRGGBB."""
    if not isinstance(colormap, dict) or colormap.get("colors") is None:
        return None
    rgb = np.asarray(colormap["colors"][-1][:3])
    return bytes(np.rint(255 * rgb).astype("u1")).hex()
