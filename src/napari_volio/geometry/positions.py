"""Positions as text: reading what people type or paste, and writing what they can paste."""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from napari_volio.errors import OptionError
from napari_volio.geometry.axes import PHYSICAL, parse_axis
from napari_volio.geometry.rounding import count_voxels
from napari_volio.geometry.units import Unit, is_length, is_time, parse_unit, unit_ratio

_DASHES = re.compile("[\u2010-\u2013\u2212]")  # hyphens, the en dash and the minus sign
# What numpy, and Neuroglancer's JSON, print around a position.
_WRAPPING = re.compile(r"\b(np\.\w+|array|dtype=\w+|position|point)\b")
_PUNCTUATION = re.compile(r"""[()\[\]{}<>"'\u2018\u2019\u201c\u201d=:]""")
_SEPARATORS = re.compile(r"[\s,;]+")
_NUMBER_IN_BRACKETS = re.compile(r"(?<!\w)\([\d.]+\)")  # a spreadsheet's way to write a negative
_GAP = re.compile(r"[,;]\s*[,;]\s*[^\s,;]")
_COMMA_BETWEEN_DIGITS = re.compile(r"(?<=[\d.]),(?=[-+.\d])")
_THOUSANDS = re.compile(r"\d,0\d\d")
# A number, which may have an axis stuck to its front and a unit to its end, as in "x12nm".
_NUMBER = re.compile(r"([a-z]*)([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)([^\W\d]*)")
_VOXEL_WORDS = ("px", "pixel", "pixels", "vx", "voxel", "voxels")
_LARGEST_NUMBER = 1e18
_DECIMALS = 12


class _Number(NamedTuple):
    value: float
    unit: str  # as it was typed, or empty


@dataclass(frozen=True)
class Notation:
    """How a position is written.

    Attributes
    ----------
    axes
        The axes that a position has, slowest first, such as ("t", "z", "y", "x").
    units
        The world unit of each axis. None if positions are in voxels.
    x_first
        Whether the numbers come in the reverse order of `axes`, as they do in Neuroglancer.

    Examples
    --------
    >>> neuroglancer = Notation(("z", "y", "x"), x_first=True)
    >>> neuroglancer.parse("[12.5, 40.9, 7]")
    {'x': 12, 'y': 40, 'z': 7}
    >>> neuroglancer.format({"z": 7, "y": 40, "x": 12})
    '12, 40, 7'
    """

    axes: tuple[str, ...]
    units: tuple[Unit, ...] | None = None
    x_first: bool = False

    @property
    def order(self) -> tuple[str, ...]:
        """The axes in the order in which their numbers are written."""
        return self.axes[::-1] if self.x_first else self.axes

    def parse(self, text: str) -> dict[str, float]:
        """Read a position.

        Parameters
        ----------
        text
            A number for each axis, though time may be left out. Or any of the axes by name and in
            any order, as in "x 12, y 40" or "z=7". A number in world units may name its unit.

        Returns
        -------
        dict
            The value for each axis that the text gives: a whole voxel, or a number of `units`.

        Raises
        ------
        OptionError
            If the text is not a position, or could mean more than one.
        """
        numbers = self._numbers_by_axis(_split(text))
        if self.units is None:
            return {axis: self._voxel(number) for axis, number in numbers.items()}
        units = dict(zip(self.axes, self.units, strict=True))
        numbers = _with_shared_unit(numbers)
        return {axis: _converted(number, axis, units[axis]) for axis, number in numbers.items()}

    def format(self, position: Mapping[str, float]) -> str:
        """Write a position, so that `parse` reads it back.

        Parameters
        ----------
        position
            A value for each axis.

        Returns
        -------
        str
            Only the numbers, since other programs take those too.
        """
        return ", ".join(format_number(position[axis]) for axis in self.order)

    def _numbers_by_axis(self, words: Sequence[str]) -> dict[str, _Number]:
        items = self._names_and_numbers(words)
        names = [item for item in items if isinstance(item, str)]
        numbers = [item for item in items if isinstance(item, _Number)]
        if not numbers:
            raise OptionError("There is no number", advice=f"Type {', '.join(self.order)}.")
        if not names:
            return dict(zip(self._unnamed_axes(len(numbers)), numbers, strict=True))

        is_in_pairs = items[::2] == names
        has_heading = items[: len(names)] == names  # as in "(x, y, z) = (12, 40, 7)"
        if len(names) != len(numbers) or not (is_in_pairs or has_heading):
            raise OptionError(
                "The axes and the numbers do not pair up",
                advice="Put an axis before each number, as in x=12, y=40, or before none.",
            )
        for name in names:
            if names.count(name) > 1:
                raise OptionError(f"The axis {name} is given twice")
        return dict(zip(names, numbers, strict=True))

    def _names_and_numbers(self, words: Sequence[str]) -> list[str | _Number]:
        items: list[str | _Number] = []
        for word in words:
            last = items[-1] if items else None
            if parse_axis(word) in (*self.axes, *PHYSICAL):
                items.append(self._axis(word))
            elif match := _NUMBER.fullmatch(word):
                name, digits, unit = match.groups()
                if name:
                    items.append(self._axis(name))
                if abs(float(digits)) > _LARGEST_NUMBER:
                    raise OptionError(f"The number {digits:.30} is too large")
                items.append(_Number(float(digits), unit))
            elif isinstance(last, _Number) and not last.unit and _is_unit(word):
                items[-1] = last._replace(unit=word)
            else:
                raise OptionError(f"{word[:30]!r} is not a number, an axis or a unit")
        return items

    def _axis(self, word: str) -> str:
        axis = parse_axis(word)
        if axis not in self.axes:
            advice = f"The axes are {', '.join(self.order)}."
            raise OptionError(f"There is no axis {word:.30}", advice=advice)
        return axis

    def _unnamed_axes(self, count: int) -> Sequence[str]:
        without_time = [axis for axis in self.order if axis != "t"]
        for axes in (self.order, without_time):
            if len(axes) == count:
                return axes
        found = "There is 1 number" if count == 1 else f"There are {count} numbers"
        raise OptionError(
            f"{found} for the axes {', '.join(self.order)}",
            advice=f"Give one for each, or name the axes, as in {self.axes[0]}=7.",
        )

    def _voxel(self, number: _Number) -> int:
        if number.unit and number.unit not in _VOXEL_WORDS:
            raise OptionError(
                f"The position is in {number.unit:.30}, but voxels are chosen",
                advice="Choose world units, or leave the unit out.",
            )
        # Voxel 10 reaches from 10 to 11 in Neuroglancer, and from 9.5 to 10.5 in napari.
        return count_voxels(number.value, 1, "floor" if self.x_first else "nearest")


def format_number(value: float) -> str:
    """Write a number without an exponent, and without float error in its last digits.

    Parameters
    ----------
    value
        Any finite number.

    Returns
    -------
    str
        A whole number has no decimal point.

    Examples
    --------
    >>> format_number(3 * 0.1), format_number(-1e-17), format_number(1_700_000_000.01)
    ('0.3', '0', '1700000000.01')
    """
    digits_before_point = math.ceil(math.log10(abs(value) + 1))
    decimals = max(1, min(_DECIMALS, 14 - digits_before_point))  # a float holds over 15 digits
    text = f"{value:.{decimals}f}".rstrip("0").removesuffix(".")
    return "0" if text == "-0" else text


def _split(text: str) -> list[str]:
    """Cut a text into its numbers and words, unless it is unclear where a number ends."""
    text = _DASHES.sub("-", unicodedata.normalize("NFKC", text).lower())
    text = "".join(letter for letter in text if unicodedata.category(letter) != "Cf")  # invisible
    if _NUMBER_IN_BRACKETS.search(text):
        raise OptionError(
            "A number in brackets of its own may be negative",
            advice="Leave them out, or write a minus sign.",
        )
    text = _PUNCTUATION.sub(" ", _WRAPPING.sub(" ", text)).strip()
    if _GAP.search(text):
        raise OptionError("A number is missing between two commas")
    words = [word for word in _SEPARATORS.split(text) if word]

    # Commas alone may separate the numbers. Beside other separators, they may be part of one.
    tight_commas = len(_COMMA_BETWEEN_DIGITS.findall(text))
    number_count = sum(_NUMBER.fullmatch(word) is not None for word in words)
    if 0 < tight_commas < number_count - 1 or _THOUSANDS.search(text):
        raise OptionError(
            "A comma may be part of a number here",
            advice="Write 1024.5 for decimals and thousands, and a space after every comma.",
        )
    return words


def _is_unit(word: str) -> bool:
    return word in _VOXEL_WORDS or parse_unit(word) is not None


def _with_shared_unit(numbers: Mapping[str, _Number]) -> dict[str, _Number]:
    """Give all lengths the unit of the last, if only that has one, as in "1, 2, 3 um"."""
    lengths = {axis: number for axis, number in numbers.items() if axis != "t"}
    units = [number.unit for number in lengths.values()]
    if all(units) or not any(units):
        return dict(numbers)
    if any(units[:-1]):
        raise OptionError(
            "Only some of the numbers have a unit", advice="Put it after each, or after the last."
        )
    return {**numbers, **{axis: item._replace(unit=units[-1]) for axis, item in lengths.items()}}


def _converted(number: _Number, axis: str, target: Unit) -> float:
    if not number.unit:
        return number.value
    if number.unit in _VOXEL_WORDS:
        raise OptionError(
            "The position is in voxels, but world units are chosen", advice="Choose voxels."
        )
    unit = parse_unit(number.unit)
    if not (is_length(unit) and is_length(target)) and not (is_time(unit) and is_time(target)):
        raise OptionError(
            f"The axis {axis} is not measured in {number.unit:.30}", advice="Leave the unit out."
        )
    return number.value * unit_ratio(unit, target)
