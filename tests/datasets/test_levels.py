"""Every level of a volume tells the truth about level 0."""

import os
import shutil
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
import writers as w
import zarr
from typer.testing import CliRunner

import napari_volio as volio
from napari_volio import Array, Roi, export_roi, open_ds, open_multiscale
from napari_volio.cli import app

IDS = w.noise((3, 5, 140), "u4").repeat(2, 0).repeat(8, 1).repeat(8, 2)
WHOLE = Roi((0, 0, 0), IDS.shape)
REGION = Roi((1, 3, 401), (4, 20, 300))


def in_memory(data):
    return Array(data, Roi([0] * data.ndim, data.shape), [1] * data.ndim)


def shown(drop, path):
    (layer,) = drop(path)
    return layer.data if layer.multiscale else [layer.data]


def assert_follows(levels, data, tmp_path, name):
    """As in a fresh export of `data`."""
    fresh = export_roi(in_memory(data), None, tmp_path / "fresh.zarr", name, overwrite=True)
    assert len(fresh) > 2
    for ours, theirs in zip(levels, fresh, strict=True):
        np.testing.assert_array_equal(np.asarray(ours), theirs.to_ndarray())


@pytest.mark.parametrize("container", ["a.zarr", "a.n5", "a.h5"])
@pytest.mark.parametrize(("name", "dtype"), [("labels", "u4"), ("raw", "u1"), ("raw", "f4")])
def test_a_write_through_a_pyramids_name_reaches_every_level(tmp_path, container, name, dtype):
    data, path = IDS.astype(dtype), tmp_path / container
    volume = export_roi(in_memory(data), None, path, name, chunks=(2, 16, 64))
    open_ds(path, name, "r+")[REGION] = data[REGION.to_slices()] = 9
    assert_follows(volume, data, tmp_path, name)
    coarser = volume[1].to_ndarray()
    open_ds(path, f"{name}/s0", "r+")[WHOLE] = 1
    np.testing.assert_array_equal(volume[1].to_ndarray(), coarser)


@pytest.mark.parametrize(
    ("write", "name"), [(w.write_zarr, "a.zarr"), (w.write_h5, "a.h5"), (w.write_n5, "a.n5")]
)
def test_a_built_pyramid_follows_writes_write_backs_and_undos(tmp_path, drop, write, name):
    path, data = (
        write(tmp_path / name, "labels", IDS),
        IDS.copy(),
    )
    volio.write_back(volio.check_out(open_ds(path), REGION), np.full(REGION.shape, 999))
    volio.build_pyramid(open_ds(path))
    open_layer = shown(drop, path)
    assert 999 in np.asarray(open_layer[-1])
    volio.undo_write_back(open_ds(path))
    assert_follows(shown(drop, path), data, tmp_path, "labels")
    open_ds(path, mode="r+")[REGION] = data[REGION.to_slices()] = 7
    for levels in (open_layer, shown(drop, path)):
        assert_follows(levels, data, tmp_path, "labels")


def test_a_write_does_not_make_an_outdated_pyramid_count_again(tmp_path, drop):
    path = w.write_zarr(tmp_path / "a.zarr", "labels", IDS, chunks=IDS.shape)
    volio.build_pyramid(open_ds(path))
    zarr.open_array(path / "labels", mode="r+")[...] = 5
    open_ds(path, mode="r+")[REGION] = 7
    assert len(shown(drop, path)) == 1


def test_an_undo_restores_levels_that_were_made_in_another_way(tmp_path):
    levels = [w.noise((2, 16, 16), "u4"), w.noise((2, 8, 8), "u4", seed=1)]
    volume = open_multiscale(w.write_ome_zarr(tmp_path / "a.zarr", levels, [1, 1, 1]))
    volio.write_back(volio.check_out(volume, volume.roi), 0 * levels[0] + 999)
    assert (volume[1].to_ndarray() == 999).all()
    volio.undo_write_back(volume)
    np.testing.assert_array_equal(volume[1].to_ndarray(), levels[1])


def test_computed_levels_hear_of_a_write_to_any_file_of_a_sequence(tmp_path, drop):
    for index in range(4):
        w.write_tiff(tmp_path / f"stack/z{index}.tif", np.ones((8, 4200), "u1"))
    coarsest = shown(drop, tmp_path / "stack")[-1]
    assert np.asarray(coarsest)[:, 0, 0].tolist() == [1, 1, 1, 1]
    open_ds(tmp_path / "stack", mode="r+")[Roi((2, 0, 0), (1, 8, 4200))] = 9
    assert np.asarray(coarsest)[:, 0, 0].tolist() == [1, 1, 9, 1]


@pytest.mark.parametrize("dtype", ["u8", "i8"])
def test_means_of_64_bit_integers_are_exact(tmp_path, dtype):
    limits = np.iinfo(dtype)
    data = np.random.default_rng(0).integers(limits.min, limits.max, (3, 601), dtype, True)
    data[:, :2], data[:, 2:4] = limits.max, limits.min
    level = export_roi(in_memory(data), None, tmp_path / "a.zarr", "a", labels=False)[1]
    for (y, x), mean in np.ndenumerate(level.to_ndarray()):
        window = data[2 * y : 2 * y + 2, 2 * x : 2 * x + 2].ravel().tolist()
        assert abs(Fraction(sum(window), len(window)) - int(mean)) <= Fraction(1, 2)


def test_means_skip_nan(tmp_path):
    data = np.random.default_rng(0).random((64, 2200), "f4")
    data[data < 0.05], data[:2, :2] = np.nan, np.nan
    volume = export_roi(in_memory(data), None, tmp_path / "a.zarr", "a")
    windows = np.ma.masked_invalid(data).reshape(32, 2, -1, 2)
    expected = windows.mean(axis=(1, 3)).filled(np.nan)
    np.testing.assert_allclose(volume[1].to_ndarray(), expected, rtol=1e-6)
    assert np.isnan(expected[0, 0]) and not np.isnan(volume[2].to_ndarray()).any()


TWO_IDS = np.tile(np.array([10, 200], "u2"), (2, 16, 550))


@pytest.mark.parametrize("levels_from", ["pyramid", "export"])
def test_labels_are_never_cut_from_a_level_of_means(tmp_path, levels_from):
    def run(*words):
        assert CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).exit_code == 0

    path = w.write_zarr(tmp_path / "a.zarr", "a", TWO_IDS)
    if levels_from == "pyramid":
        run("pyramid", path)
    else:
        run("export", path, path := tmp_path / "image.zarr")
    run("export", path, tmp_path / "out.zarr", "--labels", "--level", 2)
    cut = open_ds(tmp_path / "out.zarr")
    assert cut.voxel_size[-1] == 4 and set(np.unique(cut)) <= {10, 200}


def test_an_array_in_memory_that_is_exported_as_labels(tmp_path):
    volume = export_roi(in_memory(TWO_IDS), None, tmp_path / "a.zarr", "labels")
    assert set(np.unique(volume[1])) <= {10, 200}


def test_a_write_back_writes_each_shard_once(tmp_path, monkeypatch):
    options = {"version": 3, "chunks": (4, 4, 4), "shards": (24, 24, 24)}
    data = w.noise((24, 24, 24), "u4")
    array = open_ds(w.write_zarr(tmp_path / "a.zarr", "ids", data, **options))
    checkout, replaced, replace = volio.check_out(array, array.roi), [], os.replace
    monkeypatch.setattr(os, "replace", lambda a, b: replaced.append(b.name) or replace(a, b))
    volio.write_back(checkout, data + 1)
    assert replaced.count("0") == 1
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "a.zarr/ids", mode="r")[:], data + 1)


def peak_memory(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_write_backs_memory_follows_the_chunks_that_change(tmp_path):
    for level in range(2):
        w.empty_zarr(tmp_path / "a.zarr", f"ids/s{level}", [256 >> level] * 3, [32] * 3, "u8")
    volume = open_multiscale(tmp_path / "a.zarr")
    checkout = volio.check_out(volume, volume.roi)
    checkout.voxels[0, 0, 0] = checkout.voxels[-1, -1, -1] = 5
    assert peak_memory(lambda: volio.write_back(checkout)) < checkout.voxels.nbytes / 3
    assert volume[0][255, 255, 255] == 5


def test_far_apart_points_cost_only_their_chunks(tmp_path):
    w.empty_zarr(tmp_path / "a.zarr", "a", [10_000] * 3, [64] * 3)[-1, -1, -1] = 3
    view, ends = open_ds(tmp_path / "a.zarr").to_dask(), np.array([0, 9_999])

    def read_and_paint():
        assert view[ends, ends, ends].tolist() == [0, 3]
        view[ends, ends, ends] = [7, 8]
        assert view[ends, ends, ends].tolist() == [7, 8]

    assert peak_memory(read_and_paint) < 2**25


@pytest.mark.parametrize("container", ["a.zarr", "a.n5", "a.h5"])
def test_a_handle_from_before_its_pyramid_got_more_levels(tmp_path, container):
    data, path = IDS.copy(), tmp_path / container
    export_roi(in_memory(data), None, path, "labels", pyramid=False, chunks=(2, 16, 64))
    old = open_ds(path, "labels", "r+")
    volume = export_roi(in_memory(data), None, path, "labels", overwrite=True, chunks=(2, 16, 64))
    old[REGION] = data[REGION.to_slices()] = 9
    assert_follows(volume, data, tmp_path, "labels")


@pytest.mark.parametrize("event", ["source made anew", "pyramid deleted"])
def test_an_open_layer_outlives_its_built_pyramid(tmp_path, drop, event):
    path, data = w.write_zarr(tmp_path / "a.zarr", "labels", IDS), IDS
    volio.build_pyramid(open_ds(path))
    levels = shown(drop, path)
    if event == "pyramid deleted":
        shutil.rmtree(tmp_path / "a.zarr.volio-pyramid.zarr")
    else:
        data = IDS + 1
        shutil.rmtree(path)
        w.write_zarr(path, "labels", data)
    volio.cache.clear()
    assert_follows(levels, data, tmp_path, "labels")


def test_a_built_pyramid_that_has_lost_a_chunk_is_not_used(tmp_path, drop):
    path = w.write_zarr(tmp_path / "a.zarr", "labels", IDS)
    volio.build_pyramid(open_ds(path))
    assert len(shown(drop, path)) > 1
    files = (tmp_path / "a.zarr.volio-pyramid.zarr").rglob("0")
    next(file for file in files if file.is_file()).unlink()
    assert len(shown(drop, path)) == 1


def test_replacing_one_level_of_a_pyramid_is_pointed_out(tmp_path):
    export_roi(in_memory(IDS), None, tmp_path / "a.zarr", "labels")
    with pytest.warns(volio.VolioWarning, match="other levels"):
        volio.prepare_ds(tmp_path / "a.zarr", "labels/s0", WHOLE, (1, 1, 1), "u8", delete=True)


def test_the_mean_of_the_largest_floats(tmp_path):
    largest = np.finfo("f8").max
    volume = export_roi(in_memory(np.full((2, 600), largest)), None, tmp_path / "a.zarr", "raw")
    assert (volume[1].to_ndarray() == largest).all()
