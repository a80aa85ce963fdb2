"""Reading a grid of axes out of file names such as t003_c1_z010 or TM000012_CM0.

A field is one number in a name, with the word before it. Each field whose number changes from file
to file becomes an axis, and its word says which. An axis whose name ends in ^ is a channel axis.
"""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from natsort import natsorted

from napari_volio.arrays.boxes import Index, Shape

_WORDS_OF_AXIS = {
    "t": "t tm tp tl time timepoint frame",
    "z": "z zs slice plane section sec",
    "c": "c ch chn chan channel w wave",
    "cm^": "cm cam camera",
    "y": "y row r",
    "x": "x col column",
}
_AXIS_OF_WORD = {word: axis for axis, words in _WORDS_OF_AXIS.items() for word in words.split()}
# These count series, stage positions or specimens, which are neither depth nor time.
_SERIES_WORDS = ("s", "p", "pos", "spm", "tile")
# A word is all capitals, or has at most one at its start. So the word in "flyTM3" is "TM".
_FIELD = re.compile(r"([A-Z]+|[A-Z]?[a-z]*)[_\- =]?(\d+)")

# Numbers that would need more cells than this are time stamps or ids, and not positions.
_MOST_CELLS_PER_FILE = 4
_SPARE_CELLS = 64


@dataclass(frozen=True)
class Grid:
    """Where the files of a sequence lie.

    Attributes
    ----------
    axes
        The names of the axes along which the files differ.
    shape
        The number of cells along each of them.
    positions
        For each cell that has a file, the position of that file in the list of names.
    """

    axes: tuple[str, ...]
    shape: Shape
    positions: dict[Index, int]


class _Field(NamedTuple):
    word: str  # in lower case
    numbers: list[int]  # one from each name


def families(names: Sequence[str]) -> dict[str, list[str]]:
    """Group the names that differ only in their numbers.

    Parameters
    ----------
    names
        File names, in any order.

    Returns
    -------
    dict
        For each pattern, its names in natural order. If no two names have a pattern in common,
        they all make one family, whose pattern is empty.

    Examples
    --------
    >>> families(["z10.tif", "mask1.tif", "z9.tif"])
    {'mask#': ['mask1.tif'], 'z#': ['z9.tif', 'z10.tif']}
    """
    ordered = natsorted(names)
    by_pattern: dict[str, list[str]] = defaultdict(list)
    for name in ordered:
        by_pattern[_pattern_of(name)].append(name)
    if len(by_pattern) == len(names):
        return {"": ordered}
    return dict(by_pattern)


def _without_suffix(name: str) -> str:
    return name.rpartition(".")[0] or name


def _pattern_of(name: str) -> str:
    return re.sub(r"\d+", "#", _without_suffix(name))


def grid_of(names: Sequence[str], file_axes: Sequence[str]) -> Grid:
    """Work out from their names where files lie.

    Parameters
    ----------
    names
        One family, in natural order.
    file_axes
        The axes that each file has.

    Returns
    -------
    Grid
        Where the numbers make no sense as positions, it is one axis with the files in order.

    Examples
    --------
    >>> grid = grid_of(["t0_c1.tif", "t0_c2.tif", "t1_c1.tif"], file_axes=("y", "x"))
    >>> grid.axes, grid.shape, grid.positions
    (('t', 'c'), (2, 2), {(0, 0): 0, (0, 1): 1, (1, 0): 2})
    """
    spare_axes = [axis for axis in ("z", "t") if axis not in file_axes]
    fields = _varying_fields(_fields_of(names))
    axes = _axes_for([field.word for field in fields], spare_axes)
    columns = [_indices(field.numbers, axis) for field, axis in zip(fields, axes, strict=True)]
    shape = tuple(max(column) + 1 for column in columns)
    positions = {index: at for at, index in enumerate(zip(*columns, strict=True))}
    each_has_a_cell = len(positions) == len(names)
    if each_has_a_cell and _is_dense(math.prod(shape), len(names)):
        return Grid(axes, shape, positions)
    only_axis = spare_axes[0] if spare_axes else "n^"
    return Grid((only_axis,), (len(names),), {(at,): at for at in range(len(names))})


def _is_dense(cells: int, filled: int) -> bool:
    return cells <= _MOST_CELLS_PER_FILE * filled + _SPARE_CELLS


def _fields_of(names: Sequence[str]) -> list[_Field]:
    """Find the fields that all names share. There are none unless the names have one pattern."""
    rows = [_FIELD.findall(_without_suffix(name)) for name in names]
    # The counts differ within one pattern if a name has a # of its own.
    if len(set(map(_pattern_of, names))) > 1 or len(set(map(len, rows))) > 1:
        return []
    fields = []
    for column in zip(*rows, strict=True):
        word, _ = column[0]
        fields.append(_Field(word.lower(), [int(number) for _, number in column]))
    return fields


def _varying_fields(fields: list[_Field]) -> list[_Field]:
    """Keep the fields that tell files apart, and drop those that follow from the others."""
    # Of two fields that say the same, the one whose word we know is to be kept.
    known_first = sorted(range(len(fields)), key=lambda at: fields[at].word not in _AXIS_OF_WORD)
    kept: list[int] = []
    told_apart = 1
    for candidate in known_first:
        columns = [fields[at].numbers for at in (*kept, candidate)]
        combinations = len(set(zip(*columns, strict=True)))
        if combinations > told_apart:
            kept.append(candidate)
            told_apart = combinations
    return [fields[at] for at in sorted(kept)]


def _axes_for(words: list[str], spare_axes: list[str]) -> tuple[str, ...]:
    """Name an axis for each word. Unknown and repeated ones get spare axes, from the right."""
    if "r" in words:  # beside a row, c is a column
        words = ["col" if word == "c" else word for word in words]
    axes = [_AXIS_OF_WORD.get(word, "") for word in words]
    for position in reversed(range(len(axes))):
        if axes[position] and axes[position] not in axes[:position]:
            continue
        unused = [axis for axis in spare_axes if axis not in axes]
        is_series = len(words) > 1 and words[position] in _SERIES_WORDS
        axes[position] = unused[0] if unused and not is_series else f"n{position}^"
    return tuple(axes)


def _indices(numbers: list[int], axis: str) -> list[int]:
    """Turn the numbers of a field, which are not all equal, into cells along its axis."""
    distinct = sorted(set(numbers))
    first = distinct[0]
    step = math.gcd(*(number - first for number in distinct))
    cells = (distinct[-1] - first) // step + 1
    # Along these axes a missing number leaves a gap, so that later files keep their place.
    if axis in ("t", "z", "y", "x") and _is_dense(cells, len(distinct)):
        return [(number - first) // step for number in numbers]
    rank = {number: at for at, number in enumerate(distinct)}
    return [rank[number] for number in numbers]
