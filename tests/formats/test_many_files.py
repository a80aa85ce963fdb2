"""Sequences, archives and their tables, and reference files."""

import os
import pickle

import fsspec
import numpy as np
import pytest
import tifffile
import writers as w
import zarr

import napari_volio as volio
from napari_volio import TarArchive, open_ds, read_pose, read_signatures, write_references
from napari_volio.formats.tiff import tree as tiff


def plane(value, shape=(6, 8)):
    return np.full(shape, value, "u2")


def test_natural_order_a_gap_and_an_odd_file(tmp_path, drop):
    files = [w.write_tiff(tmp_path / f"z{z}.tif", plane(z)) for z in range(1, 13)]
    assert np.asarray(drop(files[::-1], stack=True)[0].data)[:, 0, 0].tolist() == list(range(1, 13))
    files[4].unlink()
    with pytest.warns(volio.VolioWarning, match=r"gap follows z4\.tif"):
        assert open_ds(tmp_path / "z*.tif").to_ndarray()[3:6, 0, 0].tolist() == [4, 0, 6]
    w.write_tiff(files[4], plane(5, (7, 8)))
    with pytest.warns(volio.VolioWarning, match=r"is \(7, 8\).*z5\.tif"):
        stack = open_ds(tmp_path)
    with pytest.raises(volio.CorruptDataError, match=r"z5\.tif"):
        stack.to_ndarray()


def test_axes_come_from_names(tmp_path):
    for t, c, z in np.ndindex(2, 2, 3):
        w.write_tiff(
            tmp_path / f"scan2_t{t:03d}_c{c + 1}_z{z:03d}.tif", plane(100 * t + 10 * c + z)
        )
    array = open_ds(tmp_path)
    assert array.axis_names == ("c", "t", "z", "y", "x") and array.data[0, 1, 2, 0, 0] == 102


def test_a_name_that_has_a_number_sign_of_its_own(tmp_path):
    for value, name in enumerate(["a2_1.tif", "a#_1.tif"]):
        w.write_tiff(tmp_path / name, plane(value))
    assert open_ds(tmp_path).to_ndarray()[:, 0, 0].tolist() == [0, 1]


def test_simview_folders(tmp_path):
    for time, camera in np.ndindex(3, 2):
        (tmp_path / f"TM{time:06d}").mkdir(exist_ok=True)
        name = f"TM{time:06d}/SPM00_TM{time:06d}_CM{camera}_CHN00.klb"
        w.write_klb(tmp_path / name, plane(10 * time + camera, (2, 6, 8)))
    assert open_ds(tmp_path).to_ndarray()[..., 0, 0, 0].tolist() == [[0, 10, 20], [1, 11, 21]]


def test_tiles_lie_side_by_side(tmp_path):
    for y, x in np.ndindex(2, 3):
        w.write_tiff(tmp_path / f"tile_x{x}_y{y}.tif", plane(10 * y + x))
    assert open_ds(tmp_path).to_ndarray()[::6, ::8].tolist() == [[0, 1, 2], [10, 11, 12]]


def test_ten_thousand_files_open_without_reading_each(tmp_path, drop, monkeypatch):
    content = w.write_tiff(tmp_path / "z0.tif", plane(3)).read_bytes()
    for index in range(1, 10_000):
        (tmp_path / f"z{index}.tif").write_bytes(content)
    opened, open_file = [], tiff.open_file
    monkeypatch.setattr(tiff, "open_file", lambda path: opened.append(path) or open_file(path))
    assert drop(tmp_path)[0].data.shape == (10_000, 6, 8)
    assert len(opened) < 40


IMAGES = {
    "b/10.png": w.noise((5, 9, 3), "u1"),
    "b/9.tif": w.noise((7, 4), "u1"),
    "c.jpg": np.full((8, 8), 99, "u1"),
}


def test_a_tar_is_read_in_place_and_padded(tmp_path, drop):
    path = w.write_tar(tmp_path / "a.tar", IMAGES)
    archive = TarArchive(path)
    np.testing.assert_array_equal(archive[0], IMAGES["b/9.tif"])
    np.testing.assert_array_equal(archive["b/10.png"], IMAGES["b/10.png"])
    (layer,) = drop(path)
    assert layer.metadata["members"] == ["b/9.tif", "b/10.png", "c.jpg"]
    assert layer.rgb and layer.data.shape == (3, 8, 9, 3) and os.listdir(tmp_path) == ["a.tar"]


def test_a_tar_index_is_reused_and_rebuilt_when_stale(tmp_path, monkeypatch):
    path = w.write_tar(tmp_path / "a.tar", {"a.tif": plane(1), "b.tif": plane(2)})
    TarArchive(path)
    scans, scan = [], TarArchive._scan
    monkeypatch.setattr(TarArchive, "_scan", lambda self: scans.append(1) or scan(self))
    assert TarArchive(path)["a.tif"][0, 0] == 1 and not scans
    status = path.stat()
    w.write_tar(path, {"b.tif": plane(2), "a.tif": plane(1)})
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert TarArchive(path)["a.tif"][0, 0] == 1 and scans == [1]


@pytest.mark.parametrize("rows", [b"[[1]]}", b"7]", b'[["a.tif", 512]]]'])
def test_a_damaged_tar_index_is_made_again(tmp_path, rows):
    path = w.write_tar(tmp_path / "a.tar", {"a.tif": plane(1)})
    index = TarArchive(path)._index_path
    stamp, _, _ = index.read_bytes().partition(b"], ")
    index.write_bytes(stamp + b"], " + rows)
    assert TarArchive(path)["a.tif"][0, 0] == 1


def test_a_missing_tar_or_member(tmp_path):
    with pytest.raises(volio.PathNotFoundError, match=r"a\.tar"):
        TarArchive(tmp_path / "a.tar")
    archive = TarArchive(w.write_tar(tmp_path / "a.tar", {"a.tif": plane(1)}))
    with pytest.raises(volio.DatasetNotFoundError, match=r"b\.tif.*a\.tar"):
        archive["b.tif"]
    w.write_tar(archive.path, {"a.tif": plane(1), "b.tif": plane(2, (99, 99))})
    assert archive["b.tif"][0, 0] == 2


@pytest.mark.parametrize("protocol", range(6))
def test_tables(tmp_path, protocol):
    points = [np.array([[1.5, 2], [3, 4]], ">f4"), np.zeros((0, 2))]
    table = {
        "paths": np.array(["a.png", "b.png"]),
        "keypoints": points,
        "scores": [np.float32(0.5), 1],
    }
    table["signatures"] = np.asfortranarray(w.noise((2, 3)))
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(table, protocol))
    pose = read_pose(tmp_path / "a.pkl")
    assert (pose["paths"], pose["keypoints"][0].tolist()) == (
        ["a.png", "b.png"],
        points[0].tolist(),
    )
    np.testing.assert_array_equal(
        read_signatures(tmp_path / "a.pkl")["signatures"], table["signatures"]
    )


def test_a_python_2_table(tmp_path):
    array = (
        b"cnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(I0\ntS'b'\ntR(I1\n(I1\nI2\nt"
        b"cnumpy\ndtype\n(S'u1'\nI0\nI1\ntR(I3\nS'|'\nNNNI-1\nI-1\nI0\ntbI00\nS'\\xff\\x80'\ntb"
    )
    (tmp_path / "a.pkl").write_bytes(b"(dS'paths'\n(lS'a.png'\nasS'signatures'\n" + array + b"s.")
    assert read_signatures(tmp_path / "a.pkl")["signatures"].tolist() == [[255, 128]]


def test_a_table_cannot_run_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"paths": [MakesAFolder()]}))
    with pytest.raises(volio.MetadataError, match="only plain data"):
        read_pose(tmp_path / "a.pkl")
    assert not (tmp_path / "ran").exists()


def test_references_to_a_tiff_pyramid(tmp_path):
    data = w.noise((3, 64, 64))
    stated = {"axes": "ZYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 2}
    with tifffile.TiffWriter(tmp_path / "my scan.ome.tif") as file:
        options = {"tile": (16, 16), "compression": "zlib", "photometric": "minisblack"}
        file.write(data, subifds=1, metadata=stated, **options)
        file.write(data[:, ::2, ::2], subfiletype=1, **options)
    volume = volio.open_multiscale(
        write_references(tmp_path / "my scan.ome.tif", tmp_path / "a.json")
    )
    assert [level.voxel_size for level in volume] == [(2, 0.5, 0.5), (2, 1, 1)]
    np.testing.assert_array_equal(volume[0].to_ndarray(), data)
    with pytest.raises(volio.DestinationError):
        write_references(tmp_path / "my scan.ome.tif", tmp_path / "my scan.ome.tif", overwrite=True)


@pytest.mark.parametrize("names", ["z{}.tif", "x{}.tif"])
def test_references_to_a_sequence(tmp_path, names):
    for index in range(11):
        w.write_tiff(tmp_path / "stack" / names.format(index), plane(index + 1))
    path = write_references(tmp_path / "stack", tmp_path / "a.json")
    np.testing.assert_array_equal(
        open_ds(path).to_ndarray(), open_ds(tmp_path / "stack").to_ndarray()
    )


def test_fsspec_reads_our_references(tmp_path):
    data = w.noise((3, 32, 32))
    path = write_references(w.write_tiff(tmp_path / "my a.tif", data), tmp_path / "a.json")
    mapping = fsspec.filesystem("reference", fo=str(path)).get_mapper()
    keys = {key: zarr.core.buffer.cpu.Buffer.from_bytes(mapping[key]) for key in mapping}
    np.testing.assert_array_equal(
        zarr.open_array(zarr.storage.MemoryStore(keys), mode="r")[:], data
    )
