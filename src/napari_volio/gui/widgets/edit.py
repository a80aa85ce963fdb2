"""The Edit region widget: paint a part of a label volume, and write it back."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import napari
import numpy as np
from magicgui.widgets import ComboBox, Container
from napari.layers import Labels

from napari_volio.arrays.cache import cache
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.editing.interruptions import was_interrupted
from napari_volio.editing.write_back import Checkout, check_out, undo_write_back, write_back
from napari_volio.errors import OptionError, RoiError
from napari_volio.gui.layers.common_space import CommonSpace
from napari_volio.gui.layers.layer_list import follow_layers, refresh_layers
from napari_volio.gui.layers.layer_source import layer_source_of
from napari_volio.gui.layers.transforms import transform_options
from napari_volio.gui.layers.volumes import layer_axes, volume_of
from napari_volio.gui.messages import confirm, notifies_of_errors, show_info
from napari_volio.gui.widgets.controls import (
    align_labels,
    button,
    column,
    layer_choices,
    plain_label,
    row,
)
from napari_volio.gui.widgets.jobs import JobBar
from napari_volio.gui.widgets.region_picker import VIEW, RegionPicker

# The key in `layer.metadata` under which a painted layer keeps its `_CheckoutLink`.
_CHECKOUT_KEY = "volio_edit"


@dataclass(frozen=True, eq=False, repr=False)
class _CheckoutLink:
    """Ties a layer to the region that it was copied from."""

    checkout: Checkout

    def __deepcopy__(self, memo: dict[int, Any]) -> None:
        """Give the duplicate of a layer no link, so that it cannot be written back."""


class EditWidget(Container):
    """Copies a region of a label volume into a layer that can be painted, and stores it again.

    napari cannot paint multiscale labels, and our own layers never write to their files.

    Parameters
    ----------
    napari_viewer
        The viewer, which napari passes to a parameter of this name.

    Attributes
    ----------
    source, picker
        The label layer, and the region of it that is to be edited.
    edited
        Offers the copies that can be written back.
    edit_button, write_button, undo_button, job
        The buttons, and the progress bar.
    """

    def __init__(self, napari_viewer: napari.Viewer):
        self._viewer = napari_viewer
        self.source = ComboBox(label="Labels", choices=self._source_choices)
        self.picker = RegionPicker(napari_viewer, self._chosen_layers, on_change=lambda: None)
        self.edit_button = button(
            "Edit region", self.edit, "Copy the region into a layer that can be painted"
        )
        self.edited = ComboBox(label="Edits", choices=self._edited_choices)
        self.write_button = button(
            "Write back", self.write, "Store the changed voxels in the source"
        )
        self.undo_button = button("Undo write-back", self.undo)
        self.job = JobBar()

        widgets = [
            column([self.source]),
            self.picker,
            self.edit_button,
            plain_label("The source changes only when you press Write back."),
            column([self.edited]),
            row([self.write_button, self.undo_button]),
        ]
        super().__init__(widgets=widgets, labels=False)
        align_labels(self.native)
        self.native.layout().addWidget(self.job)
        self.native.layout().addStretch()

        self.source.changed.connect(self.picker.update)
        follow_layers(napari_viewer, self._layers_changed)
        self.picker.mode.value = VIEW

    @notifies_of_errors
    def edit(self) -> None:
        """Start to copy the marked region into a new layer.

        Raises
        ------
        RoiError
            If several regions are marked, or one with an outline. The user gets a notification.
        """
        volume = self._source_volume()
        region, *other_regions = self.picker.regions()
        if other_regions or region.outline:
            raise RoiError(
                "Only one box can be edited at a time",
                advice="Select one region to edit, without blanking.",
            )
        self.job.start(
            partial(check_out, volume, region.cut(volume).roi),
            partial(self._add_edit_layer, self.source.value),
            cancellable=False,
        )

    @notifies_of_errors
    def write(self) -> None:
        """Ask the user, and then start to store the chosen copy's changes in its source.

        Raises
        ------
        OptionError
            If there is no copy, or it has another shape. The user gets a notification.
        """
        layer = self.edited.value
        if layer is None:
            raise OptionError(
                "Nothing is being edited",
                advice="Press Edit region first, and paint in the new layer.",
            )
        checkout = _checkout_of(layer)
        voxels = np.array(layer.data)  # a copy, since the user may paint on while it is written
        if voxels.size != checkout.original.size:
            raise OptionError(
                "The layer has changed its shape, and cannot be written back", layer.name
            )
        voxels = voxels.reshape(checkout.original.shape)
        changed_count = int((voxels != checkout.original).sum())
        if changed_count == 0:
            show_info("Nothing has changed")
        elif confirm(f"Write {changed_count:,} changed voxels into {checkout.array.label}?"):
            self.job.start(
                partial(write_back, checkout, voxels),
                partial(self._show_changed_source, "Wrote"),
                cancellable=False,
            )

    @notifies_of_errors
    def undo(self) -> None:
        """Ask the user, and then start to take back the last write-back to the chosen source."""
        volume = self._source_volume()
        which = "interrupted" if was_interrupted(volume) else "last"
        if confirm(f"Take back the {which} write-back to {volume[0].label}?"):
            checkouts = [_checkout_of(layer) for layer in self.edited.choices]
            self.job.start(
                partial(_undo, volume, checkouts),
                partial(self._show_changed_source, "Restored"),
                cancellable=False,
            )

    def _label_layers(self) -> list[Labels]:
        return [layer for layer in self._viewer.layers if isinstance(layer, Labels)]

    def _source_choices(self, _combo_box: ComboBox) -> list[tuple[str, Any]]:
        return layer_choices(layer for layer in self._label_layers() if layer_source_of(layer))

    def _edited_choices(self, _combo_box: ComboBox) -> list[tuple[str, Any]]:
        layers = self._label_layers()
        return layer_choices(layer for layer in layers if layer.metadata.get(_CHECKOUT_KEY))

    def _chosen_layers(self) -> list[Labels]:
        return [] if self.source.value is None else [self.source.value]

    def _layers_changed(self) -> None:
        self.source.reset_choices()
        self.edited.reset_choices()
        self.picker.update()

    def _source_volume(self) -> Multiscale:
        if self.source.value is None:
            raise OptionError(
                "No labels are chosen", advice="Open a label volume with Volio first."
            )
        return volume_of(self.source.value)

    def _add_edit_layer(self, source: Labels, checkout: Checkout) -> None:
        """Show the copied voxels in place of their source layer, and with its dimensions."""
        array = checkout.array
        axes = layer_axes(source)
        size_of_axis = dict(zip(array.axis_names, array.shape, strict=True))
        shape = [size_of_axis.get(axis.rstrip("^"), 1) for axis in axes]
        placement = CommonSpace.of(self._viewer).conform(
            array.placement, has_channel_sliders=array.n_channel_dims > 0
        )
        layer = self._viewer.add_labels(
            checkout.voxels.reshape(shape),
            name=f"{source.name} edit",
            multiscale=False,
            colormap=source.colormap,
            metadata={_CHECKOUT_KEY: _CheckoutLink(checkout)},
            **transform_options(placement, axes),
        )
        layer.bounding_box.visible = True
        layer.bounding_box.points = False
        source.visible = False
        self.edited.value = layer

    def _show_changed_source(self, verb: str, voxel_count: int) -> None:
        cache.clear()
        refresh_layers(self._viewer)
        if self.source.value is not None:
            self.source.value.visible = True
        show_info(f"{verb} {voxel_count:,} voxels")


def _checkout_of(layer: Labels) -> Checkout:
    link: _CheckoutLink = layer.metadata[_CHECKOUT_KEY]
    return link.checkout


def _undo(volume: Multiscale, checkouts: list[Checkout]) -> int:
    """Take back a write-back, and return the number of voxels. This runs on the job's thread."""
    voxel_count = undo_write_back(volume)
    for checkout in checkouts:
        if checkout.array.origin == volume[0].origin:
            checkout.note_undo()  # its strokes count as changes again, and can be written anew
    return voxel_count
