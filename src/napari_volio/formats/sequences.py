"""Many TIFF or KLB files as one volume. A file is opened when it is first looked at."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from napari_volio.arrays.boxes import Index
from napari_volio.arrays.headers import Header
from napari_volio.arrays.node import Node
from napari_volio.arrays.sources.base import Source
from napari_volio.arrays.sources.views import Mosaic, with_axes
from napari_volio.errors import CorruptDataError, FormatError, VolioError, warn
from napari_volio.formats.file_names import Grid, families, grid_of
from napari_volio.formats.registry import format_by_suffix
from napari_volio.storage.locations import Location
from napari_volio.storage.paths import some_entries

FORMAT = "sequence"

_CHECKED_AT_ONCE = 32


def has_sequence_suffix(name: str) -> bool:
    format_ = format_by_suffix(name)
    return format_ is not None and format_.forms_sequences


def _is_image(name: str) -> bool:
    return has_sequence_suffix(name) and not name.startswith(".")


def _is_time_point(entry: os.DirEntry[str]) -> bool:
    return bool(re.search(r"TM\d+", entry.name)) and entry.is_dir()


def recognises(folder: Path) -> bool:
    entries = [entry for entry in some_entries(folder, 512) if not entry.name.startswith(".")]
    for entry in [entry for entry in entries if _is_time_point(entry)][:2]:
        entries += some_entries(entry.path, 64)
    images = sum(_is_image(entry.name) for entry in entries)
    return images > 1 or images == len(entries) == 1


def open_folder(location: Location) -> Node:
    with os.scandir(location.path) as listing:
        entries = list(listing)
    files = [Path(entry.path) for entry in entries if _is_image(entry.name)]
    if not files:  # SiMView keeps each time point in a folder
        inner = (
            path for entry in filter(_is_time_point, entries) for path in Path(entry).iterdir()
        )
        files = [path for path in inner if _is_image(path.name)]
    return open_files(files, location)


def open_files(files: Sequence[Path], location: Location) -> Node:
    folder = Path(os.path.commonpath([path.parent for path in files]))
    groups = families([path.relative_to(folder).as_posix() for path in files])
    if len(groups) == 1:
        return _stack(folder, groups.popitem()[1], location, None)
    return _Families(location, folder, groups)


class _Families(Node):
    format = FORMAT

    def __init__(self, location: Location, folder: Path, groups: dict[str, list[str]]):
        super().__init__(location)
        self.folder = folder
        self.groups = {pattern.replace("/", " "): names for pattern, names in groups.items()}

    def names(self) -> list[str]:
        return list(self.groups)

    def load_child(self, name: str) -> Node | None:
        names = self.groups.get(name)
        return _stack(self.folder, names, self.location / name, self) if names else None


def _first_volume(path: Path) -> Node:
    format_ = format_by_suffix(path.name)
    assert format_ is not None, "a sequence is made only of files with a format's suffix"
    root = format_.open(Location.of(path))
    return root if root.is_array else root.require(root.names()[0])


def _signature(node: Node) -> str:
    return f"{node.source.shape} {node.source.dtype}"


def _typical(files: list[Path]) -> Node:
    """The first file of the commonest shape, among those that are checked at once."""
    first = _first_volume(files[0])
    if len(first.disk_paths) > 1:
        return first
    nodes = [first]
    for path in files[1:] if len(files) <= _CHECKED_AT_ONCE else (files[1], files[-1]):
        try:
            nodes.append(_first_volume(path))
        except VolioError as error:
            warn(str(error))
    usual = Counter(map(_signature, nodes)).most_common(1)[0][0]
    for node in nodes:
        if _signature(node) != usual:
            warn(_mismatch(node, usual))
    return next(node for node in nodes if _signature(node) == usual)


def _mismatch(node: Node, usual: str) -> str:
    return f"{node.location.container} is {_signature(node)}, but the files beside it are {usual}"


class SequenceNode(Node):
    """An array that is made of several files. `cells` says which file is where."""

    format = FORMAT
    cells: Cells


def _stack(folder: Path, names: list[str], location: Location, parent: Node | None) -> Node:
    if not all(map(_is_image, names)):
        odd = next(name for name in names if not _is_image(name))
        raise FormatError(f"{folder / odd} cannot be part of a sequence: it is not TIFF or KLB")
    files = [folder / name for name in names]
    sample = _typical(files)
    if len(files) == 1 or len(sample.disk_paths) > 1:  # OME-XML may describe the whole set
        whole = Node(
            location,
            parent,
            attrs=sample.attrs,
            header=sample.header,
            open_source=sample.open_source,
        )
        whole.format, whole.levels, whole.watch = sample.format, sample.levels, sample.root.watch
        whole.disk_paths = sample.disk_paths
        return whole
    file_axes = sample.header.axes or ()
    grid = grid_of(names, file_axes)
    _report_gaps(location, grid, names)
    axes = (*(axis for axis in grid.axes if axis not in file_axes), *file_axes)
    cells = Cells(files, grid, axes, sample)
    node = SequenceNode(
        location,
        parent,
        attrs=sample.attrs,
        header=replace(sample.header, axes=axes),
        open_source=partial(cells.mosaic, sample, 0),
    )
    node.cells, node.watch = cells, sample.root.watch
    real_folder = folder.resolve()
    node.disk_paths = tuple(real_folder / name for name in names)
    for depth, level in enumerate(sample.levels, 1):
        open_level = partial(cells.mosaic, level, depth)
        coarser = Node(location, parent, header=Header(axes=axes), open_source=open_level)
        coarser.disk_paths = node.disk_paths
        node.levels.append(coarser)
    return node


def _report_gaps(location: Location, grid: Grid, names: list[str]) -> None:
    previous, gaps = names[0], []
    for index in np.ndindex(*grid.shape):
        if index in grid.positions:
            previous = names[grid.positions[index]]
        else:
            gaps.append(previous)
    if gaps:
        warn(f"{location}: {len(gaps)} missing file(s) left blank; the first gap follows {gaps[0]}")


class Cells:
    """Which file is where."""

    def __init__(self, files: list[Path], grid: Grid, axes: tuple[str, ...], sample: Node):
        self.files, self.grid, self.axes = files, grid, axes
        self.signature, self.file_axes = _signature(sample), sample.header.axes or ()

    def mosaic(self, sample: Node, depth: int) -> Source:
        counts = dict(zip(self.grid.axes, self.grid.shape, strict=True))
        cell = with_axes(sample.source, sample.header.axes or (), self.axes)
        return Mosaic(cell, tuple(counts.get(a, 1) for a in self.axes), partial(self._open, depth))

    def _open(self, depth: int, index: Index) -> Source | None:
        position = self.grid.positions.get(tuple(index[self.axes.index(a)] for a in self.grid.axes))
        if position is None:
            return None
        try:
            node = _first_volume(self.files[position])
        except OSError as error:
            raise CorruptDataError(f"{self.files[position]} cannot be read: {error}") from error
        levels = [node, *node.levels]
        if _signature(node) != self.signature or depth >= len(levels):
            raise CorruptDataError(_mismatch(node, self.signature))
        return with_axes(levels[depth].source, node.header.axes or (), self.axes)
