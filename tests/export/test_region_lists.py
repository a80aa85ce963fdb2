import json
import math
import random

import pytest

import napari_volio as volio
from napari_volio.export.regions.lists import load_regions, save_regions
from napari_volio.export.regions.region import VOXEL, Region

REGIONS = [
    Region(
        '=cell "1", été',
        {"z": (-0.5, 1e-3), "y": (0.1 + 0.2, 1e9), "x": (2, math.inf)},
        "nanometer",
    ),
    Region("masked", {"t": (0, 2), "x": (0, 9)}, VOXEL, ((0, 0), (-1.5, 9), (9, 2)), ("z", "x")),
]


@pytest.mark.parametrize("name", ["a.csv", "a.json"])
def test_round_trip(tmp_path, name):
    save_regions(REGIONS, tmp_path / name)
    assert load_regions(tmp_path / name) == REGIONS


def test_a_name_is_never_a_formula(tmp_path):
    save_regions(REGIONS, tmp_path / "a.csv")
    assert "\"'=cell" in (tmp_path / "a.csv").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "content",
    [
        "name,unit,x_begin,x_end\nété,µm,1.5,2000\n".encode(),
        "\ufeffsep=;\r\nMy ROIs\r\nName;Unit;X begin;X end;note\r\n"
        "été;um;1,5;2,00E+03;nice\r\n;;;;\r\n".encode(),
        "x_end\tx_begin\tunit\tname\t\r\n2000 \t 1.5\tmicron\tété\t\r\n".encode("utf-16"),
    ],
)
def test_as_spreadsheets_save_it(tmp_path, content):
    (tmp_path / "a.csv").write_bytes(content)
    assert load_regions(tmp_path / "a.csv") == [Region("été", {"x": (1.5, 2000)}, "micrometer")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"x_begin,x_end\n1,5,2,5\n", "decimal comma"),
        (b'x_begin,x_end\n0,"1,024"\n', "ambiguous"),
        (b"x_begin,x_end,y_start\n0,1,2\n", "y_start"),
        (b"x_begin,x_end\n5,1\n", "not below"),
        (b"name,x_begin,x_end\n\xe9,0,1\n", "UTF-8"),
        (b"unit,x_begin,x_end\nfurlong,0,1\n", "furlong"),
        (b"x_begin;x_end\n0;1.024\n", "ambiguous"),
        (b"", "no header"),
    ],
)
def test_what_is_unclear_is_refused(tmp_path, content, cause):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(volio.MetadataError, match=cause) as refusal:
        load_regions(tmp_path / "a.csv")
    assert refusal.value.location == str(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('[{"x_end": 1}', "not valid JSON"),
        pytest.param("[" * 100_000, "not valid JSON", id="deeply nested"),
        ('{"x_end": 1}', "no list of regions"),
        ("[]", "no list of regions"),
        ('[{"x_end": 1}, 5]', "not an object, in region 2"),
        ('[{"x_end": true}]', "not a number"),
        ('[{"x_end": NaN}]', "not below"),
        ('[{"x_end": 1, "name": ["a"]}]', "neither text nor a number"),
        ('[{"x_end": 1, "plane": "zyx"}]', "not two axes"),
        ('[{"x_end": 1, "outline": "(1:2:3)"}]', "not two numbers"),
    ],
)
def test_json_of_the_wrong_kind_is_refused(tmp_path, content, cause):
    (tmp_path / "a.json").write_text(content)
    with pytest.raises(volio.MetadataError, match=rf"{cause}.*a\.json"):
        load_regions(tmp_path / "a.json")


def test_json_may_have_nulls_numbers_as_text_and_notes(tmp_path):
    record = {"name": 7, "unit": None, "x_begin": None, "x_end": "5", "notes": {"by": ["me"]}}
    (tmp_path / "a.json").write_text(json.dumps([record]))
    assert load_regions(tmp_path / "a.json") == [Region("7", {"x": (-math.inf, 5)})]


def assert_read_or_refused(path):
    try:
        load_regions(path)
    except volio.MetadataError as error:
        assert error.location == str(path)


@pytest.mark.parametrize("name", ["a.csv", "a.json"])
def test_junk_bytes_are_read_or_refused(tmp_path, name):
    path, chance = tmp_path / name, random.Random(0)
    save_regions(REGIONS, path)
    intact = path.read_bytes()
    for _ in range(300):
        start = chance.randrange(len(intact))
        junk = bytes(chance.choices(b'\0\xff\r\n\t ",;:.-()[]{}0ex', k=chance.randrange(4)))
        path.write_bytes(intact[:start] + junk + intact[start + chance.choice([0, 1, 9, 999]) :])
        assert_read_or_refused(path)


def test_junk_values_are_read_or_refused(tmp_path):
    path = tmp_path / "a.json"
    save_regions(REGIONS, path)
    record = json.loads(path.read_bytes())[1]
    for key in record:
        for junk in (None, True, -1, 10**400, math.nan, "", ":", "junk", [], [[1]], {"a": 1}):
            path.write_text(json.dumps([record | {key: junk}]))
            assert_read_or_refused(path)
