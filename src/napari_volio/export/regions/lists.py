"""Lists of regions as CSV and JSON files.

Both hold the same flat records: a row of the table, or an object in the JSON list. The columns are
`name`, `unit`, a begin and an end for each axis, such as `x_begin`, and `plane` and `outline` for a
mask. People edit these files in spreadsheets, so reading allows for what those do, but it refuses
whatever could mean two things.
"""

from __future__ import annotations

import csv
import io
import json
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from napari_volio import limits
from napari_volio.errors import (
    LimitError,
    MetadataError,
    PathNotFoundError,
    decoding,
    reading_from,
    writing_to,
)
from napari_volio.export.regions.region import VOXEL, Region, Span
from napari_volio.geometry.axes import PHYSICAL
from napari_volio.geometry.units import Unit, is_length, parse_unit, unit_symbol
from napari_volio.storage.documents import checked
from napari_volio.storage.files import write_atomically
from napari_volio.storage.locations import PathLike, absolute

_COLUMNS = {
    "name",
    "unit",
    "plane",
    "outline",
    *(f"{axis}_begin" for axis in PHYSICAL),
    *(f"{axis}_end" for axis in PHYSICAL),
}
_COLUMNS_OF_EMPTY_LIST = ["name", "unit", "x_begin", "x_end"]
# Ignoring a column such as `y_start`, `xmin` or `units` would silently give another region.
_LOOKS_LIKE_POSITION = re.compile(r"(^|_)[tzyx](_|$|\d|min|max)|^unit")
# A whole line that names a column such as `x_begin` or `X end`.
_HEADER_LINE = re.compile(r"(?i)(?<![^\r\n])[^\r\n]*\b[tzyx][\s_\-]+(begin|end)\b[^\r\n]*")
_DELIMITERS = (",", ";", "\t")
# A number such as 1,024 or 1.024, whose mark may be a decimal mark or a thousands separator.
_THREE_DIGITS_AFTER_MARK = re.compile(r"-?[1-9]\d{0,2}(?P<mark>[.,])\d{3}")
# A spreadsheet runs a cell that starts with one of these signs as a formula, unless an apostrophe
# comes first. A name that has such apostrophes already gets one more, so that it reads back whole.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_UTF16_BYTE_ORDER_MARKS = (b"\xff\xfe", b"\xfe\xff")


def save_regions(regions: Sequence[Region], filename: PathLike) -> None:
    """Write a list of regions, in place of any file of that name.

    Parameters
    ----------
    regions
        What to write.
    filename
        The file is JSON if its name ends in `.json`, and CSV otherwise.

    Raises
    ------
    DestinationError
        If writing fails.
    """
    path = absolute(filename)
    records = [_record_of(region) for region in regions]
    if _is_json(path):
        data = json.dumps(records, indent=1, ensure_ascii=False).encode()
    else:
        data = _as_csv(records).encode("utf-8-sig")  # Excel needs the mark to take it for UTF-8
    with writing_to(path):
        write_atomically(path, data, durable=True)


def load_regions(filename: PathLike) -> list[Region]:
    """Read a list of regions.

    Parameters
    ----------
    filename
        The file is JSON if its name ends in `.json`, and CSV otherwise. A CSV may be UTF-8 or
        UTF-16, have commas, semicolons or tabs between its cells, and have lines above its header.

    Returns
    -------
    list of Region
        At least one. A region without a name is called after its number, such as `roi_1`.

    Raises
    ------
    PathNotFoundError
        If there is no such file.
    LimitError
        If it is over 64 MiB.
    MetadataError
        If it is malformed, or could be read in two ways.

    Examples
    --------
    >>> save_regions([Region("soma", {"x": (0, 1024)}, VOXEL)], "rois.csv")
    >>> (soma,) = load_regions("rois.csv")
    >>> soma.name, soma.spans
    ('soma', {'x': (0.0, 1024.0)})
    """
    path = absolute(filename)
    text = _read_text(path)
    delimiter = None
    with reading_from(path):
        if _is_json(path):
            with decoding("The list of regions is not valid JSON", raises=MetadataError):
                records = json.loads(text)
        else:
            records, delimiter = _parse_csv(text)
        if not isinstance(records, list) or not records:
            raise MetadataError("The file holds no list of regions")

    regions = []
    for number, record in enumerate(records, 1):
        with reading_from(path, f"region {number}"):
            regions.append(_region_of(record, number, delimiter))
    return regions


def _is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def _record_of(region: Region) -> dict[str, Any]:
    unit = VOXEL if region.unit == VOXEL else unit_symbol(region.unit)
    record: dict[str, Any] = {"name": region.name, "unit": unit}
    for axis in PHYSICAL:
        begin, end = region.spans.get(axis, (-math.inf, math.inf))
        if math.isfinite(begin):
            record[f"{axis}_begin"] = float(begin)
        if math.isfinite(end):
            record[f"{axis}_end"] = float(end)
    if region.outline:
        vertices = " ".join(f"{float(first)}:{float(second)}" for first, second in region.outline)
        record["plane"] = "".join(region.plane)
        record["outline"] = f"({vertices})"
    return record


def _as_csv(records: Sequence[dict[str, Any]]) -> str:
    columns: list[str] = []
    for record in records:
        columns += [column for column in record if column not in columns]
    text = io.StringIO()
    writer = csv.DictWriter(text, columns or _COLUMNS_OF_EMPTY_LIST)
    writer.writeheader()
    for record in records:
        name = record["name"]
        if _FORMULA.match(name):
            name = f"'{name}"
        writer.writerow(record | {"name": name})
    return text.getvalue()


def _read_text(path: Path) -> str:
    if not path.is_file():
        raise PathNotFoundError("The list of regions does not exist", path)
    if path.stat().st_size > limits.METADATA_BYTES:
        raise LimitError("The list of regions is over the limit of 64 MiB", path)
    data = path.read_bytes()
    encoding = "utf-16" if data.startswith(_UTF16_BYTE_ORDER_MARKS) else "utf-8-sig"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError:
        raise MetadataError(
            "The list of regions is not UTF-8", path, "Save it as 'CSV UTF-8'."
        ) from None


def _parse_csv(text: str) -> tuple[list[dict[str, str]], str]:
    """Give a table's records and delimiter. Empty rows and lines above the header are skipped."""
    header_line = _HEADER_LINE.search(text)
    if header_line is None:
        raise MetadataError("The list has no header that names x_begin, x_end or the like")
    delimiter = max(_DELIMITERS, key=header_line[0].count)
    table = io.StringIO(text[header_line.start() :], newline="")
    with decoding("The list of regions is not valid CSV", raises=MetadataError):
        all_rows = list(csv.reader(table, delimiter=delimiter, skipinitialspace=True))
    header, *rows = [row for row in all_rows if not _is_blank(row)]

    columns = [_column_name(title) for title in header if title.strip()]
    if len(set(columns)) < len(columns):
        raise MetadataError("Two columns have the same name")
    records = []
    for row in rows:
        if not _is_blank(row[len(header) :]):
            raise MetadataError(
                f"The row {row} has more cells than the header", advice="Is there a decimal comma?"
            )
        records.append(dict(zip(header, row, strict=False)))
    return records, delimiter


def _is_blank(cells: Sequence[str]) -> bool:
    return not "".join(cells).strip()


def _column_name(title: str) -> str:
    """Bring a title such as "X begin" to our spelling, "x_begin"."""
    return re.sub(r"[\s_\-]+", "_", title.strip().lower())


def _region_of(record: object, number: int, delimiter: str | None) -> Region:
    cells = _known_cells(checked(record, dict, "The entry"))
    name = cells.get("name") or f"roi_{number}"
    if name.startswith("'") and _FORMULA.match(name):
        name = name[1:]
    return Region(
        name=name,
        spans=_parse_spans(cells, delimiter),
        unit=_parse_region_unit(cells.get("unit", "")),
        outline=_parse_outline(cells.get("outline", "")),
        plane=_parse_plane(cells.get("plane") or "yx"),
    )


def _known_cells(record: Mapping[str, object]) -> dict[str, str]:
    """Take the values of our columns as text. Other columns are the user's own notes."""
    cells = {}
    for title, value in record.items():
        if value is None:
            continue
        column = _column_name(title)
        if column in _COLUMNS:
            if isinstance(value, list | dict):
                raise MetadataError(f"The value of {column!r} is neither text nor a number")
            cells[column] = str(value).strip()
        elif _LOOKS_LIKE_POSITION.search(column):
            raise MetadataError(
                f"The column {column!r} is unknown", advice="Use unit, x_begin, x_end and so on."
            )
    return cells


def _parse_spans(cells: Mapping[str, str], delimiter: str | None) -> dict[str, Span]:
    spans = {}
    for axis in PHYSICAL:
        begin_text = cells.get(f"{axis}_begin")
        end_text = cells.get(f"{axis}_end")
        if not begin_text and not end_text:
            continue
        begin = _parse_position(begin_text, delimiter) if begin_text else -math.inf
        end = _parse_position(end_text, delimiter) if end_text else math.inf
        if not begin < end:  # written like this, it refuses NaN too
            raise MetadataError(
                f"The {axis}_begin {begin_text or begin} is not below "
                f"the {axis}_end {end_text or end}"
            )
        spans[axis] = (begin, end)
    if not spans:
        raise MetadataError("There is no x_begin, x_end or the like")
    return spans


def _parse_position(text: str, delimiter: str | None) -> float:
    if _may_have_thousands_separator(text, delimiter):
        raise MetadataError(
            f"The number {text!r} is ambiguous", advice="Save numbers without thousands separators."
        )
    try:
        return float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        raise MetadataError(f"The position {text!r:.80} is not a number") from None


def _may_have_thousands_separator(text: str, delimiter: str | None) -> bool:
    """Tell whether a comma or point in a number might not be its decimal mark.

    Spreadsheets put semicolons between cells where the decimal mark is a comma, and there a point
    separates thousands. With tabs, either mark may be the decimal one.
    """
    if "," in text:
        allows_decimal_comma = delimiter in (";", "\t")
        if "." in text or not allows_decimal_comma:
            return True
    thousands_separator = "." if delimiter == ";" else ","
    match = _THREE_DIGITS_AFTER_MARK.fullmatch(text)
    return match is not None and match["mark"] == thousands_separator


def _parse_region_unit(text: str) -> Unit:
    if not text:
        return None
    if text.lower() in (VOXEL, "voxels"):
        return VOXEL
    unit = parse_unit(text)
    if not is_length(unit):
        raise MetadataError(
            f"The unit {text!r} is not a unit of length", advice="Use nm, um or voxel."
        )
    return unit


def _parse_outline(text: str) -> tuple[tuple[float, float], ...]:
    """Read the vertices of a polygon, such as "(0:0 0:9 9:2)"."""
    vertices = []
    for vertex in text.strip("()").split():
        first, _, second = vertex.partition(":")
        try:
            vertices.append((float(first), float(second)))
        except ValueError:
            raise MetadataError(
                f"The outline's vertex {vertex!r:.80} is not two numbers with a colon between them"
            ) from None
    return tuple(vertices)


def _parse_plane(text: str) -> tuple[str, str]:
    if len(text) != 2:
        raise MetadataError(f"The plane {text!r:.80} is not two axes, such as 'yx'")
    return text[0].lower(), text[1].lower()
