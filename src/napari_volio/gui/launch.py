"""Starting napari with volumes and our widgets, for `volio view` and `volio demo`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import napari
import napari.qt  # fails here, and not later, if there is no Qt binding
from napari.utils.notifications import notification_manager
from qtpy.QtWidgets import QApplication

from napari_volio.gui.contributions.reader import read
from napari_volio.gui.layers.layer_list import add_layers

_EXPORT = "Export ROI"
_BROWSE = "Browse volumes"
_EDIT = "Edit region"
_GO_TO = "Go to"
_DEMO_RECTANGLE = [[70, 90], [190, 250]]  # two corners, as (y, x) in voxels


def open_viewer(paths: Sequence[str], viewer: Any = None) -> tuple[Any, dict[str, Any]]:
    """Open volumes in a napari window, and dock our widgets beside them.

    Export ROI is in front, or Browse volumes if there is nothing to open. Go to is below them.

    Parameters
    ----------
    paths
        Paths or URLs. The browser shows the first.
    viewer
        The viewer to use. By default a new one is made.

    Returns
    -------
    viewer
        The viewer.
    widgets
        The docked widgets, by their names in the Plugins menu.
    """
    if viewer is None:
        viewer = napari.Viewer(title="napari-volio")
    docks = {}
    widgets = {}
    for name in (_EXPORT, _BROWSE, _EDIT):
        dock, widget = viewer.window.add_plugin_dock_widget("napari-volio", name, tabify=True)
        docks[name] = dock
        widgets[name] = widget
    if paths:
        widgets[_BROWSE].open(paths[0])
    front = docks[_EXPORT if paths else _BROWSE]
    front.show()
    front.raise_()
    # It is not a tab, so that it is at hand beside any of them.
    _, widgets[_GO_TO] = viewer.window.add_plugin_dock_widget("napari-volio", _GO_TO)

    QApplication.processEvents()  # the docks take room from the canvas before the view is fitted
    with notification_manager:  # so that warnings show in the window
        for path in paths:
            add_layers(viewer, read(path))
    return viewer, widgets


def show_demo(paths: Sequence[Path], destination: Path) -> None:
    """Show the sample with an export that is ready to run, until the window is closed.

    Parameters
    ----------
    paths
        The sample in each format. The first holds both the image and the labels.
    destination
        Where the export is to be saved.
    """
    viewer, widgets = open_viewer([str(path) for path in paths])
    raw, cells, *other_formats = viewer.layers
    for layer in other_formats:  # they lie exactly over the first
        layer.visible = False
    cells.opacity = 0.35

    export = widgets[_EXPORT]
    export.layers.value = [raw, cells]
    export.destination.value = destination.absolute()
    export.picker.new_shapes.native.click()
    export.picker.shapes.value.add_rectangles(_DEMO_RECTANGLE)
    run()


def run() -> None:
    """Run napari's event loop until its windows are closed."""
    napari.run()
