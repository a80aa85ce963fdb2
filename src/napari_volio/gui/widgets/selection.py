"""Regions from what is in the viewer: shapes, points and the view itself."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_volio.errors import RoiError
from napari_volio.export.regions.region import Region, Span
from napari_volio.geometry.axes import SPATIAL, physical_axes
from napari_volio.geometry.units import Unit, is_length, is_time, unit_ratio
from napari_volio.gui.layers.frame import units_of
from napari_volio.gui.layers.volumes import layer_axes

_ELLIPSE_POINTS = 180


@dataclass(frozen=True)
class World:
    """The viewer's dimensions, and how a Region measures them."""

    axes: tuple[str, ...]
    units: tuple[Unit, ...]  # all None while napari ignores units

    @classmethod
    def of(cls, viewer: Any, layers: Sequence[Any]) -> World:
        """The axes are named by the chosen layer that has most."""
        count = viewer.dims.ndim
        named = max(map(layer_axes, layers), key=len, default=())
        rest = [axis if axis not in named else f"{axis}'" for axis in physical_axes(count)]
        units = units_of(viewer.layers.units or [None] * count)
        return cls((*rest[: count - len(named)], *named), units)

    @property
    def unit(self) -> Unit:
        return self.units[-1] if is_length(self.units[-1]) else None

    def ratios(self, units: Sequence[Unit]) -> NDArray[np.float64]:
        """From `units`, one a trailing axis, to a Region's."""
        return np.array(
            [unit_ratio(u, "second" if is_time(u) else self.unit) for u in units], float
        )

    def points(self, layer: Any, data: NDArray[Any]) -> NDArray[np.float64]:
        world = [layer.data_to_world(point) for point in np.asarray(data, float)]
        return np.array(world, np.float64) * self.ratios(units_of(layer.units))


def _chosen(layer: Any, what: str) -> list[int]:
    if layer is None or not len(layer.data):
        raise RoiError(f"add a {what} layer, and mark the regions in it")
    return sorted(layer.selected_data) or list(range(len(layer.data)))


def _name(layer: Any, index: int, stem: str) -> str:
    named = "name" in layer.features and str(layer.features["name"].iloc[index]).strip()
    return named or f"{stem}_{index + 1}"


def shape_regions(layer: Any, world: World, ranges: Mapping[str, Span], mask: bool) -> list[Region]:
    """The selected shapes, or all. `ranges` gives the axes that a shape does not span."""
    regions = []
    for index in _chosen(layer, "Shapes"):
        kind, vertices = layer.shape_type[index], np.asarray(layer.data[index], float)
        if kind in ("line", "path"):
            continue
        outline = world.points(layer, _ellipse(vertices) if kind == "ellipse" else vertices)
        low, high = outline.min(axis=0), outline.max(axis=0)
        if kind == "ellipse":
            corners = world.points(layer, vertices)
            reach = np.hypot(corners[1] - corners[0], corners[3] - corners[0]) / 2
            low, high = corners.mean(axis=0) - reach, corners.mean(axis=0) + reach
        spanned = np.flatnonzero(np.ptp(vertices, axis=0))
        if len(spanned) < 2:
            continue
        names = [world.axes[at - layer.ndim] for at in spanned]
        spans = {
            name: (float(low[at]), float(high[at])) for name, at in zip(names, spanned, strict=True)
        }
        upright = kind == "rectangle" and all(len(set(outline[:, at])) == 2 for at in spanned)
        points = outline[:, spanned[-2:]].tolist() if mask and not upright else []
        plane = (names[-2], names[-1])
        name = _name(layer, index, "roi")
        regions.append(
            Region(name, {**ranges, **spans}, world.unit, tuple(map(tuple, points)), plane)
        )
    if not regions:
        raise RoiError("lines enclose nothing; draw a rectangle, an ellipse or a polygon")
    return regions


def _ellipse(corners: NDArray[np.float64]) -> NDArray[np.float64]:
    angles = np.linspace(0, 2 * math.pi, _ELLIPSE_POINTS, endpoint=False)[:, None]
    first, second = (corners[1] - corners[0]) / 2, (corners[3] - corners[0]) / 2
    points: NDArray[np.float64] = (
        corners.mean(axis=0) + np.cos(angles) * first + np.sin(angles) * second
    )
    return points


def point_regions(
    layer: Any, world: World, ranges: Mapping[str, Span], size: Mapping[str, float]
) -> list[Region]:
    """A box of `size` around each selected point, or around all."""
    regions = []
    for index in _chosen(layer, "Points"):
        position = dict(
            zip(
                world.axes[-layer.ndim :],
                world.points(layer, layer.data[index : index + 1])[0].tolist(),
                strict=True,
            )
        )
        spans = {
            axis: (at - size[axis] / 2, at + size[axis] / 2)
            for axis, at in position.items()
            if axis in SPATIAL
        }
        regions.append(Region(_name(layer, index, "point"), {**ranges, **spans}, world.unit))
    return regions


def view_region(viewer: Any, world: World, ranges: Mapping[str, Span]) -> Region:
    if viewer.dims.ndisplay != 2:
        raise RoiError("the current view is a region only in 2D; switch to 2D, or use a box")
    camera, ratios = viewer.scene.camera, world.ratios(world.units)
    halves = np.array(viewer.canvas.viewbox_size(viewer.layers)) / camera.zoom / 2
    spans = {
        world.axes[at]: (float((centre - half) * ratios[at]), float((centre + half) * ratios[at]))
        for at, centre, half in zip(viewer.dims.displayed, camera.center[-2:], halves, strict=True)
    }
    return Region("view", {**ranges, **spans}, world.unit)
