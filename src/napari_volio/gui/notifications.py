"""Names from files stay text in napari's notifications, which would render `<h1>x` as a heading."""

from napari.utils import notifications

from napari_volio.errors import as_plain_text


def show_info(message: str) -> None:
    notifications.show_info(as_plain_text(message))


def show_warning(message: str) -> None:
    notifications.show_warning(as_plain_text(message))


def show_error(message: str) -> None:
    notifications.show_error(as_plain_text(message))
