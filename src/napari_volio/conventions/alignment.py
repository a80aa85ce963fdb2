"""Naming an array's axes, and matching a statement's lists to them."""

import math
import re
from collections.abc import Sequence
from typing import Any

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
from napari_volio.geometry.units import parse_unit
from napari_volio.storage.locations import Location

_LARGEST = 1e30


def name_axes(statements: Sequence[Statement], ndim: int, location: Location) -> tuple[str, ...]:
    """In stored order. Leading axes that no list covers are channels."""
    for statement in statements:
        axes = statement.axes
        if not axes:
            continue
        named = (*stored_axes(channel_axes(max(0, ndim - len(axes))), ()), *_with_letters(axes))
        if len(named) == len(set(named)) == ndim and not all(map(is_channel, named)):
            return named
        warn(f"{location}: the {statement.convention} axes {list(axes)} do not fit {ndim} axes")
    count = next(filter(None, (_covered(statement, ndim) for statement in statements)), ndim)
    return stored_axes(channel_axes(ndim - count), physical_axes(count))


def _covered(statement: Statement, ndim: int) -> int | None:
    if statement.axis_order:
        return min(len(statement.axis_order), ndim)
    lists = (statement.voxel_size, statement.corner, statement.centre)
    counts = [len(values) for values in lists if isinstance(values, list | tuple)]
    return next((count for count in counts if min(ndim, 2) <= count <= ndim), None)


def _with_letters(axes: Sequence[str]) -> list[str]:
    """Unknown names take the letters that are left, from x backwards, or become channels."""
    physical = [axis for axis in axes if not is_channel(axis)]
    if not set(physical) & set(PHYSICAL):
        letters = iter(physical_axes(len(physical)))
        return [axis if is_channel(axis) else next(letters) for axis in axes]
    free = [axis for axis in PHYSICAL if axis not in axes]
    names = []
    for axis in reversed(axes):
        known = is_channel(axis) or axis in PHYSICAL or (not free and re.fullmatch(r"d\d+", axis))
        names.append(axis if known else free.pop() if free else f"{axis}^")
    return names[::-1]


def placed_axes(axes: Sequence[str]) -> tuple[str, ...]:
    """The physical ones among stored `axes`, as an Array orders them."""
    return tuple(axes[at] for at in standard_order(axes) if not is_channel(axes[at]))


def aligned(statement: Statement, axes: Sequence[str], location: Location) -> CheckedStatement:
    """`statement` with checked lists of one entry a placed axis. Bad ones are reported."""

    def pick(values: Any, what: str) -> list[Any] | None:
        if values is None:
            return None
        physical = [axis for axis in axes if not is_channel(axis)]
        spatial = [axis for axis in physical if axis != "t"]
        for names in [statement.axis_order] if statement.axis_order else (axes, physical, spatial):
            if isinstance(values, list | tuple) and len(values) == len(names):
                by_name = dict(zip(names, values, strict=True))
                return [by_name.get(axis) for axis in placed_axes(axes)]
        return complain(values, what, f"does not fit the axes {', '.join(physical)}")

    def complain(values: Any, what: str, fault: str) -> list[Any] | None:
        warn(f"{location}: the {statement.convention} {what} {values!r:.200} {fault}; not using it")
        return None

    def numbers(values: Any, what: str, default: int) -> Coordinate | None:
        picked = pick(values, what)
        if picked is None or all(value is None for value in picked):
            return None
        usable = [value is None or _is_usable(value, positive=bool(default)) for value in picked]
        if not all(usable):
            complain(values, what, f"is not all {'positive' if default else 'finite'} numbers")
        kept = [value if good else None for value, good in zip(picked, usable, strict=True)]
        if all(value is None for value in kept):
            return None
        return Coordinate(default if value is None else value for value in kept)

    units = statement.units
    if isinstance(units, str):
        units = [None if axis == "t" else units for axis in statement.axis_order or axes]
    units = tuple(map(parse_unit, pick(units, "units") or ()))
    return CheckedStatement(
        statement.convention,
        affine=statement.affine,
        counts_from_corner=statement.counts_from_corner,
        unit_is_implied=statement.unit_is_implied,
        is_complete=statement.is_complete,
        voxel_size=numbers(statement.voxel_size, "voxel size", 1),
        corner=numbers(statement.corner, "offset", 0),
        centre=numbers(statement.centre, "translation", 0),
        factors=numbers(statement.factors, "downsampling", 1),
        units=units if any(units) else None,
    )


def _is_usable(value: Any, positive: bool) -> bool:
    if isinstance(value, bool) or not isinstance(value, int | float) or abs(value) > _LARGEST:
        return False
    return math.isfinite(value) and (not positive or value > 1 / _LARGEST)
