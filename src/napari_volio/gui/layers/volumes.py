"""Any Image or Labels layer as a volume, placed as the layer now stands."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from napari.utils.transforms import CompositeAffine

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
from napari_volio.geometry.coordinate import Coordinate
from napari_volio.geometry.placement import Placement, as_matrix
from napari_volio.gui.layers.frame import units_of
from napari_volio.gui.layers.layer_source import KEY, LayerSource


def volume_of(layer: Any, *, beyond_window: bool = True) -> Multiscale:
    return volume_from(*layer.as_layer_data_tuple(), beyond_window=beyond_window)


def volume_from(
    data: Any, state: Mapping[str, Any], kind: str, *, beyond_window: bool = False
) -> Multiscale:
    """From a layer data tuple, which is what writers get."""
    levels = [_as_source(level) for level in (data if state.get("multiscale") else [data])]
    shown = (state.get("metadata") or {}).get(KEY)
    unpainted = levels[0].base if isinstance(levels[0], Painted) else levels[0]
    if isinstance(shown, LayerSource) and unpainted is shown.levels[0]:
        volume = _ours(shown, levels[0], state, beyond_window)
    else:
        volume = _foreign(levels, state, shown if isinstance(shown, LayerSource) else None)
    if kind == "labels":
        volume = as_labels(volume)
    info = volume.info
    channels = info.channels
    if kind == "image" and not info.rgb and not volume[0].n_channel_dims:
        channels = (_channel(state, channels[0].name if channels else None),)
    return volume.with_info(is_labels=kind == "labels", channels=channels)


def layer_axes(layer: Any) -> tuple[str, ...]:
    """The name of each of a layer's dimensions."""
    return _axes(layer.axis_labels, layer.ndim, layer.metadata.get(KEY))


def _axes(labels: Sequence[str], ndim: int, shown: Any) -> tuple[str, ...]:
    if isinstance(shown, LayerSource) and len(shown.axes) - shown.volume.info.rgb == ndim:
        return shown.axes[:ndim]
    names = tuple(map(parse_axis, labels))
    known = len(set(names) & {*PHYSICAL, "c^"}) == ndim and {"y", "x"} <= set(names)
    return names if known else physical_axes(ndim)


def _as_source(data: Any) -> Source:
    return (data.source if isinstance(data, DaskView) else None) or ExternalArray(data)


def _channel(state: Mapping[str, Any], name: str | None) -> Channel:
    colormap = state.get("colormap")
    colors = colormap.get("colors") if isinstance(colormap, dict) else None
    color = (
        None
        if colors is None
        else bytes(np.rint(255 * np.asarray(colors[-1][:3])).astype("u1")).hex()
    )
    limits = state.get("contrast_limits")
    return Channel.parse(
        name or state.get("name"), color, None if limits is None else map(float, limits)
    )


def placement_from(state: Mapping[str, Any], axes: Sequence[str]) -> Placement:
    """Over `axes`, one a dimension of the layer. The Roi begins at the corner of voxel 0."""
    count = len(axes)
    scale = np.asarray(state.get("scale", [1] * count), float)
    translate = np.asarray(state.get("translate", [0] * count), float)
    turned = CompositeAffine(scale, translate, rotate=state.get("rotate"), shear=state.get("shear"))
    affine = np.asarray(
        np.eye(count + 1) if state.get("affine") is None else state["affine"], float
    )
    matrix = affine @ turned.affine_matrix
    size, centre, rest = np.diag(matrix)[:-1], matrix[:-1, -1], None
    if not (
        (size > 0).all() and np.allclose(matrix[:-1, :-1], np.diag(size), 0, 1e-12 * size.max())
    ):
        size, centre = np.abs(scale), translate
        grid = Placement.at_corner(centre - size / 2, size).index_to_world()
        rest = as_matrix(matrix @ np.linalg.inv(grid))
    units = units_of(state.get("units") or [None] * count)
    corner = Coordinate(centre - size / 2)
    return Placement(
        tuple(axes), Coordinate(size), corner, Coordinate(centre), units, rest, "layer"
    )


def _ours(
    shown: LayerSource, source: Source, state: Mapping[str, Any], beyond_window: bool
) -> Multiscale:
    part, first = shown.part, shown.part[0]
    if isinstance(source, Painted):  # the coarser levels lack the strokes
        own = stored_axes(first.channel_axes, first.placement.axes)
        part = Multiscale([first.replace(with_axes(source, shown.axes, own))])
    volume = shown.volume if beyond_window and part is shown.part else part
    axes = first.placement.axes
    before = shown.placement.with_axes(axes)
    now = placement_from(state, shown.axes[: len(shown.axes) - first.info.rgb]).with_axes(axes)
    scale = np.abs(before.index_to_world()).max()
    if now.units == before.units and np.allclose(
        now.index_to_world(), before.index_to_world(), 1e-12, 1e-14 * scale
    ):
        return volume
    anchor = (before.translation - before.offset) / before.voxel_size
    moved = replace(now, offset=now.translation - anchor * now.voxel_size)
    skipped = (first.offset - volume[0].offset) / first.voxel_size
    return volume.moved_to(moved.at(moved.offset - skipped * moved.voxel_size))


def _foreign(
    levels: list[Source], state: Mapping[str, Any], shown: LayerSource | None
) -> Multiscale:
    rgb = bool(state.get("rgb"))
    axes = _axes(state.get("axis_labels") or (), levels[0].ndim - rgb, shown)
    stored = (*axes, *["s^"] * rgb)
    ordered = [stored[at] for at in standard_order(stored)]
    channels = [axis[:-1] for axis in ordered if is_channel(axis)]
    placement = placement_from(state, axes).with_axes(ordered[len(channels) :])
    arrays: list[Array] = []
    for level in levels:
        source = with_axes(level, stored, ordered)
        if arrays:
            finer = arrays[-1].shape[len(channels) :]
            placement = placement.coarser(guess_factors(finer, source.shape[len(channels) :]))
        arrays.append(Array.placed(source, placement, channels, VolumeInfo(rgb=rgb)))
    return Multiscale(arrays)
