"""The walk-throughs of docs/architecture.md work as written, on a copy of the project."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
DROP = """
from napari.components import ViewerModel
from napari.plugins import _initialize_plugins

_initialize_plugins()
(layer,) = ViewerModel().open("crop.planes", plugin="napari-volio")
assert (tuple(layer.scale), tuple(layer.translate)) == ((40, 4, 4), (100, 10, 18))
layer.save("saved.planes", plugin="napari-volio")
assert open("saved.planes", "rb").read() == open("crop.planes", "rb").read()

from napari_volio.gui.contributions.patterns import preferred_patterns
assert "*.planes" in preferred_patterns()
"""


@pytest.fixture
def project(tmp_path):
    for folder in ("src", "scripts"):
        shutil.copytree(ROOT / folder, tmp_path / folder, copy_function=shutil.copyfile)
    return tmp_path


def run(project, *arguments):
    environment = {**os.environ, "PYTHONPATH": str(project / "src")}
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def follow(project, heading):
    """Make a section's new file and add its row. Return the code that then tries them out."""
    section = PAGE.partition(f"## {heading}\n")[2].partition("\n## ")[0]
    module, row, *trials = re.findall(r"(?s)```python\n(.*?)```", section)
    name, _, code = module.removeprefix("# ").partition("\n")
    (project / "src/napari_volio" / name).write_text(code, encoding="utf-8")

    name, _, code = row.removeprefix("# ").partition("\n")
    registry = project / "src/napari_volio" / name
    before, end_of_list, after = registry.read_text(encoding="utf-8").partition("\n]\n")
    registry.write_text(f"{before}\n    {code.strip()},{end_of_list}{after}", encoding="utf-8")
    return trials


def test_adding_a_convention(project):
    (trial,) = follow(project, "Add a convention")
    run(project, "-c", trial)


def test_adding_a_format_and_a_destination(project):
    follow(project, "Add a format")
    (trial,) = follow(project, "Add a destination")
    run(project, "-c", trial)
    run(project, "scripts/write_manifest.py")
    run(project, "-c", DROP)
