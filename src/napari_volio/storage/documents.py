"""Parsing XML from files, without entities or namespaces."""

import json
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from defusedxml import ElementTree

from napari_volio import limits
from napari_volio.errors import LimitError, MetadataError, parsing
from napari_volio.storage.files import read_range


def parse_xml(text: str | bytes, label: str) -> Element:
    if len(text) > limits.METADATA_BYTES:
        raise LimitError(f"{label} has over 64 MiB of XML, the limit for metadata")
    with parsing(label, "XML"):
        root: Element = ElementTree.fromstring(text)
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    return root


def read_xml_bytes(path: Path) -> bytes:
    return read_range(path, slice(0, limits.METADATA_BYTES + 1))


def parse_json(data: bytes, label: str, limit: int = limits.METADATA_BYTES) -> dict[str, Any]:
    if len(data) > limit:
        raise LimitError(f"{label} is over the limit of {limit // limits.MIB} MiB for metadata")
    with parsing(label, "JSON"):
        document = json.loads(data)
    if not isinstance(document, dict):
        raise MetadataError(f"{label} holds no JSON object")
    return document


def read_json(path: Path, limit: int = limits.METADATA_BYTES) -> dict[str, Any]:
    return parse_json(read_range(path, slice(0, limit + 1)), str(path), limit)
