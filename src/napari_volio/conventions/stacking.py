"""Arrays that a container keeps apart, one a channel or time point, as one node."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from napari_volio.arrays.boxes import Index, Shape
from napari_volio.arrays.source import Source
from napari_volio.arrays.tree import Node
from napari_volio.arrays.views import Mosaic, rearranged
from napari_volio.errors import MetadataError


def stacked(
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
        node = Node(sample.container, open_source=partial(view, sample))
        node.path, node.locations = sample.path, sample.locations
        return node
    cells = {tuple(index[axis] for axis in long): path for index, path in paths.items()}
    first = _raised(view(sample), len(long))
    counts = (*(grid[axis] for axis in long), *[1] * (first.ndim - len(long)))
    open_cell = partial(_open, root, cells, view, len(long), first.dtype)
    node = Node(root.container, open_source=partial(Mosaic, first, counts, open_cell))
    node.locations = root.locations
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
        raise MetadataError(f"{node.label} is {source.dtype}, but the first of its kind is {dtype}")
    return _raised(source, count)
