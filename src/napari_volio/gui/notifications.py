"""Names from files stay text in napari's notifications, which would render `<h1>x` as a heading."""

from typing import Any

from napari.utils import notifications

from napari_volio.errors import VolioError, VolioWarning

_WORD_JOINER = "\u2060"  # invisible, and no tag or entity has one


def as_plain_text(message: str) -> str:
    """`message` such that Qt does not take it for HTML, and shows it as it is."""
    return message.replace("<", f"<{_WORD_JOINER}").replace("&lt;", f"&{_WORD_JOINER}lt;")


def show_info(message: str) -> None:
    notifications.show_info(as_plain_text(message))


def show_warning(message: str) -> None:
    notifications.show_warning(as_plain_text(message))


def show_error(message: str) -> None:
    notifications.show_error(as_plain_text(message))


def keep_notifications_plain() -> None:
    """Cover our errors and warnings too, which napari catches and shows by itself."""
    notifications.notification_manager.notification_ready.connect(_make_plain, position="first")


def _make_plain(notification: Any) -> None:
    cause = getattr(notification, "exception", None) or getattr(notification, "warning", None)
    # napari may have wrapped a reader's error in one of its own.
    if any(
        isinstance(item, VolioError | VolioWarning)
        for item in (cause, getattr(cause, "__cause__", None))
    ):
        notification.message = as_plain_text(notification.message)
