"""Many TIFF or KLB files as one volume.

The names of the files say where each belongs (see `file_names`), and one sample file stands for
the shape, type and calibration of all. Any other file is opened when it is first looked at.
"""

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

_MOST_FILES_ALL_CHECKED = 32  # of more, only the first two and the last are checked on opening

# How much of a folder `recognises` looks at.
_SAMPLED_ENTRIES = 512
_SAMPLED_TIME_POINTS = 2
_SAMPLED_ENTRIES_PER_TIME_POINT = 64


def has_sequence_suffix(name: str) -> bool:
    """Tell whether a file is named like one that can be part of a sequence.

    Parameters
    ----------
    name
        The file's name or path.

    Returns
    -------
    bool
        Whether its suffix is that of a format that forms sequences.
    """
    format_ = format_by_suffix(name)
    return format_ is not None and format_.forms_sequences


def _is_image(name: str) -> bool:
    return has_sequence_suffix(name) and not name.startswith(".")


def _is_time_point(entry: os.DirEntry[str]) -> bool:
    """Tell whether this is a folder such as TM000012, in which SiMView keeps one time point."""
    return re.search(r"TM\d+", entry.name) is not None and entry.is_dir()


def recognises(folder: Path) -> bool:
    """Tell whether a folder is a sequence.

    Parameters
    ----------
    folder
        Only some of its entries are looked at.

    Returns
    -------
    bool
        Whether it has several images, or one and nothing else.
    """
    listed = some_entries(folder, _SAMPLED_ENTRIES)
    entries = [entry for entry in listed if not entry.name.startswith(".")]
    time_points = [entry for entry in entries if _is_time_point(entry)]
    for time_point in time_points[:_SAMPLED_TIME_POINTS]:
        entries += some_entries(time_point.path, _SAMPLED_ENTRIES_PER_TIME_POINT)
    images = sum(_is_image(entry.name) for entry in entries)
    return images > 1 or images == len(entries) == 1


def open_folder(location: Location) -> Node:
    """Open the images in a folder or, if it has none, those in its folders of time points.

    Parameters
    ----------
    location
        A folder that `recognises` accepts.

    Returns
    -------
    Node
        As for `open_files`.
    """
    with os.scandir(location.path) as listing:
        entries = list(listing)
    files = [Path(entry.path) for entry in entries if _is_image(entry.name)]
    if not files:
        for time_point in filter(_is_time_point, entries):
            files += [path for path in Path(time_point).iterdir() if _is_image(path.name)]
    return open_files(files, location)


def open_files(files: Sequence[Path], location: Location) -> Node:
    """Open some files as one volume, or as one volume for each family of names.

    Parameters
    ----------
    files
        At least one absolute path. Their order does not matter.
    location
        Names them as a whole, such as their folder or a glob.

    Returns
    -------
    Node
        An array or, if there are several families, a group of arrays.

    Raises
    ------
    FormatError
        If a file is not named like a TIFF or KLB.
    """
    folder = Path(os.path.commonpath([path.parent for path in files]))
    by_pattern = families([path.relative_to(folder).as_posix() for path in files])
    if len(by_pattern) > 1:
        return _Families(location, folder, by_pattern)
    (names,) = by_pattern.values()
    return _open_family(folder, names, location, parent=None)


class _Families(Node):
    """A group that has one array for each family of names, called by the family's pattern."""

    format = FORMAT

    def __init__(self, location: Location, folder: Path, by_pattern: dict[str, list[str]]):
        super().__init__(location)
        self.folder = folder
        # A slash in a child's name would make it a path.
        self.families = {key.replace("/", " "): names for key, names in by_pattern.items()}

    def names(self) -> list[str]:
        return list(self.families)

    def load_child(self, name: str) -> Node | None:
        if name not in self.families:
            return None
        return _open_family(self.folder, self.families[name], self.location / name, parent=self)


class SequenceNode(Node):
    """An array that is made of several files.

    Attributes
    ----------
    cells
        Which file is where.
    """

    format = FORMAT
    cells: Cells


def _open_family(folder: Path, names: list[str], location: Location, parent: Node | None) -> Node:
    """Open the files that have `names` within `folder`, and are in natural order, as one array."""
    for name in names:
        if not _is_image(name):
            cause = "The file is not TIFF or KLB, and so cannot be part of a sequence"
            raise FormatError(cause, folder / name)
    files = [folder / name for name in names]
    sample = _typical_volume(files)
    if len(files) == 1 or _spans_several_files(sample):
        return _under_another_name(sample, location, parent)

    grid = grid_of(names, _axes_of(sample))
    _warn_of_gaps(location, grid, names)
    cells = Cells(files, grid, sample)
    real_folder = folder.resolve()
    disk_paths = tuple(real_folder / name for name in names)

    node = SequenceNode(
        location,
        parent,
        attrs=sample.attrs,
        header=replace(sample.header, axes=cells.axes),
        open_source=partial(cells.mosaic, sample, 0),
    )
    node.cells = cells
    node.watch = sample.root.watch
    node.disk_paths = disk_paths
    for depth, level in enumerate(sample.levels, start=1):
        open_level = partial(cells.mosaic, level, depth)
        coarser = Node(location, parent, header=Header(axes=cells.axes), open_source=open_level)
        coarser.disk_paths = disk_paths
        node.levels.append(coarser)
    return node


def _spans_several_files(volume: Node) -> bool:
    """Tell whether one file describes the whole set, as the OME-XML in a TIFF may."""
    return len(volume.disk_paths) > 1


def _under_another_name(volume: Node, location: Location, parent: Node | None) -> Node:
    node = Node(
        location, parent, attrs=volume.attrs, header=volume.header, open_source=volume.open_source
    )
    node.format = volume.format
    node.levels = volume.levels
    node.watch = volume.root.watch
    node.disk_paths = volume.disk_paths
    return node


def _first_volume(path: Path) -> Node:
    format_ = format_by_suffix(path.name)
    assert format_ is not None, "a sequence is made only of files with a format's suffix"
    root = format_.open(Location.of(path))
    if root.is_array:
        return root
    if not root.names():
        raise CorruptDataError("The file holds no image", path)
    return root.require(root.names()[0])


def _axes_of(volume: Node) -> tuple[str, ...]:
    return volume.header.axes or ()


def _shape_and_type(volume: Node) -> str:
    return f"{volume.source.shape} {volume.source.dtype}"


def _mismatch(volume: Node, usual: str) -> str:
    return f"The file is {_shape_and_type(volume)}, but the files beside it are {usual}"


def _typical_volume(files: list[Path]) -> Node:
    """Open some of the files, and pick the first that has their commonest shape and type."""
    first = _first_volume(files[0])
    if _spans_several_files(first):
        return first
    others = files[1:] if len(files) <= _MOST_FILES_ALL_CHECKED else [files[1], files[-1]]
    volumes = [first]
    for path in others:
        try:
            volumes.append(_first_volume(path))
        except VolioError as error:
            warn(error.cause, error.location, error.advice)
    ((usual, _count),) = Counter(map(_shape_and_type, volumes)).most_common(1)
    typical = []
    for volume in volumes:
        if _shape_and_type(volume) == usual:
            typical.append(volume)
        else:
            warn(_mismatch(volume, usual), volume.location.container)
    return typical[0]


def _warn_of_gaps(location: Location, grid: Grid, names: list[str]) -> None:
    previous = names[0]
    before_gaps = []
    for index in np.ndindex(*grid.shape):
        if index in grid.positions:
            previous = names[grid.positions[index]]
        else:
            before_gaps.append(previous)
    if before_gaps:
        cause = f"The sequence has {len(before_gaps)} missing file(s), left blank"
        warn(cause, location, f"The first gap follows {before_gaps[0]}.")


class Cells:
    """The files of a sequence, each in its cell of a grid.

    Parameters
    ----------
    files
        In natural order.
    grid
        Where each of them is.
    sample
        The volume of a typical file. All files must have its shape and type.

    Attributes
    ----------
    file_axes
        The axes of one file.
    axes
        The axes of the whole. Those that only the grid has come first. Along an axis that both
        have, the files lie side by side.
    """

    def __init__(self, files: list[Path], grid: Grid, sample: Node):
        self.files = files
        self.grid = grid
        self.file_axes = _axes_of(sample)
        new_axes = [axis for axis in grid.axes if axis not in self.file_axes]
        self.axes = (*new_axes, *self.file_axes)
        self._usual = _shape_and_type(sample)

    def mosaic(self, sample: Node, depth: int) -> Source:
        """Put one level of all the files together, without opening them.

        Parameters
        ----------
        sample
            That level of the typical file.
        depth
            Which level it is. The finest is 0.

        Returns
        -------
        Source
            A read raises `CorruptDataError` if it meets a file that is unreadable or does not fit.
        """
        counts = dict(zip(self.grid.axes, self.grid.shape, strict=True))
        cells_per_axis = tuple(counts.get(axis, 1) for axis in self.axes)
        cell = with_axes(sample.source, _axes_of(sample), self.axes)
        return Mosaic(cell, cells_per_axis, partial(self._open_cell, depth))

    def _open_cell(self, depth: int, index: Index) -> Source | None:
        in_grid = tuple(index[self.axes.index(axis)] for axis in self.grid.axes)
        if in_grid not in self.grid.positions:
            return None
        path = self.files[self.grid.positions[in_grid]]
        try:
            volume = _first_volume(path)
        except OSError as error:
            reason = error.cause if isinstance(error, VolioError) else error.strerror or error
            cause = f"A file of the sequence cannot be read ({reason})"
            raise CorruptDataError(cause, path) from error
        if _shape_and_type(volume) != self._usual:
            raise CorruptDataError(_mismatch(volume, self._usual), path)
        levels = [volume, *volume.levels]
        if depth >= len(levels):
            raise CorruptDataError("The file has fewer levels than the files beside it", path)
        return with_axes(levels[depth].source, _axes_of(volume), self.axes)
