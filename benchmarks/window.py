"""Take one measurement in a real napari window. It is run like measure.py, and needs a display.

The tool "memory" is a reader that hands napari the same voxels in numpy arrays, which it has loaded
beforehand. It shows what napari itself takes. A file's name may start with "server/", to read it
through server.py.
"""

import json
import os
import random
import statistics
import sys
import threading
import time
import urllib.request
import warnings
from contextlib import ExitStack
from pathlib import Path

os.environ["NAPARI_CONFIG"] = ""  # the user's settings are neither used nor changed
os.environ["NO_PROXY"] = "127.0.0.1"

import napari
import numpy as np
import psutil
from measure import COLD_PLANE, Memory, timed
from napari.plugins.io import read_data_with_plugins
from npe2 import DynamicPlugin
from qtpy.QtCore import QEventLoop, Qt, QTimer
from server import serving

import napari_volio as volio
from napari_volio.gui.drawing.screen import Screen

OURS = "napari-volio"
WINDOW_SIZE = (1400, 900)
BROWSING_SECONDS = 600
BROWSING_BUDGET = 2**30


class Window:
    """A viewer that has shown the tiny volume once, so that no import or shader is timed."""

    def __init__(self, folder, name, tool, stack):
        self.tool = tool
        self.viewer = napari.Viewer()
        self.viewer.window.resize(*WINDOW_SIZE)
        self.canvas = self.viewer.window._qt_viewer.canvas.native
        self.base = stack.enter_context(serving(folder)) if "server/" in name else folder
        name = name.removeprefix("server/")
        plugin = stack.enter_context(DynamicPlugin("memory"))

        @plugin.contribute.reader(filename_patterns=["*"], accepts_directories=True)
        def get_reader(path):
            return self.read_from_memory

        self.load(folder, f"tiny/{name}")
        self.open(f"tiny/{name}")
        self.until_sharp()
        self.viewer.layers.clear()
        self.name = f"full/{name}"
        self.load(folder, self.name)
        self.idle(0.3)

    def load(self, folder, name):
        if self.tool == "memory":
            self.levels = [level.to_ndarray() for level in volio.open_multiscale(folder / name)]

    def read_from_memory(self, path):
        data = self.levels if len(self.levels) > 1 else self.levels[0]
        return [(data, {"contrast_limits": (0, 255)}, "image")]

    def open(self, name=None):
        self.viewer.open(f"{self.base}/{name or self.name}", plugin=self.tool)

    def go_to(self, z):
        self.viewer.dims.set_current_step(self.viewer.dims.ndim - 3, z)

    def run_until(self, is_over):
        """Let the window run by itself, and return the longest time for which it did not answer."""
        times = [time.perf_counter()]
        loop = QEventLoop()

        def look():
            times.append(time.perf_counter())
            if is_over():
                loop.quit()

        timer = QTimer(interval=2, timerType=Qt.TimerType.PreciseTimer, timeout=look)
        timer.start()
        loop.exec()
        timer.stop()
        return max(np.diff(times))

    def idle(self, seconds):
        end = time.perf_counter() + seconds
        return self.run_until(lambda: time.perf_counter() > end)

    def is_sharp(self):
        """Tell whether the final picture has been handed to napari, and napari has drawn it."""
        if self.viewer.window._qt_viewer.canvas._scene_canvas._update_pending:
            return False
        return self.tool != OURS or not Screen.of(self.viewer).is_busy

    def until_sharp(self):
        return self.run_until(self.is_sharp)


def processor_seconds():
    """Add up the processor time so far: of our loading threads, and of all the others."""
    loading = {item.native_id for item in threading.enumerate() if item.name.startswith("volio")}
    seconds = {"drawing": 0, "decoding": 0, "system": 0}
    for thread in psutil.Process().threads():
        if thread.id in loading:
            seconds["decoding"] += thread.user_time
            seconds["system"] += thread.system_time
        else:
            seconds["drawing"] += thread.user_time + thread.system_time
    return seconds


def first_plane(window):
    """Open a volume until its plane is drawn, and step through chunks that are loaded."""

    def open_and_draw():
        window.open()
        window.until_sharp()

    def step_and_draw(z):
        window.go_to(z)
        window.until_sharp()

    drawings = []
    window.canvas.frameSwapped.connect(lambda: drawings.append(None))
    before = processor_seconds()
    first = timed(open_and_draw)
    profile = {kind: seconds - before[kind] for kind, seconds in processor_seconds().items()}
    profile["drawings"] = len(drawings)
    steps = []
    for z in [62, 61, 60, 59, 58, 57, 56, 57, 58, 59, 60] * 3:
        window.idle(0.1)
        steps.append(timed(step_and_draw, z))
    return {"first": first, "step": statistics.median(steps[11:]), **profile}


def freezes(window):
    """Jump, scroll and zoom into chunks that are not loaded, as fast as a user would."""
    window.open()
    window.until_sharp()
    camera = window.viewer.scene.camera

    def longest_freeze(moves, pause):
        longest = 0
        for move in moves:
            QTimer.singleShot(0, move)
            longest = max(longest, window.idle(pause))
        return max(longest, window.until_sharp())

    def zoom_in():
        camera.zoom *= 1.25

    camera.center = (0, 500, 500)
    zoom = longest_freeze([zoom_in] * 8, 0.05)
    camera.center = (0, 1500, 1500)
    window.until_sharp()
    scroll = longest_freeze([lambda z=z: window.go_to(z) for z in range(50, 80)], 0.05)
    window.go_to(0)
    camera.center = (0, 500, 1500)
    window.until_sharp()
    jump = longest_freeze([lambda: window.go_to(COLD_PLANE + 20)], 0.05)
    return {"jump": jump, "scroll": scroll, "zoom": zoom}


def jump(window):
    """At full resolution, jump to a plane of which no level is loaded."""
    window.open()
    window.viewer.scene.camera.zoom = 1
    window.until_sharp()
    volio.cache.clear()
    window.idle(6)  # by now, napari-volio also checks that the dataset is still the same
    layer = window.viewer.layers[0]
    pictures = []

    def note_picture():
        if (layer._slice.image.raw[::32, ::32] > 0).mean() > 0.99:
            pictures.append(time.perf_counter())

    layer.events.set_data.connect(note_picture)
    start = time.perf_counter()
    window.go_to(COLD_PLANE)
    window.until_sharp()
    return {"coarse": pictures[0] - start, "sharp": time.perf_counter() - start}


def round_trips(window):
    """Count the round trips in a row that a reader makes before napari gets its layers."""

    def rounds():
        with urllib.request.urlopen(f"{window.base}/rounds") as reply:
            return int(reply.read())

    rounds()
    url = f"{window.base}/{window.name}"
    seconds = timed(lambda: read_data_with_plugins([url], plugin=window.tool, stack=False))
    return {"rounds": rounds(), "time": seconds}


def browsing(window):
    """Jump, step, pan and zoom at random, often without waiting, in a volume beyond the budget."""
    volio.cache.budget = BROWSING_BUDGET
    memory = Memory()
    window.open()
    camera = window.viewer.scene.camera
    depth, height, width = window.viewer.layers[0].data.shape
    chance = random.Random(0)
    end = time.perf_counter() + BROWSING_SECONDS
    moves = 0
    while time.perf_counter() < end:
        moves += 1
        kind = chance.choice(["jump", "step", "step", "pan", "zoom"])
        if kind == "jump":
            window.go_to(chance.randrange(depth))
        elif kind == "step":
            window.go_to(window.viewer.dims.current_step[0] + chance.choice([-1, 1]))
        elif kind == "pan":
            camera.center = (0, chance.randrange(height), chance.randrange(width))
        else:
            camera.zoom = 2 ** chance.uniform(-3, 2)
        window.idle(chance.choice([0.02, 0.1, 0.5]))
    return {"moves": moves, "budget": BROWSING_BUDGET, **memory.figures()}


JOBS = {job.__name__: job for job in (first_plane, freezes, jump, round_trips, browsing)}


def main():
    warnings.simplefilter("ignore")
    job, folder, name, tool = sys.argv[1:]
    with ExitStack() as stack:
        window = Window(Path(folder), name, tool, stack)
        print(json.dumps(JOBS[job](window)))
        window.viewer.close()


if __name__ == "__main__":
    main()
