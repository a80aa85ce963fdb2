"""The small sign in a corner of the canvas, which says why the picture is not complete."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakSet

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFrame, QLabel, QLayout, QPushButton, QVBoxLayout, QWidget

from napari_volio.arrays.multiscale import Multiscale
from napari_volio.datasets.listing import format_size
from napari_volio.gui.layers.layer_source import LayerSource
from napari_volio.gui.messages import confirm, notifies_of_errors
from napari_volio.gui.widgets.jobs import JobBar
from napari_volio.gui.widgets.pyramids import start_building_pyramids

# Each change of the sign has the canvas drawn again. So a short load gets none, and only a long
# one gets a figure.
_SECONDS_UNTIL_SHOWN = 0.4
_SECONDS_UNTIL_FIGURE = 2
_MARGIN = 6
_STYLE = """
Sign { background: rgba(30, 30, 30, 200); border-radius: 4px; }
Sign QLabel, Sign JobBar { background: transparent; color: white; }
"""


class Loading(NamedTuple):
    """How far loading has got.

    Attributes
    ----------
    seconds
        For how long it has gone on.
    share
        How much is done, from 0 to 1.
    """

    seconds: float
    share: float


class Sign(QFrame):
    """Says that chunks are loading, have failed, or are too many. Screenshots leave it out.

    Parameters
    ----------
    canvas
        The widget that it lies on.

    Attributes
    ----------
    label, build_button, job
        The text, the offer to build a pyramid, and the progress of that.
    """

    def __init__(self, canvas: QWidget):
        super().__init__(canvas)
        self._volume_without_pyramid: Multiscale | None = None
        self._built: WeakSet[Multiscale] = WeakSet()
        self.label = QLabel(textFormat=Qt.TextFormat.PlainText)
        self.build_button = QPushButton("Build pyramid…", focusPolicy=Qt.FocusPolicy.NoFocus)
        self.build_button.clicked.connect(lambda: self.build())
        self.job = JobBar()
        self.job.ended.connect(self._show_or_hide)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(_MARGIN, _MARGIN // 2, _MARGIN, _MARGIN // 2)
        layout.setSizeConstraint(QLayout.SizeConstraint.SetFixedSize)
        for widget in (self.label, self.build_button, self.job):
            layout.addWidget(widget)
        self.setStyleSheet(_STYLE)
        self.move(_MARGIN, _MARGIN)
        self.hide()

    def show_state(
        self, loading: Loading | None, has_failures: bool, cut_down: Sequence[LayerSource]
    ) -> None:
        """Say what there is to say, or else hide.

        Parameters
        ----------
        loading
            None if nothing is loading.
        has_failures
            Whether any chunk on screen could not be read.
        cut_down
            The layers of which only the middle of the view is shown.
        """
        sentences = []
        if loading is not None and loading.seconds > _SECONDS_UNTIL_FIGURE:
            sentences.append(f"Loading… {min(max(round(loading.share * 10), 1), 9) * 10}%")
        elif loading is not None and loading.seconds > _SECONDS_UNTIL_SHOWN:
            sentences.append("Loading…")
        if has_failures:
            sentences.append("The hatched parts could not be read.")
        if cut_down:
            sentences += ["Only the middle of this view is shown.", "Zoom in to see all of it."]
        lacking = [item.volume for item in cut_down if item.levels[-1].is_computed]
        if lacking and lacking[0] in self._built:
            sentences.append("Add the volume again to use its new pyramid.")
            lacking = []
        self.label.setText("\n".join(sentences))
        self._volume_without_pyramid = lacking[0] if lacking else None
        self._show_or_hide()

    @notifies_of_errors
    def build(self) -> None:
        """Ask, and then start to build the pyramid of the volume that is too large for the view."""
        volume = self._volume_without_pyramid
        if volume is None:
            return
        coarsest = volume[-1].source
        place = "in the cache folder" if coarsest.is_remote else "beside it"
        question = (
            f"Build a pyramid for {volume[0].label}?\n\n"
            f"This reads {format_size(coarsest.nbytes)}, and stores up to a third of that {place}. "
            "The volume itself is not changed."
        )
        if confirm(question):
            start_building_pyramids(self.job, [volume], "beside", lambda: self._note_built(volume))
            self._show_or_hide()

    def _note_built(self, volume: Multiscale) -> None:
        self._built.add(volume)
        self._show_or_hide()

    def _show_or_hide(self) -> None:
        self.label.setVisible(bool(self.label.text()))
        volume = self._volume_without_pyramid
        is_offered = volume is not None and volume not in self._built and not self.job.busy
        self.build_button.setVisible(is_offered)
        self.setVisible(bool(self.label.text()) or self.job.busy)
