"""Against servers that the tests start on the loopback address."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import boto3
import numpy as np
import pytest
import writers as w
from moto.server import ThreadedMotoServer

import napari_volio as volio
from napari_volio import open_ds
from napari_volio.storage import retrying
from napari_volio.storage.stores import http

DATA = w.noise((6, 12, 12))


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        fault = self.server.faults.get(self.path)
        status = fault.pop(0) if isinstance(fault, list) and fault else fault
        if status == "silence":
            self.server.closing.wait(5)
        elif status:
            self.send_error(status)
        else:
            super().do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as httpd:
        httpd.requests, httpd.faults, httpd.closing = [], {}, threading.Event()
        httpd.url = f"http://127.0.0.1:{httpd.server_port}"
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield httpd
        httpd.closing.set()
        httpd.shutdown()


def test_without_a_listing_the_metadata_is_followed(tmp_path, server, drop):
    path = w.write_ome_zarr(tmp_path / "a.zarr", [DATA, DATA[:, ::2, ::2]], [2, 1, 1])
    w.write_ome_zarr(path, [DATA], [2, 1, 1], name="labels/cells")
    w.zarr_group(path, "labels", {"labels": ["cells"]})
    image, labels = drop(f"{server.url}/a.zarr")
    assert (len(image.data), image.scale.tolist(), labels.name) == (2, [2, 1, 1], "labels/cells")
    np.testing.assert_array_equal(image.data[0], DATA)


def test_an_n5_pyramid_and_a_sharded_array(tmp_path, server):
    w.write_n5(tmp_path / "a.n5", "em/raw/s0", DATA, {"pixelResolution": [4, 4, 8]})
    w.write_n5(tmp_path / "a.n5", "em/raw/s1", DATA[::2, ::2, ::2])
    assert volio.open_multiscale(f"{server.url}/a.n5/em/raw")[1].voxel_size == (16, 8, 8)
    w.write_zarr(tmp_path / "b.zarr", "raw", DATA, version=3, shards=(6, 12, 12))
    np.testing.assert_array_equal(open_ds(f"{server.url}/b.zarr", "raw").to_ndarray(), DATA)


@pytest.mark.parametrize("fault", [500, 403, "silence"])
@pytest.mark.parametrize(("version", "chunk"), [(2, "0.0.0"), (3, "c/0/0/0")])
def test_a_server_error_is_never_zeros(tmp_path, server, monkeypatch, fault, version, chunk):
    monkeypatch.setattr(http, "TIMEOUT_SECONDS", 0.3)
    w.write_zarr(tmp_path / "a.zarr", "raw", DATA, version=version, chunks=DATA.shape)
    server.faults[f"/a.zarr/raw/{chunk}"] = fault
    with pytest.raises(volio.RemoteError, match=r"a\.zarr/raw"):
        open_ds(f"{server.url}/a.zarr/raw").to_ndarray()
    assert server.requests.count(f"/a.zarr/raw/{chunk}") <= 1 + retrying.SERVER.retries


def test_a_passing_fault_is_retried_and_a_missing_chunk_is_fill(tmp_path, server):
    w.write_zarr(tmp_path / "a.zarr", "raw", DATA, chunks=(3, 12, 12))
    server.faults |= {"/a.zarr/raw/0.0.0": [503, 503], "/a.zarr/raw/1.0.0": 404}
    data = open_ds(f"{server.url}/a.zarr/raw").to_ndarray()
    assert np.array_equal(data[:3], DATA[:3]) and not data[3:].any()


def test_credentials_stay_out_of_exports_layers_and_errors(tmp_path, server, drop):
    w.write_zarr(tmp_path / "a.zarr", "raw", DATA)
    url = server.url.replace("//", "//me:hunter2@") + "/a.zarr/{}?token=hunter2"
    source = open_ds(url.format("raw"))
    volio.export_roi(source, None, tmp_path / "b.zarr", "b")
    stored = (tmp_path / "b.zarr/b/s0/.zattrs").read_text()
    assert "a.zarr/raw" in stored
    with pytest.raises(volio.DatasetNotFoundError) as error:
        open_ds(url.format("missing"))
    with pytest.raises(volio.OptionError) as refusal:
        open_ds(url.format("raw"), mode="w")
    assert "hunter2" not in str(refusal.value)
    (layer,) = drop(url.format("raw"))
    assert "hunter2" not in f"{stored} {error.value} {source} {layer.name} {layer.metadata}"


def test_a_public_bucket(tmp_path, monkeypatch):
    moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    moto.start()
    try:
        endpoint = f"http://127.0.0.1:{moto.get_host_and_port()[1]}"
        dummy = {
            "aws_access_key_id": "test",
            "aws_secret_access_key": "test",
            "region_name": "us-east-1",
        }
        client = boto3.client("s3", endpoint_url=endpoint, **dummy)
        client.create_bucket(Bucket="lab", ACL="public-read")
        w.write_n5(tmp_path / "a.n5", "em/raw", DATA)
        w.write_zarr(tmp_path / "b.zarr", "raw", DATA, version=3, shards=(6, 12, 12))
        for file in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
            key = file.relative_to(tmp_path).as_posix()
            client.put_object(Bucket="lab", Key=key, Body=file.read_bytes(), ACL="public-read")
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        assert volio.list_datasets("s3://lab/a.n5") == ["em/raw"]
        for url in ("s3://lab/a.n5", "s3://lab/b.zarr/raw"):
            np.testing.assert_array_equal(open_ds(url).to_ndarray(), DATA)
        with pytest.raises(volio.PathNotFoundError):
            open_ds("s3://lab/missing.zarr")
    finally:
        moto.stop()
