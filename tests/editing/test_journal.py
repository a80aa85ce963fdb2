"""A damaged journal is refused by name, and nothing is written."""

import random

import numpy as np
import pytest
import writers as w

import napari_volio as volio

IDS = w.noise((4, 8), "u4")
JUNK = [
    np.array(-1),
    np.array(1.5),
    np.array("junk"),
    np.array([], int),
    np.array([0, 0, 0]),
    np.array([0, -1]),
    np.zeros((3, 3, 3), "u4"),
    np.zeros((2, 2), "u4,u4"),
]


@pytest.fixture
def edited(tmp_path):
    """A volume after a write-back to two chunks, and the file of its journal."""
    volume = volio.open_ds(w.write_zarr(tmp_path / "a.zarr", "cells", IDS, chunks=(4, 4)))
    volio.write_back(volio.check_out(volume, volume.roi), IDS + 1)
    return volume, tmp_path / "a.zarr/cells/.volio-journal/last.npz"


def assert_refused(volume, journal, cause=None):
    with pytest.raises(volio.MetadataError, match=cause) as refusal:
        volio.undo_write_back(volume)
    assert journal.samefile(refusal.value.location)
    np.testing.assert_array_equal(volume.to_ndarray(), IDS + 1)


def arrays_of(journal):
    with np.load(journal) as archive:
        return dict(archive)


def test_junk_bytes(edited):
    volume, journal = edited
    intact, chance = journal.read_bytes(), random.Random(0)
    for _ in range(30):
        start = chance.randrange(len(intact) // 2)
        for content in (intact[:start], intact[:start] + chance.randbytes(200) + intact[-300:]):
            journal.write_bytes(content)
            assert_refused(volume, journal)


def test_missing_arrays_and_junk_in_their_place(edited):
    volume, journal = edited
    intact = arrays_of(journal)
    for name in intact:
        others = {key: array for key, array in intact.items() if key != name}
        np.savez(journal, **others)
        assert_refused(volume, journal, "lacks")
        for junk in JUNK:
            np.savez(journal, **others, **{name: junk})
            assert_refused(volume, journal)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("version", 3, "newer"),
        ("version", 1, "lacks the array 'start0'"),
        ("levels", [1, 0], "no change of level 0"),
        ("after0", np.zeros((4, 3), "u4"), "different shapes"),
        ("identity", "[]", "not an object"),
        ("identity", '{"depth": null}', "not a whole number"),
        ("identity", '{"depth": 0}', "without levels"),
    ],
)
def test_the_cause_is_named(edited, name, value, cause):
    volume, journal = edited
    np.savez(journal, **arrays_of(journal) | {name: value})
    assert_refused(volume, journal, cause)
