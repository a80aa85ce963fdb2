"""The Go to widget: one field that takes a position, and a button that copies the current one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import napari
from magicgui.widgets import Container
from qtpy.QtWidgets import QApplication, QComboBox, QSizePolicy

from napari_volio.errors import OptionError
from napari_volio.geometry.axes import SPATIAL
from napari_volio.geometry.positions import Notation, format_number
from napari_volio.geometry.units import unit_symbol
from napari_volio.gui.layers.layer_list import follow_layers
from napari_volio.gui.layers.navigation import Navigator, reference_layer
from napari_volio.gui.widgets.controls import SPACING, button, plain_label, row, text_field


class Reading(NamedTuple):
    """One of the ways in which the field can be read.

    Attributes
    ----------
    in_voxels, x_first
        As for `Navigator`.
    """

    in_voxels: bool
    x_first: bool


_READINGS = (
    Reading(in_voxels=True, x_first=False),
    Reading(in_voxels=True, x_first=True),
    Reading(in_voxels=False, x_first=False),
    Reading(in_voxels=False, x_first=True),
)


class GoToWidget(Container):
    """Moves the view to a position that is typed or pasted, and copies the view's position.

    Parameters
    ----------
    napari_viewer
        The viewer, which napari passes to a parameter of this name.

    Attributes
    ----------
    reading
        Offers each `Reading`, by its order of axes and its unit.
    position
        The field. Enter calls `go`.
    copy_button
        Calls `copy`.
    status
        Says whose voxels are counted, where the view has gone, or why it has not.
    """

    def __init__(self, napari_viewer: napari.Viewer):
        self._viewer = napari_viewer
        # magicgui's combo box would forget the user's choice whenever the titles change.
        self.reading = QComboBox()
        self.reading.addItems([""] * len(_READINGS))
        self.reading.setToolTip("The order and the unit of the numbers")
        self.reading.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.position = text_field(
            "Position", "Paste, then press Enter", "Such as 7, 40, 12 or x 12, y 40, z 7 or z=7"
        )
        self.copy_button = button("Copy", self.copy, "Copy the position at the view's centre")
        self.status = plain_label()
        field_row = row([self.position, self.copy_button])
        super().__init__(widgets=[field_row, self.status], labels=False)
        self.margins = (SPACING,) * 4
        self.native.layout().setSpacing(SPACING)
        self.native.layout().insertWidget(0, self.reading)

        self.position.native.returnPressed.connect(self.go)
        self.reading.currentIndexChanged.connect(lambda: self._say_what_is_counted())
        follow_layers(napari_viewer, self._layers_changed)
        napari_viewer.layers.selection.events.changed.connect(self._layers_changed)
        napari_viewer.dims.events.units.connect(self._layers_changed)
        self._layers_changed()

    def go(self) -> None:
        """Move the view to the position in the field, or say in `status` why that cannot be."""
        try:
            navigator = self._navigator(self._chosen)
            position = navigator.notation.parse(self.position.value)
            navigator.go_to(position)
        except OptionError as error:
            self._say(_as_sentences(error))
            return
        self._say(f"Went to {self._describe(position, navigator)}.")
        self.position.native.selectAll()  # so that the next paste replaces it

    def copy(self) -> None:
        """Put the position at the centre of the view on the clipboard, and into the field."""
        try:
            navigator = self._navigator(self._chosen)
        except OptionError as error:
            self._say(_as_sentences(error))
            return
        position = navigator.position()
        self.position.value = navigator.notation.format(position)
        if clipboard := QApplication.clipboard():
            clipboard.setText(self.position.value)
        self._say(f"Copied {self._describe(position, navigator)}.")

    @property
    def _chosen(self) -> Reading:
        return _READINGS[self.reading.currentIndex()]

    def _navigator(self, reading: Reading) -> Navigator:
        layer = reference_layer(self._viewer)
        if layer is None:
            raise OptionError("No volume is open")
        return Navigator(self._viewer, layer, reading.in_voxels, reading.x_first)

    def _describe(self, position: Mapping[str, float], navigator: Navigator) -> str:
        """Name the axes of a position, so that a wrong order shows at once."""
        notation = navigator.notation
        units = dict(zip(notation.axes, notation.units or (), strict=False))
        text = ", ".join(
            f"{axis} {format_number(value)} {unit_symbol(units.get(axis))}".strip()
            for axis, value in position.items()
        )
        name = reference_layer(self._viewer).name
        if not navigator.is_inside_layer():
            return f"{text}, which is outside {name}"
        return f"{text} of {name}" if notation.units is None else text

    def _notation(self, reading: Reading) -> Notation:
        if reference_layer(self._viewer) is not None:
            return self._navigator(reading).notation
        units = None if reading.in_voxels else (None,) * len(SPATIAL)
        return Notation(SPATIAL, units, reading.x_first)

    def _layers_changed(self) -> None:
        for index, reading in enumerate(_READINGS):
            self.reading.setItemText(index, _title(self._notation(reading)))
        self._say_what_is_counted()

    def _say(self, text: str) -> None:
        self.status.value = text
        label = self.status.native
        label.setMinimumHeight(0)
        if label.isVisible():  # a dock does not grow by itself for lines that wrap
            label.setMinimumHeight(label.heightForWidth(label.width()))

    def _say_what_is_counted(self) -> None:
        layer = reference_layer(self._viewer)
        if layer is None:
            self._say("No volume is open.")
        elif self._chosen.in_voxels:
            self._say(f"Counts the voxels of {layer.name}.")
        else:
            self._say("Measures from the origin of the world.")


def _as_sentences(error: OptionError) -> str:
    return f"{error.cause}. {error.advice}".strip()


def _title(notation: Notation) -> str:
    order = ", ".join(notation.order)
    if notation.units is None:
        return f"{order} in voxels (Neuroglancer)" if notation.x_first else f"{order} in voxels"
    units = notation.units[::-1] if notation.x_first else notation.units
    symbols = dict.fromkeys(unit_symbol(unit) for unit in units if unit)
    return f"{order} in {' and '.join(symbols) or 'world units'}"
