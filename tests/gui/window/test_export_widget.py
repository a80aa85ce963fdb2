import shlex
import threading

import napari
import numpy as np
import pytest
import writers as w
from checks import assert_lies_over, finest
from qtpy.QtWidgets import QApplication, QFileDialog
from typer.testing import CliRunner

from napari_volio import list_datasets, open_ds
from napari_volio.cli import app
from napari_volio.export.plan import Pass
from napari_volio.gui.widgets import region_picker
from napari_volio.gui.widgets.box_fields import VOXELS

DATA = w.noise((6, 80, 100))
FIVE = {
    "zarr": lambda d: w.write_ome_zarr(
        d / "a.zarr", [DATA, DATA[:, ::2, ::2]], [2, 0.5, 0.5], [4, 10, -20]
    ),
    "n5": lambda d: w.write_n5(
        d / "a.n5", "raw", DATA, {"resolution": [4, 5, 40], "offset": [8, 10, 80]}
    ),
    "hdf5": lambda d: w.write_h5(
        d / "a.h5", "raw", DATA, {"element_size_um": [0.3, 0.1, 0.1]}, chunks=True
    ),
    "klb": lambda d: w.write_klb(d / "a.klb", DATA, size=(1, 1, 2, 0.406, 0.406)),
    "tiff": lambda d: w.write_tiff(
        d / "a.tif", DATA, imagej=True, resolution=(4, 4), metadata={"axes": "ZYX", "unit": "um"}
    ),
}


def set_range(widget, **ranges):
    widget.picker.box.measure.value = VOXELS
    for axis, ends in ranges.items():
        for field, value in zip(widget.picker.box.fields[axis], ends, strict=True):
            field.value = str(value)


@pytest.fixture
def ready(user, tmp_path):
    """The widget, with one layer and a destination."""
    (layer,) = user.drop(FIVE["n5"](tmp_path))
    widget = user.widget("Export ROI")
    widget.destination.value = tmp_path / "it's out.zarr"
    return widget, layer, tmp_path / "it's out.zarr"


@pytest.mark.parametrize("name", FIVE)
def test_drop_draw_export_reopen(user, tmp_path, name):
    (layer,) = user.drop(FIVE[name](tmp_path))
    widget = user.widget("Export ROI")
    user.qtbot.wait(50)
    user.viewer.reset_view()
    user.press(widget.picker.new_shapes)
    user.drag(*(layer.data_to_world((0, *at))[1:] for at in ((20, 30), (49, 69))))
    set_range(widget, z=(1, 4))
    widget.destination.value = out = tmp_path / (
        "out.n5" if name in ("zarr", "klb") else "out.zarr"
    )
    user.press(widget.export_button, widget.job)
    (crop,) = user.drop(out)
    np.testing.assert_array_equal(finest(crop), DATA[1:4, 20:50, 30:70])
    np.testing.assert_allclose(crop.data_to_world((2, 9, 9)), layer.data_to_world((3, 29, 39)))
    assert crop.units == layer.units


def test_replacing_is_asked_for(user, ready):
    widget, _, out = ready
    widget.picker.mode.value = region_picker.BOX
    for begin, answer, stored in [(0, None, 0), (5, "No", 0), (5, "Yes", 5)]:
        set_range(widget, x=(begin, 20))
        user.press(widget.export_button, widget.job, answer)
        np.testing.assert_array_equal(open_ds(out), DATA[..., stored:20])
        if answer is None:
            user.drop(out)
        np.testing.assert_array_equal(user.viewer.layers["box/raw"].data, DATA[..., stored:20])


def test_the_box_and_its_fields_keep_in_step(user, ready):
    widget, _, _ = ready
    widget.picker.mode.value = region_picker.BOX
    set_range(widget, z=(1, 3), y=(10, 30), x=(0, 50))
    box = user.viewer.layers["ROI box"]
    assert (box.scale.tolist(), box.translate.tolist()) == ([80, 100, 200], [160, 110, 108])
    box.affine = np.array([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 40], [0, 0, 0, 1]])
    assert [field.value for field in widget.picker.box.fields["x"]] == ["10", "60"]
    widget.picker.padding.value = "0, 2, 2"
    user.qtbot.waitUntil(lambda: widget.preview.value.startswith("box/raw: 2×24×54"))
    assert [layer.name for layer in widget.layers.choices] == ["raw"]
    widget.picker.mode.value = region_picker.SHAPES
    assert "ROI box" not in user.viewer.layers


def test_the_current_view(user, ready):
    widget, layer, out = ready
    widget.picker.mode.value = region_picker.VIEW
    user.qtbot.wait(50)
    user.viewer.scene.camera.zoom *= 4
    user.press(widget.export_button, widget.job)
    shown = np.diff(layer.corner_pixels, axis=0)[0, 1:] + 1
    assert np.abs(open_ds(out).shape[1:] - shown).max() <= 3 and max(shown) < 50


def test_points_to_a_list_and_back(user, ready, tmp_path, monkeypatch):
    widget, _, _ = ready
    widget.picker.mode.value = region_picker.POINTS
    user.press(widget.picker.new_points)
    widget.picker.points.value.data = [[2, 10, 10], [3, 50, 60]]
    widget.picker.box.measure.value, widget.picker.size.value = VOXELS, "3, 9, 9"
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(tmp_path / "a.csv"), ""))
    user.press(widget.save_button)
    widget.picker.mode.value, widget.picker.file.value = region_picker.LIST, tmp_path / "a.csv"
    widget.reopen.value = True
    user.press(widget.export_button, widget.job)
    np.testing.assert_array_equal(user.viewer.layers["point_2/raw"].data, DATA[2:5, 46:55, 56:65])


@pytest.mark.parametrize("moved", [False, True])
def test_the_copied_command_does_the_same_job(user, ready, moved):
    widget, layer, out = ready
    if moved:
        layer.scale, layer.translate = (3, 2, 1.5), (-7, 0, 9)
    widget.picker.mode.value, widget.template.value = region_picker.BOX, "a b; $(c)"
    set_range(widget, y=(7, 30))
    user.press(widget.copy_button)
    words = shlex.split(QApplication.clipboard().text())
    assert CliRunner().invoke(app, words[1:], catch_exceptions=False).exit_code == 0
    widget.template.value = "gui"
    user.press(widget.export_button, widget.job)
    assert open_ds(out, "gui").shape == open_ds(out, "a b; $(c)").shape == (6, 23, 100)
    assert_lies_over(open_ds(out, "a b; $(c)"), open_ds(out, "gui"))


def test_cancel_and_work_off_the_gui_thread(user, ready, monkeypatch):
    widget, _, out = ready
    threads = []
    monkeypatch.setattr(
        Pass,
        "run",
        lambda *_: threads.append(threading.current_thread()) or widget.job.cancel.wait(20),
    )
    widget.picker.mode.value = region_picker.BOX
    user.press(widget.export_button)
    user.qtbot.waitUntil(lambda: bool(threads))
    user.press(widget.job.cancel_button, widget.job)
    assert threading.main_thread() not in threads and not out.exists()
    assert "Cancelled" in user.notifications[-1]


def test_errors_say_what_to_do(user, ready, tmp_path):
    widget, _, out = ready
    user.press(widget.export_button)
    assert "Add a Shapes layer" in user.notifications[-1]
    user.viewer.add_shapes([[[-900, -900], [-800, -800]]])
    user.press(widget.export_button)
    assert "Move the region onto the volume" in user.notifications[-1]
    widget.picker.mode.value = region_picker.BOX
    widget.destination.value, widget.template.value = tmp_path / "a.n5", "raw"
    user.press(widget.export_button)
    assert "is the source" in user.notifications[-1]
    assert not out.exists() and list_datasets(tmp_path / "a.n5") == ["raw"]


@pytest.mark.parametrize("name", ["Export ROI", "Edit region", "Browse volumes"])
def test_the_widgets_fit_a_laptops_dock(user, name):
    user.viewer.open_sample("napari-volio", "tissue")
    widget = user.widget(name)
    size = getattr(widget, "native", widget).minimumSizeHint()
    assert size.width() <= 360 and size.height() <= 560


def test_async_slicing_shows_the_right_plane(user, tmp_path):
    napari.settings.get_settings().experimental.async_ = True
    data = np.arange(64, dtype="u1")[:, None, None] * np.ones((64, 64), "u1")
    (layer,) = user.drop(w.write_zarr(tmp_path / "a.zarr", "a", data, chunks=(4, 16, 16)))
    for z in (*range(50), 7):
        user.viewer.dims.set_current_step(0, z)
    user.qtbot.waitUntil(lambda: layer.loaded and layer.get_value((7, 30, 30)) == 7)
    assert layer.contrast_limits_range[1] < 255
