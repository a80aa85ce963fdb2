"""Units of length and time: from the ways that files spell them to the names of OME-Zarr."""

import functools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from napari_volio.errors import OptionError
from napari_volio.storage.forks import ThreadLock

# A name of the OME-Zarr spec, such as "nanometer". None means that there is no unit.
Unit = str | None

_PREFIXES = "yocto zepto atto femto pico nano micro milli centi deci hecto kilo mega giga tera"
_LENGTHS = {f"{prefix}meter" for prefix in _PREFIXES.split()}
_LENGTHS |= {"meter", "angstrom", "inch", "foot", "yard", "mile"}
_TIMES = {f"{prefix}second" for prefix in _PREFIXES.split()}
_TIMES |= {"second", "minute", "hour", "day"}
# What microscopists mean by these is not what pint means.
_ALIASES = {"a": "angstrom", "å": "angstrom", "micron": "um", "microns": "um"}
# Unicode has two of each of these signs, and some files spell them out as escapes.
_MICRO_SIGN = re.compile(r"(?i)\\u00b5|\\u03bc|[µμ]")
_ESCAPED_ANGSTROM_SIGN = re.compile(r"(?i)\\u00c5|\\u212b")

_pint_lock = ThreadLock()


@contextmanager
def _pint_registry() -> Iterator[Any]:
    """Lend pint to one thread at a time. While it loads its units, another would find none."""
    with _pint_lock:
        import pint  # slow to import, and most daisy data has no unit

        yield pint.get_application_registry()


def parse_unit(text: object) -> Unit:
    """Recognise a unit of length or time, however a file spells it.

    Parameters
    ----------
    text
        Any value from a file.

    Returns
    -------
    str or None
        The name that the OME-Zarr spec uses. None for pixels, and for all that is not understood.

    Examples
    --------
    >>> parse_unit("microns"), parse_unit("sec"), parse_unit("px")
    ('micrometer', 'second', None)
    """
    if not isinstance(text, str) or not text:
        return None
    return _look_up(text)


@functools.lru_cache(maxsize=256)
def _look_up(text: str) -> Unit:
    word = _MICRO_SIGN.sub("u", text.strip(" \0"))
    word = _ESCAPED_ANGSTROM_SIGN.sub("A", word).lower()
    word = _ALIASES.get(word, word)
    if not word.isalpha():
        return None
    with _pint_registry() as registry:
        try:
            name = registry.get_name(word)
        except (AttributeError, TypeError, ValueError):  # pint's errors derive from these
            return None
    if name in _LENGTHS or name in _TIMES:
        return str(name)
    return None


def require_length(text: str) -> Unit:
    """Recognise a unit of length that a user typed.

    Parameters
    ----------
    text
        Such as "nm" or "micron".

    Returns
    -------
    str
        The name that the OME-Zarr spec uses.

    Raises
    ------
    OptionError
        If it is not a unit of length.
    """
    unit = parse_unit(text)
    if not is_length(unit):
        raise OptionError(
            f"The unit {text!r} is not a length", advice="Use nm, um, mm or the like."
        )
    return unit


def is_length(unit: Unit) -> bool:
    """Tell whether a unit measures length.

    Parameters
    ----------
    unit
        A result of `parse_unit`.

    Returns
    -------
    bool
        False for a time, and for None.
    """
    return unit in _LENGTHS


def is_time(unit: Unit) -> bool:
    """Tell whether a unit measures time.

    Parameters
    ----------
    unit
        A result of `parse_unit`.

    Returns
    -------
    bool
        False for a length, and for None.
    """
    return unit in _TIMES


@functools.cache
def unit_ratio(unit: Unit, target: Unit) -> float:
    """Find the factor that converts a number from one unit to another.

    Parameters
    ----------
    unit, target
        Results of `parse_unit`.

    Returns
    -------
    float
        How many of `target` make one `unit`. It is 1 unless both are lengths or both are times.

    Examples
    --------
    >>> unit_ratio("micrometer", "nanometer")
    1000.0
    """
    are_lengths = is_length(unit) and is_length(target)
    are_times = is_time(unit) and is_time(target)
    if unit == target or not (are_lengths or are_times):
        return 1
    with _pint_registry() as registry:
        ratio = registry.Quantity(1, unit).to(target).magnitude
    return float(f"{ratio:.12g}")  # pint may give 999.9999999999999 for 1000


def unit_symbol(unit: Unit) -> str:
    """Abbreviate a unit in ASCII, as N5 tools expect it.

    Parameters
    ----------
    unit
        A result of `parse_unit`.

    Returns
    -------
    str
        A symbol such as "nm" or "um". It is empty for None.
    """
    if unit is None:
        return ""
    if unit == "angstrom":  # its symbol is not in ASCII
        return unit
    with _pint_registry() as registry:
        symbol = registry.get_symbol(unit)
    return _MICRO_SIGN.sub("u", symbol)
