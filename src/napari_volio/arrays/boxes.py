"""Boxes: tuples of unit-step slices in voxels, and their cuts along a chunk grid."""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

Shape = tuple[int, ...]
Index = tuple[int, ...]
Box = tuple[slice, ...]


def whole_box(shape: Sequence[int]) -> Box:
    return tuple(slice(0, size) for size in shape)


def box_at(start: Sequence[int], shape: Sequence[int]) -> Box:
    return tuple(slice(at, at + size) for at, size in zip(start, shape, strict=True))


def shape_of(box: Box) -> Shape:
    return tuple(span.stop - span.start for span in box)


def start_of(box: Box) -> Index:
    return tuple(span.start for span in box)


def relative_to(box: Box, start: Sequence[int]) -> Box:
    return tuple(slice(s.start - at, s.stop - at) for s, at in zip(box, start, strict=True))


def shifted(box: Box, by: Sequence[int]) -> Box:
    return relative_to(box, [-amount for amount in by])


def overlap(a: Box, b: Box) -> Box | None:
    pairs = zip(a, b, strict=True)
    box = tuple(slice(max(p.start, q.start), min(p.stop, q.stop)) for p, q in pairs)
    return box if all(span.start < span.stop for span in box) else None


def with_span(box: Box, axis: int, start: int, stop: int) -> Box:
    return (*box[:axis], slice(start, stop), *box[axis + 1 :])


def ceil_divide(shape: Sequence[int], by: Sequence[int]) -> Shape:
    return tuple(-(-size // step) for size, step in zip(shape, by, strict=True))


def multiply(a: Sequence[int], b: Sequence[int]) -> Shape:
    return tuple(p * q for p, q in zip(a, b, strict=True))


def clip_shape(shape: Sequence[int], limit: Sequence[int]) -> Shape:
    return tuple(max(1, min(p, q)) for p, q in zip(shape, limit, strict=True))


def cell_box(index: Index, cell: Shape, shape: Shape) -> Box:
    """The part of grid cell `index` that lies within `shape`."""
    return tuple(
        slice(at * step, min((at + 1) * step, size))
        for at, step, size in zip(index, cell, shape, strict=True)
    )


def cell_boxes(shape: Shape, cell: Shape) -> Iterator[Box]:
    counts = ceil_divide(shape, cell)
    for index in itertools.product(*map(range, counts)):
        yield cell_box(index, cell, shape)


def cells_touched(box: Box, cell: Shape) -> int:
    pairs = zip(box, cell, strict=True)
    return math.prod((span.stop - 1) // step - span.start // step + 1 for span, step in pairs)


def cut_into_cells(box: Box, cell: Shape) -> Iterator[tuple[Index, Box, Box]]:
    """For each grid cell that `box` touches: its index, and the overlap within cell and box."""
    indices, in_cell, in_box = [], [], []
    for span, step in zip(box, cell, strict=True):
        cells = range(span.start // step, (span.stop - 1) // step + 1)
        edges = [
            (at * step, max(at * step, span.start), min(at * step + step, span.stop))
            for at in cells
        ]
        indices.append(cells)
        in_cell.append([slice(low - base, high - base) for base, low, high in edges])
        in_box.append([slice(low - span.start, high - span.start) for _, low, high in edges])
    product = itertools.product
    return zip(product(*indices), product(*in_cell), product(*in_box), strict=True)


def slabs(box: Box, most_voxels: int) -> Iterator[Box]:
    """`box` in pieces of up to `most_voxels`, which are cut along its first axes."""
    shape = shape_of(box)
    cell: list[int] = []
    for size in reversed(shape):
        cell.insert(0, max(1, min(size, most_voxels)))
        most_voxels //= cell[0]
    return (shifted(piece, start_of(box)) for piece in cell_boxes(shape, tuple(cell)))


def parse_key(key: Any, shape: Shape) -> tuple[Box, tuple[Any, ...]] | None:
    """Split a basic numpy index into its bounding box and the index to apply to that box.

    The second part holds 0 for a dropped axis and a step-only slice otherwise.
    None for any other kind of index.
    """
    items = list(key) if isinstance(key, tuple) else [key]
    for position, item in enumerate(items):
        if item is Ellipsis:
            items[position : position + 1] = [slice(None)] * (len(shape) - len(items) + 1)
            break
    if not all(isinstance(item, slice) or _is_integer(item) for item in items):
        return None
    if len(items) > len(shape):
        raise IndexError(f"{len(items)} indices for {len(shape)} axes")
    box: list[slice] = []
    rest: list[Any] = []
    for item, size in itertools.zip_longest(items, shape, fillvalue=slice(None)):
        if isinstance(item, slice):
            picked = range(*item.indices(size))  # type: ignore[arg-type]
            ends = sorted((picked[0], picked[-1])) if picked else (0, -1)
            box.append(slice(ends[0], ends[1] + 1))
            rest.append(slice(None, None, None if picked.step == 1 else picked.step))
        else:
            at = range(size)[operator.index(item)]  # type: ignore[arg-type]
            box.append(slice(at, at + 1))
            rest.append(0)
    return tuple(box), tuple(rest)


def _is_integer(item: Any) -> bool:
    return (
        hasattr(item, "__index__") and not isinstance(item, bool) and not hasattr(item, "__len__")
    )


def scattered_boxes(shape: Shape, cell: Shape, count: int) -> list[Box]:
    """Up to `count` different grid cells, the middle one first and the rest spread evenly."""
    counts = ceil_divide(shape, cell)
    steps = [math.sqrt(prime) for prime in (2, 3, 7, 11, 13, 17, 19, 23) * 2]
    indices = (
        tuple(
            int((0.5 + turn * step) % 1 * size) for step, size in zip(steps, counts, strict=False)
        )
        for turn in range(4 * count)
    )
    return [cell_box(index, cell, shape) for index in list(dict.fromkeys(indices))[:count]]
