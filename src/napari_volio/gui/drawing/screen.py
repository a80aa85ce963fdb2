"""One napari window: it keeps our layers in it sharpening, and its screenshots exact."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar

from qtpy.QtCore import Qt, QTimer

from napari_volio.arrays.scheduler import scheduler
from napari_volio.display.first_plane import is_worth_showing_first
from napari_volio.display.frames import Frame
from napari_volio.display.viewport import Viewport
from napari_volio.gui.drawing import napari_private
from napari_volio.gui.drawing.sign import Loading, Sign
from napari_volio.gui.messages import show_error
from napari_volio.limits import MIB

if TYPE_CHECKING:
    from napari_volio.gui.drawing.layer_display import LayerDisplay

_TICK_MILLISECONDS = 5
_MILLISECONDS_BETWEEN_LOOKS_FOR_WRITES = 200
# A small local read is waited for, since a blank flash looks worse than so short a pause. All
# layers share this time, once for each drawing.
_PATIENCE_SECONDS = 0.02
_QUICK_READ_BYTES = 16 * MIB
# Python runs one thread at a time. This pause lets the first requests go out before napari draws.
_SENDING_SECONDS = 0.016
_MOVIE_PATIENCE_SECONDS = 0.5  # how long a frame is waited for while a slider plays
# How much longer a layer's first plane is waited for, if it is quick to read. napari keeps Python
# busy while it adds a layer, so the loading threads would hardly get to run beside it.
_FIRST_PLANE_PATIENCE_SECONDS = 0.15
_LONGEST_DRAWING_SECONDS = 0.04


class Screen:
    """Serves all our layers in one viewer's window. It exists as long as there are any.

    The loading threads never touch Qt or a layer. A timer looks for their results instead, so
    nothing can arrive at a layer that has been removed or a window that has closed.

    Parameters
    ----------
    viewer
        One of `napari_private.viewers_with_windows`.

    Attributes
    ----------
    viewer
        As given.
    sign
        Says on the canvas why the picture is not complete.
    is_taking_screenshot
        While this is set, each drawing waits for the exact picture.
    """

    _by_viewer: ClassVar[dict[int, Screen]] = {}

    def __init__(self, viewer: Any):
        self.viewer = viewer
        self.is_taking_screenshot = False
        self._drawing_seconds = 0.0
        self._drawing_began: float | None = None
        self._displays: list[LayerDisplay] = []
        self._patience = _PATIENCE_SECONDS
        self._is_movie_frame_due = False
        self._busy_since: float | None = None
        self._reported: set[str] = set()

        canvas = napari_private.canvas_widget(viewer)
        self.sign = canvas.findChild(Sign) or Sign(canvas)
        self._timer = QTimer(canvas, interval=_TICK_MILLISECONDS)
        self._timer.setTimerType(Qt.TimerType.PreciseTimer)
        self._timer.timeout.connect(self._tick)
        self._write_timer = QTimer(canvas, interval=_MILLISECONDS_BETWEEN_LOOKS_FOR_WRITES)
        self._write_timer.timeout.connect(self._follow_writes)
        self._write_timer.start()
        self._unhook_window = napari_private.hook_window(viewer, self._exactly)
        self._is_canvas_alive = True
        canvas.destroyed.connect(self._canvas_destroyed)
        canvas.frameSwapped.connect(self._drawing_ended)
        viewer.layers.events.removing.connect(self._before_removing)
        viewer.layers.events.removed.connect(self._layer_removed)

    @classmethod
    def of(cls, viewer: Any) -> Screen:
        """Find a viewer's screen, or make it.

        Parameters
        ----------
        viewer
            As for the class.

        Returns
        -------
        Screen
        """
        if id(viewer) not in cls._by_viewer:
            cls._by_viewer[id(viewer)] = cls(viewer)
        return cls._by_viewer[id(viewer)]

    @property
    def is_busy(self) -> bool:
        """Whether any picture is not yet the final one."""
        return any(display.is_busy for display in self._displays)

    def add(self, display: LayerDisplay) -> None:
        """Start to serve a layer.

        Parameters
        ----------
        display
            That of a layer that has joined the viewer.
        """
        self._displays.append(display)

    def remove(self, display: LayerDisplay) -> None:
        """Stop serving a layer.

        Parameters
        ----------
        display
            One that has been added.
        """
        self._displays.remove(display)
        if self._is_canvas_alive:
            self._update_sign()
        if not self._displays:
            self._close()

    def is_fitted_to(self, display: LayerDisplay) -> bool:
        """Tell whether napari has just fitted the camera to a new layer, as it does to the first.

        Parameters
        ----------
        display
            That of the layer.

        Returns
        -------
        bool
        """
        return self.viewer.layers[0] is display.layer and not any(
            other.viewport.frame for other in self._displays
        )

    def prepare_for_drawing(self) -> None:
        """Get ready for a drawing of the window. Each layer calls this before it is drawn.

        A screenshot or a movie's frame must show all layers at the sliders' plane. Loading gives
        way to the drawing, and the layers' shared time for brief waits starts afresh.
        """
        if self.is_taking_screenshot or self._is_movie_frame_due:
            for display in list(self._displays):
                display.follow_sliders()
        if self._is_movie_frame_due:
            self._wait_for_movie_frame()
        if self._drawing_began is None:
            self._drawing_began = time.monotonic()
            scheduler().give_way()
        self._patience = _PATIENCE_SECONDS
        if self.sign.isVisible():
            self.watch()  # the layer that it is about may have been hidden

    def watch(self) -> None:
        """Keep the layers' pictures sharpening until all are final. Each new frame needs this."""
        if not self._timer.isActive():
            self._busy_since = None
            self._timer.start()

    def wait_briefly_for(self, viewport: Viewport, *, is_first: bool = False) -> None:
        """Give a new frame a moment to arrive, if that may be enough, or to send its requests.

        Parameters
        ----------
        viewport
            One whose picture would otherwise be blank or coarse at first.
        is_first
            Whether its layer is being drawn for the first time.
        """
        frame = viewport.frame
        if frame is None or frame.done.is_set():
            return
        is_small = frame.level.source.decoded_bytes(frame.box) <= _QUICK_READ_BYTES
        scheduler().go_on()
        started = time.monotonic()
        if napari_private.is_playing(self.viewer):
            self._is_movie_frame_due = True  # it is waited for once all layers have asked for it
        elif frame.level.is_remote:
            frame.done.wait(max(0, min(_SENDING_SECONDS, self._patience)))
        elif is_first and (is_small or is_worth_showing_first(frame)):
            frame.done.wait(max(0, self._patience + _FIRST_PLANE_PATIENCE_SECONDS))
        elif is_small:
            frame.done.wait(max(0, self._patience))
        self._patience -= time.monotonic() - started

    def _wait_for_movie_frame(self) -> None:
        """Wait for all layers. A channel that drops out for a moment would look like biology."""
        self._is_movie_frame_due = False
        scheduler().go_on()
        give_up_at = time.monotonic() + _MOVIE_PATIENCE_SECONDS
        for display in self._displays:
            display.viewport.wait_for_any_level(give_up_at - time.monotonic())
        for display in list(self._displays):
            display.draw_what_has_arrived()

    def _drawing_ended(self) -> None:
        if self._drawing_began is not None:
            # A screenshot or a change of layers begins a drawing that ends much later, or never.
            self._drawing_seconds = min(
                time.monotonic() - self._drawing_began, _LONGEST_DRAWING_SECONDS
            )
        self._drawing_began = None
        # Qt often draws the rest of the window straight after the canvas, and timers wait for that.
        QTimer.singleShot(0, scheduler().go_on)

    def _tick(self) -> None:
        started = time.monotonic()
        self._busy_since = self._busy_since or started
        # A change of the sign has the canvas drawn anyway, so a newer picture then costs nothing.
        drawing_seconds = 0 if self._update_sign() else self._drawing_seconds
        for display in list(self._displays):
            if not display.is_busy:
                continue
            display.catch_up(drawing_seconds)
            if time.monotonic() - started > _PATIENCE_SECONDS:
                # The other layers come first at the next tick, after the user's input.
                self._displays.sort(key=lambda other: other is display)
                return
        self._report_failures()
        if not self.is_busy:
            self._update_sign()
            self._timer.stop()
            self.viewer.update_status_from_cursor()  # the voxel under the mouse has arrived

    def _follow_writes(self) -> None:
        for display in list(self._displays):
            if not display.is_busy:  # or a stream of writes would never let a picture finish
                display.follow_writes()

    def _frames(self) -> list[Frame]:
        frames = [display.viewport.frame for display in self._displays]
        return [frame for frame in frames if frame is not None]

    def _report_failures(self) -> None:
        """Report one new failure of each finished frame, so that a dead server is not a flood."""
        for frame in self._frames():
            if frame.failures and frame.done.is_set():
                errors = {str(failure.error): failure.error for failure in frame.failures}
                new = [error for text, error in errors.items() if text not in self._reported]
                self._reported.update(errors)
                if new:
                    show_error(new[0])

    def _update_sign(self) -> bool:
        """Bring the sign up to date, and tell whether its text has changed."""
        old_text = self.sign.label.text()
        frames = self._frames()
        cut_down = [
            display.layer_source
            for display in self._displays
            if display.viewport.choice is not None and display.viewport.choice.is_cut_down
        ]
        loading = None
        if self.is_busy and self._busy_since is not None:
            share = sum(frame.progress for frame in frames) / max(1, len(frames))
            loading = Loading(time.monotonic() - self._busy_since, share)
        self.sign.show_state(loading, any(frame.failures for frame in frames), cut_down)
        return bool(self.sign.label.text() != old_text)

    @contextmanager
    def _exactly(self) -> Iterator[None]:
        self.is_taking_screenshot = True
        try:
            yield
        finally:
            self.is_taking_screenshot = False
        self._report_failures()
        self._update_sign()

    def _before_removing(self) -> None:
        # napari deletes a layer's textures in whichever window was drawn last. If that is another
        # one, in which chunks have just arrived, its own textures would go, and it would crash.
        self.sign.parent().makeCurrent()

    def _layer_removed(self, event: Any) -> None:
        for display in list(self._displays):
            if display.layer is event.value:
                display.leave_viewer()

    def _canvas_destroyed(self) -> None:
        self._is_canvas_alive = False
        for display in list(self._displays):
            display.leave_viewer()

    def _close(self) -> None:
        del self._by_viewer[id(self.viewer)]
        self._unhook_window()
        self.viewer.layers.events.removing.disconnect(self._before_removing)
        self.viewer.layers.events.removed.disconnect(self._layer_removed)
        if self._is_canvas_alive:
            for timer in (self._timer, self._write_timer):
                timer.stop()
                timer.deleteLater()
            canvas = self.sign.parent()
            canvas.destroyed.disconnect(self._canvas_destroyed)
            canvas.frameSwapped.disconnect(self._drawing_ended)
