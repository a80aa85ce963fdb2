"""Notifications and questions.

A notification is worded like an error: the cause comes first, and then the file. Names from files
stay plain text in all of these, where Qt would otherwise render `<h1>x` as a heading.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from napari.utils import notifications

from napari_volio.errors import CancelledError, VolioError, VolioWarning


def show_info(news: str, location: object = None, advice: str = "") -> None:
    """Tell the user what has been done.

    Parameters
    ----------
    news, location, advice
        As the three arguments of `VolioError`.
    """
    notifications.show_info(VolioWarning(news, location, advice).message)


def show_warning(cause: str, location: object = None, advice: str = "") -> None:
    """Tell the user of a problem that does not stop the work.

    Parameters
    ----------
    cause, location, advice
        As for `VolioError`.
    """
    notifications.show_warning(VolioWarning(cause, location, advice).message)


def show_error(error: BaseException) -> None:
    """Report an exception in one notification.

    Parameters
    ----------
    error
        One of ours is shown as its message. Any other is a bug, and comes with its traceback.
    """
    if isinstance(error, CancelledError):
        notifications.show_info(error.message)
    elif isinstance(error, VolioError):
        notifications.show_error(error.message)
    else:
        notifications.notification_manager.receive_error(type(error), error, error.__traceback__)


def notifies_of_errors(method: Callable[[Any], None]) -> Callable[[Any], None]:
    """Decorate the method behind a button, so that our errors become notifications.

    Parameters
    ----------
    method
        It takes nothing but `self`.

    Returns
    -------
    callable
        A method that raises no `VolioError`.
    """

    @functools.wraps(method)
    def guarded(self: Any) -> None:
        try:
            method(self)
        except VolioError as error:
            show_error(error)

    return guarded


def confirm(question: str) -> bool:
    """Ask a yes-or-no question in a dialog, and wait for the answer.

    Parameters
    ----------
    question
        Plain text.

    Returns
    -------
    bool
        Whether the user chose Yes. The default button is No.
    """
    # Qt is imported here because the writer imports this module, and may run without Qt.
    from qtpy.QtCore import Qt
    from qtpy.QtWidgets import QApplication, QMessageBox

    buttons = QMessageBox.StandardButton
    dialog = QMessageBox(
        QMessageBox.Icon.Question,
        "Volio",
        "",
        buttons.Yes | buttons.No,
        QApplication.activeWindow(),
    )
    dialog.setTextFormat(Qt.TextFormat.PlainText)
    dialog.setText(question)
    dialog.setDefaultButton(buttons.No)
    return bool(dialog.exec() == buttons.Yes)
