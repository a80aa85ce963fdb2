import pickle

import h5py
import napari
import numpy as np
import pytest
import writers as w
import zarr
from napari.utils.notifications import notification_manager
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QLabel

import napari_volio as volio
from napari_volio import Roi, cache, open_ds, open_multiscale
from napari_volio.gui.launch import open_viewer
from napari_volio.gui.layers.volumes import volume_of
from napari_volio.gui.messages import show_error
from napari_volio.gui.widgets import region_picker
from napari_volio.gui.widgets.preferences import recent_paths

DATA = w.noise((4, 40, 1100))


def test_edit_write_back_and_undo(user, tmp_path):
    array = volio.Array(np.ones(DATA.shape, "u4"), Roi((0, 0, 0), DATA.shape), (1, 1, 1))
    volio.export_roi(array, None, tmp_path / "a.zarr", "cells")
    (source,) = user.drop(tmp_path / "a.zarr")
    widget = user.widget("Edit region")
    widget.picker.mode.value = region_picker.BOX
    widget.picker.box.set_spans({"x": (100, 200)})
    user.press(widget.edit_button, widget.job)
    edit = user.viewer.layers["cells edit"]
    assert edit.data.shape == (4, 40, 100) and edit.translate[-1] == 100.5
    edit.n_edit_dimensions, edit.brush_size = 3, 20
    edit.paint((2, 20, 50), 7)
    for button, answer, value in [
        ("write", "No", 1),
        ("write", "Yes", 7),
        ("undo", "Yes", 1),
        ("write", "Yes", 7),
    ]:
        user.press(getattr(widget, f"{button}_button"), widget.job, answer)
        assert [level[2, 20, 150] for level in open_multiscale(tmp_path / "a.zarr")] == [value] * 3
        assert source.data[0][2, 20, 150] == value
    open_ds(tmp_path / "a.zarr", mode="r+")[Roi((0, 0, 100), (1, 1, 1))] = 3
    edit.paint((0, 5, 5), 8)
    user.press(widget.write_button, widget.job, "Yes")
    assert "changed in this region" in user.notifications[-1]


def browse(user, path):
    browser = user.widget("Browse volumes")
    user.drop(path, on=browser)
    user.qtbot.waitUntil(lambda: not browser.tree.busy, timeout=120_000)
    return browser, browser.tree.topLevelItem(0)


def test_browse_describe_override_and_add(user, tmp_path):
    path = w.write_h5(tmp_path / "a.h5", "<b>g<b>/raw", DATA, {"resolution": [40, 4, 4]})
    browser, root = browse(user, path)
    group = root.child(0)
    assert (group.text(0), group.childCount()) == ("<b>g<b>", 0)
    group.setExpanded(True)
    user.qtbot.waitUntil(lambda: group.childCount() == 1)
    browser.tree.setCurrentItem(group.child(0))
    user.qtbot.waitUntil(lambda: not browser.picture.pixmap().isNull())
    assert "placed by: daisy" in browser.details.value and recent_paths() == [str(path)]
    assert browser.details.native.textFormat() == Qt.TextFormat.PlainText

    browser.voxel_size.value, browser.unit.value, browser.axes.value = "2, 1, 1", "um", "tyx"
    browser.kind.value, browser.crop_in.value, browser.crop.value = (
        "Labels",
        "voxels",
        ":, 10:20, :30",
    )
    user.press(browser.add_button)
    (layer,) = user.viewer.layers
    crop = volio.export_roi(volume_of(layer), None, tmp_path / "b.zarr", "a")[0]
    assert (crop.axis_names, crop.roi, crop.units[-1]) == (
        ("t", "y", "x"),
        Roi((0, 10, 0), (8, 10, 30)),
        "micrometer",
    )
    assert crop.info.is_labels and np.array_equal(crop, DATA[:, 10:20, :30])


def test_build_a_pyramid_and_add_one_level(user, tmp_path):
    browser, _ = browse(user, w.write_klb(tmp_path / "a.klb", DATA, (4, 40, 100)))
    user.press(browser.build_button, browser.job)
    user.press(browser.add_button)
    browser.level.value = 2
    user.press(browser.add_button)
    pyramid, level = user.viewer.layers
    assert len(pyramid.data) == 3 and level.data.shape == (1, 10, 275) and level.name == "a level 2"


def test_five_thousand_datasets_do_not_freeze_the_window(user, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for index in range(5000):
            file.create_dataset(f"cell_{index}", (8, 8), "u1")
    browser, counts = user.widget("Browse volumes"), set()

    def note():
        if root := browser.tree.topLevelItem(0):
            counts.add(root.childCount())

    timer = QTimer(browser.tree, interval=5, timeout=note)  # so that it cannot outlive the tree
    timer.start()
    browser.open(str(tmp_path / "a.h5"))
    user.qtbot.waitUntil(lambda: not browser.tree.busy, timeout=300_000)
    timer.stop()
    root = browser.tree.topLevelItem(0)
    assert root.childCount() == 5000 and len(counts) > 10  # the event loop ran all the while
    browser.filter.value = "CELL_499"
    assert sum(not root.child(index).isHidden() for index in range(5000)) == 11


def test_a_bad_path_is_a_notification(user, tmp_path):
    browse(user, tmp_path / "missing.zarr")
    (notification,) = user.notifications
    assert "does not exist" in notification and "missing.zarr" in notification


@pytest.mark.filterwarnings("ignore::napari_volio.VolioWarning")
def test_settings_change_only_when_asked(user):
    plugins = napari.settings.get_settings().plugins
    plugins.extension2reader = {"*.png": "napari"}
    browser = user.widget("Browse volumes")
    assert plugins.extension2reader == {"*.png": "napari"}
    user.press(browser.prefer_button)
    assert (plugins.extension2reader["*.png"], plugins.extension2reader["*.tif"]) == (
        "napari",
        "napari-volio",
    )
    browser.cache_controls.budget.value = 300
    assert cache.budget == 300 * 2**20


def test_pose_points_lie_on_their_images(user, tmp_path):
    user.drop(
        w.write_tar(tmp_path / "a.tar", {f"set/{name}.png": DATA[0, :, :50] for name in "ab"})
    )
    table = {
        "paths": ["/old/disk/set/b.png"],
        "keypoints": [np.array([[30.0, 5]])],
        "scores": [[0.9]],
    }
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(table))
    widget = user.widget("Show pose")
    widget.table.value = tmp_path / "a.pkl"
    user.press(widget.show_button)
    points = user.viewer.layers[-1]
    assert (points.data.tolist(), points.features["score"].tolist()) == ([[1, 5, 30]], [0.9])


def test_view_opens_a_path_inside_a_file_with_the_widgets(user, tmp_path):
    path = w.write_h5(w.write_h5(tmp_path / "a.h5", "v/raw", DATA), "v/other", DATA)
    viewer, widgets = open_viewer([str(path / "v/raw")], user.viewer)
    user.qtbot.waitUntil(lambda: not widgets["Browse volumes"].tree.busy)
    assert [layer.name for layer in viewer.layers] == ["v/raw"]
    assert widgets["Export ROI"].layers.value == [viewer.layers[0]]


def test_adding_a_volume_again_shows_what_is_on_disk(user, tmp_path):
    path = w.write_zarr(tmp_path / "a.zarr", "", DATA[:, :, :100])
    browser, _ = browse(user, path)
    user.press(browser.add_button)
    np.asarray(user.viewer.layers[0].data)
    zarr.open_array(path, mode="r+")[...] = 7
    user.viewer.layers.clear()
    user.press(browser.add_button)
    assert (np.asarray(user.viewer.layers[0].data) == 7).all()


@pytest.mark.filterwarnings("always::napari_volio.VolioWarning")
def test_a_name_stays_text_in_a_notification(user, tmp_path):
    path = w.write_h5(tmp_path / "a.h5", "good", DATA)
    with h5py.File(path, "r+") as file:
        file["<h1>x"] = h5py.SoftLink("/nowhere")
    with notification_manager:
        user.drop(path)
    show_error(volio.MetadataError("<h1>x &lt; y"))
    assert len(user.notifications) == 2
    for message in user.notifications:
        label = QLabel(message)
        plain = QLabel(message, textFormat=Qt.TextFormat.PlainText)
        assert "h1>x" in message and label.sizeHint() == plain.sizeHint()
