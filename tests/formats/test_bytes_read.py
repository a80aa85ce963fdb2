"""Opening reads no voxels, and a slice reads little more than its own, in unchunked files too."""

import io
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import writers as w

from napari_volio import Roi, open_ds
from napari_volio.storage import files

DATA = w.noise((8, 512, 512))
BUILDERS = {
    "contiguous HDF5": lambda folder: w.write_h5(folder / "a.h5", "a", DATA),
    "uncompressed TIFF": lambda folder: w.write_tiff(folder / "a.tif", DATA),
    "ImageJ": lambda folder: w.write_tiff(
        folder / "a.tif", DATA, imagej=True, metadata={"axes": "ZYX"}
    ),
    "raw KLB": lambda folder: w.write_klb(folder / "a.klb", DATA, (1, 16, 512), codec=0),
    "raw Zarr": lambda folder: w.write_zarr(
        folder / "a.zarr", "a", DATA, chunks=(1, 16, 512), compressors=None
    ),
}


@pytest.fixture
def bytes_read(monkeypatch):
    """The size of each read from a file that `storage` opened, and of each that h5py makes."""
    sizes = []

    class CountingFile(io.FileIO):
        def read(self, size=-1):
            data = super().read(size)
            sizes.append(len(data))
            return data

        def readall(self):
            return self.read()

        def readinto(self, buffer):
            count = super().readinto(buffer)
            sizes.append(count)
            return count

    def counting_slice(dataset, key, original=h5py.Dataset.__getitem__):
        values = original(dataset, key)
        sizes.append(values.nbytes)
        return values

    monkeypatch.setattr(files, "io", SimpleNamespace(**{**vars(io), "FileIO": CountingFile}))
    monkeypatch.setattr(h5py.Dataset, "__getitem__", counting_slice)  # h5py reads by path
    return sizes


@pytest.mark.parametrize("name", BUILDERS)
def test_only_what_is_asked_for_is_read(tmp_path, name, bytes_read):
    array = open_ds(BUILDERS[name](tmp_path))
    assert sum(bytes_read) < DATA[0].nbytes / 4

    bytes_read.clear()
    rows = array[Roi((2, 32, 0), (1, 16, 512))].to_ndarray()
    np.testing.assert_array_equal(rows, DATA[2:3, 32:48])
    # The lower bound shows that the count sees this format's voxels at all.
    assert rows.nbytes <= sum(bytes_read) < rows.nbytes + DATA[0].nbytes / 4
