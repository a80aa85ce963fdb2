"""Where a grid of voxels lies in the world.

There are two sets of coordinates, which docs/coordinates.md explains. A Roi's numbers are in *Roi
coordinates*, as daisy reads a file. What napari shows is in *viewer coordinates*. The two differ by
a constant shift.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from napari_volio.errors import OptionError
from napari_volio.geometry.axes import physical_axes
from napari_volio.geometry.coordinate import Coordinate, Operand
from napari_volio.geometry.rounding import same_position
from napari_volio.geometry.units import Unit, is_length, is_time, unit_ratio

Matrix = tuple[tuple[float, ...], ...]


def as_matrix(values: ArrayLike) -> Matrix:
    """Convert a matrix to nested tuples, which can be compared, hashed and stored as JSON.

    Parameters
    ----------
    values
        Numbers in rows and columns.

    Returns
    -------
    Matrix
        A tuple of floats for each row.
    """
    rows = np.asarray(values, float).tolist()
    return tuple(tuple(row) for row in rows)


@dataclass(frozen=True)
class Placement:
    """The position, spacing and units of a grid of voxels. It says nothing of the grid's extent.

    Attributes
    ----------
    axes
        The names of the physical axes. The next four attributes have one value for each.
    voxel_size
        The spacing of the grid.
    offset
        Where the Roi begins, in Roi coordinates.
    translation
        The centre of voxel 0, in viewer coordinates.
    units
        None for an axis that has no unit.
    affine
        A homogeneous matrix that acts after the voxel size and the translation, as a napari
        layer's does.
    convention
        Names the metadata that this came from. It is for users to read, and not for decisions.
    unit_is_implied
        Whether a missing unit does not mean pixels, but is left unsaid, as daisy leaves it. Such a
        volume may take the unit of those that it is shown with.

    Raises
    ------
    OptionError
        If a voxel size is not positive, or a list does not have one value for each axis.

    Examples
    --------
    >>> fine = Placement.at_corner((0, 100), (4, 4))
    >>> fine.translation
    (2, 102)
    >>> coarse = fine.coarser(2)
    >>> coarse.offset, coarse.translation
    ((0, 100), (4, 104))
    """

    axes: tuple[str, ...]
    voxel_size: Coordinate
    offset: Coordinate
    translation: Coordinate
    units: tuple[Unit, ...]
    affine: Matrix | None = None
    convention: str = field(default="none", compare=False)
    unit_is_implied: bool = field(default=False, compare=False)

    def __post_init__(self) -> None:
        if any(size is None or size <= 0 for size in self.voxel_size):
            raise OptionError(f"Voxel sizes must be positive, not {self.voxel_size}")
        for name in ("voxel_size", "offset", "translation", "units"):
            values = getattr(self, name)
            if len(values) != len(self.axes):
                axes = ", ".join(self.axes)
                raise OptionError(f"The {name} {values} does not fit the axes {axes}")

    @classmethod
    def at_corner(cls, offset: Iterable[float], voxel_size: Iterable[float]) -> Placement:
        """Place a grid as daisy does, so that Roi and viewer coordinates are the same.

        Parameters
        ----------
        offset
            The outer corner of voxel 0.
        voxel_size
            The spacing of the grid.

        Returns
        -------
        Placement
            With the default names for its axes, and no units.
        """
        corner = Coordinate(offset)
        size = Coordinate(voxel_size)
        return cls(
            axes=physical_axes(corner.dims),
            voxel_size=size,
            offset=corner,
            translation=corner + size / 2,
            units=(None,) * corner.dims,
        )

    @property
    def shift(self) -> Coordinate:
        """What takes Roi coordinates to viewer coordinates. All levels and crops share it."""
        return self.translation - self.offset - self.voxel_size / 2

    def at(self, offset: Iterable[float], voxel_size: Iterable[float] | None = None) -> Placement:
        """Place another grid in the same frame, as for a crop or a level.

        Parameters
        ----------
        offset
            Where its Roi begins.
        voxel_size
            Its spacing, by default that of this grid.

        Returns
        -------
        Placement
            With the same axes, units and `shift`.
        """
        begin = Coordinate(offset)
        size = self.voxel_size if voxel_size is None else Coordinate(voxel_size)
        centre = begin + (size / 2 + self.shift)
        return replace(self, voxel_size=size, offset=begin, translation=centre)

    def coarser(self, factors: Operand) -> Placement:
        """Place a downsampled level.

        Parameters
        ----------
        factors
            How many of this grid's voxels make one of the level's, along each axis.

        Returns
        -------
        Placement
            A grid that shares this grid's corner.
        """
        return self.at(self.offset, self.voxel_size * factors)

    def scaled(self, ratios: Sequence[float], units: Sequence[Unit]) -> Placement:
        """Measure the same grid in other units.

        Parameters
        ----------
        ratios
            For each axis, how many of the new unit make one of the old.
        units
            The new unit of each axis.

        Returns
        -------
        Placement
            With all its numbers converted, including those of the affine.
        """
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

    def in_unit(self, length: Unit, time: Unit = None) -> Placement:
        """Convert all lengths to one unit, and all times to another.

        Parameters
        ----------
        length, time
            The new units. None leaves the axes of that kind as they are.

        Returns
        -------
        Placement
            The same grid. Axes without a unit are unchanged.
        """
        new_units: list[Unit] = []
        for unit in self.units:
            if length and is_length(unit):
                new_units.append(length)
            elif time and is_time(unit):
                new_units.append(time)
            else:
                new_units.append(unit)
        ratios = [unit_ratio(old, new) for old, new in zip(self.units, new_units, strict=True)]
        return self.scaled(ratios, new_units)

    def along(self, axes: Sequence[str], values: Iterable[Any], default: Any) -> list[Any]:
        """Rearrange values that follow this placement's axes, so that they follow other axes.

        Parameters
        ----------
        axes
            The other axes.
        values
            One value for each axis of this placement.
        default
            The value for an axis that this placement lacks.

        Returns
        -------
        list
            One value for each of `axes`.
        """
        by_axis = dict(zip(self.axes, values, strict=True))
        return [by_axis.get(axis, default) for axis in axes]

    def with_axes(self, axes: Sequence[str]) -> Placement:
        """Drop, add or reorder axes.

        Parameters
        ----------
        axes
            The axes of the result. A new one has voxels of size 1, the first centred on 0.

        Returns
        -------
        Placement
            Unchanged along the axes that it keeps.
        """
        return replace(
            self,
            axes=tuple(axes),
            voxel_size=Coordinate(self.along(axes, self.voxel_size, 1)),
            offset=Coordinate(self.along(axes, self.offset, 0)),
            translation=Coordinate(self.along(axes, self.translation, 0)),
            units=tuple(self.along(axes, self.units, None)),
            affine=self._affine_along(axes),
        )

    def _affine_along(self, axes: Sequence[str]) -> Matrix | None:
        if self.affine is None:
            return None
        # This matrix takes homogeneous coordinates along our axes to those along `axes`.
        selection = np.zeros((len(axes) + 1, len(self.axes) + 1))
        selection[-1, -1] = 1
        for row, axis in enumerate(axes):
            if axis in self.axes:
                selection[row, self.axes.index(axis)] = 1
        # Only the difference from the identity is carried over, so new axes are left alone.
        change = np.array(self.affine) - np.eye(len(self.affine))
        return as_matrix(np.eye(len(selection)) + selection @ change @ selection.T)

    def index_to_world(self) -> NDArray[np.float64]:
        """Combine the voxel size, the translation and the affine.

        Returns
        -------
        ndarray
            The homogeneous matrix from voxel indices to viewer coordinates.
        """
        matrix = np.diag([*map(float, self.voxel_size), 1.0])
        matrix[:-1, -1] = self.translation
        if self.affine is not None:
            matrix = np.array(self.affine) @ matrix
        return matrix


class RoiFrame(NamedTuple):
    """What a Roi remembers of the Array that it came from: the axes, the units and the shift.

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
        """Make the frame of a Roi that has been multiplied or divided.

        Parameters
        ----------
        stretch
            The new value of `stretch`.

        Returns
        -------
        RoiFrame or None
            None unless all factors are positive: a mirrored or collapsed Roi has no frame.
        """
        if any(factor is None or factor <= 0 for factor in stretch):
            return None
        return RoiFrame(self.placement, stretch)

    def placement_at(self, offset: Iterable[float], voxel_size: Iterable[float]) -> Placement:
        """Place a grid in this frame.

        Parameters
        ----------
        offset, voxel_size
            Where the grid begins, and its spacing, in the Roi's own numbers.

        Returns
        -------
        Placement
            With the Array's units, except that a stretched axis has none.
        """
        placement = replace(self.placement, convention="none", unit_is_implied=False)
        is_stretched = [not same_position(factor, 1) for factor in self.stretch]
        if any(is_stretched):
            units = [
                None if stretched else unit
                for unit, stretched in zip(placement.units, is_stretched, strict=True)
            ]
            placement = placement.scaled(self.stretch, units)
        return placement.at(offset, voxel_size)
