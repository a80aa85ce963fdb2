"""Finding and moving the centre of the view, in world units or in the voxels of a layer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_volio.errors import OptionError
from napari_volio.geometry.axes import is_channel
from napari_volio.geometry.positions import Notation, format_number
from napari_volio.gui.layers.layer_list import volume_layers
from napari_volio.gui.layers.regions import ViewerAxes
from napari_volio.gui.layers.transforms import unit_factors
from napari_volio.gui.layers.volumes import layer_axes

Point = NDArray[np.float64]  # one value for each dimension of the viewer, or of a layer


def reference_layer(viewer: Any) -> Any:
    """Choose the layer in whose voxels positions are counted.

    Parameters
    ----------
    viewer
        A napari viewer.

    Returns
    -------
    napari.layers.Layer or None
        The topmost Image or Labels layer that is selected, or else visible, or else there at all.
    """
    layers = volume_layers(viewer)
    selected = [layer for layer in layers if layer in viewer.layers.selection]
    visible = [layer for layer in layers if layer.visible]
    return (selected or visible or layers or [None])[-1]


class Navigator:
    """Reads and writes the position at the centre of a view, for the layers as they are now.

    Parameters
    ----------
    viewer
        A napari viewer.
    layer
        An Image or Labels layer of that viewer.
    in_voxels
        Whether positions count the voxels of `layer`. Otherwise they are in the viewer's units.
    x_first
        Whether x comes first in a position.

    Attributes
    ----------
    notation
        The axes, order and units of a position. Channel sliders are no part of it.
    """

    def __init__(self, viewer: Any, layer: Any, in_voxels: bool, x_first: bool):
        self._viewer = viewer
        self._layer = layer
        self._in_voxels = in_voxels
        self._world = ViewerAxes.of(viewer, volume_layers(viewer))
        self._names = layer_axes(layer) if in_voxels else self._world.names
        axes = tuple(name for name in self._names if not is_channel(name))
        units = None
        if not in_voxels:
            units = tuple(self._world.units[self._names.index(axis)] for axis in axes)
        self.notation = Notation(axes, units, x_first)

    def position(self) -> dict[str, float]:
        """Find the voxel at the centre of the view.

        Returns
        -------
        dict
            Its index along each axis, or where its middle lies in the world. The view's own centre
            is often on the border between two voxels, and so could lead back to either.
        """
        centre = self._centre()
        voxel = np.round(self._to_voxels(self._layer, centre))  # as napari picks a plane
        values = voxel if self._in_voxels else self._to_world(voxel, centre)
        return {axis: float(values[self._names.index(axis)]) for axis in self.notation.axes}

    def go_to(self, position: Mapping[str, float]) -> None:
        """Put a position at the centre of the view. The zoom and the angles stay as they are.

        Parameters
        ----------
        position
            As `notation` reads it. The view does not move along the axes that it lacks.

        Raises
        ------
        OptionError
            If it is outside all Image and Labels layers. The view then stays where it is.
        """
        centre = self._centre()
        values = self._to_voxels(self._layer, centre) if self._in_voxels else centre.copy()
        for axis, value in position.items():
            values[self._names.index(axis)] = value
        target = self._to_world(values, centre) if self._in_voxels else values

        # A view that has been panned off the data can still go to another plane.
        is_partial = len(position) < len(self.notation.axes)
        if is_partial and not self._is_on_data(centre):
            ranges = self._ranges()
            can_go = all(ranges[axis][0] <= at <= ranges[axis][1] for axis, at in position.items())
        else:
            can_go = self._is_on_data(target)
        if not can_go:
            raise OptionError("The position is outside the data", advice=self._describe_ranges())

        dims, camera = self._viewer.dims, self._viewer.scene.camera
        shown = target[list(dims.displayed)]
        dims.point = tuple(target)
        camera.center = (*camera.center[: -len(shown)], *shown)

    def is_inside_layer(self) -> bool:
        """Tell whether the centre of the view lies on the layer.

        Returns
        -------
        bool
        """
        return self._holds(self._layer, self._centre())

    def _centre(self) -> Point:
        """Combine the sliders with the camera, which knows only the dimensions on screen."""
        dims = self._viewer.dims
        shown = list(dims.displayed)
        centre = np.array(dims.point, float)
        centre[shown] = self._viewer.scene.camera.center[-len(shown) :]
        return centre

    def _to_voxels(self, layer: Any, point: Point) -> Point:
        in_own_units = point[-layer.ndim :] / unit_factors(layer, self._world.units)
        return np.array(layer.world_to_data(in_own_units), float)

    def _to_world(self, voxel: Point, centre: Point) -> Point:
        """Place a voxel of the layer. Dimensions that the layer lacks are taken from `centre`."""
        layer = self._layer
        point = centre.copy()
        in_own_units = np.array(layer.data_to_world(voxel))
        point[-layer.ndim :] = in_own_units * unit_factors(layer, self._world.units)
        return point

    def _holds(self, layer: Any, point: Point) -> bool:
        first, last = layer.extent.data
        voxel = np.round(self._to_voxels(layer, point), 6)  # float error must not cross the edge
        return bool(np.all((first - 0.5 <= voxel) & (voxel <= last + 0.5)))

    def _is_on_data(self, point: Point) -> bool:
        # A flat layer lies in every plane, so it cannot tell that a slider would be overrun.
        for layer in volume_layers(self._viewer):
            if self._holds(layer, point) and self._is_within_sliders(point, layer.ndim):
                return True
        return False

    def _is_within_sliders(self, point: Point, layer_ndim: int) -> bool:
        """Check the leading dimensions, which a layer of `layer_ndim` dimensions lacks."""
        leading = zip(point[:-layer_ndim], self._viewer.dims.range, strict=False)
        return all(start - step / 2 <= at <= stop + step / 2 for at, (start, stop, step) in leading)

    def _ranges(self) -> dict[str, tuple[float, float]]:
        """Give the first and the last voxel along each axis, as positions are written."""
        extent = self._layer.extent.data if self._in_voxels else self._viewer.layers.extent.world
        return dict(zip(self._names, zip(*extent, strict=True), strict=True))

    def _describe_ranges(self) -> str:
        ranges = self._ranges()
        spans = []
        for axis in self.notation.order:
            first, last = map(format_number, ranges[axis])
            spans.append(f"{axis} from {first} to {last}")
        return f"It has {', '.join(spans)}."
