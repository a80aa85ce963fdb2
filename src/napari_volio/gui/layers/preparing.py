"""Getting a volume that has just been opened ready to be shown."""

from __future__ import annotations

from functools import partial
from typing import Any

import napari

from napari_volio.arrays.levels import as_labels, holds_ids
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.datasets.built_levels import with_built_levels
from napari_volio.datasets.opening import as_read_only
from napari_volio.editing.interruptions import was_interrupted
from napari_volio.errors import warn
from napari_volio.gui.layers.layer_list import refresh_layers
from napari_volio.gui.messages import show_warning


def prepare_for_display(volume: Multiscale) -> Multiscale:
    """Add a volume's built levels, and guard it against writes.

    The user is warned if a write-back to it was interrupted, or its built pyramid is out of date.

    Parameters
    ----------
    volume
        As it was opened from its file.

    Returns
    -------
    Multiscale
        A read-only volume. If it holds labels, so do all of its levels.
    """
    label = volume[0].label
    if was_interrupted(volume):
        warn("A write-back was interrupted", label, "Press Undo write-back in Edit region.")
    on_outdated = partial(_report_outdated_pyramid, label, napari.current_viewer())
    volume = with_built_levels(volume, on_outdated)
    if _holds_labels(volume):
        volume = as_labels(volume)
    return as_read_only(volume)


def _holds_labels(volume: Multiscale) -> bool:
    """Tell whether a volume is marked as labels, and its finest level can really be ids."""
    finest = volume[0]
    if not volume.info.is_labels or finest.dtype.kind == "f":
        return False
    return holds_ids(finest, labels=True)


def _report_outdated_pyramid(label: str, viewer: Any) -> None:
    """Warn and redraw. After a long check, this is called on another thread."""
    if viewer is None:
        return
    from superqt.utils import ensure_main_thread  # the reader must import without Qt

    def report() -> None:
        show_warning("The pyramid is out of date, and is not used", label, "Build it again.")
        refresh_layers(viewer)

    ensure_main_thread(report)()
