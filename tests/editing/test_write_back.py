import os

import numpy as np
import pytest
import writers as w
from killing import run_killed

import napari_volio as volio
from napari_volio import Roi, check_out, open_multiscale, undo_write_back, write_back
from napari_volio.datasets.built_levels import with_built_levels

IDS = w.noise((3, 5, 140), "u4").repeat(2, 0).repeat(8, 1).repeat(8, 2)
REGION = Roi((42, 12, 400), (12, 20, 300))
EDIT = """
region = volio.Roi((42, 12, 400), (12, 20, 300))
checkout = volio.check_out(volio.open_multiscale(sys.argv[1]), region)
checkout.voxels[...] = 999
volio.write_back(checkout)
"""


def stored(path, **options):
    array = volio.Array(IDS, Roi((38, 5, -3), (24, 40, 1120)), (4, 1, 1))
    return volio.export_roi(array, None, path, "cells", chunks=(2, 16, 64), **options)


def levels(volume):
    return [level.to_ndarray() for level in volume]


def assert_same(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    ("name", "options"), [("a.zarr", {}), ("a.zarr", {"shards": 128}), ("a.n5", {}), ("a.h5", {})]
)
def test_all_levels_are_updated_and_undone(tmp_path, name, options):
    volume = stored(tmp_path / name, **options)
    before, files = levels(volume), w.snapshot(tmp_path)
    checkout = check_out(volume, REGION)
    checkout.voxels[1:, 3:, 10:] = 999
    assert w.snapshot(tmp_path) == files
    assert write_back(checkout) == 2 * 17 * 290
    expected = IDS.copy()
    expected[2:4, 10:27, 413:703] = 999
    fresh = volio.export_roi(
        volio.Array(expected, volume.roi, (4, 1, 1)), None, tmp_path / "b.zarr", "a"
    )
    assert_same(levels(open_multiscale(tmp_path / name)), levels(fresh))
    assert undo_write_back(volume) == 2 * 17 * 290
    assert_same(levels(volume), before)
    with pytest.raises(volio.DatasetNotFoundError):
        undo_write_back(volume)


def test_a_changed_source_is_refused_but_a_neighbours_edit_is_kept(tmp_path):
    volume = stored(tmp_path / "a.zarr")
    mine, overlapping = check_out(volume, REGION), check_out(volume, REGION.shift((0, 5, 0)))
    beside = check_out(volume, Roi((42, 12, 390), (4, 4, 10)))
    for value, checkout in enumerate((mine, overlapping, beside), 500):
        checkout.voxels[...] = value
    write_back(beside)
    write_back(mine)
    with pytest.raises(volio.ConflictError, match="nothing was written"):
        write_back(overlapping)
    assert (volume[0][42, 12, 399], volume[0][42, 20, 400]) == (502, 500)
    volio.open_ds(tmp_path / "a.zarr", mode="r+")[Roi((42, 12, 400), (4, 1, 1))] = 1
    with pytest.raises(volio.ConflictError, match="nothing was undone"):
        undo_write_back(volume)


@pytest.mark.parametrize(
    ("name", "point"),
    [
        ("a.zarr", ("napari_volio.editing.write_back", "write_levels", 1)),
        ("a.zarr", ("os", "replace", 6)),
        ("a.zarr", ("napari_volio.editing.journal", "Journal.finish", 1)),
        ("a.h5", ("napari_volio.storage.undo_log", "write_at", 5)),
        ("a.h5", ("napari_volio.editing.journal", "Journal.finish", 1)),
    ],
)
def test_an_interrupted_write_back_is_recovered(tmp_path, drop, name, point):
    volume = stored(tmp_path / name)
    before = levels(volume)
    run_killed(point, EDIT, tmp_path / name)
    with pytest.warns(volio.VolioWarning, match="interrupted"):
        drop(tmp_path / name)
    with pytest.raises(volio.ConflictError, match="interrupted"):
        check_out(volume, REGION)
    undo_write_back(volume)
    assert_same(levels(volume), before)


def test_a_torn_chunk_is_recovered(tmp_path):
    volume = stored(tmp_path / "a.zarr")
    run_killed(("napari_volio.editing.journal", "Journal.finish", 1), EDIT, tmp_path / "a.zarr")
    os.truncate(tmp_path / "a.zarr/cells/s0/0/0/6", 3)
    undo_write_back(volume)
    np.testing.assert_array_equal(volume[0].to_ndarray(), IDS)


def test_a_moved_channel_of_one_level_writes_to_its_own_voxels(tmp_path):
    data = w.noise((2, 8, 8), "u4")
    path = w.write_ome_zarr(tmp_path / "a.zarr", [data, data[:, ::2, ::2]], [1, 1, 1], axes="cyx")
    moved = volio.Overrides(voxel_size=(2, 2), offset=(100, 100)).apply(
        open_multiscale(path, "0").channel((1,))
    )
    checkout = check_out(moved, Roi((104, 108), (4, 4)))
    write_back(checkout, np.full((2, 2), 777))
    fine, coarse = levels(open_multiscale(path))
    assert np.argwhere(fine == 777).tolist() == [[1, 2, 4], [1, 2, 5], [1, 3, 4], [1, 3, 5]]
    assert np.argwhere(coarse == 777).tolist() == [[1, 1, 2]]
    with pytest.raises(volio.ReadOnlyError, match="finest"):
        check_out(open_multiscale(path, "1"), Roi((0, 0), (2, 2)))


def test_a_built_pyramid_follows(tmp_path):
    volume = open_multiscale(w.write_zarr(tmp_path / "a.zarr", "cells", IDS))
    volio.build_pyramid(volume)
    checkout = check_out(volume, Roi((0, 0, 0), (6, 16, 16)))
    write_back(checkout, 0 * checkout.voxels + 999)
    assert with_built_levels(volume)[2][0, 0, 0] == 999


def test_what_cannot_be_written_back_is_refused_at_once(tmp_path):
    with pytest.raises(volio.ReadOnlyError, match="KLB"):
        check_out(
            volio.open_ds(w.write_klb(tmp_path / "a.klb", IDS[:, :8, :8])),
            Roi((0, 0, 0), (1, 1, 1)),
        )
    checkout = check_out(stored(tmp_path / "a.zarr"), REGION)
    with pytest.raises(volio.OptionError, match="uint32"):
        write_back(checkout, checkout.voxels.astype("i8") - 1000)
