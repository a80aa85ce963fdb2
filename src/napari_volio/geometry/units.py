"""Unit names as files spell them, brought to the names of the OME-Zarr spec."""

import functools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from napari_volio.errors import OptionError
from napari_volio.storage.forks import ThreadLock

Unit = str | None

_PREFIXES = "yocto zepto atto femto pico nano micro milli centi deci hecto kilo mega giga tera"
_LENGTHS = {f"{prefix}meter" for prefix in ("", *_PREFIXES.split())}
_LENGTHS |= {"angstrom", "inch", "foot", "yard", "mile"}
_TIMES = {f"{prefix}second" for prefix in ("", *_PREFIXES.split())} | {"minute", "hour", "day"}
# What microscopists mean by these is not what pint means.
_ALIASES = {"a": "angstrom", "å": "angstrom", "micron": "um", "microns": "um"}
_one_user = ThreadLock()


@contextmanager
def _registry() -> Iterator[Any]:
    """For one thread at a time: while pint loads its units, another would find none."""
    with _one_user:
        import pint  # slow to import, and most daisy data has no unit

        yield pint.get_application_registry()


def parse_unit(text: object) -> Unit:
    """The spec's name for a unit of length or time; None for pixels, junk and nothing."""
    return _parse(text) if isinstance(text, str) and text else None


@functools.lru_cache(maxsize=256)
def _parse(text: str) -> Unit:
    word = re.sub(r"(?i)\\u00b5|\\u03bc|[µμ]", "u", text.strip(" \0"))
    word = re.sub(r"(?i)\\u00c5|\\u212b", "A", word)
    word = _ALIASES.get(word.lower(), word).lower()
    if not word.isalpha():
        return None
    try:
        with _registry() as registry:
            name = registry.get_name(word)
    except (AttributeError, ValueError):  # pint's UndefinedUnitError is an AttributeError
        return None
    return str(name) if name in _LENGTHS or name in _TIMES else None


def require_length(text: str) -> Unit:
    """A unit that a user typed."""
    unit = parse_unit(text)
    if not is_length(unit):
        raise OptionError(f"{text!r} is no unit of length; use nm, um, mm or the like")
    return unit


def is_length(unit: Unit) -> bool:
    return unit in _LENGTHS


def is_time(unit: Unit) -> bool:
    return unit in _TIMES


@functools.cache
def unit_ratio(unit: Unit, target: Unit) -> float:
    """How many `target` make one `unit`; 1 unless both are lengths or both are times."""
    if unit == target or not any({unit, target} <= kind for kind in (_LENGTHS, _TIMES)):
        return 1
    with _registry() as registry:
        return float(f"{registry.Quantity(1, unit).to(target).magnitude:.12g}")


def unit_symbol(unit: Unit) -> str:
    """An ASCII symbol such as "nm" or "um", as N5 tools expect; "" for no unit."""
    if unit is None or unit == "angstrom":
        return unit or ""
    with _registry() as registry:
        return re.sub("[µμ]", "u", registry.get_symbol(unit))
