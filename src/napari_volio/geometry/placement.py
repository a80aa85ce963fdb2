"""Where a voxel grid lies in the world."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from napari_volio.errors import OptionError
from napari_volio.geometry.axes import physical_axes
from napari_volio.geometry.coordinate import Coordinate, Operand
from napari_volio.geometry.units import Unit, is_length, is_time, unit_ratio

Matrix = tuple[tuple[float, ...], ...]


def as_matrix(values: ArrayLike) -> Matrix:
    return tuple(map(tuple, np.asarray(values, float).tolist()))


@dataclass(frozen=True)
class Placement:
    """One entry a physical axis.

    `offset` is where the Roi begins and `translation` the centre of voxel 0. `affine` is a
    homogeneous matrix that acts after both, as a napari layer's does.
    """

    axes: tuple[str, ...]
    voxel_size: Coordinate
    offset: Coordinate
    translation: Coordinate
    units: tuple[Unit, ...]
    affine: Matrix | None = None
    convention: str = field(default="none", compare=False)  # for users to read, not for decisions
    unit_is_implied: bool = field(default=False, compare=False)  # as daisy's is, if it has none

    def __post_init__(self) -> None:
        if any(size is None or size <= 0 for size in self.voxel_size):
            raise OptionError(f"voxel sizes must be positive, not {self.voxel_size}")
        for name in ("voxel_size", "offset", "translation", "units"):
            values = getattr(self, name)
            if len(values) != len(self.axes):
                raise OptionError(f"{name} {values} does not fit the axes {', '.join(self.axes)}")

    @classmethod
    def at_corner(cls, offset: Iterable[float], voxel_size: Iterable[float]) -> Placement:
        """daisy's placement: `offset` is the corner of voxel 0."""
        corner, size = Coordinate(offset), Coordinate(voxel_size)
        dims = len(corner)
        return cls(physical_axes(dims), size, corner, corner + size / 2, (None,) * dims)

    @property
    def shift(self) -> Coordinate:
        """From Roi coordinates to viewer coordinates; the same for all levels and crops."""
        return self.translation - self.offset - self.voxel_size / 2

    def at(self, offset: Iterable[float], voxel_size: Iterable[float] | None = None) -> Placement:
        """Another grid in the same frame."""
        begin = Coordinate(offset)
        size = self.voxel_size if voxel_size is None else Coordinate(voxel_size)
        centre = begin + (size / 2 + self.shift)
        return replace(self, voxel_size=size, offset=begin, translation=centre)

    def coarser(self, factors: Operand) -> Placement:
        """A level that shares this grid's corner."""
        return self.at(self.offset, self.voxel_size * factors)

    def scaled(self, ratios: Sequence[float], units: Sequence[Unit]) -> Placement:
        """The same grid, measured in other units."""
        affine = self.affine
        if affine is not None:
            scale = np.diag([*ratios, 1.0])
            affine = as_matrix(scale @ affine @ np.linalg.inv(scale))
        return replace(
            self,
            voxel_size=self.voxel_size * ratios,
            offset=self.offset * ratios,
            translation=self.translation * ratios,
            units=tuple(units),
            affine=affine,
        )

    def along(self, axes: Sequence[str], values: Iterable[Any], default: Any) -> list[Any]:
        """`values`, which has one entry an axis of ours, with one entry each of `axes`."""
        by_axis = dict(zip(self.axes, values, strict=True))
        return [by_axis.get(axis, default) for axis in axes]

    def with_axes(self, axes: Sequence[str]) -> Placement:
        """Over other axes. One that is new has voxels of size 1, the first centred on 0."""
        affine = None
        if self.affine is not None:
            picks = np.zeros((len(axes) + 1, len(self.axes) + 1))
            picks[-1, -1] = 1
            for row, axis in enumerate(axes):
                if axis in self.axes:
                    picks[row, self.axes.index(axis)] = 1
            change = np.array(self.affine) - np.eye(len(self.affine))
            affine = as_matrix(np.eye(len(picks)) + picks @ change @ picks.T)
        return Placement(
            tuple(axes),
            Coordinate(self.along(axes, self.voxel_size, 1)),
            Coordinate(self.along(axes, self.offset, 0)),
            Coordinate(self.along(axes, self.translation, 0)),
            tuple(self.along(axes, self.units, None)),
            affine,
            self.convention,
            self.unit_is_implied,
        )

    def in_unit(self, length: Unit, time: Unit = None) -> Placement:
        """With lengths and times in these units. None leaves them as they are."""
        units = [
            (length if is_length(unit) else time if is_time(unit) else None) or unit
            for unit in self.units
        ]
        return self.scaled(list(map(unit_ratio, self.units, units)), units)

    def index_to_world(self) -> NDArray[np.float64]:
        """The homogeneous matrix from voxel indices to viewer coordinates."""
        matrix = np.diag([*map(float, self.voxel_size), 1.0])
        matrix[:-1, -1] = self.translation
        return matrix if self.affine is None else np.array(self.affine) @ matrix


class RoiFrame(NamedTuple):
    """The units of a Roi's numbers, and how far they are from the viewer's.

    Attributes
    ----------
    placement
        That of the Array.
    stretch
        What the Roi has been multiplied by since, as by `roi / voxel_size`.
    """

    placement: Placement
    stretch: Coordinate

    def stretched(self, stretch: Coordinate) -> RoiFrame | None:
        """With another `stretch`. A Roi that was mirrored or collapsed has no frame."""
        is_usable = all(factor is not None and factor > 0 for factor in stretch)
        return self._replace(stretch=stretch) if is_usable else None

    def placement_at(self, offset: Iterable[float], voxel_size: Iterable[float]) -> Placement:
        """A grid in this frame. An axis that was stretched no longer has its unit."""
        placement = replace(self.placement, convention="none", unit_is_implied=False)
        unstretched = [Coordinate(factor).is_close([1]) for factor in self.stretch]
        if not all(unstretched):
            pairs = zip(placement.units, unstretched, strict=True)
            placement = placement.scaled(self.stretch, [u if kept else None for u, kept in pairs])
        return placement.at(offset, voxel_size)
