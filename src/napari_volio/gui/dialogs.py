"""Small pieces of interface that all widgets use. Text from files is always plain text."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from napari_volio.errors import VolioError
from napari_volio.gui.notifications import show_error


def confirm(question: str) -> bool:
    from qtpy.QtCore import Qt  # a writer may run without Qt
    from qtpy.QtWidgets import QApplication, QMessageBox

    buttons = QMessageBox.StandardButton
    box = QMessageBox(
        QMessageBox.Icon.Question,
        "Volio",
        "",
        buttons.Yes | buttons.No,
        QApplication.activeWindow(),
    )
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setText(question)
    box.setDefaultButton(buttons.No)
    return bool(box.exec() == buttons.Yes)


def notifying(action: Callable[[Any], None]) -> Callable[..., None]:
    """For a button's method: our errors become napari notifications."""

    @functools.wraps(action)
    def guarded(self: Any, *_signal_arguments: Any) -> None:
        try:
            action(self)
        except VolioError as error:
            show_error(str(error))

    return guarded
