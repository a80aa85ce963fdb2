"""What people paste as a position."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_volio import OptionError
from napari_volio.geometry.positions import Notation

ZYX = Notation(("z", "y", "x"))
NEUROGLANCER = Notation(("z", "y", "x"), x_first=True)
WORLD = Notation(("t", "z", "y", "x"), ("second", *["nanometer"] * 3))


@pytest.mark.parametrize(
    "text",
    [
        "7, 40, 12",
        "7,40,12",
        "7 40 12",
        "7\t40\t12\r\n",
        "7;40;12;",
        "7\n40\n12",
        "\ufeff7,\u00a040,\u200b 12",
        "[ 7 40 12]",
        "(7.2, 39.6, 1.2e1)",
        '"7","40","12"',
        "array([ 7., 40., 12.], dtype=float32)",
        "(np.int64(7), np.float64(40.0), np.int64(12))",
        '"position": [7, 40, 12],',
        "7, 40, 12 px",
    ],
)
def test_numbers_are_read_in_the_chosen_order(text):
    assert ZYX.parse(text) == {"z": 7, "y": 40, "x": 12}
    assert NEUROGLANCER.parse(text.replace("39.6", "40.6")) == {"x": 7, "y": 40, "z": 12}


@pytest.mark.parametrize("notation", [ZYX, NEUROGLANCER])
@pytest.mark.parametrize(
    "text",
    [
        "x 12, y 40, z 7,",
        "Y=40,Z=7,X=12",
        "x12 y40 z7",
        '{"x": 12, "y": 40, "z": 7}',
        "(x, y, z) = (12, 40, 7)",
        "x\ty\tz\n12\t40\t7",
    ],
)
def test_named_axes_outrank_the_order(notation, text):
    assert notation.parse(text) == {"z": 7, "y": 40, "x": 12}


def test_some_axes_may_be_left_out():
    assert ZYX.parse("z=7") == {"z": 7}
    assert WORLD.parse("1 2 3") == {"z": 1, "y": 2, "x": 3}
    assert WORLD.parse("time: 90") == {"t": 90}
    assert Notation(("t", "y", "x"), x_first=True).parse("1 2 3") == {"x": 1, "y": 2, "t": 3}
    assert Notation(("d0", "d1")).parse("d1=5") == {"d1": 5}


def test_neuroglancer_counts_from_the_corner_and_napari_from_the_middle():
    assert NEUROGLANCER.parse("10.5, 11.5, 10.99") == {"x": 10, "y": 11, "z": 10}
    assert NEUROGLANCER.parse("10, -0.25, 0") == {"x": 10, "y": -1, "z": 0}
    assert ZYX.parse("10.99, -0.25, 11.5") == {"z": 11, "y": 0, "x": 11}


def test_world_units_keep_their_fractions_and_are_converted():
    assert WORLD.parse("\u22121.5, \u20132, +.5") == {"z": -1.5, "y": -2, "x": 0.5}
    assert WORLD.parse("90, 1, 2, 3 µm") == {"t": 90, "z": 1000, "y": 2000, "x": 3000}
    assert WORLD.parse("t=2 min, x=4um, y=5 nm") == {"t": 120, "x": 4000, "y": 5}


@pytest.mark.parametrize(
    ("notation", "text", "cause"),
    [
        (ZYX, " ", "no number"),
        (ZYX, "40, 12", "2 numbers for the axes z, y, x"),
        (ZYX, "1, 2, 3, 4", "4 numbers"),
        (ZYX, "10,5 20", "comma may be part"),
        (ZYX, "1,024, 512", "comma may be part"),
        (ZYX, "1,024,512", "comma may be part"),
        (ZYX, "7,5; 40,5; 12", "comma may be part"),
        (ZYX, "7, (40.25), 12", "may be negative"),
        (ZYX, "7,,40,12", "missing"),
        (ZYX, "x=12,5", "do not pair up"),
        (ZYX, "12 x 40 y 7 z", "do not pair up"),
        (ZYX, "x=1, x=2", "twice"),
        (ZYX, "t=1", "no axis t"),
        (ZYX, "1.024.5, 2, 3", "not a number"),
        (ZYX, "7 10-20", "not a number"),
        (ZYX, "nan, 2, 3", "not a number"),
        (ZYX, "1e999, 2, 3", "too large"),
        (ZYX, "1, 2, 3 nm", "voxels are chosen"),
        (WORLD, "1, 2, 3 px", "world units are chosen"),
        (WORLD, "1 um, 2, 3", "Only some"),
        (WORLD, "z=4 s", "not measured in s"),
    ],
)
def test_what_is_unclear_is_refused(notation, text, cause):
    with pytest.raises(OptionError, match=cause):
        notation.parse(text)


@given(st.lists(st.floats(-1e12, 1e12), min_size=4, max_size=4))
def test_what_is_written_is_read_back(values):
    position = dict(zip(WORLD.axes, values, strict=True))
    assert WORLD.parse(WORLD.format(position)) == pytest.approx(position, rel=1e-12, abs=1e-12)


@given(st.text() | st.text("0123456789 ,.-exyz=nm[]"), st.sampled_from([ZYX, WORLD]))
def test_any_text_is_read_or_refused(text, notation):
    try:
        assert set(notation.parse(text)) <= set(notation.axes)
    except OptionError as error:
        assert len(str(error)) < 300
