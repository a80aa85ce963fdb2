"""What version 0.1.0 stored opens whole. `make_version_1.py` says how the files were made."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from checks import assert_lies_over

import napari_volio as volio
from napari_volio import Roi, open_ds, open_multiscale
from napari_volio.datasets.built_levels import with_built_levels
from napari_volio.export.regions.lists import load_regions
from napari_volio.storage.paths import digest

SOURCE_TIME = 1_700_000_000
EDITED = Roi((80, 8, 396), (80, 16, 80))


@pytest.fixture
def files(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("version_1.zip"), tmp_path)
    for path in tmp_path.rglob("*"):
        os.utime(path, (SOURCE_TIME, SOURCE_TIME))
    return tmp_path


def assert_levels_of_the_source(volume, files):
    source = open_ds(files / "source.zarr")
    assert_lies_over(volume[0], source)
    assert volume.roi == source.roi and len(volume) == 2
    np.testing.assert_array_equal(volume[1], source.to_ndarray()[:, ::2, ::2])


@pytest.mark.parametrize(
    "name", ["v2.zarr", "v3.zarr", "sharded.zarr", "export.n5", "export.h5", "export.ome.tif"]
)
def test_exports(files, name):
    volume = open_multiscale(files / name)
    assert_levels_of_the_source(volume, files)
    assert volume.info.is_labels


@pytest.mark.parametrize("name", ["edited.zarr", "edited.h5", "interrupted.zarr"])
def test_journals(files, name):
    volume = open_multiscale(files / name)
    assert (volume[0].to_ndarray(EDITED) == 999).all()
    if name.startswith("interrupted"):
        with pytest.raises(volio.ConflictError, match="interrupted"):
            volio.check_out(volume, EDITED)
    assert volio.undo_write_back(volume) == 2 * 4 * 20
    assert_levels_of_the_source(volume, files)


@pytest.mark.parametrize("name", ["source.zarr", "source.h5"])
def test_built_pyramids(files, name):
    assert_levels_of_the_source(with_built_levels(open_multiscale(files / name)), files)
    open_ds(files / name, mode="r+")[EDITED] = 999
    assert (with_built_levels(open_multiscale(files / name))[1].to_ndarray(EDITED) == 999).all()


def test_a_built_pyramid_of_a_source_that_has_changed_since(files):
    os.utime(files / "source.zarr/ids/0.0.1")
    assert len(with_built_levels(open_multiscale(files / "source.zarr"))) == 1


@pytest.mark.parametrize("name", ["rois.csv", "rois.json"])
def test_roi_lists(files, name):
    soma, plane = load_regions(files / name)
    assert (soma.name, soma.unit) == ("soma", "nanometer")
    assert soma.spans == {"z": (80, 160), "x": (0, 400)}
    assert (plane.name, plane.unit, plane.spans) == ("=plane", "voxel", {"z": (1, 2)})


def test_a_dataset_that_a_kill_left_set_aside(files):
    staging = files / "v2.zarr" / f".volio-staging-{digest('ids')[:8]}-0123abcd"
    staging.mkdir()
    (staging / "target").write_text("ids")
    (files / "v2.zarr/ids").rename(staging / "replaced")
    with pytest.raises(volio.DatasetExistsError):
        volio.export_roi(open_ds(files / "source.zarr"), None, files / "v2.zarr", "ids")
    assert_levels_of_the_source(open_multiscale(files / "v2.zarr"), files)
