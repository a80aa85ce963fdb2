"""Indexing an Array in world units, and its dask view."""

import os
import pickle

import dask.array as da
import funlib.geometry as funlib
import numpy as np
import pytest
from killing import run_script
from writers import noise, write_zarr

import napari_volio as volio
from napari_volio import Array, Roi, open_ds

ROI = Roi((-80, 6, 10), (400, 128, 96))
SIZE = (40, 4, 4)


def test_world_indexing():
    data = noise((2, 10, 32, 24))
    array = Array(data.copy(), ROI, SIZE)
    part = funlib.Roi((0, 14, 18), (80, 8, 12))
    assert (array.n_channel_dims, array.translation) == (1, (-60, 8, 12))
    np.testing.assert_array_equal(array[part].to_ndarray(), data[:, 2:4, 2:4, 2:5])
    np.testing.assert_array_equal(array[0, 17, 18], data[:, 2, 2, 2])
    array[part] = 7
    assert (array.data[:, 2:4, 2:4, 2:5] == 7).all() and (array.data == 7).sum() >= 24
    padded = array.to_ndarray(ROI.grow((40, 0, 0), None), fill_value=0)
    assert not padded[:, 0].any() and np.array_equal(padded[:, 1:], array.data)
    assert array.intersect(Roi((280, 0, 0), (999, 999, 999))).shape == (2, 1, 32, 24)


@pytest.mark.parametrize("roi", [Roi((-120, 6, 10), (80, 4, 4)), Roi((-80, 7, 10), (40, 4, 4))])
def test_writes_outside_or_off_the_grid_are_refused(roi):
    array = Array(np.zeros((10, 32, 24)), ROI, SIZE)
    with pytest.raises(volio.RoiError):
        array[roi] = 1
    assert not array.data.any()


def test_the_dask_view_is_a_correct_dask_array(tmp_path, reads):
    data = noise((10, 32, 24))
    view = open_ds(write_zarr(tmp_path / "a.zarr", "a", data)).to_dask()
    part = view[2:9][::-2, 3, ..., None]
    assert isinstance(part, da.Array) and not reads
    np.testing.assert_array_equal(part, data[2:9][::-2, 3, ..., None])
    assert (view * 2 + 1).sum().compute() == (data * 2 + 1).sum()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(view))[3], data[3])
    np.testing.assert_array_equal(view[[1, 5]].T, data[[1, 5]].T)
    copy = view.copy()
    view[1, 2:4] = 0
    view[view > 100] = 100
    expected = np.minimum(data, 100)
    expected[1, 2:4] = 0
    np.testing.assert_array_equal(view[1], expected[1])
    np.testing.assert_array_equal(copy, data)


def test_to_dask_with_dasks_query_planning(tmp_path):
    """dask reads the setting when it is imported, so this needs a process of its own."""
    write_zarr(tmp_path / "a.zarr", "a", np.arange(24).reshape(2, 3, 4))
    code = """
import dask, numpy as np
view = volio.open_ds(sys.argv[1]).to_dask()
print(dask.is_dask_collection(view), np.asarray(view[1, 2]).tolist(), (view + 1).sum().compute())
"""
    planning = {**os.environ, "DASK_ARRAY__QUERY_PLANNING": "True"}
    run = run_script(code, tmp_path / "a.zarr", env=planning)
    assert run.stdout.strip() == "True [20, 21, 22, 23] 300", run.stderr


def test_a_painted_crop_keeps_its_place_on_the_chunk_grid(tmp_path):
    array = open_ds(write_zarr(tmp_path / "a.zarr", "a", noise((8, 32, 32)), chunks=(4, 8, 8)))
    view = array[Roi((1, 3, 5), (6, 20, 20))].to_dask()
    view[0, 0, 0] = 0
    assert view.source.chunk_phase == (1, 3, 5)
