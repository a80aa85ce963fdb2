"""A drop looks right at once."""

import itertools
import threading
import time

import napari
import numpy as np
import pytest
import serving
import writers as w
from napari.utils.notifications import notification_manager
from typer.testing import CliRunner

from napari_volio import export_roi, open_ds
from napari_volio.cli import app
from napari_volio.display.contrast import estimate_contrasts
from napari_volio.export.regions.region import Region
from napari_volio.gui.layers.volumes import volume_of

SHAPE = (3, 40, 40)
NM = {"resolution": [40, 4, 4], "units": ["nm"] * 3}
LEFT, RIGHT = np.s_[..., :20], np.s_[..., 20:]
TOP, BOTTOM = np.s_[..., :20, :], np.s_[..., 20:, :]


@pytest.fixture
def viewer(qtbot):
    viewer = napari.Viewer()
    yield viewer
    viewer.close()


def drop(viewer, *paths):
    return viewer.open(list(map(str, paths)), plugin="napari-volio")


def filled(part, value, dtype="u1", background=0):
    data = np.full(SHAPE, background, dtype)
    data[part] = value
    return data


def quarters(viewer):
    """The colours on screen at the top left, top right, bottom left and bottom right."""
    colors = []
    for voxel in itertools.product([1], (10, 30), (10, 30)):
        viewer.scene.camera.center = viewer.layers[0].data_to_world(voxel)
        pixels = viewer.screenshot(flash=False)
        colors.append(pixels[pixels.shape[0] // 2, pixels.shape[1] // 2, :3])
    return np.array(colors, int)


def names(viewer):
    return [layer.name for layer in viewer.layers]


@pytest.mark.parametrize("drops", [[""], ["raw", "affs"], ["affs", "raw"]], ids=str)
def test_affinities_lie_over_raw_data_that_shows_through(viewer, tmp_path, drops):
    path = w.write_zarr(tmp_path / "a.zarr", "raw", filled(TOP, 200), NM)
    w.write_zarr(path, "affs", np.stack([filled(LEFT, 1, "f4")] * 3), NM)
    drop(viewer, *(path / name for name in drops))
    assert names(viewer) == ["raw", "affs c0", "affs c1", "affs c2"]
    both, only_raw, only_affinities, neither = quarters(viewer)
    assert (both > only_affinities + 60).any() and (both > only_raw + 60).all()
    assert (only_raw > 100).all() and not neither.any()


def test_the_first_of_many_affinities_are_shown(viewer, tmp_path):
    path = w.write_zarr(tmp_path / "a.zarr", "raw", filled(TOP, 200), NM)
    drop(viewer, w.write_zarr(path, "affs", np.stack([filled(LEFT, 1, "f4")] * 7), NM))
    shown = [layer.colormap.name for layer in viewer.layers if layer.visible]
    assert shown == ["gray", "red", "green", "blue"]


@pytest.mark.parametrize(
    ("name", "dtype", "raw_name", "raw_dtype"),
    [("a_output", "f4", "b", "u1"), ("pred", "u1", "z", "f4"), ("a", "f4", "volumes/raw", "f4")],
)
def test_an_overlay_is_known_by_its_name_or_type(
    viewer, tmp_path, name, dtype, raw_name, raw_dtype
):
    path = w.write_zarr(tmp_path / "a.zarr", name, filled(LEFT, 1, dtype))
    drop(viewer, w.write_zarr(path, raw_name, filled(TOP, 200, raw_dtype)))
    assert names(viewer)[1] == name
    both, only_raw, only_overlay, _ = quarters(viewer)
    np.testing.assert_allclose([only_raw, only_overlay], [[128] * 3, [0, 128, 0]], atol=2)
    np.testing.assert_allclose(both, only_raw + only_overlay, atol=2)


def test_only_the_first_raw_image_goes_under_earlier_layers(viewer, tmp_path):
    for name in ("pred", "labels", "raw", "raw2"):
        (layer,) = drop(viewer, w.write_zarr(tmp_path / f"{name}.zarr", "", filled(LEFT, 1)))
        assert layer.name == name and viewer.layers.selection.active is layer
        if name == "pred":  # alone, it is shown like any image
            assert quarters(viewer)[0].tolist() == [255] * 3
    assert names(viewer) == ["raw", "pred", "labels", "raw2"]
    assert (viewer.layers["pred"].colormap.name, viewer.layers["pred"].opacity) == ("green", 0.5)


@pytest.mark.parametrize("background", [2**64 - 1, 0])
def test_clefts_have_a_clear_background_and_keep_their_ids(viewer, tmp_path, background):
    ids = filled(np.s_[:, :15, :15], 4711, "u8", background)
    path = w.write_h5(tmp_path / "a.hdf", "volumes/labels/clefts", ids, NM)
    _, clefts = drop(viewer, w.write_h5(path, "volumes/raw", filled(RIGHT, 200), NM))
    cleft, *others = quarters(viewer)
    assert np.ptp(cleft) > 20 and np.array_equal(others, [[255] * 3, [0] * 3, [255] * 3])

    exported = export_roi(volume_of(clefts), None, tmp_path / "b.zarr", "clefts")
    assert np.array_equal(np.asarray(clefts.data), ids)
    assert np.array_equal(exported[0].to_ndarray(), ids)
    viewer.layers.remove(clefts)
    (again,) = drop(viewer, tmp_path / "b.zarr")
    assert np.array_equal(quarters(viewer), [cleft, *others])
    again.new_colormap()
    assert np.array_equal(quarters(viewer)[1:], others)


@pytest.mark.parametrize("by", ["layer", "command"])
@pytest.mark.parametrize("drops", [[""], ["c0", "c1"], ["c1", "c0"]], ids=str)
def test_exported_channels_are_blended_as_their_source(viewer, tmp_path, by, drops):
    data = np.stack([filled(LEFT, 900, "u2"), filled(TOP, 70, "u2")])
    source, out = w.write_zarr(tmp_path / "a.zarr", "embryo", data, NM), tmp_path / "b.zarr"
    for index, layer in enumerate(drop(viewer, source)):
        if by == "layer":
            export_roi(volume_of(layer), None, out, f"c{index}")
        else:
            arguments = [f"{source}/embryo", f"{out}/c{index}", "--channel", str(index)]
            result = CliRunner().invoke(app, ["export", *arguments])
            assert result.exit_code == 0, result.output
    before = quarters(viewer)
    assert before.tolist() == [[255, 255, 255], [255, 0, 255], [0, 255, 0], [0, 0, 0]]
    viewer.layers.clear()
    drop(viewer, *(out / name for name in drops))
    assert np.array_equal(quarters(viewer), before)


def test_the_contrast_slider_is_near_the_data_and_reaches_its_extremes(viewer, tmp_path):
    data = w.noise((8, 64, 64))
    (dim,) = drop(viewer, w.write_zarr(tmp_path / "a.zarr", "a", data))
    assert dim.contrast_limits == [1, 119] and dim.contrast_limits_range == [0, 237]
    data = data.astype("i2")
    data[4, 30, 30:32] = -400, 900
    (spiky,) = drop(viewer, w.write_zarr(tmp_path / "b.zarr", "b", data, chunks=data.shape))
    assert spiky.contrast_limits == [1, 119] and spiky.contrast_limits_range == [-400, 900]


def test_the_scale_bar_comes_with_units_and_stays_off_once_turned_off(viewer, tmp_path):
    scale_bar = viewer.canvas.overlays.scale_bar
    drop(viewer, w.write_zarr(tmp_path / "pixels.zarr", "a", filled(TOP, 1)))
    assert not scale_bar.visible
    viewer.layers.clear()
    drop(viewer, w.write_zarr(tmp_path / "nm.zarr", "a", filled(TOP, 1), NM))
    assert scale_bar.visible
    with_bar = viewer.screenshot(flash=False)
    scale_bar.visible = False
    drop(viewer, tmp_path / "nm.zarr")
    assert not scale_bar.visible and (viewer.screenshot(flash=False) != with_bar).any()


def write_series(folder):
    """The same 12 frames, of which each holds its number, as KLB and as OME-TIFF."""
    frames = np.arange(12, dtype="u2").reshape(-1, 1, 1, 1) * np.ones(SHAPE, "u2")
    (folder / "klb").mkdir()
    for t, frame in enumerate(frames):
        w.write_klb(folder / "klb" / f"TM{t:03}.klb", frame, size=(1, 1, 2, 0.5, 0.5))
    sizes = {"PhysicalSizeZ": 2, "PhysicalSizeY": 0.5, "PhysicalSizeX": 0.5}
    metadata = {"axes": "TZYX", "TimeIncrement": 90, **sizes}
    w.write_tiff(folder / "a.ome.tif", frames, metadata=metadata)


@pytest.mark.parametrize("order", [("a.ome.tif", "klb"), ("klb", "a.ome.tif")], ids=str)
def test_a_series_without_a_time_step_keeps_pace_with_one_that_has(viewer, tmp_path, order):
    write_series(tmp_path)
    notification_manager.records.clear()
    layers = drop(viewer, *(tmp_path / name for name in order))
    (notification,) = notification_manager.records
    assert "takes the 90 s" in notification.message
    assert viewer.dims.nsteps == (12, *SHAPE) and str(viewer.layers.units[0]) == "second"
    viewer.dims.set_current_step(0, 7)
    for layer in layers:
        assert layer.get_value(viewer.dims.point, world=True) == 7
        cut = Region("a", {"t": (135, 405)}, "micrometer").cut(volume_of(layer))
        assert cut.to_ndarray()[:, 0, 0, 0].tolist() == [2, 3, 4]


def test_points_and_the_slider_stay_on_their_frame(viewer, tmp_path):
    write_series(tmp_path)
    (klb,) = drop(viewer, tmp_path / "klb")
    points = viewer.add_points([[7, 1, 2, 3]], scale=klb.scale, units=klb.units)
    viewer.dims.set_current_step(0, 7)
    drop(viewer, tmp_path / "a.ome.tif")
    assert viewer.dims.current_step[0] == 7 and viewer.dims.nsteps[0] == 12
    assert points.data_to_world(points.data[0]) == klb.data_to_world((7, 1, 2, 3))


def test_a_movie_beside_a_stack_adds_no_steps_to_z(viewer, tmp_path):
    drop(viewer, w.write_zarr(tmp_path / "stack.zarr", "a", filled(TOP, 1), NM))
    movie = w.write_ome_zarr(tmp_path / "b.zarr", [filled(TOP, 1)], [1, 4, 4], None, "nm", "tyx")
    drop(viewer, movie)
    assert viewer.dims.nsteps[:2] == (3, 3)


@pytest.fixture
def round_trips(server, monkeypatch):
    """Slows the server down, and lists the requests for chunks that it had waiting together."""
    trips, waiting, lock, answer = [], [], threading.Lock(), serving.Handler.do_GET

    def answer_late(handler):
        if handler.path[-1].isdigit():
            with lock:
                if not waiting:
                    trips.append([])
                waiting.append(handler)
                trips[-1].append(handler.path)
            time.sleep(0.5)
            with lock:
                waiting.remove(handler)
        answer(handler)

    monkeypatch.setattr(serving.Handler, "do_GET", answer_late)
    return trips


def test_the_contrast_of_three_remote_images_takes_one_round_trip(tmp_path, server, round_trips):
    for name in "abc":
        path = w.write_zarr(tmp_path / "a.zarr", name, w.noise((9, 30, 30), seed=ord(name)))
    remote = estimate_contrasts([open_ds(f"{server.url}/a.zarr", name).source for name in "abc"])
    assert remote == estimate_contrasts([open_ds(path, name).source for name in "abc"])
    assert list(map(len, round_trips)) == [12]


def test_the_contrast_of_an_empty_remote_image_takes_a_few(tmp_path, server, round_trips):
    w.empty_zarr(tmp_path / "a.zarr", "a", (200, 512, 512), (4, 64, 64))
    (contrast,) = estimate_contrasts([open_ds(f"{server.url}/a.zarr", "a").source])
    assert contrast.limits == (0, 255) and len(round_trips) <= 3
