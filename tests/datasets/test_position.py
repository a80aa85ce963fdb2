"""What a daisy script makes for a Roi lies over the Array that the Roi came from."""

import pickle

import numpy as np
import pytest
import tifffile
import writers as w

import napari_volio as volio
from napari_volio import Array, Roi, export_roi, open_ds, prepare_ds

DATA = w.noise((8, 16, 16))


def imagej(folder):
    metadata = {"axes": "ZYX", "spacing": 2, "unit": "um"}
    tifffile.imwrite(folder / "a.tif", DATA, imagej=True, resolution=(4, 4), metadata=metadata)
    return folder / "a.tif"


SOURCES = {
    "OME-Zarr": lambda d: w.write_ome_zarr(d / "a.zarr", [DATA], [2, 0.3, 0.3], [4, 0.6, -0.9]),
    "n5-viewer": lambda d: w.write_n5(
        d / "a.n5", "raw", DATA, {"pixelResolution": {"dimensions": [4, 4, 40], "unit": "nm"}}
    ),
    "TIFF": imagej,
    "KLB": lambda d: w.write_klb(d / "a.klb", DATA, size=(1, 1, 2, 0.5, 0.5)),
    "HDF5": lambda d: w.write_h5(d / "a.h5", "raw", DATA, {"element_size_um": [2, 0.5, 0.5]}),
}
ROIS = {
    "whole": lambda raw: raw.roi,
    "grown": lambda raw: raw.roi.grow(raw.voxel_size * 2, raw.voxel_size * 4),
    "snapped": lambda raw: raw.roi.grow(-0.01, -0.01).snap_to_grid(raw.voxel_size * 2),
    "snapped by the array": lambda raw: raw.snap(Roi(raw.offset + 0.01, raw.voxel_size * 3.5)),
    "pickled": lambda raw: pickle.loads(pickle.dumps(raw.roi)),
    "intersected": lambda raw: Roi(raw.offset, raw.voxel_size * 4).intersect(raw.roi),
    "in voxels and back": lambda raw: raw.roi / raw.voxel_size * raw.voxel_size,
    "of a view": lambda raw: raw[Roi(raw.offset + raw.voxel_size, raw.voxel_size * 4)].roi,
}


def corner_on_screen(array):
    return np.array(array.translation) - np.array(array.voxel_size) / 2


@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.parametrize("container", ["out.zarr", "out.n5", "out.h5"])
def test_a_dataset_for_an_arrays_roi_lies_over_it(tmp_path, kind, container):
    raw = open_ds(SOURCES[kind](tmp_path))
    for index, (name, make) in enumerate(ROIS.items()):
        roi, factor = make(raw), 1 + index % 2
        prepare_ds(tmp_path / container, name, roi, raw.voxel_size * factor, "u1")
        out = open_ds(tmp_path / container, name)
        expected = corner_on_screen(raw) + (roi.offset - raw.offset)
        np.testing.assert_allclose(corner_on_screen(out), expected, atol=1e-9, err_msg=name)
        assert (out.roi, out.units) == (roi, raw.units) and all(out.units)


def test_an_array_in_memory_over_an_arrays_roi_lies_over_it(tmp_path):
    raw = open_ds(imagej(tmp_path))
    out = export_roi(Array(DATA > 9, raw.roi, raw.voxel_size), None, tmp_path / "b.zarr", "b")[0]
    assert (out.translation, out.units) == (raw.translation, raw.units)


def test_a_roi_in_voxels_has_no_unit_and_equality_ignores_the_frame(tmp_path):
    raw = open_ds(imagej(tmp_path))
    out = prepare_ds(tmp_path / "b.zarr", "b", raw.roi / raw.voxel_size, (1, 1, 1), "u1")
    assert (out.translation, out.units) == ((0, 0, 0), (None,) * 3)
    plain = Roi(raw.roi.offset, raw.roi.shape)
    assert plain == raw.roi and hash(plain) == hash(raw.roi)


def test_a_dataset_that_was_made_without_the_frame_keeps_its_data(tmp_path):
    raw, path = open_ds(imagej(tmp_path)), tmp_path / "b.zarr"
    prepare_ds(path, "b", Roi(raw.offset, raw.roi.shape), raw.voxel_size, "u2")[raw.roi] = DATA
    with pytest.warns(volio.VolioWarning, match="translation"):
        again = prepare_ds(path, "b", raw.roi, raw.voxel_size, "u2", delete=True)
    np.testing.assert_array_equal(again, DATA)


def test_milliseconds_since_1970(tmp_path):
    step, start = (0.001, 1, 1, 1), 1.7e9
    roi = Roi((start, 0, 0, 0), (0.05, 1, 2, 2))
    array = prepare_ds(tmp_path / "a.zarr", "a", roi, step, "u1")
    with pytest.raises(volio.IncompatibleDatasetError, match="ROI"):
        prepare_ds(tmp_path / "a.zarr", "a", roi.shift((0.001, 0, 0, 0)), step, "u1")
    for frame in range(50):
        one = Roi((start + frame * 0.001, 0, 0, 0), (0.001, 1, 2, 2))
        array[one] = frame
        assert array[one.offset] == frame and array[array.snap(one)].shape[0] == 1
    part = array.roi.intersect(Roi((start + 0.007, 0, 0, 0), (0.003, 1, 2, 2)))
    assert prepare_ds(tmp_path / "a.zarr", "b", part, step, "u1").shape[0] == 3
    crop = export_roi(array, part, tmp_path / "a.zarr", "c")[0]
    assert crop.to_ndarray()[:, 0, 0, 0].tolist() == [7, 8, 9]
