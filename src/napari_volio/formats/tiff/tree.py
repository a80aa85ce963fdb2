"""A TIFF as a tree of nodes.

Each series is a child of the root, and is named by its index. Its reduced levels are its `levels`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

import tifffile

from napari_volio.arrays.boxes import Shape
from napari_volio.arrays.headers import Header, TiffHeader
from napari_volio.arrays.node import Node
from napari_volio.arrays.sources.views import rearranged
from napari_volio.errors import (
    ConflictError,
    CorruptDataError,
    MetadataError,
    PathNotFoundError,
    decoding,
    reading_metadata,
    warn,
)
from napari_volio.formats.registry import TIFF
from napari_volio.formats.tiff.damage import refuse_if_damaged
from napari_volio.formats.tiff.pages import SeriesFile, TiffPages, open_pages
from napari_volio.formats.tiff.series import (
    Series,
    decoding_directories,
    open_tiff,
    read_header,
    read_series,
)
from napari_volio.storage.documents import parse_xml, read_xml_bytes, required
from napari_volio.storage.locations import Location
from napari_volio.storage.watching import Watch

# tifffile's letters for the axes whose meaning the file states. S is the samples of a pixel.
_STATED_AXES = {"T": "t", "Z": "z", "Y": "y", "X": "x", "C": "c", "S": "s"}
# Its letters for a plain sequence of pages, and for any other axis of unknown meaning.
_PAGE_SEQUENCE = "I"
_UNKNOWN = "Q"


def open_file(location: Location) -> Node:
    """Open a TIFF file, or the whole set of OME files that it belongs to.

    Parameters
    ----------
    location
        The file.

    Returns
    -------
    Node
        A group with one array for each series.

    Raises
    ------
    CorruptDataError
        If planes, levels or essential tags have been lost.
    MetadataError
        If its directories or descriptions cannot be read.
    FormatError
        If its samples have a type that cannot be read.
    """
    path = location.path
    root = _empty_root(location.container)
    reopen = partial(open_file, location)
    with reading_metadata(path):
        with open_tiff(path) as tiff:
            with decoding_directories():
                has_pages = bool(tiff.pages)
            if not has_pages:
                raise CorruptDataError("The TIFF is truncated, and has no image")
            text = _ome_xml(tiff)
            document = parse_xml(text, location) if text else None
            # In a set of OME files, this element says which file has the description.
            pointer = None if document is None else document.find("BinaryOnly")
            if pointer is None:
                return _add_series(root, tiff, document, reopen)
        master = path.parent / Path(required(pointer.attrib, "MetadataFile", str)).name
        if master.exists():
            return _open_set(path, master, reopen)
        warn(f"{master.name}, which describes this file, is missing", path, "It is opened alone.")
        with open_tiff(path, is_ome=False) as tiff:
            return _add_series(root, tiff, None, reopen)


def open_companion(location: Location) -> Node:
    """Open a set of TIFF files from the OME-XML file that describes it.

    Parameters
    ----------
    location
        The companion file.

    Returns
    -------
    Node
        As for `open_file`.

    Raises
    ------
    PathNotFoundError
        If it names no TIFF file, or the first one that it names is missing.
    CorruptDataError, MetadataError, FormatError
        As for `open_file`.
    """
    master = location.path
    with reading_metadata(master):
        link = parse_xml(read_xml_bytes(master), location).find(".//TiffData/UUID[@FileName]")
        first_file = None if link is None else master.parent / link.attrib["FileName"]
        if first_file is None or not first_file.exists():
            raise PathNotFoundError("The OME-XML names no TIFF file that exists")
        return _open_set(first_file, master, partial(open_companion, location))


def _ome_xml(tiff: tifffile.TiffFile) -> str:
    with decoding_directories():
        return tiff.ome_metadata or ""


def _open_set(path: Path, master: Path, reopen: Callable[[], Node]) -> Node:
    """Open the set that has the file `path`. Its OME-XML is in `master`, a TIFF or a companion."""
    is_companion = master.suffix.lower() in (".ome", ".xml")
    root = _empty_root(Location.of(path if is_companion else master))
    root.watch.add_file(master)
    with reading_metadata(master):
        if is_companion:
            data = read_xml_bytes(master)
            with decoding("The OME-XML is not UTF-8", raises=MetadataError):
                text = data.decode("utf-8-sig")
        else:
            with open_tiff(master) as tiff:
                text = _ome_xml(tiff)
    document = parse_xml(text, Location.of(master))
    with open_tiff(root.location.path, omexml=text) as tiff:
        return _add_series(root, tiff, document, reopen)


def _empty_root(location: Location) -> Node:
    root = Node(location)
    root.format = TIFF.name
    root.watch = Watch.of_file(location.address)
    return root


def _add_series(
    root: Node, tiff: tifffile.TiffFile, document: Element | None, reopen: Callable[[], Node]
) -> Node:
    """Give `root` a child for each series, and return it. `reopen` opens the same file again."""
    path = root.location.path
    refuse_if_damaged(tiff, path)
    images = [] if document is None else document.findall("Image")
    with decoding_directories():
        all_series = tiff.series
    for index, series in enumerate(all_series):
        name = str(index)
        header = _header(tiff, index, images)
        nodes = []
        for depth, level in enumerate(series.levels):
            file = SeriesFile(path, root.watch, partial(_reopen_pages, reopen, name, depth))
            level_header = header if depth == 0 else Header()
            nodes.append(_array_node(read_series(level, path), file, root, name, level_header))
        finest, *coarser = nodes
        finest.levels = coarser
        root.children[name] = finest
    return root


def _header(tiff: tifffile.TiffFile, index: int, images: list[Element]) -> TiffHeader:
    """Read the tags of one series, and add the description of OME or ImageJ that goes with it."""
    series = tiff.series[index]
    header = read_header(series)
    if series.kind == "ome":
        if len(images) == len(tiff.series):
            return replace(header, ome_image=images[index])
        for image in images:  # tifffile has left out the images whose planes it did not find
            if image.get("Name") == series.name:
                return replace(header, ome_image=image)
        raise MetadataError(f"The OME-XML has no Image element for series {index}")
    with decoding_directories():
        imagej = (tiff.imagej_metadata or {}) if tiff.is_imagej else None
    return replace(header, imagej=imagej)


def _reopen_pages(reopen: Callable[[], Node], name: str, depth: int) -> TiffPages:
    """Open the file again, and find the voxels of one level of the series `name`."""
    finest = reopen().require(name)
    levels = [finest, *finest.levels]
    if depth < len(levels):
        for source in levels[depth].source.walk():
            if isinstance(source, TiffPages):
                return source
    raise ConflictError(f"The series no longer has a level {depth}", finest.location)


def _array_node(series: Series, file: SeriesFile, root: Node, name: str, header: Header) -> Node:
    """Make the node of one level. It shows the pages in the shape that the file states."""
    node = Node(root.location / name, root)
    shape, letters = _shown_axes(series)
    # Axes of length 1 need no stored axis. The last of the others lie within a page, and the rest
    # make up the grid of pages.
    long_axes = _long_axes(shape)
    page_axes = _long_axes(series.layout.shape)
    grid = tuple(shape[axis] for axis in long_axes[: len(long_axes) - len(page_axes)])
    stored_axes = [*range(len(grid)), *(len(grid) + axis for axis in page_axes)]
    stored_axis_of = dict(zip(long_axes, stored_axes, strict=True))
    order = [stored_axis_of.get(axis) for axis in range(len(shape))]

    pages = open_pages(series, grid, file, node.location)
    if missing := sum(page is None for page in series.pages):
        cause = f"The series is incomplete: {missing} of its {len(series.pages)} planes are missing"
        warn(cause, node.location)
    node.open_source = partial(rearranged, pages, order)
    node.format = TIFF.name
    node.header = replace(header, axes=_axis_names(letters))
    node.disk_paths = pages.disk_paths
    return node


def _shown_axes(series: Series) -> tuple[Shape, str]:
    """Take the stated shape and axes if they end in those of a page, or else stack the pages."""
    layout = series.layout
    if _ends_in(series.shape, layout.shape):
        return series.shape, series.axes
    page_size = math.prod(layout.stated_shape)
    if not page_size or not _ends_in(layout.stated_shape, layout.shape):
        raise MetadataError(f"Pages of {layout.shape} do not fit the shape {series.shape}")
    count = math.prod(series.shape) // page_size
    return (count, *layout.stated_shape), _PAGE_SEQUENCE + layout.stated_axes


def _long_axes(shape: Shape) -> list[int]:
    return [axis for axis, length in enumerate(shape) if length > 1]


def _ends_in(shape: Shape, page_shape: Shape) -> bool:
    """Tell whether `shape` ends in `page_shape`, if axes of length 1 are left out of both."""
    lengths = [length for length in shape if length > 1]
    page_lengths = [length for length in page_shape if length > 1]
    return lengths[len(lengths) - len(page_lengths) :] == page_lengths


def _axis_names(letters: str) -> tuple[str, ...]:
    """Translate tifffile's letters into our names for axes.

    Axes of no stated meaning take the names that are free, from the last axis back: z first, and
    t for the outermost. Axes of any other kind become channel axes, whose names end in "^".

    Examples
    --------
    >>> _axis_names("QQYX"), _axis_names("QQQYX"), _axis_names("EZYX")
    (('t', 'z', 'y', 'x'), ('t', 'd1', 'z', 'y', 'x'), ('e0^', 'z', 'y', 'x'))
    """
    free = [name for name in ("z", "t") if name.upper() not in letters]
    shortage = letters.count(_UNKNOWN) - len(free)
    further = [f"d{number}" for number in range(shortage, 0, -1)]
    free = free[:1] + further + free[1:]
    names: list[str] = []
    for position in reversed(range(len(letters))):
        letter = letters[position]
        if letter in _STATED_AXES and _STATED_AXES[letter] not in names:
            names.append(_STATED_AXES[letter])
        elif letter in (_PAGE_SEQUENCE, _UNKNOWN) and free:
            names.append(free.pop(0))
        else:
            names.append(f"{letter.lower()}{position}^")
    return tuple(reversed(names))
