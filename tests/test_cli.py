import json
import os
import subprocess
import sys

import numpy as np
import pytest
import writers as w
from checks import assert_lies_over
from killing import run_script
from typer.testing import CliRunner

from napari_volio import list_datasets, open_ds
from napari_volio.cli import app

DATA = w.noise((2, 6, 20, 600))


def volio(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture
def source(tmp_path):
    attrs = {"resolution": [40, 4, 4], "offset": [-80, 8, 0]}
    return w.write_h5(tmp_path / "a.h5", "volumes/[red]raw", DATA, attrs) / "volumes/[red]raw"


def test_info(source):
    (found,) = json.loads(volio("info", source.parents[1], "--json"))
    assert (found["name"], found["shape"], found["offset"]) == (
        "volumes/[red]raw",
        [2, 6, 20, 600],
        [-80, 8, 0],
    )
    assert "[red]raw" in volio("info", source) and "40, 4, 4" in volio("info", source)


def test_export_in_world_units_voxels_and_whole(tmp_path, source):
    out = tmp_path / "out.zarr"
    volio("export", source, out / "world", "--roi=-40:40,12:20,:8")
    volio("export", source, out, "--name=voxels", "--roi=1:3,1:3,:2", "--voxels", "--channel=1")
    volio("export", source, tmp_path / "all.n5", "--unit=nm", "--codec=zstd", "--chunks=4,8,64")
    np.testing.assert_array_equal(open_ds(out, "world"), DATA[:, 1:3, 1:3, :2])
    np.testing.assert_array_equal(open_ds(out, "voxels"), DATA[1, 1:3, 1:3, :2])
    assert_lies_over(open_ds(out, "world"), open_ds(source))
    whole = open_ds(tmp_path / "all.n5")
    assert (whole.shape, whole.units[0], whole.chunk_shape) == (
        DATA.shape,
        "nanometer",
        (1, 4, 8, 64),
    )


def test_export_a_list(tmp_path, source):
    (tmp_path / "rois.csv").write_text("name,unit,x_begin,x_end\na,voxel,0,5\nb,,40,80\n")
    volio(
        "export",
        source,
        tmp_path / "out.h5",
        "--rois",
        tmp_path / "rois.csv",
        "--name={index}_{roi}",
    )
    assert list_datasets(tmp_path / "out.h5") == ["1_a", "2_b"]
    np.testing.assert_array_equal(open_ds(tmp_path / "out.h5", "2_b"), DATA[..., 10:20])


def test_pyramid_references_and_demo(tmp_path, source):
    assert "volio-pyramid" in volio("pyramid", source)
    volio("export", source, tmp_path / "small.zarr", "--level=1")
    assert open_ds(tmp_path / "small.zarr").voxel_size == (40, 8, 8)
    assert volio("demo", tmp_path, "--headless").count("same voxels, same position") == 5
    volio("references", tmp_path / "tissue.ome.tif", tmp_path / "a.json")
    assert_lies_over(open_ds(tmp_path / "a.json"), open_ds(tmp_path / "tissue.n5"))


def test_an_error_is_one_line(tmp_path, source):
    command = [sys.executable, "-c", "from napari_volio.cli import main; main()", "export"]
    run = subprocess.run(
        [*command, source, tmp_path / "b.zarr", "--roi=1:2"], capture_output=True, text=True
    )
    assert run.returncode == 1 and run.stderr.count("\n") == 1 and "z0:z1,y0:y1,x0:x1" in run.stderr


@pytest.mark.skipif(os.name == "nt", reason="POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_an_interrupt_cleans_up(tmp_path, source, name):
    code = f"""
from napari_volio import cli
from napari_volio.export import plan
signal.signal(signal.SIGINT, signal.default_int_handler)
run = plan.Pass.run
plan.Pass.run = lambda *args: (run(*args), os.kill(os.getpid(), signal.{name}))
cli.main()
"""
    run = run_script(code, "export", source, tmp_path / "out.zarr")
    assert run.returncode != 0 and "Traceback" not in run.stderr
    assert os.listdir(tmp_path) == ["a.h5"]


def test_the_demo_replaces_no_file(tmp_path):
    mine = w.write_klb(tmp_path / "tissue.klb", w.noise((16, 200, 260))).read_bytes()
    volio("demo", tmp_path, "--headless")
    assert (tmp_path / "tissue.klb").read_bytes() == mine


def test_a_channel_is_a_whole_number(tmp_path):
    path = w.write_zarr(tmp_path / "a.zarr", "a", w.noise((3, 4, 4)), {"resolution": [1, 1]})
    result = CliRunner().invoke(app, ["export", str(path), str(tmp_path / "b.n5"), "--channel=1.5"])
    assert "whole numbers" in str(result.exception) and not (tmp_path / "b.n5").exists()
