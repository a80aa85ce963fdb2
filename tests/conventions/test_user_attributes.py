"""An attribute is never taken for something that a format says about itself."""

import pytest
import writers as w

import napari_volio as volio

NAMES = ["tar", "tiff", "ome_xml", "imagej", "klb_pixel_size", "SpimData", "levels", "cells"]
ROI = volio.Roi((40, 8, 8), (80, 16, 16))


@pytest.mark.parametrize("suffix", [".zarr", ".n5", ".h5"])
@pytest.mark.parametrize("value", ["notes", [1, 2]])
@pytest.mark.parametrize("name", NAMES)
def test_on_an_array(tmp_path, suffix, name, value):
    path = tmp_path / f"a{suffix}"
    options = {"num_channels": 2, "units": "nm", "attributes": {name: value}}
    volio.prepare_ds(path, "raw", ROI, (40, 4, 4), "u1", **options)
    (array,) = volio.open_multiscale(path)
    assert (array.axis_names, array.roi) == (("c", "z", "y", "x"), ROI)
    assert (array.units[0], array.placement.convention) == ("nanometer", "napari-volio")


@pytest.mark.parametrize("name", NAMES)
def test_on_the_root(tmp_path, name):
    path = w.write_zarr(tmp_path / "a.zarr", "raw", w.noise((2, 4, 4)), {"resolution": [40, 4, 4]})
    w.zarr_group(path, attrs={name: "notes"})
    assert volio.list_datasets(path) == ["raw"]
    assert volio.open_ds(path).voxel_size == (40, 4, 4)


@pytest.mark.parametrize("name", ["plate", "well", "scene"])
def test_on_a_group_with_a_name_that_ome_zarr_uses(tmp_path, name):
    path = w.write_zarr(tmp_path / "a.zarr", "sample/raw", w.noise((2, 4, 4)))
    w.zarr_group(path, "sample", {name: "P1"})
    assert volio.list_datasets(path) == ["sample/raw"]
