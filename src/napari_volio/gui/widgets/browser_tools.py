"""The browser's controls for the window on an oversized volume, and for the cache."""

from __future__ import annotations

from typing import Any

from magicgui.widgets import ComboBox, Container, FloatSlider, SpinBox
from qtpy.QtCore import QTimer

from napari_volio.arrays.cache import cache
from napari_volio.arrays.info import Origin
from napari_volio.datasets.listing import format_size
from napari_volio.errors import OptionError
from napari_volio.geometry.axes import SPATIAL
from napari_volio.gui.layers.building import move_window
from napari_volio.gui.layers.layer_list import follow_layers
from napari_volio.gui.layers.layer_source import layer_source_of
from napari_volio.gui.messages import notifies_of_errors
from napari_volio.gui.widgets.controls import button, layer_choices, plain_label
from napari_volio.limits import MIB

_USE_REFRESH_MILLISECONDS = 1000


class WindowControls(Container):
    """Moves the window that a layer shows of an oversized volume.

    Parameters
    ----------
    viewer
        A napari viewer.

    Attributes
    ----------
    layer
        Offers the layers that are windows.
    centre
        A slider for each of z, y and x, in percent of the volume's length.
    move_button
        Calls `move`.
    """

    def __init__(self, viewer: Any):
        self._viewer = viewer
        self.layer = ComboBox(label="Window", choices=self._window_choices)
        self.centre = [FloatSlider(label=f"{axis} %", value=50, max=100) for axis in SPATIAL]
        self.move_button = button("Move window", self.move)
        super().__init__(widgets=[self.layer, *self.centre, self.move_button])
        self.margins = (0, 0, 0, 0)
        follow_layers(viewer, self._layers_changed)

    @notifies_of_errors
    def move(self) -> None:
        """Move the chosen window, with those of the volume's other channels, and look at it.

        Raises
        ------
        OptionError
            If no layer is a window. The user gets this as a notification.
        """
        chosen = self.layer.value
        if chosen is None or not _is_window(chosen):
            raise OptionError("No layer is a window", advice="Only oversized volumes open as one.")
        centre = [slider.value / 100 for slider in self.centre]
        for layer in list(self.layer.choices):
            if _origin_of(layer) == _origin_of(chosen):
                move_window(layer, centre, self._viewer)
        self._look_at(chosen)

    def _look_at(self, layer: Any) -> None:
        self._viewer.reset_view()
        if layer.ndim > 2:
            middle = self._viewer.layers.get_extent([layer]).world.mean(axis=0)
            self._viewer.dims.set_point(self._viewer.dims.ndim - 3, middle[-3])

    def _window_choices(self, _combo_box: ComboBox) -> list[tuple[str, Any]]:
        return layer_choices(layer for layer in self._viewer.layers if _is_window(layer))

    def _layers_changed(self) -> None:
        self.layer.reset_choices()


def _is_window(layer: Any) -> bool:
    layer_source = layer_source_of(layer)
    return layer_source is not None and layer_source.is_window


def _origin_of(layer: Any) -> Origin | None:
    layer_source = layer_source_of(layer)
    return None if layer_source is None else layer_source.volume[0].origin


class CacheControls(Container):
    """Shows how full the chunk cache is, and sets its budget for this run.

    Attributes
    ----------
    budget
        The field for the budget, in MiB.
    used
        The label that shows how much is in use.
    """

    def __init__(self) -> None:
        self.budget = SpinBox(label="Cache, MiB", max=2**24, step=256, value=cache.budget // MIB)
        # Otherwise typing 4096 would set a budget of 4 on the way, and empty the cache.
        self.budget.native.setKeyboardTracking(False)
        self.budget.changed.connect(self._set_budget)
        self.used = plain_label()
        self.used.label = "In use"
        super().__init__(widgets=[self.budget, self.used, button("Empty the cache", cache.clear)])
        self.margins = (0, 0, 0, 0)

        timer = QTimer(self.native)
        timer.timeout.connect(self._show_use)
        timer.start(_USE_REFRESH_MILLISECONDS)
        self._show_use()

    def _set_budget(self, mebibytes: int) -> None:
        cache.budget = mebibytes * MIB

    def _show_use(self) -> None:
        self.used.value = format_size(cache.used)
