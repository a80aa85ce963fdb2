"""A damaged zip, reference file or metadata file ends in one of our errors, which names it."""

import base64
import contextlib
import copy
import errno
import json
import os
import random
import zipfile

import numpy as np
import pytest
import writers as w

import napari_volio as volio
from napari_volio.storage.documents import parse_json, parse_xml, read_json
from napari_volio.storage.locations import Location
from napari_volio.storage.stores.archive import ZipStore
from napari_volio.storage.stores.folder import FolderStore
from napari_volio.storage.stores.references import ReferenceStore

pytestmark = pytest.mark.filterwarnings("ignore::napari_volio.VolioWarning")

DATA = w.noise((5, 8), "u1")
ZARRAY = {
    "zarr_format": 2,
    "shape": [5, 8],
    "chunks": [1, 8],
    "dtype": "|u1",
    "compressor": None,
    "filters": None,
    "fill_value": 0,
    "order": "C",
}
# The array's row 0 is base64, row 1 is plain text, row 2 is a whole file, and the rest are ranges.
REFERENCES = {
    "version": 1,
    "templates": {"u": "all"},
    "refs": {
        ".zgroup": {"zarr_format": 2},
        "raw/.zarray": json.dumps(ZARRAY),
        "raw/.zattrs": ["attributes.txt"],
        "raw/0.0": "base64:" + base64.b64encode(DATA[0]).decode(),
        "raw/1.0": DATA[1].tobytes().decode(),
        "raw/2.0": ["row%202.raw"],
        "raw/3.0": ["{{u}}.raw", 24, 8],
        "raw/4.0": ["all.raw", 32, 8],
    },
}
# The URL is malformed, so no request is made for it.
JUNK_TEXT = ["", "x", ".", "a\0b", "%00", "\ud800", "x" * 5000, "{{v}}", "http://[", "file://"]
JUNK_BASE64 = ["base64:A", "base64:é"]
JUNK_NUMBERS = [-1, 0, 7, 1.5, 10**30, float("nan"), True]
JUNK_HOLDERS = [None, [], {}, [[]], [1], [None], ["all.raw", 0], ["all.raw", "0", "8"], {"a": 1}]
JUNK = JUNK_TEXT + JUNK_BASE64 + JUNK_NUMBERS + JUNK_HOLDERS


def write_references(folder, document):
    (folder / "all.raw").write_bytes(DATA.tobytes())
    (folder / "row 2.raw").write_bytes(DATA[2].tobytes())
    (folder / "attributes.txt").write_text("{}")
    return w.write_json(folder / "a.json", document)


def write_zip(folder, compression):
    """Zip a sharded array, so that members are read both whole and in parts."""
    container = w.write_zarr(
        folder / "a.zarr", "raw", DATA, version=3, chunks=(1, 8), shards=(5, 8)
    )
    with zipfile.ZipFile(folder / "a.zip", "w", compression) as archive:
        for key in ("zarr.json", "raw/zarr.json", "raw/c/0/0"):
            archive.writestr(zipfile.ZipInfo(key), (container / key).read_bytes(), compression)
    return folder / "a.zip"


def read_volume(path):
    return volio.open_ds(path, "raw").to_ndarray()


def read_references(path):
    store = ReferenceStore(Location.of(path), read_json(path))
    store.disk_paths("raw")
    for key in REFERENCES["refs"]:
        if "/.z" in key:
            store.document(key)
        else:
            # The reader of a chunk gives the system's own errors their location.
            with contextlib.suppress(OSError):
                store.get(key)


def read_members(path):
    store = ZipStore(Location.of(path))
    store.document("zarr.json")
    store.document("raw/zarr.json")
    store.get("raw/c/0/0")
    store.get("raw/c/0/0", slice(-20, None))


def survives(read, path):
    """Tell whether reading works. Any error but one of ours that names the file fails the test."""
    try:
        read(path)
    except volio.VolioError as error:
        assert path.name in str(error) and not str(error).startswith(str(path.parent))
        return False
    return True


def places(holder):
    """Yield every value in a JSON document, as its holder and its key or index there."""
    keys = holder if isinstance(holder, dict) else range(len(holder))
    for key in keys:
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from places(holder[key])


@pytest.mark.parametrize("read", [read_references, read_volume])
def test_mutated_references(tmp_path, read):
    path = write_references(tmp_path, REFERENCES)
    np.testing.assert_array_equal(read_volume(path), DATA)
    chance = random.Random(3)
    outcomes = set()
    for _ in range(600):
        document = copy.deepcopy(REFERENCES)
        holder, key = chance.choice(list(places(document)))
        if chance.random() < 0.1:
            del holder[key]
        else:
            holder[key] = chance.choice(JUNK)
        outcomes.add(survives(read, w.write_json(path, document)))
    assert outcomes == {True, False}


@pytest.mark.parametrize("read", [read_members, read_volume])
@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_mutated_zip(tmp_path, compression, read):
    path = write_zip(tmp_path, compression)
    np.testing.assert_array_equal(read_volume(path), DATA)
    original = path.read_bytes()
    directory_start = original.index(b"PK\x01\x02")
    chance = random.Random(4)
    outcomes = set()
    for _ in range(400):
        data = bytearray(original)
        # Most of the structure is in the directory at the end, so that gets more of the damage.
        start = chance.choice([0, directory_start])
        for at in chance.sample(range(start, len(data)), chance.randint(1, 3)):
            data[at] = chance.choice([0, 1, 12, 14, 127, 255, chance.randrange(256)])
        if chance.random() < 0.1:
            del data[chance.randrange(len(data)) :]
        path.write_bytes(data)
        outcomes.add(survives(read, path))
    assert outcomes == {True, False}


def test_a_malformed_reference_spoils_only_its_own_chunk(tmp_path):
    document = copy.deepcopy(REFERENCES)
    document["refs"]["raw/4.0"] = ["{{unknown}}", 32, 8]
    array = volio.open_ds(write_references(tmp_path, document), "raw")
    np.testing.assert_array_equal(array.to_ndarray(volio.Roi((0, 0), (4, 8))), DATA[:4])
    with pytest.raises(volio.MetadataError, match=r"'unknown' is missing.*a\.json/raw/4\.0"):
        array.to_ndarray()


def test_a_folder_in_place_of_a_metadata_file(tmp_path):
    (tmp_path / ".zattrs").mkdir()
    with pytest.raises(volio.MetadataError, match=r"^Reading failed.*\.zattrs"):
        FolderStore(Location.of(tmp_path)).document(".zattrs")


@pytest.mark.parametrize(("call", "method"), [("stat", "document"), ("scandir", "folders")])
def test_metadata_that_may_not_be_read(tmp_path, monkeypatch, call, method):
    def refuse(*_):
        raise OSError(errno.EIO if os.name == "nt" else errno.EACCES, "Refused")

    store = FolderStore(Location.of(tmp_path))
    with monkeypatch.context() as patch, pytest.raises(volio.MetadataError, match=r"Refused.*raw"):
        patch.setattr(os, call, refuse)
        getattr(store, method)("raw")


@pytest.mark.parametrize("depth", [200, 900, 100_000])
def test_deeply_nested_documents(depth):
    location = Location.of("deep")
    with pytest.raises(volio.MetadataError, match="deep"):
        parse_json(b'{"a": ' + b"[" * depth + b"]" * depth + b"}", location)
    with pytest.raises(volio.MetadataError, match="deep"):
        parse_xml("<a>" * depth + "</a>" * depth, location)


def test_a_malformed_url_is_refused_without_its_password():
    with pytest.raises(volio.OptionError, match="malformed") as refusal:
        Location.of("http://me:hunter2@[/a.zarr")
    assert "hunter2" not in str(refusal.value)
