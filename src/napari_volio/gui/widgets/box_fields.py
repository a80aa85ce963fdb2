"""From-and-to fields for each axis, in world units or voxels, and the box that shows them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from magicgui.widgets import ComboBox, Container, LineEdit

from napari_volio.arrays.array import Array
from napari_volio.errors import OptionError
from napari_volio.export.regions.region import Span, extent_of
from napari_volio.geometry.axes import PHYSICAL, SPATIAL
from napari_volio.geometry.units import unit_symbol
from napari_volio.gui.layers.frame import napari_units
from napari_volio.gui.widgets.controls import button, row
from napari_volio.gui.widgets.selection import World

MARK = "volio_box"
WORLD, VOXELS = "world units", "voxels"


class BoxFields(Container):
    """An empty field is the layer's edge. Voxels are those of the first chosen layer."""

    def __init__(self, viewer: Any, on_change: Callable[[], None]):
        self._viewer, self._on_change = viewer, on_change
        self._spans: dict[str, list[float | None]] = {axis: [None, None] for axis in PHYSICAL}
        self._extent: dict[str, Span] = {}
        self._counts: dict[str, int] = {}
        self._world = World((), (None,))
        self._offered: list[str] = []
        self._box: Any = None
        self._filling = False
        self.measure = ComboBox(choices=[WORLD, VOXELS], label="Range in")
        self.fields = {axis: (LineEdit(), LineEdit()) for axis in PHYSICAL}
        self._rows = {}
        for axis, pair in self.fields.items():
            here = button("Here", partial(self._take_slider, axis), "Only the plane on screen")
            self._rows[axis] = row([*pair, here] if axis in "tz" else pair, label=axis)
            for end, field in enumerate(pair):
                field.changed.connect(partial(self._typed, axis, end))
        super().__init__(widgets=[self.measure, *self._rows.values()])
        self.margins = (0, 0, 0, 0)
        self.native.layout().setSpacing(3)
        self.measure.changed.connect(self._fill)

    def follow(self, array: Array | None, world: World, axes: str) -> None:
        """Offer those of `axes` that `array` has."""
        if array is not None and self._world.unit and world.unit != self._world.unit:
            ratio = float(world.ratios([self._world.unit])[0])
            for axis in SPATIAL:
                self._spans[axis] = [None if at is None else at * ratio for at in self._spans[axis]]
        self._world = world
        self._extent = extent_of(array, world.unit) if array else {}
        self._counts = dict(zip(array.axis_names, array.shape, strict=True)) if array else {}
        self._offered = [axis for axis in axes if axis in self._extent]
        for axis, line in self._rows.items():
            line.visible = axis in self._offered
        self._fill()

    def voxel_size(self, axis: str) -> float:
        low, high = self._extent[axis]
        return (high - low) / self._counts[axis]

    def length(self, axis: str, typed: float) -> float:
        """A typed distance in world units."""
        in_voxels = self.measure.value == VOXELS and axis in self._extent
        return typed * self.voxel_size(axis) if in_voxels else typed

    def spans(self) -> dict[str, Span]:
        spans = {}
        for axis in self._offered:
            begin, end = self._spans[axis]
            span = (-math.inf if begin is None else begin, math.inf if end is None else end)
            if not span[0] < span[1]:
                raise OptionError(f"the {axis} range must be two numbers, the smaller first")
            if (begin, end) != (None, None):
                spans[axis] = span
        return spans

    def set_spans(self, spans: Mapping[str, Span]) -> None:
        self._spans |= {axis: list(span) for axis, span in spans.items()}
        self._fill()
        self._on_change()

    def _typed(self, axis: str, end: int, text: str) -> None:
        if self._filling or axis not in self._extent:
            return
        try:
            value = float(text) if text.strip() else None
        except ValueError:
            value = math.nan
        if value is not None and self.measure.value == VOXELS:
            value = self._extent[axis][0] + self.length(axis, value)
        self._spans[axis][end] = value
        self.draw()
        self._on_change()

    def _text(self, axis: str, value: float) -> str:
        if self.measure.value == VOXELS:
            value = round((value - self._extent[axis][0]) / self.voxel_size(axis), 4) + 0.0
        return f"{value:.10g}"

    def _fill(self) -> None:
        self._filling = True
        for axis in self._extent.keys() & self.fields.keys():
            unit = (
                "" if self.measure.value == VOXELS or axis == "t" else unit_symbol(self._world.unit)
            )
            for field, value, edge in zip(
                self.fields[axis], self._spans[axis], self._extent[axis], strict=True
            ):
                field.native.setPlaceholderText(f"{self._text(axis, edge)} {unit}")
                if not field.native.hasFocus():
                    field.value = "" if value is None else self._text(axis, value)
        self._filling = False

    def _take_slider(self, axis: str) -> None:
        index = self._world.axes.index(axis)
        at = self._viewer.dims.point[index] * self._world.ratios(self._world.units)[index]
        low, size = self._extent[axis][0], self.voxel_size(axis)
        begin = low + math.floor((at - low) / size) * size
        self.set_spans({axis: (begin, begin + size)})
        self.draw()

    def draw(self) -> None:
        """napari has no box tool, so the box is an image of one voxel, scaled to size.

        Only for the user's actions: if it came back when removed, napari could never close.
        """
        wanted = "x" in self._offered
        if self._box is not None and (not wanted or self._box not in self._viewer.layers):
            box, self._box = self._box, None
            if box in self._viewer.layers:
                self._viewer.layers.remove(box)
        axes = self._box_axes()
        if not wanted or self._filling or len(axes) < 2:
            return
        edges = np.array([self._edges(axis) for axis in axes])
        size, centre = edges[:, 1] - edges[:, 0], edges.mean(axis=1)
        if not ((size > 0).all() and np.isfinite(size).all()):
            return
        self._filling = True
        if self._box is None:
            self._box = self._add_box(axes, size, centre)
        else:
            self._box.scale, self._box.translate = size, centre
            self._box.affine = np.eye(len(axes) + 1)
        self._filling = False

    def _box_axes(self) -> list[str]:
        return [axis for axis in self._world.axes[-3:] if axis in SPATIAL and axis in self._extent]

    def _edges(self, axis: str) -> list[float]:
        pairs = zip(self._spans[axis], self._extent[axis], strict=True)
        return [edge if value is None else value for value, edge in pairs]

    def _add_box(self, axes: list[str], size: Any, centre: Any) -> Any:
        box = self._viewer.add_image(
            np.ones([1] * len(axes), "u1"),
            name="ROI box",
            rgb=False,
            scale=size,
            translate=centre,
            units=napari_units([self._world.unit] * len(axes)),
            axis_labels=axes,
            contrast_limits=(0, 1),
            colormap="yellow",
            blending="additive",
            opacity=0.2,
            metadata={MARK: True},
        )
        box.bounding_box.visible, box.bounding_box.line_color = True, "yellow"
        box.bounding_box.points = False
        for event in (box.events.affine, box.events.scale, box.events.translate):
            event.connect(self._dragged)
        return box

    def _dragged(self) -> None:
        if self._filling or self._box is None:
            return
        ends = np.sort(
            [self._box.data_to_world([at] * self._box.ndim) for at in (-0.5, 0.5)], axis=0
        )
        self.set_spans(dict(zip(self._box_axes(), map(tuple, ends.T.tolist()), strict=True)))
