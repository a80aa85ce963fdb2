"""Looking at a window as its user does."""

import numpy as np
from napari._qt.utils import QImg2array

from napari_volio.gui.drawing.screen import Screen


def on_screen(viewer):
    """What the user sees right now. Unlike a screenshot, this does not wait for anything."""
    return QImg2array(viewer.window._qt_viewer.canvas.native.grabFramebuffer())[..., :3]


def in_the_middle(viewer):
    pixels = on_screen(viewer)
    return pixels[pixels.shape[0] // 2 + 3, pixels.shape[1] // 2 + 3].tolist()


def settled(qtbot, viewer):
    """Let the window load and draw by itself, and return its final picture."""
    on_screen(viewer)
    qtbot.waitUntil(lambda: not Screen.of(viewer).is_busy, timeout=30_000)
    return on_screen(viewer)


def share_unlike(a, b, tolerance=2):
    return (np.abs(a.astype(int) - b).max(axis=-1) > tolerance).mean()
