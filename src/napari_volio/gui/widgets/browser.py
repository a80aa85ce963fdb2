"""The Browse volumes widget."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import napari
from magicgui.widgets import ComboBox, LineEdit, SpinBox
from qtpy.QtCore import Qt
from qtpy.QtGui import QImage, QPixmap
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
from napari_volio.display.thumbnails import SIDE, thumbnail
from napari_volio.errors import OptionError, VolioError
from napari_volio.export.built_pyramid import build_pyramid
from napari_volio.export.regions.ranges import parse_numbers, parse_ranges
from napari_volio.gui.contributions.reader import MOST_LAYERS, for_display
from napari_volio.gui.layers.building import add_layers, layer_data
from napari_volio.gui.messages import notifying, show_info
from napari_volio.gui.widgets.browser_tools import CacheControls, WindowControls
from napari_volio.gui.widgets.container_tree import ContainerTree
from napari_volio.gui.widgets.controls import align_labels, button, column, folded, plain_label, row
from napari_volio.gui.widgets.jobs import JobBar
from napari_volio.gui.widgets.preferences import prefer_our_reader, recent_paths, remember

_KINDS = {"as detected": None, "Image": False, "Labels": True}


def _field(label: str, hint: str) -> Any:
    field = LineEdit(label=label)
    field.native.setPlaceholderText(hint)
    return field


class Browser(QScrollArea):
    def __init__(self, napari_viewer: napari.Viewer):
        super().__init__()
        self._viewer = napari_viewer
        self._described: Multiscale | None = None
        self.path = QComboBox(editable=True, insertPolicy=QComboBox.InsertPolicy.NoInsert)
        self.path.setSizeAdjustPolicy(
            QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon
        )
        self.path.addItems(recent_paths())
        self.path.setEditText("")
        self.path.lineEdit().setPlaceholderText("Path or URL, or drop one here")
        self.path.lineEdit().setAcceptDrops(False)
        self.path.lineEdit().returnPressed.connect(lambda: self.open(self.path.currentText()))
        self.path.textActivated.connect(self.open)
        self.filter = _field("", "Filter")
        self.tree = ContainerTree(self._opened)
        self.tree.setMinimumHeight(110)
        self.filter.changed.connect(self.tree.show_only)
        self.tree.itemSelectionChanged.connect(self._describe)
        self.tree.itemDoubleClicked.connect(lambda item: item.entry.volume and self.add())
        self.details, self.picture = plain_label(), QLabel()
        self.picture.setFixedSize(SIDE, SIDE)

        self.kind = ComboBox(label="Add as", choices=list(_KINDS))
        self.level = SpinBox(label="Level", min=-1, max=40, value=-1)
        self.level.native.setSpecialValueText("all")
        self.crop = _field("Crop", "z0:z1, y0:y1, x0:x1")
        self.crop_in = ComboBox(label="Crop in", choices=["world units", "voxels"])
        self.voxel_size, self.offset = _field("Voxel size", "40, 4, 4"), _field("Offset", "0, 0, 0")
        self.unit, self.axes = _field("Unit", "nm"), _field("Axes", "czyx")
        self.add_button = button("Add", self.add)
        self.where = ComboBox(
            choices=[("beside the source", "beside"), ("in the cache folder", "cache")]
        )
        self.build_button = button("Build pyramid", self.build)
        self.prefer_button = button(
            "Make Volio the default reader", self._prefer, "Drops then skip the chooser"
        )
        self.window_controls, self.cache_controls = WindowControls(napari_viewer), CacheControls()
        self.job = JobBar()
        self._lay_out()
        self.setAcceptDrops(True)

    def _lay_out(self) -> None:
        pickers = [button("Folder…", self._pick_folder), button("File…", self._pick_file)]
        large = [row([self.build_button, self.where]), self.window_controls]
        self._top = row([self.filter, *pickers])
        self._bottom = column(
            [
                folded(
                    "Crop, level and type", column([self.kind, self.level, self.crop, self.crop_in])
                ),
                folded(
                    "Override geometry",
                    column([self.voxel_size, self.offset, self.unit, self.axes]),
                ),
                self.add_button,
                folded("Large volumes", column(large, labels=False)),
                folded("Settings", column([self.cache_controls, self.prefer_button], labels=False)),
                self.job,
            ],
            labels=False,
        )
        about = QHBoxLayout()
        about.addWidget(self.picture, alignment=Qt.AlignmentFlag.AlignTop)
        about.addWidget(self.details.native, stretch=1)
        content = QWidget()
        layout = QVBoxLayout(content)
        layout.setSpacing(3)
        layout.addWidget(self.path)
        layout.addWidget(self._top.native)
        layout.addWidget(self.tree, stretch=1)
        layout.addLayout(about)
        layout.addWidget(self._bottom.native)
        align_labels(self._bottom.native)
        self.setWidget(content)
        self.setWidgetResizable(True)
        self.setMinimumWidth(320)

    def dragEnterEvent(self, event: Any) -> None:
        event.setAccepted(event.mimeData().hasUrls())

    def dropEvent(self, event: Any) -> None:
        url = event.mimeData().urls()[0]
        self.open(url.toLocalFile() or url.toString())

    def _pick_folder(self) -> None:
        self.open(QFileDialog.getExistingDirectory(self, "Browse a folder"))

    def _pick_file(self) -> None:
        self.open(QFileDialog.getOpenFileName(self, "Browse a file")[0])

    def open(self, filename: str) -> None:
        filename = filename.strip().strip('"')  # Windows copies paths in quotes
        if filename:
            self.path.setEditText(filename)
            self.tree.open(filename)

    def _opened(self, filename: str) -> None:
        remember(filename)
        self.path.clear()
        self.path.addItems(recent_paths())
        self.path.setEditText(filename)

    def _describe(self) -> None:
        entries = self.tree.selected_entries()
        volume = entries[0].volume if entries else None
        self.picture.clear()
        if volume is None:
            self.details.value = entries[0].error if entries else ""
            return
        self.details.value = "\n".join(f"{key}: {text}" for key, text in summary(volume).items())

        def render() -> Iterator[Any]:
            if self._described is volume:
                with contextlib.suppress(VolioError):  # adding the layer will say what is wrong
                    yield thumbnail(volume)

        self._described = volume
        self.tree.in_background(render, partial(self._show_picture, volume))

    def _show_picture(self, volume: Multiscale, pixels: Any) -> None:
        if volume is self._described:
            height, width, _ = pixels.shape
            image = QImage(pixels.tobytes(), width, height, 3 * width, QImage.Format.Format_RGB888)
            self.picture.setPixmap(
                QPixmap.fromImage(image).scaled(SIDE, SIDE, Qt.AspectRatioMode.KeepAspectRatio)
            )

    def _selected(self) -> list[Multiscale]:
        volumes = [entry.volume for entry in self.tree.selected_entries() if entry.volume]
        if not 0 < len(volumes) <= MOST_LAYERS:
            raise OptionError(f"select between 1 and {MOST_LAYERS} volumes in the tree")
        return volumes

    @notifying
    def add(self) -> None:
        overrides = Overrides(
            parse_numbers(self.voxel_size.value, "the voxel size"),
            parse_numbers(self.offset.value, "the offset"),
            self.unit.value.strip() or None,
            self.axes.value.strip() or None,
        )
        stored = map(reopen_volume, self._selected())  # the tree may be older than what is on disk
        volumes = [self._as_asked(overrides.apply(for_display(volume))) for volume in stored]
        add_layers(self._viewer, layer_data(volumes, self._viewer, overrides))

    def _as_chosen_type(self, volume: Multiscale) -> Multiscale:
        labels = _KINDS[self.kind.value]
        if labels:
            return as_labels(volume).with_info(rgb=False)
        return volume if labels is None else volume.with_info(is_labels=False)

    def _as_asked(self, volume: Multiscale) -> Multiscale:
        volume = self._as_chosen_type(volume)
        if self.level.value >= 0:
            volume = Multiscale([volume.level(self.level.value)])
        if self.crop.value.strip():
            volume = volume.crop(
                parse_ranges(self.crop.value, volume[0], self.crop_in.value == "voxels")
            )
        return volume

    @notifying
    def build(self) -> None:
        volumes = [self._as_chosen_type(volume) for volume in self._selected()]
        where, job = self.where.value, self.job

        def work() -> list[Any]:
            return [
                build_pyramid(item, where, progress=job.report, cancel=job.cancel)
                for item in volumes
            ]

        def done(paths: list[Any]) -> None:
            show_info(
                "Built. Add the volume again to use it" if any(paths) else "No level is missing"
            )

        job.start(work, done)

    def _prefer(self) -> None:
        prefer_our_reader()
        show_info("Volio now opens these formats; change that in Preferences > Plugins")
