"""Turning array nodes into the placed levels of a volume."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from napari_volio.arrays.array import Array
from napari_volio.arrays.boxes import Index, Shape
from napari_volio.arrays.info import Origin, VolumeInfo
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.node import Node
from napari_volio.arrays.sources.base import Source
from napari_volio.arrays.sources.views import Mosaic, rearranged
from napari_volio.conventions.alignment import aligned, name_axes, placed_axes
from napari_volio.conventions.placing import guess_factors, merge, place, place_level, report
from napari_volio.conventions.registry import statements_of
from napari_volio.conventions.statement import CheckedStatement, Statement
from napari_volio.errors import MetadataError, RemoteError, VolioError, warn
from napari_volio.geometry.axes import is_channel, standard_order
from napari_volio.geometry.coordinate import Coordinate


class Level(NamedTuple):
    node: Node
    stated: Statement | None = None  # by the group that lists it


def build_volume(levels: Iterable[Level | Callable[[], Level]]) -> Multiscale:
    """A broken coarser level ends the pyramid, with a warning."""
    builder = None
    for entry in levels:
        try:
            level = entry() if callable(entry) else entry
            if builder is None:
                builder = _Builder(level)
            else:
                builder.add(level)
        except VolioError as error:
            if builder is None or isinstance(error, RemoteError):
                raise
            warn(f"{error}; leaving out this level and those below it")
            break
    return Multiscale(builder.arrays if builder else ())


def single_level_volume(node: Node, stated: Statement | None = None) -> Multiscale:
    return build_volume([Level(node, stated)])


class _Builder:
    def __init__(self, level: Level):
        node = level.node
        statements = statements_of(node, level.stated)
        self.axes = name_axes(statements, node.source.ndim, node.location)
        self.order = standard_order(self.axes)
        self.channels = [self.axes[at][:-1] for at in self.order if is_channel(self.axes[at])]
        self.stated, ignored = merge(self._aligned(statements, node), self._extent(node))
        report(self.stated, ignored, node.location)
        info = {key: value for item in statements[::-1] for key, value in item.info.items()}
        self.info = VolumeInfo(**info)
        source = rearranged(node.source, self.order)
        if self.info.rgb and source.shape[len(self.channels) - 1] not in (3, 4):
            self.info = replace(self.info, rgb=False)
        placement = place(self.stated, placed_axes(self.axes))
        self.arrays = [Array.placed(source, placement, self.channels, self.info, _origin(node))]

    def _aligned(self, statements: Sequence[Statement], node: Node) -> list[CheckedStatement]:
        return [aligned(statement, self.axes, node.location) for statement in statements]

    def _extent(self, node: Node) -> tuple[int, ...]:
        return tuple(node.source.shape[at] for at in self.order[len(self.channels) :])

    def add(self, level: Level) -> None:
        node, first, last = level.node, self.arrays[0], self.arrays[-1]
        if node.source.ndim != len(self.axes):
            raise MetadataError(f"{node.location} has other axes than the level above")
        source, count = rearranged(node.source, self.order), len(self.channels)
        if source.shape[:count] != first.shape[:count]:
            raise MetadataError(f"{node.location} has other channels than the level above")
        stated, _ = merge(
            self._aligned(statements_of(node, level.stated), node), self._extent(node)
        )
        step = guess_factors(last.shape[count:], source.shape[count:])
        factors = Coordinate(last.voxel_size / first.voxel_size) * step
        placement = place_level(stated, self.stated, first.placement, factors)
        self.arrays.append(Array.placed(source, placement, self.channels, self.info, _origin(node)))


def _origin(node: Node) -> Origin:
    return Origin(node.location, 0, node.disk_paths)


def stack_nodes(
    root: Node,
    grid: Shape,
    paths: Mapping[Index, str],
    view: Callable[[Node], Source],
) -> Node:
    """Axes of `grid` that have length 1 are left out. A cell without a path is blank.

    The node has no attributes and no parent, so that only its caller places it.
    """
    sample = root.require(next(iter(paths.values())))
    long = [axis for axis, size in enumerate(grid) if size > 1]
    if not long:
        node = Node(sample.location, open_source=partial(view, sample))
        node.disk_paths = sample.disk_paths
        return node
    cells = {tuple(index[axis] for axis in long): path for index, path in paths.items()}
    first = _raised(view(sample), len(long))
    counts = (*(grid[axis] for axis in long), *[1] * (first.ndim - len(long)))
    open_cell = partial(_open, root, cells, view, len(long), first.dtype)
    node = Node(root.location, open_source=partial(Mosaic, first, counts, open_cell))
    node.disk_paths = root.disk_paths
    return node


def _raised(source: Source, count: int) -> Source:
    return rearranged(source, [*[None] * count, *range(source.ndim)])


def _open(
    root: Node,
    cells: Mapping[Index, str],
    view: Callable[[Node], Source],
    count: int,
    dtype: np.dtype[np.generic],
    index: Index,
) -> Source | None:
    if index[:count] not in cells:
        return None
    node = root.require(cells[index[:count]])
    source = view(node)
    if source.dtype != dtype:
        raise MetadataError(
            f"{node.location} is {source.dtype}, but the first of its kind is {dtype}"
        )
    return _raised(source, count)
