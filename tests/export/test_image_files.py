"""What a new destination of one file can rely on, shown with a small one that writes TIFF."""

import os

import numpy as np
import pytest
import tifffile

import napari_volio as volio
from napari_volio.export.destinations.base import ExportOptions
from napari_volio.export.destinations.image_files import ImageFileDestination
from napari_volio.export.publishing import publish
from napari_volio.export.running import Progress


@pytest.fixture
def source(tmp_path):
    """Its first voxel is centred on 0, where a TIFF's is."""
    roi = volio.Roi((-1.62, -1.62), (324, 324))
    return volio.prepare_ds(tmp_path / "in.zarr", "a", roi, (3.24, 3.24), "u1", units="nm")


def export(source, path, write, **options):
    class Destination(ImageFileDestination):
        def write_file(self, path, array, steps, progress):
            write(path, array.to_ndarray())

    destination = Destination(path, "a", ExportOptions(**options))
    publish(source, [(1, 1)], destination, Progress(), [source])


def in_micrometres(size):
    sizes = {"PhysicalSizeY": size, "PhysicalSizeX": size}
    return lambda path, voxels: tifffile.imwrite(path, voxels, ome=True, metadata=sizes)


def test_a_header_may_hold_float32_in_a_unit_of_its_own(tmp_path, source):
    export(source, tmp_path / "a.tif", in_micrometres(float(np.float32(0.00324))))
    assert volio.open_ds(tmp_path / "a.tif").units == ("micrometer",) * 2


def test_a_tenth_of_a_voxel_at_the_far_edge_is_refused(tmp_path, source):
    with pytest.raises(volio.DestinationError, match=r"^The voxel size is"):
        export(source, tmp_path / "a.tif", in_micrometres(0.00324 * 1.001))
    assert os.listdir(tmp_path) == ["in.zarr"]


def test_a_file_is_checked_without_those_that_would_be_left_behind(tmp_path, source):
    def write_with_companion(path, voxels):
        in_micrometres(0.00324)(path, voxels)
        path.with_name("a.companion.ome").write_bytes(tifffile.tiffcomment(path).encode())
        pointer = '<OME UUID="urn:uuid:1"><BinaryOnly MetadataFile="a.companion.ome"/></OME>'
        tifffile.tiffcomment(path, f'<?xml version="1.0"?>{pointer}')

    with pytest.raises(volio.DestinationError, match=r"^The units are"):
        export(source, tmp_path / "a.tif", write_with_companion)


@pytest.mark.parametrize("options", [{"compressor": "zstd"}, {"chunks": 16}])
def test_an_option_that_it_would_ignore_is_refused(tmp_path, source, options):
    with pytest.raises(volio.OptionError, match="no choice of codec"):
        export(source, tmp_path / "a.tif", in_micrometres(0.00324), **options)
