"""One contract for every row of the format table."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import dask
import h5py
import numpy as np
import psutil
import pytest
import tensorstore
import tifffile
import tifffile.zarr
import writers as w
import zarr
from checks import finest
from format_cases import (
    BUILDERS,
    CASES,
    DATA,
    zarr_with,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

import napari_volio as volio
from napari_volio.arrays.scheduler import scheduler
from napari_volio.formats.registry import FORMATS, format_of

WRITABLE = [
    "v2",
    "v2-F-big-endian",
    "v2-filters",
    "v3",
    "v3-sharded",
    "n5-gzip",
    "n5-xz",
    "n5-blosc",
]
WRITABLE += ["contiguous", "plain-tiles", "one-directory", "tiffs"]
WRITABLE += ["contiguous-big-endian", "gzip", "gzip-shuffle", "link"]
UNWRITABLE = ["n5-lz4", "klbs", "bigtiff-tiles", "zip-v2", "tar", "references", "klb-1"]


@pytest.fixture(scope="module", params=CASES)
def case(request, tmp_path_factory):
    row, build = CASES[request.param]
    folder = tmp_path_factory.mktemp("format")
    return row, build(folder), folder


def test_every_format_has_a_case():
    assert set(BUILDERS) == {row.name for row in FORMATS}, "add a sample to format_cases.BUILDERS"


def test_recognised_and_opened_without_reading_voxels(case, reads):
    row, path, _ = case
    assert format_of(path).name == row
    array = volio.open_ds(path)
    assert (array.shape, array.dtype, reads) == (DATA.shape, np.dtype("u2"), [])


@settings(max_examples=15)
@given(key=basic_indices(DATA.shape), roi=st.tuples(*(st.integers(0, n - 1) for n in DATA.shape)))
def test_random_slices_match_numpy(case, key, roi):
    array = volio.open_ds(case[1])
    np.testing.assert_array_equal(array.to_dask()[key], DATA[key])
    part = array.intersect(volio.Roi(roi, (3, 20, 20)) + array.offset)
    np.testing.assert_array_equal(
        part.to_ndarray(), DATA[tuple(map(slice, roi, np.add(roi, (3, 20, 20))))]
    )


def test_pickles_and_reads_from_sixteen_threads(case):
    array = pickle.loads(pickle.dumps(volio.open_ds(case[1])))
    view = array.to_dask()
    with ThreadPoolExecutor(16) as pool:
        columns = list(pool.map(lambda x: np.asarray(view[..., x]), range(45)))
    np.testing.assert_array_equal(np.stack(columns, -1), DATA)


def test_a_drop_is_lazy_exact_and_changes_nothing(case, drop):
    _, path, folder = case
    before = w.snapshot(folder)
    (layer,) = drop(path)
    assert dask.is_dask_collection(finest(layer)) and layer.axis_labels == ("z", "y", "x")
    np.testing.assert_array_equal(finest(layer), DATA)
    assert w.snapshot(folder) == before
    scheduler().wait_until_idle()
    held = [
        file.path for file in psutil.Process().open_files() if file.path.startswith(str(folder))
    ]
    assert not held


def read_h5(path):
    with h5py.File(path) as file:
        return file["a"][:]


def read_n5(path):
    spec = {"driver": "n5", "kvstore": {"driver": "file", "path": f"{path / 'a'}/"}}
    return tensorstore.open(spec).result().read().result().T


@pytest.mark.parametrize("name", WRITABLE)
def test_writing_in_place(tmp_path, name):
    path, expected = CASES[name][1](tmp_path), DATA.copy()
    shown = volio.open_ds(path).to_dask()
    np.asarray(shown)
    volio.open_ds(path, mode="r+")[volio.Roi((1, 10, 30), (4, 27, 9))] = 500
    expected[1:5, 10:, 30:39] = 500
    np.testing.assert_array_equal(shown, expected)
    independent = {
        ".zarr": lambda: zarr.open_array(path / "a", mode="r")[:],
        ".tif": lambda: tifffile.imread(path),
        ".h5": lambda: read_h5(path),
        ".n5": lambda: read_n5(path),
        "": lambda: np.stack([tifffile.imread(path / f"z{z}.tif") for z in range(7, 14)]),
    }
    np.testing.assert_array_equal(independent[path.suffix](), expected)


@pytest.mark.parametrize("name", UNWRITABLE)
def test_what_cannot_be_written_says_so(tmp_path, name):
    with pytest.raises(volio.ReadOnlyError, match="cannot be written"):
        volio.open_ds(CASES[name][1](tmp_path), mode="r+")


@pytest.mark.parametrize("name", ["v2", "v3-sharded", "gzip", "bigtiff-tiles"])
def test_a_slice_reads_only_its_chunks(tmp_path, name, reads):
    volio.open_ds(CASES[name][1](tmp_path))[volio.Roi((4, 17, 15), (1, 3, 3))].to_ndarray()
    assert len(reads) == 2


@pytest.mark.parametrize("dtype", w.KLB_TYPES)
def test_klb_types_in_five_dimensions(tmp_path, dtype):
    data = w.noise((3, 2, 5, 9, 11), dtype)
    array = volio.open_ds(
        w.write_klb(tmp_path / "a.klb", data, (2, 1, 2, 4, 4), (30, 1, 2, 0.5, 0.25))
    )
    assert (array.axis_names, array.voxel_size) == (("c", "t", "z", "y", "x"), (30, 2, 0.5, 0.25))
    assert array.dtype == dtype and np.array_equal(array.to_ndarray(), data.swapaxes(0, 1))


def test_klb_time_points_with_an_attribute_file(tmp_path):
    for time in range(11):
        w.write_klb(tmp_path / f"TM{time}.klb", DATA + time)
    stated = {"resolution": [1, 5, 2, 2], "offset": [3, 10, 0, 0], "shape": [11, 7, 37, 40]}
    w.write_json(tmp_path / "attributes.json", stated)
    array = volio.open_ds(tmp_path / "TM*.klb", attr_filename="attributes.json")
    assert array.roi == volio.Roi((3, 10, 0, 0), (11, 35, 74, 80))
    assert array[13, 10, 0, 0] == DATA[0, 0, 0] + 10


def test_unwritten_chunks_hold_the_fill_value(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("a", (8, 8), "u1", chunks=(4, 4), compression="gzip", fillvalue=9)[
            :4, :4
        ] = 1
    assert volio.open_ds(tmp_path / "a.h5").to_ndarray()[::4, ::4].tolist() == [[1, 9], [9, 9]]


@pytest.mark.skipif(
    not hasattr(tifffile.zarr, "register_codec"), reason="this tifffile has no codec"
)
@pytest.mark.filterwarnings("ignore:.*are stored as RGB")  # the codec says so of three planes
def test_zarr_with_the_tifffile_codec(tmp_path):
    tifffile.zarr.register_codec()
    path = zarr_with(3, serializer={"name": "tifffile", "configuration": {}}, compressors=None)(
        tmp_path
    )
    np.testing.assert_array_equal(volio.open_ds(path).to_ndarray(), DATA)


def test_files_are_recognised_by_content(tmp_path):
    for index, name in enumerate(["contiguous", "gzip", "klb-2", "v2"]):
        renamed = CASES[name][1](tmp_path).rename(tmp_path / f"{index}.dat")
        np.testing.assert_array_equal(volio.open_ds(renamed).to_ndarray(), DATA)
