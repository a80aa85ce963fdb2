"""The README's and the tutorial's code runs as written."""

import re
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from napari_volio import list_datasets
from napari_volio.cli import app

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("page", "output"), [("README.md", "crops.zarr"), ("docs/tutorial.md", "volio-demo/crop.h5")]
)
def test_examples(page, output, tmp_path, monkeypatch):
    text = (ROOT / page).read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    for command in ["demo --headless", *re.findall(r"(?m)^volio (.*)", text)]:
        result = CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)
        assert result.exit_code == 0, result.output
    for code in re.findall(r"(?s)```python\n(.*?)```", text):
        exec(code, {})
    assert list_datasets(output)
