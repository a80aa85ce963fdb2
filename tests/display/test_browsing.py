"""What browsing costs, counted in chunks."""

import gc
import tracemalloc

import h5py
import numpy as np
import psutil
import pytest
import writers as w
import zarr

import napari_volio as volio
from napari_volio import Roi, cache, export_roi, open_ds
from napari_volio.arrays.scheduler import scheduler
from napari_volio.display.ahead import PLANES_AHEAD
from napari_volio.gui.layers.volumes import volume_of


def settle(reads):
    scheduler().wait_until_idle()
    reads.clear()


def test_the_cost_of_a_tile_does_not_grow_with_the_volume(tmp_path, model, drop, reads):
    costs = []
    for side in (640, 640, 6400, 64_000):
        path = tmp_path / f"{len(costs)}.zarr"
        for level in range(int(np.log2(side / 320)) + 1):
            w.empty_zarr(path, f"s{level}", (side >> level,) * 3, (64,) * 3)
        settle(reads)
        tracemalloc.start()
        (layer,) = drop(path)
        np.asarray(layer.data[0][side // 2, 128:640, 128:640])
        costs.append((len(reads), tracemalloc.get_traced_memory()[1]))
        tracemalloc.stop()
        model.layers.clear()
    _, (count, memory), *larger = costs
    assert all(n <= 2 * count and peak < memory + 20e6 for n, peak in larger), costs


def test_a_slider_step_reads_its_plane_and_a_little_ahead(tmp_path, model, drop, reads):
    data = w.noise((2, 60, 32, 32))
    drop(
        w.write_zarr(
            tmp_path / "a.zarr", "a", data, {"resolution": [1, 1, 1]}, chunks=(1, 1, 32, 32)
        )
    )
    model.dims.set_current_step(0, 5)
    settle(reads)
    model.dims.set_current_step(0, 6)
    scheduler().wait_until_idle()
    assert sorted(index[:2] for _, index in reads) == [
        (c, z) for c in (0, 1) for z in range(6, 7 + PLANES_AHEAD)
    ]


def test_steps_within_a_chunk_read_nothing_and_the_next_is_ready(tmp_path, model, drop, reads):
    drop(w.write_zarr(tmp_path / "a.zarr", "a", w.noise((160, 32, 32)), chunks=(16, 16, 16)))
    model.dims.set_current_step(0, 1)
    model.dims.set_current_step(0, 2)
    settle(reads)
    for z in range(3, 17):
        model.dims.set_current_step(0, z)
    scheduler().wait_until_idle()
    assert {index[0] for _, index in reads} <= {2}


def test_contrast_in_a_mostly_empty_volume(tmp_path, drop, reads):
    array = w.empty_zarr(tmp_path / "a.zarr", "a", (200, 512, 512), (4, 64, 64), "u2")
    array[170:172, 400:440, 20:60] = 1000 + w.noise((2, 40, 40))
    (layer,) = drop(tmp_path / "a.zarr", visible=False)
    assert 1100 < layer.contrast_limits[1] < 1120 and len(reads) <= 30


def test_contrast_of_tiny_floats_with_nans(tmp_path, drop):
    data = np.random.default_rng(0).uniform(-1e-4, 1e-4, (20, 64, 64)).astype("f4")
    data[0], data[:, ::3] = np.nan, np.nan
    (layer,) = drop(w.write_zarr(tmp_path / "a.zarr", "a", data))
    assert layer.contrast_limits == pytest.approx([-1e-4, 1e-4], rel=0.05)


def test_a_brush_stroke_shows_is_exported_and_spares_the_source(tmp_path, model, drop):
    path = w.write_zarr(tmp_path / "a.zarr", "labels", np.ones((5, 40, 40), "u4"))
    before = w.snapshot(tmp_path)
    (layer,) = drop(path)
    layer.brush_size = 5
    layer.paint((2, 20, 20), 9)
    model.dims.set_current_step(0, 1)
    model.dims.set_current_step(0, 2)
    assert layer.get_value((2, 20, 20)) == 9 and w.snapshot(tmp_path) == before
    assert export_roi(volume_of(layer), None, tmp_path / "b.zarr", "a")[0][2, 20, 21] == 9
    layer.fill((2, 20, 20), 4)
    layer.undo()
    assert layer.data[2, 20, 20] == 9
    layer.undo()
    assert (np.asarray(layer.data) == 1).all()


def test_a_stroke_does_not_hide_a_later_write_beside_it(tmp_path, drop):
    path = w.write_zarr(tmp_path / "a.zarr", "labels", np.ones((4, 40, 40), "u4"))
    (layer,) = drop(path)
    layer.brush_size = 1
    layer.paint((2, 5, 5), 7)
    layer.paint((2, 30, 30), 8)
    layer.undo()
    open_ds(path, "labels", mode="r+")[Roi((0, 0, 0), (4, 40, 40))] = 4
    expected = np.full((4, 40, 40), 4)
    expected[2, 5, 5] = 7
    np.testing.assert_array_equal(layer.data, expected)
    export_roi(volume_of(layer), None, tmp_path / "b.zarr", "a")
    np.testing.assert_array_equal(zarr.open(tmp_path / "b.zarr")["a/s0"][:], expected)


@pytest.mark.parametrize(("x", "column"), [(0.9, 0), (1.1, 1), (2.4, 1), (2.6, 2), (3.9, 2)])
def test_the_value_of_a_level_whose_edges_cut_through_level_0(tmp_path, drop, x, column):
    coarse = np.broadcast_to(np.arange(8, dtype="u1"), (8, 8))
    levels = [np.zeros((12, 12), "u1"), coarse]
    (layer,) = drop(w.write_pyramid(tmp_path / "a.zarr", levels, [(2, 2), (3, 3)], (4, 4)))
    layer.locked_data_level = 1
    assert layer.get_value((5, x)) == (1, column)


def test_memory_and_open_files_level_off(tmp_path, model, drop):
    data = w.noise((16, 128, 128))
    paths = [
        w.write_zarr(tmp_path / "a.zarr", "a", data),
        w.write_h5(tmp_path / "a.h5", "a", data, chunks=True),
    ]
    paths += [
        w.write_tiff(tmp_path / "a.tif", data, compression="zlib"),
        w.write_klb(tmp_path / "a.klb", data, (8, 64, 64)),
    ]
    used = []
    for turn in range(20):
        drop(paths[turn % 4])
        for z in range(0, 16, 2):
            model.dims.set_current_step(0, z)
        model.layers.clear()
        scheduler().wait_until_idle()
        if turn in (3, 19):
            gc.collect()
            used.append((cache.used, len(psutil.Process().open_files())))
    assert used[1][0] <= max(used[0][0], 2 * data.nbytes) and used[1][1] <= used[0][1]


def test_the_cache_keeps_to_its_budget(tmp_path):
    cache.budget = 50_000
    data = w.noise((16, 128, 128))
    view = open_ds(w.write_zarr(tmp_path / "a.zarr", "a", data, chunks=(4, 32, 32))).to_dask()
    np.testing.assert_array_equal(view, data)
    assert 0 < cache.used <= 50_000


@pytest.mark.parametrize("name", ["a.zarr", "a.n5", "a.h5", "a.ome.tif"])
@pytest.mark.parametrize("shift", [0, 2])
def test_exporting_over_what_is_on_screen(tmp_path, model, drop, name, shift):
    for value in (1, 2):
        array = volio.Array(
            np.full((8, 16, 16), value, "u1"), Roi((shift * value, 0, 0), (8, 16, 16)), (1, 1, 1)
        )
        export_roi(array, None, tmp_path / name, "a", overwrite=True, chunks=(1, 16, 16))
        (layer,) = drop(tmp_path / name)
        model.dims.set_current_step(0, 3 * value)
        assert (np.asarray(layer.data[5]) == value).all()


def test_computed_levels_are_for_display_and_hear_of_writes(tmp_path, model, drop):
    data = w.noise((3, 6, 4200), "u1")
    path = w.write_zarr(tmp_path / "a.zarr", "a", data)
    (layer,) = drop(path)
    assert [level.shape for level in layer.data] == [(3, 6, 4200), (3, 3, 2100), (3, 2, 1050)]
    np.testing.assert_allclose(
        layer.data[1][1], data[1].reshape(3, 2, -1, 2).mean(axis=(1, 3)), atol=0.5
    )
    model.dims.ndisplay = 3
    np.testing.assert_array_equal(volume_of(layer)[0].to_ndarray(), data)
    source = open_ds(path, mode="r+")
    source[source.roi] = 200
    assert (np.asarray(layer.data[2]) == 200).all()


def test_a_level_that_covers_another_region_is_fitted(tmp_path, drop):
    data = w.noise((16, 16))
    w.write_zarr(tmp_path / "a.zarr", "s0", data, {"resolution": [1, 1], "offset": [8, 8]})
    w.write_zarr(
        tmp_path / "a.zarr", "s1", data[:10, :10], {"resolution": [2, 2], "offset": [4, 10]}
    )
    coarse = np.asarray(drop(tmp_path / "a.zarr")[0].data[1])
    np.testing.assert_array_equal(coarse, np.pad(data[2:10, :7], [(0, 0), (1, 0)]))


@pytest.mark.parametrize("where", ["beside", "cache"])
@pytest.mark.parametrize("name", ["a.zarr", "a.h5"])
def test_a_built_pyramid_is_found_until_the_source_changes(tmp_path, drop, name, where):
    write = w.write_zarr if name == "a.zarr" else w.write_h5
    path = write(tmp_path / name, "raw", w.noise((4, 40, 1100)), {"resolution": [9, 1, 1]})
    before = w.snapshot(tmp_path)
    built = volio.build_pyramid(open_ds(path), where)
    assert built.is_relative_to(tmp_path) == (where == "beside")
    assert before.items() <= w.snapshot(tmp_path).items()
    assert [level.shape[-1] for level in drop(path)[0].data] == [1100, 550, 275]
    if name == "a.zarr":
        zarr.open_array(path / "raw", mode="r+")[0, 0, 0] = 500
    else:
        with h5py.File(path, "r+") as file:
            file["raw"][0, 0, 0] = 500
    assert not drop(path)[0].multiscale


@pytest.mark.parametrize("axes", [["z", "y", "x"], ["t", "y", "x"], ["c^", "y", "x"]])
def test_whatever_the_third_axis_means_the_3d_view_is_bounded(tmp_path, drop, axes):
    w.empty_zarr(
        tmp_path / "a.zarr", "a", (5000, 1024, 1024), (1, 1024, 1024), attrs={"axis_names": axes}
    )
    coarsest = drop(tmp_path / "a.zarr")[0].data[-1]
    assert max(coarsest.shape) <= 2048 and coarsest.nbytes <= 2**30
