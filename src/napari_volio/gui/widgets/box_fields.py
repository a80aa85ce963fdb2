"""From-and-to fields for each axis, in world units or voxels, and the box that shows them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from magicgui.widgets import ComboBox, Container, LineEdit
from numpy.typing import NDArray

from napari_volio.arrays.array import Array
from napari_volio.errors import OptionError
from napari_volio.export.regions.region import Span, extent_of
from napari_volio.geometry.axes import PHYSICAL, SPATIAL
from napari_volio.geometry.units import unit_symbol
from napari_volio.gui.layers.layer_list import ROI_BOX_KEY
from napari_volio.gui.layers.regions import ViewerAxes
from napari_volio.gui.layers.transforms import to_napari_units
from napari_volio.gui.widgets.controls import button, make_compact, row

WORLD_UNITS = "world units"
VOXELS = "voxels"
_SLIDER_AXES = ("t", "z")
_VOXEL_DECIMALS = 4


class BoxFields(Container):
    """A range for each axis, which the user types, or changes by dragging a box in the viewer.

    An empty field stands for the layer's edge. Voxels are those of the array given to `follow`.
    The ranges are kept in world units, whichever way they are shown.

    Parameters
    ----------
    viewer
        A napari viewer.
    on_change
        It is called whenever a range changes.

    Attributes
    ----------
    measure
        The choice between `WORLD_UNITS` and `VOXELS`.
    fields
        For each of t, z, y and x, the fields of the range's begin and end.
    """

    def __init__(self, viewer: Any, on_change: Callable[[], None]):
        self._viewer = viewer
        self._on_change = on_change
        # The begin and end of each axis. None is an empty field, and NaN one that holds no number.
        self._ranges: dict[str, list[float | None]] = {axis: [None, None] for axis in PHYSICAL}
        self._array_extent: dict[str, Span] = {}
        self._array_shape: dict[str, int] = {}
        self._viewer_axes = ViewerAxes(names=(), units=(None,))
        self._offered_axes: list[str] = []
        self._box_layer: Any = None
        self._is_updating = False

        self.measure = ComboBox(choices=[WORLD_UNITS, VOXELS], label="Range in")
        self.fields = {axis: (LineEdit(), LineEdit()) for axis in PHYSICAL}
        self._rows = {axis: self._make_row(axis) for axis in PHYSICAL}
        super().__init__(widgets=[self.measure, *self._rows.values()])
        make_compact(self)
        self.measure.changed.connect(self._fill_fields)

    def follow(self, array: Array | None, viewer_axes: ViewerAxes, axes: str) -> None:
        """Adapt the fields to the chosen layer.

        Parameters
        ----------
        array
            The layer's finest level, or None if no layer is chosen.
        viewer_axes
            The viewer's dimensions. If their unit has changed, the ranges are converted.
        axes
            The axes to offer fields for, such as "tz". Those that `array` lacks are left out.
        """
        old_unit = self._viewer_axes.length_unit
        self._viewer_axes = viewer_axes
        if array is None:
            self._array_extent = {}
            self._array_shape = {}
        else:
            if old_unit is not None and old_unit != viewer_axes.length_unit:
                self._scale_lengths(float(viewer_axes.factors_from([old_unit])[0]))
            self._array_extent = extent_of(array, viewer_axes.length_unit)
            self._array_shape = dict(zip(array.axis_names, array.shape, strict=True))
        self._offered_axes = [axis for axis in axes if axis in self._array_extent]
        for axis, fields_row in self._rows.items():
            fields_row.visible = axis in self._offered_axes
        self._fill_fields()

    def voxel_size(self, axis: str) -> float:
        """Measure one voxel of the chosen layer.

        Parameters
        ----------
        axis
            The axis along which to measure.

        Returns
        -------
        float
            In world units. It is 1 along an axis that the layer lacks.
        """
        if axis not in self._array_extent:
            return 1
        low, high = self._array_extent[axis]
        return (high - low) / self._array_shape[axis]

    def in_world_units(self, axis: str, length: float) -> float:
        """Convert a length that the user has typed.

        Parameters
        ----------
        axis
            The axis along which it runs.
        length
            In voxels or in world units, as `measure` says.

        Returns
        -------
        float
            The length in world units.
        """
        return length * self.voxel_size(axis) if self._shows_voxels else length

    def spans(self) -> dict[str, Span]:
        """Read the ranges of the offered axes.

        Returns
        -------
        dict
            A span in world units for each axis with a filled field. An empty end is infinite.

        Raises
        ------
        OptionError
            If a field holds no number, or a range ends before it begins.
        """
        spans = {}
        for axis in self._offered_axes:
            begin, end = self._ranges[axis]
            if begin is None and end is None:
                continue
            low = -math.inf if begin is None else begin
            high = math.inf if end is None else end
            if not low < high:  # which also catches NaN
                raise OptionError(f"The {axis} range must be two numbers, the smaller first")
            spans[axis] = (low, high)
        return spans

    def set_spans(self, spans: Mapping[str, Span]) -> None:
        """Fill in the ranges of some axes.

        Parameters
        ----------
        spans
            In world units. Other axes keep their ranges.
        """
        for axis, span in spans.items():
            self._ranges[axis] = list(span)
        self._fill_fields()
        self._on_change()

    def draw_box(self) -> None:
        """Show the ranges as a box in the viewer, or remove it if they do not make a whole box.

        Call this only for an action of the user's. If the box came back whenever it is removed,
        napari could never close.
        """
        if self._box_layer is not None and self._box_layer not in self._viewer.layers:
            self._box_layer = None  # the user has removed it
        if "x" not in self._offered_axes:
            self._remove_box()
            return
        axes = self._box_axes()
        if self._is_updating or len(axes) < 2:
            return
        edges = np.array([self._box_edges(axis) for axis in axes])
        size = edges[:, 1] - edges[:, 0]
        centre = edges.mean(axis=1)
        if not ((size > 0).all() and np.isfinite(size).all()):
            return  # the user is in the middle of typing
        with self._updating():
            if self._box_layer is None:
                self._box_layer = self._add_box(axes, size, centre)
            else:
                self._box_layer.scale = size
                self._box_layer.translate = centre
                self._box_layer.affine = np.eye(len(axes) + 1)  # napari's transform tool sets this

    @property
    def _shows_voxels(self) -> bool:
        return bool(self.measure.value == VOXELS)

    @contextmanager
    def _updating(self) -> Iterator[None]:
        """Keep our own changes to the fields and the box from being taken for the user's."""
        was_updating = self._is_updating
        self._is_updating = True
        try:
            yield
        finally:
            self._is_updating = was_updating

    def _make_row(self, axis: str) -> Container:
        widgets = list(self.fields[axis])
        for side, field in enumerate(self.fields[axis]):
            field.changed.connect(partial(self._field_edited, axis, side))
        if axis in _SLIDER_AXES:
            take_plane = partial(self._take_plane_on_screen, axis)
            widgets.append(button("Here", take_plane, "Only the plane on screen"))
        return row(widgets, label=axis)

    def _scale_lengths(self, factor: float) -> None:
        for axis in SPATIAL:
            self._ranges[axis] = [None if at is None else at * factor for at in self._ranges[axis]]

    def _field_edited(self, axis: str, side: int, text: str) -> None:
        """Take over a typed number. `side` is 0 for a range's begin, and 1 for its end."""
        if self._is_updating or axis not in self._array_extent:
            return
        self._ranges[axis][side] = self._position_from_text(axis, text)
        self.draw_box()
        self._on_change()

    def _position_from_text(self, axis: str, text: str) -> float | None:
        if not text.strip():
            return None
        try:
            number = float(text)
        except ValueError:
            return math.nan
        if self._shows_voxels:
            array_begin, _ = self._array_extent[axis]
            return array_begin + number * self.voxel_size(axis)
        return number

    def _position_as_text(self, axis: str, position: float) -> str:
        if self._shows_voxels:
            array_begin, _ = self._array_extent[axis]
            voxels = (position - array_begin) / self.voxel_size(axis)
            position = round(voxels, _VOXEL_DECIMALS) + 0.0  # adding 0.0 turns -0.0 into 0.0
        return f"{position:.10g}"

    def _fill_fields(self) -> None:
        with self._updating():
            for axis in PHYSICAL:
                if axis in self._array_extent:
                    self._fill_fields_of(axis)

    def _fill_fields_of(self, axis: str) -> None:
        is_length = axis != "t" and not self._shows_voxels
        unit = unit_symbol(self._viewer_axes.length_unit) if is_length else ""
        for field, position, array_edge in zip(
            self.fields[axis], self._ranges[axis], self._array_extent[axis], strict=True
        ):
            field.native.setPlaceholderText(f"{self._position_as_text(axis, array_edge)} {unit}")
            if not field.native.hasFocus():  # what the user is typing stays as it is
                field.value = "" if position is None else self._position_as_text(axis, position)

    def _take_plane_on_screen(self, axis: str) -> None:
        """Set an axis's range to the one voxel that its slider is on."""
        dimension = self._viewer_axes.names.index(axis)
        factors = self._viewer_axes.factors_from(self._viewer_axes.units)
        position = self._viewer.dims.point[dimension] * factors[dimension]
        array_begin, _ = self._array_extent[axis]
        voxel_size = self.voxel_size(axis)
        begin = array_begin + math.floor((position - array_begin) / voxel_size) * voxel_size
        self.set_spans({axis: (begin, begin + voxel_size)})
        self.draw_box()

    def _box_axes(self) -> list[str]:
        last_three = self._viewer_axes.names[-3:]
        return [axis for axis in last_three if axis in SPATIAL and axis in self._array_extent]

    def _box_edges(self, axis: str) -> Span:
        begin, end = self._ranges[axis]
        array_begin, array_end = self._array_extent[axis]
        return (array_begin if begin is None else begin, array_end if end is None else end)

    def _add_box(
        self, axes: list[str], size: NDArray[np.float64], centre: NDArray[np.float64]
    ) -> Any:
        """Add the box. napari has no box tool, so it is an image of one voxel, scaled to size."""
        layer = self._viewer.add_image(
            np.ones([1] * len(axes), "u1"),
            name="ROI box",
            rgb=False,
            scale=size,
            translate=centre,
            units=to_napari_units([self._viewer_axes.length_unit] * len(axes)),
            axis_labels=axes,
            contrast_limits=(0, 1),
            colormap="yellow",
            blending="additive",
            opacity=0.2,
            metadata={ROI_BOX_KEY: True},
        )
        layer.bounding_box.visible = True
        layer.bounding_box.line_color = "yellow"
        layer.bounding_box.points = False
        for event in (layer.events.affine, layer.events.scale, layer.events.translate):
            event.connect(self._box_dragged)
        return layer

    def _remove_box(self) -> None:
        layer = self._box_layer
        self._box_layer = None
        if layer is not None:
            self._viewer.layers.remove(layer)

    def _box_dragged(self) -> None:
        layer = self._box_layer
        if self._is_updating or layer is None:
            return
        # The box's one voxel reaches from -0.5 to 0.5 in its own coordinates.
        corners = [layer.data_to_world([edge] * layer.ndim) for edge in (-0.5, 0.5)]
        begins, ends = np.sort(corners, axis=0).tolist()
        spans = zip(begins, ends, strict=True)
        self.set_spans(dict(zip(self._box_axes(), spans, strict=True)))
