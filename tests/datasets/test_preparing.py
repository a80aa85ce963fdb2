import multiprocessing
import os

import h5py
import numpy as np
import pytest
import z5py
import zarr
from writers import noise, snapshot, write_h5, write_json, write_zarr

import napari_volio as volio
from napari_volio import Array, Roi, open_ds, prepare_ds

ROI = Roi((-80, 6, 10), (400, 128, 96))
SIZE = (40, 4, 4)


@pytest.mark.parametrize("compressor", ["default", None, "zstd", {"id": "blosc", "cname": "lz4"}])
@pytest.mark.parametrize("kind", ["v2.zarr", "v3.zarr", "a.n5", "a.h5"])
def test_other_libraries_read_what_prepare_ds_writes(tmp_path, kind, compressor):
    path, data = tmp_path / kind, noise((3, 10, 32, 24))
    options = {
        "compressor": compressor,
        "zarr_format": 3 if "v3" in kind else None,
        "num_channels": 3,
    }
    prepare_ds(path, "/volumes/raw", ROI, SIZE, "u2", write_size=(120, 40, 40), **options)[ROI] = (
        data
    )
    opener = {".zarr": zarr.open_group, ".n5": z5py.File, ".h5": h5py.File}[path.suffix]
    stored = opener(str(path), mode="r")["volumes/raw"]
    np.testing.assert_array_equal(stored[:], data)
    order = -1 if path.suffix == ".n5" else 1
    assert list(stored.attrs["resolution"])[::order] == [40, 4, 4]
    assert list(stored.attrs["offset"])[::order] == [-80, 6, 10]
    again = open_ds(path / "volumes/raw")
    assert (again.roi, again.chunk_shape) == (ROI, (3, 3, 10, 10))


@pytest.mark.parametrize(
    ("side", "chunk"), [(512, 256), (1009, 1009), (2018, 1009), (600, 300), (7, 7)]
)
def test_chunks_divide_the_write_size(tmp_path, side, chunk):
    roi = Roi((0, 0), (4 * side, 4 * side))
    array = prepare_ds(tmp_path / "a.zarr", "a", roi, (2, 2), "u1", write_size=(2 * side,) * 2)
    assert array.chunk_shape == (chunk, chunk)


@pytest.mark.parametrize("name", ["a.zarr", "a.n5", "a.h5"])
def test_compatible_datasets_are_reused_and_others_named(tmp_path, name):
    path = tmp_path / name
    prepare_ds(path, "other", ROI, SIZE, "u1")[ROI] = 9
    prepare_ds(path, "a", ROI, SIZE, "u1")[ROI] = 5
    assert prepare_ds(path, "a", ROI, SIZE, "u1", delete=True)[-80, 6, 10] == 5
    with pytest.raises(volio.IncompatibleDatasetError, match="dtype is uint8, not uint16"):
        prepare_ds(path, "a", ROI, SIZE, "u2")
    with pytest.raises(volio.IncompatibleDatasetError, match="ROI"):
        prepare_ds(path, "a", ROI + 1, SIZE, "u1")
    exact = {"write_size": (80, 16, 16), "force_exact_write_size": True}
    with pytest.raises(volio.IncompatibleDatasetError, match="chunk"):
        prepare_ds(path, "a", ROI, SIZE, "u1", **exact)
    fresh = prepare_ds(path, "a", ROI, SIZE, "u1", delete=True, **exact)
    assert fresh.chunk_shape == (2, 4, 4) and not fresh.to_ndarray().any()
    assert (open_ds(path, "other").to_ndarray() == 9).all()


@pytest.mark.parametrize("name", ["", "/", "..", "a/../..", "volumes", "volumes/raw/inner"])
def test_delete_never_erases_a_tree(tmp_path, name):
    path = write_zarr(tmp_path / "a.zarr", "volumes/raw", noise((4, 4)))
    before = snapshot(tmp_path)
    with pytest.raises(volio.VolioError):
        prepare_ds(path, name, ROI, SIZE, "u1", delete=True)
    assert snapshot(tmp_path) == before


def test_an_existing_container_keeps_its_version(tmp_path):
    path = write_zarr(tmp_path / "a.zarr", "raw", noise((4, 4)), version=3)
    prepare_ds(path, "new", ROI, SIZE, "u1", zarr_format=2)
    assert zarr.open_group(path, mode="r")["new"].metadata.zarr_format == 3


@pytest.mark.skipif(os.name == "nt", reason="no umask")
def test_files_follow_the_umask(tmp_path):
    before = os.umask(0o002)
    try:
        prepare_ds(tmp_path / "a.zarr", "g/a", ROI, SIZE, "u1")[ROI] = 1
    finally:
        os.umask(before)
    assert {path.stat().st_mode & 0o777 for path in tmp_path.rglob("*")} == {0o664, 0o775}


def test_attributes_set_by_a_daisy_script_move_the_dataset(tmp_path):
    prepare_ds(tmp_path / "a.zarr", "a", ROI, SIZE, "u1")
    zarr.open_array(tmp_path / "a.zarr/a").attrs["offset"] = [40, 0, 0]
    assert open_ds(tmp_path / "a.zarr").translation == (60, 2, 2)


def test_modes(tmp_path):
    path = write_h5(tmp_path / "a.h5", "raw", noise((4, 4)))
    before = snapshot(tmp_path)
    with pytest.raises(volio.OptionError):
        open_ds(path, "raw", mode="w")
    with pytest.raises(volio.DatasetNotFoundError, match="It has: raw"):
        open_ds(path, "new", mode="a")
    with pytest.raises(volio.PathNotFoundError):
        open_ds(tmp_path / "new.zarr", "raw", mode="a")
    with pytest.raises(volio.ReadOnlyError):
        open_ds(path)[Roi((0, 0), (1, 1))] = 0
    assert snapshot(tmp_path) == before


def test_a_container_spec_is_a_cropped_view(tmp_path):
    data = noise((10, 32, 24))
    write_zarr(tmp_path / "a.zarr", "raw", data, {"resolution": SIZE, "offset": ROI.offset})
    spec = {"container": "../a.zarr", "offset": [0, 6, 10], "size": [80, 8, 4000]}
    view = open_ds(write_json(tmp_path / "specs/crop.json", spec), "raw")
    assert view.roi == Roi((0, 6, 10), (80, 8, 96))
    np.testing.assert_array_equal(view.to_ndarray(), data[2:4, :2])


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    "method", [m for m in ("fork", "spawn") if m in multiprocessing.get_all_start_methods()]
)
def test_worker_processes_that_share_a_chunk_lose_nothing(tmp_path, version, method):
    array = prepare_ds(tmp_path / "a.zarr", "a", ROI, SIZE, "u1", zarr_format=version)
    array.to_ndarray()
    with multiprocessing.get_context(method).Pool(2) as pool:
        planes = [Roi((-80 + 40 * index, 6, 10), (40, 128, 96)) for index in range(10)]
        pool.starmap(Array.__setitem__, [(array, roi, at + 1) for at, roi in enumerate(planes)])
    assert array.to_ndarray()[:, 0, 0].tolist() == list(range(1, 11))


@pytest.mark.parametrize(("side", "size"), [(32, 1), (64, 2)])
def test_a_dataset_called_like_a_level_is_still_what_was_asked_for(tmp_path, side, size):
    prepare_ds(tmp_path / "a.zarr", "s0", Roi((0, 0), (64, 64)), (1, 1), "u1")
    roi = Roi((6, 6), (side, side))
    array = prepare_ds(tmp_path / "a.zarr", "s1", roi, (size, size), "u1", units="nm")
    assert (array.roi, array.voxel_size, array.units[0]) == (roi, (size, size), "nanometer")


def test_numpy_integers_are_whole_numbers(tmp_path):
    sizes = {"chunks": np.int64(4), "shards": np.int32(8)}
    prepare_ds(tmp_path / "a.zarr", "a", ROI, SIZE, "u1", **sizes)
    source = Array(noise((10, 32, 24)), ROI, SIZE)
    volio.export_roi(source, None, tmp_path / "a.zarr", "b", **sizes)
    for name in ("a", "b/s0"):
        stored = zarr.open_array(tmp_path / "a.zarr" / name)
        assert (stored.chunks, stored.shards) == ((4, 4, 4), (8, 8, 8))


@pytest.mark.parametrize(
    "options",
    [
        {"dtype": "voxel"},
        {"dtype": "U3"},
        {"num_channels": 0},
        {"num_channels": 2.5},
        {"chunks": "big"},
        {"chunks": float("nan")},
        {"units": "parsnip"},
    ],
)
def test_a_bad_argument_names_the_dataset_and_makes_nothing(tmp_path, options):
    with pytest.raises(volio.OptionError, match=r"a\.zarr/a"):
        prepare_ds(tmp_path / "a.zarr", "a", ROI, SIZE, **{"dtype": "u1", **options})
    assert not any(tmp_path.iterdir())


def test_a_name_that_is_no_container_is_told_the_endings(tmp_path):
    with pytest.raises(volio.DestinationError, match=r"\.zarr, \.n5 or \.h5"):
        prepare_ds(tmp_path / "a", "a", ROI, SIZE, "u1")


@pytest.mark.parametrize("name", ["a.zarr", "a.n5", "a.h5", "a.ome.tif"])
def test_numpy_arrays_and_scalars_as_arguments(tmp_path, name):
    source = prepare_ds(tmp_path / "in.zarr", "a", ROI, SIZE, "u1", units=np.array(["nm"] * 3))
    overrides = volio.Overrides(voxel_size=np.array([8, 2, 2]), axes=np.array([*"zyx"]))
    options = {"chunks": np.array([2, 16, 16]), "compressor": {"id": "gzip", "level": np.int64(3)}}
    if name == "a.zarr":
        options["shards"] = np.array([4, 32, 32])
    volume = overrides.apply(volio.Multiscale([source]))
    result = volio.export_roi(volume, None, tmp_path / name, "a", labels=np.True_, **options)
    assert (result.voxel_size, result[0].units[0]) == ((8, 2, 2), "nanometer")
