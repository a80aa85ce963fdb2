"""Real kills and a really full disk, against the model in `machine.py`. Run it with `make soak`."""

import argparse
import multiprocessing
import os
import shutil
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

from checks import leftovers
from machine import FORMATS, Machine

import napari_volio as volio

SHAPE, CHUNKS = (4, 32, 1104), (2, 16, 276)
OPERATIONS_PER_CONTAINER = 25


def run_when_started(machine, operation, started):
    started.send(True)
    machine.run(operation)


def killed(machine, operation, durations):
    """Run it in a process that is killed at a random moment. False if it was done by then."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.Process(target=run_when_started, args=(machine, operation, sender))
    process.start()
    receiver.recv()
    start, key = time.perf_counter(), (machine.format, operation.kind)
    # The first of its kind runs to the end, which shows how long one takes.
    process.join(machine.chance.uniform(0, 1.1 * durations[key]) if key in durations else None)
    if process.exitcode is None:
        process.kill()
        process.join()
    elif key not in durations:
        durations[key] = time.perf_counter() - start
    assert process.exitcode != 1, "the operation raised an error"
    return process.exitcode != 0


def out_of_space(machine, operation, _durations):
    """Run it with little or no space left. False if that was enough."""
    filler = machine.path.parent / "filler"
    room = 4096 * int(2 ** machine.chance.uniform(-1, 10))
    with filler.open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, max(1, shutil.disk_usage(filler).free - room))
    try:
        machine.run(operation)
    except volio.DestinationError:
        return True
    finally:
        filler.unlink()
    return False


def soak(parent, interrupt, count, seed):
    """Interrupt `count` operations in each format, and print what each left."""
    durations = {}
    for format_ in FORMATS:
        outcomes = Counter()
        while outcomes["old"] + outcomes["new"] < count:
            seed += 1
            with tempfile.TemporaryDirectory(dir=parent) as folder:
                machine = Machine(Path(folder), format_, seed, SHAPE, CHUNKS)
                for _ in range(OPERATIONS_PER_CONTAINER):
                    step(machine, interrupt, durations, outcomes)
        print(f"{interrupt.__name__:13} {format_:8} {dict(outcomes)}", flush=True)


def step(machine, interrupt, durations, outcomes):
    operation = machine.plan(*machine.chance.choice(machine.possible()))
    if not interrupt(machine, operation, durations):
        machine.accept(operation)
        return
    folder = machine.path.parent
    outcomes["left an undo log"] += any(folder.glob("*.volio-undo"))
    outcomes["left hidden files"] += bool(leftovers(folder))
    outcome = machine.judge_interrupted(operation)
    outcomes[outcome] += 1
    if outcome == "new" and operation.kind != "build":
        machine.datasets[operation.name] = operation.new
    if operation.kind in ("write back", "undo") and operation.name in machine.datasets:
        machine.forget_undo(operation.name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--small-disk", type=Path, help="an empty file system that may be filled")
    parser.add_argument("--fills", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.small_disk:
        # Or the check of free space would refuse most exports before they meet the full disk.
        volio.export.publishing.require_space = lambda *_: None
        soak(arguments.small_disk, out_of_space, arguments.fills // len(FORMATS), arguments.seed)
    soak(None, killed, arguments.kills // len(FORMATS), arguments.seed)
