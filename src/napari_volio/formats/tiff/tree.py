"""TIFF: each series is a child named by its index, and its reduced levels are its `levels`."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

import tifffile

from napari_volio.arrays.headers import Header, TiffHeader
from napari_volio.arrays.node import Node
from napari_volio.arrays.sources.views import rearranged
from napari_volio.errors import (
    ConflictError,
    CorruptDataError,
    PathNotFoundError,
    parsing,
    warn,
)
from napari_volio.formats.registry import TIFF
from napari_volio.formats.tiff.damage import refuse_if_damaged
from napari_volio.formats.tiff.pages import SeriesFile, TiffPages, open_pages
from napari_volio.storage.documents import parse_xml, read_xml_bytes
from napari_volio.storage.files import retry_while_in_use
from napari_volio.storage.locations import Location
from napari_volio.storage.watching import Watch

_LETTERS = {"T": "t", "Z": "z", "Y": "y", "X": "x", "C": "c", "S": "s"}


def open_file(location: Location) -> Node:
    path = location.path
    root, again = _root(path), partial(open_file, location)
    with parsing(str(path), "the TIFF"):
        with retry_while_in_use(lambda: tifffile.TiffFile(path)) as tiff:
            if not tiff.pages:
                raise CorruptDataError(f"{path} is truncated: it has no image")
            document = parse_xml(tiff.ome_metadata, location) if tiff.ome_metadata else None
            pointer = None if document is None else document.find("BinaryOnly")
            if pointer is None:
                return _fill(root, tiff, document, again)
        master = path.parent / Path(pointer.attrib["MetadataFile"]).name
        if not master.exists():
            warn(f"{path}: {master.name}, which describes it, is missing; opening it alone")
            with tifffile.TiffFile(path, is_ome=False) as tiff:
                return _fill(root, tiff, None, again)
        return _open_described(path, master, again)


def open_companion(location: Location) -> Node:
    master = location.path
    with parsing(str(master), "the OME-XML"):
        link = parse_xml(read_xml_bytes(master), location).find(".//TiffData/UUID[@FileName]")
        if link is None or not (master.parent / link.attrib["FileName"]).exists():
            raise PathNotFoundError(f"{master} names no TIFF file that exists")
        path = master.parent / link.attrib["FileName"]
        return _open_described(path, master, partial(open_companion, location))


def _open_described(path: Path, master: Path, again: Callable[[], Node]) -> Node:
    """One file of a set whose OME-XML is in `master`, a TIFF or a companion file."""
    is_companion = master.suffix.lower() in (".ome", ".xml")
    root = _root(path if is_companion else master)
    root.watch.add_file(master)
    if is_companion:
        text = read_xml_bytes(master).decode("utf-8-sig")
    else:
        with tifffile.TiffFile(master) as tiff:
            text = tiff.ome_metadata or ""
    document = parse_xml(text, Location.of(master))
    with tifffile.TiffFile(root.location.path, omexml=text) as tiff:
        return _fill(root, tiff, document, again)


def _root(path: Path) -> Node:
    root = Node(Location.of(path))
    root.format, root.watch = TIFF.name, Watch.of_file(path)
    return root


def _fill(
    root: Node, tiff: tifffile.TiffFile, document: Element | None, again: Callable[[], Node]
) -> Node:
    """Give `root` a child for each series. `again` opens the same file once more."""
    path = root.location.path
    refuse_if_damaged(tiff, path)
    images = [] if document is None else document.findall("Image")
    for index, series in enumerate(tiff.series):
        header = _header(series)
        if series.kind == "ome":
            named = [image for image in images if image.get("Name") == series.name]
            image = images[index] if len(images) == len(tiff.series) else named[0]
            header = replace(header, ome_image=image)
        elif tiff.is_imagej:
            header = replace(header, imagej=tiff.imagej_metadata or {})
        nodes = []
        for depth, level in enumerate(series.levels):
            file = SeriesFile(path, root.watch, partial(_pages_now, again, str(index), depth))
            nodes.append(_series_node(level, file, root, str(index), Header() if depth else header))
        root.children[str(index)] = nodes[0]
        nodes[0].levels = nodes[1:]
    return root


def _pages_now(open_again: Callable[[], Node], name: str, depth: int) -> TiffPages:
    series = open_again().require(name)
    for level in [series, *series.levels][depth : depth + 1]:
        for source in level.source.walk():
            if isinstance(source, TiffPages):
                return source
    raise ConflictError(f"{series.location} no longer has a level {depth}")


def _header(series: tifffile.TiffPageSeries) -> TiffHeader:
    page = series.keyframe
    return TiffHeader(
        name=TIFF.name,
        is_rgb=page.photometric in (2, 6) and page.samplesperpixel in (3, 4),
        resolution=(page.tags.valueof("YResolution"), page.tags.valueof("XResolution")),
        resolution_unit=int(page.tags.valueof("ResolutionUnit", 2)),
    )


def _series_node(
    series: tifffile.TiffPageSeries, file: SeriesFile, root: Node, name: str, header: Header
) -> Node:
    node = Node(root.location / name, root)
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
    pages = open_pages(series, grid, file, node.location)
    if absent := sum(page is None for page in pages.pages):
        warn(
            f"{node.location} is incomplete: {absent} of its {len(pages.pages)} planes are missing"
        )
    stored = dict(zip(long, [*range(len(grid)), *(len(grid) + a for a in in_page)], strict=True))
    order = [stored.get(axis) for axis in range(len(shape))]
    node.open_source = partial(rearranged, pages, order)
    node.format = TIFF.name
    node.header = replace(header, axes=_axis_names(letters))
    node.disk_paths = pages.disk_paths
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
