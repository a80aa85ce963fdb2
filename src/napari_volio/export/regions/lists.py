"""Lists of regions as CSV and JSON. Both hold the same flat records."""

from __future__ import annotations

import csv
import io
import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from napari_volio import limits
from napari_volio.errors import LimitError, MetadataError, PathNotFoundError, parsing, writing_to
from napari_volio.export.regions.region import VOXEL, Region
from napari_volio.geometry.axes import PHYSICAL
from napari_volio.geometry.units import is_length, parse_unit, unit_symbol
from napari_volio.storage.files import write_atomically
from napari_volio.storage.locations import PathLike, absolute

_ENDS = ("begin", "end")
_OTHER_COLUMNS = ("name", "unit", "plane", "outline")
# A spreadsheet would run a cell that starts so as a formula.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_GEOMETRIC = re.compile(r"(^|_)[tzyx](_|$|\d|min|max)|^unit")
_WIDE_MARKS = (b"\xff\xfe", b"\xfe\xff")


def save_regions(regions: Sequence[Region], filename: PathLike) -> None:
    path, records = absolute(filename), [_record(region) for region in regions]
    if path.suffix.lower() == ".json":
        data = json.dumps(records, indent=1, ensure_ascii=False).encode()
    else:
        text = io.StringIO()
        columns = dict.fromkeys(key for record in records for key in record)
        writer = csv.DictWriter(text, list(columns) or ["name", "unit", "x_begin", "x_end"])
        writer.writeheader()
        for record in records:
            writer.writerow(
                record | {"name": "'" * bool(_FORMULA.match(record["name"])) + record["name"]}
            )
        data = text.getvalue().encode("utf-8-sig")
    with writing_to(path):
        write_atomically(path, data, durable=True)


def _record(region: Region) -> dict[str, Any]:
    unit = VOXEL if region.unit == VOXEL else unit_symbol(region.unit)
    record: dict[str, Any] = {"name": region.name, "unit": unit}
    for axis in filter(region.spans.__contains__, PHYSICAL):
        ends = zip(_ENDS, region.spans[axis], strict=True)
        record |= {f"{axis}_{end}": float(at) for end, at in ends if math.isfinite(at)}
    if region.outline:
        points = " ".join(f"{float(a)}:{float(b)}" for a, b in region.outline)
        record |= {"plane": "".join(region.plane), "outline": f"({points})"}
    return record


def load_regions(filename: PathLike) -> list[Region]:
    path = absolute(filename)
    if not path.is_file():
        raise PathNotFoundError(f"{path} does not exist")
    if path.stat().st_size > limits.METADATA_BYTES:
        raise LimitError(f"{path} is over the limit of 64 MiB for a list of regions")
    data = path.read_bytes()
    try:
        text = data.decode("utf-16" if data.startswith(_WIDE_MARKS) else "utf-8-sig")
    except UnicodeDecodeError:
        raise MetadataError(f"{path} is not UTF-8; save it as 'CSV UTF-8'") from None
    with parsing(str(path), "the list"):
        is_json = path.suffix.lower() == ".json"
        rows, delimiter = (json.loads(text), "") if is_json else _table(text)
        if not isinstance(rows, list) or not rows:
            raise ValueError("it holds no list of regions")
    regions = []
    for number, row in enumerate(rows, 1):
        with parsing(str(path), f"region {number}"):
            regions.append(_region(row, number, delimiter))
    return regions


def _table(text: str) -> tuple[list[dict[str, str]], str]:
    """Rows and the delimiter: a comma, semicolon or tab. Lines above the header are skipped."""
    first = re.search(r"(?i)(?<![^\r\n])[^\r\n]*\b[tzyx][\s_\-]+(begin|end)\b[^\r\n]*", text)
    if first is None:
        raise ValueError("no header names x_begin, x_end or the like")
    delimiter = max(",;\t", key=first[0].count)
    body = io.StringIO(text[first.start() :], newline="")
    cells = csv.reader(body, delimiter=delimiter, skipinitialspace=True)
    header, *rows = [row for row in cells if "".join(row).strip()]
    names = [_column(name) for name in header if name.strip()]
    if len(set(names)) < len(names):
        raise ValueError("two columns have the same name")
    for row in rows:
        if "".join(row[len(header) :]).strip():
            raise ValueError(
                f"the row {row} has more cells than the header; is there a decimal comma?"
            )
    return [dict(zip(header, row, strict=False)) for row in rows], delimiter


def _column(name: str) -> str:
    return re.sub(r"[\s_\-]+", "_", name.strip().lower())


def _region(row: Mapping[str, Any], number: int, delimiter: str) -> Region:
    cells = {_column(key): str(value).strip() for key, value in row.items() if value is not None}
    known = {*_OTHER_COLUMNS, *(f"{axis}_{end}" for axis in PHYSICAL for end in _ENDS)}
    if misspelt := [key for key in cells if key not in known and _GEOMETRIC.search(key)]:
        raise ValueError(f"unknown column {misspelt[0]!r}; use unit, x_begin, x_end and so on")
    spans = {}
    for axis in PHYSICAL:
        begin, end = (cells.get(f"{axis}_{end}") for end in _ENDS)
        if begin or end:
            low = _number(begin, delimiter) if begin else -math.inf
            high = _number(end, delimiter) if end else math.inf
            if not low < high:
                raise ValueError(f"{axis}_begin {begin} is not below {axis}_end {end}")
            spans[axis] = (low, high)
    if not spans:
        raise ValueError("it has no x_begin, x_end or the like")
    name = cells.get("name") or f"roi_{number}"
    if name.startswith("'") and _FORMULA.match(name):
        name = name[1:]
    unit = cells.get("unit", "")
    in_voxels = unit.lower() in (VOXEL, "voxels")
    if unit and not in_voxels and not is_length(parse_unit(unit)):
        raise ValueError(f"{unit!r} is no unit of length; use nm, um or voxel")
    pairs = (point.split(":") for point in cells.get("outline", "").strip("()").split())
    first, second = list(cells.get("plane") or "yx")
    return Region(
        name,
        spans,
        VOXEL if in_voxels else parse_unit(unit),
        tuple((float(a), float(b)) for a, b in pairs),
        (first, second),
    )


def _number(text: str, delimiter: str) -> float:
    """Where cells are parted by semicolons, a comma is the decimal mark."""
    grouped = re.fullmatch(r"-?[1-9]\d{0,2}([.,])\d{3}", text)
    could_be_thousands = grouped and (grouped[1] == ".") == (delimiter == ";")
    if could_be_thousands or ("," in text and ("." in text or delimiter not in (";", "\t"))):
        raise ValueError(f"{text!r} is ambiguous; save numbers without thousands separators")
    return float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
