"""Running part of the product in a process that dies, with no cleaning up, at a chosen call."""

import subprocess
import sys

KILLED = 137
PRELUDE = f"""
import importlib, os, signal, sys
import napari_volio as volio

def die():
    if os.name == "nt":
        os.kill(os.getpid(), {KILLED})  # TerminateProcess, with this exit code
    os.kill(os.getpid(), signal.SIGKILL)

def kill_at(module, name, call):
    *owners, name = name.split(".")
    owner = importlib.import_module(module)
    for part in owners:
        owner = getattr(owner, part)
    original, calls = getattr(owner, name), []
    def dying(*args, **options):
        calls.append(1)
        if len(calls) >= call:
            die()
        return original(*args, **options)
    setattr(owner, name, dying)
"""


def command_for(code, *arguments):
    return [sys.executable, "-c", PRELUDE + code, *map(str, arguments)]


def run_script(code, *arguments, **options):
    command = command_for(code, *arguments)
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def start_script(code, *arguments, **options):
    """A process that runs beside the test, and talks to it in lines."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(command_for(code, *arguments), text=True, **pipes, **options)


def run_killed(point, code, *arguments):
    """`point` is a module, a function in it, and the number of the fatal call."""
    run = run_script(f"kill_at{point!r}\n{code}", *arguments)
    assert run.returncode in (-9, KILLED), f"the process was not killed at {point}: {run.stderr}"
