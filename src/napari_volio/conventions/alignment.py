"""Naming an array's axes, and matching a statement's lists to them.

This is where a file's raw lists are checked, once for all conventions. Whatever they hold, the
outcome is a usable value or a warning, and never an error.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_volio.conventions.attributes import is_usable_number, is_usable_size
from napari_volio.conventions.statement import CheckedStatement, Statement
from napari_volio.errors import warn
from napari_volio.geometry.axes import (
    PHYSICAL,
    channel_axes,
    is_channel,
    physical_axes,
    standard_order,
    stored_axes,
)
from napari_volio.geometry.coordinate import Coordinate
from napari_volio.geometry.placement import Matrix
from napari_volio.geometry.units import Unit, parse_unit
from napari_volio.storage.locations import Location

# How `physical_axes` names those beyond t, z, y and x.
_EXTRA_PHYSICAL_AXIS = re.compile(r"d\d+")


def name_axes(statements: Sequence[Statement], ndim: int, location: Location) -> tuple[str, ...]:
    """Name each axis of an array.

    The first statement whose names fit the array decides. If none has any, the last axes are the
    physical ones, as many as the voxel size covers, and those before them are channels.

    Parameters
    ----------
    statements
        What the conventions say about the array, in order of precedence.
    ndim
        How many axes the array has.
    location
        The array, for the warning about names that do not fit.

    Returns
    -------
    tuple of str
        In stored order, with ^ after the name of a channel axis.

    Examples
    --------
    >>> name_axes([Statement("daisy", voxel_size=[40, 4, 4])], 4, Location("affs.zarr"))
    ('c^', 'z', 'y', 'x')
    """
    for statement in statements:
        if not statement.axes:
            continue
        unnamed_count = max(0, ndim - len(statement.axes))
        names = stored_axes(channel_axes(unnamed_count), _with_known_names(statement.axes))
        has_one_name_each = len(names) == len(set(names)) == ndim
        if has_one_name_each and not all(is_channel(name) for name in names):
            return names
        warn(
            f"The {statement.convention} axes {list(statement.axes)} do not fit {ndim} axes",
            location,
            "They are not used.",
        )
    physical_count = _count_physical_axes(statements, ndim)
    return stored_axes(channel_axes(ndim - physical_count), physical_axes(physical_count))


def _with_known_names(axes: Sequence[str]) -> list[str]:
    """Replace names that mean nothing to us, such as "row" or "dim_0"."""
    if not any(axis in PHYSICAL for axis in axes):
        # No name helps, so all but the channels are named as if they had none.
        letters = iter(physical_axes(sum(not is_channel(axis) for axis in axes)))
        return [axis if is_channel(axis) else next(letters) for axis in axes]

    # From the last axis backwards, each takes the last letter that is free, or becomes a channel.
    free_letters = [letter for letter in PHYSICAL if letter not in axes]
    names = []
    for axis in reversed(axes):
        if is_channel(axis) or axis in PHYSICAL:
            names.append(axis)
        elif free_letters:
            names.append(free_letters.pop())
        elif _EXTRA_PHYSICAL_AXIS.fullmatch(axis):
            names.append(axis)
        else:
            names.append(f"{axis}^")
    return names[::-1]


def _count_physical_axes(statements: Sequence[Statement], ndim: int) -> int:
    """Count the axes that the first plausible list covers. Without one, all are physical."""
    fewest = min(ndim, 2)  # a volume has at least a plane
    for statement in statements:
        if statement.axis_order:
            return min(len(statement.axis_order), ndim)
        for values in (statement.voxel_size, statement.corner, statement.centre):
            if isinstance(values, list | tuple) and fewest <= len(values) <= ndim:
                return len(values)
    return ndim


def placed_axes(axes: Sequence[str]) -> tuple[str, ...]:
    """Pick the axes that have a place in the world, which are all but the channels.

    Parameters
    ----------
    axes
        An array's axes, in stored order.

    Returns
    -------
    tuple of str
        In the order that an Array gives them.

    Examples
    --------
    >>> placed_axes(["x", "y", "c^", "t"])
    ('t', 'y', 'x')
    """
    ordered = [axes[index] for index in standard_order(axes)]
    return tuple(axis for axis in ordered if not is_channel(axis))


def check_statement(
    statement: Statement, axes: Sequence[str], location: Location
) -> CheckedStatement:
    """Check a statement's lists, and give each of them one value per placed axis.

    A list that does not fit the axes, or a value that cannot be used, is left out with a warning.

    Parameters
    ----------
    statement
        With its values as the file has them.
    axes
        The array's axes, from `name_axes`.
    location
        The array, for warnings.

    Returns
    -------
    CheckedStatement
        An axis that a list says nothing about has the size 1 and the position 0.

    Examples
    --------
    >>> statement = Statement("TIFF", axis_order=["y", "x"], voxel_size=[0.5, 0.25])
    >>> check_statement(statement, ["c^", "z", "y", "x"], Location("a.tif")).voxel_size
    (1, 0.5, 0.25)
    """
    checker = _Checker(statement, axes, location)
    return CheckedStatement(
        statement.convention,
        units=checker.units(),
        voxel_size=checker.sizes(statement.voxel_size, "voxel size"),
        corner=checker.position(statement.corner, "offset"),
        centre=checker.position(statement.centre, "translation"),
        factors=checker.sizes(statement.factors, "downsampling"),
        affine=checker.affine(),
        counts_from_corner=statement.counts_from_corner,
        unit_is_implied=statement.unit_is_implied,
        is_complete=statement.is_complete,
    )


@dataclass(frozen=True)
class _Checker:
    """Checks the values of one statement. Each method gives None if nothing usable is stated."""

    statement: Statement
    axes: Sequence[str]
    location: Location

    def units(self) -> tuple[Unit, ...] | None:
        stated = self.statement.units
        if isinstance(stated, str):  # one unit for all lengths
            listed_axes = self.statement.axis_order or self.axes
            stated = [None if axis == "t" else stated for axis in listed_axes]
        units = tuple(parse_unit(text) for text in self._per_placed_axis(stated, "units"))
        return units if any(units) else None

    def sizes(self, values: object, what: str) -> Coordinate | None:
        return self._numbers(values, what, is_usable_size, expected="positive", default=1)

    def position(self, values: object, what: str) -> Coordinate | None:
        return self._numbers(values, what, is_usable_number, expected="finite", default=0)

    def affine(self) -> Matrix | None:
        affine = self.statement.affine
        if affine is None:
            return None
        side = len(placed_axes(self.axes)) + 1
        if len(affine) != side or any(len(row) != side for row in affine):
            self._warn_of_misfit(affine, "affine")
            return None
        if not np.isfinite(affine).all():
            self._warn(affine, "affine", "is not all finite numbers")
            return None
        return affine

    def _numbers(
        self,
        values: object,
        what: str,
        is_usable: Callable[[object], bool],
        expected: str,
        default: int,
    ) -> Coordinate | None:
        """Keep the usable numbers of a list, with `default` in place of the others."""
        per_axis = self._per_placed_axis(values, what)
        stated = [value for value in per_axis if value is not None]
        usable = [value for value in stated if is_usable(value)]
        fault = f"is not all {expected} numbers"
        if usable and len(usable) < len(stated):
            self._warn(values, what, fault, f"Each unusable one is taken as {default}.")
        elif stated and not usable:
            self._warn(values, what, fault)
        if not usable:
            return None
        return Coordinate(value if is_usable(value) else default for value in per_axis)

    def _per_placed_axis(self, values: object, what: str) -> list[Any]:
        """Reorder a list to follow the placed axes. It is empty if the list does not fit them."""
        if values is None:
            return []
        if isinstance(values, list | tuple):
            for listed_axes in self._axes_that_a_list_may_follow():
                if len(values) == len(listed_axes):
                    by_axis = dict(zip(listed_axes, values, strict=True))
                    return [by_axis.get(axis) for axis in placed_axes(self.axes)]
        self._warn_of_misfit(values, what)
        return []

    def _axes_that_a_list_may_follow(self) -> list[Sequence[str]]:
        """Unless the convention says which, a list's length tells what it leaves out."""
        if self.statement.axis_order:
            return [self.statement.axis_order]
        spatial = [axis for axis in self._physical_axes if axis != "t"]
        return [self.axes, self._physical_axes, spatial]

    @property
    def _physical_axes(self) -> list[str]:
        """In stored order, unlike `placed_axes`."""
        return [axis for axis in self.axes if not is_channel(axis)]

    def _warn_of_misfit(self, values: object, what: str) -> None:
        self._warn(values, what, f"does not fit the axes {', '.join(self._physical_axes)}")

    def _warn(self, values: object, what: str, fault: str, advice: str = "It is not used.") -> None:
        cause = f"The {self.statement.convention} {what} {values!r:.200} {fault}"
        warn(cause, self.location, advice)
