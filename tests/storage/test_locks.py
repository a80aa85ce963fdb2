"""Writers exclude each other through the data itself, and readers need no permission to write."""

import errno
import os
import shutil
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import writers as w
from checks import leftovers
from killing import run_script, start_script

import napari_volio as volio
from napari_volio import Array, Roi, export_roi, open_ds, open_multiscale, prepare_ds

IDS = w.noise((4, 16, 600), "u4")
WHOLE = Roi((0, 0, 0), IDS.shape)
CONTAINERS = {"a.zarr": {}, "v3.zarr": {"shards": 128}, "a.n5": {}, "a.h5": {}}
posix = pytest.mark.skipif(os.name == "nt", reason="it needs fcntl, or other users")
NO_LOCKS = """
import errno, fcntl
def refuse(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")
fcntl.flock = fcntl.fcntl = refuse
"""
ROWS = """
array, worker = volio.open_ds(sys.argv[1], "a", "r+"), int(sys.argv[2])
print(flush=True); input()
for row in range(worker, 128, 2):
    array[volio.Roi((row, 0), (1, 128))] = row + 1
    assert array[row, 0] == row + 1
"""


@pytest.mark.parametrize("name", CONTAINERS)
@pytest.mark.parametrize("system", ["", pytest.param(NO_LOCKS, marks=posix, id="no locks")])
def test_writers_with_their_own_cache_folders_share_a_chunk(tmp_path, name, system):
    path, roi = tmp_path / "data" / name, Roi((0, 0), (128, 128))
    array = prepare_ds(path, "a", roi, (1, 1), "u2", chunks=128, **CONTAINERS[name])
    workers = [
        start_script(
            system + ROWS, path, n, env={**os.environ, "VOLIO_CACHE_DIR": f"{tmp_path}/{n}"}
        )
        for n in range(2)
    ]
    for worker in workers:
        worker.stdout.readline()
    with ThreadPoolExecutor(2) as pool:
        errors = list(pool.map(lambda worker: worker.communicate("\n", 250)[1], workers))
    assert errors == ["", ""]
    assert array.to_ndarray()[:, 0].tolist() == list(range(1, 129))
    assert not leftovers(tmp_path)


def test_a_whole_chunk_is_not_undone_by_a_neighbour_who_writes_a_part(tmp_path, monkeypatch):
    from napari_volio.formats.zarr.v2 import Zarr2Array

    array = prepare_ds(tmp_path / "a.zarr", "a", Roi((0, 0), (4, 4)), (1, 1), "u1")
    whole = threading.Thread(target=array.__setitem__, args=(array.roi, 2))
    encode = Zarr2Array.encode

    def overtaken(self, values):
        monkeypatch.setattr(Zarr2Array, "encode", encode)
        whole.start()
        whole.join(0.3)
        return encode(self, values)

    monkeypatch.setattr(Zarr2Array, "encode", overtaken)
    array[Roi((0, 0), (1, 1))] = 1
    whole.join()
    assert (array.to_ndarray() == 2).all()


def write_in_every_way(path, options):
    volume = export_roi(Array(IDS, WHOLE, (1, 1, 1)), None, path, "ids", **options)
    prepare_ds(path, "b", WHOLE, (1, 1, 1), "u4")[Roi((1, 1, 1), (1, 1, 1))] = 5
    volio.write_back(volio.check_out(volume, WHOLE), IDS + 1)
    assert (open_ds(path, "b")[1, 1, 1], volume[0][0, 0, 0]) == (5, IDS[0, 0, 0] + 1)
    assert not leftovers(path.parent)


@pytest.mark.parametrize("name", CONTAINERS)
def test_writing_needs_no_cache_folder(tmp_path, monkeypatch, name):
    monkeypatch.setenv("VOLIO_CACHE_DIR", str(w.write_json(tmp_path / "a file", {}) / "cache"))
    write_in_every_way(tmp_path / name, CONTAINERS[name])


@posix
@pytest.mark.parametrize("name", CONTAINERS)
def test_writing_works_on_a_file_system_without_locks(tmp_path, monkeypatch, name):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", refuse)
    monkeypatch.setattr("fcntl.fcntl", refuse)
    write_in_every_way(tmp_path / name, CONTAINERS[name])


PAUSED_WRITE_BACK = """
checkout = volio.check_out(volio.open_ds(sys.argv[1]), volio.Roi((0, 0, 0), (4, 16, 600)))
journal = next(module for name, module in sys.modules.items() if name.endswith(".journal"))
finish = journal.Journal.finish
journal.Journal.finish = lambda self: (print(flush=True), input(), finish(self))
volio.write_back(checkout, checkout.voxels + 1)
"""


@pytest.mark.parametrize("name", ["a.zarr", "a.h5"])
def test_a_check_out_or_export_waits_for_another_programs_write_back(tmp_path, drop, name):
    volume = export_roi(Array(IDS, WHOLE, (1, 1, 1)), None, tmp_path / name, "ids")
    with start_script(PAUSED_WRITE_BACK, tmp_path / name) as other, ThreadPoolExecutor() as pool:
        other.stdout.readline()
        try:
            drop(tmp_path / name)  # it neither waits nor warns
            checkout = pool.submit(volio.check_out, volume, WHOLE)
            export = pool.submit(export_roi, volume, None, tmp_path / "b.zarr", "b")
            time.sleep(0.3)
            assert not checkout.done() and not export.done()
        finally:
            other.communicate("\n")
        np.testing.assert_array_equal(checkout.result().voxels, IDS + 1)
        np.testing.assert_array_equal(export.result()[0], IDS + 1)


AS_NOBODY = """
import pathlib
def read(folder):
    for name in ("a.zarr", "v3.zarr", "a.n5", "a.h5"):
        volume = volio.open_multiscale(pathlib.Path(folder, name))
        assert volume[1].to_ndarray().all() and volio.check_out(volume, volume.roi).voxels.all()
read(sys.argv[1])  # so that all is imported while it can be
if os.getuid() == 0:
    os.setuid(65534)
read(sys.argv[1])
"""


@posix
def test_reading_needs_no_permission_to_write():
    folder = Path(tempfile.mkdtemp())
    for name, options in CONTAINERS.items():
        export_roi(Array(IDS, WHOLE, (1, 1, 1)), None, folder / name, "ids", **options)
    everything = [folder, *folder.rglob("*")]
    for path in everything:
        path.chmod(0o555)
    run = run_script(AS_NOBODY, folder)
    for path in everything:
        path.chmod(0o755)
    shutil.rmtree(folder)
    assert run.stderr == ""


@pytest.mark.parametrize("name", CONTAINERS)
def test_one_thread_reads_while_another_writes(tmp_path, name):
    """On Windows, a file that is being read cannot be replaced."""
    roi, stop = Roi((0, 0), (128, 128)), threading.Event()
    array = prepare_ds(tmp_path / name, "a", roi, (1, 1), "u2", chunks=128, **CONTAINERS[name])

    def read():
        while not stop.is_set():
            assert len(np.unique(open_multiscale(tmp_path / name)[0].to_ndarray())) == 1
            assert len(np.unique(array.to_ndarray())) == 1

    with ThreadPoolExecutor(1) as pool:
        reader = pool.submit(read)
        try:
            for value in range(100):
                array[roi] = value
        finally:
            stop.set()
        reader.result()


def test_a_reader_who_waits_for_a_writer_does_not_keep_it_from_reading(tmp_path):
    code = """
import faulthandler, pathlib, threading, time
from napari_volio.datasets.locating import locate
from napari_volio.storage.locks import lock_beside, locked
faulthandler.dump_traceback_later(60, exit=True)
path = pathlib.Path(sys.argv[1]).resolve()
reader = threading.Thread(target=locate(path).root.names)
with locked(lock_beside(path)):
    reader.start()
    time.sleep(0.2)
    print(volio.list_datasets(path))
"""
    run = run_script(code, w.write_h5(tmp_path / "a.h5", "a", IDS))
    assert run.stdout.strip() == "['a']", run.stderr


def test_a_zip_can_be_deleted_after_reading(tmp_path):
    folder = w.write_zarr(tmp_path / "a.zarr", "a", IDS)
    with open_ds(shutil.make_archive(tmp_path / "a", "zip", folder)) as array:
        np.testing.assert_array_equal(array, IDS)
    os.remove(tmp_path / "a.zip")
    with pytest.raises(volio.VolioError):
        array.to_ndarray()
