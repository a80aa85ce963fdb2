import math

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
    with pytest.raises(volio.VolioError, match=rf"a\.csv.*{cause}"):
        load_regions(tmp_path / "a.csv")
