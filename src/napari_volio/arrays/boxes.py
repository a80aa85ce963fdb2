"""Boxes of voxels, and how they are cut along a grid of chunks.

A box is a tuple with one slice for each axis, so it indexes a numpy array as it is. Each slice has
a start and a stop, and no step. A cell is one element of a regular grid through voxel 0, such as a
chunk or a shard.
"""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

Shape = tuple[int, ...]
Index = tuple[int, ...]
Box = tuple[slice, ...]

# Multiples of these irrational numbers, one for each of up to 16 axes, spread evenly modulo 1.
_SCATTER_STEPS = [math.sqrt(prime) for prime in (2, 3, 7, 11, 13, 17, 19, 23)] * 2
_SCATTER_TRIES_PER_BOX = 4  # since some tries hit a cell that is taken


def whole_box(shape: Sequence[int]) -> Box:
    """Make the box that covers a whole array.

    Parameters
    ----------
    shape
        The array's shape.

    Returns
    -------
    Box
        It starts at voxel 0.
    """
    return tuple(slice(0, size) for size in shape)


def box_at(start: Sequence[int], shape: Sequence[int]) -> Box:
    """Make a box from its corner and its shape.

    Parameters
    ----------
    start, shape
        Its first voxel, and its length along each axis.

    Returns
    -------
    Box
    """
    return tuple(slice(at, at + size) for at, size in zip(start, shape, strict=True))


def shape_of(box: Box) -> Shape:
    """Measure a box.

    Parameters
    ----------
    box
        Any box.

    Returns
    -------
    Shape
        Its length along each axis.
    """
    return tuple(span.stop - span.start for span in box)


def start_of(box: Box) -> Index:
    """Find where a box starts.

    Parameters
    ----------
    box
        Any box.

    Returns
    -------
    Index
        Its first voxel.
    """
    return tuple(span.start for span in box)


def relative_to(box: Box, start: Sequence[int]) -> Box:
    """Count a box from another voxel than 0.

    Parameters
    ----------
    box, start
        The box, and the voxel that becomes voxel 0.

    Returns
    -------
    Box
        It indexes an array that begins at `start`.
    """
    pairs = zip(box, start, strict=True)
    return tuple(slice(span.start - at, span.stop - at) for span, at in pairs)


def shifted(box: Box, by: Sequence[int]) -> Box:
    """Move a box. This undoes `relative_to`.

    Parameters
    ----------
    box, by
        The box, and what to add along each axis.

    Returns
    -------
    Box
    """
    return relative_to(box, [-amount for amount in by])


def overlap(a: Box, b: Box) -> Box | None:
    """Intersect two boxes.

    Parameters
    ----------
    a, b
        Boxes with the same number of axes.

    Returns
    -------
    Box or None
        None if they share no voxel.
    """
    pairs = zip(a, b, strict=True)
    box = tuple(slice(max(p.start, q.start), min(p.stop, q.stop)) for p, q in pairs)
    return box if all(span.start < span.stop for span in box) else None


def covers(outer: Box, inner: Box) -> bool:
    """Tell whether one box lies wholly within another.

    Parameters
    ----------
    outer, inner
        With the same number of axes.

    Returns
    -------
    bool
        False if `inner` is empty.
    """
    return overlap(outer, inner) == inner


def with_span(box: Box, axis: int, start: int, stop: int) -> Box:
    """Change a box along one axis.

    Parameters
    ----------
    box, axis
        The box, and which axis to change, counted from 0.
    start, stop
        The new extent along that axis.

    Returns
    -------
    Box
    """
    return (*box[:axis], slice(start, stop), *box[axis + 1 :])


def ceil_divide(shape: Sequence[int], by: Sequence[int]) -> Shape:
    """Divide axis by axis, and round up.

    Parameters
    ----------
    shape, by
        Such as the shape of an array and that of its chunks.

    Returns
    -------
    Shape
        How many times `by` is needed to cover `shape`.
    """
    return tuple(-(-size // step) for size, step in zip(shape, by, strict=True))


def multiply(a: Sequence[int], b: Sequence[int]) -> Shape:
    """Multiply axis by axis.

    Parameters
    ----------
    a, b
        Of the same length.

    Returns
    -------
    Shape
    """
    return tuple(p * q for p, q in zip(a, b, strict=True))


def clip_shape(shape: Sequence[int], limit: Sequence[int]) -> Shape:
    """Cut a shape down to a limit.

    Parameters
    ----------
    shape, limit
        Such as the shape of a chunk and that of its array.

    Returns
    -------
    Shape
        The smaller of the two along each axis, but at least 1.
    """
    return tuple(max(1, min(size, most)) for size, most in zip(shape, limit, strict=True))


def cell_box(index: Index, cell: Shape, shape: Shape) -> Box:
    """Find the voxels of one cell of a grid.

    Parameters
    ----------
    index
        The cell's position in the grid.
    cell, shape
        The shape of a cell, and that of the array.

    Returns
    -------
    Box
        It is cut short at the edge of the array.
    """
    return tuple(
        slice(at * step, min((at + 1) * step, size))
        for at, step, size in zip(index, cell, shape, strict=True)
    )


def cell_boxes(shape: Shape, cell: Shape) -> Iterator[Box]:
    """Go through all the cells of an array, with the last axis changing fastest.

    Parameters
    ----------
    shape, cell
        The shape of the array, and that of a cell.

    Yields
    ------
    Box
        As `cell_box` gives it.
    """
    counts = ceil_divide(shape, cell)
    for index in itertools.product(*map(range, counts)):
        yield cell_box(index, cell, shape)


def cells_under(box: Box, cell: Shape) -> Box:
    """Find the cells of a grid that a box touches.

    Parameters
    ----------
    box, cell
        A box that is not empty, and the shape of a cell.

    Returns
    -------
    Box
        Counted in cells, and not in voxels.
    """
    pairs = zip(box, cell, strict=True)
    return tuple(slice(span.start // step, (span.stop - 1) // step + 1) for span, step in pairs)


def cells_touched(box: Box, cell: Shape) -> int:
    """Count the cells that a box reaches into.

    Parameters
    ----------
    box, cell
        The box, and the shape of a cell.

    Returns
    -------
    int
    """
    return math.prod(shape_of(cells_under(box, cell)))


def cut_into_cells(box: Box, cell: Shape) -> Iterator[tuple[Index, Box, Box]]:
    """Cut a box along the lines of a grid.

    Parameters
    ----------
    box, cell
        The box, and the shape of a cell.

    Yields
    ------
    index : Index
        The position in the grid of a cell that the box reaches into.
    in_cell, in_box : Box
        The voxels that the two share, counted from the start of the cell and of the box. So
        `out[in_box] = chunk[in_cell]` copies a chunk's share of the box.

    Examples
    --------
    >>> for index, in_cell, in_box in cut_into_cells((slice(6, 11),), (8,)):
    ...     print(index, in_cell, in_box)
    (0,) (slice(6, 8, None),) (slice(0, 2, None),)
    (1,) (slice(0, 3, None),) (slice(2, 5, None),)
    """
    # Each axis is cut once, and itertools combines them, so no Python code runs for each cell.
    indices, in_cell, in_box = [], [], []
    for span, step in zip(box, cell, strict=True):
        positions = range(span.start // step, (span.stop - 1) // step + 1)
        spans_in_cell, spans_in_box = [], []
        for position in positions:
            cell_start = position * step
            low = max(cell_start, span.start)
            high = min(cell_start + step, span.stop)
            spans_in_cell.append(slice(low - cell_start, high - cell_start))
            spans_in_box.append(slice(low - span.start, high - span.start))
        indices.append(positions)
        in_cell.append(spans_in_cell)
        in_box.append(spans_in_box)
    product = itertools.product
    return zip(product(*indices), product(*in_cell), product(*in_box), strict=True)


def slabs(box: Box, most_voxels: int) -> Iterator[Box]:
    """Cut a box into pieces of a limited size, keeping its last axes whole where they fit.

    Parameters
    ----------
    box, most_voxels
        The box, and the most voxels that a piece may have.

    Yields
    ------
    Box
        Pieces that cover the box without overlapping.
    """
    shape = shape_of(box)
    slab_shape: Shape = ()
    room = most_voxels
    for size in reversed(shape):
        length = max(1, min(size, room))
        slab_shape = (length, *slab_shape)
        room //= length
    return (shifted(piece, start_of(box)) for piece in cell_boxes(shape, slab_shape))


def scattered_boxes(shape: Shape, cell: Shape, count: int) -> list[Box]:
    """Pick cells that are spread evenly over an array, for sampling its voxels.

    Parameters
    ----------
    shape, cell
        The shape of the array, and that of a cell.
    count
        The most cells to pick.

    Returns
    -------
    list of Box
        Different cells, the middle one first. The choice is the same every time.
    """
    grid = ceil_divide(shape, cell)
    indices = []
    for turn in range(_SCATTER_TRIES_PER_BOX * count):
        fractions = [(0.5 + turn * step) % 1 for step in _SCATTER_STEPS]
        indices.append(tuple(int(at * size) for at, size in zip(fractions, grid, strict=False)))
    different = list(dict.fromkeys(indices))
    return [cell_box(index, cell, shape) for index in different[:count]]


def parse_key(key: Any, shape: Shape) -> tuple[Box, tuple[Any, ...]] | None:
    """Split a numpy index into the box to read, and the index to apply to what was read.

    Parameters
    ----------
    key, shape
        What stands between the brackets, and the shape of the array.

    Returns
    -------
    tuple or None
        The box, and an index with 0 for each axis that is dropped and a slice with only a step for
        each other. None unless the key is made of integers, slices and at most one ellipsis.

    Raises
    ------
    IndexError
        If there are too many indices, or an integer is out of range.

    Examples
    --------
    >>> parse_key((-1, slice(2, 8, 3)), (4, 10))
    ((slice(3, 4, None), slice(2, 6, None)), (0, slice(None, None, 3)))
    """
    items = list(key) if isinstance(key, tuple) else [key]
    for position, item in enumerate(items):
        if item is Ellipsis:
            items[position : position + 1] = [slice(None)] * (len(shape) - len(items) + 1)
            break
    if not all(isinstance(item, slice) or _is_integer(item) for item in items):
        return None
    if len(items) > len(shape):
        raise IndexError(f"There are {len(items)} indices for {len(shape)} axes")
    items += [slice(None)] * (len(shape) - len(items))

    box: list[slice] = []
    in_box: list[int | slice] = []
    for item, size in zip(items, shape, strict=True):
        if isinstance(item, slice):
            picked = range(*item.indices(size))
            box.append(_span_around(picked))
            in_box.append(slice(None) if picked.step == 1 else slice(None, None, picked.step))
        else:
            at = operator.index(item)
            if not -size <= at < size:
                raise IndexError(f"The index {at} is outside an axis of length {size}")
            at %= size  # a negative one counts from the end
            box.append(slice(at, at + 1))
            in_box.append(0)
    return tuple(box), tuple(in_box)


def _span_around(picked: range) -> slice:
    if not picked:
        return slice(0, 0)
    lowest, highest = sorted((picked[0], picked[-1]))
    return slice(lowest, highest + 1)


def _is_integer(item: Any) -> bool:
    # Bools and arrays have `__index__` too, but mean other things to numpy.
    if isinstance(item, bool) or hasattr(item, "__len__"):
        return False
    return hasattr(item, "__index__")
