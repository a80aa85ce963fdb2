"""The browser's controls for the window on an oversized volume, and for the cache."""

from __future__ import annotations

from typing import Any

from magicgui.widgets import ComboBox, Container, FloatSlider, SpinBox
from qtpy.QtCore import QTimer

from napari_volio.arrays.cache import cache
from napari_volio.datasets.listing import format_size
from napari_volio.errors import OptionError
from napari_volio.geometry.axes import SPATIAL
from napari_volio.gui.layers.building import move_window
from napari_volio.gui.layers.layer_source import layer_source_of
from napari_volio.gui.messages import notifying
from napari_volio.gui.widgets.controls import button, plain_label
from napari_volio.gui.widgets.region_picker import follow_layers
from napari_volio.limits import MIB


class WindowControls(Container):
    def __init__(self, viewer: Any):
        self._viewer = viewer
        self.layer = ComboBox(label="Window", choices=self._windows)
        self.centre = [FloatSlider(label=f"{axis} %", value=50, max=100) for axis in SPATIAL]
        self.move_button = button("Move window", self.move)
        super().__init__(widgets=[self.layer, *self.centre, self.move_button])
        self.margins = (0, 0, 0, 0)
        follow_layers(viewer, self._layers_changed)

    def _windows(self, _widget: Any) -> list[tuple[str, Any]]:
        layers = self._viewer.layers
        return [
            (item.name, item)
            for item in layers
            if (shown := layer_source_of(item)) and shown.is_window
        ]

    def _layers_changed(self) -> None:
        self.layer.reset_choices()

    @notifying
    def move(self) -> None:
        """All channels of the volume move together."""
        chosen = self.layer.value and layer_source_of(self.layer.value)
        if not chosen:
            raise OptionError("no layer is a window; only oversized volumes open as one")
        for layer in list(self.layer.choices):
            shown = layer_source_of(layer)
            if shown and shown.volume[0].origin == chosen.volume[0].origin:
                move_window(layer, [slider.value / 100 for slider in self.centre], self._viewer)
        self._viewer.reset_view()
        dims, extent = self._viewer.dims, self._viewer.layers.get_extent([self.layer.value]).world
        if self.layer.value.ndim > 2:
            dims.set_point(dims.ndim - 3, extent.mean(axis=0)[-3])


class CacheControls(Container):
    def __init__(self) -> None:
        self.budget = SpinBox(label="Cache, MiB", max=2**24, step=256, value=cache.budget // MIB)
        self.budget.native.setKeyboardTracking(False)
        self.used = plain_label()
        self.used.label = "In use"
        super().__init__(widgets=[self.budget, self.used, button("Empty the cache", cache.clear)])
        self.margins = (0, 0, 0, 0)
        self.budget.changed.connect(self._set_budget)
        timer = QTimer(self.native)
        timer.timeout.connect(self.show_use)
        timer.start(1000)
        self.show_use()

    def _set_budget(self, megabytes: int) -> None:
        cache.budget = megabytes * MIB

    def show_use(self) -> None:
        self.used.value = format_size(cache.used)
