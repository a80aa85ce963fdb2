"""Arranging magicgui widgets so that they fit a narrow dock."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from magicgui.widgets import Container, Label, PushButton
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QLabel, QSizePolicy


def column(widgets: Sequence[Any], labels: bool = True, **options: Any) -> Any:
    container = Container(widgets=widgets, labels=labels, **options)
    container.margins = (0, 0, 0, 0)
    container.native.layout().setSpacing(3)
    return container


def row(widgets: Sequence[Any], label: str = "") -> Any:
    return column(widgets, labels=False, layout="horizontal", label=label)


def button(text: str, action: Any, tooltip: str = "") -> Any:
    widget = PushButton(text=text, tooltip=tooltip)
    widget.changed.connect(lambda: action())
    return widget


def plain_label(text: str = "") -> Any:
    label = Label(value=text)
    label.native.setTextFormat(Qt.TextFormat.PlainText)
    label.native.setWordWrap(True)
    label.native.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
    return label


def folded(title: str, content: Any) -> Any:
    """`content` behind a heading that opens it."""
    heading = PushButton(text=f"▸ {title}")
    heading.native.setStyleSheet("text-align: left; background: transparent")

    def toggle() -> None:
        opening = content.native.isHidden()
        content.visible, heading.text = opening, f"{'▾' if opening else '▸'} {title}"

    heading.changed.connect(toggle)
    section = column([heading, content], labels=False)
    content.visible = False
    return section


def align_labels(widget: Any) -> None:
    """magicgui lines labels up only within one container."""
    labels = [label for label in widget.findChildren(QLabel) if not label.wordWrap()]
    width = max(label.fontMetrics().horizontalAdvance(label.text()) for label in labels)
    for label in labels:
        label.setMinimumWidth(width + 16)
