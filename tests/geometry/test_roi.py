import pickle

import funlib.geometry as funlib
import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_volio import Coordinate, Roi, RoiError
from napari_volio.geometry.units import parse_unit


def triples(low, high):
    return st.tuples(*[st.integers(low, high)] * 3)


boxes = st.tuples(triples(-20, 20), triples(1, 30))


def same(ours, theirs):
    return (ours.empty and theirs.empty) or (ours.offset, ours.shape) == (
        theirs.offset,
        theirs.shape,
    )


@given(boxes, boxes, triples(-25, 25))
def test_set_operations_match_funlib(a, b, point):
    ours, theirs = Roi(*a), funlib.Roi(*a)
    assert same(ours.intersect(Roi(*b)), theirs.intersect(funlib.Roi(*b)))
    assert same(ours.union(funlib.Roi(*b)), theirs.union(funlib.Roi(*b)))
    assert ours.intersects(Roi(*b)) == theirs.intersects(funlib.Roi(*b))
    assert ours.contains(Roi(*b)) == theirs.contains(funlib.Roi(*b))
    assert ours.contains(point) == theirs.contains(funlib.Coordinate(point))


@given(boxes, triples(1, 7), st.sampled_from(["grow", "shrink", "closest"]))
def test_arithmetic_matches_funlib(box, amount, mode):
    ours, theirs, step = Roi(*box), funlib.Roi(*box), funlib.Coordinate(amount)
    assert same(ours.snap_to_grid(amount, mode), theirs.snap_to_grid(step, mode))
    assert same(ours.grow(amount, amount), theirs.grow(step, step))
    assert same(ours + amount, theirs + step) and same(ours - amount, theirs - step)
    assert same(ours * amount, theirs * step)
    assert (ours.end, ours.size, ours.to_slices()) == (theirs.end, theirs.size, theirs.to_slices())


def test_float_error_never_moves_a_voxel():
    for count in range(1, 10_000):
        roi = Roi((count * 5.24,), (5.24,)).snap_to_grid((5.24,))
        assert (roi / (5.24,)).to_slices() == (slice(count, count + 1),)


def test_coordinates_hold_floats_and_keep_whole_results_as_ints():
    half = Coordinate(3, 4) / 2
    assert half == (1.5, 2) and type(half[1]) is int
    assert Coordinate(0.3, 8).is_multiple_of((0.1, 4)) and not half.is_multiple_of(1)
    with pytest.raises(RoiError):
        Coordinate(1, 2) + Coordinate(1, 2, 3)


def test_none_is_unbounded():
    slab = Roi((None, 2), (None, 3))
    assert slab.contains((10**9, 4)) and slab.size is None
    assert slab.intersect(Roi((0, 0), (9, 4))) == Roi((0, 2), (9, 2))
    assert pickle.loads(pickle.dumps(slab)) == slab


@pytest.mark.parametrize(
    ("text", "unit"),
    [("\\u00B5m", "micrometer"), ("Micrometer", "micrometer"), ("A", "angstrom"), ("sec", "second")]
    + [(junk, None) for junk in ("px", "voxel", "a.u.", "('cm',)", "", None, 3)],
)
def test_units_as_files_spell_them(text, unit):
    assert parse_unit(text) == unit


def test_a_unit_that_pint_cannot_prefix_is_no_unit():
    assert parse_unit("millicelsius") is None
