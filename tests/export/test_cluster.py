import os
import signal

import numpy as np
import pytest
import writers as w
from checks import assert_lies_over
from distributed import Client, LocalCluster

import napari_volio as volio
from napari_volio import export_roi, open_ds
from napari_volio.export import plan as blocks

DATA = w.noise((16, 64, 1100))


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 2**15)
    return open_ds(
        w.write_h5(tmp_path / "in.h5", "a", DATA, chunks=(4, 16, 100), compression="gzip")
    )


@pytest.mark.parametrize(("name", "options"), [("a.n5", {}), ("a.zarr", {"shards": (8, 32, 128)})])
def test_a_worker_dies_midway(tmp_path, client, source, name, options):
    client.wait_for_workers(2)
    victim, in_flight = next(iter(client.run(os.getpid).values())), []

    def progress(done, total):
        in_flight.append(len(client.futures))
        if done == 10:
            assert total > 30
            os.kill(victim, getattr(signal, "SIGKILL", signal.SIGTERM))

    options = {"chunks": (4, 16, 64), **options}
    result = export_roi(
        source, None, tmp_path / name, "a", client=client, progress=progress, **options
    )
    assert_lies_over(result[0], source)
    threaded = export_roi(source, None, tmp_path / name, "b", **options)
    np.testing.assert_array_equal(result[-1].to_ndarray(), threaded[-1].to_ndarray())
    assert max(in_flight) < 10 and not list(tmp_path.rglob("*.volio-*"))


def test_a_failing_block_fails_the_export(tmp_path, client):
    source = open_ds(w.write_zarr(tmp_path / "in.zarr", "a", DATA))
    os.truncate(tmp_path / "in.zarr/a/1.1.1", 5)
    with pytest.raises(volio.CorruptDataError):
        export_roi(source, None, tmp_path / "out.zarr", "a", client=client)
    assert os.listdir(tmp_path) == ["in.zarr"]


def test_a_layers_dask_array_computes_on_a_cluster(client, source):
    assert client.compute(source.to_dask()[2:5, :20].sum()).result() == DATA[2:5, :20].sum()
