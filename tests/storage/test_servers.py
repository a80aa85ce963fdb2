"""A server that loses, denies or garbles a dataset gives an error, never zeros."""

import numpy as np
import pytest
import writers as w

import napari_volio as volio
from napari_volio import Roi, export_roi, open_ds
from napari_volio.storage.locations import Location
from napari_volio.storage.stores.http import HttpStore

DATA = w.noise((6, 32, 32))


@pytest.mark.parametrize("version", [2, 3])
def test_a_server_that_loses_the_dataset(tmp_path, server, version):
    w.write_zarr(tmp_path / "a.zarr", "raw", DATA, version=version)
    array = open_ds(f"{server.url}/a.zarr/raw")
    server.faults["*"] = 404
    for read in (array.to_dask().compute, lambda: export_roi(array, None, tmp_path / "b.n5", "b")):
        with pytest.raises(volio.RemoteError):
            read()
    assert not (tmp_path / "b.n5").exists()


def test_a_server_whose_dataset_is_replaced(tmp_path, server):
    w.write_zarr(tmp_path / "a.zarr", "raw", DATA, {"offset": [0, 0, 0]})
    array = open_ds(f"{server.url}/a.zarr/raw")
    w.write_zarr(tmp_path / "a.zarr", "raw", DATA.view("i2"), overwrite=True)
    with pytest.raises(volio.ConflictError):
        array.to_ndarray()


def test_a_server_that_denies_the_attributes(tmp_path, server):
    w.write_zarr(tmp_path / "a.zarr", "raw", DATA, {"resolution": [40, 4, 4]})
    server.faults["/a.zarr/raw/.zattrs"] = 403
    with pytest.raises(volio.RemoteError, match=r"\.zattrs"):
        open_ds(f"{server.url}/a.zarr/raw")


def test_a_server_that_denies_whatever_it_lacks(tmp_path, server):
    w.write_n5(tmp_path / "a.n5", "raw", DATA)
    server.not_found = 403
    np.testing.assert_array_equal(open_ds(f"{server.url}/a.n5/raw").to_ndarray(), DATA)


def test_a_server_that_sends_another_range(tmp_path, server):
    w.write_zarr(tmp_path / "a.zarr", "a", DATA, version=3, chunks=(1, 32, 32), shards=DATA.shape)
    array = open_ds(f"{server.url}/a.zarr", "a")
    server.faults["/a.zarr/a/c/0/0/0"] = "first bytes"
    with pytest.raises(volio.RemoteError, match="other bytes"):
        array[Roi((2, 0, 0), (1, 32, 32))].to_ndarray()


@pytest.mark.parametrize("total", ["known", "unknown"])
def test_a_server_that_sends_ranges_with_or_without_the_total(tmp_path, server, total):
    w.write_zarr(tmp_path / "a.zarr", "a", DATA, version=3, chunks=(1, 32, 32), shards=DATA.shape)
    array = open_ds(f"{server.url}/a.zarr", "a")
    server.faults["/a.zarr/a/c/0/0/0"] = f"ranges, total {total}"
    part = array[Roi((2, 0, 0), (1, 32, 32))].to_ndarray()
    np.testing.assert_array_equal(part, DATA[2:3, :32, :32])
    assert any(headers.get("Range", "").startswith("bytes=-") for headers in server.headers)


def test_a_range_is_never_cut_from_a_download_that_was_stopped(tmp_path, server):
    (tmp_path / "shard").write_bytes(bytes(3 * 2**20))
    location = Location.of(f"{server.url}/shard")
    with pytest.raises(volio.RemoteError, match="no byte ranges"):
        HttpStore(location).request(location.address, location, slice(-16, None), limit=2**20)


@pytest.mark.parametrize("in_a_list", [False, True])
def test_a_wrong_mode_does_not_show_a_urls_credentials(server, in_a_list):
    url = f"{server.url}/a.zarr?token=secret"
    with pytest.raises(volio.OptionError) as caught:
        open_ds([url] if in_a_list else url, mode="w")
    assert "secret" not in str(caught.value)
