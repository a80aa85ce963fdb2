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


WITH_QUERY_PLANNING = """
import copy, pickle
import dask.array as da, numpy as np, pytest
from numpy.testing import assert_array_equal as same

assert hasattr(da.Array, "expr"), "the setting had no effect"
data, array = np.load("data.npy"), volio.open_ds("a.zarr", mode="r+")

# Slicing is lazy, and reads without dask's own `compute`.
view = array.to_dask()
plane = view[1:][2, :8]
assert isinstance(plane, da.Array) and volio.cache.used == 0
with pytest.MonkeyPatch.context() as patch:
    patch.delattr(da.Array, "compute")
    same(np.asarray(plane), data[3, :8])
    same(plane.compute(), data[3, :8])
same(np.asarray(view[::-2, 3][1]), data[::-2, 3][1])
same(np.asarray(pickle.loads(pickle.dumps(view))[3]), data[3])

# Arithmetic, with other dask arrays too.
other = da.from_array(data // 2, chunks=view.chunks)
assert (view + 1).sum().compute() == (data + 1).sum()
same((view - other).compute(), data - data // 2)
same((other * view).compute(), data // 2 * data)
same(da.stack([view[0], view[1] + view[2]]).compute(), [data[0], data[1] + data[2]])
same(volio.Array(view + 1, array.roi, array.voxel_size).to_ndarray(), data + 1)

# Painting changes neither the file, nor what was made of the view before.
earlier, painted = [view[:], view.copy(), copy.deepcopy(view), view + 0], data.copy()
points = np.array([0, 3]), np.array([1, 15]), np.array([2, 23])
for target in (view, painted):
    target[1, 2:4] = 7
    target[points] = 9
same(np.asarray(view), painted)
same((view + 0).compute(), painted)
same(view[points], [9, 9])
for unchanged in (*earlier, array.to_dask()):
    same(unchanged.compute(), data)
with pytest.raises(NotImplementedError, match="query planning"):
    view[view > 100] = 0

from napari.components import ViewerModel
from napari.plugins import _initialize_plugins

_initialize_plugins()
viewer = ViewerModel()
(image,) = viewer.open("a.zarr", plugin="napari-volio")
(labels,) = viewer.open("b.zarr", plugin="napari-volio", layer_type="labels")
for z in (0, 3):
    viewer.dims.set_current_step(0, z)
    same(image._slice.image.raw, data[z])
    same(labels._slice.image.raw, data[z])
labels.brush_size = 1
labels.paint((3, 5, 6), 70_000)
assert labels._slice.image.raw[5, 6] == np.asarray(labels.data)[3, 5, 6] == 70_000
labels.undo()
same(np.asarray(labels.data), data)
viewer.dims.ndisplay = 3
same(image._slice.image.raw, data)

# A write is seen by arithmetic that is set up afterwards.
array[array.roi] = 5
same((array.to_dask() + 0).compute(), 5)
"""


def test_to_dask_with_dasks_query_planning(tmp_path):
    """dask reads the setting when it is imported, so this needs a process of its own."""
    data = noise((4, 16, 24), "u2")
    write_zarr(tmp_path / "a.zarr", "raw", data, chunks=(2, 8, 8))
    write_zarr(tmp_path / "b.zarr", "labels", data.astype("u4"), chunks=(2, 8, 8))
    np.save(tmp_path / "data.npy", data)
    planning = {**os.environ, "DASK_ARRAY__QUERY_PLANNING": "True"}
    run = run_script(WITH_QUERY_PLANNING, env=planning, cwd=tmp_path)
    assert run.returncode == 0, run.stderr


def test_a_painted_crop_keeps_its_place_on_the_chunk_grid(tmp_path):
    array = open_ds(write_zarr(tmp_path / "a.zarr", "a", noise((8, 32, 32)), chunks=(4, 8, 8)))
    view = array[Roi((1, 3, 5), (6, 20, 20))].to_dask()
    view[0, 0, 0] = 0
    assert view.source.chunk_phase == (1, 3, 5)
