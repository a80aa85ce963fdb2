"""Choosing regions: the part that the export and edit widgets share."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from magicgui.widgets import CheckBox, ComboBox, Container, FileEdit, LineEdit
from napari.layers import Points, Shapes

from napari_volio.errors import OptionError, RoiError
from napari_volio.export.regions.lists import load_regions
from napari_volio.export.regions.ranges import parse_numbers
from napari_volio.export.regions.region import VOXEL, Region
from napari_volio.geometry.axes import SPATIAL
from napari_volio.geometry.units import Unit, unit_ratio
from napari_volio.gui.layers.layer_list import volume_layers
from napari_volio.gui.layers.regions import ViewerAxes, point_regions, shape_regions, view_region
from napari_volio.gui.layers.transforms import transform_options_like
from napari_volio.gui.layers.volumes import volume_of
from napari_volio.gui.messages import notifies_of_errors
from napari_volio.gui.widgets.box_fields import BoxFields
from napari_volio.gui.widgets.controls import (
    button,
    column,
    layer_choices,
    make_compact,
    row,
    text_field,
)

# The modes, which are the ways of marking regions.
SHAPES = "Shapes"
BOX = "Box"
VIEW = "Current view"
POINTS = "Around points"
LIST = "ROI list"
# The axes that each mode leaves open, and that therefore get fields for a range.
_OPEN_AXES = {SHAPES: "tz", BOX: "tzyx", VIEW: "tz", POINTS: "t", LIST: ""}
_LENGTHS_TOOLTIP = "One number, or one each for z, y and x"


class RegionPicker(Container):
    """A choice of how regions are marked, with the controls that each way needs.

    Parameters
    ----------
    viewer
        A napari viewer.
    chosen_layers
        It returns the layers that the regions are for. Voxels are those of the first.
    on_change
        It is called whenever the regions may have changed.

    Attributes
    ----------
    mode
        The choice between `SHAPES`, `BOX`, `VIEW`, `POINTS` and `LIST`.
    shapes, new_shapes, mask
        For `SHAPES`: the layer, a button that adds one, and whether to blank outside a shape.
    points, new_points, size
        For `POINTS`: the layer, a button that adds one, and the size of each box.
    file
        For `LIST`: the CSV or JSON file.
    box
        The ranges of the axes that the mode leaves open.
    padding
        What is added on each side of every region.
    """

    def __init__(
        self, viewer: Any, chosen_layers: Callable[[], list[Any]], on_change: Callable[[], None]
    ):
        self._viewer = viewer
        self._chosen_layers = chosen_layers
        self._on_change = on_change

        self.mode = ComboBox(choices=list(_OPEN_AXES), label="Regions")
        self.shapes = ComboBox(choices=lambda _: self._choices_of_type(Shapes))
        self.new_shapes = button("New", self._add_shapes, "Add a Shapes layer in the right units")
        self.mask = CheckBox(text="Blank outside the shape")
        self.points = ComboBox(choices=lambda _: self._choices_of_type(Points))
        self.new_points = button("New", self._add_points, "Add a Points layer in the right units")
        self.size = LineEdit(label="Box size", tooltip=_LENGTHS_TOOLTIP)
        self.file = FileEdit(label="File", filter="ROI lists (*.csv *.json)")
        self.box = BoxFields(viewer, on_change)
        self.padding = text_field("Padding", "0", _LENGTHS_TOOLTIP)

        self._panel_of_mode = {
            SHAPES: column([row([self.shapes, self.new_shapes], "Layer"), self.mask]),
            POINTS: column([row([self.points, self.new_points], "Layer"), self.size]),
            LIST: column([self.file]),
        }
        panels = self._panel_of_mode.values()
        super().__init__(
            widgets=[column([self.mode]), *panels, self.box, column([self.padding])], labels=False
        )
        make_compact(self)

        self.mode.changed.connect(self.update_and_draw)
        for widget in (self.shapes, self.points, self.mask, self.size, self.file, self.padding):
            widget.changed.connect(self._regions_changed)
        self.box.measure.changed.connect(self._regions_changed)

    def update(self) -> None:
        """Catch up with the viewer's layers, the chosen layers and the mode."""
        for combo_box in (self.shapes, self.points):
            combo_box.reset_choices()
            for layer in combo_box.choices:
                # napari ignores a second connection of the same method.
                layer.events.data.connect(self._regions_changed)
                layer.events.highlight.connect(self._regions_changed)  # for the selection
        for mode, panel in self._panel_of_mode.items():
            panel.visible = mode == self.mode.value
        layers = self._chosen_layers()
        finest = volume_of(layers[0])[0] if layers else None
        self.box.follow(finest, ViewerAxes.of(self._viewer, layers), _OPEN_AXES[self.mode.value])
        self._on_change()

    def update_and_draw(self) -> None:
        """Update, and add or remove the box in the viewer. Call this only for a user's action."""
        self.update()
        self.box.draw_box()

    def regions(self) -> list[Region]:
        """Work out the regions that are marked.

        Returns
        -------
        list of Region
            With their padding.

        Raises
        ------
        RoiError
            If the mode has nothing to make a region from.
        OptionError
            If a field holds something other than the numbers that it asks for.
        """
        axes = ViewerAxes.of(self._viewer, self._chosen_layers())
        regions = self._unpadded_regions(axes)
        padding = self._typed_lengths(self.padding, "the padding")
        return [self._padded(region, padding, axes.length_unit) for region in regions]

    def _unpadded_regions(self, axes: ViewerAxes) -> list[Region]:
        ranges = self.box.spans()
        mode = self.mode.value
        if mode == SHAPES:
            return shape_regions(self.shapes.value, axes, ranges, self.mask.value)
        if mode == POINTS:
            size = self._typed_lengths(self.size, "the box size")
            if not all(size.values()):
                raise RoiError(
                    "The box has no size", advice="Enter the size of the box around each point."
                )
            return point_regions(self.points.value, axes, ranges, size)
        if mode == VIEW:
            return [view_region(self._viewer, axes, ranges)]
        if mode == LIST:
            if not self.file.value.name:
                raise RoiError("No file is chosen", advice="Choose a CSV or JSON list of regions.")
            return load_regions(self.file.value)
        return [Region("box", ranges, axes.length_unit)]

    def _typed_lengths(self, field: LineEdit, what: str) -> dict[str, float]:
        """Read a field as a length in world units for each of z, y and x. Empty means 0."""
        numbers = parse_numbers(field.value, what) or (0,)
        if len(numbers) > len(SPATIAL) or not all(0 <= number < math.inf for number in numbers):
            raise OptionError(
                f"{what.capitalize()} must be one positive number, or one each for z, y and x"
            )
        # With fewer than three numbers, the first stands for the leading axes too.
        repeats = (numbers[0],) * (len(SPATIAL) - len(numbers))
        return {
            axis: self.box.in_world_units(axis, number)
            for axis, number in zip(SPATIAL, (*repeats, *numbers), strict=True)
        }

    def _padded(self, region: Region, padding: dict[str, float], padding_unit: Unit) -> Region:
        spans = dict(region.spans)
        for axis, amount in padding.items():
            if amount == 0 or axis not in spans:
                continue
            # A region from a list has a unit of its own.
            if region.unit == VOXEL:
                amount *= 1 / self.box.voxel_size(axis)
            else:
                amount *= unit_ratio(padding_unit, region.unit)
            begin, end = spans[axis]
            spans[axis] = (begin - amount, end + amount)
        return replace(region, spans=spans)

    def _regions_changed(self) -> None:
        self._on_change()

    def _choices_of_type(self, layer_type: type) -> list[tuple[str, Any]]:
        return layer_choices(item for item in self._viewer.layers if isinstance(item, layer_type))

    def _options_like_first_layer(self) -> dict[str, Any]:
        layers = self._chosen_layers() or volume_layers(self._viewer)
        if not layers:
            raise OptionError("No volume is open", advice="Open a volume first.")
        return transform_options_like(layers[0])

    @notifies_of_errors
    def _add_shapes(self) -> None:
        options = self._options_like_first_layer()
        dims = self._viewer.dims
        if sorted(dims.displayed) == [dims.ndim - 2, dims.ndim - 1]:
            # While y and x are on screen the layer is 2D, so that its shapes show on every plane.
            options = {key: tuple(values)[-2:] for key, values in options.items()}
        layer = self._viewer.add_shapes(
            name="ROIs",
            ndim=len(options["scale"]),
            face_color="#ffff0020",
            edge_color="yellow",
            edge_width=2,
            **options,
        )
        layer.mode = "add_rectangle"
        self.shapes.value = layer

    @notifies_of_errors
    def _add_points(self) -> None:
        options = self._options_like_first_layer()
        layer = self._viewer.add_points(
            name="Centres", ndim=len(options["scale"]), face_color="yellow", **options
        )
        layer.mode = "add"
        self.points.value = layer
