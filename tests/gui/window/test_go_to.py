"""Going to a position, and copying one, in a real window."""

import numpy as np
import pytest
import writers as w
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication

from napari_volio.gui.launch import open_viewer

VOXELS, NEUROGLANCER, WORLD, WORLD_X_FIRST = range(4)
SHAPE, MARK = (20, 60, 80), (7, 40, 12)


def marked(shape=SHAPE, mark=MARK):
    data = np.zeros(shape, "u1")
    data[mark] = 255
    return data


def drop_marked(user, tmp_path):
    path = w.write_ome_zarr(tmp_path / "raw.zarr", [marked()], [40, 4, 4], [400, -80, 8], "nm")
    return user.drop(path)[0]


def go(user, widget, text, reading=VOXELS):
    widget.reading.setCurrentIndex(reading)
    widget.position.value = text
    user.qtbot.keyClick(widget.position.native, Qt.Key.Key_Return)
    return widget.status.value


def sees_the_mark(user):
    user.qtbot.wait(50)
    pixels = user.viewer.screenshot(flash=False)
    return pixels[pixels.shape[0] // 2, pixels.shape[1] // 2, :3].min() > 200


def test_each_reading_says_what_it_is_and_finds_the_voxel(user, tmp_path):
    widget = user.widget("Go to")
    assert go(user, widget, "1, 2, 3", WORLD) == "No volume is open."
    drop_marked(user, tmp_path)
    assert widget.reading.currentText() == "z, y, x in nm"
    zoom = user.viewer.scene.camera.zoom
    for reading, title, text, status in [
        (VOXELS, "z, y, x in voxels", "7, 40, 12", "z 7, y 40, x 12 of raw"),
        (NEUROGLANCER, "x, y, z in voxels (Neuroglancer)", "12.9 40.5 7.5", "x 12, y 40, z 7 of"),
        (WORLD, "z, y, x in nm", "0.68, 0.08, 0.056 um", "z 680 nm, y 80 nm, x 56 nm"),
        (WORLD_X_FIRST, "x, y, z in nm", "[57, 79, 690]", "x 57 nm, y 79 nm, z 690 nm"),
    ]:
        go(user, widget, "0, 0, 0")
        assert not sees_the_mark(user)
        assert go(user, widget, text, reading).startswith(f"Went to {status}")
        assert widget.reading.currentText() == title and sees_the_mark(user)
    assert user.viewer.scene.camera.zoom == zoom


@pytest.mark.parametrize("ndisplay", [2, 3])
def test_any_view_goes_to_the_voxel_and_returns_to_what_was_copied(user, tmp_path, ndisplay):
    layer, widget, viewer = drop_marked(user, tmp_path), user.widget("Go to"), user.viewer
    layer.interpolation3d = "nearest"
    viewer.dims.ndisplay = ndisplay
    for order in [(0, 1, 2), (2, 0, 1), (1, 2, 0), (0, 2, 1)]:
        viewer.dims.order = order
        if ndisplay == 3:
            viewer.scene.camera.angles = (10, 30, 20)
        go(user, widget, "7, 40, 12")
        assert sees_the_mark(user), order
        for reading, text in enumerate(["7, 40, 12", "12, 40, 7", "680, 80, 56", "56, 80, 680"]):
            widget.reading.setCurrentIndex(reading)
            user.press(widget.copy_button)
            assert QApplication.clipboard().text() == text
            go(user, widget, "0, 0, 0")
            go(user, widget, text, reading)
        assert sees_the_mark(user), order


def test_voxels_are_those_of_the_selected_layer_through_all_its_transforms(user):
    viewer, widget = user.viewer, user.widget("Go to")
    viewer.add_image(np.zeros((30, 300, 300), "u1"), name="around", scale=(700,) * 3, units="nm")
    turned = viewer.add_image(
        marked((60, 80), (40, 12)), scale=(1, 2), translate=(90, 50), rotate=30, units="um"
    )
    turned.name = "<b>turned"
    assert widget.status.value == "Counts the voxels of <b>turned."
    assert widget.reading.currentText() == "y, x in voxels"
    plane = viewer.dims.point[0]
    go(user, widget, "40 12")
    assert sees_the_mark(user) and viewer.dims.point[0] == plane
    assert go(user, widget, "-5 12") == "Went to y -5, x 12, which is outside <b>turned."


def test_a_time_point_or_a_single_axis_leaves_the_rest_alone(user):
    viewer, widget = user.viewer, user.widget("Go to")
    viewer.add_image(marked((5, *SHAPE), (3, *MARK)), scale=(90, 1, 1, 1))
    go(user, widget, "12, 40, 6, 3", NEUROGLANCER)
    assert widget.reading.currentText().startswith("x, y, z, t in voxels")
    go(user, widget, "z=7")
    assert sees_the_mark(user)
    go(user, widget, "1, 2, 3")
    assert viewer.dims.point[:2] == (270, 1)
    assert go(user, widget, "t 90", WORLD) == "Went to t 90."
    assert widget.reading.currentText() == "t, z, y, x in world units"
    viewer.scene.camera.center = (0, -500, 0)
    go(user, widget, "z=9")
    assert viewer.dims.point[:2] == (90, 9) and viewer.scene.camera.center[1] == -500


def test_the_view_stays_if_the_position_is_outside_or_unclear(user, tmp_path):
    drop_marked(user, tmp_path)
    widget = user.widget("Go to")
    go(user, widget, "7, 40, 12")
    assert go(user, widget, "12, 40, 70", NEUROGLANCER) == (
        "The position is outside the data. It has x from 0 to 79, y from 0 to 59, z from 0 to 19."
    )
    assert "z from 400 to 1160" in go(user, widget, "z=7", WORLD)
    assert "2 numbers" in go(user, widget, "40, 12")
    assert sees_the_mark(user)


def test_it_follows_layers_of_any_dimensions_as_they_come_and_go(user, tmp_path):
    viewer, widget = user.viewer, user.widget("Go to")
    widget.reading.setCurrentIndex(WORLD)
    stack = drop_marked(user, tmp_path)
    series = viewer.add_image(np.zeros((2, *SHAPE), "u1"), units=("s", "nm", "nm", "nm"))
    assert widget.reading.currentText() == "t, z, y, x in s and nm"
    viewer.layers.remove(series)
    assert widget.reading.currentText() == "z, y, x in nm"
    viewer.add_points(ndim=5)
    assert go(user, widget, "7, 40, 12") == "Went to z 7, y 40, x 12 of raw."
    viewer.layers.remove(stack)
    assert widget.status.value == "No volume is open."


def test_view_docks_it_where_it_takes_little_room(user, tmp_path):
    _, widgets = open_viewer([str(w.write_zarr(tmp_path / "a.zarr", "raw", marked()))], user.viewer)
    user.qtbot.waitUntil(lambda: not widgets["Browse volumes"].tree.busy)
    native = widgets["Go to"].native
    assert native.isVisible() and native.height() <= 120
    assert native.window().height() <= 768
    go(user, widgets["Go to"], "1,024, 512")
    user.qtbot.wait(50)
    status = widgets["Go to"].status.native
    assert status.height() >= status.heightForWidth(status.width())
    assert status.geometry().bottom() <= native.height()
