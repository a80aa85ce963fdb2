"""How many times in a row opening and browsing wait for a server."""

import os
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import writers as w
import zarr
from killing import run_script

import napari_volio as volio
from napari_volio.arrays.sources import identity
from napari_volio.datasets.locating import locate
from napari_volio.datasets.opening import volumes_at
from napari_volio.errors import RemoteError
from napari_volio.gui.contributions.reader import get_reader
from napari_volio.storage.background import BackgroundCall
from napari_volio.storage.locations import Location
from napari_volio.storage.stores import early_requests
from napari_volio.storage.stores.http import HttpStore

DATA = w.noise((2, 64, 64))
LEVELS = [DATA[:, :: 2**level, :: 2**level] for level in range(6)]
PLANE_OF_16 = {"chunks": (1, 16, 16)}


def ome_04(folder, name=""):
    return w.write_ome_zarr(folder / "a.zarr", LEVELS, [1, 1, 1], name=name)


def consolidated(folder):
    zarr.consolidate_metadata(str(ome_04(folder)))


def with_labels(folder):
    ome_04(folder)
    ome_04(folder, "labels/cells")
    w.zarr_group(folder / "a.zarr", "labels", {"labels": ["cells"]})


def ome_05(folder, name="", **options):
    datasets = []
    for number, level in enumerate(LEVELS):
        path = f"{name}/{number}".lstrip("/")
        w.write_zarr(folder / "a.zarr", path, level, version=3, **PLANE_OF_16, **options)
        scale = {"type": "scale", "scale": [1, 2**number, 2**number]}
        datasets.append({"path": str(number), "coordinateTransformations": [scale]})
    axes = [{"name": axis, "type": "space"} for axis in "zyx"]
    ome = {"version": "0.5", "multiscales": [{"axes": axes, "datasets": datasets}]}
    w.zarr_group(folder / "a.zarr", name, {"ome": ome}, version=3)


def plain(folder, name="", version=2):
    for number, level in enumerate(LEVELS):
        w.write_zarr(folder / "a.zarr", f"{name}/s{number}".lstrip("/"), level, version=version)


def n5_viewer(folder, name=""):
    for number, level in enumerate(LEVELS):
        attrs = {"pixelResolution": [4, 4, 40], "downsamplingFactors": [2**number, 2**number, 1]}
        w.write_n5(folder / "a.n5", f"{name}/s{number}".lstrip("/"), level, attrs)


def n5_without_a_root(folder):
    n5_viewer(folder, "em/raw")
    (folder / "a.n5/attributes.json").unlink()


def cosem(folder):
    datasets = []
    for number, level in enumerate(LEVELS):
        w.write_n5(folder / "a.n5", f"em/fibsem-uint8/s{number}", level)
        transform = {"axes": list("zyx"), "scale": [1, 2**number, 2**number]}
        datasets.append({"path": f"s{number}", "transform": transform})
    attrs = {"multiscales": [{"datasets": datasets}]}
    w.write_json(folder / "a.n5/em/fibsem-uint8/attributes.json", attrs)


def paintera(folder):
    n5_viewer(folder, "raw/data")
    w.write_json(folder / "a.n5/raw/attributes.json", {"painteraData": {"type": "raw"}})


# How to write it, the path in its URL, the rounds that its metadata takes, and the most requests.
LAYOUTS = {
    "OME 0.4": (ome_04, "a.zarr", 2, 34),
    "OME 0.4, consolidated": (consolidated, "a.zarr", 2, 28),
    "OME 0.4, in a group": (partial(ome_04, name="em/raw"), "a.zarr/em/raw", 2, 42),
    "OME 0.4, with labels": (with_labels, "a.zarr", 3, 61),
    "OME 0.5": (ome_05, "a.zarr", 2, 18),
    "OME 0.5, sharded": (partial(ome_05, shards=(2, 64, 64)), "a.zarr", 2, 18),
    "OME 0.5, in a group": (partial(ome_05, name="em/raw"), "a.zarr/em/raw", 2, 26),
    "plain v2": (plain, "a.zarr", 2, 34),
    "plain v2, in a group": (partial(plain, name="em/raw"), "a.zarr/em/raw", 2, 42),
    "plain v3": (partial(plain, version=3), "a.zarr", 2, 18),
    "n5-viewer": (n5_viewer, "a.n5", 2, 14),
    "n5-viewer, in a group": (partial(n5_viewer, name="em/raw"), "a.n5/em/raw", 2, 16),
    "n5-viewer, without a root": (n5_without_a_root, "a.n5/em/raw", 3, 64),
    "COSEM": (cosem, "a.n5/em/fibsem-uint8", 2, 13),
    "Paintera": (paintera, "a.n5/raw", 3, 17),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_metadata_of_six_levels_takes_few_rounds(tmp_path, server, layout):
    write, path, most_rounds, most_requests = LAYOUTS[layout]
    write(tmp_path)
    rounds = server.count_rounds()
    volumes = list(volumes_at(locate(f"{server.url}/{path}")))
    assert len(rounds) <= most_rounds, rounds.released
    assert len(server.requests) <= most_requests
    on_disk = list(volumes_at(locate(tmp_path / path)))
    for remote, local in zip(volumes, on_disk, strict=True):
        assert len(remote) == 6
        assert [level.placement for level in remote] == [level.placement for level in local]


@pytest.mark.parametrize("layout", ["OME 0.4, with labels", "OME 0.5, sharded", "COSEM"])
def test_a_whole_drop_takes_at_most_four_rounds(tmp_path, server, layout):
    write, path, _, _ = LAYOUTS[layout]
    write(tmp_path)
    url = f"{server.url}/{path}"
    rounds = server.count_rounds()
    (levels, options, _), *_ = get_reader(url)(url)
    assert len(rounds) <= 4, rounds.released
    assert len(levels) == 6 and options["contrast_limits"]


@pytest.mark.parametrize(
    "layout", ["OME 0.4, with labels", "plain v2, in a group", "COSEM", "Paintera"]
)
def test_a_bucket_is_listed_in_the_same_rounds(tmp_path, server, monkeypatch, layout):
    write, path, most_rounds, _ = LAYOUTS[layout]
    write(tmp_path / "lab")
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    server.lists = True
    rounds = server.count_rounds()
    assert {len(volume) for volume in volumes_at(locate(f"s3://lab/{path}"))} == {6}
    assert len(rounds) <= most_rounds, rounds.released


def test_a_dataset_name_costs_one_more_round(tmp_path, server):
    ome_04(tmp_path, "em/raw")
    rounds = server.count_rounds()
    assert len(volio.open_multiscale(f"{server.url}/a.zarr", "em/raw")) == 6
    assert len(rounds) <= 3, rounds.released


@pytest.mark.parametrize("fault", [500, 403, "silence"])
def test_a_request_that_was_not_needed_may_fail(tmp_path, server, fault):
    ome_04(tmp_path)
    for key in ("attributes.json", ".zgroup", "s0/.zarray", "3/.zgroup"):
        server.faults[f"/a.zarr/{key}"] = fault
    assert len(volio.open_multiscale(f"{server.url}/a.zarr")) == 6


def test_an_early_request_that_was_needed_raises(tmp_path, server):
    ome_04(tmp_path)
    server.faults["/a.zarr/3/.zarray"] = 500
    with pytest.raises(volio.RemoteError, match=r"500.*3/\.zarray"):
        volio.open_multiscale(f"{server.url}/a.zarr")


def test_no_early_request_leaves_the_container(tmp_path, server):
    datasets = [{"path": "0"}, {"path": "../other"}]
    w.zarr_group(ome_04(tmp_path), attrs={"multiscales": [{"datasets": datasets}]})
    server.count_rounds()  # so that every request has arrived by the end
    with pytest.warns(volio.VolioWarning, match="missing"):
        volio.open_multiscale(f"{server.url}/a.zarr")
    assert not [path for path in server.requests if "other" in path]


def test_an_early_reply_is_used_only_once(tmp_path, server):
    w.write_json(tmp_path / "a.json", {"edition": 1})
    store = HttpStore(Location.of(server.url))
    store.expect_documents(["a.json"])
    assert store.document("a.json").content == {"edition": 1}
    store.expect_documents(["a.json"])
    w.write_json(tmp_path / "a.json", {"edition": 2})
    assert store.document("a.json").content == {"edition": 2}
    assert server.requests == ["/a.json"] * 2


def test_a_quick_server_gets_only_a_few_requests_at_a_time(monkeypatch):
    monkeypatch.setattr(early_requests, "_QUICK_SECONDS", 60)
    under_way, counts = set(), []

    def request(url):
        under_way.add(url)
        counts.append(len(under_way))
        time.sleep(0.01)
        under_way.remove(url)
        return url

    requests, urls = early_requests.EarlyRequests(), [str(number) for number in range(30)]
    for url in urls:
        requests.send(url, partial(request, url))
    assert [requests.reply(url, pytest.fail) for url in urls] == urls
    assert max(counts) <= 6


def test_local_files_start_no_thread(tmp_path, monkeypatch):
    ome_04(tmp_path)
    monkeypatch.delattr(BackgroundCall, "_run")
    np.testing.assert_array_equal(volio.open_ds(tmp_path / "a.zarr").to_ndarray(), DATA)


def jump(array):
    """Read the 16 chunks of the first plane as browsing does: at once, and through the cache."""
    cuts = [slice(start, start + 16) for start in range(0, 64, 16)]
    boxes = [(slice(0, 1), rows, columns) for rows in cuts for columns in cuts]
    with ThreadPoolExecutor(len(boxes)) as pool:
        tiles = list(pool.map(partial(array.source.read, cached=True), boxes))
    return np.block([tiles[start : start + 4] for start in range(0, 16, 4)])[0]


def let_the_checks_fall_due(array):
    for source in array.source.walk():
        for check in (getattr(source, "identity", None), getattr(source, "guard", None)):
            if check is not None:
                check._looked_at -= 2 * identity._SERVER_TRUSTED_SECONDS


def test_the_regular_checks_go_out_with_the_chunks(tmp_path, server):
    ome_05(tmp_path)
    array = volio.open_ds(f"{server.url}/a.zarr")
    let_the_checks_fall_due(array)
    rounds = server.count_rounds()
    np.testing.assert_array_equal(jump(array), DATA[0])
    assert len(rounds) == 1, rounds.released
    assert "/a.zarr/zarr.json" in rounds.released[0]


def test_a_check_that_went_ahead_still_notices_a_move(tmp_path, server):
    w.write_zarr(tmp_path / "a.zarr", "raw", DATA, {"offset": [0, 0, 0]}, **PLANE_OF_16)
    array = volio.open_ds(f"{server.url}/a.zarr/raw")
    w.write_json(tmp_path / "a.zarr/raw/.zattrs", {"offset": [8, 8, 8]})
    let_the_checks_fall_due(array)
    for _ in range(2):
        with pytest.raises(volio.ConflictError):
            jump(array)


def test_a_check_that_failed_is_made_again(tmp_path, server):
    ome_05(tmp_path)
    array = volio.open_ds(f"{server.url}/a.zarr")
    let_the_checks_fall_due(array)
    server.faults["/a.zarr/0/zarr.json"] = 404
    with pytest.raises(volio.RemoteError):
        jump(array)
    server.faults.clear()
    np.testing.assert_array_equal(jump(array), DATA[0])


def test_threads_share_the_index_of_a_shard(tmp_path, server):
    ome_05(tmp_path, shards=(2, 64, 64))
    array = volio.open_ds(f"{server.url}/a.zarr")
    let_the_checks_fall_due(array)
    rounds = server.count_rounds()
    np.testing.assert_array_equal(jump(array), DATA[0])
    assert [paths.count("/a.zarr/0/c/0/0/0") for paths in rounds.released] == [1, 16]


@pytest.mark.parametrize("options", [{}, {"version": 3}, {"version": 3, "shards": (2, 32, 32)}])
def test_missing_chunks_cost_one_more_round(tmp_path, server, options):
    w.write_zarr(tmp_path / "a.zarr", "raw", 0 * DATA, **PLANE_OF_16, **options)
    array = volio.open_ds(f"{server.url}/a.zarr/raw")
    rounds = server.count_rounds()
    assert not jump(array).any()
    assert len(rounds) == 2, rounds.released


def test_a_missing_chunk_is_not_vouched_for_by_an_earlier_check(tmp_path, server):
    w.write_zarr(tmp_path / "a.zarr", "raw", DATA, version=3, **PLANE_OF_16)
    array = volio.open_ds(f"{server.url}/a.zarr/raw")
    let_the_checks_fall_due(array)
    server.faults |= {"/a.zarr/raw/zarr.json": [None, None, *[404] * 20]}
    (tmp_path / "a.zarr/raw/c/0/0/0").unlink()
    server.count_rounds()
    with pytest.raises(volio.RemoteError, match="no longer on the server"):
        jump(array)


@pytest.mark.parametrize("separator", [".", "/"])
def test_both_separators_are_tried_at_once(tmp_path, server, separator):
    encoding = {"name": "v2", "separator": separator}
    w.write_zarr(tmp_path / "a.zarr", "raw", DATA, chunk_key_encoding=encoding, **PLANE_OF_16)
    zarray = tmp_path / "a.zarr/raw/.zarray"
    zarray.write_text(zarray.read_text().replace("dimension_separator", "unstated"))
    array = volio.open_ds(f"{server.url}/a.zarr/raw")
    rounds = server.count_rounds()
    np.testing.assert_array_equal(jump(array), DATA[0])
    assert len(rounds) == 1, rounds.released


def test_an_array_pickles_while_requests_are_under_way(tmp_path, server):
    ome_05(tmp_path, shards=(2, 64, 64))
    server.faults["/a.zarr/attributes.json"] = "silence"
    array = volio.open_ds(f"{server.url}/a.zarr")
    let_the_checks_fall_due(array)
    jump(array)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(array)).to_ndarray(), DATA)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_forked_child_makes_the_call_that_its_parent_is_waiting_for():
    code = """
import threading
from napari_volio.storage.background import BackgroundCall
parent = os.getpid()
call = BackgroundCall(lambda: os.getpid() != parent or threading.Event().wait())
if (child := os.fork()) == 0:
    signal.alarm(20)
    os._exit(0 if call.result() else 1)
sys.exit(os.waitpid(child, 0)[1] != 0)
"""
    assert run_script(code).returncode == 0


def test_a_call_is_made_even_if_no_thread_starts(monkeypatch):
    def refuse(_thread):
        raise RuntimeError("can't start new thread")

    def fail():
        raise RemoteError("The server gave no answer")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert BackgroundCall(lambda: 5).result() == 5
    with pytest.raises(RemoteError):
        BackgroundCall(fail).result()


def test_a_proxy_and_a_netrc_login_are_still_used(tmp_path, server, monkeypatch):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password dummy")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", server.url)
    store = HttpStore(Location.of(server.url))
    assert store.get("a") is None and store.get("b") is None
    assert server.requests == [f"{server.url}/a", f"{server.url}/b"]  # as only a proxy is asked
    assert [headers["Authorization"] for headers in server.headers] == ["Basic bWU6ZHVtbXk="] * 2
    assert b"dummy" not in pickle.dumps(store)
