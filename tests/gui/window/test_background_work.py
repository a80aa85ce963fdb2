"""What jobs and loads guarantee when they fail, are abandoned, or outlive their widget."""

import subprocess
import sys
import threading

import numpy as np
import pytest
from napari.utils.notifications import notification_manager
from qtpy.QtCore import QEvent, QThreadPool, QTimer
from qtpy.QtWidgets import QApplication, QWidget

from napari_volio.errors import ConflictError, OptionError, warn
from napari_volio.gui.widgets.jobs import JobBar
from napari_volio.gui.widgets.loading import Loader

# Quits napari while a server does not answer, an export runs and a write-back has only begun.
QUITTING = """
import threading, time
import napari
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QApplication
from napari_volio.arrays.threads import run_all
from napari_volio.gui.widgets.jobs import JobBar
from napari_volio.gui.widgets.loading import Loader

viewer = napari.Viewer()
export, edit = JobBar(), JobBar()

def cancellable():
    assert export.cancel.wait(60)
    time.sleep(0.2)
    print("cleaned")

def write_back():
    edit.cancel.wait(60)
    time.sleep(0.5)
    run_all([lambda: None] * 4, workers=2)  # a pool takes no tasks once Python is exiting
    print("written")

Loader(export).start(threading.Event().wait, print)
export.start(cancellable, lambda _: None)
edit.start(write_back, lambda _: None, cancellable=False)
QTimer.singleShot(0, QApplication.quit)
napari.run()
"""


@pytest.fixture
def notifications(qtbot):
    notification_manager.records.clear()
    return lambda: [str(record.message) for record in notification_manager.records]


@pytest.fixture
def release():
    """An event that work waits for, like an answer from a slow server."""
    event = threading.Event()
    yield event
    event.set()


def fail():
    raise ConflictError("It has changed", "a.zarr")  # this is a RuntimeError too


def test_a_failure_is_one_notification(qtbot, notifications):
    job, results = JobBar(), []
    loader = Loader(job)
    job.start(fail, results.append)
    loader.start(fail, results.append)
    qtbot.waitUntil(lambda: not job.busy and not loader.busy)
    assert notifications() == ["It has changed: a.zarr"] * 2
    assert not results and job.isHidden()


@pytest.mark.filterwarnings("always::napari_volio.VolioWarning")
def test_a_warning_of_a_job_is_shown(qtbot, notifications):
    job = JobBar()
    job.start(lambda: warn("It is odd", "a.zarr"), lambda _: None)
    qtbot.waitUntil(lambda: not job.busy)
    assert notifications() == ["It is odd: a.zarr"]


def test_one_job_runs_at_a_time(qtbot, release):
    job, threads = JobBar(), []
    job.start(release.wait, lambda _: threads.append(threading.current_thread()))
    with pytest.raises(OptionError, match="running"):
        job.start(fail, print)
    release.set()
    qtbot.waitUntil(lambda: not job.busy)
    assert threads == [threading.main_thread()]


def test_slow_work_holds_up_no_other(qtbot, release):
    job, results = JobBar(), []
    loader, pool = Loader(job), QThreadPool.globalInstance()
    for _ in range(pool.maxThreadCount() + 1):
        pool.start(lambda: release.wait(60) and None)
        loader.start(lambda: [release.wait(60)], lambda _: None)
    job.start(lambda: "job", results.append)
    loader.start(lambda: ["load"], results.append)
    qtbot.waitUntil(lambda: sorted(results) == ["job", "load"])
    release.set()
    qtbot.waitUntil(lambda: not loader.busy)


def test_abandoned_results_and_errors_are_dropped(qtbot, notifications, release):
    parent, results, first_is_posted = QWidget(), [], threading.Event()

    def produce():
        yield "under way"
        first_is_posted.set()
        release.wait(60)
        fail()

    loader = Loader(parent)
    loader.start(produce, results.append)
    assert first_is_posted.wait(60)
    loader.abandon_all()
    loader.start(lambda: ["wanted"], results.append)
    release.set()
    qtbot.waitUntil(lambda: not loader.busy)
    assert results == ["wanted"] and not notifications()


def test_a_quick_load_leaves_the_event_loop_time(qtbot):
    parent, results, counts = QWidget(), [], [0]
    loader = Loader(parent)
    timer = QTimer(interval=0, timeout=lambda: counts.append(len(results)))
    timer.start()
    loader.start(lambda: range(5000), results.append)
    qtbot.waitUntil(lambda: not loader.busy, timeout=60_000)
    timer.stop()
    assert results == list(range(5000)) and np.diff([*counts, 5000]).max() <= 1000


def test_work_outlives_its_widget(qtbot, notifications, release):
    job, results, finished = JobBar(), [], []

    def work():
        release.wait(60)
        job.report(1, 2)
        finished.append(threading.current_thread())
        return ["result"]

    job.start(work, results.append)
    loader = Loader(job)
    loader.start(work, results.append)
    job.deleteLater()
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    release.set()
    qtbot.waitUntil(lambda: len(finished) == 2 and not any(t.is_alive() for t in finished))
    qtbot.wait(50)
    assert not results and not notifications()


def test_quitting_waits_for_jobs_and_not_for_loads():
    run = subprocess.run(
        [sys.executable, "-c", QUITTING], capture_output=True, text=True, timeout=120
    )
    assert (run.returncode, sorted(run.stdout.split())) == (0, ["cleaned", "written"]), run.stderr
