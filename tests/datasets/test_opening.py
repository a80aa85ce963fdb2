"""Containers as people leave them, and damaged ones."""

import json
import os
import struct
import subprocess
import sys
from pathlib import Path

import h5py
import numcodecs
import numpy as np
import pytest
import writers as w
import zarr

import napari_volio as volio
from napari_volio import limits, list_datasets, open_ds
from napari_volio.gui.contributions.reader import get_reader

DATA = w.noise((6, 12, 12))
CORPUS = Path(__file__).parents[3] / "shared" / "corpus"


@pytest.mark.skipif(not CORPUS.is_dir(), reason="the public test files are not beside the project")
def test_public_files():
    run = subprocess.run([sys.executable, CORPUS / "check.py"], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout


def test_clutter_is_ignored_and_a_broken_array_named_once(tmp_path, drop):
    path = w.write_zarr(tmp_path / "a.zarr", "good", DATA)
    w.write_zarr(path, "broken", DATA)
    (path / "broken/.zarray").write_text('{"shape": [6')
    for name in ("notes.txt", ".DS_Store"):
        (path / name).write_text("x")
    (path / "empty").mkdir()
    zarr.create_array(path, name="table", shape=(3, 2), dtype=str, zarr_format=2)
    with pytest.warns(volio.VolioWarning) as caught:
        assert [layer.name for layer in drop(path)] == ["good"]
    ours = [str(item.message) for item in caught if item.category is volio.VolioWarning]
    assert len(ours) == 1 and "broken" in ours[0]


@pytest.mark.parametrize("container", ["a.zarr", "A.ZARR", "mes données [1]/été 2.zarr"])
@pytest.mark.parametrize(
    ("inner", "names"),
    [
        ("", 2),
        ("/", 2),
        ("/volumes", 2),
        ("/volumes/raw/", 1),
        ("/volumes/raw/.zarray", 1),
        ("/.zgroup", 2),
    ],
)
def test_any_part_of_a_container_can_be_dropped(tmp_path, drop, container, inner, names):
    path = w.write_zarr(tmp_path / container, "volumes/raw", DATA)
    w.write_zarr(path, "volumes/labels", DATA[::2, ::2, ::2])
    layers = drop(f"{path}{inner}")
    assert [layer.name for layer in layers] == ["raw", "labels"][:names]
    assert not any(layer.multiscale for layer in layers)


def test_samples_called_s0_and_s1_are_no_pyramid(tmp_path):
    for name in ("s0", "s1"):
        w.write_zarr(tmp_path / "a.zarr", name, DATA)
    assert list_datasets(tmp_path / "a.zarr") == ["s0", "s1"]


def test_groups_without_metadata_and_undeclared_nesting(tmp_path, drop):
    encoding = {"name": "v2", "separator": "/"}
    path = w.write_zarr(tmp_path / "a.zarr", "one/two/raw", DATA, chunk_key_encoding=encoding)
    for marker in path.glob("*/**/.zgroup"):
        marker.unlink()
    (path / "one/.zattrs").unlink(missing_ok=True)
    metadata = json.loads((path / "one/two/raw/.zarray").read_text())
    del metadata["dimension_separator"]
    w.write_json(path / "one/two/raw/.zarray", metadata)
    np.testing.assert_array_equal(drop(path)[0].data, DATA)


@pytest.mark.parametrize("padded", [True, False])
def test_n5_edge_blocks(tmp_path, padded):
    data, path = w.noise((4, 4), "u1"), tmp_path / "a.n5"
    attrs = {
        "dimensions": [4, 4],
        "blockSize": [3, 3],
        "dataType": "uint8",
        "compression": {"type": "raw"},
    }
    w.write_json(path / "attributes.json", attrs)
    stored = np.pad(data, (0, 2 * padded), constant_values=200)
    for y, x in np.ndindex(2, 2):
        block = stored[3 * y : 3 * y + 3, 3 * x : 3 * x + 3]
        w.n5_block(path / f"{x}/{y}", block.shape, block.tobytes())
    np.testing.assert_array_equal(open_ds(path).to_ndarray(), data)


def test_an_ordinary_folder_is_declined_and_unchanged(tmp_path):
    for name in (
        "notes.txt",
        "data.csv",
        "settings.json",
        "photos/a.png",
        "attributes.json",
        "a.xml",
    ):
        w.write_json(tmp_path / name, {"colour": "red"})
    before = w.snapshot(tmp_path)
    for path in (
        tmp_path,
        tmp_path / "settings.json",
        tmp_path / "a.xml",
        tmp_path / "attributes.json",
    ):
        assert get_reader(str(path)) is None
    with pytest.raises(volio.FormatError, match=r"notes\.txt"):
        open_ds(tmp_path / "notes.txt")
    assert w.snapshot(tmp_path) == before


def test_another_process_can_write_an_hdf5_file_that_is_on_screen(tmp_path, drop):
    path = w.write_h5(tmp_path / "a.h5", "raw", DATA, chunks=True)
    np.asarray(drop(path)[0].data)
    code = "import sys, h5py; h5py.File(sys.argv[1], 'r+')['raw'][0] = 0"
    subprocess.run([sys.executable, "-c", code, path], check=True)
    assert not np.asarray(drop(path)[0].data[0]).any()


@pytest.mark.parametrize("keep", [0, 0.6])
@pytest.mark.parametrize("kind", ["v2", "v2-raw", "v3", "sharded", "n5"])
def test_a_cut_chunk_is_an_error_that_names_the_file(tmp_path, kind, keep):
    path = tmp_path / ("a.n5" if kind == "n5" else "a.zarr")
    options = {
        "v2-raw": {"compressors": None},
        "v3": {"version": 3},
        "sharded": {"version": 3, "shards": (6, 12, 12)},
    }
    (w.write_n5 if kind == "n5" else w.write_zarr)(path, "raw", DATA, **options.get(kind, {}))
    chunk = min(file for file in path.rglob("0*") if file.is_file())
    os.truncate(chunk, int(keep * chunk.stat().st_size))
    with pytest.raises(volio.CorruptDataError, match=path.name):
        open_ds(path).to_ndarray()


@pytest.mark.parametrize("keep", [0, 0.01, 0.7])
@pytest.mark.parametrize("name", ["a.klb", "a.h5", "a.tif"])
@pytest.mark.filterwarnings("error::napari_volio.VolioWarning")
def test_a_truncated_file_never_reads_as_whole(tmp_path, name, keep):
    path = tmp_path / name
    {"a.klb": w.write_klb, "a.tif": w.write_tiff, "a.h5": lambda p, d: w.write_h5(p, "a", d)}[name](
        path, DATA
    )
    os.truncate(path, int(keep * path.stat().st_size))
    with pytest.raises((volio.VolioError, volio.VolioWarning), match=name):
        open_ds(path).to_ndarray()


def test_a_klb_header_that_claims_too_many_blocks(tmp_path):
    header = struct.pack("<B5I5fBB256s5I", 2, 2**16, 2**16, 1, 1, 1, *[1] * 5, 0, 0, b"", *[1] * 5)
    (tmp_path / "a.klb").write_bytes(header)
    with pytest.raises(volio.LimitError, match=r"claims 4294967296 blocks.*a\.klb"):
        open_ds(tmp_path / "a.klb")


@pytest.mark.parametrize("size", [[4, 4, 4, 4, 4], [0, 0, 0], [-1, -1, -1], "fine", [4]])
def test_an_unusable_voxel_size_is_reported(tmp_path, size):
    path = w.write_zarr(tmp_path / "a.zarr", "raw", DATA, {"resolution": size})
    with pytest.warns(volio.VolioWarning, match="The daisy voxel size.*raw"):
        assert open_ds(path).voxel_size == (1, 1, 1)


def test_missing_and_ambiguous_names_list_what_exists(tmp_path):
    path = w.write_h5(w.write_h5(tmp_path / "a.h5", "v/raw", DATA), "v/mask", DATA)
    for name in ("v/rae", None):
        with pytest.raises(volio.DatasetNotFoundError, match=r"a\.h5.*v/mask, v/raw"):
            open_ds(path, name)
    assert list_datasets(path / "v") == ["mask", "raw"]
    with pytest.raises(volio.RoiError, match=r"v/raw\. It covers"):
        open_ds(path, "v/raw")[volio.Roi((0, 0, 0), (7, 1, 1))]


def test_a_crowded_container(tmp_path, drop):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for index in range(50):
            file[f"image{index}"] = DATA
    with pytest.warns(volio.VolioWarning, match="18 more"):
        layers = drop(tmp_path / "a.h5")
    assert [layer.visible for layer in layers] == [True] * 4 + [False] * 28
    assert layers[10].name == "image10"


@pytest.mark.parametrize(("channels", "shapes"), [(8, [(6, 6)] * 8), (9, [(9, 6, 6)])])
def test_many_channels_become_a_slider(tmp_path, drop, channels, shapes):
    path = w.write_zarr(tmp_path / "a.zarr", "a", w.noise((channels, 6, 6)), {"resolution": [2, 2]})
    assert [layer.data.shape for layer in drop(path)] == shapes


@pytest.mark.skipif(os.name == "nt", reason="links need privileges")
def test_link_cycles_end_and_chunk_folders_are_not_walked(tmp_path, monkeypatch):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["g/raw"], file["g/up"], file["g/hard"] = DATA, h5py.SoftLink("/"), file["/"]
    assert list_datasets(tmp_path / "a.h5") == ["g/raw"]
    path = w.write_n5(tmp_path / "a.n5", "g/raw", DATA)
    (path / "g/up").symlink_to(path)
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda folder: listed.append(str(folder)) or scandir(folder))
    assert list_datasets(path) == ["g/raw"]
    assert not [folder for folder in listed if "raw" in folder.removeprefix(str(tmp_path))]


def test_limits(tmp_path):
    path = w.write_h5(tmp_path / "deep.h5", "g/" * 40 + "raw", DATA)
    with pytest.raises(volio.LimitError, match="nested"):
        list_datasets(path)
    path = w.write_zarr(tmp_path / "a.zarr", "raw", DATA)
    os.truncate(path / "raw/.zattrs", limits.METADATA_BYTES + 1)
    with pytest.raises(volio.LimitError, match="64 MiB"):
        open_ds(path, "raw")


def test_codecs_that_unpickle_are_refused(tmp_path):
    path = w.write_zarr(tmp_path / "a.zarr", "raw", DATA)
    metadata = json.loads((path / "raw/.zarray").read_text())
    w.write_json(path / "raw/.zarray", metadata | {"filters": [{"id": "pickle"}]})
    with pytest.raises(volio.FormatError, match="pickle"):
        open_ds(path)


def test_dropping_a_list_of_numbers_says_why_it_cannot_be_shown(tmp_path, drop):
    with pytest.raises(volio.NotAVolumeError, match="no plane"):
        drop(w.write_zarr(tmp_path / "a.zarr", "ids", np.arange(5)) / "ids")


@pytest.mark.parametrize("name", ["gzip", "zlib", "zstd", "bz2", "blosc"])
@pytest.mark.parametrize("extra", [-2, 2])
def test_a_chunk_of_the_wrong_size_is_an_error(tmp_path, name, extra):
    codec = numcodecs.get_codec({"id": name})
    path = w.write_zarr(tmp_path / "a.zarr", "a", DATA, chunks=DATA.shape, compressors=codec)
    (path / "a/0.0.0").write_bytes(codec.encode(bytes(DATA.nbytes + extra)))
    with pytest.raises(volio.CorruptDataError):
        open_ds(path).to_ndarray()
