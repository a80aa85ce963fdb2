"""TIFF: each series is a child named by its index, and its reduced levels are its `levels`."""

from __future__ import annotations

import logging
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import tifffile

from napari_volio.arrays.tree import Node, parsing
from napari_volio.arrays.views import rearranged
from napari_volio.errors import CorruptDataError, PathNotFoundError, warn
from napari_volio.formats.tiff_pages import open_pages
from napari_volio.formats.xml_files import parse_xml, read_xml_bytes

FORMAT = "TIFF"

_LETTERS = {"T": "t", "Z": "z", "Y": "y", "X": "x", "C": "c", "S": "s"}


@contextmanager
def _damage_reported(path: Path) -> Iterator[None]:
    """tifffile logs damage and carries on with what is left; the user must hear of it."""
    thread, messages = threading.get_ident(), []

    def keep(record: logging.LogRecord) -> bool:
        if record.thread != thread:
            return True
        text = record.getMessage()
        if record.levelno >= logging.ERROR or any(
            w in text for w in ("invalid", "missing", "fail")
        ):
            messages.append(text.rpartition("> ")[2])
        return False

    logger = logging.getLogger("tifffile")
    logger.addFilter(keep)
    try:
        yield
    finally:
        logger.removeFilter(keep)
    if messages:
        warn(f"{path} is truncated, damaged or incomplete: {messages[0]}")


def open_file(path: Path) -> Node:
    with parsing(str(path), "the TIFF"), _damage_reported(path):
        with tifffile.TiffFile(path) as tiff:
            if not tiff.pages:
                raise CorruptDataError(f"{path} is truncated: it has no image")
            document = parse_xml(tiff.ome_metadata, str(path)) if tiff.ome_metadata else None
            pointer = None if document is None else document.find("BinaryOnly")
            if pointer is None:
                return _tree(tiff, path, document)
        master = path.parent / Path(pointer.attrib["MetadataFile"]).name
        if not master.exists():
            warn(f"{path}: {master.name}, which describes it, is missing; opening it alone")
            with tifffile.TiffFile(path, is_ome=False) as tiff:
                return _tree(tiff, path, None)
        return _open_described(path, master)


def open_companion(master: Path) -> Node:
    with parsing(str(master), "the OME-XML"), _damage_reported(master):
        link = parse_xml(read_xml_bytes(master), str(master)).find(".//TiffData/UUID[@FileName]")
        if link is None or not (master.parent / link.attrib["FileName"]).exists():
            raise PathNotFoundError(f"{master} names no TIFF file that exists")
        return _open_described(master.parent / link.attrib["FileName"], master)


def _open_described(path: Path, master: Path) -> Node:
    """One file of a set whose OME-XML is in `master`, a TIFF or a companion file."""
    if master.suffix.lower() in (".ome", ".xml"):
        text = read_xml_bytes(master).decode("utf-8-sig")
    else:
        with tifffile.TiffFile(master) as tiff:
            path, text = master, tiff.ome_metadata or ""
    document = parse_xml(text, str(master))
    with tifffile.TiffFile(path, omexml=text) as tiff:
        return _tree(tiff, path, document)


def _tree(tiff: tifffile.TiffFile, path: Path, document: Element | None) -> Node:
    root = Node(str(path))
    root.format = FORMAT
    images = [] if document is None else document.findall("Image")
    for index, series in enumerate(tiff.series):
        attrs: dict[str, Any] = {"tiff": _tags(series)}
        if series.kind == "ome":
            named = [image for image in images if image.get("Name") == series.name]
            attrs["ome_xml"] = images[index] if len(images) == len(tiff.series) else named[0]
        elif tiff.is_imagej:
            attrs["imagej"] = tiff.imagej_metadata
        node = root.children[str(index)] = _series_node(series, path, root, str(index), attrs)
        node.attrs["levels"] = [
            _series_node(level, path, root, str(index), {}) for level in series.levels[1:]
        ]
    return root


def _tags(series: tifffile.TiffPageSeries) -> dict[str, Any]:
    tags = series.keyframe.tags
    return {
        "name": series.name,
        "resolution": [tags.valueof(name) for name in ("YResolution", "XResolution")],
        "resolution_unit": int(tags.valueof("ResolutionUnit", 2)),
        "rgb": series.keyframe.photometric in (2, 6) and series.keyframe.samplesperpixel in (3, 4),
    }


def _series_node(
    series: tifffile.TiffPageSeries, path: Path, root: Node, name: str, attrs: dict[str, Any]
) -> Node:
    node = Node(str(path), root, name, attrs)
    shape, letters = tuple(series.shape), series.axes
    in_page = [axis for axis, size in enumerate(series.keyframe.shaped) if size > 1]
    long = [axis for axis, size in enumerate(shape) if size > 1]
    page_sizes = [series.keyframe.shaped[axis] for axis in in_page]
    if [shape[axis] for axis in long[len(long) - len(in_page) :]] != page_sizes:
        # The stated shape does not end in the pages' own, so show the pages.
        count = math.prod(shape) // series.keyframe.size
        shape, letters = (count, *series.keyframe.shape), f"I{series.keyframe.axes}"
        long = [axis for axis, size in enumerate(shape) if size > 1]
    grid = tuple(shape[axis] for axis in long[: len(long) - len(in_page)])
    pages = open_pages(series, grid, path, node.label)
    stored = dict(zip(long, [*range(len(grid)), *(len(grid) + a for a in in_page)], strict=True))
    order = [stored.get(axis) for axis in range(len(shape))]
    node.open_source = partial(rearranged, pages, order)
    node.format, node.axes = FORMAT, _axis_names(letters)
    node.locations = tuple(sorted({file.resolve() for file in (path, *pages.sizes)}))
    return node


def _axis_names(letters: str) -> tuple[str, ...]:
    """tifffile's letters. Pages of no stated meaning are z, then t; other kinds are channels."""
    free = [axis for axis in ("z", "t") if axis.upper() not in letters]
    if letters.count("Q") > len(free):
        free[1:1] = [f"d{count}" for count in range(letters.count("Q") - len(free), 0, -1)]
    names: list[str] = []
    for position, letter in reversed(list(enumerate(letters))):
        if letter in _LETTERS and _LETTERS[letter] not in names:
            names.append(_LETTERS[letter])
        elif letter in "IQ" and free:
            names.append(free.pop(0))
        else:
            names.append(f"{letter.lower()}{position}^")
    return tuple(reversed(names))
