"""A first plane that decodes quickly is shown before its chunks go into the cache."""

import threading

import hdf5plugin
import numcodecs
import numpy as np
import pytest
import writers as w
from zarr.codecs import BloscCodec, ZstdCodec

import napari_volio as volio
from napari_volio import cache
from napari_volio.arrays.scheduler import scheduler
from napari_volio.display import first_plane, tiles, viewport
from napari_volio.display.levels import display_levels
from napari_volio.display.views import View
from napari_volio.formats.hdf5 import voxels

DATA = w.noise((16, 128, 128))
CHUNKS = (16, 16, 16)
CHUNK_COUNT = 64
PLANE = View(
    (slice(5, 6), slice(0, 128), slice(0, 128)), (1, 2), (0,), (5, 64, 64), 0, False, "none"
)
N5_BLOSC = {"type": "blosc", "cname": "lz4", "clevel": 5, "shuffle": 1, "blocksize": 0}


def zarr_v2(folder, codec):
    return w.write_zarr(folder / "a.zarr", "a", DATA, chunks=CHUNKS, compressors=codec)


def zarr_v3(folder, codec):
    return w.write_zarr(folder / "a.zarr", "a", DATA, version=3, chunks=CHUNKS, compressors=codec)


def n5(folder, codec):
    return w.write_n5(folder / "a.n5", "a", DATA, compression=codec, block=CHUNKS)


def hdf5(folder, codec):
    return w.write_h5(folder / "a.h5", "a", DATA, chunks=CHUNKS, compression=codec)


def shown(path):
    showing = viewport.Viewport()
    showing.show(display_levels(volio.open_multiscale(path)), PLANE, (0, 1))
    showing.finish()
    np.testing.assert_array_equal(showing.frame.voxels[0], DATA[5])
    return showing


@pytest.fixture
def small_is_large(monkeypatch):
    monkeypatch.setattr(first_plane, "_FEWEST_DECODED_BYTES", 0)


@pytest.mark.usefixtures("small_is_large")
@pytest.mark.parametrize(
    ("write", "codec", "loads"),
    [
        (zarr_v2, numcodecs.Blosc("lz4"), 2),
        (zarr_v2, numcodecs.Blosc("zlib"), 1),
        (zarr_v2, numcodecs.GZip(), 1),
        (zarr_v3, BloscCodec(cname="lz4"), 2),
        (zarr_v3, ZstdCodec(), 1),
        (n5, N5_BLOSC, 2),
        (n5, {"type": "gzip"}, 1),
        (hdf5, hdf5plugin.LZ4(), 2),
        (hdf5, "gzip", 1),
    ],
)
def test_only_a_fast_codec_is_decoded_twice(tmp_path, reads, write, codec, loads):
    showing = shown(write(tmp_path, codec))
    scheduler().wait_until_idle()
    assert len(reads) == loads * CHUNK_COUNT
    reads.clear()
    np.testing.assert_array_equal(showing.frame.level.source.read(cached=True), DATA)
    assert not reads


@pytest.mark.usefixtures("small_is_large")
def test_the_plane_is_whole_before_the_cache_fills(tmp_path, monkeypatch):
    may_fill, stock = threading.Event(), viewport.request_for_cache

    def held_request(*arguments):
        request = stock(*arguments)
        run = request.run
        request.run = lambda number: may_fill.wait(30) and run(number)
        return request

    monkeypatch.setattr(viewport, "request_for_cache", held_request)
    showing = shown(zarr_v2(tmp_path, numcodecs.Blosc("lz4")))
    used_when_shown = cache.used
    may_fill.set()
    scheduler().wait_until_idle()
    assert used_when_shown == 0 and cache.used >= DATA.nbytes
    showing.clear()


@pytest.mark.usefixtures("small_is_large")
def test_a_server_is_asked_only_once(tmp_path, server, reads):
    zarr_v2(tmp_path, numcodecs.Blosc("lz4"))
    showing = shown(f"{server.url}/a.zarr/a")
    scheduler().wait_until_idle()
    assert len(reads) == CHUNK_COUNT
    showing.clear()


def test_an_hdf5_file_is_opened_once_for_a_tile(tmp_path, monkeypatch):
    monkeypatch.setattr(tiles, "_FEWEST_LOCAL_TILES", 4)
    monkeypatch.setattr("napari_volio.arrays.scheduler.CORES", 2)
    batches, load = [], voxels.Hdf5Chunks.load

    def counted(leaf, indices):
        batches.append(len(indices))
        return load(leaf, indices)

    monkeypatch.setattr(voxels.Hdf5Chunks, "load", counted)
    shown(hdf5(tmp_path, "gzip"))
    assert batches == [16] * 4
