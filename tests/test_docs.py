"""The manual's examples run as written, and its API reference is complete."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

import napari_volio
from napari_volio.cli import app

ROOT = Path(__file__).parents[1]

# The pages whose examples use the demo's files, each with a container that its examples write to.
EXAMPLE_PAGES = {
    "README.md": "crops.zarr",
    "docs/command-line.md": "crops.n5",
    "docs/daisy.md": None,
    "docs/editing.md": None,
    "docs/formats/references.md": "local.json",
    "docs/python.md": "crops.h5",
}


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def code_blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", read(page))


def run_volio(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    run_volio("demo", str(folder), "--headless")
    return folder


@pytest.fixture
def in_demo_folder(demo, tmp_path, monkeypatch):
    """Work in a folder that holds the demo's files and the manual's example of a ROI list."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(demo, "volio-demo")
    (roi_list,) = code_blocks("docs/exporting.md", "csv")
    Path("rois.csv").write_text(roi_list, encoding="utf-8")


@pytest.mark.parametrize(("page", "output"), EXAMPLE_PAGES.items())
@pytest.mark.usefixtures("in_demo_folder")
def test_examples_run(page, output):
    commands = re.findall(r"(?m)^volio (.*)", "".join(code_blocks(page, "sh")))
    scripts = code_blocks(page, "python")
    assert commands or scripts

    for command in commands:
        run_volio(*shlex.split(command))
    namespace = {}  # the examples on one page build on each other
    for script in scripts:
        exec(script, namespace)

    if output:
        assert napari_volio.list_datasets(output)


def test_the_reference_lists_every_public_name_once():
    documented = re.findall(r"(?m)^::: napari_volio\.(\S+)$", read("docs/api.md"))
    assert sorted(documented) == sorted(napari_volio.__all__)
