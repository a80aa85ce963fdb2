"""Working out a layer's `View` from its sliders and from napari's camera."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from napari_volio.arrays.boxes import whole_box, with_span
from napari_volio.display.camera import Camera, Floats, in_voxels
from napari_volio.display.levels import Level
from napari_volio.display.views import View
from napari_volio.gui.drawing.napari_private import Slice, level_for_zoom
from napari_volio.gui.layers.transforms import from_napari_units, unit_factors


def whole_view(layer: Any, slice_: Slice) -> View | None:
    """Take all of a layer's slice for visible.

    Parameters
    ----------
    layer, slice_
        One of our layers, and where its sliders stand.

    Returns
    -------
    View or None
        Its level is the one that the user has locked, if any. None if the slice misses the layer.
    """
    if slice_.spans is None:
        return None
    whole = whole_box(layer.data.shape)
    box = tuple(slice_.spans.get(axis, span) for axis, span in enumerate(whole))
    return View(
        box,
        slice_.displayed,
        sliced=tuple(sorted(slice_.spans)),
        centre=tuple((span.start + span.stop) // 2 for span in box),
        level=layer.locked_data_level,
        is_3d=slice_.is_3d,
        projection=str(layer.projection_mode),
    )


def view_without_window(layer: Any, levels: Sequence[Level], whole: View) -> View:
    """Follow the level and the corners that napari has chosen.

    Parameters
    ----------
    layer, levels, whole
        The layer, its levels, and its `whole_view`.

    Returns
    -------
    View
    """
    if whole.level is not None:
        return whole
    if whole.is_3d:
        return replace(whole, level=len(levels) - 1)
    level = levels[layer.data_level]
    box = whole.box
    for axis in whole.displayed:
        first, last = layer.corner_pixels[:, axis].tolist()
        # After the axes are rolled, the corners along the new one are both 0.
        is_to_the_end = last == 0 or last == level.data.shape[axis] - 1
        stop = box[axis].stop if is_to_the_end else math.ceil((last + 1) * level.factors[axis])
        box = with_span(box, axis, math.floor(first * level.factors[axis]), stop)
    return replace(whole, box=box, level=level.number)


def view_in_window(
    layer: Any, levels: Sequence[Level], whole: View, viewer: Any, to_world: Floats
) -> View:
    """Find what a viewer's camera sees of a layer.

    Parameters
    ----------
    layer, levels, whole
        As for `view_without_window`.
    viewer
        The one that shows the layer.
    to_world
        The layer's homogeneous matrix, in the viewer's units.

    Returns
    -------
    View
    """
    displayed = list(whole.displayed)
    to_world = to_world[np.ix_([*displayed, -1], [*displayed, -1])]
    screen = np.maximum(viewer.canvas.viewbox_size(viewer.layers), 1)
    camera = _camera_of(viewer, screen, len(displayed))
    if not whole.is_3d:
        bounds = camera.bounds_2d(to_world)
        view = _within(whole, bounds, bounds.mean(axis=0))
        if view.level is not None:
            return view
        factors = np.array([level.factors for level in levels])[:, displayed]
        return replace(view, level=level_for_zoom(bounds[1] - bounds[0], screen, factors))
    if getattr(layer, "depiction", None) == "plane" and whole.level is None:
        return replace(whole, level=len(levels) - 1)  # its position is in that level's voxels
    if len(displayed) < 3:
        return whole
    shape = np.array(layer.data.shape, float)[displayed]
    in_view = camera.bounds_3d(to_world, shape)
    if in_view is None:
        in_view = np.full((2, 3), -2.0)  # a box outside the layer
    return _within(whole, in_view, in_voxels(camera.centre, to_world))


def unit_ratios(layer: Any, dims: Any) -> Floats:
    """Compare a layer's units with those of its viewer, which follow all of its layers.

    Parameters
    ----------
    layer, dims
        The layer, and its viewer's `dims` or None.

    Returns
    -------
    ndarray
        For each axis, the size of the layer's unit in the viewer's.
    """
    world_units = tuple(dims.units or ())[-layer.ndim :] if dims else ()
    if len(world_units) < layer.ndim or world_units == tuple(layer.units):
        return np.ones(layer.ndim)
    return unit_factors(layer, from_napari_units(world_units))


def _camera_of(viewer: Any, screen: Floats, ndim: int) -> Camera:
    camera = viewer.scene.camera
    centre = np.array(camera.center[-ndim:], float)
    half_size = screen / camera.zoom / 2
    if ndim < 3:
        return Camera(centre, half_size)
    return Camera(centre, half_size, camera.view_direction, camera.up_direction, camera.perspective)


def _within(whole: View, bounds: Floats, centre: Floats) -> View:
    """Narrow a view to the voxels that two corners touch."""
    box = whole.box
    middle = list(whole.centre)
    for axis, low, high, at in zip(whole.displayed, *bounds, centre, strict=True):
        box = with_span(box, axis, math.floor(low + 0.5), math.floor(high + 0.5) + 1)
        middle[axis] = round(at)
    return replace(whole, box=box, centre=tuple(middle))
