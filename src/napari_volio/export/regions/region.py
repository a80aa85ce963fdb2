"""A region as the viewer shows it, and the voxels of a volume that lie in it.

Two kinds of coordinates meet here. In an array's indices, the centre of the first voxel is at 0, so
its outer edge is at -0.5. A region's coordinates are the viewer's, in the region's unit. A
homogeneous matrix leads from the first to the second, and may rotate, shear or flip.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_volio.arrays.array import Array
from napari_volio.arrays.boxes import Box, overlap, whole_box
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.errors import RoiError
from napari_volio.export.regions.masking import Masked
from napari_volio.geometry.rounding import TOLERANCE, count_voxels
from napari_volio.geometry.units import Unit, is_time, unit_ratio

# The unit of a region whose numbers are indices into level 0.
VOXEL = "voxel"
# The begin and end of a region along one axis.
Span = tuple[float, float]
_Matrix = NDArray[Any]

_HALF_VOXEL = 0.5
# napari keeps a shape's vertices as float32, which has this relative error.
_FLOAT32_ERROR = 2.0**-23
# However large that error is, no more of a voxel than this is put down to it.
_LARGEST_TOLERANCE = 0.25


@dataclass(frozen=True)
class Region:
    """A box in the viewer's coordinates, which can be cut out of any volume.

    Attributes
    ----------
    name
        It names the outputs.
    spans
        The begin and end for each axis, by the axis's name. Either may be infinite. An axis that
        has no span is taken whole.
    unit
        The unit of lengths, or None for each volume's own. Time is in seconds where a volume has a
        unit of time. With `VOXEL`, all numbers are indices into level 0.
    outline
        The vertices of a polygon. If there are any, voxels outside it are set to 0.
    plane
        The two axes that the vertices' coordinates belong to.

    Examples
    --------
    >>> from napari_volio import Roi
    >>> volume = Multiscale([Array(np.ones((10, 10), "uint8"), Roi((0, 0), (40, 40)), (4, 4))])
    >>> Region("strip", {"x": (2, 5)}, VOXEL).cut(volume).shape
    (10, 3)
    """

    name: str
    spans: Mapping[str, Span] = field(default_factory=dict)
    unit: Unit = None
    outline: tuple[tuple[float, float], ...] = ()
    plane: tuple[str, str] = ("y", "x")

    def cut(self, volume: Multiscale, level: int = 0) -> Array:
        """Take every voxel of a volume that this region touches.

        Parameters
        ----------
        volume
            If it is rotated, sheared or flipped, it is cut on its own grid.
        level
            The level to cut from.

        Returns
        -------
        Array
            A lazy view, which reads as 0 outside the outline.

        Raises
        ------
        RoiError
            If the region misses the volume, or is drawn over axes that the volume lacks.
        """
        array = volume.level(level)
        finest = volume[0]
        box = self._touched_box(array, finest)
        if box is None:
            raise RoiError(f"The region {self.name!r} is outside the volume", array.label)
        cropped = array.crop(box)
        if not self.outline:
            return cropped

        axes = array.placement.axes
        if not set(self.plane) <= set(axes):
            raise RoiError(
                f"The region {self.name!r} is drawn over {self.plane}, which the volume lacks",
                array.label,
            )
        plane_rows = [axes.index(axis) for axis in self.plane]
        to_plane = _indices_to_region(cropped, finest, self.unit)[plane_rows]
        return cropped.replace(Masked(cropped.source, np.array(self.outline), to_plane))

    def _touched_box(self, array: Array, finest: Array) -> Box | None:
        """Find the voxels of `array` that the spans touch, with all their channels."""
        to_region = _indices_to_region(array, finest, self.unit)
        spans = self._spans_within(_outer_edges(array, to_region))
        if spans is None:
            return None
        all_channels = whole_box(array.shape[: array.n_channel_dims])
        touched = _voxels_touched(spans, np.linalg.inv(to_region))
        return overlap((*all_channels, *touched), whole_box(array.shape))

    def _spans_within(self, edges: Mapping[str, Span]) -> list[Span] | None:
        """Clip the spans to a volume's edges, which makes them finite. None if nothing is left."""
        spans = []
        for axis, (low_edge, high_edge) in edges.items():
            begin, end = self.spans.get(axis, (low_edge, high_edge))
            begin = max(begin, low_edge)
            end = min(end, high_edge)
            if begin > end:
                return None
            spans.append((begin, end))
        return spans


def extent_of(array: Array, unit: Unit) -> dict[str, Span]:
    """Measure the outer edges of an array as a region would.

    Parameters
    ----------
    array
        If it is rotated or sheared, its bounding box is measured.
    unit
        As for `Region`.

    Returns
    -------
    dict
        The span of each physical axis, by its name.
    """
    return _outer_edges(array, _indices_to_region(array, array, unit))


def _indices_to_region(array: Array, finest: Array, unit: Unit) -> _Matrix:
    """Make the matrix from the indices of `array` to the coordinates of a region in `unit`."""
    to_world = array.placement.index_to_world()
    if unit == VOXEL:
        to_finest = np.linalg.solve(finest.placement.index_to_world(), to_world)
        # A region counts voxels from the edge of the first one, and not from its centre.
        to_finest[:-1, -1] += _HALF_VOXEL
        return np.asarray(to_finest)
    ratios = []
    for axis_unit in array.units:
        region_unit = "second" if is_time(axis_unit) else unit
        ratios.append(unit_ratio(axis_unit, region_unit))
    return np.asarray(np.diag([*ratios, 1.0]) @ to_world)


def _outer_edges(array: Array, to_region: _Matrix) -> dict[str, Span]:
    sizes = array.shape[array.n_channel_dims :]
    edges_in_indices = [(-_HALF_VOXEL, size - _HALF_VOXEL) for size in sizes]
    edges = _transform_spans(edges_in_indices, to_region)
    return dict(zip(array.placement.axes, edges, strict=True))


def _voxels_touched(spans: Sequence[Span], to_indices: _Matrix) -> Box:
    """Round a region's spans outward to whole voxels.

    An edge that reaches into the next voxel by no more than a vertex's rounding error does not
    touch it. That error grows with the distance from 0.
    """
    largest_coordinates = np.abs(spans).max(axis=1)
    errors_in_voxels = np.abs(to_indices[:-1, :-1]) @ largest_coordinates * _FLOAT32_ERROR
    index_spans = _transform_spans(spans, to_indices)
    box = []
    for (begin, end), error in zip(index_spans, errors_in_voxels, strict=True):
        tolerance = min(max(error, TOLERANCE), _LARGEST_TOLERANCE)
        start = count_voxels(begin + _HALF_VOXEL, 1, "floor", tolerance)
        stop = count_voxels(end + _HALF_VOXEL, 1, "ceil", tolerance)
        box.append(slice(start, stop))
    return tuple(box)


def _transform_spans(spans: Sequence[Span], matrix: _Matrix) -> list[Span]:
    """Transform all corners of a box, and give the spans of the box around them."""
    corners = np.array([(*corner, 1) for corner in itertools.product(*spans)])
    transformed = corners @ matrix[:-1].T
    begins = transformed.min(axis=0).tolist()
    ends = transformed.max(axis=0).tolist()
    return list(zip(begins, ends, strict=True))
