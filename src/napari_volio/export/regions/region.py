"""A region as the viewer shows it, and the voxels of a volume that lie in it."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_volio.arrays.array import Array
from napari_volio.arrays.boxes import Box, overlap, shape_of, whole_box
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.sources.base import Overlay, Source, Voxels
from napari_volio.arrays.threads import Task
from napari_volio.errors import RoiError
from napari_volio.geometry.rounding import TOLERANCE, count_voxels
from napari_volio.geometry.units import Unit, is_time, unit_ratio

VOXEL = "voxel"
Span = tuple[float, float]
# napari keeps a shape's vertices as float32.
_FLOAT32_ERROR = 2.0**-23
_LARGEST_TOLERANCE = 0.25


@dataclass(frozen=True)
class Region:
    """Spans in viewer coordinates by axis name; an axis without one is taken whole.

    Lengths are in `unit`, and time in seconds where a volume has a unit of time. With the unit
    "voxel", spans are indices into level 0. `outline` is a polygon over the axes in `plane`.
    """

    name: str
    spans: Mapping[str, Span] = field(default_factory=dict)
    unit: Unit = None
    outline: tuple[tuple[float, float], ...] = ()
    plane: tuple[str, str] = ("y", "x")

    def cut(self, volume: Multiscale, level: int = 0) -> Array:
        """Every voxel of that level which the region touches; 0 outside the outline."""
        array = volume.level(level)
        to_region = self._from_indices(array, volume[0])
        box = self._box(array, to_region)
        if box is None:
            raise RoiError(f"{self.name} is outside {array.label}")
        cropped = array.crop(box)
        if not self.outline:
            return cropped
        if not set(self.plane) <= set(array.placement.axes):
            raise RoiError(f"{self.name} is drawn over {self.plane}, which {array.label} lacks")
        rows = [array.placement.axes.index(axis) for axis in self.plane]
        matrix = self._from_indices(cropped, volume[0])[rows]
        return cropped.replace(Masked(cropped.source, np.array(self.outline), matrix))

    def _from_indices(self, array: Array, finest: Array) -> NDArray[Any]:
        """The homogeneous matrix from `array`'s voxel centres to this region's coordinates."""
        matrix: NDArray[Any] = array.placement.index_to_world()
        if self.unit == VOXEL:
            matrix = np.linalg.solve(finest.placement.index_to_world(), matrix)
            matrix[:-1, -1] += 0.5
            return matrix
        ratios = [
            unit_ratio(unit, "second" if is_time(unit) else self.unit) for unit in array.units
        ]
        return np.asarray(np.diag([*ratios, 1.0]) @ matrix)

    def _box(self, array: Array, to_region: NDArray[Any]) -> Box | None:
        extent = array.shape[array.n_channel_dims :]
        low, high = _bounds(to_region, [(-0.5, size - 0.5) for size in extent])
        spans = [
            self.spans.get(axis, default)
            for axis, default in zip(array.placement.axes, zip(low, high, strict=True), strict=True)
        ]
        # A span may be open at one end.
        spans = [(max(a, lo), min(b, hi)) for (a, b), lo, hi in zip(spans, low, high, strict=True)]
        if any(begin > end for begin, end in spans):
            return None
        to_indices = np.linalg.inv(to_region)
        errors = np.abs(to_indices[:-1, :-1]) @ np.abs(spans).max(axis=1) * _FLOAT32_ERROR
        box = list(whole_box(array.shape[: array.n_channel_dims]))
        for begin, end, error in zip(*_bounds(to_indices, spans), errors, strict=True):
            tolerance = min(max(error, TOLERANCE), _LARGEST_TOLERANCE)
            start = count_voxels(begin + 0.5, 1, "floor", tolerance)
            box.append(slice(start, count_voxels(end + 0.5, 1, "ceil", tolerance)))
        return overlap(tuple(box), whole_box(array.shape))


def _bounds(matrix: NDArray[Any], spans: list[Span]) -> tuple[list[float], list[float]]:
    corners = np.array([(*corner, 1) for corner in itertools.product(*spans)]) @ matrix[:-1].T
    return corners.min(axis=0).tolist(), corners.max(axis=0).tolist()


def extent_of(array: Array, unit: Unit) -> dict[str, Span]:
    """The outer edges of `array`, as a Region's spans in `unit`."""
    matrix = Region("", unit=unit)._from_indices(array, array)
    low, high = _bounds(
        matrix, [(-0.5, size - 0.5) for size in array.shape[array.n_channel_dims :]]
    )
    return dict(zip(array.placement.axes, zip(low, high, strict=True), strict=True))


_POINTS_AT_ONCE = 2**20


class Masked(Overlay):
    """Keeps the voxels whose centres are in `outline`. `matrix` maps indices into its plane."""

    why_read_only = "a masked region cannot be written"

    def __init__(self, base: Source, outline: NDArray[np.float64], matrix: NDArray[np.float64]):
        super().__init__(base)
        self.outline = outline
        self.matrix = np.pad(matrix, [(0, 0), (base.ndim + 1 - matrix.shape[1], 0)])

    def read_tasks(self, box: Box, out: Voxels, cached: bool) -> list[Task]:
        def fill() -> None:
            np.copyto(out, self.base.read(box, cached=cached), where=self._inside(box))

        out[...] = 0
        return [fill]

    def _inside(self, box: Box) -> NDArray[np.bool_]:
        """Of length 1 along the axes that the outline does not depend on."""
        from skimage.measure import points_in_poly  # slow to import

        matters = self.matrix[:, :-1].any(axis=0)
        shape = np.where(matters, shape_of(box), 1)
        origin = self.matrix @ [*(span.start for span in box), 1]
        inside = np.empty(shape.prod(), bool)
        for start in range(0, inside.size, _POINTS_AT_ONCE):
            flat = np.arange(start, min(start + _POINTS_AT_ONCE, inside.size))
            points = (self.matrix[:, :-1] @ np.unravel_index(flat, shape)).T + origin
            inside[flat] = points_in_poly(points, self.outline)
        return inside.reshape(shape)
