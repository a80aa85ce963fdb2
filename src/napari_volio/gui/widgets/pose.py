"""The Show pose widget: a table's keypoints as a Points layer over a stack of archive members."""

from __future__ import annotations

from pathlib import PurePosixPath
from typing import Any

import napari
import numpy as np
from magicgui.widgets import ComboBox, Container, FileEdit
from numpy.typing import NDArray

from napari_volio.errors import MetadataError, OptionError, decoding, reading_from
from napari_volio.formats.pickled_tables import read_pose
from napari_volio.gui.layers.layer_list import follow_layers
from napari_volio.gui.layers.layer_source import MEMBERS_KEY
from napari_volio.gui.layers.transforms import transform_options_like
from napari_volio.gui.messages import notifies_of_errors
from napari_volio.gui.widgets.controls import button, layer_choices

# The last names of a path, such as ("set", "b.png").
_Ending = tuple[str, ...]


class PoseWidget(Container):
    """Shows the keypoints of a pose table over the images of a tar archive.

    Parameters
    ----------
    napari_viewer
        The viewer, which napari passes to a parameter of this name.

    Attributes
    ----------
    stack
        Offers the layers that show an archive.
    table
        The field for the table's file.
    show_button
        Calls `show_points`.
    """

    def __init__(self, napari_viewer: napari.Viewer):
        self._viewer = napari_viewer
        self.stack = ComboBox(label="Archive", choices=self._stack_choices)
        self.table = FileEdit(label="Table", filter="*.pkl")
        self.show_button = button("Show keypoints", self.show_points)
        super().__init__(widgets=[self.stack, self.table, self.show_button])
        follow_layers(napari_viewer, self._layers_changed)

    @notifies_of_errors
    def show_points(self) -> None:
        """Read the table, and add its keypoints to the viewer. Errors become notifications.

        Raises
        ------
        OptionError
            If no archive or no table is chosen.
        MetadataError
            If the table is damaged, or names none of the archive's images.
        """
        layer = self.stack.value
        if layer is None:
            raise OptionError("No archive is chosen", advice="Open a tar of images first.")
        path = self.table.value
        if not path.name:
            raise OptionError("No table is chosen", advice="Choose the file with the poses.")
        with reading_from(path):
            points, features = _points_and_features(read_pose(path), layer.metadata[MEMBERS_KEY])
        if len(points) == 0:
            raise MetadataError(f"The table names no image of {layer.name}", path)
        if layer.ndim > 3:  # the layer has one more dimension between its planes and y
            points = np.insert(points, 1, 0, axis=1)
        self._viewer.add_points(
            points,
            name=f"{layer.name} pose",
            features=features,
            size=4,
            face_color="yellow",
            **transform_options_like(layer),
        )

    def _stack_choices(self, _combo_box: ComboBox) -> list[tuple[str, Any]]:
        return layer_choices(item for item in self._viewer.layers if MEMBERS_KEY in item.metadata)

    def _layers_changed(self) -> None:
        self.stack.reset_choices()


def _points_and_features(
    table: dict[str, Any], members: list[str]
) -> tuple[NDArray[np.float64], dict[str, list[Any]]]:
    """Return a row of (plane, y, x) for each keypoint, and the features of a Points layer."""
    planes = _planes_by_ending(members)
    points = []
    features: dict[str, list[Any]] = {"path": [], "keypoint": [], "score": []}
    for path, stored_keypoints, stored_scores in zip(
        table["paths"], table["keypoints"], table["scores"], strict=True
    ):
        plane = _plane_of(path, planes)
        if plane is None or np.size(stored_keypoints) == 0:
            continue
        with decoding("The keypoints or their scores are not numbers", raises=MetadataError):
            keypoints = np.asarray(stored_keypoints, float)
            scores = np.asarray(stored_scores, float).ravel()
        if len(scores) != len(keypoints):  # as where the whole image has one score
            scores = np.full(len(keypoints), scores.mean())
        for index, (x, y) in enumerate(keypoints[:, :2]):
            if np.isfinite(x) and np.isfinite(y):
                points.append((plane, y, x))
                features["path"].append(path)
                features["keypoint"].append(index)
                features["score"].append(float(scores[index]))
    return np.array(points).reshape(-1, 3), features


def _endings(path: str) -> list[_Ending]:
    """List the endings of a path, from the whole of it to the file's name alone."""
    names = PurePosixPath(path).parts
    return [names[start:] for start in range(len(names))]


def _planes_by_ending(members: list[str]) -> dict[_Ending, int | None]:
    """Map each ending of a member's path to its plane, or to None if several members share it."""
    planes: dict[_Ending, int | None] = {}
    for plane, member in enumerate(members):
        for ending in _endings(member):
            planes[ending] = None if ending in planes else plane
    return planes


def _plane_of(path: str, planes: dict[_Ending, int | None]) -> int | None:
    """Match a path by its longest ending, since a table names files as they once lay on disk."""
    for ending in _endings(path.replace("\\", "/")):
        if ending in planes:
            return planes[ending]
    return None
