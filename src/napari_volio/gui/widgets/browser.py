"""The Browse volumes widget."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import partial

import napari
import numpy as np
from magicgui.widgets import ComboBox, Container, SpinBox
from numpy.typing import NDArray
from qtpy.QtCore import Qt
from qtpy.QtGui import QDragEnterEvent, QDropEvent, QImage, QPixmap
from qtpy.QtWidgets import (
    QComboBox,
    QFileDialog,
    QHBoxLayout,
    QLabel,
    QScrollArea,
    QVBoxLayout,
    QWidget,
)

from napari_volio.arrays.levels import as_labels
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.datasets.listing import summary
from napari_volio.datasets.opening import reopen_volume
from napari_volio.datasets.overrides import Overrides
from napari_volio.display.thumbnails import THUMBNAIL_SIDE, thumbnail
from napari_volio.errors import OptionError, VolioError
from napari_volio.export.regions.ranges import parse_numbers, parse_ranges
from napari_volio.gui.layers.building import MOST_LAYERS, build_layers
from napari_volio.gui.layers.layer_list import add_layers
from napari_volio.gui.layers.preparing import prepare_for_display
from napari_volio.gui.messages import notifies_of_errors, show_info
from napari_volio.gui.widgets.cache_controls import CacheControls
from napari_volio.gui.widgets.container_tree import ContainerTree, EntryItem
from napari_volio.gui.widgets.controls import (
    SPACING,
    align_labels,
    button,
    column,
    folded,
    plain_label,
    row,
    text_field,
)
from napari_volio.gui.widgets.jobs import JobBar
from napari_volio.gui.widgets.preferences import prefer_our_reader, recent_paths, remember_path
from napari_volio.gui.widgets.pyramids import start_building_pyramids

_AS_DETECTED = "as detected"
_AS_IMAGE = "Image"
_AS_LABELS = "Labels"
_IN_WORLD_UNITS = "world units"
_IN_VOXELS = "voxels"
_ALL_LEVELS = -1


class Browser(QScrollArea):
    """Shows what a container holds, and adds the chosen volumes to the viewer.

    Parameters
    ----------
    napari_viewer
        The viewer, which napari passes to a parameter of this name.

    Attributes
    ----------
    path, filter, tree
        The container's path, the text that rows must have, and the rows.
    picture, details
        The thumbnail and the description of the selected volume.
    kind, level, crop, crop_in
        As what, and how much of it, a volume is added.
    voxel_size, offset, unit, axes
        The overrides of its geometry.
    pyramid_place
        Where a built pyramid goes.
    add_button, build_button, prefer_button, cache_controls, job
        The other controls.
    """

    def __init__(self, napari_viewer: napari.Viewer):
        super().__init__()
        self._viewer = napari_viewer
        self._described_volume: Multiscale | None = None
        self._make_container_controls()
        self._make_adding_controls()
        self._make_tools()
        self._lay_out()
        self.setAcceptDrops(True)

    def open(self, filename: str) -> None:
        """Start to load a container into the tree.

        Parameters
        ----------
        filename
            A path or URL. Nothing happens if it is empty.
        """
        filename = filename.strip().strip('"')  # Windows copies paths in quotes
        if filename:
            self.path.setEditText(filename)
            self.tree.open(filename)

    @notifies_of_errors
    def add(self) -> None:
        """Add the selected volumes to the viewer, with the chosen type, crop and geometry."""
        overrides = Overrides(
            voxel_size=parse_numbers(self.voxel_size.value, "the voxel size"),
            offset=parse_numbers(self.offset.value, "the offset"),
            unit=self.unit.value.strip() or None,
            axes=self.axes.value.strip() or None,
        )
        volumes = []
        for listed in self._selected_volumes():
            volume = reopen_volume(listed)  # the tree may be older than what is on disk
            volume = overrides.apply(prepare_for_display(volume))
            volumes.append(self._chosen_part(self._as_chosen_type(volume)))
        add_layers(self._viewer, build_layers(volumes, self._viewer, overrides))

    @notifies_of_errors
    def build(self) -> None:
        """Start to build the missing levels of the selected volumes."""
        volumes = [self._as_chosen_type(volume) for volume in self._selected_volumes()]
        start_building_pyramids(self.job, volumes, self.pyramid_place.value)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        """Accept files and URLs."""
        event.setAccepted(event.mimeData().hasUrls())

    def dropEvent(self, event: QDropEvent) -> None:
        """Open the first of the dropped files or URLs."""
        url = event.mimeData().urls()[0]
        self.open(url.toLocalFile() or url.toString())

    def _make_container_controls(self) -> None:
        self.path = QComboBox(editable=True, insertPolicy=QComboBox.InsertPolicy.NoInsert)
        # Otherwise a long path would widen the dock.
        self.path.setSizeAdjustPolicy(
            QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon
        )
        self._show_path("")
        self.path.textActivated.connect(self.open)
        path_field = self.path.lineEdit()
        path_field.setPlaceholderText("Path or URL, or drop one here")
        path_field.setAcceptDrops(False)  # so that a drop reaches `dropEvent`
        path_field.returnPressed.connect(self._open_typed_path)

        self.tree = ContainerTree()
        self.tree.setMinimumHeight(110)
        self.tree.opened.connect(self._container_opened)
        self.tree.itemSelectionChanged.connect(self._describe_selection)
        self.tree.itemDoubleClicked.connect(self._row_double_clicked)
        self.filter = text_field("", "Filter")
        self.filter.changed.connect(self.tree.show_only)

        self.details = plain_label()
        self.picture = QLabel()
        self.picture.setFixedSize(THUMBNAIL_SIDE, THUMBNAIL_SIDE)

    def _make_adding_controls(self) -> None:
        self.kind = ComboBox(label="Add as", choices=[_AS_DETECTED, _AS_IMAGE, _AS_LABELS])
        self.level = SpinBox(label="Level", min=_ALL_LEVELS, max=40, value=_ALL_LEVELS)
        self.level.tooltip = f"0 is full resolution, and {_ALL_LEVELS} adds all levels"
        self.crop = text_field("Crop", "z0:z1, y0:y1, x0:x1")
        self.crop_in = ComboBox(label="Crop in", choices=[_IN_WORLD_UNITS, _IN_VOXELS])
        self.voxel_size = text_field("Voxel size", "40, 4, 4")
        self.offset = text_field("Offset", "0, 0, 0")
        self.unit = text_field("Unit", "nm")
        self.axes = text_field("Axes", "czyx")
        self.add_button = button("Add", self.add)

    def _make_tools(self) -> None:
        self.build_button = button("Build pyramid", self.build)
        self.pyramid_place = ComboBox(
            choices=[("beside the source", "beside"), ("in the cache folder", "cache")]
        )
        self.cache_controls = CacheControls()
        self.prefer_button = button(
            "Make Volio the default reader", _become_default_reader, "Drops then skip the chooser"
        )
        self.job = JobBar()

    def _lay_out(self) -> None:
        pickers = [button("Folder…", self._pick_folder), button("File…", self._pick_file)]
        self._filter_row = row([self.filter, *pickers])
        self._sections = self._make_sections()
        align_labels(self._sections.native)
        description = QHBoxLayout()
        description.addWidget(self.picture, alignment=Qt.AlignmentFlag.AlignTop)
        description.addWidget(self.details.native, stretch=1)

        content = QWidget()
        layout = QVBoxLayout(content)
        layout.setSpacing(SPACING)
        layout.addWidget(self.path)
        layout.addWidget(self._filter_row.native)
        layout.addWidget(self.tree, stretch=1)
        layout.addLayout(description)
        layout.addWidget(self._sections.native)
        layout.addWidget(self.job)
        self.setWidget(content)
        self.setWidgetResizable(True)
        self.setMinimumWidth(320)

    def _make_sections(self) -> Container:
        part = column([self.kind, self.level, self.crop, self.crop_in])
        geometry = column([self.voxel_size, self.offset, self.unit, self.axes])
        building = row([self.build_button, self.pyramid_place])
        settings = column([self.cache_controls, self.prefer_button], labels=False)
        sections = [
            folded("Crop, level and type", part),
            folded("Override geometry", geometry),
            self.add_button,
            folded("Large volumes", building),
            folded("Settings", settings),
        ]
        return column(sections, labels=False)

    def _open_typed_path(self) -> None:
        self.open(self.path.currentText())

    def _pick_folder(self) -> None:
        self.open(QFileDialog.getExistingDirectory(self, "Browse a folder"))

    def _pick_file(self) -> None:
        filename, _ = QFileDialog.getOpenFileName(self, "Browse a file")
        self.open(filename)

    def _container_opened(self, filename: str) -> None:
        remember_path(filename)
        self._show_path(filename)

    def _show_path(self, filename: str) -> None:
        """Put a path into the combo box, and offer the recent ones below it."""
        self.path.clear()
        self.path.addItems(recent_paths())
        self.path.setEditText(filename)

    def _row_double_clicked(self, item: EntryItem) -> None:
        if item.entry.volume is not None:
            self.add()

    def _describe_selection(self) -> None:
        self.picture.clear()
        entries = self.tree.selected_entries()
        if not entries:
            self.details.value = ""
            return
        volume = entries[0].volume
        if volume is None:
            self.details.value = entries[0].error
            return
        self.details.value = "\n".join(f"{key}: {text}" for key, text in summary(volume).items())
        self._described_volume = volume
        self.tree.loader.start(
            partial(self._read_thumbnail, volume), partial(self._show_thumbnail, volume)
        )

    def _read_thumbnail(self, volume: Multiscale) -> Iterator[NDArray[np.uint8]]:
        """Yield the thumbnail, unless the selection has moved on. This runs on another thread."""
        if volume is self._described_volume:
            with contextlib.suppress(VolioError):  # adding the layer will say what is wrong
                yield thumbnail(volume)

    def _show_thumbnail(self, volume: Multiscale, pixels: NDArray[np.uint8]) -> None:
        if volume is not self._described_volume:
            return
        height, width, colors = pixels.shape
        image = QImage(pixels.tobytes(), width, height, colors * width, QImage.Format.Format_RGB888)
        keep_shape = Qt.AspectRatioMode.KeepAspectRatio
        self.picture.setPixmap(
            QPixmap.fromImage(image).scaled(THUMBNAIL_SIDE, THUMBNAIL_SIDE, keep_shape)
        )

    def _selected_volumes(self) -> list[Multiscale]:
        entries = self.tree.selected_entries()
        volumes = [entry.volume for entry in entries if entry.volume is not None]
        if not 1 <= len(volumes) <= MOST_LAYERS:
            raise OptionError(
                f"{len(volumes)} volumes are selected",
                advice=f"Select between 1 and {MOST_LAYERS} in the tree.",
            )
        return volumes

    def _as_chosen_type(self, volume: Multiscale) -> Multiscale:
        if self.kind.value == _AS_LABELS:
            return as_labels(volume).with_info(rgb=False)
        if self.kind.value == _AS_IMAGE:
            return volume.with_info(is_labels=False)
        return volume

    def _chosen_part(self, volume: Multiscale) -> Multiscale:
        if self.level.value != _ALL_LEVELS:
            volume = Multiscale([volume.level(self.level.value)])
        if self.crop.value.strip():
            in_voxels = self.crop_in.value == _IN_VOXELS
            volume = volume.crop(parse_ranges(self.crop.value, volume[0], in_voxels))
        return volume


def _become_default_reader() -> None:
    prefer_our_reader()
    show_info(
        "Volio is the default for its formats", advice="Change that in Preferences > Plugins."
    )
