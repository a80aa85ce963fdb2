"""Parsing XML from files, without entities or namespaces."""

from pathlib import Path
from xml.etree.ElementTree import Element

from defusedxml import ElementTree

from napari_volio import limits
from napari_volio.errors import LimitError, parsing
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
