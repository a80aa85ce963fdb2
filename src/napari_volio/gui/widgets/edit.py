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
from napari_volio.gui.layers.building import refresh_layers, transform_options
from napari_volio.gui.layers.frame import Frame
from napari_volio.gui.layers.layer_source import layer_source_of
from napari_volio.gui.layers.volumes import layer_axes, volume_of
from napari_volio.gui.messages import confirm, notifying, show_info
from napari_volio.gui.widgets.controls import align_labels, button, column, plain_label, row
from napari_volio.gui.widgets.jobs import JobBar
from napari_volio.gui.widgets.region_picker import VIEW, RegionPicker, follow_layers

KEY = "volio_edit"


@dataclass(frozen=True, eq=False, repr=False)
class Edit:
    checkout: Checkout

    def __deepcopy__(self, memo: dict[int, Any]) -> None:
        """A duplicate of the layer is only a copy."""


class EditWidget(Container):
    def __init__(self, napari_viewer: napari.Viewer):
        self._viewer = napari_viewer
        self.source = ComboBox(label="Labels", choices=lambda _: self._choices(layer_source_of))
        self.edited = ComboBox(
            label="Edits", choices=lambda _: self._choices(lambda item: item.metadata.get(KEY))
        )
        self.picker = RegionPicker(
            napari_viewer, lambda: [self.source.value] if self.source.value else [], lambda: None
        )
        self.edit_button = button(
            "Edit region", self.edit, "Copy the region into a layer that can be painted"
        )
        self.write_button = button(
            "Write back", self.write, "Store the changed voxels in the source"
        )
        self.undo_button = button("Undo write-back", self.undo)
        self.job = JobBar()
        hint = plain_label("The source changes only when you press Write back.")
        parts = [column([self.source]), self.picker, self.edit_button, hint, column([self.edited])]
        parts += [row([self.write_button, self.undo_button]), self.job]
        super().__init__(widgets=parts, labels=False)
        align_labels(self.native)
        self.native.layout().addStretch()
        self.source.changed.connect(self.picker.update)
        follow_layers(napari_viewer, self._layers_changed)
        self.picker.mode.value = VIEW

    def _choices(self, wanted: Any) -> list[tuple[str, Any]]:
        layers = (layer for layer in self._viewer.layers if isinstance(layer, Labels))
        return [(layer.name, layer) for layer in layers if wanted(layer)]

    def _layers_changed(self) -> None:
        self.source.reset_choices()
        self.edited.reset_choices()
        self.picker.update()

    def _volume(self) -> Multiscale:
        if self.source.value is None:
            raise OptionError("open a label volume with Volio first")
        return volume_of(self.source.value)

    @notifying
    def edit(self) -> None:
        volume, (region, *others) = self._volume(), self.picker.regions()
        if others or region.outline:
            raise RoiError("select one region to edit, without blanking")
        work = partial(check_out, volume, region.cut(volume).roi)
        self.job.start(work, partial(self._show, self.source.value), cancellable=False)

    def _show(self, source: Any, checkout: Checkout) -> None:
        axes, array = layer_axes(source), checkout.array
        placement = Frame.of(self._viewer).fit(array.placement, array.n_channel_dims > 0)
        sizes = dict(zip(array.axis_names, array.shape, strict=True))
        layer = self._viewer.add_labels(
            checkout.voxels.reshape([sizes.get(axis.rstrip("^"), 1) for axis in axes]),
            name=f"{source.name} edit",
            multiscale=False,
            colormap=source.colormap,
            metadata={KEY: Edit(checkout)},
            **transform_options(placement, axes),
        )
        layer.bounding_box.visible, layer.bounding_box.points = True, False
        source.visible = False
        self.edited.value = layer

    @notifying
    def write(self) -> None:
        layer = self.edited.value
        if layer is None:
            raise OptionError("press Edit region first, and paint in the new layer")
        checkout = layer.metadata[KEY].checkout
        voxels = np.array(layer.data)
        if voxels.size != checkout.original.size:
            raise OptionError(f"{layer.name} has changed its shape, and cannot be written back")
        voxels = voxels.reshape(checkout.original.shape)
        count = int((voxels != checkout.original).sum())
        if not count:
            show_info("Nothing has changed")
        elif confirm(f"Write {count:,} changed voxels into {checkout.array.label}?"):
            self.job.start(
                partial(write_back, checkout, voxels), partial(self._refresh, "Wrote"), False
            )

    @notifying
    def undo(self) -> None:
        volume = self._volume()
        which = "interrupted" if was_interrupted(volume) else "last"
        if confirm(f"Take back the {which} write-back to {volume[0].label}?"):
            self.job.start(
                partial(self._undo, volume, list(self.edited.choices)),
                partial(self._refresh, "Restored"),
                False,
            )

    @staticmethod
    def _undo(volume: Multiscale, edits: list[Any]) -> int:
        count = undo_write_back(volume)
        for layer in edits:  # their strokes now count as changes again, and can be written anew
            checkout = layer.metadata[KEY].checkout
            if checkout.array.origin == volume[0].origin:
                checkout.note_undo()
        return count

    def _refresh(self, verb: str, count: int) -> None:
        cache.clear()
        refresh_layers(self._viewer)
        if self.source.value is not None:
            self.source.value.visible = True
        show_info(f"{verb} {count:,} voxels")
