"""One load for each chunk, in the order of urgency."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import writers as w

from napari_volio import CorruptDataError, cache, open_ds
from napari_volio.arrays import scheduler as scheduling
from napari_volio.arrays.boxes import whole_box
from napari_volio.arrays.scheduler import Request, Urgency, scheduler
from napari_volio.arrays.sources.peeking import peek
from napari_volio.arrays.sources.views import Mosaic, rearranged, window


class Client:
    pass


def wait_for(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def read_on_four_threads(view, gate):
    gate.hold("a")
    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(np.asarray, view) for _ in range(4)]
        wait_for(lambda: gate.waiting)
        gate.open_soon()
    return futures


def test_four_threads_that_read_one_cold_chunk_load_it_once(tmp_path, gate, reads):
    data = w.noise((8, 8))
    view = open_ds(w.write_zarr(tmp_path / "a.zarr", "a", data, chunks=(8, 8))).to_dask()
    assert all((future.result() == data).all() for future in read_on_four_threads(view, gate))
    assert len(reads) == 1


def test_each_of_them_gets_the_error_of_a_damaged_chunk(tmp_path, gate):
    path = w.write_zarr(tmp_path / "a.zarr", "a", w.noise((8,)), chunks=(8,))
    next((path / "a").rglob("0")).write_bytes(b"nonsense")
    futures = read_on_four_threads(open_ds(path, "a").to_dask(), gate)
    assert all(isinstance(future.exception(), CorruptDataError) for future in futures)


@pytest.fixture
def one_slot(monkeypatch):
    monkeypatch.setattr(scheduling, "_LOCAL_SLOTS", dict.fromkeys(Urgency, 1))


def test_what_a_view_has_left_is_dropped(one_slot):
    client, done, go = Client(), [], threading.Event()

    def load(number):
        done.append(("old", number))
        go.wait(20)

    scheduler().request(client, [Request(load, 50, Urgency.SHARP)])
    wait_for(lambda: done)
    new = [Request(lambda n, u=u: done.append((u.name, n)), 2, u) for u in Urgency]
    scheduler().request(client, new)
    go.set()
    scheduler().wait_until_idle()
    assert done == [("old", 0)] + [(urgency.name, n) for urgency in Urgency for n in (0, 1)]


def test_loading_ahead_gives_way_to_another_layer(one_slot):
    first, second, done = Client(), Client(), []
    at = time.monotonic() + 0.2
    ahead = Request(lambda n: done.append("ahead"), 1, Urgency.AHEAD, not_before=at)
    sharp = Request(lambda n: done.append("sharp"), 3, Urgency.SHARP, not_before=at)
    scheduler().request(first, [ahead])
    scheduler().request(second, [sharp])
    scheduler().wait_until_idle()
    assert done == ["sharp"] * 3 + ["ahead"]


def test_a_server_gets_many_requests_at_once_and_one_that_hangs_stops_no_other():
    stuck, other, waiting, done, go = Client(), Client(), [], [], threading.Event()

    def hang(number):
        waiting.append(number)
        go.wait(20)

    scheduler().request(stuck, [Request(hang, 500, Urgency.SHARP, is_remote=True)])
    wait_for(lambda: len(waiting) >= 24)
    scheduler().request(other, [Request(done.append, 3, Urgency.SHARP, is_remote=True)])
    wait_for(lambda: len(done) == 3)
    assert len(waiting) <= 64
    go.set()


def test_pinned_chunks_outlast_others_within_the_budget(tmp_path):
    data = w.noise((40, 64, 64), "u1")
    source = open_ds(w.write_zarr(tmp_path / "a.zarr", "a", data, chunks=(1, 32, 32))).source
    plane = (slice(0, 1), *whole_box((64, 64)))
    cache.budget = 20_000
    cache.pin(1, peek(source, plane)[2])
    try:
        source.read(plane, cached=True)
        source.read(cached=True)
        voxels, missing, _ = peek(source, plane)
        assert missing is None and (voxels == data[:1]).all() and cache.used <= 20_000
        cache.budget = 2000
        assert cache.used <= 2000
    finally:
        cache.unpin(1)


def test_a_peek_sees_through_views_and_opens_nothing(tmp_path, reads):
    data = w.noise((6, 20, 30)) + 1
    stored = open_ds(w.write_zarr(tmp_path / "a.zarr", "a", data, chunks=(2, 8, 8))).source
    opened = []
    mosaic = Mosaic(stored, (1, 2, 1), lambda index: opened.append(index) or stored)
    source = rearranged(window(mosaic, (slice(1, 5), slice(3, 38), slice(-2, 30))), [2, None, 0, 1])
    box = whole_box(source.shape)
    source.read((slice(5, 12), slice(0, 1), slice(0, 2), slice(0, 9)), cached=True)
    reads.clear()
    voxels, missing, _ = peek(source, box)
    assert reads == [] and opened == [(0, 0, 0)]
    expected = source.read(box)
    assert 0 < missing.mean() < 1 and not missing[:2].any()  # padding is known to be 0
    np.testing.assert_array_equal(voxels, np.where(missing, 0, expected))
