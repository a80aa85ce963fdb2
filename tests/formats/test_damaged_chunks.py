"""Whatever is done to a chunk, a tar or a table, reading it ends in success or in our own error."""

import contextlib
import pickle
import pickletools
import random

import numcodecs
import numpy as np
import pytest
import writers as w
import zarr

import napari_volio as volio

pytestmark = pytest.mark.filterwarnings("ignore::napari_volio.VolioWarning")
DATA = w.noise((4, 8))


def mutants(original, count, end=None):
    """Copies that are cut short, or have one byte changed, somewhere before `end`."""
    chance = random.Random(3)
    for _ in range(count):
        data = bytearray(original)
        at = chance.randrange(end or len(data))
        if chance.random() < 0.25:
            del data[at:]
        else:
            data[at] ^= chance.choice([0x01, 0x80, 0xFF])
        yield bytes(data)


def refusals(file, contents, read):
    """Our errors from reading `file` with each of `contents`. Any other error fails the test."""
    errors = []
    for content in contents:
        file.write_bytes(content)
        try:
            read()
        except volio.VolioError as error:
            errors.append(error)
    assert errors
    return errors


def zarr_v2(**options):
    def build(folder):
        path = w.write_zarr(folder / "a.zarr", "a", DATA, chunks=DATA.shape, **options)
        return path, path / "a/0.0"

    return build


def zarr_v3(chunks=DATA.shape, **options):
    def build(folder):
        path = w.write_zarr(folder / "a.zarr", "a", DATA, version=3, chunks=chunks, **options)
        return path, path / "a/c/0/0"

    return build


def n5(kind):
    def build(folder):
        path = w.write_n5(folder / "a.n5", "a", DATA, compression={"type": kind}, block=DATA.shape)
        return path, path / "a/0/0"

    return build


def n5_lz4(folder):
    path = w.write_n5_lz4(folder / "a.n5", DATA)
    return path, path / "0/0"


def multisets(folder):
    path = w.write_multisets(folder / "a.n5", (2, 2), [[(1, 1), (2, 3)], [(5, 1)]], [0, 1, 1, 0])
    return path, path / "0/0"


CHUNKS = {
    **{
        f"v2-{name}": zarr_v2(compressors=numcodecs.get_codec({"id": name}))
        for name in ("gzip", "zlib", "zstd", "bz2", "lzma", "lz4", "blosc")
    },
    "v2-raw": zarr_v2(compressors=None),
    "v2-filters": zarr_v2(filters=[numcodecs.Delta("u2"), numcodecs.CRC32()], compressors=None),
    "v3": zarr_v3(),
    "v3-through-zarr-python": zarr_v3(compressors={"name": "numcodecs.crc32", "configuration": {}}),
    "v3-sharded": zarr_v3(chunks=(4, 4), shards=DATA.shape),
    "v3-sharded-without-checksum": zarr_v3(
        serializer=zarr.codecs.ShardingCodec(
            chunk_shape=(4, 4), index_codecs=[zarr.codecs.BytesCodec()]
        ),
        compressors=None,
    ),
    **{f"n5-{kind}": n5(kind) for kind in ("raw", "gzip", "xz")},
    "n5-lz4": n5_lz4,
    "n5-multisets": multisets,
}


@pytest.mark.parametrize("name", CHUNKS)
def test_a_damaged_chunk(tmp_path, name):
    path, chunk = CHUNKS[name](tmp_path)
    array = volio.open_ds(path)
    for error in refusals(chunk, mutants(chunk.read_bytes(), 60), array.to_ndarray):
        assert isinstance(error, volio.CorruptDataError)
        assert "damaged" in error.cause and "chunk (0, " in error.cause
        assert path.name in error.location


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.jpg"])
def test_a_damaged_tar(tmp_path, monkeypatch, name):
    path = w.write_tar(tmp_path / "a.tar", {name: DATA.astype("u1")})
    original = path.read_bytes()
    # Where file times are coarse, the index of one mutant could pass for that of the next.
    monkeypatch.setattr(volio.TarArchive, "_cached_members", lambda self: None)
    contents = mutants(original, 100, end=len(original.rstrip(b"\0")))
    for error in refusals(path, contents, lambda: volio.open_ds(path).data[..., :8, :8]):
        assert "a.tar" in str(error)


def asks_for_a_huge_memo(content):
    """Python's unpickler would fill gigabytes for such a pickle, before it notices the damage."""
    with contextlib.suppress(ValueError, MemoryError):
        for opcode, argument, _ in pickletools.genops(content):
            if opcode.name.endswith("PUT") and argument > 2**16:
                return True
    return False


@pytest.mark.parametrize("protocol", [0, 2, 4])
def test_a_damaged_table(tmp_path, protocol):
    table = {
        "paths": np.array(["a.png", "b.png"]),
        "keypoints": np.array([np.zeros((1, 2)), np.zeros((0, 2))], object),
        "scores": [np.float32(0.5), 1],
    }
    path = tmp_path / "a.pkl"
    contents = mutants(pickle.dumps(table, protocol), 300)
    contents = [content for content in contents if not asks_for_a_huge_memo(content)]
    for error in refusals(path, contents, lambda: volio.read_pose(path)):
        assert error.location == str(path)


def test_a_table_that_holds_itself(tmp_path):
    paths = []
    paths.append(paths)
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"paths": paths, "signatures": [1]}))
    with pytest.raises(volio.MetadataError, match="holds itself"):
        volio.read_signatures(tmp_path / "a.pkl")
