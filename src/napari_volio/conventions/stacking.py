"""One array out of many, for tools that store each time point or channel by itself."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from napari_volio.arrays.boxes import Index, Shape
from napari_volio.arrays.node import Node
from napari_volio.arrays.sources.base import Source
from napari_volio.arrays.sources.views import Mosaic, rearranged
from napari_volio.errors import MetadataError


def stack_nodes(
    root: Node,
    grid: Shape,
    paths: Mapping[Index, str],
    voxels_of: Callable[[Node], Source],
) -> Node:
    """Stack arrays along new leading axes. All but the first are opened only when they are read.

    Parameters
    ----------
    root
        The group that `paths` start from.
    grid
        The length of each new axis. One of length 1 is left out.
    paths
        The array for each cell of the grid, and at least one. A cell without a path is blank.
    voxels_of
        Gives the voxels of one such array, for example without its padding. It must pickle.

    Returns
    -------
    Node
        It has no attributes and no parent, so that only the caller's statement places it.

    Raises
    ------
    MetadataError
        If the first array is missing.
    """
    first = root.require(next(iter(paths.values())))
    kept_axes = [axis for axis, length in enumerate(grid) if length > 1]
    if not kept_axes:
        single = Node(first.location, open_source=partial(voxels_of, first))
        single.disk_paths = first.disk_paths
        return single

    paths_by_cell = {}
    for index, path in paths.items():
        paths_by_cell[tuple(index[axis] for axis in kept_axes)] = path
    sample = voxels_of(first)
    cells = _Cells(root, paths_by_cell, voxels_of, len(kept_axes), sample.dtype, sample.ndim)
    cell_counts = tuple(grid[axis] for axis in kept_axes) + (1,) * sample.ndim
    open_stack = partial(Mosaic, cells.with_new_axes(sample), cell_counts, cells.open)
    stack = Node(root.location, open_source=open_stack)
    stack.disk_paths = root.disk_paths
    return stack


@dataclass(frozen=True)
class _Cells:
    """The arrays of a stack. Each must have the `dtype` and `ndim` of the first."""

    root: Node
    paths: Mapping[Index, str]
    voxels_of: Callable[[Node], Source]
    new_axis_count: int
    dtype: np.dtype[np.generic]
    ndim: int

    def with_new_axes(self, source: Source) -> Source:
        new_axes = [None] * self.new_axis_count
        return rearranged(source, [*new_axes, *range(source.ndim)])

    def open(self, index: Index) -> Source | None:
        path = self.paths.get(index[: self.new_axis_count])
        if path is None:
            return None
        node = self.root.require(path)
        source = self.voxels_of(node)
        if source.dtype != self.dtype:
            cause = f"The array is {source.dtype}, but the first of its kind is {self.dtype}"
            raise MetadataError(cause, node.location)
        if source.ndim != self.ndim:
            cause = f"The array has {source.ndim} axes, but the first of its kind has {self.ndim}"
            raise MetadataError(cause, node.location)
        return self.with_new_axes(source)
