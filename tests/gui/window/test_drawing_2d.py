"""What a real window shows while chunks load, in 2D."""

import gc
import threading
import weakref

import napari
import numpy as np
import pytest
import writers as w
from napari.layers._layer_actions import _duplicate_layer
from watching import in_the_middle, on_screen, settled, share_unlike

from napari_volio import CorruptDataError, LimitError, cache, open_ds
from napari_volio.arrays.scheduler import scheduler
from napari_volio.display.viewport import Viewport
from napari_volio.gui.drawing import napari_private
from napari_volio.gui.drawing.screen import Screen

pytestmark = pytest.mark.usefixtures("either_slicing")
GREY = {"contrast_limits": (0, 255)}
FINE, COARSE = 10, 130  # a plane's value is one of these, plus the z at which its slab begins


def add(viewer, path, **options):
    layers = viewer.open(str(path), plugin="napari-volio", **options)
    viewer.canvas.overlays.scale_bar.visible = False
    return layers[0]


def planes(first_values, side, dtype="u1"):
    values = np.array(first_values, dtype)[:, None, None]
    return np.broadcast_to(values, (len(values), side, side)).copy()


@pytest.fixture
def pyramid(tmp_path):
    levels = [planes(FINE + np.arange(64), 256), planes(COARSE + np.arange(0, 64, 4), 64)]
    return w.write_pyramid(tmp_path / "a.zarr", levels, [(1, 1, 1), (4, 4, 4)], (2, 32, 32))


def damage_chunk(folder, key):
    """Overwrite one chunk, whether the parts of its key are joined by dots or by slashes."""
    (chunk,) = [
        file for file in folder.rglob("*") if file.as_posix().replace("/", ".").endswith(key)
    ]
    chunk.write_bytes(b"nonsense")


def jump(user, z, axis=0):
    user.viewer.dims.set_current_step(axis, z)
    user.qtbot.waitUntil(lambda: all(layer.loaded for layer in user.viewer.layers))


def wait_for_grey(user, value, viewer=None):
    user.qtbot.waitUntil(lambda: in_the_middle(viewer or user.viewer) == [value] * 3)


def test_napari_still_has_the_private_names_that_we_use(user):
    assert napari_private.changed_names() == []
    assert napari_private.changed_window_names(user.viewer) == []


def test_a_jump_is_blank_then_coarse_then_sharp_and_never_waits(user, pyramid, gate):
    viewer = user.viewer
    add(viewer, pyramid, **GREY)
    settled(user.qtbot, viewer)
    gate.on_gui_thread.clear()
    gate.hold("s0", "s1")
    jump(user, 55)
    assert in_the_middle(viewer) == [0] * 3  # and not the plane from before
    sign = Screen.of(viewer).sign
    user.qtbot.waitUntil(lambda: sign.isVisible() and "Loading" in sign.label.text())
    gate.hold("s0")
    wait_for_grey(user, COARSE + 52)
    gate.open()
    wait_for_grey(user, FINE + 55)
    user.qtbot.waitUntil(sign.isHidden)
    assert gate.on_gui_thread == []


def test_a_small_drop_is_not_drawn_blank_first(user, pyramid, gate, monkeypatch):
    monkeypatch.setattr("napari_volio.gui.drawing.screen._FIRST_PLANE_PATIENCE_SECONDS", 20)
    show = Viewport.show

    def show_slowly(*arguments):
        gate.hold("s0", "s1")
        gate.open_soon()
        show(*arguments)

    monkeypatch.setattr(Viewport, "show", show_slowly)
    add(user.viewer, pyramid, **GREY)
    assert in_the_middle(user.viewer) == [FINE + 31] * 3


def test_only_the_screen_sees_a_preview(user, pyramid, gate):
    viewer = user.viewer
    layer = add(viewer, pyramid, **GREY)

    def middle_of(pixels):
        return pixels[pixels.shape[0] // 2, pixels.shape[1] * 2 // 3, 0]

    questions = {
        5: lambda: layer.get_value((5, 9, 9))[1],
        15: lambda: np.asarray(layer.data[0][15]).min(),
        45: lambda: middle_of(viewer.screenshot(flash=False)),
        55: lambda: middle_of(viewer.screenshot(flash=False, canvas_only=False)),
        60: lambda: middle_of(viewer.export_figure(flash=False, scale_factor=2)),
    }
    for z, ask in questions.items():
        settled(user.qtbot, viewer)
        gate.hold("s0")
        jump(user, z)
        wait_for_grey(user, COARSE + z // 4 * 4)
        assert layer.get_status((z, 9, 9), world=True)["value"] == ""
        gate.open_soon()
        assert ask() == FINE + z
    assert layer.get_status((60, 9, 9), world=True)["value"].endswith(str(FINE + 60))


def test_a_drop_and_a_duplicate_read_no_plane_on_the_gui_thread(user, pyramid, gate, reads):
    viewer = user.viewer
    layer = add(viewer, pyramid, **GREY)
    settled(user.qtbot, viewer)
    _duplicate_layer(viewer.layers)
    layer.visible = False
    settled(user.qtbot, viewer)
    assert in_the_middle(viewer) == [FINE + 31] * 3
    assert len(gate.on_gui_thread) <= 4  # the samples for the contrast
    assert {index[0] for name, index in reads if name.endswith("s0")} == {15}
    assert len(reads) == len(set(reads))
    gate.hold("s0")
    jump(user, 3)
    wait_for_grey(user, COARSE)


def test_two_viewers_and_one_without_a_window(user, pyramid, gate, model):
    other = napari.Viewer()
    try:
        for viewer in (user.viewer, other):
            add(viewer, pyramid, **GREY)
            settled(user.qtbot, viewer)
        gate.hold("s0")
        other.dims.set_current_step(0, 9)
        jump(user, 50)
        wait_for_grey(user, COARSE + 48)
        wait_for_grey(user, COARSE + 8, other)
        gate.open()
        wait_for_grey(user, FINE + 9, other)
        on_screen(user.viewer)  # so that the window that stays is the last to have been drawn
    finally:
        other.close()
    wait_for_grey(user, FINE + 50)
    if not napari.settings.get_settings().experimental.async_:
        layer = add(model, pyramid)
        assert layer.visible and (layer._slice.image.raw == COARSE + 28).all()


@pytest.mark.parametrize("end", ["remove", "hide", "close", "close the window"])
def test_ending_while_chunks_load(qtbot, pyramid, gate, reads, end):
    viewer = napari.Viewer()
    layer = add(viewer, pyramid)
    settled(qtbot, viewer)
    gate.hold("s0")
    viewer.dims.set_current_step(0, 3)
    qtbot.waitUntil(lambda: bool(gate.waiting))
    if end == "remove":
        viewer.layers.remove(layer)
    elif end == "hide":
        layer.visible = False
    elif end == "close":
        viewer.close()
    else:
        viewer.window._qt_window.close()
    qtbot.wait(100)
    reads.clear()
    gate.open()
    scheduler().wait_until_idle()
    qtbot.wait(50)
    assert 0 < len(reads) <= 40  # of 64: those under way are finished, and the rest is dropped
    if end in ("remove", "hide"):
        viewer.close()
    assert not Screen._by_viewer
    gone = weakref.ref(layer)
    del layer, viewer
    qtbot.wait(50)
    gc.collect()
    assert gone() is None or end == "close the window"  # there, napari keeps its viewer


def test_a_damaged_chunk_is_hatched_and_reported_once(user, tmp_path):
    path = w.write_zarr(tmp_path / "a.zarr", "a", planes([90] * 4, 192), chunks=(4, 64, 64))
    damage_chunk(path / "a", "0.1.1")
    layer = add(user.viewer, path, **GREY)
    for z in (1, 2, 3):
        jump(user, z)
        pixels = settled(user.qtbot, user.viewer)[..., 0]
    y, x = np.array(pixels.shape) // 2
    assert set(pixels[y - 50 : y + 50, x - 50 : x + 50].ravel()) == {0, 255}
    assert pixels[y, x + round(64 * user.viewer.scene.camera.zoom)] == 90
    user.qtbot.waitUntil(lambda: "hatched" in Screen.of(user.viewer).sign.label.text())
    (notification,) = user.notifications
    assert "chunk (0, 1, 1)" in notification and "a.zarr" in notification
    assert layer.get_status((3, 96, 96), world=True)["value"] == ""
    with pytest.raises(CorruptDataError):
        layer.get_value((3, 96, 96))


@pytest.mark.parametrize("is_continuous", [False, True])
def test_automatic_contrast_ignores_hatching_and_leaves_it_visible(user, tmp_path, is_continuous):
    data = planes([0, 0, 6000], 192, "u2") + np.arange(192, dtype="u2")
    path = w.write_zarr(tmp_path / "a.zarr", "a", data, chunks=(1, 64, 64))
    damage_chunk(path / "a", "2.1.1")
    layer = add(user.viewer, path, contrast_limits=(0, 191))
    layer.auto_contrast = is_continuous
    jump(user, 2)
    settled(user.qtbot, user.viewer)
    user.qtbot.waitUntil(lambda: len(user.notifications) == 1)
    if not is_continuous:
        layer.reset_contrast_limits()
    pixels = on_screen(user.viewer)[..., 0]
    y, x = np.array(pixels.shape) // 2
    assert layer.contrast_limits == [6000, 6191]
    assert set(pixels[y - 50 : y + 50, x - 50 : x + 50].ravel()) == {0, 255}


def test_a_screenshot_straight_after_a_step_shows_the_new_plane(user, tmp_path):
    add(user.viewer, w.write_zarr(tmp_path / "a.zarr", "a", planes([10, 20, 30], 32)), **GREY)
    settled(user.qtbot, user.viewer)
    for z, value in [(0, 10), (2, 30), (1, 20)]:
        user.viewer.dims.set_current_step(0, z)
        pixels = user.viewer.screenshot(flash=False)
        assert pixels[pixels.shape[0] // 2, pixels.shape[1] // 2, 0] == value


def test_a_cache_that_is_smaller_than_the_view(user, pyramid, reads):
    cache.budget = 5000
    add(user.viewer, pyramid, **GREY)
    settled(user.qtbot, user.viewer)
    user.qtbot.wait(100)
    assert in_the_middle(user.viewer) == [FINE + 31] * 3
    assert sum(name.endswith("s0") for name, _ in reads) == 64


def test_a_pan_keeps_what_was_on_screen(user, tmp_path, gate):
    levels = [planes([200], 4096)[0], planes([50], 1024)[0]]
    path = w.write_pyramid(tmp_path / "a.zarr", levels, [(1, 1), (4, 4)], (256, 256))
    add(user.viewer, path, **GREY)
    camera = user.viewer.scene.camera
    assert settled(user.qtbot, user.viewer).max() == 50
    camera.zoom = 1
    assert settled(user.qtbot, user.viewer).min() == 200
    gate.hold("s0")
    camera.center = (2048, 2048 + 512)
    pixels = on_screen(user.viewer)[..., 0]
    assert (pixels[:, 0] == 200).all() and (pixels[:, -1] == 50).all()


def test_a_stroke_stays_while_the_plane_loads(user, tmp_path, gate, monkeypatch):
    path = w.write_zarr(
        tmp_path / "a.zarr", "labels", planes([1] * 9, 512, "u8"), chunks=(1, 64, 64)
    )
    layer = add(user.viewer, path, opacity=1)
    settled(user.qtbot, user.viewer)
    gate.hold("labels")
    jump(user, 0)
    gate.open_soon()
    layer.brush_size = 40
    layer.paint((0, 256, 256), 2**40)
    settled(user.qtbot, user.viewer)
    assert in_the_middle(user.viewer) == pytest.approx(layer.get_color(2**40)[:3] * 255, abs=1)
    assert layer.get_value((0, 256, 256)) == 2**40 and layer.get_value((0, 9, 9)) == 1


def test_automatic_contrast_ignores_previews(user, tmp_path, gate):
    data = w.noise((9, 64, 64)) + 1000
    layer = add(user.viewer, w.write_zarr(tmp_path / "a.zarr", "a", data, chunks=(1, 64, 64)))
    settled(user.qtbot, user.viewer)
    layer.auto_contrast = True
    cache.clear()
    gate.hold("a")
    jump(user, 0)
    assert layer.contrast_limits[0] >= 1000
    gate.open()
    settled(user.qtbot, user.viewer)
    assert layer.contrast_limits == [data[0].min(), data[0].max()]


def roll(viewer, layer):
    viewer.dims.roll()


def transpose(viewer, layer):
    viewer.dims.transpose()


def thicken(viewer, layer):
    viewer.dims.thickness = [4] * viewer.dims.ndim
    if hasattr(layer, "contrast_limits"):
        layer.projection_mode = "max"


def grid(viewer, layer):
    _duplicate_layer(viewer.layers)
    viewer.canvas.grid.enabled = True


def zoom_in_on_a_corner(viewer, layer):
    viewer.scene.camera.zoom *= 6
    viewer.scene.camera.center = (9, 90)


KINDS = {
    "raw": ((20, 80, 96), "u2"),
    "labels": ((20, 80, 96), "u8"),
    "rgb": ((20, 80, 96, 3), "u1"),
    "movie": ((9, 20, 80, 96), "f4"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_final_picture_is_that_of_the_same_array_in_memory(user, tmp_path, kind):
    shape, dtype = KINDS[kind]
    data = np.random.default_rng(0).integers(0, 250, shape).astype(dtype)
    if kind == "labels":
        data += np.uint64(2**60)
    if kind == "rgb":
        path = w.write_tiff(tmp_path / "a.tif", data, photometric="rgb", tile=(16, 32))
    else:
        steps = [(1,) * (len(shape) - 2) + (step, step) for step in (1, 16)]
        coarse = data[..., ::16, ::16]
        path = w.write_pyramid(tmp_path / f"{kind}.zarr", [data, coarse], steps, (7,) * len(shape))
    viewer = user.viewer
    for change in (roll, transpose, thicken, grid, zoom_in_on_a_corner):
        pictures = []
        layer = add(viewer, path)
        _, state, layer_type = layer.as_layer_data_tuple()
        state |= {"multiscale": False, "metadata": {}}
        for in_memory in (False, True):
            if in_memory:
                layer = viewer.add_layer(napari.layers.Layer.create(data, state, layer_type))
            for _ in range(6):  # the sliders take their room over several turns of the event loop
                user.qtbot.wait(10)
            viewer.reset_view()
            change(viewer, layer)
            user.qtbot.waitUntil(lambda: all(layer.loaded for layer in viewer.layers))
            on_screen(viewer)  # this lays out the grid
            pictures.append(on_screen(viewer) if in_memory else settled(user.qtbot, viewer))
            viewer.layers.clear()
            viewer.canvas.grid.enabled = False
        assert pictures[0].any() and share_unlike(*pictures) < 0.005, change.__name__
    assert user.notifications == []


@pytest.mark.parametrize("affine", [None, [[0.8, 0.6, 5], [-0.6, 0.8, 9], [0, 0, 1]]])
def test_a_coarse_level_lies_exactly_over_level_0(user, tmp_path, affine):
    """Its shape is rounded up, its factors differ, and it begins in the middle of a voxel."""
    coarse = np.random.default_rng(0).integers(0, 255, (13, 15)).astype("u1")
    levels = [np.zeros((97, 100), "u1"), coarse]
    path = w.write_pyramid(
        tmp_path / "a.zarr", levels, [(2, 2), (16, 14)], (8, 8), [(0, 0), (-3, 0)]
    )
    viewer = user.viewer
    layer = add(viewer, path, affine=affine, **GREY)
    layer.locked_data_level = 1
    ours = settled(user.qtbot, viewer)
    layer.visible = False
    viewer.add_image(coarse, scale=(16, 14), translate=(5, 7), affine=affine, **GREY)
    user.qtbot.waitUntil(lambda: viewer.layers[1].loaded)
    assert ours.any() and share_unlike(ours, on_screen(viewer)) < 0.002


def test_a_huge_volume_without_a_pyramid(user, tmp_path, reads):
    array = w.empty_zarr(tmp_path / "a.zarr", "a", (100_000,) * 3, (64,) * 3)
    array[49_999, 49_900:50_100, 49_900:50_100] = 200
    array[5, 6, 7] = 9
    viewer = user.viewer
    layer = add(viewer, tmp_path / "a.zarr", **GREY)
    settled(user.qtbot, viewer)
    assert layer.data.shape == (100_000,) * 3 and layer.data[0][5, 6, 7] == 9
    assert in_the_middle(viewer) == [200] * 3 and layer.data_level == 0

    sign = Screen.of(viewer).sign
    for zoom in (0.05, 0.005, 1e-7):
        reads.clear()
        viewer.scene.camera.zoom = zoom
        settled(user.qtbot, viewer)
        assert sum(name.endswith("/a") for name, _ in reads) <= 1024
    user.qtbot.waitUntil(lambda: "Zoom in" in sign.label.text() and sign.build_button.isVisible())
    with pytest.raises(LimitError, match="100,000 pixels"):
        viewer.export_figure()
    _duplicate_layer(viewer.layers)
    settled(user.qtbot, viewer)
    reads.clear()
    viewer.dims.ndisplay = 3
    user.qtbot.waitUntil(lambda: layer.loaded)
    settled(user.qtbot, viewer)
    assert 0 < sum(name.endswith("/a") for name, _ in reads) <= 4096


def test_the_offer_to_build_a_pyramid(user, tmp_path, monkeypatch):
    from napari_volio.display import views

    for name in ("_NEEDED_2D", "_PART_2D"):
        monkeypatch.setattr(views, name, views._Budget(2**30, 2**20))
    path = w.write_zarr(tmp_path / "a.zarr", "a", planes([7] * 2, 4096), chunks=(1, 256, 256))
    add(user.viewer, path)
    settled(user.qtbot, user.viewer)
    user.viewer.reset_view()
    settled(user.qtbot, user.viewer)
    sign = Screen.of(user.viewer).sign
    user.qtbot.waitUntil(sign.build_button.isVisible)
    user.press(sign.build_button, sign.job, answer="Yes")
    assert sign.build_button.isHidden()
    user.viewer.layers.clear()
    layer = add(user.viewer, path)
    assert not layer.metadata["volio"].levels[-1].is_computed


def test_a_write_reaches_the_screen_by_itself(user, pyramid):
    add(user.viewer, pyramid, **GREY)
    settled(user.qtbot, user.viewer)
    array = open_ds(pyramid, mode="r+")
    array[array.roi] = 33
    wait_for_grey(user, 33)
    array[array.roi] = 44
    assert user.viewer.screenshot(flash=False)[..., 0].max() == 44


def test_a_contrast_that_is_reset_while_loading_is_that_of_the_plane(user, tmp_path, gate):
    data = w.noise((9, 64, 64)) + 1000
    layer = add(user.viewer, w.write_zarr(tmp_path / "a.zarr", "a", data, chunks=(1, 64, 64)))
    cache.clear()
    gate.hold("a")
    user.viewer.dims.set_current_step(0, 0)
    gate.open_soon()
    layer.reset_contrast_limits()
    assert layer.contrast_limits == [data[0].min(), data[0].max()]


@pytest.mark.parametrize("setting", [("contour", 1), ("show_selected_label", True)])
def test_labels_keep_their_hatching(user, tmp_path, setting):
    path = w.write_zarr(tmp_path / "a.zarr", "labels", planes([3], 64, "u8")[0], chunks=(64, 64))
    for file in (path / "labels").rglob("*0"):
        if file.is_file():
            file.write_bytes(b"nonsense")
    layer = add(user.viewer, path)
    layer.selected_label = 3
    setattr(layer, *setting)
    user.qtbot.waitUntil(lambda: layer.loaded)
    row = user.viewer.screenshot(flash=False)[200, :, :3].any(axis=-1)
    assert np.count_nonzero(np.diff(row)) >= 8


def test_the_status_bar_gets_the_value_when_it_arrives(user, pyramid, gate):
    viewer = user.viewer
    add(viewer, pyramid)
    viewer.mouse_over_canvas = True
    viewer.cursor.viewbox = (0, 0)
    viewer.cursor.position = (31, 9, 9)
    gate.hold("s0")
    jump(user, 50)
    user.qtbot.wait(100)
    gate.open()
    user.qtbot.waitUntil(lambda: f"0, {FINE + 50}" in str(viewer.status))


def test_a_movie_waits_for_its_frames(user, pyramid, gate, monkeypatch):
    add(user.viewer, pyramid, **GREY)
    settled(user.qtbot, user.viewer)
    monkeypatch.setattr(napari_private, "is_playing", lambda viewer: True)
    monkeypatch.setattr("napari_volio.gui.drawing.screen._MOVIE_PATIENCE_SECONDS", 20)
    gate.hold("s0", "s1")
    threading.Timer(0.2, gate.hold, ["s0"]).start()
    jump(user, 55)
    assert in_the_middle(user.viewer) == [COARSE + 52] * 3


def test_a_movie_asks_for_all_channels_before_it_waits(user, tmp_path, gate, monkeypatch):
    for name in ("red", "green"):
        data = planes(FINE + np.arange(32), 32)
        path = w.write_zarr(tmp_path / f"{name}.zarr", name, data, chunks=(1, 32, 32))
        add(user.viewer, path, colormap=name, blending="additive", **GREY)
    settled(user.qtbot, user.viewer)
    monkeypatch.setattr(napari_private, "is_playing", lambda viewer: True)
    monkeypatch.setattr("napari_volio.gui.drawing.screen._MOVIE_PATIENCE_SECONDS", 20)
    asked_together = set()

    def answer_late():
        asked_together.update(name for name, _ in gate.waiting)
        gate.open()

    gate.hold("red", "green")
    threading.Timer(1, answer_late).start()
    user.viewer.dims.set_current_step(0, 30)
    # With asynchronous slicing, one layer may get its slice before the other.
    user.viewer.layers[0].set_view_slice()
    assert in_the_middle(user.viewer) == [FINE + 30, FINE + 30, 0]
    assert len(asked_together) == 2


def test_replaced_data_is_left_to_napari(user, tmp_path):
    layer = add(user.viewer, w.write_zarr(tmp_path / "a.zarr", "a", planes([7] * 3, 32)), **GREY)
    settled(user.qtbot, user.viewer)
    layer.data = layer.data + 70
    wait_for_grey(user, 77)
    assert layer.get_value((1, 5, 5)) == 77


def test_no_thread_of_the_scheduler_touches_a_layer(user, pyramid):
    layer = add(user.viewer, pyramid)
    threads = []
    layer.events.set_data.connect(lambda: threads.append(threading.current_thread()))
    jump(user, 3)
    settled(user.qtbot, user.viewer)
    assert set(threads) == {threading.main_thread()}
