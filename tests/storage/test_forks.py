"""Workers that are forked, as daisy's are."""

import os
import subprocess
import sys

import pytest
import writers as w
from killing import run_script
from serving import bucket_server

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
DATA = w.noise((6, 12, 12))
IN_A_CHILD = """
if (child := os.fork()) == 0:
    signal.alarm(20)
    import napari_volio as volio
    print(volio.open_ds(sys.argv[1]).to_ndarray().sum(), flush=True)
    os._exit(0)
sys.exit(os.waitpid(child, 0)[1] != 0)
"""


def test_the_child_is_first_to_import_us_after_its_parent_used_tensorstore(tmp_path):
    path = w.write_zarr(tmp_path / "a.zarr", "a", DATA, version=3, shards=(6, 12, 12)) / "a"
    parent = """
import os, signal, sys, tensorstore
spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": sys.argv[1]}}
tensorstore.open(spec).result().read().result()
"""
    command = [sys.executable, "-c", parent + IN_A_CHILD, path]
    run = subprocess.run(command, capture_output=True, text=True)
    assert (run.returncode, run.stdout.strip()) == (0, str(DATA.sum())), run.stderr


def test_the_parent_has_read_from_a_bucket(tmp_path, monkeypatch):
    w.write_zarr(tmp_path / "a.zarr", "a", DATA)
    with bucket_server(tmp_path) as endpoint:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        run = run_script(
            "volio.open_ds(sys.argv[1]).to_ndarray()" + IN_A_CHILD, "s3://lab/a.zarr/a"
        )
    assert (run.returncode, run.stdout.strip()) == (0, str(DATA.sum())), run.stderr


def test_a_child_does_not_keep_the_lock_of_a_parent_that_was_killed(tmp_path):
    from napari_volio.storage.locks import is_held

    code = """
import pathlib, time
from napari_volio.storage.locks import locked
with locked(pathlib.Path(sys.argv[1])):
    ready, tell = os.pipe()
    if os.fork() == 0:
        os.write(tell, b".")
        os.closerange(0, 3)
        time.sleep(5)
        os._exit(0)
    os.read(ready, 1)
    die()
"""
    run_script(code, tmp_path / "lock")
    assert (tmp_path / "lock").exists() and not is_held(tmp_path / "lock")


def test_a_fork_in_the_midst_of_loading_a_library_is_an_error_and_no_hang(tmp_path):
    (tmp_path / "slow.py").write_text("import __main__; __main__.began.set(); __main__.go.wait()")
    code = """
import threading
from napari_volio.storage import forks
sys.path.append(sys.argv[1])
began, go = threading.Event(), threading.Event()
threading.Thread(target=forks.load, args=["slow"]).start()
began.wait()
if os.fork() == 0:
    signal.alarm(20)
    try:
        forks.load("slow")
    except volio.BusyError:
        print("refused", flush=True)
    os._exit(0)
go.set()
os.wait()
"""
    run = run_script(code, tmp_path)
    assert run.stdout.strip() == "refused", run.stderr
