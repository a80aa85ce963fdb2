"""A name leads to the file that the system would open, and nothing private is passed on."""

import json
import os
import subprocess
import sys
from pathlib import Path

import dask
import dask.array as da
import h5py
import numpy as np
import pytest
import tensorstore
import tifffile
import writers as w
import zarr

import napari_volio as volio
from napari_volio import Array, Roi, export_roi, list_datasets, open_ds, prepare_ds
from napari_volio.export.batch import plan_outputs
from napari_volio.export.regions.region import Region

DATA = w.noise((4, 16, 600))
WHOLE, PART = Roi((0, 0, 0), DATA.shape), Roi((0, 0, 0), (2, 8, 8))
needs_links = pytest.mark.skipif(os.name == "nt", reason="links need privileges")


@pytest.fixture
def source(tmp_path):
    return open_ds(w.write_zarr(tmp_path / "a.zarr", "raw", DATA))


def assert_protected(tmp_path, array, path, name):
    before = w.snapshot(tmp_path)
    with pytest.raises(volio.DestinationError, match="source"):
        export_roi(array, PART, path, name, overwrite=True)
    assert w.snapshot(tmp_path) == before


def test_the_source_under_another_letter_case(tmp_path, source, monkeypatch):
    if not (tmp_path / "a.zarr/Raw").exists():
        # As on macOS: both spellings lead to one folder, and `realpath` keeps them apart.
        (tmp_path / "a.zarr/Raw").symlink_to("raw")
        monkeypatch.setattr(os.path, "realpath", lambda path, **_: os.path.abspath(path))
    assert_protected(tmp_path, source, tmp_path / "a.zarr", "Raw")


def test_the_source_under_another_hard_link(tmp_path):
    path = w.write_h5(tmp_path / "a.h5", "g/raw", DATA)
    with h5py.File(path, "r+") as file:
        file["alias"] = file["g"]
    os.link(path, tmp_path / "b.h5")
    for target, name in [(path, "alias/raw"), (tmp_path / "b.h5", "g/raw")]:
        assert_protected(tmp_path, open_ds(path, "g/raw"), target, name)


def in_tensorstore(path):
    spec = {"driver": "zarr", "kvstore": {"driver": "file", "path": f"{path}/"}}
    return tensorstore.open(spec).result()


def in_a_closure(path):
    array = zarr.open_array(path, mode="r")
    return da.from_delayed(dask.delayed(lambda: array[...])(), DATA.shape, DATA.dtype)


BEHIND = {
    "tensorstore": in_tensorstore,
    "cast tensorstore": lambda path: tensorstore.cast(in_tensorstore(path), tensorstore.int32),
    "inlined dask": lambda path: da.from_zarr(str(path), inline_array=True) + 1,
    "a closure": in_a_closure,
    "our own dask array": lambda path: open_ds(path).to_dask()[::-1] + 1,
}


@pytest.mark.parametrize("kind", BEHIND)
def test_the_source_behind_another_librarys_array(tmp_path, source, kind):
    array = Array(BEHIND[kind](tmp_path / "a.zarr/raw"), WHOLE, (1, 1, 1))
    assert_protected(tmp_path, array, tmp_path / "a.zarr", "raw")
    for _ in range(2):
        export_roi(array, PART, tmp_path / "a.zarr", "beside", overwrite=True)


def test_a_name_that_xml_cannot_hold_does_not_cost_the_old_tiff(tmp_path, source):
    export_roi(source, None, tmp_path / "a.ome.tif", "good")
    with pytest.raises(volio.DestinationError, match="control character"):
        export_roi(source, PART, tmp_path / "a.ome.tif", "bad\x01", overwrite=True)
    np.testing.assert_array_equal(open_ds(tmp_path / "a.ome.tif"), DATA)


@pytest.mark.filterwarnings("ignore::napari_volio.VolioWarning")
@pytest.mark.parametrize("name", ["b.zarr", "b.n5", "b.h5", "b.ome.tif"])
def test_an_output_that_would_not_reopen_replaces_nothing(tmp_path, source, monkeypatch, name):
    from napari_volio.conventions import record

    export_roi(source, None, tmp_path / name, "a")
    before, write = w.snapshot(tmp_path), record.write
    monkeypatch.setattr(record, "write", lambda *a: write(*a) | {"translation": [9, 9, 9]})
    with pytest.raises(volio.DestinationError, match="when the output is opened again"):
        export_roi(source, PART, tmp_path / name, "a", overwrite=True)
    assert w.snapshot(tmp_path) == before


def test_consolidated_entries_that_only_the_copy_has_stay(tmp_path):
    path = w.write_zarr(tmp_path / "a.zarr", "g/raw", DATA)
    zarr.consolidate_metadata(path)
    os.remove(path / "g/.zgroup")
    prepare_ds(path, "h/new", WHOLE, (1, 1, 1), "u1")
    assert "g/raw/.zarray" in json.loads((path / ".zmetadata").read_text())["metadata"]
    assert zarr.open_consolidated(path, mode="r")["h/new"].shape == DATA.shape


@pytest.mark.parametrize("version", [2, 3])
def test_an_export_into_a_consolidated_zarr_reads_none_of_its_neighbours(tmp_path, source, version):
    path, opened = tmp_path / "b.zarr", []
    export_roi(source, PART, path, "neighbour", zarr_format=version)
    zarr.consolidate_metadata(path)
    listening = [True]  # an audit hook cannot be removed
    sys.addaudithook(lambda event, args: listening and event == "open" and opened.append(args[0]))
    export_roi(source, PART, path, "new")
    listening.clear()
    assert opened and not [file for file in opened if "neighbour" in str(file)]
    assert set(zarr.open_consolidated(path, mode="r")) == {"neighbour", "new"}


@pytest.mark.parametrize("name", ["b.zarr", "b.n5", "b.h5"])
def test_an_export_within_another_is_listed(tmp_path, source, name):
    for output in ("cell", "cell/mask"):
        export_roi(source, None, tmp_path / name, output)
    assert list_datasets(tmp_path / name) == ["cell", "cell/mask"]


@needs_links
def test_the_folder_above_a_link(tmp_path, source):
    w.write_zarr(tmp_path / "far/a.zarr", "raw", DATA + 1)
    (tmp_path / "far/inner").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "far/inner")
    np.testing.assert_array_equal(open_ds(tmp_path / "link/../a.zarr"), DATA + 1)
    export_roi(source, None, tmp_path / "link/../b.zarr", "b")
    assert (tmp_path / "far/b.zarr").is_dir()


def test_a_name_in_an_hdf5_file_that_ends_like_a_container(tmp_path, source):
    export_roi(source, None, tmp_path / "out.h5/scan.zarr", "raw")
    assert h5py.is_hdf5(tmp_path / "out.h5")
    np.testing.assert_array_equal(open_ds(tmp_path / "out.h5/scan.zarr/raw"), DATA)


@pytest.mark.parametrize("name", ["b.zarr", "b.n5", "b.h5", "b.ome.tif", "pyramid"])
def test_an_export_holds_no_local_path(tmp_path, name):
    source = open_ds(w.write_zarr(tmp_path / "private/a.zarr", "raw", DATA))
    if name == "pyramid":
        output = volio.build_pyramid(source)
    else:
        output = tmp_path / name
        export_roi(source, None, output, "crop")
    files = [path for path in (output, *output.rglob("*")) if path.is_file()]
    content = b"".join(path.read_bytes() for path in files)
    assert b"a.zarr/raw" in content and b"private" not in content


def test_a_tiffs_uuid_is_random_and_not_the_network_address(tmp_path, source):
    export_roi(source, None, tmp_path / "a.ome.tif", "a")
    stated = tifffile.xml2dict(tifffile.tiffcomment(tmp_path / "a.ome.tif"))["OME"]["UUID"]
    assert stated.split("-")[2].startswith("4")


@pytest.mark.parametrize("container", ["b.zarr", "b.ome.tif"])
def test_regions_that_are_called_like_windows_devices(tmp_path, source, container):
    regions = [Region("aux"), Region("CON"), Region("nul.1"), Region("auxin")]
    volumes = {"raw": volio.open_multiscale(tmp_path / "a.zarr")}
    outputs, _ = plan_outputs(volumes, regions, tmp_path / container, "{roi}")
    assert [output.name for output in outputs] == ["aux_", "CON_", "nul_.1", "auxin"]
    for output in outputs:
        np.testing.assert_array_equal(
            export_roi(output.array, None, output.filename, output.name)[0], DATA
        )


@pytest.mark.skipif(os.name != "nt", reason="only Windows has such names")
def test_a_device_is_refused_as_a_dataset_name(tmp_path, source):
    with pytest.raises(volio.DestinationError, match="Windows"):
        export_roi(source, None, tmp_path / "b.zarr", "aux/raw")


def test_staging_makes_paths_little_longer(tmp_path, source, monkeypatch):
    lengths, replace = [], os.replace
    monkeypatch.setattr(os, "replace", lambda a, b: lengths.append(len(str(a))) or replace(a, b))
    for name in ("first", "other"):
        export_roi(source, None, tmp_path / "b.zarr", name)
    assert max(lengths) <= max(len(str(path)) for path in Path(tmp_path, "b.zarr").rglob("*")) + 30


def test_output_that_is_redirected_in_a_code_page(tmp_path):
    path = w.write_zarr(tmp_path / "a.zarr", "細胞β", DATA)
    command = [sys.executable, "-c", "from napari_volio.cli import main; main()"]
    environment = {**os.environ, "PYTHONIOENCODING": "cp1252"}
    for words in (["export", path, tmp_path / "b.zarr"], ["info", tmp_path / "b.zarr"]):
        run = subprocess.run([*command, *words], capture_output=True, env=environment)
        assert run.returncode == 0 and rb"\u03b2" in run.stdout, run.stderr


@pytest.mark.parametrize("middle", ["virtual", "link"])
def test_the_source_under_two_layers_of_hdf5_parts(tmp_path, middle):
    def make_virtual(path, part):
        layout = h5py.VirtualLayout(DATA.shape, DATA.dtype)
        layout[...] = h5py.VirtualSource(part.name, "raw", DATA.shape)
        with h5py.File(path, "w") as file:
            file.create_virtual_dataset("raw", layout)

    bottom = w.write_h5(tmp_path / "bottom.h5", "raw", DATA)
    if middle == "virtual":
        make_virtual(tmp_path / "middle.h5", bottom)
    else:
        with h5py.File(tmp_path / "middle.h5", "w") as file:
            file["raw"] = h5py.ExternalLink(bottom.name, "raw")
    make_virtual(tmp_path / "top.h5", tmp_path / "middle.h5")
    assert_protected(tmp_path, open_ds(tmp_path / "top.h5"), bottom, "raw")


def test_the_source_behind_a_z5py_dataset(tmp_path):
    z5py = pytest.importorskip("z5py")
    path = w.write_n5(tmp_path / "a.n5", "g/raw", DATA)
    dataset = z5py.File(str(path), "r")["g"]["raw"]
    assert_protected(tmp_path, Array(dataset, WHOLE, (1, 1, 1)), path, "g/raw")


@pytest.mark.parametrize("name", ["x" * 300, "undecodable \udcff"], ids=["long", "undecodable"])
def test_a_name_that_no_file_can_have(tmp_path, source, name):
    before = w.snapshot(tmp_path)
    with pytest.raises(volio.DestinationError, match=r"b\.zarr"):
        export_roi(source, PART, tmp_path / "b.zarr", name)
    assert w.snapshot(tmp_path) == before
