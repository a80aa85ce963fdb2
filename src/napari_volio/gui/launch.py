"""Starting napari with volumes and our widgets."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import napari
import napari.qt  # fails here, and not later, if there is no Qt binding
from napari.utils.notifications import notification_manager
from qtpy.QtWidgets import QApplication

from napari_volio.gui.contributions.reader import read
from napari_volio.gui.layers.building import add_layers

_WIDGETS = ("Export ROI", "Browse volumes", "Edit region")


def open_viewer(paths: Sequence[str], viewer: Any = None) -> tuple[Any, dict[str, Any]]:
    """The viewer, and its widgets by name, with Export ROI in front."""
    viewer = viewer or napari.Viewer(title="napari-volio")
    with notification_manager:  # so that warnings show in the window
        for path in paths:
            add_layers(viewer, read(path))
    docked = [
        viewer.window.add_plugin_dock_widget("napari-volio", name, tabify=True) for name in _WIDGETS
    ]
    widgets = {name: widget for name, (_, widget) in zip(_WIDGETS, docked, strict=True)}
    if paths:
        widgets["Browse volumes"].open(paths[0])
    front = docked[0 if paths else 1][0]
    front.show()
    front.raise_()
    QApplication.processEvents()  # the docks have taken room from the canvas
    viewer.reset_view()
    return viewer, widgets


def show_demo(paths: Sequence[Path], destination: Path) -> None:
    """The formats lie exactly over each other, so only the first is switched on."""
    viewer, widgets = open_viewer([str(path) for path in paths])
    raw, cells, *others = viewer.layers
    for layer in others:
        layer.visible = False
    export = widgets["Export ROI"]
    export.layers.value, export.destination.value = [raw, cells], destination.absolute()
    export.picker.new_shapes.native.click()
    export.picker.shapes.value.add_rectangles([[70, 90], [190, 250]])
    cells.opacity, viewer.canvas.overlays.scale_bar.visible = 0.35, True
    run()


def run() -> None:
    napari.run()
