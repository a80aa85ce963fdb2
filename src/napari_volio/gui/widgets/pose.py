"""The Show pose widget: a table's keypoints as a Points layer over a stack of archive members."""

from __future__ import annotations

from pathlib import PurePosixPath
from typing import Any

import napari
import numpy as np
from magicgui.widgets import ComboBox, Container, FileEdit

from napari_volio.errors import MetadataError, OptionError
from napari_volio.formats.pickled_tables import read_pose
from napari_volio.gui.messages import notifying
from napari_volio.gui.widgets.controls import button
from napari_volio.gui.widgets.region_picker import follow_layers


def pose_points(table: dict[str, Any], members: list[str]) -> tuple[Any, dict[str, Any]]:
    """Rows of (plane, y, x), and their features. A path matches a member by its longest ending."""
    planes: dict[tuple[str, ...], int | None] = {}
    for plane, member in enumerate(members):
        parts = PurePosixPath(member).parts
        for start in range(len(parts)):
            planes[parts[start:]] = None if parts[start:] in planes else plane
    rows, features = [], {"path": [], "keypoint": [], "score": []}  # type: ignore[var-annotated]
    for path, keypoints, scores in zip(
        table["paths"], table["keypoints"], table["scores"], strict=True
    ):
        parts = PurePosixPath(path.replace("\\", "/")).parts
        found = next((planes[parts[at:]] for at in range(len(parts)) if parts[at:] in planes), None)
        if found is None or not np.size(keypoints):
            continue
        each = (
            np.ravel(scores)
            if np.size(scores) == len(keypoints)
            else np.full(len(keypoints), np.mean(scores))
        )
        for index, (x, y, *_) in enumerate(np.asarray(keypoints, float)):
            if np.isfinite([x, y]).all():
                rows.append((found, y, x))
                for key, value in zip(features, (path, index, float(each[index])), strict=True):
                    features[key].append(value)
    return np.array(rows).reshape(-1, 3), features


class PoseWidget(Container):
    def __init__(self, napari_viewer: napari.Viewer):
        self._viewer = napari_viewer
        self.stack = ComboBox(label="Archive", choices=self._stacks)
        self.table = FileEdit(label="Table", filter="*.pkl")
        self.show_button = button("Show keypoints", self.show_points)
        super().__init__(widgets=[self.stack, self.table, self.show_button])
        follow_layers(napari_viewer, self._layers_changed)

    def _stacks(self, _widget: Any) -> list[tuple[str, Any]]:
        return [(layer.name, layer) for layer in self._viewer.layers if "members" in layer.metadata]

    def _layers_changed(self) -> None:
        self.stack.reset_choices()

    @notifying
    def show_points(self) -> None:
        layer = self.stack.value
        if layer is None:
            raise OptionError("open a tar of images first")
        points, features = pose_points(read_pose(self.table.value), layer.metadata["members"])
        if not len(points):
            raise MetadataError(f"{self.table.value} names no image of {layer.name}")
        if layer.ndim > 3:
            points = np.insert(points, 1, 0, axis=1)
        placed = {
            key: getattr(layer, key) for key in ("scale", "translate", "units", "axis_labels")
        }
        self._viewer.add_points(
            points,
            name=f"{layer.name} pose",
            features=features,
            size=4,
            face_color="yellow",
            **placed,
        )
