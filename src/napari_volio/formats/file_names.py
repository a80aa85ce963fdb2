"""Reading a grid of axes out of file names such as t003_c1_z010 or TM000012_CM0."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from natsort import natsorted

from napari_volio.arrays.boxes import Index, Shape

_WORDS = {
    "t": "t tm tp tl time timepoint frame",
    "z": "z zs slice plane section sec",
    "c": "c ch chn chan channel w wave",
    "cm^": "cm cam camera",
    "y": "y row r",
    "x": "x col column",
}
_AXIS_OF_WORD = {word: axis for axis, words in _WORDS.items() for word in words.split()}
_NUMBER = re.compile(r"([A-Z]+|[A-Z]?[a-z]*)[_\- =]?(\d+)")
# A numbering with more gaps than this many a file is a time stamp or an id, not a position.
_SPARSEST = 4


@dataclass(frozen=True)
class Grid:
    axes: tuple[str, ...]
    shape: Shape
    positions: dict[Index, int]  # to the position in the list of names


def families(names: Sequence[str]) -> dict[str, list[str]]:
    """Names that differ only in their numbers, by their pattern. Unrelated ones make one family."""
    groups: dict[str, list[str]] = defaultdict(list)
    for name in natsorted(names):
        groups[re.sub(r"\d+", "#", name.rpartition(".")[0] or name)].append(name)
    return dict(groups) if len(groups) < len(names) else {"": natsorted(names)}


def grid_of(names: Sequence[str], file_axes: Sequence[str]) -> Grid:
    """`names` are one family in natural order, and each file has `file_axes`."""
    spare = [axis for axis in ("z", "t") if axis not in file_axes]
    in_order = Grid(((*spare, "n^")[0],), (len(names),), {(at,): at for at in range(len(names))})
    if len({re.sub(r"\d+", "#", name.rpartition(".")[0]) for name in names}) > 1:
        return in_order
    fields = _varying_fields(names)
    words = [word for word, _ in fields]
    # Beside a row, c is a column.
    axes = [_AXIS_OF_WORD.get("col" if word == "c" and "r" in words else word) for word in words]
    for position in reversed(range(len(axes))):
        if axes[position] is None or axes[position] in axes[:position]:
            left = [axis for axis in spare if axis not in axes]
            named_series = len(axes) > 1 and words[position] in ("s", "p", "pos", "spm", "tile")
            axes[position] = left[0] if left and not named_series else f"n{position}^"
    named = [str(axis) for axis in axes]
    columns = [_indices(values, axis) for axis, (_, values) in zip(named, fields, strict=True)]
    shape = tuple(max(column) + 1 for column in columns)
    positions = {index: at for at, index in enumerate(zip(*columns, strict=True))}
    if len(positions) < len(names) or math.prod(shape) > _SPARSEST * len(names) + 64:
        return in_order
    return Grid(tuple(named), shape, positions)


def _varying_fields(names: Sequence[str]) -> list[tuple[str, list[int]]]:
    """Each number's word and values, less those that follow from the others."""
    rows = [_NUMBER.findall(name.rpartition(".")[0]) for name in names]
    fields = [
        (column[0][0].lower(), [int(number) for _, number in column])
        for column in zip(*rows, strict=True)
    ]
    kept: list[int] = []
    distinct = 1
    for at in sorted(range(len(fields)), key=lambda at: fields[at][0] not in _AXIS_OF_WORD):
        count = len(set(zip(*(fields[other][1] for other in (*kept, at)), strict=True)))
        if count > distinct:
            kept.append(at)
            distinct = count
    return [fields[at] for at in sorted(kept)]


def _indices(values: list[int], axis: str) -> list[int]:
    """Along t, z, y and x a missing number leaves a gap, so that later files keep their place."""
    ordered = sorted(set(values))
    step = math.gcd(*(value - ordered[0] for value in ordered))
    length = (ordered[-1] - ordered[0]) // step + 1
    if axis in ("t", "z", "y", "x") and length <= _SPARSEST * len(ordered) + 64:
        return [(value - ordered[0]) // step for value in values]
    rank = {value: at for at, value in enumerate(ordered)}
    return [rank[value] for value in values]
