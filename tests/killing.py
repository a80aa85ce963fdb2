"""Running part of the product in a process that dies, by SIGKILL, at a chosen call."""

import subprocess
import sys

PRELUDE = """
import importlib, os, signal, sys
import napari_volio as volio
from napari_volio.datasets import staging

def kill_at(module, name, call):
    *owners, name = name.split(".")
    owner = importlib.import_module(module)
    for part in owners:
        owner = getattr(owner, part)
    original, calls = getattr(owner, name), []
    def dying(*args, **options):
        calls.append(1)
        if len(calls) >= call:
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        return original(*args, **options)
    setattr(owner, name, dying)
"""


def run_script(code, *arguments):
    command = [sys.executable, "-c", PRELUDE + code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def run_killed(point, code, *arguments):
    """`point` is a module, a function in it, and the number of the fatal call."""
    run = run_script(f"kill_at{point!r}\n{code}", *arguments)
    assert run.returncode in (-9, 15), f"the process was not killed at {point}: {run.stderr}"
