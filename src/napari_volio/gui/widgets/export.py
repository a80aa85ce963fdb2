"""The Export ROI widget."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path

import napari
from magicgui.widgets import (
    CheckBox,
    ComboBox,
    Container,
    FileEdit,
    LineEdit,
    Select,
    SpinBox,
    TextEdit,
)
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QApplication, QFileDialog

from napari_volio.arrays.multiscale import Multiscale
from napari_volio.datasets.listing import format_numbers, format_size
from napari_volio.errors import CancelledError, OptionError, RoiError, VolioError
from napari_volio.export.batch import NAME_TEMPLATE, Output, plan_outputs, refuse_to_touch_sources
from napari_volio.export.destinations.base import ExportOptions
from napari_volio.export.destinations.registry import OUTPUT_FORMATS, usual_suffixes
from napari_volio.export.publishing import disk_paths_of
from napari_volio.export.regions.lists import save_regions
from napari_volio.export.regions.ranges import parse_numbers
from napari_volio.export.running import Progress
from napari_volio.formats.writing import NAMED_CODECS
from napari_volio.gui.contributions.reader import MOST_LAYERS
from napari_volio.gui.layers.building import add_layers, layer_data
from napari_volio.gui.layers.layer_source import layer_source_of
from napari_volio.gui.layers.volumes import volume_of
from napari_volio.gui.messages import confirm, notifying, show_info, show_warning
from napari_volio.gui.widgets.command import export_command
from napari_volio.gui.widgets.controls import align_labels, button, column, folded, row
from napari_volio.gui.widgets.jobs import JobBar
from napari_volio.gui.widgets.region_picker import RegionPicker, follow_layers, volume_layers

_PREVIEWED = 50
_FILTER = ";;".join(f"{row.name} (*{row.suffixes[0]})" for row in OUTPUT_FORMATS)


class ExportWidget(Container):
    def __init__(self, napari_viewer: napari.Viewer):
        self._viewer = viewer = napari_viewer
        self._preview_timer = QTimer(singleShot=True, interval=100)
        self.layers = Select(
            choices=lambda _: [(item.name, item) for item in volume_layers(viewer)]
        )
        self.layers.max_height = 80
        self.layers.tooltip = "The layers to export; Ctrl or Shift picks several"
        self.picker = RegionPicker(
            viewer, lambda: list(self.layers.value), self._preview_timer.start
        )
        self.destination = FileEdit(mode="w", label="Save to", filter=_FILTER)
        self.destination.line_edit.native.setPlaceholderText(usual_suffixes())
        self.destination.choose_btn.text = "…"
        self.template = LineEdit(
            value=NAME_TEMPLATE, label="Name", tooltip="Use {roi}, {layer}, {index}"
        )
        self.level = SpinBox(label="Level", max=40, tooltip="0 is full resolution")
        self.pyramid = CheckBox(value=True, text="Write a pyramid")
        self.reopen = CheckBox(text="Open the results")
        self.zarr_format = ComboBox(
            label="New Zarr", choices=[("v2, OME 0.4", 2), ("v3, OME 0.5", 3)]
        )
        self.codec = ComboBox(label="Codec", choices=["default", *NAMED_CODECS])
        self.chunks, self.shards = LineEdit(label="Chunks"), LineEdit(label="Shards")
        self.chunks.native.setPlaceholderText("automatic")
        self.shards.native.setPlaceholderText("none; Zarr v3 only")
        self.preview = TextEdit()
        self.preview.read_only, self.preview.max_height = True, 64
        self.export_button = button("Export", self.export)
        self.copy_button = button(
            "Copy command", self.copy_command, "This job for a cluster's shell"
        )
        self.save_button = button("Save ROI list", self.save_list)
        self.job = JobBar()
        rare = [
            self.level,
            self.zarr_format,
            self.codec,
            self.chunks,
            self.shards,
            self.pyramid,
            self.reopen,
        ]
        more = column([column(rare), row([self.save_button, self.copy_button])], labels=False)
        parts = [self.layers, self.picker, column([self.destination, self.template])]
        parts += [folded("More options", more), self.preview, self.export_button, self.job]
        super().__init__(widgets=parts, labels=False)
        align_labels(self.native)
        self.native.layout().setSpacing(3)
        self.native.layout().addStretch()
        self._preview_timer.setParent(self.native)
        self._preview_timer.timeout.connect(self.update_preview)
        self.layers.changed.connect(self.picker.update_and_draw)
        for widget in (self.destination, self.template, self.level):
            widget.changed.connect(lambda: self._preview_timer.start())
        follow_layers(viewer, self._layers_changed)
        self._layers_changed()

    def _layers_changed(self) -> None:
        kept = [layer for layer in self.layers.value if layer in self._viewer.layers]
        with self.layers.changed.blocked():
            self.layers.reset_choices()
            self.layers.value = (
                kept or [layer for layer in self.layers.choices if layer.visible][:1]
            )
        self.picker.update()

    def _outputs(self, filename: Path | None = None) -> tuple[list[Output], list[str]]:
        if not self.layers.value:
            raise OptionError("choose the layers to export")
        regions = self.picker.regions()
        if not (filename or self.destination.value.name):
            raise OptionError(f"choose where to save: a name ending in one of {usual_suffixes()}")
        volumes = {layer.name: volume_of(layer) for layer in self.layers.value}
        filename = filename or self.destination.value
        outputs, missed = plan_outputs(
            volumes, regions, filename, self.template.value, self.level.value
        )
        if not outputs:
            raise RoiError(f"{missed[0]}; move the region onto the volume, or check its range")
        return outputs, missed

    def update_preview(self) -> None:
        try:
            outputs, missed = self._outputs(Path("preview.zarr"))
        except VolioError as error:
            self.preview.native.setPlainText(str(error))
            return
        lines = [
            f"{item.name}: {format_numbers(item.array.shape, '×')}, "
            f"{format_size(item.array.source.nbytes)}"
            for item in outputs[:_PREVIEWED]
        ]
        if len(outputs) > 1:
            total = format_size(sum(item.array.source.nbytes for item in outputs))
            lines.insert(0, f"{len(outputs)} outputs, {total} before compression")
        self.preview.native.setPlainText("\n".join([*lines, *missed[:_PREVIEWED]]))

    def _options(self) -> ExportOptions:
        shards = parse_numbers(self.shards.value, "shards")
        return ExportOptions(
            pyramid=self.pyramid.value,
            compressor=self.codec.value,
            chunks=parse_numbers(self.chunks.value, "chunks"),
            shards=shards,
            zarr_format=3 if shards else self.zarr_format.value,
        )

    @notifying
    def export(self) -> None:
        (outputs, missed), options = self._outputs(), self._options()
        chosen = self.layers.value
        foreign = [
            layer.source.path
            for layer in chosen
            if layer.source.path and not layer_source_of(layer)
        ]
        sources = [path for layer in chosen for path in disk_paths_of(volume_of(layer)[0])]
        refuse_to_touch_sources(outputs, [*sources, *(Path(path).resolve() for path in foreign)])
        taken = [output.label for output in outputs if output.destination().exists()]
        listing = "\n".join([*taken[:10], *["…"] * (len(taken) > 10)])
        if taken and not confirm(f"Replace what is there?\n\n{listing}"):
            return
        if missed:
            show_warning(f"{len(missed)} left out: {missed[0]}")
        self.job.start(partial(self._write, outputs, set(taken), options), self._finished)

    def _write(
        self, outputs: list[Output], taken: set[str], options: ExportOptions
    ) -> list[Multiscale]:
        results = []
        for index, output in enumerate(outputs):

            def report(done: int, total: int, index: int = index) -> None:
                self.job.report(index + done / total, len(outputs))

            try:
                result = output.write(
                    replace(options, overwrite=output.label in taken),
                    Progress(report, self.job.cancel),
                )
            except CancelledError:
                raise CancelledError(f"Cancelled after {index} of {len(outputs)} outputs") from None
            results.append(result)
        return results

    def _finished(self, results: list[Multiscale]) -> None:
        more = f" and {len(results) - 1} more" * (len(results) > 1)
        show_info(f"Exported {results[0][0].label}{more}")
        written = {path for result in results for path in disk_paths_of(result[0])}
        stale = [
            layer
            for layer in volume_layers(self._viewer)
            if (shown := layer_source_of(layer)) and written & set(disk_paths_of(shown.volume[0]))
        ]
        for layer in stale:  # they showed what has been replaced
            self._viewer.layers.remove(layer)
        if self.reopen.value or stale:
            add_layers(self._viewer, layer_data(results[:MOST_LAYERS], self._viewer))

    @notifying
    def copy_command(self) -> None:
        layers = {layer.name: layer for layer in self.layers.value}
        outputs, options = self._outputs()[0], self._options()
        lines = [
            export_command(item, layer_source_of(layers[item.layer]), options) for item in outputs
        ]
        QApplication.clipboard().setText("\n".join(lines) + "\n")
        show_info(f"Copied {len(lines)} command(s)")

    @notifying
    def save_list(self) -> None:
        regions = self.picker.regions()
        path, _ = QFileDialog.getSaveFileName(
            self.native, "Save ROI list", "rois.csv", "*.csv *.json"
        )
        if path:
            save_regions(regions, path)
