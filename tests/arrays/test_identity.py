"""A handle, a journal and a built pyramid apply only to the data that they were made for."""

import os
import pickle
import shutil
import threading

import h5py
import numpy as np
import pytest
import tifffile
import writers as w
import zarr
from killing import run_script

import napari_volio as volio
from napari_volio import Array, Roi, export_roi, open_ds, open_multiscale

IDS = w.noise((4, 16, 600), "u4")
WHOLE = Roi((0, 0, 0), IDS.shape)
STORED = ["a.zarr", "v3.zarr", "a.n5", "a.h5", "a.ome.tif"]


def store(path, data=IDS, offset=(0, 0, 0), **options):
    source = Array(data, Roi(offset, data.shape), (1, 1, 1))
    version = 3 if "v3" in path.name else None
    return export_roi(
        source, None, path, "a", overwrite=True, zarr_format=version, compressor=None, **options
    )


def replace_behind_our_back(path, data, offset=(0, 0, 0)):
    """As another process would: no handle in this one is told."""
    (path.parent / "elsewhere").mkdir()
    store(path.parent / "elsewhere" / path.name, data, offset)
    if path.is_dir():
        shutil.rmtree(path)
    os.replace(path.parent / "elsewhere" / path.name, path)
    (path.parent / "elsewhere").rmdir()


@pytest.mark.parametrize("name", STORED)
@pytest.mark.parametrize("change", ["moved", "retyped"])
def test_a_handle_on_a_replaced_dataset_raises(tmp_path, name, change):
    path = tmp_path / name
    store(path)
    old = open_ds(path, mode="r+")
    copy, view = pickle.loads(pickle.dumps(old)), old.to_dask()
    if change == "moved":
        replace_behind_our_back(path, IDS + 1, (8, 0, 0))
    else:
        replace_behind_our_back(path, np.full(IDS.shape, 1.5, "f4"))
    before = w.snapshot(tmp_path)
    for use in (
        old.to_ndarray,
        copy.to_ndarray,
        view.compute,
        view.compute,  # the first try has cached nothing
        lambda: old.__setitem__(WHOLE, 7),
        lambda: old.__setitem__(Roi((0, 0, 0), (1, 1, 1)), 7),
        lambda: export_roi(old, None, tmp_path / "out.zarr", "a"),
    ):
        with pytest.raises(volio.ConflictError, match="open it again"):
            use()
    assert w.snapshot(tmp_path) == before


def test_a_position_that_only_the_group_states_counts_too(tmp_path):
    path = w.write_ome_zarr(tmp_path / "a.zarr", [IDS], [1, 1, 1], [0, 0, 0])
    old, group = open_ds(path), zarr.open_group(path, mode="r+")
    group.attrs["note"] = group["0"].attrs["note"] = "harmless"
    np.testing.assert_array_equal(old.to_ndarray(), IDS)
    stated = group.attrs["multiscales"]
    stated[0]["datasets"][0]["coordinateTransformations"][1]["translation"] = [5, 0, 0]
    group.attrs["multiscales"] = stated
    with pytest.raises(volio.ConflictError):
        old.to_ndarray()


@pytest.mark.parametrize("name", STORED[:4])
def test_a_source_that_is_replaced_during_an_export_fails_it(tmp_path, name):
    source, once = store(tmp_path / name), threading.Lock()

    def replace(done, total):
        if once.acquire(blocking=False):
            replace_behind_our_back(tmp_path / name, IDS + 1)

    with pytest.raises(volio.ConflictError, match="replaced"):
        export_roi(source, None, tmp_path / "out.zarr", "a", progress=replace)
    assert os.listdir(tmp_path) == [name]


def test_a_dataset_that_is_replaced_in_the_midst_of_a_write_gets_none_of_it(tmp_path, monkeypatch):
    from napari_volio.formats.zarr.v2 import Zarr2Array

    path, encode = tmp_path / "a.zarr", Zarr2Array.encode
    store(path)
    old = open_ds(path, "a/s0", "r+")

    def replacing(self, values):
        monkeypatch.undo()
        replace_behind_our_back(path, IDS + 1, (8, 0, 0))
        return encode(self, values)

    if os.name == "nt":
        pytest.skip("there, the chunk's open lock file keeps its folder from being deleted")
    monkeypatch.setattr(Zarr2Array, "encode", replacing)
    with pytest.raises(volio.ConflictError):
        old[WHOLE] = 7
    np.testing.assert_array_equal(open_ds(path).to_ndarray(), IDS + 1)


INTERRUPTED = """
checkout = volio.check_out(volio.open_ds(sys.argv[1]), volio.Roi((0, 0, 0), (2, 8, 300)))
journal = next(module for name, module in sys.modules.items() if name.endswith(".journal"))
journal.Journal.finish = lambda self: die()
volio.write_back(checkout, 0 * checkout.voxels + 999)
"""


def write_plain(path, data):
    if path.suffix == ".tif":
        return w.write_tiff(path, data)
    with h5py.File(path, "w") as file:
        file["ids"] = data
    return path


@pytest.mark.parametrize("name", ["ids.h5", "ids.tif"])
@pytest.mark.parametrize("how", ["in place", "by a rename"])
def test_a_journal_is_not_applied_to_a_file_that_replaced_its_own(tmp_path, name, how):
    path = write_plain(tmp_path / name, IDS)
    assert run_script(INTERRUPTED, path).returncode in (-9, 137)
    if how == "in place":
        new = np.full_like(IDS, 999)
        write_plain(path, new)
    else:  # so much like the old that only its identity tells
        new = open_ds(path).to_ndarray()
        os.replace(write_plain(tmp_path / f"new-{name}", new), path)
    with pytest.raises(volio.ConflictError, match="nothing was undone"):
        volio.undo_write_back(open_ds(path))
    np.testing.assert_array_equal(export_roi(open_ds(path), None, tmp_path / "b.n5", "b")[0], new)
    volio.write_back(volio.check_out(open_ds(path), WHOLE), IDS)
    np.testing.assert_array_equal(open_ds(path).to_ndarray(), IDS)


def test_a_journal_that_is_copied_with_its_file_still_applies(tmp_path):
    (tmp_path / "first").mkdir()
    run_script(INTERRUPTED, write_plain(tmp_path / "first/ids.h5", IDS))
    copy = open_ds(w.copy_tree(tmp_path / "first", tmp_path / "second") / "ids.h5")
    volio.undo_write_back(copy)
    np.testing.assert_array_equal(copy.to_ndarray(), IDS)


def test_an_undo_after_most_labels_around_the_edit_have_changed(tmp_path):
    volume, expected = store(tmp_path / "a.h5"), IDS.copy()
    checkout = volio.check_out(volume, WHOLE)
    checkout.voxels[0, 0, 0] += 1
    volio.write_back(checkout)
    expected[1:] += 1
    open_ds(tmp_path / "a.h5", mode="r+")[Roi((1, 0, 0), (3, 16, 600))] = expected[1:]
    assert volio.undo_write_back(volume) == 1
    np.testing.assert_array_equal(volume[0].to_ndarray(), expected)


def test_an_export_after_an_interrupted_write_back_is_refused(tmp_path):
    store(tmp_path / "a.zarr")
    run_script(INTERRUPTED, tmp_path / "a.zarr")
    volume = open_multiscale(tmp_path / "a.zarr")
    behind_dask = Array(volume[0].to_dask() + 0, WHOLE, (1, 1, 1))
    for source in (volume, volume[1], behind_dask):
        with pytest.raises(volio.ConflictError, match="Undo"):
            export_roi(source, None, tmp_path / "b.zarr", "b")
    volio.undo_write_back(volume)
    np.testing.assert_array_equal(export_roi(volume, None, tmp_path / "b.zarr", "b")[0], IDS)


def test_a_write_back_during_an_export_fails_the_export(tmp_path):
    volume, once = store(tmp_path / "a.zarr"), threading.Lock()

    def edit(done, total):
        if once.acquire(blocking=False):
            volio.write_back(volio.check_out(volume, WHOLE), IDS + 1)

    with pytest.raises(volio.ConflictError, match="edited"):
        export_roi(volume, None, tmp_path / "b.zarr", "b", progress=edit)


def shapes_shown(drop, path):
    (layer,) = drop(path)
    return [level.shape for level in layer.data] if layer.multiscale else [layer.data.shape]


@pytest.mark.skipif(os.name == "nt", reason="that many files take minutes there")
def test_one_rewritten_chunk_among_very_many_is_noticed(tmp_path, drop, monkeypatch):
    monkeypatch.setattr("napari_volio.datasets.built_levels.CHECK_SECONDS", 60, raising=False)
    path = tmp_path / "a.zarr"
    metadata = {"zarr_format": 2, "shape": [100, 1000], "chunks": [1, 1], "dtype": "|u1"}
    metadata |= {"compressor": None, "fill_value": 0, "order": "C", "dimension_separator": "."}
    w.write_json(path / ".zarray", metadata)
    for y, x in np.ndindex(100, 1000):
        (path / f"{y}.{x}").write_bytes(b"\1")
    volio.build_pyramid(open_ds(path))
    assert len(shapes_shown(drop, path)) == 2
    (path / os.listdir(path)[-2]).write_bytes(b"\7")
    assert shapes_shown(lambda *a: drop(*a, visible=False), path) == [(100, 1000)]


def test_a_rewritten_external_raw_file_is_noticed(tmp_path, drop):
    path = w.write_h5(tmp_path / "a.h5", "raw", IDS.astype("u2"), external=str(tmp_path / "a.raw"))
    volio.build_pyramid(open_ds(path))
    assert len(shapes_shown(drop, path)) == 2
    (IDS.astype("u2") + 1).tofile(tmp_path / "a.raw")
    assert len(shapes_shown(drop, path)) == 1


@pytest.mark.parametrize("is_outdated", [False, True])
def test_a_long_check_does_not_hold_up_a_drop(tmp_path, monkeypatch, is_outdated):
    from napari_volio.datasets import built_levels, source_state

    path = w.write_zarr(tmp_path / "a.zarr", "raw", np.full((2, 8, 600), 10, "u1"))
    volio.build_pyramid(open_ds(path))
    if is_outdated:
        zarr.open_array(path / "raw", mode="r+")[...] = 20
    may_end, told, files = threading.Event(), threading.Event(), source_state._files
    monkeypatch.setattr(built_levels, "CHECK_SECONDS", 0)
    monkeypatch.setattr(source_state, "_files", lambda level: may_end.wait(60) and files(level))
    volume = built_levels.with_built_levels(open_multiscale(path), told.set)
    assert (np.asarray(volume[1].to_dask()) == 10).all()  # the screen does not wait
    threading.Timer(0.05, may_end.set).start()
    expected = 20 if is_outdated else 10
    assert (volume[1].to_ndarray() == expected).all()  # an export does
    assert (np.asarray(volume[1].to_dask()) == expected).all()
    assert told.wait(60 if is_outdated else 0) == is_outdated


def test_a_tiff_that_is_rewritten_with_another_voxel_size(tmp_path):
    options = {"data": IDS.astype("u2"), "imagej": True, "metadata": {"axes": "ZYX"}}
    tifffile.imwrite(tmp_path / "a.tif", resolution=(2, 2), **options)
    old = open_ds(tmp_path / "a.tif")
    tifffile.imwrite(tmp_path / "a.tif", resolution=(4, 4), **options)
    with pytest.raises(volio.ConflictError):
        old.to_ndarray()
