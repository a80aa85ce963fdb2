"""Container specs, sidecars and a built pyramid's record, whatever someone has put in them."""

import json

import numpy as np
import pytest
import writers as w

import napari_volio as volio
from napari_volio import Roi, open_ds, open_multiscale
from napari_volio.datasets.built_levels import with_built_levels

DATA = w.noise((4, 8, 8))
SPEC = {"container": "a.zarr", "offset": [0, 0, 0], "size": [2, 4, 4]}
SIDECAR = {"resolution": [2, 1, 1], "offset": [0, 0, 0], "shape": [2, 4, 4]}
BAD_ENTRIES = ["1", True, [1], {}, float("nan"), float("inf"), 1e308, 10**400]
BAD_LISTS = ["x", "", 3, True, {}, {"a": 1}, [], [1], [1] * 5]
BAD_LISTS += [[1, entry, 1] for entry in BAD_ENTRIES]
BAD_SIZES = [*BAD_LISTS, None, [1, 0, 1], [1, -1, 1], [1, 1e-320, 1]]


def assert_refused(file, document, open_volume):
    w.write_json(file, document)
    with pytest.raises(volio.MetadataError) as caught:
        open_volume()
    assert caught.value.location.startswith(str(file)), document


@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("container", [None, 3, True, [], {}, ["a.zarr"], "a\0/..", "http://[127.0.0.1"]),
        ("container", ["spec.json", "spec.json/raw", "*.json"]),
        ("offset", BAD_LISTS),
        ("size", BAD_SIZES),
    ],
)
def test_junk_in_a_container_spec(tmp_path, key, values):
    w.write_zarr(tmp_path / "a.zarr", "raw", DATA)
    file = tmp_path / "spec.json"
    for value in values:
        assert_refused(file, SPEC | {key: value}, lambda: open_ds(file, "raw"))


@pytest.mark.parametrize(
    "region", [{"offset": [0, 0, 0]}, {"size": [1, 1, 1]}, {"offset": [0, 0], "size": [1, 1]}]
)
def test_a_container_spec_with_part_of_a_region(tmp_path, region):
    w.write_zarr(tmp_path / "a.zarr", "raw", DATA)
    file = tmp_path / "spec.json"
    assert_refused(file, {"container": "a.zarr", **region}, lambda: open_ds(file))
    assert_refused(file, {"container": "a.zarr", **region}, lambda: volio.list_datasets(file))


@pytest.mark.parametrize(
    ("region", "roi"),
    [
        ({}, Roi((0, 0, 0), (4, 8, 8))),
        ({"offset": None, "size": [2, 4, 4]}, Roi((0, 0, 0), (2, 4, 4))),
        ({"offset": [None, 2, 2.0], "size": [None, 4, 4]}, Roi((0, 2, 2), (4, 4, 4))),
    ],
)
def test_a_container_spec_may_leave_its_region_open(tmp_path, region, roi):
    w.write_zarr(tmp_path / "a.zarr", "raw", DATA)
    assert (
        open_ds(w.write_json(tmp_path / "spec.json", {"container": "a.zarr", **region})).roi == roi
    )


@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("resolution", [*BAD_SIZES, [1, None, 1]]),
        ("offset", [*BAD_LISTS, None, [1, None, 1]]),
        ("shape", [*BAD_SIZES, [1, None, 1], [1, 2.5, 1], [5, 8, 8]]),
    ],
)
def test_junk_in_a_sidecar(tmp_path, key, values):
    path = w.write_klb(tmp_path / "a.klb", DATA)
    file = tmp_path / "geometry.json"
    for value in values:
        assert_refused(file, SIDECAR | {key: value}, lambda: open_ds(path, attr_filename=file))


def test_a_sidecar_for_a_series_fits_one_of_its_time_points(tmp_path):
    path = w.write_klb(tmp_path / "a.klb", DATA)
    sidecar = {"resolution": [1, 2, 0.5, 0.5], "offset": [0, -2, 0, 0], "shape": [1, 2, 4.0, 4]}
    w.write_json(tmp_path / "geometry.json", sidecar)
    array = open_ds(path, attr_filename="geometry.json")
    assert array.roi == Roi((0, -2, 0, 0), (1, 4, 2, 2))
    np.testing.assert_array_equal(array.to_ndarray(), DATA[None, :2, :4, :4])


@pytest.fixture
def pyramid(tmp_path):
    path = w.write_zarr(tmp_path / "a.zarr", "raw", w.noise((4, 1100)))
    return volio.build_pyramid(open_ds(path))


def count_levels(folder):
    return len(with_built_levels(open_multiscale(folder / "a.zarr")))


def test_a_pyramid_with_junk_in_its_record_is_not_used(tmp_path, pyramid):
    file = pyramid / ".volio-source"
    record = json.loads(file.read_text())
    assert count_levels(tmp_path) > 1
    for key in record:
        for value in (None, 3, "x", [], {}):
            w.write_json(file, record | {key: value})
            assert count_levels(tmp_path) == 1
    file.write_text("{")
    assert count_levels(tmp_path) == 1


@pytest.mark.parametrize("size", [None, "x", [1], [0, 0], [None, 1]])
def test_a_pyramid_without_its_sources_voxel_size_is_not_used(tmp_path, pyramid, size):
    for file in pyramid.glob("s*/.zattrs"):
        attributes = json.loads(file.read_text())
        attributes["volio"]["source"] = {"path": "a.zarr"}
        if size is not None:
            attributes["volio"]["source"]["voxel_size"] = size
        w.write_json(file, attributes)
    assert count_levels(tmp_path) == 1
    with pytest.warns(volio.VolioWarning, match="out of date"):
        open_ds(tmp_path / "a.zarr", mode="r+")[Roi((0, 0), (1, 1))] = 7
