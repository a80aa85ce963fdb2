"""Notifications and questions. Names from files stay text in them: Qt would render `<h1>x`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from napari.utils import notifications

from napari_volio.errors import VolioError, as_plain_text


def show_info(message: str) -> None:
    notifications.show_info(as_plain_text(message))


def show_warning(message: str) -> None:
    notifications.show_warning(as_plain_text(message))


def show_error(message: str) -> None:
    notifications.show_error(as_plain_text(message))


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
