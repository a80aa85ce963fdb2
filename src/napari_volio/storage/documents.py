"""JSON and XML documents: parsing them, and taking checked values out of them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, cast
from xml.etree.ElementTree import Element

from defusedxml import ElementTree

from napari_volio import limits
from napari_volio.errors import LimitError, MetadataError, decoding
from napari_volio.storage.files import read_range
from napari_volio.storage.locations import Location

T = TypeVar("T")

_KIND_NAMES: dict[type, str] = {
    dict: "an object",
    list: "a list",
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
}


def parse_xml(text: str | bytes, location: Location) -> Element:
    """Parse XML that need not be trustworthy.

    Parameters
    ----------
    text
        The whole document.
    location
        Names the document in errors.

    Returns
    -------
    Element
        The root. Tags have lost their namespaces, which differ between versions of a schema.

    Raises
    ------
    LimitError
        If it is longer than `limits.METADATA_BYTES`.
    MetadataError
        If it is malformed, defines entities or is nested too deeply.

    Examples
    --------
    >>> root = parse_xml('<OME xmlns="urn:2016"><Image ID="0"/></OME>', Location.of("a.ome"))
    >>> root.find("Image").attrib
    {'ID': '0'}
    """
    _refuse_if_too_long(len(text), limits.METADATA_BYTES, location)
    with decoding("The XML is malformed", location, raises=MetadataError):
        root: Element = ElementTree.fromstring(text)
    level = [root]
    for _ in range(limits.DOCUMENT_NESTING):
        children: list[Element] = []
        for element in level:
            element.tag = element.tag.rpartition("}")[2]  # It was "{namespace}name".
            children.extend(element)
        if not children:
            return root
        level = children
    raise MetadataError(f"The XML is nested over {limits.DOCUMENT_NESTING} levels deep", location)


def read_xml_bytes(path: Path) -> bytes:
    """Read a file for `parse_xml`.

    Parameters
    ----------
    path
        The file.

    Returns
    -------
    bytes
        Its content. Of a file that is too long, only enough for `parse_xml` to refuse it.
    """
    return read_range(path, slice(0, limits.METADATA_BYTES + 1))


def parse_json(
    data: bytes, location: Location, limit: int = limits.METADATA_BYTES
) -> dict[str, Any]:
    """Parse a JSON object.

    Parameters
    ----------
    data
        The whole document.
    location
        Names the document in errors.
    limit
        The most bytes that it may have.

    Returns
    -------
    dict
        The object. Its values are unchecked, so take them out with `required` or `optional`.

    Raises
    ------
    LimitError
        If it is longer than `limit`.
    MetadataError
        If it is malformed, is not an object or is nested too deeply.
    """
    _refuse_if_too_long(len(data), limit, location)
    with decoding("The JSON is malformed", location, raises=MetadataError):
        document = json.loads(data)
    if not isinstance(document, dict):
        raise MetadataError("The file holds no JSON object", location)
    if _is_nested_too_deeply(document):
        raise MetadataError(
            f"The JSON is nested over {limits.DOCUMENT_NESTING} levels deep", location
        )
    return document


def read_json(path: Path, limit: int = limits.METADATA_BYTES) -> dict[str, Any]:
    """Read a local file that holds a JSON object.

    Parameters
    ----------
    path
        The file.
    limit
        The most bytes that it may have.

    Returns
    -------
    dict
        The object.

    Raises
    ------
    LimitError, MetadataError
        As for `parse_json`.
    OSError
        If the file cannot be read.
    """
    return parse_json(read_range(path, slice(0, limit + 1)), Location.of(path), limit)


def _refuse_if_too_long(length: int, limit: int, location: Location) -> None:
    if length > limit:
        raise LimitError(f"The metadata is over the limit of {limit // limits.MIB} MiB", location)


def _is_nested_too_deeply(document: dict[str, Any]) -> bool:
    level: list[Any] = [document]
    for _ in range(limits.DOCUMENT_NESTING):
        values: list[Any] = []
        for holder in level:
            values.extend(holder.values() if type(holder) is dict else holder)
        level = [value for value in values if type(value) is list or type(value) is dict]
        if not level:
            return False
    return True


def checked(value: object, kind: type[T], what: str) -> T:
    """Make sure that a value from a document is of the kind that its reader expects.

    Parameters
    ----------
    value
        As the file has it.
    kind
        `dict`, `list`, `str`, `int`, `float` or `bool`. A whole number will do for `float`, and
        true or false will do only for `bool`.
    what
        Names the value in the error, such as "'scale'" or "An axis".

    Returns
    -------
    The value itself.

    Raises
    ------
    MetadataError
        If it is of another kind. The caller's `reading_from` adds the file.
    """
    accepted = (int, float) if kind is float else kind
    if not isinstance(value, accepted) or (isinstance(value, bool) and kind is not bool):
        raise MetadataError(f"{what} is {value!r:.80}, not {_KIND_NAMES[kind]}")
    return cast(T, value)


def required(document: Mapping[str, Any], key: str, kind: type[T]) -> T:
    """Take a value that a document must have.

    Parameters
    ----------
    document
        A JSON object, or the attributes of a node.
    key
        The value's name.
    kind
        As for `checked`.

    Returns
    -------
    The value.

    Raises
    ------
    MetadataError
        If it is missing, or of another kind.

    Examples
    --------
    >>> required({"scale": [4, 4]}, "scale", list)
    [4, 4]
    >>> required({"scale": "big"}, "scale", list)
    Traceback (most recent call last):
    napari_volio.errors.MetadataError: The value of 'scale' is 'big', not a list
    """
    if key not in document:
        raise MetadataError(f"The value of {key!r} is missing")
    return checked(document[key], kind, f"The value of {key!r}")


def optional(document: Mapping[str, Any], key: str, kind: type[T]) -> T | None:
    """Take a value that a document may leave out.

    Parameters
    ----------
    document, key, kind
        As for `required`.

    Returns
    -------
    The value, or None if it is missing or null.

    Raises
    ------
    MetadataError
        If it is of another kind.
    """
    if document.get(key) is None:
        return None
    return required(document, key, kind)


def list_of(document: Mapping[str, Any], key: str, kind: type[T]) -> list[T]:
    """Take a list whose entries are all of one kind.

    Parameters
    ----------
    document, key
        As for `required`.
    kind
        That of each entry.

    Returns
    -------
    list
        Empty if the value is missing or null.

    Raises
    ------
    MetadataError
        If the value is not a list, or an entry is of another kind.
    """
    entries = optional(document, key, list) or []
    return [checked(entry, kind, f"An entry of {key!r}") for entry in entries]
