"""Every operation, with a fault at each of its steps in turn, agrees with a numpy model."""

import itertools
import shutil

import faults
import pytest
import writers as w
from checks import leftovers
from machine import FORMATS, Machine

import napari_volio as volio
from napari_volio.export.destinations import base

KINDS = {"create", "write", "export", "overwrite", "write back", "undo", "build"}
TRIES = itertools.count()
pytestmark = pytest.mark.filterwarnings("ignore::napari_volio.VolioWarning")


@pytest.fixture(autouse=True)
def tiny_levels(monkeypatch):
    monkeypatch.setattr(base, "SMALLEST_SIDE", 8)


def with_each_fault(machine, operation):
    folder, saved = machine.path.parent, machine.path.parent.with_name("saved")
    w.copy_tree(folder, saved)
    for step in itertools.count():
        for kind in faults.KINDS:
            failure = None
            with faults.injected(kind, step) as fault:
                try:
                    machine.run(operation)
                except (volio.DestinationError, faults.Killed) as error:
                    failure = error
            if not fault.happened:
                assert failure is None
                shutil.rmtree(saved)
                return
            outcome = machine.judge_interrupted(operation)
            if failure is None:
                assert outcome == "new" or operation.kind == "build", (kind, step)
            elif kind == "error" and operation.kind not in ("write", "undo"):
                assert outcome == "old", (kind, step)
            # Not deleted, or the copy could get the inode by which a journal knows its own folder,
            # and would then pass for the original with its file replaced.
            folder.rename(folder.with_name(f"tried-{next(TRIES)}"))
            w.copy_tree(saved, folder)


@pytest.mark.parametrize(("seed", "format_"), list(enumerate(FORMATS)))
def test_a_fault_at_each_step(tmp_path, seed, format_):
    (tmp_path / "data").mkdir()
    machine, done = Machine(tmp_path / "data", format_, seed, (2, 4, 16), (2, 4, 4)), set()
    while done != KINDS:
        untried = [pair for pair in machine.possible() if pair[0] not in done]
        operation = machine.plan(*machine.chance.choice(untried or machine.possible()))
        with_each_fault(machine, operation)
        machine.accept(operation)
        done.add(operation.kind)


@pytest.mark.parametrize(("seed", "format_"), list(enumerate(FORMATS)))
def test_a_long_walk_without_faults(tmp_path, seed, format_):
    machine = Machine(tmp_path, format_, seed, (4, 8, 32), (2, 4, 8))
    for _ in range(60):
        operation = machine.plan(*machine.chance.choice(machine.possible()))
        machine.run(operation)
        machine.accept(operation)
        assert not leftovers(tmp_path)
