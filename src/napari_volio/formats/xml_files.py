"""Parsing XML from files, without entities or namespaces."""

from pathlib import Path
from xml.etree.ElementTree import Element

from defusedxml import ElementTree

from napari_volio import limits
from napari_volio.arrays.tree import parsing
from napari_volio.errors import LimitError


def parse_xml(text: str | bytes, label: str) -> Element:
    if len(text) > limits.METADATA_BYTES:
        raise LimitError(f"{label} has over 64 MiB of XML, the limit for metadata")
    with parsing(label, "XML"):
        root: Element = ElementTree.fromstring(text)
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    return root


def read_xml_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(min(limits.METADATA_BYTES, path.stat().st_size) + 1)
