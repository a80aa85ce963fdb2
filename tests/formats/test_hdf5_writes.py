"""A write to an HDF5 file happens wholly or not at all, whoever else uses the file."""

import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import psutil
import pytest
import writers as w
from checks import leftovers
from killing import run_killed, run_script, start_script

import napari_volio as volio
from napari_volio import Array, Roi, export_roi, list_datasets, open_ds, prepare_ds

DATA = w.noise((8, 64, 600), "u4")
WHOLE = Roi((0, 0, 0), DATA.shape)
posix = pytest.mark.skipif(os.name == "nt", reason="Windows has no such limit or signal")
WRITES = {
    "assignment": "volio.open_ds(path, 'ids', 'r+')[roi] = new",
    "write-back": "volio.write_back(volio.check_out(volio.open_ds(path, 'ids'), roi), new)",
    "export": (
        "volio.export_roi(volio.Array(new, roi, (1, 1, 1)), None, path, 'ids', overwrite=True, "
        "compressor='zstd')"
    ),
}
SETTING = """
import numpy as np
path, roi = sys.argv[1], volio.Roi((0, 0, 0), (8, 64, 600))
new = np.random.default_rng(1).integers(1, 2**20, (8, 64, 600), "u4")
"""
NEW = np.random.default_rng(1).integers(1, 2**20, DATA.shape, "u4")
APPLYING = ("napari_volio.storage.undo_log", "write_at")


@pytest.fixture
def short_patience(monkeypatch):
    from napari_volio.storage import retrying

    monkeypatch.setattr(retrying, "FILE_IN_USE", retrying.Patience(3, 0.001, 0.01))


def make(path, libver=None, ballast=0):
    with h5py.File(path, "w", libver=libver) as file:
        file.create_dataset("ids", data=DATA, chunks=(2, 32, 100), compression="gzip")
        file["other"] = w.noise((ballast + 2, 1024), "u1")
    return path


def content(path):
    with h5py.File(path, "r") as file:
        assert file["other"].shape[1] == 1024
        return file["ids/s0" if isinstance(file["ids"], h5py.Group) else "ids"][...]


@posix
@pytest.mark.parametrize("write", WRITES)
def test_a_limit_on_the_files_size_leaves_it_as_it_was(tmp_path, write):
    path = make(tmp_path / "a.h5", ballast=4000)
    before, limit = path.read_bytes(), path.stat().st_size + 100_000
    code = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))"
    run = run_script(code + SETTING + WRITES[write], path)
    assert run.returncode == 1 and "DestinationError" in run.stderr.splitlines()[-1], run.stderr
    assert path.read_bytes() == before and not leftovers(tmp_path)
    volio.check_out(open_ds(path, "ids"), WHOLE)  # it does not count as interrupted


@posix
def test_a_zstd_export_that_outgrows_the_limit_says_so(tmp_path):
    code = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))"
    run = run_script(code + SETTING + WRITES["export"], tmp_path / "a.h5")
    assert run.returncode == 1 and "DestinationError" in run.stderr.splitlines()[-1], run.stderr
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("write", WRITES)
def test_a_kill_while_hdf5_has_a_latest_format_file_open(tmp_path, write):
    path = make(tmp_path / "a.h5", "latest")
    code = """
import h5py
close = h5py.File.close
def dying_close(file):
    if file.mode == "r+" and "other" in file:
        file.flush()
        die()
    close(file)
h5py.File.close = dying_close
"""
    assert run_script(code + SETTING + WRITES[write], path).returncode in (-9, 137)
    np.testing.assert_array_equal(content(path), DATA)
    open_ds(path, "ids", "r+")[WHOLE] = NEW  # the tail that the kill left is taken back into use
    np.testing.assert_array_equal(content(path), NEW)


@pytest.mark.parametrize("libver", [None, "latest"])
@pytest.mark.parametrize("write", ["assignment", "export"])
def test_every_prefix_of_a_commit_is_taken_back(tmp_path, write, libver):
    from napari_volio.storage.undo_log import UndoLog

    (tmp_path / "killed").mkdir()
    path = make(tmp_path / "killed/a.h5", libver)
    with h5py.File(path, "r+", libver=libver) as file:  # so that several pages hold what changes
        for index in range(40):
            file[f"a{index}"] = DATA[0, :2]
    before = path.read_bytes()
    run_killed((APPLYING[0], "UndoLog.apply", 1), SETTING + WRITES[write], path)
    edits = list(UndoLog(path).edits())
    assert len(edits) > 1
    for count in range(len(edits) + 1):
        copy = w.copy_tree(path.parent, tmp_path / str(count)) / "a.h5"
        with copy.open("r+b") as file:
            for edit in edits[:count]:
                file.seek(edit.offset)
                file.write(edit.new)
        expected = NEW if count == len(edits) else DATA
        np.testing.assert_array_equal(open_ds(copy, "ids").to_ndarray(), expected)
        np.testing.assert_array_equal(content(copy), expected)
        assert count == len(edits) or copy.read_bytes().startswith(before)
        assert not list(copy.parent.glob("*.volio-undo"))
        shutil.rmtree(copy.parent)


def half_committed(tmp_path):
    path = make(tmp_path / "a.h5")
    run_killed((*APPLYING, 6), SETTING + WRITES["assignment"], path)
    assert (tmp_path / "a.h5.volio-undo").exists()
    return path


def test_a_log_is_not_applied_to_another_file(tmp_path):
    path = half_committed(tmp_path)
    with h5py.File(path, "w") as file:
        file.create_dataset("ids", data=DATA + 1, chunks=(2, 32, 100), compression="gzip")
    replaced = path.read_bytes()
    np.testing.assert_array_equal(open_ds(path).to_ndarray(), DATA + 1)
    assert path.read_bytes() == replaced


def test_a_log_is_not_applied_over_another_programs_write(tmp_path):
    from napari_volio.storage.undo_log import UndoLog

    path = half_committed(tmp_path)
    with path.open("r+b") as file:
        file.seek(list(UndoLog(path).edits())[-1].offset)
        file.write(b"someone else")
    with pytest.raises(volio.CorruptDataError, match=r"cut short.*a\.h5\.volio-undo"):
        open_ds(path, "ids")


@posix
def test_ctrl_c_in_the_midst_of_a_write_changes_nothing(tmp_path, monkeypatch):
    path, write = make(tmp_path / "a.h5"), os.write
    before = path.read_bytes()
    monkeypatch.setattr(os, "write", lambda *a: (signal.raise_signal(signal.SIGINT), write(*a))[1])
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        open_ds(path, "ids", "r+")[WHOLE] = NEW
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler
    assert path.read_bytes() == before


def test_another_programs_datasets_survive_our_exports(tmp_path):
    path = make(tmp_path / "a.h5", ballast=20_000)
    other = """
import h5py, os, sys, time
count = 0
while not os.path.exists(sys.argv[1] + ".stop"):
    try:
        with h5py.File(sys.argv[1], "r+") as file:
            file[f"theirs/{count}"] = [[count]]
        count += 1
        print(count, flush=True)
    except OSError:
        pass
    time.sleep(0.01)
"""
    command = [sys.executable, "-c", other, str(path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        try:
            for index in range(5):
                export_roi(Array(DATA, WHOLE, (1, 1, 1)), None, path, f"ours/{index}")
        finally:
            (tmp_path / "a.h5.stop").touch()
        count = int(["1", *process.stdout.read().split()][-1])
    with h5py.File(path, "r") as file:
        assert [file[f"theirs/{n}"][0, 0] for n in range(count)] == list(range(count))
        np.testing.assert_array_equal([file[f"ours/{n}/s0"] for n in range(5)], [DATA] * 5)


def test_a_program_that_ignores_locks_keeps_its_write(tmp_path, monkeypatch):
    from napari_volio.storage.transactions import Transaction

    if os.name == "nt":
        pytest.skip("there, no program can ignore the lock")
    path, commit = make(tmp_path / "a.h5"), Transaction.commit
    code = "import h5py\nwith h5py.File(sys.argv[1], 'r+', locking=False) as f: f['b'] = [[7, 7]]"

    def late_commit(self, durable):
        assert not run_script(code, path).stderr
        commit(self, durable)

    monkeypatch.setattr(Transaction, "commit", late_commit)
    with pytest.raises(volio.DestinationError, match="another program wrote"):
        open_ds(path, "ids", "r+")[WHOLE] = NEW
    np.testing.assert_array_equal(content(path), DATA)
    assert (open_ds(path, "b").to_ndarray() == 7).all()


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_a_handle_without_a_lock_in_this_process_is_refused(tmp_path, mode):
    path = make(tmp_path / "a.h5")
    array = open_ds(path, "ids", "r+")
    dataset = h5py.File(path, mode, locking=False)["ids"]
    with pytest.raises(volio.DestinationError, match="open in this program"):
        array[WHOLE] = NEW
    dataset.file.close()
    array[WHOLE] = NEW


def test_a_file_that_stays_open_elsewhere_is_refused_before_the_work(tmp_path, short_patience):
    path, blocks = make(tmp_path / "a.h5"), []
    code = "import h5py; file = h5py.File(sys.argv[1], 'r'); print(flush=True); input()"
    with start_script(code, path) as holder:
        holder.stdout.readline()
        with pytest.raises(volio.DestinationError, match="open in another program"):
            export_roi(open_ds(path, "ids"), None, path, "b", progress=lambda *a: blocks.append(a))
        holder.communicate("\n")
    assert not blocks and not leftovers(tmp_path)


WORKER = """
path, worker = sys.argv[1], int(sys.argv[2])
raw, out = volio.open_ds(path, "ids"), volio.open_ds(path, "out", "r+")
for turn in range(5):
    for y in range(0, 64, 16):
        roi = volio.Roi((2 * worker, y, 0), (2, 16, 600))
        out[roi] = raw.to_ndarray(roi) + turn
        for _ in range(4):
            assert volio.open_ds(path, "ids").to_ndarray(roi).all()
"""


def test_workers_read_and_write_one_file(tmp_path):
    path = make(tmp_path / "a.h5")
    prepare_ds(path, "out", WHOLE, (1, 1, 1), "u4", chunks=(4, 32, 100))
    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(lambda worker: run_script(WORKER, path, worker), range(4)))
    assert [run.stderr for run in runs] == [""] * 4
    with h5py.File(path, "r") as file:
        np.testing.assert_array_equal(file["out"], DATA + 4)
    assert not leftovers(tmp_path)


def test_reading_does_not_keep_another_program_from_writing(tmp_path):
    path = make(tmp_path / "a.h5")
    code = "import h5py\nfor _ in range(200): h5py.File(sys.argv[1], 'r+').close()"
    if os.name == "nt":
        pytest.skip("there, the other program's lock refuses our reads")
    array = open_ds(path, "ids")
    with start_script(code, path) as writer:
        while writer.poll() is None:
            np.testing.assert_array_equal(array.to_ndarray(), DATA)
        assert writer.stderr.read() == ""


@pytest.mark.skipif(sys.platform == "darwin", reason="it does not count a process's writes")
def test_the_cost_follows_what_is_written(tmp_path):
    if os.name == "nt" and not psutil.Process().io_counters().write_bytes:
        pytest.skip("Wine does not count a process's writes")
    path = make(tmp_path / "a.h5", ballast=5000)
    data = np.random.default_rng(0).integers(0, 256, (16, 64, 64), "u1")
    source, count = Array(data, Roi((0, 0, 0), data.shape), (1, 1, 1)), 20

    def written():
        counters = psutil.Process().io_counters()
        return getattr(counters, "write_chars", counters.write_bytes)

    export_roi(source, None, path, "first")
    before = written()
    for index in range(count):
        export_roi(source, None, path, f"roi_{index}")
    assert written() - before < 3 * count * data.nbytes
    assert len(list_datasets(path)) == count + 3


def test_a_write_larger_than_the_memory_for_it(tmp_path, monkeypatch):
    from napari_volio.storage import transactions

    monkeypatch.setattr(transactions, "_HELD_IN_MEMORY", 10_000)
    path = w.write_h5(tmp_path / "a.h5", "ids", DATA)
    open_ds(path, mode="r+")[Roi((1, 3, 5), (7, 60, 590))] = NEW[1:, 3:63, 5:595]
    expected = DATA.copy()
    expected[1:, 3:63, 5:595] = NEW[1:, 3:63, 5:595]
    with h5py.File(path, "r") as file:
        np.testing.assert_array_equal(file["ids"], expected)


def test_datasets_that_are_made_of_other_files_are_not_written(tmp_path):
    w.write_h5(tmp_path / "part.h5", "a", DATA)
    layout = h5py.VirtualLayout(DATA.shape, "u4")
    layout[...] = h5py.VirtualSource("part.h5", "a", DATA.shape)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("external", data=DATA, external=str(tmp_path / "a.raw"))
    for name in ("virtual", "external"):
        with pytest.raises(volio.ReadOnlyError, match="other files"):
            open_ds(tmp_path / "a.h5", name, "r+")
