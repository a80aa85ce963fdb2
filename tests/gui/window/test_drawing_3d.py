"""What a real window shows in 3D."""

import numpy as np
import pytest
from watching import on_screen, settled, share_unlike
from writers import write_pyramid, write_zarr

from napari_volio import cache
from napari_volio.arrays.scheduler import scheduler
from napari_volio.display import views
from napari_volio.gui.drawing import presenter

pytestmark = pytest.mark.usefixtures("either_slicing")
SHAPE = (22, 250, 301)
SCALE = (2, 1, 1)


@pytest.fixture
def spots(monkeypatch):
    """Small cubes, each with its own value, in a volume of which only a part fits the budget."""
    monkeypatch.setattr(presenter, "_IDS_PER_STEP", 2**14)
    data = np.zeros(SHAPE, "u1")
    random = np.random.default_rng(0)
    for z, y, x in random.integers(0, SHAPE, (1500, 3)):
        data[z : z + 2, y : y + 3, x : x + 3] = random.integers(60, 255)
    data[:, 96:105, 196:205] = 0
    data[10:12, 99:102, 199:202] = 255
    return data


def open_in_3d(user, tmp_path, monkeypatch, data, name, **options):
    monkeypatch.setattr(views, "_FINER_3D", views._Budget(data.nbytes // 3, 2**30))
    levels = [data, data[::4, ::4, ::4]]
    path = write_pyramid(tmp_path / f"{name}.zarr", levels, [SCALE, (8, 4, 4)], (8, 16, 16))
    viewer = user.viewer
    viewer.window.resize(800, 500)
    (layer,) = viewer.open(str(path), plugin="napari-volio", **options)
    viewer.canvas.overlays.scale_bar.visible = False
    viewer.dims.ndisplay = 3
    user.qtbot.waitUntil(lambda: layer.loaded)
    settled(user.qtbot, viewer)
    assert layer.data_level == 1
    return layer


def zoom_in(viewer, layer):
    viewer.scene.camera.center = layer.data_to_world((10, 100, 200))
    viewer.scene.camera.zoom = 10


TURNED = [[1, 0, 0, 0], [0, 0.8, 0.6, 5], [0, -0.6, 0.8, 9], [0, 0, 0, 1]]


@pytest.mark.parametrize(
    ("angles", "perspective", "affine"),
    [((0, 0, 0), 0, None), ((20, 35, -15), 0, TURNED), ((-25, 10, 30), 40, None)],
)
def test_a_zoom_shows_what_level_0_would(
    user, tmp_path, monkeypatch, spots, angles, perspective, affine
):
    look = {"contrast_limits": (0, 255), "interpolation3d": "nearest", "affine": affine}
    layer = open_in_3d(user, tmp_path, monkeypatch, spots, "raw", **look)
    viewer = user.viewer
    zoom_in(viewer, layer)
    viewer.scene.camera.angles = angles
    viewer.scene.camera.perspective = perspective
    ours = settled(user.qtbot, viewer)
    assert layer.data_level == 0 and layer._slice.image.raw.size < spots.size // 3
    layer.visible = False
    whole = viewer.add_image(spots, scale=layer.scale, translate=layer.translate, **look)
    user.qtbot.waitUntil(lambda: whole.loaded)
    # The rays are sampled at other points, which changes the edges of the cubes a little.
    assert ours.any(axis=-1).mean() > 0.1 and share_unlike(ours, on_screen(viewer)) < 0.04


def test_the_coarse_picture_stays_until_the_fine_one_is_whole(
    user, tmp_path, monkeypatch, spots, gate
):
    layer = open_in_3d(user, tmp_path, monkeypatch, spots, "raw")
    gate.hold("s0")
    gate.on_gui_thread.clear()
    zoom_in(user.viewer, layer)
    on_screen(user.viewer)
    user.qtbot.waitUntil(lambda: bool(gate.waiting))
    assert on_screen(user.viewer).any() and layer.data_level == 1
    gate.open()
    settled(user.qtbot, user.viewer)
    assert layer.data_level == 0 and gate.on_gui_thread == []
    user.viewer.reset_view()
    on_screen(user.viewer)
    assert layer._slice.image.raw.shape == layer.data[1].shape


def test_picking_labels_and_the_bounding_box(user, tmp_path, monkeypatch, spots, gate):
    ids = spots.astype("u8") * 2**40
    layer = open_in_3d(user, tmp_path, monkeypatch, ids, "labels")
    viewer = user.viewer
    ray = {"view_direction": np.array([1.0, 0, 0]), "dims_displayed": [0, 1, 2]}
    gate.hold("s0")
    zoom_in(viewer, layer)
    on_screen(viewer)
    gate.open_soon()
    assert layer.get_value((0, 99, 201), **ray)[1] == 255 * 2**40  # though it is still loading
    pixels = settled(user.qtbot, viewer)
    assert layer.data_level == 0 and pixels[pixels.shape[0] // 2, pixels.shape[1] // 2].any()
    for y, x in [(99, 199), (101, 201), (98, 200), (100, 202), (90, 210), (3, 7), (240, 20)]:
        column = ids[:, y, x]
        expected = (0, column[column > 0][0]) if column.any() else None
        assert layer.get_value((0, y, x), **ray) == expected

    layer.opacity = 0
    layer.bounding_box.visible = True
    viewer.scene.camera.center = layer.data_to_world((10, 245, 295))
    ours = settled(user.qtbot, viewer)
    assert layer.data_level == 0
    layer.visible = False
    whole = viewer.add_labels(ids, scale=layer.scale, translate=layer.translate, opacity=0)
    whole.bounding_box.visible = True
    user.qtbot.waitUntil(lambda: whole.loaded)
    assert ours.any() and share_unlike(ours, on_screen(viewer)) < 0.001


def test_painting_waits_for_the_volume(user, tmp_path, gate):
    path = write_zarr(
        tmp_path / "a.zarr", "labels", np.zeros((20, 64, 64), "u8"), chunks=(2, 64, 64)
    )
    (layer,) = user.viewer.open(str(path), plugin="napari-volio")
    gate.hold("labels")
    user.viewer.dims.ndisplay = 3
    layer.n_edit_dimensions = 3
    gate.open_soon()
    layer.paint((10, 32, 32), 55)
    assert settled(user.qtbot, user.viewer).any() and layer.data[10, 32, 32] == 55


def test_a_pick_waits_only_for_the_chunks_on_its_ray(user, tmp_path):
    ids = np.full((16, 64, 64), 5, "u4")
    path = write_zarr(tmp_path / "a.zarr", "labels", ids, chunks=(4, 16, 16))
    (layer,) = user.viewer.open(str(path), plugin="napari-volio")
    settled(user.qtbot, user.viewer)
    scheduler().wait_until_idle()
    cache.clear()
    with pytest.MonkeyPatch.context() as patch:  # so that only the pick loads chunks
        patch.setattr(scheduler(), "request", lambda client, requests: None)
        user.viewer.dims.ndisplay = 3
        value = layer.get_value((8, 20, 20), view_direction=(1, 0, 0), dims_displayed=[0, 1, 2])
    assert value == 5 and 0 < cache.used < ids.nbytes / 8


def test_a_screenshot_straight_after_rolling_the_axes(user, tmp_path, monkeypatch, spots):
    open_in_3d(user, tmp_path, monkeypatch, spots, "raw", contrast_limits=(0, 255))
    user.viewer.dims.order = (2, 0, 1)
    at_once = user.viewer.screenshot(flash=False)
    user.qtbot.wait(200)
    assert at_once[..., :3].any()
    assert share_unlike(at_once, user.viewer.screenshot(flash=False)) < 0.001


def test_a_damaged_chunk_is_a_cage(user, tmp_path):
    path = write_zarr(tmp_path / "a.zarr", "a", np.ones((64, 64, 64), "u1"), chunks=(64, 64, 64))
    for file in (path / "a").rglob("*0"):
        if file.is_file():
            file.write_bytes(b"nonsense")
    user.viewer.open(str(path), plugin="napari-volio")
    user.viewer.dims.ndisplay = 3
    assert 0.01 < user.viewer.screenshot(flash=False)[..., :3].any(axis=-1).mean() < 0.3
