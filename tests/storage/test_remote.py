"""Against servers that the tests start on the loopback address."""

import numpy as np
import pytest
import writers as w
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from serving import bucket_server

import napari_volio as volio
from napari_volio import open_ds
from napari_volio.storage import retrying
from napari_volio.storage.stores import http

DATA = w.noise((6, 12, 12))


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
    w.write_n5(tmp_path / "a.n5", "em/raw", DATA)
    w.write_zarr(tmp_path / "b.zarr", "raw", DATA, version=3, shards=(6, 12, 12))
    with bucket_server(tmp_path) as endpoint:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        assert volio.list_datasets("s3://lab/a.n5") == ["em/raw"]
        for url in ("s3://lab/a.n5", "s3://lab/b.zarr/raw"):
            np.testing.assert_array_equal(open_ds(url).to_ndarray(), DATA)
        with pytest.raises(volio.PathNotFoundError):
            open_ds("s3://lab/missing.zarr")


def test_a_private_bucket_needs_its_keys(tmp_path, monkeypatch):
    w.write_n5(tmp_path / "a.n5", "my raw", DATA)
    with bucket_server(tmp_path, "private") as endpoint:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        with pytest.raises(volio.RemoteError):
            open_ds("s3://lab/a.n5/my raw")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test")
        np.testing.assert_array_equal(open_ds("s3://lab/a.n5").to_ndarray(), DATA)


def test_our_signature_is_the_one_that_botocore_makes(tmp_path, server, monkeypatch):
    w.write_zarr(tmp_path / "lab/a b.zarr", "raw", DATA)
    settings = {"ENDPOINT_URL": server.url, "ACCESS_KEY_ID": "id", "SECRET_ACCESS_KEY": "secret"}
    for name, value in (settings | {"SESSION_TOKEN": "token", "REGION": "eu-west-1"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    open_ds("s3://lab/a b.zarr/raw")
    signer = S3SigV4Auth(Credentials("id", "secret", "token"), "s3", "eu-west-1")
    for path, sent in zip(server.requests, server.headers, strict=True):
        headers = {key: value for key, value in sent.items() if key.lower().startswith("x-amz")}
        request = AWSRequest("GET", server.url + path, headers)
        request.context["timestamp"] = sent["x-amz-date"]
        text = signer.string_to_sign(request, signer.canonical_request(request))
        assert sent["Authorization"].endswith(signer.signature(text, request))


def test_a_google_bucket_with_a_service_account(tmp_path, server, monkeypatch):
    w.write_zarr(tmp_path / "lab/a.zarr", "raw", DATA)
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
    np.testing.assert_array_equal(open_ds("gs://lab/a.zarr/raw").to_ndarray(), DATA)
    assert "Authorization" not in server.headers[-1]
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()
    )
    account = {"client_email": "a@example.org", "private_key": key.decode()}
    w.write_json(tmp_path / "account.json", account | {"token_uri": f"{server.url}/token"})
    w.write_json(tmp_path / "token", {"access_token": "dummy", "expires_in": 3600})
    monkeypatch.setenv("GOOGLE_SERVICE_ACCOUNT", str(tmp_path / "account.json"))
    open_ds("gs://lab/a.zarr/raw")
    assert server.headers[-1]["Authorization"] == "Bearer dummy"
