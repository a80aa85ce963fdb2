"""Choosing regions: the part that the export and edit widgets share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from magicgui.widgets import CheckBox, ComboBox, Container, FileEdit, LineEdit
from napari.layers import Image, Labels, Points, Shapes

from napari_volio.errors import OptionError, RoiError
from napari_volio.export.regions.lists import load_regions
from napari_volio.export.regions.ranges import parse_numbers
from napari_volio.export.regions.region import VOXEL, Region
from napari_volio.geometry.axes import SPATIAL
from napari_volio.geometry.units import unit_ratio
from napari_volio.gui.layers.volumes import volume_of
from napari_volio.gui.messages import notifying
from napari_volio.gui.widgets.box_fields import MARK, BoxFields
from napari_volio.gui.widgets.controls import button, column, row
from napari_volio.gui.widgets.selection import World, point_regions, shape_regions, view_region

SHAPES, BOX, VIEW, POINTS, LIST = "Shapes", "Box", "Current view", "Around points", "ROI list"
_RANGES = {SHAPES: "tz", BOX: "tzyx", VIEW: "tz", POINTS: "t", LIST: ""}


def volume_layers(viewer: Any) -> list[Any]:
    layers = (layer for layer in viewer.layers if isinstance(layer, Image | Labels))
    return [layer for layer in layers if MARK not in layer.metadata]


def follow_layers(viewer: Any, refresh: Callable[[], None]) -> None:
    events = viewer.layers.events
    for event in (events.inserted, events.removed, events.renamed):
        event.connect(refresh)


class RegionPicker(Container):
    """`layers` gives the layers that the regions are for. `on_change` hears of every edit."""

    def __init__(self, viewer: Any, layers: Callable[[], list[Any]], on_change: Callable[[], None]):
        self._viewer, self._layers, self._on_change = viewer, layers, on_change
        self.mode = ComboBox(choices=list(_RANGES), label="Regions")
        self.shapes = ComboBox(choices=lambda _: self._choices(Shapes))
        self.points = ComboBox(choices=lambda _: self._choices(Points))
        self.new_shapes = button("New", self._new_shapes, "Add a Shapes layer in the right units")
        self.new_points = button("New", self._new_points, "Add a Points layer in the right units")
        self.mask = CheckBox(text="Blank outside the shape")
        self.size = LineEdit(label="Box size", tooltip="One number, or one each for z, y and x")
        self.file = FileEdit(label="File", filter="ROI lists (*.csv *.json)")
        self.padding = LineEdit(label="Padding", tooltip="One number, or one each for z, y and x")
        self.padding.native.setPlaceholderText("0")
        self.box = BoxFields(viewer, on_change)
        self._panels = {
            SHAPES: column([row([self.shapes, self.new_shapes], "Layer"), self.mask]),
            POINTS: column([row([self.points, self.new_points], "Layer"), self.size]),
            LIST: column([self.file]),
        }
        parts = [column([self.mode]), *self._panels.values(), self.box, column([self.padding])]
        super().__init__(widgets=parts, labels=False)
        self.margins = (0, 0, 0, 0)
        self.native.layout().setSpacing(3)
        self.mode.changed.connect(self.update_and_draw)
        for widget in (self.shapes, self.points, self.mask, self.size, self.file, self.padding):
            widget.changed.connect(lambda: on_change())
        self.box.measure.changed.connect(lambda: on_change())

    def _choices(self, kind: Any) -> list[tuple[str, Any]]:
        return [(layer.name, layer) for layer in self._viewer.layers if isinstance(layer, kind)]

    def update(self) -> None:
        """Catch up with the viewer's layers and the chosen ones."""
        for combo in (self.shapes, self.points):
            combo.reset_choices()
            for layer in combo.choices:
                layer.events.data.connect(self._edited)
                layer.events.highlight.connect(self._edited)
        for mode, panel in self._panels.items():
            panel.visible = mode == self.mode.value
        layers = self._layers()
        first = volume_of(layers[0])[0] if layers else None
        self.box.follow(first, World.of(self._viewer, layers), _RANGES[self.mode.value])
        self._on_change()

    def update_and_draw(self) -> None:
        self.update()
        self.box.draw()

    def _edited(self) -> None:
        self._on_change()

    def _like_first_layer(self) -> dict[str, Any]:
        layers = self._layers() or volume_layers(self._viewer)
        if not layers:
            raise OptionError("open a volume first")
        return {
            key: getattr(layers[0], key) for key in ("scale", "translate", "units", "axis_labels")
        }

    @notifying
    def _new_shapes(self) -> None:
        """2D while y and x are on screen, so that the shapes show on every plane."""
        options = self._like_first_layer()
        if sorted(self._viewer.dims.displayed) == [
            self._viewer.dims.ndim - 2,
            self._viewer.dims.ndim - 1,
        ]:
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

    @notifying
    def _new_points(self) -> None:
        options = self._like_first_layer()
        layer = self._viewer.add_points(
            name="Centres", ndim=len(options["scale"]), face_color="yellow", **options
        )
        layer.mode = "add"
        self.points.value = layer

    def _lengths(self, field: Any, what: str) -> dict[str, float]:
        values = parse_numbers(field.value, what) or (0,)
        if len(values) > 3 or not all(0 <= value < float("inf") for value in values):
            raise OptionError(f"{what} is one positive number, or one each for z, y and x")
        spread = (values[0],) * (3 - len(values)) + values
        return {
            axis: self.box.length(axis, value) for axis, value in zip(SPATIAL, spread, strict=True)
        }

    def regions(self) -> list[Region]:
        world, ranges, mode = (
            World.of(self._viewer, self._layers()),
            self.box.spans(),
            self.mode.value,
        )
        if mode == SHAPES:
            regions = shape_regions(self.shapes.value, world, ranges, self.mask.value)
        elif mode == POINTS:
            size = self._lengths(self.size, "the box size")
            if not all(size.values()):
                raise RoiError("enter the size of the box around each point")
            regions = point_regions(self.points.value, world, ranges, size)
        elif mode == VIEW:
            regions = [view_region(self._viewer, world, ranges)]
        elif mode == LIST:
            if not self.file.value.name:
                raise RoiError("choose a CSV or JSON list of regions")
            regions = load_regions(self.file.value)
        else:
            regions = [Region("box", ranges, world.unit)]
        return [self._padded(region, world) for region in regions]

    def _padded(self, region: Region, world: World) -> Region:
        spans = dict(region.spans)
        for axis, amount in self._lengths(self.padding, "the padding").items():
            if amount and axis in spans:
                in_voxels = region.unit == VOXEL
                amount *= (
                    1 / self.box.voxel_size(axis)
                    if in_voxels
                    else unit_ratio(world.unit, region.unit)
                )
                spans[axis] = (spans[axis][0] - amount, spans[axis][1] + amount)
        return replace(region, spans=spans)
