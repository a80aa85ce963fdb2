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
from napari_volio.gui.layers.transforms import from_napari_units
from napari_volio.gui.layers.volumes import layer_axes

Points = NDArray[np.float64]  # each row is one point

_ELLIPSE_POINTS = 180


@dataclass(frozen=True)
class ViewerAxes:
    """The viewer's dimensions, and how a `Region` measures positions along them.

    A region has all its lengths in one unit, and its times in seconds.

    Attributes
    ----------
    names
        The name of each dimension, such as ("t", "z", "y", "x").
    units
        The viewer's unit for each dimension. All are None while napari ignores units.
    """

    names: tuple[str, ...]
    units: tuple[Unit, ...]

    @classmethod
    def of(cls, viewer: Any, layers: Sequence[Any]) -> ViewerAxes:
        """Name a viewer's dimensions after the layers that regions are cut from.

        Parameters
        ----------
        viewer
            A napari viewer.
        layers
            The one with the most dimensions gives the names.

        Returns
        -------
        ViewerAxes
            Dimensions that only other layers have get default names.
        """
        ndim = viewer.dims.ndim
        layer_names = max((layer_axes(layer) for layer in layers), key=len, default=())
        leading_names = []
        for name in physical_axes(ndim)[: ndim - len(layer_names)]:
            leading_names.append(f"{name}'" if name in layer_names else name)
        units = from_napari_units(viewer.layers.units or [None] * ndim)
        return cls((*leading_names, *layer_names), units)

    @property
    def length_unit(self) -> Unit:
        """The unit of a region's lengths, which is that of the viewer's last dimension."""
        return self.units[-1] if is_length(self.units[-1]) else None

    def factors_from(self, units: Sequence[Unit]) -> NDArray[np.float64]:
        """Work out the factors that convert positions into a region's units.

        Parameters
        ----------
        units
            The units that the positions are in.

        Returns
        -------
        numpy.ndarray
            One factor for each of `units`.
        """
        factors = []
        for unit in units:
            target = "second" if is_time(unit) else self.length_unit
            factors.append(unit_ratio(unit, target))
        return np.array(factors, float)

    def positions_of(self, layer: Any, points: NDArray[Any]) -> Points:
        """Convert points from a layer's data coordinates into a region's.

        Parameters
        ----------
        layer
            A Shapes or Points layer.
        points
            One row for each point, with one column for each dimension of the layer.

        Returns
        -------
        numpy.ndarray
            Of the same shape.
        """
        in_world = [layer.data_to_world(point) for point in np.asarray(points, float)]
        return np.array(in_world, np.float64) * self.factors_from(from_napari_units(layer.units))


def shape_regions(
    layer: Any, axes: ViewerAxes, ranges: Mapping[str, Span], mask: bool
) -> list[Region]:
    """Make a region of the bounding box of each selected shape, or of all if none is selected.

    Parameters
    ----------
    layer
        A Shapes layer, or None. Shapes that enclose nothing are skipped.
    axes
        The viewer's dimensions.
    ranges
        The spans of the axes along which a shape has no extent.
    mask
        Whether the regions keep their outlines, so that what is outside them is blanked.

    Returns
    -------
    list of Region
        At least one.

    Raises
    ------
    RoiError
        If there is no shape that encloses anything.
    """
    regions = []
    for index in _selected_or_all(layer, "Shapes"):
        region = _shape_region(layer, index, axes, ranges, mask)
        if region is not None:
            regions.append(region)
    if not regions:
        raise RoiError("Lines enclose nothing", advice="Draw a rectangle, an ellipse or a polygon.")
    return regions


def point_regions(
    layer: Any, axes: ViewerAxes, ranges: Mapping[str, Span], size: Mapping[str, float]
) -> list[Region]:
    """Make a box around each selected point, or around all if none is selected.

    Parameters
    ----------
    layer
        A Points layer, or None.
    axes
        The viewer's dimensions.
    ranges
        The spans of the axes that the boxes leave open, such as time.
    size
        The length of a box along each of z, y and x.

    Returns
    -------
    list of Region
        At least one.

    Raises
    ------
    RoiError
        If there is no point.
    """
    regions = []
    for index in _selected_or_all(layer, "Points"):
        (position,) = axes.positions_of(layer, layer.data[index : index + 1]).tolist()
        spans = dict(ranges)
        for axis, centre in zip(axes.names[-layer.ndim :], position, strict=True):
            if axis in SPATIAL:
                spans[axis] = (centre - size[axis] / 2, centre + size[axis] / 2)
        regions.append(Region(_region_name(layer, index, "point"), spans, axes.length_unit))
    return regions


def view_region(viewer: Any, axes: ViewerAxes, ranges: Mapping[str, Span]) -> Region:
    """Make a region of what the canvas shows.

    Parameters
    ----------
    viewer
        A napari viewer.
    axes
        Its dimensions.
    ranges
        The spans of the axes that are not on screen.

    Returns
    -------
    Region
        Named "view".

    Raises
    ------
    RoiError
        If the viewer is in 3D.
    """
    if viewer.dims.ndisplay != 2:
        raise RoiError(
            "The current view is a region only in 2D", advice="Switch to 2D, or use a box."
        )
    camera = viewer.scene.camera
    half_sides = np.array(viewer.canvas.viewbox_size(viewer.layers)) / camera.zoom / 2
    factors = axes.factors_from(axes.units)
    spans = dict(ranges)
    for dimension, centre, half_side in zip(
        viewer.dims.displayed, camera.center[-2:], half_sides, strict=True
    ):
        begin = float((centre - half_side) * factors[dimension])
        end = float((centre + half_side) * factors[dimension])
        spans[axes.names[dimension]] = (begin, end)
    return Region("view", spans, axes.length_unit)


def _selected_or_all(layer: Any, layer_type: str) -> list[int]:
    if layer is None or len(layer.data) == 0:
        raise RoiError(
            "No region is marked", advice=f"Add a {layer_type} layer, and mark the regions in it."
        )
    return sorted(layer.selected_data) or list(range(len(layer.data)))


def _region_name(layer: Any, index: int, prefix: str) -> str:
    """Take the feature "name" of a shape or point, or else number it."""
    if "name" in layer.features:
        name = str(layer.features["name"].iloc[index]).strip()
        if name:
            return name
    return f"{prefix}_{index + 1}"


def _shape_region(
    layer: Any, index: int, axes: ViewerAxes, ranges: Mapping[str, Span], mask: bool
) -> Region | None:
    """Make the region of one shape, unless it encloses nothing."""
    shape_type = layer.shape_type[index]
    vertices = np.asarray(layer.data[index], float)
    spanned_dimensions = np.flatnonzero(np.ptp(vertices, axis=0))
    if shape_type in ("line", "path") or len(spanned_dimensions) < 2:
        return None

    if shape_type == "ellipse":
        outline = axes.positions_of(layer, _ellipse_outline(vertices))
        low, high = _ellipse_bounds(axes.positions_of(layer, vertices))
    else:
        outline = axes.positions_of(layer, vertices)
        low, high = outline.min(axis=0), outline.max(axis=0)

    layer_names = axes.names[-layer.ndim :]
    spans = dict(ranges)
    for dimension in spanned_dimensions:
        spans[layer_names[dimension]] = (float(low[dimension]), float(high[dimension]))

    rows, columns = spanned_dimensions[-2:]
    fills_its_box = shape_type == "rectangle" and _is_upright(outline[:, spanned_dimensions])
    polygon = outline[:, [rows, columns]].tolist() if mask and not fills_its_box else []
    return Region(
        name=_region_name(layer, index, "roi"),
        spans=spans,
        unit=axes.length_unit,
        outline=tuple(map(tuple, polygon)),
        plane=(layer_names[rows], layer_names[columns]),
    )


def _is_upright(corners: Points) -> bool:
    """Tell whether a rectangle's sides follow the axes: then each coordinate has two values."""
    return all(len(set(coordinates)) == 2 for coordinates in corners.T)


def _ellipse_outline(corners: Points) -> Points:
    """Trace an ellipse, which napari stores as the four corners of the box around it."""
    first_radius = (corners[1] - corners[0]) / 2
    second_radius = (corners[3] - corners[0]) / 2
    angles = np.linspace(0, 2 * math.pi, _ELLIPSE_POINTS, endpoint=False)[:, np.newaxis]
    centre = corners.mean(axis=0)
    outline: Points = centre + np.cos(angles) * first_radius + np.sin(angles) * second_radius
    return outline


def _ellipse_bounds(corners: Points) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Find an ellipse's exact bounding box, which its traced outline falls just short of."""
    centre = corners.mean(axis=0)
    reach = np.hypot(corners[1] - corners[0], corners[3] - corners[0]) / 2
    return centre - reach, centre + reach
