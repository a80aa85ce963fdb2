"""Whatever is done to a file, our parsers end in our own errors."""

import copy
import json
import random

import numpy as np
import pytest
import writers as w
from convention_cases import dialects, exported, ome

import napari_volio as volio
from napari_volio.gui.contributions.reader import read

pytestmark = pytest.mark.filterwarnings("ignore::napari_volio.VolioWarning")
DATA = w.noise((4, 8, 8))
JUNK = [
    None,
    -1,
    0,
    1e308,
    10**30,
    float("nan"),
    "",
    "x",
    "../..",
    [],
    {},
    [[]],
    [1],
    ["a"] * 3,
    [0] * 3,
    True,
    {"a": 1},
]


def survives(path):
    """Any error but one of ours, with its cause first and then the file, fails the test."""
    try:
        for data, _, _ in read(str(path)):
            level = data[0] if isinstance(data, list) else data
            np.asarray(level[(slice(8),) * level.ndim])
    except volio.VolioError as error:
        assert str(path.parent) in str(error) and not str(error).startswith(str(path.parent))
        return False
    return True


def klb(folder):
    path = w.write_klb(folder / "a.klb", DATA, (2, 4, 4))
    return path, path, [*range(43), *range(299, 400)]


def lz4(folder):
    path = w.write_n5_lz4(folder / "a.n5", DATA)
    return path, path / "0/0/0", range(80)


def multisets(folder):
    path = w.write_multisets(folder / "a.n5", (2, 2), [[(1, 1), (2, 3)], [(5, 1)]], [0, 1, 1, 0])
    return path, path / "0/0", range(80)


def xml(folder):
    views = {(0, 0): DATA, (0, 1): DATA}
    path = w.write_bdv(folder, views, {view: [np.eye(3, 4)] for view in views})
    return (
        path,
        path,
        [at for at, byte in enumerate(path.read_bytes()) if chr(byte) in '0123456789.<>"'],
    )


@pytest.mark.parametrize("build", [klb, lz4, multisets, xml])
def test_mutated_bytes(tmp_path, build):
    path, file, positions = build(tmp_path)
    original, chance, outcomes = file.read_bytes(), random.Random(1), set()
    for _ in range(250):
        data = bytearray(original)
        for at in chance.sample(positions, chance.randint(1, 3)):
            data[at] = chance.choice([0, 1, 127, 255, *b"09- e", chance.randrange(256)])
        file.write_bytes(data[: chance.choice([None] * 7 + [chance.randrange(len(data))])])
        outcomes.add(survives(path))
    assert outcomes == {True, False}


def places(node):
    for key in (
        node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    ):
        yield node, key
        yield from places(node[key])


@pytest.mark.parametrize(
    "build", [exported("a.zarr"), exported("a.n5"), exported("a.zarr", shards=64), dialects, ome]
)
def test_mutated_attributes(tmp_path, build):
    path, chance, outcomes = build(tmp_path), random.Random(2), set()
    files = sorted(f for name in (".zattrs", ".zarray", "*.json") for f in path.rglob(name))
    documents = {file: json.loads(file.read_text()) for file in files}
    spots = [
        (file, at)
        for file, document in documents.items()
        for at in range(len(list(places(document))))
    ]
    for _ in range(300):
        file, at = chance.choice(spots)
        document = copy.deepcopy(documents[file])
        holder, key = list(places(document))[at]
        holder[key] = chance.choice(JUNK)
        if chance.random() < 0.15:
            del holder[key]
        w.write_json(file, document)
        outcomes.add(survives(path))
        w.write_json(file, documents[file])
    assert True in outcomes
