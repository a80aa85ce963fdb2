"""Taking values out of attributes, in the many shapes that real files give them.

These add to the strict `checked`, `required` and `list_of` of `storage.documents`. Like those, they
raise `MetadataError` without a location, which the caller's `reading_from` adds.
"""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from napari_volio.arrays.node import Node
from napari_volio.errors import MetadataError, decoding
from napari_volio.storage.documents import checked, list_of, required

Number = TypeVar("Number", int, float)

# Within these bounds, products and quotients of sizes and positions cannot overflow a float.
_LARGEST = 1e30
_SMALLEST_SIZE = 1 / _LARGEST

_LEVEL_NAME = re.compile(r"s(\d+)")


def c_order(values: Any, x_first: bool) -> Any:
    """Bring a list into numpy's order, in which x comes last.

    Parameters
    ----------
    values
        As the file has them. Anything but a list or tuple is returned as it is.
    x_first
        Whether the file's list begins with x, as those of N5 do.

    Returns
    -------
    The values, reversed if need be. The same call turns them back for writing.

    Examples
    --------
    >>> c_order([4, 4, 40], x_first=True)
    [40, 4, 4]
    """
    if x_first and isinstance(values, list | tuple):
        return values[::-1]
    return values


def inherited(node: Node, key: str) -> Any:
    """Look for an attribute on a node, and then on the groups above it.

    Parameters
    ----------
    node
        Where to begin.
    key
        The attribute's name.

    Returns
    -------
    The nearest value, or None if there is none.
    """
    for holder in node.lineage():
        if key in holder.attrs:
            return holder.attrs[key]
    return None


def level_number(name: str) -> int | None:
    """Read a name such as "s2", which many tools give to the levels of a pyramid.

    Parameters
    ----------
    name
        The name of an array.

    Returns
    -------
    int or None
        None if it is no such name.
    """
    match = _LEVEL_NAME.fullmatch(name)
    return int(match[1]) if match else None


def required_value(document: Mapping[str, Any], key: str) -> Any:
    """Take a value that must be there, but may be of any kind.

    It suits a list that goes into a `Statement` unchecked, and a name that may be stored as a
    number, such as the path 0.

    Parameters
    ----------
    document
        A JSON object, or the attributes of a node or an XML element.
    key
        The value's name.

    Returns
    -------
    The value, as the file has it.

    Raises
    ------
    MetadataError
        If it is missing.
    """
    if key not in document:
        raise MetadataError(f"The value of {key!r} is missing")
    return document[key]


def object_or_empty(document: Mapping[str, Any], key: str) -> dict[str, Any]:
    """Take an object that may be left out.

    Any empty value counts as left out, since writers differ: MATLAB, for one, writes `[]`.

    Parameters
    ----------
    document, key
        As for `required_value`.

    Returns
    -------
    dict
        Empty if it is left out.

    Raises
    ------
    MetadataError
        If the value is neither empty nor an object.
    """
    return required(document, key, dict) if document.get(key) else {}


def objects_or_empty(document: Mapping[str, Any], key: str) -> list[dict[str, Any]]:
    """Take a list of objects that may be left out, as `object_or_empty` does for one.

    Parameters
    ----------
    document, key
        As for `required_value`.

    Returns
    -------
    list of dict
        Empty if it is left out.

    Raises
    ------
    MetadataError
        If the value is neither empty nor a list of objects.
    """
    return list_of(document, key, dict) if document.get(key) else []


def axis_list(document: Mapping[str, Any], key: str) -> list[Any]:
    """Take a list with one entry per axis. Text such as "zyx" counts as a list of letters.

    Parameters
    ----------
    document, key
        As for `required_value`.

    Returns
    -------
    list
        Empty if it is left out. The entries are not checked.

    Raises
    ------
    MetadataError
        If the value has no entries, as a number has none.
    """
    value = document.get(key) or []
    if not isinstance(value, Iterable):
        raise MetadataError(f"The value of {key!r} is {value!r:.80}, not a list")
    return list(value)


def json_object(value: object, what: str) -> dict[str, Any]:
    """Take an object that may be stored as JSON text, as it must be in HDF5.

    Parameters
    ----------
    value
        The object, or its text.
    what
        Names the value in the error, such as "The value of 'axistags'".

    Returns
    -------
    dict
        The object.

    Raises
    ------
    MetadataError
        If it is neither an object nor the JSON text of one.
    """
    if isinstance(value, str):
        with decoding(f"{what} is not valid JSON", raises=MetadataError):
            value = json.loads(value)
    return checked(value, dict, what)


def parse_number(value: Any, kind: type[Number], what: str) -> Number:
    """Take a number that may be stored as text, as all of them are in XML.

    Parameters
    ----------
    value
        The number, or its text.
    kind
        `int` or `float`.
    what
        Names the value in the error, such as "PhysicalSizeX".

    Returns
    -------
    int or float
        A float may be infinite or NaN.

    Raises
    ------
    MetadataError
        If it is not a number of that kind.

    Examples
    --------
    >>> parse_number("0.25", float, "The spacing")
    0.25
    >>> parse_number("wide", float, "The spacing")
    Traceback (most recent call last):
    napari_volio.errors.MetadataError: The spacing is 'wide', not a number
    """
    try:
        return kind(value)
    except (TypeError, ValueError, OverflowError):
        expected = "a whole number" if kind is int else "a number"
        raise MetadataError(f"{what} is {value!r:.80}, not {expected}") from None


def is_usable_number(value: object) -> bool:
    """Tell whether a value is a finite number that is safe to calculate with.

    Parameters
    ----------
    value
        As the file has it.

    Returns
    -------
    bool
        False for text, true and false, NaN, and numbers beyond 1e30.
    """
    if isinstance(value, bool) or not isinstance(value, int | float):
        return False
    return abs(value) <= _LARGEST


def is_usable_size(value: Any) -> bool:
    """Tell whether a value is a usable number that is also safe to divide by.

    Parameters
    ----------
    value
        As the file has it.

    Returns
    -------
    bool
        Whether it can be a voxel size or a downsampling factor.
    """
    return is_usable_number(value) and value > _SMALLEST_SIZE
