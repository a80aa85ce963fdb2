"""Whatever a file states is checked: it is used, dropped, or refused with one of our errors."""

import math

import numpy as np
import pytest

import napari_volio as volio
from napari_volio.arrays.info import Channel
from napari_volio.arrays.sources.chunked import Chunked
from napari_volio.storage.locations import Location

JUNK = [None, "", "junk", "7", b"\1\1", {}, {"a": 1}, [], [[1], [2, 3]], True, 10**400, -(10**30)]
JUNK_SIZES = [[size, 4] for size in (*JUNK, -1, 1.5, math.nan, 2**64)]
GOOD = {"shape": [4, 4], "dtype": "<u2", "chunks": [2, 2], "fill_value": 0}
BAD = {
    "shape": [*JUNK, *JUNK_SIZES, 4, [1] * 17],
    "chunks": [*JUNK, *JUNK_SIZES, 4, [0, 1], [2**20, 2**20]],
    "dtype": [*JUNK, "c8", "u2,u2", "(", "u3", {"names": 1}],
    "fill_value": [*JUNK, -1, 2**16, 0.5, math.nan, math.inf, 1j, np.int64(-1), np.zeros(2)],
}


@pytest.mark.parametrize("argument", BAD)
def test_junk_in_an_arrays_metadata_is_refused(argument):
    refusals = (volio.MetadataError, volio.NotAVolumeError, volio.LimitError)
    for value in BAD[argument]:
        with pytest.raises(refusals, match=r": a\.lab$"):
            Chunked(Location("a.lab"), **GOOD | {argument: value})


@pytest.mark.parametrize(
    ("dtype", "value"),
    [("u8", 2**64 - 1), ("i1", -3.0), ("?", True), ("?", 0), ("f4", 0.1), ("f2", math.nan)],
)
def test_a_fill_value_that_fits_is_kept(dtype, value):
    for stated in (value, np.array(value), np.array(value)[()]):
        leaf = Chunked(None, (4,), dtype, (2,), stated)
        assert leaf.fill_value.tobytes() == np.array(value, dtype).tobytes()


def test_a_fill_value_beyond_a_float_type_is_refused():
    with pytest.raises(volio.MetadataError, match="fill value"):
        Chunked(None, (4,), "f4", (2,), 1e300)


def test_junk_about_a_channel_is_dropped():
    for value in (None, "", b"a", {}, {"a": 1}, ["a"], True):
        assert Channel.parse(name=value) == Channel()
    limits = (None, "7", [1], True, math.nan, math.inf, 10**400, -1)
    for value in (*JUNK, 5, {0: 1, 2: 3}, [0, 1, 2], *([0, high] for high in limits)):
        assert Channel.parse(color=value, window=value) == Channel()
    assert Channel.parse("a", 112233, iter([0, 1.5])) == Channel("a", "112233", (0, 1.5))
