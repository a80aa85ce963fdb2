"""What one of our layers shows: a picture that sharpens in a window, and exact voxels elsewhere."""

from __future__ import annotations

import functools
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from weakref import ref

import numpy as np
from napari.layers import Labels

from napari_volio.arrays.dask_view import DaskView
from napari_volio.arrays.sources.base import Voxels
from napari_volio.arrays.sources.strokes import Painted
from napari_volio.display import picking
from napari_volio.display.camera import Floats
from napari_volio.display.levels import Level
from napari_volio.display.viewport import Viewport
from napari_volio.display.views import View, choose
from napari_volio.gui.drawing import napari_private, viewing
from napari_volio.gui.drawing.napari_private import LayerHook, Slice
from napari_volio.gui.drawing.presenter import Presenter
from napari_volio.gui.layers.layer_source import LayerSource, layer_source_of

if TYPE_CHECKING:
    from napari_volio.gui.drawing.screen import Screen

_ID_OF_STRIPES = 113  # any will do that fits every type


@functools.cache
def draw_our_layers_progressively() -> None:
    """Give each of our layers a `LayerDisplay` from now on, if this napari allows it."""
    if not napari_private.changed_names():
        napari_private.watch_new_layers(_attach)


def _attach(layer: Any, state: Any) -> None:
    if layer_source := layer_source_of(layer):
        LayerDisplay(layer, state, layer_source)  # the layer's hook keeps it alive


class LayerDisplay:
    """Decides what one layer shows, and answers for the values under the mouse.

    Parameters
    ----------
    layer, state
        As `napari_private.watch_new_layers` gives them.
    layer_source
        That of the layer.

    Attributes
    ----------
    layer, layer_source
        As given.
    viewport
        Loads the voxels that are drawn.
    """

    def __init__(self, layer: Any, state: Any, layer_source: LayerSource):
        self.layer = layer
        self.layer_source = layer_source
        self.viewport = Viewport()
        self._hook = LayerHook(layer, state, self)
        self._presenter = Presenter(self._hook, self.viewport, isinstance(layer, Labels))
        self._drawn_levels: Sequence[Level] = layer_source.levels
        self._slice: Slice | None = None
        self._dims: ref[Any] | None = None  # of the viewer that the layer is in
        self._screen: Screen | None = None  # only if that viewer has a window
        self._is_waiting = False  # for a viewer, or for the first drawing in its window

    @property
    def is_busy(self) -> bool:
        """Whether the picture on screen is not yet the final one."""
        return self.viewport.is_loading or self._presenter.is_behind

    @property
    def is_in_window(self) -> bool:
        """Whether the layer is in a viewer with a window, where previews are drawn."""
        return self._screen is not None

    @property
    def is_in_charge(self) -> bool:
        """Whether the data is still ours. If a script has replaced it, napari draws the layer."""
        return self._levels() is not None

    @property
    def unit_ratios(self) -> Floats:
        """For each axis, the size of the layer's unit in its viewer's."""
        return viewing.unit_ratios(self.layer, self._dims() if self._dims else None)

    def follow_viewer(self, dims: Any) -> bool:
        """Find out which viewer the layer is in, each time that a viewer has it sliced.

        Parameters
        ----------
        dims
            The viewer's.

        Returns
        -------
        bool
            Whether the layer was left blank for a window, but has gone to a viewer without one.
        """
        if self._dims is not None and self._dims() is dims:
            return False
        was_waiting = self._is_waiting
        self.leave_viewer()
        self._dims = ref(dims)
        for viewer in napari_private.viewers_with_windows():
            if viewer.dims is dims:
                from napari_volio.gui.drawing.screen import Screen  # the reader must not need Qt

                self._screen = Screen.of(viewer)
                self._screen.add(self)
        # In a window, napari may be about to move the sliders and the camera to this layer.
        self._is_waiting = self.is_in_window
        return was_waiting and not self.is_in_window

    def leave_viewer(self) -> None:
        """Stop loading, because the layer has been removed or its window closed."""
        screen = self._screen
        self._screen = None
        self._dims = None
        self._clear()
        if screen is not None:
            screen.remove(self)

    def note_slice(self, slice_: Slice) -> None:
        """Note where the sliders stand. `set_slice` follows, perhaps a little later.

        Parameters
        ----------
        slice_
            As napari has worked it out.
        """
        self._slice = slice_

    def set_slice(self) -> None:
        """Give the layer the best picture of its slice that there is. napari then draws it."""
        if self._dims is None and napari_private.viewers_with_windows():
            self._is_waiting = True  # the layer is new, and reading for it would freeze the window
        self._drawn_levels = self._levels() or self._drawn_levels
        view = None if self._is_waiting else self._view()
        if view is None:
            self._clear()
        elif self._screen is None:
            self.viewport.show_exactly(self._drawn_levels, view)
        else:
            self._start_loading(self._screen, view)
            self._screen.wait_briefly_for(self.viewport)
        self._presenter.set_slice(at_once=not self.is_in_window)

    def follow_camera(self) -> None:
        """Move on to other voxels if the camera needs them. This precedes each drawing."""
        screen = self._screen
        if screen is None:
            return
        screen.prepare_for_drawing()
        is_first_drawing = self._is_waiting
        self._is_waiting = False
        if not self._is_shown():
            return
        view = self._view() if is_first_drawing or self.layer.multiscale else None
        if is_first_drawing and view is not None and screen.is_fitted_to(self):
            view = self._zoomed_to_what_is_affordable(screen, view)
        if view is not None and not self.viewport.has_frame_for(self._drawn_levels, view):
            self._start_loading(screen, view)
            if is_first_drawing:
                screen.wait_briefly_for(self.viewport, is_first=True)
            self._presenter.redraw(at_once=False)
        if screen.is_taking_screenshot:
            self.follow_writes()
            self._finish()
        frame = self.viewport.frame
        if frame is not None and frame.failures and frame.hatch_again(self._stripes()):
            self._presenter.redraw_changed_voxels()

    def follow_sliders(self) -> None:
        """Go to the sliders' slice now, if asynchronous slicing is yet to deliver it."""
        if self._hook.is_request_open and self._is_shown():
            self._slice_again()

    def follow_writes(self) -> None:
        """Show the new voxels if the volume has been written to. The window calls this often."""
        frame = self.viewport.frame
        if frame is not None and frame.is_outdated() and self._is_shown():
            self._slice_again()

    def make_exact(self) -> None:
        """Wait for the final picture, because napari is about to measure it or paint on it."""
        is_gui_thread = threading.current_thread() is threading.main_thread()
        if not (self.is_in_window and is_gui_thread and self._is_shown()):
            return
        if self._is_waiting or self._hook.is_request_open:
            self._is_waiting = False
            self._slice_again()
        if self.is_busy:
            self._finish()

    def catch_up(self, drawing_seconds: float) -> None:
        """Draw what has arrived, if that is due. The window calls this while `is_busy`.

        Parameters
        ----------
        drawing_seconds
            As for `Presenter.catch_up`.
        """
        if self._is_shown():
            self._follow_brush_strokes()
            self._presenter.catch_up(drawing_seconds)

    def draw_what_has_arrived(self) -> None:
        """Bring the picture up to date now, whether or not that is due."""
        if self._is_shown() and self._presenter.is_behind:
            self._follow_brush_strokes()
            self._presenter.redraw(at_once=False)

    def value_at(self, position: Floats, may_wait: bool) -> Any:
        """Answer for `layer.get_value`.

        Parameters
        ----------
        position, may_wait
            As for `picking.value_at`.

        Returns
        -------
        object
            The value or None. A layer with several levels gives the level's number first.
        """
        number, value = self.layer.data_level, None
        if view := self._whole_view():
            levels = self._levels() or self._drawn_levels
            number, value = picking.value_at(levels, view, self.viewport.frame, position, may_wait)
        if value is None and not may_wait:
            return None  # the status bar would show the level's number, which looks like a value
        return (number, value) if self.layer.multiscale else value

    def values_along(self, ends: Floats, may_wait: bool) -> Voxels | None:
        """Answer for `layer.get_value` in 3D.

        Parameters
        ----------
        ends, may_wait
            As for `picking.values_along`.

        Returns
        -------
        ndarray or None
        """
        view = self._whole_view()
        if view is None or len(view.displayed) != 3:
            return None
        levels = self._levels() or self._drawn_levels
        return picking.values_along(levels, view, self.viewport.frame, ends, may_wait)

    def _levels(self) -> Sequence[Level] | None:
        """Find the levels of the layer's data as it is now. None if that is no longer ours."""
        ours = self.layer_source.levels
        arrays = list(self.layer.data) if self.layer.multiscale else [self.layer.data]
        sources = [array.source if isinstance(array, DaskView) else None for array in arrays]
        finest = sources[0]
        if isinstance(finest, Painted):
            sources[0] = finest.base
        if sources != [level.data for level in ours]:
            return None
        if not isinstance(finest, Painted):
            return ours
        if finest is self._drawn_levels[0].source:
            return self._drawn_levels
        return [replace(ours[0], source=finest, data=finest), *ours[1:]]

    def _is_shown(self) -> bool:
        """Tell whether we draw the layer, and stop loading if not. Showing it slices it again."""
        if self.layer.visible and self.is_in_charge:
            return True
        self._clear()
        return False

    def _follow_brush_strokes(self) -> None:
        """Start again if the layer has been painted on, or what arrives would hide the strokes."""
        if self._levels() is not self._drawn_levels:
            self._slice_again()

    def _slice_again(self) -> None:
        self.set_slice()
        self._hook.redraw()

    def _finish(self) -> None:
        self._follow_brush_strokes()
        self.viewport.finish()
        self._presenter.redraw(at_once=True)

    def _clear(self) -> None:
        self.viewport.clear()
        self._presenter.forget()

    def _whole_view(self) -> View | None:
        return None if self._slice is None else viewing.whole_view(self.layer, self._slice)

    def _view(self) -> View | None:
        whole = self._whole_view()
        if whole is None:
            return None
        if self._screen is None:
            return viewing.view_without_window(self.layer, self._drawn_levels, whole)
        to_world = np.append(self.unit_ratios, 1)[:, None] * self._hook.to_world
        viewer = self._screen.viewer
        return viewing.view_in_window(self.layer, self._drawn_levels, whole, viewer, to_world)

    def _start_loading(self, screen: Screen, view: View) -> None:
        self.viewport.show(self._drawn_levels, view, self._stripes())
        screen.watch()

    def _stripes(self) -> tuple[float, float]:
        """Choose a dark and a light value, to hatch what cannot be read."""
        if isinstance(self.layer, Labels):
            background = self.layer.colormap.background_value
            if self.layer.show_selected_label:  # any other id would be invisible
                return background, self.layer.selected_label
            if background == _ID_OF_STRIPES:
                return background, _ID_OF_STRIPES + 1
            return background, _ID_OF_STRIPES
        dtype = np.dtype(self.layer.dtype)
        limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
        low, high = self.layer.contrast_limits
        return min(max(low, limits.min), limits.max), min(max(high, limits.min), limits.max)

    def _zoomed_to_what_is_affordable(self, screen: Screen, view: View) -> View | None:
        """Zoom in on a volume that has too few levels, until all that is in view can be shown."""
        choice = choose(self._drawn_levels, view)
        if choice is None or not choice.is_cut_down or view.is_3d:
            return view
        self.layer.bounding_box.visible = True  # for finding one's way when zoomed out
        camera = screen.viewer.scene.camera
        voxel_size = (np.abs(self.layer.scale) * self.unit_ratios)[list(view.displayed)]
        camera.zoom = 1 / voxel_size.min()
        return self._view()
