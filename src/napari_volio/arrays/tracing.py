"""Finding where a view lies in another view of the same data, whatever their placements."""

from napari_volio.arrays.boxes import Box, Shape, overlap, whole
from napari_volio.arrays.source import Overlay, Source
from napari_volio.arrays.views import Rearranged, View, Window


def traced(source: Source) -> tuple[Shape, list[int], list[int | None]]:
    """The shape of what lies under all views, `source`'s start in it, and its axes there."""
    if not isinstance(source, View | Overlay):
        return source.shape, [0] * source.ndim, list(range(source.ndim))
    shape, start, axes = traced(source.base)
    moves: dict[int, int] = {}
    if isinstance(source, Window):
        moves = dict(enumerate(source.start))
    elif isinstance(source, Rearranged):
        moves = source.fixed
    for axis, by in moves.items():
        if (under := axes[axis]) is not None:
            start[under] += by
    if isinstance(source, Rearranged):
        axes = [None if axis is None else axes[axis] for axis in source.order]
    return shape, start, axes


def box_within(part: Source, stored: Source) -> Box | None:
    """None if their data differs in shape, or their axes are in another order."""
    shape, start, axes = traced(part)
    stored_shape, stored_start, stored_axes = traced(stored)
    own = [axis for axis in axes if axis is not None]
    if shape != stored_shape or own != [axis for axis in stored_axes if axis in own]:
        return None
    lengths = dict(zip(axes, part.shape, strict=True))
    begins = [0 if axis is None else start[axis] - stored_start[axis] for axis in stored_axes]
    box = tuple(
        slice(begin, begin + (1 if axis is None else lengths.get(axis, 1)))
        for begin, axis in zip(begins, stored_axes, strict=True)
    )
    return box if overlap(box, whole(stored.shape)) == box else None
