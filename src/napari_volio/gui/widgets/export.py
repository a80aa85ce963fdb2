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
from qtpy.QtWidgets import QApplication, QFileDialog
from superqt.utils import qdebounced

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
from napari_volio.gui.layers.building import MOST_LAYERS, build_layers
from napari_volio.gui.layers.layer_list import add_layers, follow_layers, volume_layers
from napari_volio.gui.layers.layer_source import layer_source_of
from napari_volio.gui.layers.volumes import volume_of
from napari_volio.gui.messages import confirm, notifies_of_errors, show_info, show_warning
from napari_volio.gui.widgets.command import export_command
from napari_volio.gui.widgets.controls import (
    SPACING,
    align_labels,
    button,
    column,
    folded,
    layer_choices,
    row,
    text_field,
)
from napari_volio.gui.widgets.jobs import JobBar
from napari_volio.gui.widgets.region_picker import RegionPicker

_PREVIEW_DELAY_MILLISECONDS = 100
_MOST_PREVIEWED = 50
_MOST_LISTED_IN_QUESTION = 10
# The preview plans for this name, so that it works before a destination is chosen.
_STAND_IN_DESTINATION = Path("preview.zarr")
_FILE_DIALOG_FILTER = ";;".join(f"{item.name} (*{item.suffixes[0]})" for item in OUTPUT_FORMATS)


class ExportWidget(Container):
    """Cuts each marked region out of each chosen layer, and saves the pieces.

    Parameters
    ----------
    napari_viewer
        The viewer, which napari passes to a parameter of this name.

    Attributes
    ----------
    layers, picker
        What is exported: the layers and the regions.
    destination, template
        Where it goes: the file or container, and the name of each output.
    level, zarr_format, codec, chunks, shards, pyramid, reopen
        The fields under "More options".
    preview
        Lists the outputs and their sizes, or says why there are none.
    export_button, copy_button, save_button, job
        The buttons, and the progress bar.
    """

    def __init__(self, napari_viewer: napari.Viewer):
        super().__init__(labels=False)
        self._viewer = napari_viewer
        # Dragging a shape changes it many times a second, and one preview at the end will do.
        self._update_preview_soon = qdebounced(
            self._update_preview, timeout=_PREVIEW_DELAY_MILLISECONDS, parent=self.native
        )
        self._make_main_controls()
        self._make_option_controls()
        self._lay_out()

        self.layers.changed.connect(self.picker.update_and_draw)
        for widget in (self.destination, self.template, self.level):
            widget.changed.connect(lambda: self._update_preview_soon())
        follow_layers(napari_viewer, self._layers_changed)
        self._layers_changed()

    @notifies_of_errors
    def export(self) -> None:
        """Start the export. The user is asked before anything is replaced."""
        outputs, misses = self._plan()
        options = self._options()
        refuse_to_touch_sources(outputs, self._paths_of_chosen_layers())
        taken = [output.label for output in outputs if output.destination().exists()]
        if taken and not _confirm_replacing(taken):
            return
        if misses:
            show_warning(f"{len(misses)} output(s) left out", advice=misses[0])
        self.job.start(partial(self._write, outputs, set(taken), options), self._show_results)

    @notifies_of_errors
    def copy_command(self) -> None:
        """Put the export on the clipboard, as one `volio export` command for each output."""
        outputs, _ = self._plan()
        options = self._options()
        layer_sources = {layer.name: layer_source_of(layer) for layer in self.layers.value}
        lines = [export_command(output, layer_sources[output.layer], options) for output in outputs]
        QApplication.clipboard().setText("\n".join(lines) + "\n")
        show_info(f"Copied {len(lines)} command(s)")

    @notifies_of_errors
    def save_list(self) -> None:
        """Ask for a file name, and save the marked regions there as CSV or JSON."""
        regions = self.picker.regions()
        path, _ = QFileDialog.getSaveFileName(
            self.native, "Save ROI list", "rois.csv", "*.csv *.json"
        )
        if path:
            save_regions(regions, path)

    def _make_main_controls(self) -> None:
        self.layers = Select(choices=lambda _: layer_choices(volume_layers(self._viewer)))
        self.layers.max_height = 80
        self.layers.tooltip = "The layers to export; Ctrl or Shift picks several"
        self.picker = RegionPicker(
            self._viewer, lambda: list(self.layers.value), self._update_preview_soon
        )
        self.destination = FileEdit(mode="w", label="Save to", filter=_FILE_DIALOG_FILTER)
        self.destination.line_edit.native.setPlaceholderText(usual_suffixes())
        self.destination.choose_btn.text = "…"
        self.template = LineEdit(
            value=NAME_TEMPLATE, label="Name", tooltip="Use {roi}, {layer}, {index}"
        )
        self.preview = TextEdit()
        self.preview.read_only = True
        self.preview.max_height = 64
        self.export_button = button("Export", self.export)
        self.job = JobBar()

    def _make_option_controls(self) -> None:
        self.level = SpinBox(label="Level", max=40, tooltip="0 is full resolution")
        self.zarr_format = ComboBox(
            label="New Zarr", choices=[("v2, OME 0.4", 2), ("v3, OME 0.5", 3)]
        )
        self.codec = ComboBox(label="Codec", choices=["default", *NAMED_CODECS])
        self.chunks = text_field("Chunks", "automatic")
        self.shards = text_field("Shards", "none; Zarr v3 only")
        self.pyramid = CheckBox(value=True, text="Write a pyramid")
        self.reopen = CheckBox(text="Open the results")
        self.save_button = button("Save ROI list", self.save_list)
        self.copy_button = button(
            "Copy command", self.copy_command, "This job for a cluster's shell"
        )

    def _lay_out(self) -> None:
        storage = [self.zarr_format, self.codec, self.chunks, self.shards, self.pyramid]
        fields = column([self.level, *storage, self.reopen])
        buttons = row([self.save_button, self.copy_button])
        self.extend(
            [
                self.layers,
                self.picker,
                column([self.destination, self.template]),
                folded("More options", column([fields, buttons], labels=False)),
                self.preview,
                self.export_button,
            ]
        )
        align_labels(self.native)
        layout = self.native.layout()
        layout.setSpacing(SPACING)
        layout.addWidget(self.job)
        layout.addStretch()

    def _layers_changed(self) -> None:
        """Keep the chosen layers that are still there, or else choose the first visible one."""
        chosen = [layer for layer in self.layers.value if layer in self._viewer.layers]
        with self.layers.changed.blocked():  # this is no action of the user's, so no box is drawn
            self.layers.reset_choices()
            if not chosen:
                chosen = [layer for layer in self.layers.choices if layer.visible][:1]
            self.layers.value = chosen
        self.picker.update()

    def _plan(self, filename: Path | None = None) -> tuple[list[Output], list[str]]:
        """Return the outputs, and a remark for each region that misses a layer."""
        if not self.layers.value:
            raise OptionError("No layer is chosen", advice="Choose the layers to export.")
        regions = self.picker.regions()
        if filename is None:
            filename = self._chosen_destination()
        volumes = {layer.name: volume_of(layer) for layer in self.layers.value}
        outputs, misses = plan_outputs(
            volumes, regions, filename, self.template.value, self.level.value
        )
        if not outputs:
            raise RoiError(
                misses[0].removesuffix("."),
                advice="Move the region onto the volume, or check its range.",
            )
        return outputs, misses

    def _chosen_destination(self) -> Path:
        destination: Path = self.destination.value
        if not destination.name:
            raise OptionError(
                "No destination is chosen",
                advice=f"Choose where to save: a name ending in one of {usual_suffixes()}.",
            )
        return destination

    def _options(self) -> ExportOptions:
        shards = parse_numbers(self.shards.value, "shards")
        return ExportOptions(
            pyramid=self.pyramid.value,
            compressor=self.codec.value,
            chunks=parse_numbers(self.chunks.value, "chunks"),
            shards=shards,
            zarr_format=3 if shards else self.zarr_format.value,  # only v3 has shards
        )

    def _paths_of_chosen_layers(self) -> list[Path]:
        """List where the chosen layers are stored, also those that another plugin has read."""
        paths: list[Path] = []
        for layer in self.layers.value:
            paths += disk_paths_of(volume_of(layer)[0])
            if layer.source.path and layer_source_of(layer) is None:
                paths.append(Path(layer.source.path).resolve())
        return paths

    def _update_preview(self) -> None:
        try:
            outputs, misses = self._plan(_STAND_IN_DESTINATION)
        except VolioError as error:
            text = str(error)
        else:
            text = "\n".join([*_describe(outputs), *misses[:_MOST_PREVIEWED]])
        self.preview.native.setPlainText(text)

    def _write(
        self, outputs: list[Output], may_replace: set[str], options: ExportOptions
    ) -> list[Multiscale]:
        """Write the outputs one after another. This runs on the job's thread."""
        results = []
        for index, output in enumerate(outputs):
            report = partial(self._report_progress, index, len(outputs))
            own_options = replace(options, overwrite=output.label in may_replace)
            try:
                results.append(output.write(own_options, Progress(report, self.job.cancel)))
            except CancelledError:
                raise CancelledError(f"Cancelled after {index} of {len(outputs)} outputs") from None
        return results

    def _report_progress(
        self, outputs_done: int, output_count: int, steps_done: int, step_count: int
    ) -> None:
        self.job.report(outputs_done + steps_done / step_count, output_count)

    def _show_results(self, results: list[Multiscale]) -> None:
        first_label = results[0][0].label
        if len(results) == 1:
            show_info("Exported", first_label)
        else:
            show_info(f"Exported {len(results)} outputs", f"{first_label} and others")
        has_removed_layers = self._remove_layers_replaced_by(results)
        if self.reopen.value or has_removed_layers:
            add_layers(self._viewer, build_layers(results[:MOST_LAYERS], self._viewer))

    def _remove_layers_replaced_by(self, results: list[Multiscale]) -> bool:
        """Remove the layers whose data has just been overwritten, and tell if there were any."""
        written: set[Path] = set()
        for result in results:
            written.update(disk_paths_of(result[0]))
        replaced = []
        for layer in volume_layers(self._viewer):
            layer_source = layer_source_of(layer)
            if layer_source and written.intersection(disk_paths_of(layer_source.volume[0])):
                replaced.append(layer)
        for layer in replaced:
            self._viewer.layers.remove(layer)
        return bool(replaced)


def _describe(outputs: list[Output]) -> list[str]:
    """Write a line for each of the first outputs, below one for their total."""
    lines = []
    if len(outputs) > 1:
        total = sum(output.array.source.nbytes for output in outputs)
        lines.append(f"{len(outputs)} outputs, {format_size(total)} before compression")
    for output in outputs[:_MOST_PREVIEWED]:
        shape = format_numbers(output.array.shape, "×")
        lines.append(f"{output.name}: {shape}, {format_size(output.array.source.nbytes)}")
    return lines


def _confirm_replacing(labels: list[str]) -> bool:
    lines = labels[:_MOST_LISTED_IN_QUESTION]
    if len(labels) > _MOST_LISTED_IN_QUESTION:
        lines.append("…")
    return confirm("Replace what is there?\n\n" + "\n".join(lines))
