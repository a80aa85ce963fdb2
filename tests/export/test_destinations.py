"""An export replaces only what it may, and wholly or not at all."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
import writers as w
import zarr
from checks import assert_lies_over, leftovers
from killing import run_killed, run_script

import napari_volio as volio
from napari_volio import Roi, export_roi, list_datasets, open_ds

DATA = w.noise((8, 32, 600))
FIRST, SECOND = Roi((0, 0, 0), (4, 16, 600)), Roi((4, 16, 0), (4, 16, 600))
NAMES = ["out.zarr", "out.n5", "out.h5", "out.ome.tif"]
OVERWRITE = """
source = volio.open_ds(sys.argv[1])
roi = volio.Roi((4, 16, 0), (4, 16, 600))
volio.export_roi(source, roi, sys.argv[2], "g/crop", overwrite=True, chunks=(2, 16, 128))
"""
needs_links = pytest.mark.skipif(os.name == "nt", reason="links need privileges")


@pytest.fixture
def source(tmp_path):
    return open_ds(w.write_zarr(tmp_path / "in.zarr", "volumes/raw", DATA))


@needs_links
@pytest.mark.parametrize(
    ("container", "name"),
    [
        ("in.zarr", name)
        for name in ("volumes/raw", "volumes", "alias", "volumes/raw/inner", "notes", "notes/a.txt")
    ]
    + [
        ("link.zarr", "volumes/raw"),
        ("in.zarr/volumes", "raw"),
        ("papers", "a"),
        ("papers.zarr", "a"),
        ("text.h5", "a"),
    ]
    + [
        (container, name)
        for container in ("in.zarr", "new.zarr", "new.h5")
        for name in ("", "/", "..", "a/../..", ".zgroup")
    ],
)
def test_dangerous_destinations_are_refused(tmp_path, source, container, name):
    (tmp_path / "link.zarr").symlink_to(tmp_path / "in.zarr")
    (tmp_path / "in.zarr/alias").symlink_to(tmp_path / "in.zarr/volumes/raw")
    for path in ("in.zarr/notes/a.txt", "papers/a.txt", "papers.zarr/a.txt", "text.h5"):
        w.write_json(tmp_path / path, "precious")
    before = w.snapshot(tmp_path)
    with pytest.raises(volio.DestinationError):
        export_roi(source, FIRST, tmp_path / container, name, overwrite=True)
    assert w.snapshot(tmp_path) == before


def test_sources_in_files_and_foreign_arrays_are_protected(tmp_path, source):
    import dask.array as da

    h5, tif = w.write_h5(tmp_path / "a.h5", "g/raw", DATA), w.write_tiff(tmp_path / "a.tif", DATA)
    with h5py.File(h5, "a") as file:
        file["alias"] = h5py.SoftLink("/g")
    foreign = volio.Array(
        da.from_zarr(str(tmp_path / "in.zarr/volumes/raw")) + 1, source.roi, (1, 1, 1)
    )
    before = w.snapshot(tmp_path)
    cases = [(open_ds(h5, "g/raw"), h5, name) for name in ("g/raw", "g", "alias/raw")]
    for array, path, name in [
        *cases,
        (open_ds(tif), tif, "a"),
        (foreign, tmp_path / "in.zarr", "volumes/raw"),
    ]:
        with pytest.raises(volio.DestinationError, match="source"):
            export_roi(array, FIRST, path, name, overwrite=True)
    assert w.snapshot(tmp_path) == before


def test_overwrite_spares_what_was_added_to_an_export(tmp_path, source):
    path = tmp_path / "out.zarr"
    export_roi(source, None, path, "crop")
    with pytest.raises(volio.DestinationError, match="level of a pyramid"):
        export_roi(source, FIRST, path, "crop/s1", overwrite=True)
    w.write_zarr(path, "crop/labels/cells", DATA)
    with pytest.raises(volio.DestinationError, match="also holds 'labels'"):
        export_roi(source, FIRST, path, "crop", overwrite=True)


@pytest.mark.parametrize("name", NAMES)
def test_a_second_roi_is_refused_or_replaces_the_first_whole(tmp_path, source, name):
    export_roi(source, FIRST, tmp_path / name, "crop")
    with pytest.raises(volio.DatasetExistsError):
        export_roi(source, SECOND, tmp_path / name, "crop")
    assert open_ds(tmp_path / name).roi == FIRST
    result = export_roi(source, SECOND, tmp_path / name, "crop", overwrite=True)[0]
    assert result.roi == SECOND and not leftovers(tmp_path)
    assert_lies_over(result, source)


STAGING = "napari_volio.storage.staging"
PREPARING = ("napari_volio.datasets.creating", "NewDataset.create", 2)
COPYING = ("napari_volio.export.plan", "LevelTarget.write", 2)
CLEANING = ("shutil", "rmtree", 1)


@pytest.mark.parametrize(
    ("name", "point", "arrived"),
    [
        ("out.zarr", PREPARING, False),
        ("out.zarr", COPYING, False),
        ("out.zarr", (STAGING, "exchange", 1), False),
        ("out.zarr", CLEANING, True),
        ("out.n5", COPYING, False),
        ("out.h5", COPYING, False),
        ("out.h5", ("h5py", "Group.move", 1), False),
        ("out.h5", ("napari_volio.storage.undo_log", "UndoLog.apply", 1), False),
        ("out.h5", CLEANING, True),
        ("out.ome.tif", COPYING, False),
        ("out.ome.tif", ("tifffile", "TiffWriter.write", 2), False),
    ],
)
def test_killed_at_each_stage(tmp_path, source, name, point, arrived):
    path = tmp_path / name
    export_roi(source, FIRST, path, "g/crop")
    listed = list_datasets(path)
    run_killed(point, OVERWRITE, tmp_path / "in.zarr", path)
    assert list_datasets(path) == listed and leftovers(tmp_path)
    assert open_ds(path).roi == (SECOND if arrived else FIRST)
    assert_lies_over(open_ds(path), source)
    assert_lies_over(export_roi(source, SECOND, path, "g/crop", overwrite=True)[0], source)
    assert not leftovers(tmp_path)


def test_killed_between_two_renames_where_folders_cannot_be_exchanged(tmp_path, source):
    path = tmp_path / "out.zarr"
    export_roi(source, FIRST, path, "g/crop")
    code = f"importlib.import_module({STAGING!r}).exchange = lambda a, b: False" + OVERWRITE
    run_killed((STAGING, "rename", 2), code, tmp_path / "in.zarr", path)
    with pytest.raises(volio.DatasetNotFoundError, match="old data is safe in"):
        open_ds(path, "g/crop")
    with pytest.raises(volio.DatasetExistsError):
        export_roi(source, SECOND, path, "g/crop")
    assert open_ds(path).roi == FIRST and not leftovers(tmp_path)


def test_a_first_export_that_is_killed_looks_like_nothing(tmp_path, source):
    run_killed(COPYING, OVERWRITE, tmp_path / "in.zarr", tmp_path / "out.zarr")
    assert not (tmp_path / "out.zarr").exists()
    export_roi(source, FIRST, tmp_path / "out.zarr", "g/crop")
    assert not leftovers(tmp_path)


@pytest.mark.skipif(os.name == "nt", reason="no limit on file size")
@pytest.mark.parametrize("name", [*NAMES, "v3.zarr"])
def test_the_system_refuses_a_write(tmp_path, source, name):
    export_roi(source, FIRST, tmp_path / name, "g/crop", zarr_format=3 if "v3" in name else 2)
    before = w.snapshot(tmp_path)
    limit = "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))"
    run = run_script(limit + OVERWRITE, tmp_path / "in.zarr", tmp_path / name)
    assert "DestinationError" in run.stderr, run.stderr
    assert w.snapshot(tmp_path) == before


@pytest.mark.parametrize("name", NAMES)
def test_free_space_is_checked_first(tmp_path, source, monkeypatch, name):
    usage = shutil.disk_usage(tmp_path)._replace(free=10_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(volio.DestinationError, match="space"):
        export_roi(source, None, tmp_path / name, "crop")
    assert os.listdir(tmp_path) == ["in.zarr"]


@pytest.mark.parametrize("name", NAMES)
def test_cancelling_or_an_unreadable_chunk_changes_nothing(tmp_path, source, name):
    export_roi(source, FIRST, tmp_path / name, "crop")
    os.truncate(tmp_path / "in.zarr/volumes/raw/2.2.2", 9)
    before, cancel = w.snapshot(tmp_path), threading.Event()
    with pytest.raises(volio.CancelledError):
        export_roi(
            source,
            FIRST,
            tmp_path / name,
            "crop",
            overwrite=True,
            progress=lambda *_: cancel.set(),
            cancel=cancel,
        )
    with pytest.raises(volio.CorruptDataError, match="volumes/raw"):
        export_roi(source, SECOND, tmp_path / name, "crop", overwrite=True)
    assert w.snapshot(tmp_path) == before


@pytest.mark.parametrize("name", NAMES[:3])
def test_exports_into_one_container_at_once_all_arrive(tmp_path, source, name):
    code = """
for i in range(3):
    volio.export_roi(volio.open_ds(sys.argv[1]), None, sys.argv[2], f"g/{sys.argv[3]}{i}")
"""
    with ThreadPoolExecutor(6) as pool:
        runs = [
            pool.submit(run_script, code, tmp_path / "in.zarr", tmp_path / name, n) for n in "ab"
        ]
        while not all(run.done() for run in runs):
            list(
                pool.map(
                    lambda n: export_roi(source, FIRST, tmp_path / name, f"g/{n}", overwrite=True),
                    "cd",
                )
            )
    assert [run.result().stderr for run in runs] == ["", ""]
    assert len(list_datasets(tmp_path / name)) == 8
    np.testing.assert_array_equal(open_ds(tmp_path / name, "g/b2").to_ndarray(), DATA)


def test_an_hdf5_file_that_is_open_for_writing_is_not_replaced(tmp_path, source):
    with h5py.File(tmp_path / "out.h5", "w") as file:
        with pytest.raises(volio.DestinationError, match="open in this program"):
            export_roi(source, FIRST, tmp_path / "out.h5", "crop")
        file["later"] = DATA
    assert list_datasets(tmp_path / "out.h5") == ["later"]


def test_an_array_whose_dataset_was_replaced_says_so(tmp_path, source):
    old = export_roi(source, FIRST, tmp_path / "out.zarr", "crop")[0]
    export_roi(source, SECOND, tmp_path / "out.zarr", "crop", overwrite=True)
    with pytest.raises(volio.ConflictError, match="open it again"):
        old.to_ndarray()


@pytest.mark.parametrize("version", [2, 3])
def test_consolidated_metadata_does_not_go_stale(tmp_path, source, version):
    path = tmp_path / "out.zarr"
    export_roi(source, FIRST, path, "g/crop", zarr_format=version)
    zarr.consolidate_metadata(path)
    export_roi(source, None, path, "g/crop", overwrite=True)
    np.testing.assert_array_equal(zarr.open_consolidated(path, mode="r")["g/crop/s0"][:], DATA)


def test_many_workers_prepare_one_dataset_at_once(tmp_path):
    def work(plane):
        array = volio.prepare_ds(tmp_path / "a.zarr", "g/a", Roi((0, 0), (16, 4)), (1, 1), "u1")
        array[Roi((plane, 0), (1, 4))] = plane + 1

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(16)))
    assert open_ds(tmp_path / "a.zarr").to_ndarray()[:, 0].tolist() == list(range(1, 17))


def test_nothing_is_written_through_a_link_to_another_hdf5_file(tmp_path, source):
    w.write_h5(tmp_path / "far.h5", "g/raw", DATA)
    with h5py.File(tmp_path / "near.h5", "w") as file:
        file["g"] = h5py.ExternalLink(str(tmp_path / "far.h5"), "g")
    before = w.snapshot(tmp_path)
    with pytest.raises(volio.DestinationError, match="another file"):
        export_roi(source, FIRST, tmp_path / "near.h5", "g/new/crop")
    assert w.snapshot(tmp_path) == before
