"""A read sees one state, and a write stores exactly what it was given or nothing."""

import _thread
import os
import signal
import threading
from unittest.mock import MagicMock

import h5py
import numpy as np
import pytest
import writers as w
from checks import leftovers
from killing import run_script

import napari_volio as volio
from napari_volio import Array, Roi, export_roi, prepare_ds
from napari_volio.arrays.sources.chunked import Chunked
from napari_volio.formats.hdf5.voxels import Hdf5Chunks

IDS = w.noise((4, 16, 600), "u4")
WHOLE = Roi((0, 0, 0), IDS.shape)


def store(path, data):
    source = Array(data, WHOLE, (1, 1, 1))
    return export_roi(source, None, path, "ids", overwrite=True, chunks=(2, 8, 64))


def test_an_hdf5_writer_waits_for_a_read_of_many_chunks(tmp_path):
    """The read also finds that the file has changed, and opens it again while the writer waits."""
    store(tmp_path / "a.h5", 0 * IDS + 1)
    code = """
import faulthandler, threading, time
from napari_volio.arrays.sources import chunked
from napari_volio.arrays.sources.chunked import Chunked
faulthandler.dump_traceback_later(120, exit=True)
array, other = volio.open_ds(sys.argv[1], "ids"), volio.open_ds(sys.argv[1], "ids/s0", "r+")
other[other.roi] = 2
writer = threading.Thread(target=other.__setitem__, args=(other.roi, 3))
fetch, batches = Chunked._fetch, []

def fetch_beside_a_writer(*arguments):
    batches.append(1)
    if len(batches) == 2:
        writer.start()
        time.sleep(0.5)
    fetch(*arguments)

Chunked._fetch, Chunked.workers = fetch_beside_a_writer, 1
chunked._READ_BATCH_BYTES = 0  # one chunk in each
print(set(array.to_ndarray().flat) == {2})
writer.join()
print(set(array.to_ndarray().flat) == {3})
"""
    run = run_script(code, tmp_path / "a.h5")
    assert run.stdout.split() == ["True", "True"], run.stderr


@pytest.mark.parametrize("name", ["a.zarr", "a.n5"])
def test_a_read_does_not_mix_a_dataset_with_its_replacement(tmp_path, monkeypatch, name):
    array, new = store(tmp_path / name, IDS + 1)[0], np.where(IDS % 2, IDS, 0)
    fetch, once = Chunked._fetch, threading.Lock()

    def fetch_and_replace(*arguments):
        fetch(*arguments)
        if once.acquire(blocking=False):
            store(tmp_path / name, new)

    monkeypatch.setattr(Chunked, "_fetch", fetch_and_replace)
    np.testing.assert_array_equal(array.to_ndarray(), new)


@pytest.mark.parametrize("name", ["a.zarr", "a.n5", "a.h5"])
@pytest.mark.parametrize("at", [1, 3, 8])
def test_ctrl_c_leaves_a_write_back_whole(tmp_path, monkeypatch, name, at):
    volume, write, calls = store(tmp_path / name, IDS), os.write, []
    checkout = volio.check_out(volume, WHOLE)

    def interrupted_write(*arguments):
        calls.append(1)
        if len(calls) >= at:  # an impatient user presses it again and again
            _thread.interrupt_main()
        return write(*arguments)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "write", interrupted_write)
        volio.write_back(checkout, IDS + 1)
    signal.signal(signal.SIGINT, previous)
    np.testing.assert_array_equal(volume[0].to_ndarray(), IDS + 1)
    assert volio.write_back(checkout, IDS + 1) == 0
    volio.undo_write_back(volume)
    np.testing.assert_array_equal(volume[0].to_ndarray(), IDS)
    assert not leftovers(tmp_path)


@pytest.mark.parametrize(
    ("values", "error"),
    [
        (70_000, volio.OptionError),
        (np.full(IDS.shape, 70_000, "u4"), volio.OptionError),
        (np.full(IDS.shape, -1), volio.OptionError),
        (np.nan, volio.OptionError),
        (np.ones((3, 3), "u2"), volio.RoiError),
    ],
)
def test_values_that_do_not_fit_are_refused(tmp_path, values, error):
    array = prepare_ds(tmp_path / "a.zarr", "ids", WHOLE, (1, 1, 1), "u2")
    array[WHOLE] = np.full(IDS.shape, 65_535, "u8")
    with pytest.raises(error, match="do not fit"):
        array[WHOLE] = values
    assert (array.to_ndarray() == 65_535).all()


def test_threads_that_are_first_to_meet_a_unit_all_know_it():
    code = """
from concurrent.futures import ThreadPoolExecutor
from napari_volio.geometry.units import parse_unit
print(*ThreadPoolExecutor(4).map(parse_unit, ["nm", "um", "mm", "ms"]))
"""
    assert run_script(code).stdout.split() == [
        "nanometer",
        "micrometer",
        "millimeter",
        "millisecond",
    ]


@pytest.mark.parametrize("failure", [MemoryError, OverflowError, SystemError])
def test_an_hdf5_dataset_with_no_chunks_yet_reads_as_its_fill_value(tmp_path, monkeypatch, failure):
    """Asked for such a chunk, h5py fails in one of these ways, by what was last in memory."""
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("a", IDS.shape, "u4", chunks=(2, 8, 300), fillvalue=7, compression=1)

    def dataset_that_fails_so(leaf, file):
        stand_in = MagicMock()
        stand_in.id.read_direct_chunk.side_effect = failure
        stand_in.__getitem__.side_effect = file["a"].__getitem__
        return stand_in

    monkeypatch.setattr(Hdf5Chunks, "dataset", dataset_that_fails_so)
    np.testing.assert_array_equal(volio.open_ds(tmp_path / "a.h5", "a").to_ndarray(), 7)


def test_a_thread_can_finish_its_write_after_the_main_thread_has_ended(tmp_path):
    code = """
import threading
roi = volio.Roi((0, 0), (64, 64))
array = volio.prepare_ds(sys.argv[1], "a", roi, (1, 1), "u1", chunks=8)
array[roi] = 1

def write_late():
    threading.main_thread().join()
    array[roi] = 7

threading.Thread(target=write_late).start()
"""
    run = run_script(code, tmp_path / "a.zarr")
    assert (volio.open_ds(tmp_path / "a.zarr").to_ndarray() == 7).all(), run.stderr
