"""Handing a viewport's pictures to napari, at a pace that leaves the window free."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from napari_volio.arrays.boxes import slabs, whole_box
from napari_volio.arrays.scheduler import scheduler
from napari_volio.arrays.sources.base import Voxels
from napari_volio.display.frames import Frame
from napari_volio.display.pictures import Picture
from napari_volio.display.viewport import Viewport
from napari_volio.gui.drawing.napari_private import LayerHook

# Between two finished levels, a picture is redrawn no more often than this, and for no more than
# this share of the time. Without a graphics card, each drawing takes all cores away from loading.
_REDRAW_SECONDS = 0.1
_REDRAW_SHARE = 0.05
# Turning this many ids into colours takes about 10 ms.
_IDS_PER_STEP = 2**19


class _Coloring(NamedTuple):
    frame: Frame
    steps: Iterator[bool]


class Presenter:
    """Keeps one layer's slice up with what has arrived.

    In 3D, the ids of a Labels layer are turned into colours a little at a time. That is not done on
    another thread, because napari may use numba for it, which two threads must not enter at once.

    Parameters
    ----------
    hook, viewport
        Those of the layer.
    is_labels
        Whether it is a Labels layer.
    """

    def __init__(self, hook: LayerHook, viewport: Viewport, is_labels: bool):
        self._hook = hook
        self._viewport = viewport
        self._is_labels = is_labels
        self._shown: Picture | None = None
        self._shown_progress = viewport.progress
        self._shown_at = 0.0
        self._redraw_seconds = 0.0
        self._colors: WeakKeyDictionary[Frame, Voxels] = WeakKeyDictionary()
        self._coloring: _Coloring | None = None

    @property
    def is_behind(self) -> bool:
        """Whether something has arrived that is not on screen yet."""
        return self._coloring is not None or self._shown_progress != self._viewport.progress

    def set_slice(self, *, at_once: bool) -> None:
        """Give the layer the best picture that there is. napari is about to draw it.

        Parameters
        ----------
        at_once
            Whether to do all the work now, however long it takes.
        """
        self._hand_over(self._next_picture(at_once))

    def redraw(self, *, at_once: bool) -> None:
        """Draw the best picture that there is, unless that is on screen already.

        Parameters
        ----------
        at_once
            As for `set_slice`.
        """
        started = time.monotonic()
        picture = self._next_picture(at_once)
        if not self._is_on_screen(picture):
            self._hand_over(picture)
            self._hook.redraw()
        self._redraw_seconds = time.monotonic() - started

    def redraw_changed_voxels(self) -> None:
        """Draw a finished picture anew, since its frame's voxels have changed."""
        self._colors.clear()
        self._shown = None  # or it would count as being on screen already
        self.redraw(at_once=True)

    def catch_up(self, drawing_seconds: float) -> None:
        """Do the next small piece of work toward the final picture, if it is due.

        Parameters
        ----------
        drawing_seconds
            How long the window takes to draw itself.
        """
        if self._coloring is not None:
            if not next(self._coloring.steps, False):
                self.redraw(at_once=False)
        elif self.is_behind:
            has_new_level = self._shown_progress.levels != self._viewport.progress.levels
            pause = max(_REDRAW_SECONDS, (self._redraw_seconds + drawing_seconds) / _REDRAW_SHARE)
            if has_new_level or time.monotonic() >= self._shown_at + pause:
                self.redraw(at_once=False)

    def forget(self) -> None:
        """Let go of all voxels, after the viewport has been cleared."""
        self._shown_progress = self._viewport.progress
        self._coloring = None
        self._shown = None

    def _next_picture(self, at_once: bool) -> Picture | None:
        scheduler().give_way()
        self._shown_progress = self._viewport.progress  # first, so that nothing later is missed
        self._shown_at = time.monotonic()
        picture = self._viewport.picture()
        if picture is None or at_once or not self._is_slow_to_color(picture):
            self._coloring = None
            return picture
        if self._coloring is None or self._coloring.frame is not picture.frame:
            self._coloring = _Coloring(picture.frame, self._color_in_steps(picture))
        shown = self._shown
        is_same_slab = shown is not None and shown.frame.view.slab == picture.frame.view.slab
        return shown if is_same_slab else None

    def _is_on_screen(self, picture: Picture | None) -> bool:
        shown = self._shown
        if picture is None or shown is None:
            return picture is shown
        return picture.frame is shown.frame and picture.is_final and shown.is_final

    def _hand_over(self, picture: Picture | None) -> None:
        self._shown = picture
        if picture is None:
            self._hook.set_nothing()
            return
        colors = self._colors.get(picture.frame)
        if colors is None:
            colors = self._hook.converted(picture.image)
            if self._is_labels and picture.frame.view.is_3d:
                self._colors[picture.frame] = colors
        is_exact = picture.is_final and picture.frame is self._viewport.frame
        self._hook.set_picture(picture, colors, is_exact)

    def _is_slow_to_color(self, picture: Picture) -> bool:
        is_large = picture.frame.view.is_3d and picture.voxels.size > _IDS_PER_STEP
        return self._is_labels and is_large and picture.frame not in self._colors

    def _color_in_steps(self, picture: Picture) -> Iterator[bool]:
        ids = picture.image
        colors = None
        for box in slabs(whole_box(ids.shape), _IDS_PER_STEP):
            part = self._hook.converted(ids[box])
            if colors is None:
                colors = np.empty(ids.shape, part.dtype)
            colors[box] = part
            yield True
        if colors is not None:
            self._colors[picture.frame] = colors
