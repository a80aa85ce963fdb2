"""Small controls, and ways of arranging magicgui widgets so that they fit a narrow dock."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from magicgui.widgets import Container, Label, LineEdit, PushButton, Widget
from qtpy.QtCore import QSize, Qt
from qtpy.QtWidgets import QLabel, QSizePolicy, QWidget
from superqt import QCollapsible

SPACING = 3  # pixels between controls
_LABEL_PADDING = 16


def make_compact(container: Container) -> None:
    """Take away a container's margins and most of its spacing, so that it can be nested.

    Parameters
    ----------
    container
        It is changed in place.
    """
    container.margins = (0, 0, 0, 0)
    container.native.layout().setSpacing(SPACING)


def column(widgets: Sequence[Widget], labels: bool = True) -> Container:
    """Put widgets below each other.

    Parameters
    ----------
    widgets
        From top to bottom.
    labels
        Whether each has its label on its left.

    Returns
    -------
    Container
        A compact one.
    """
    container = Container(widgets=widgets, labels=labels)
    make_compact(container)
    return container


def row(widgets: Sequence[Widget], label: str = "") -> Container:
    """Put widgets beside each other, without their labels.

    Parameters
    ----------
    widgets
        From left to right.
    label
        That of the whole row, for when it is put in a column.

    Returns
    -------
    Container
        A compact one.
    """
    container = Container(widgets=widgets, labels=False, layout="horizontal", label=label)
    make_compact(container)
    return container


def folded(title: str, content: Widget) -> Container:
    """Put a widget behind a heading that opens and closes it.

    Parameters
    ----------
    title
        The heading's text.
    content
        It starts out hidden.

    Returns
    -------
    Container
        It holds a `QCollapsible`, which by itself cannot be put among magicgui widgets.
    """
    section = QCollapsible(title)
    section.addWidget(content.native)
    section.setDuration(0)
    section.layout().setContentsMargins(0, 0, 0, 0)
    section.layout().setSpacing(SPACING)
    section.content().layout().setContentsMargins(0, 0, 0, 0)
    section.toggleButton().setStyleSheet("text-align: left; background: transparent")
    # The arrow is a part of the text, since an icon would not follow napari's theme.
    section.toggleButton().setIconSize(QSize(0, 0))

    def show_state(is_open: bool) -> None:
        section.setText(f"▾ {title}" if is_open else f"▸ {title}")
        # QCollapsible only shrinks its content, whose fields the Tab key would still reach.
        section.content().setVisible(is_open)

    section.toggled.connect(show_state)
    show_state(False)
    container = column([])
    container.native.layout().addWidget(section)
    return container


def button(text: str, action: Callable[[], object], tooltip: str = "") -> PushButton:
    """Make a button.

    Parameters
    ----------
    text, tooltip
        What the user reads.
    action
        It is called without arguments on each click.

    Returns
    -------
    PushButton
        The connected button.
    """
    widget = PushButton(text=text, tooltip=tooltip)
    widget.changed.connect(lambda: action())
    return widget


def text_field(label: str, placeholder: str, tooltip: str = "") -> LineEdit:
    """Make an empty field for one line of text.

    Parameters
    ----------
    label, tooltip
        What the user reads.
    placeholder
        An example or the default, which is shown in grey while the field is empty.

    Returns
    -------
    LineEdit
        The field.
    """
    field = LineEdit(label=label, tooltip=tooltip)
    field.native.setPlaceholderText(placeholder)
    return field


def plain_label(text: str = "") -> Label:
    """Make a label that wraps its lines, never widens the dock, and takes no text for HTML.

    Parameters
    ----------
    text
        What it shows at first.

    Returns
    -------
    Label
        It is safe for names from files.
    """
    label = Label(value=text)
    label.native.setTextFormat(Qt.TextFormat.PlainText)
    label.native.setWordWrap(True)
    label.native.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
    return label


def layer_choices(layers: Iterable[Any]) -> list[tuple[str, Any]]:
    """Offer layers in a combo box or a list.

    Parameters
    ----------
    layers
        napari layers.

    Returns
    -------
    list of tuple
        Each layer's name and the layer, as magicgui's `choices` takes them.
    """
    return [(layer.name, layer) for layer in layers]


def align_labels(widget: QWidget) -> None:
    """Give the labels of all fields one width. magicgui does that only within one container.

    Parameters
    ----------
    widget
        The Qt widget that holds them. Labels that wrap are running text, and are left alone.
    """
    labels = [label for label in widget.findChildren(QLabel) if not label.wordWrap()]
    widest = max(label.fontMetrics().horizontalAdvance(label.text()) for label in labels)
    for label in labels:
        label.setMinimumWidth(widest + _LABEL_PADDING)
