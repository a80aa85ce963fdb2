"""The placement rule: from what an array's conventions state to where it lies."""

from collections.abc import Sequence
from dataclasses import replace

from napari_volio.arrays.boxes import Shape
from napari_volio.conventions.statement import CheckedStatement
from napari_volio.errors import warn
from napari_volio.geometry.coordinate import Coordinate
from napari_volio.geometry.placement import Placement
from napari_volio.geometry.units import unit_ratio
from napari_volio.storage.locations import Location

Disagreements = list[str]


def merge(
    statements: Sequence[CheckedStatement], shape: Shape
) -> tuple[CheckedStatement, Disagreements]:
    """One statement from aligned ones. The first to give a voxel size leads; others add to it."""
    sized = [item for item in statements if item.voxel_size]
    positioned = [item for item in statements if item.corner or item.centre]
    scaled = [item for item in statements if item.factors]
    merged = next(iter(sized + positioned + scaled), CheckedStatement("none"))
    ignored = []
    for other in statements:
        if other is merged:
            continue
        other = _in_units_of(merged, other)
        if _disagree(merged, other, shape):
            ignored.append(other.convention)
        elif not other.factors or other.factors == merged.factors:
            merged = replace(
                merged,
                corner=merged.corner or other.corner,
                centre=merged.centre or other.centre,
                units=merged.units or other.units,
            )
        else:
            merged = replace(merged, units=merged.units or other.units)
    return merged, ignored


def _in_units_of(lead: CheckedStatement, other: CheckedStatement) -> CheckedStatement:
    if not (lead.units and other.units):
        return other
    ratios = list(map(unit_ratio, other.units, lead.units))
    lists = {name: getattr(other, name) for name in ("voxel_size", "corner", "centre")}
    return replace(other, **{name: values and values * ratios for name, values in lists.items()})


def _disagree(lead: CheckedStatement, other: CheckedStatement, shape: Shape) -> bool:
    """By more than a voxel, at either end of the array."""
    size = _size(lead, len(shape))
    gaps = []
    if other.voxel_size:
        gaps.append((_size(other, len(shape)) - size) * shape)
    lead_centre, other_centre = (
        item.centre or (item.corner and item.corner + size / 2) for item in (lead, other)
    )
    if lead.corner and other.corner:
        gaps.append(lead.corner - other.corner)
    elif lead_centre and other_centre:
        gaps.append(lead_centre - other_centre)
    return any(max(abs(gap / size)) > 1 for gap in gaps)


def _size(statement: CheckedStatement, dims: int) -> Coordinate:
    return Coordinate(statement.voxel_size or [1] * dims) * (statement.factors or 1)


def report(merged: CheckedStatement, ignored: Disagreements, location: Location) -> None:
    if ignored:
        warn(
            f"{location}: its {' and '.join(ignored)} metadata disagrees with its "
            f"{merged.convention} metadata by more than a voxel; using {merged.convention}"
        )


def place(stated: CheckedStatement, axes: tuple[str, ...]) -> Placement:
    zero = Coordinate([0] * len(axes))
    size = stated.voxel_size or zero + 1
    corner, centre = stated.corner, stated.centre
    if centre is None and (corner or (stated.counts_from_corner and stated.voxel_size)):
        corner = corner or zero
        centre = corner + size / 2
    centre = centre or zero
    units = stated.units or (None,) * len(axes)
    base = Placement(
        axes,
        size,
        corner or centre,
        centre,
        units,
        stated.affine,
        stated.convention,
        stated.unit_is_implied,
    )
    return base.coarser(stated.factors) if stated.factors else base


def place_level(
    stated: CheckedStatement,
    first_stated: CheckedStatement,
    first: Placement,
    guessed_factors: Coordinate,
) -> Placement:
    """A coarser level. What it merely repeats of the first level says nothing of its own."""
    if stated.is_complete:  # it was asked for exactly so
        return place(stated, first.axes)
    stated = _in_units_of(first_stated, stated)
    if stated.voxel_size and stated.voxel_size != first_stated.voxel_size:
        size = stated.voxel_size
    elif stated.factors:
        size = first.voxel_size * stated.factors / (first_stated.factors or 1)
    else:
        size = first.voxel_size * guessed_factors
    if stated.corner and (first_stated.corner or not stated.centre):
        return first.at(stated.corner, size)
    if stated.centre and (size == stated.voxel_size or stated.centre != first_stated.centre):
        return first.at(stated.centre - size / 2 - first.shift, size)
    return first.at(first.offset, size)


def guess_factors(finer: Shape, coarser: Shape) -> Coordinate:
    """Writers round a halved size up or down, so a whole factor is preferred where one fits."""

    def factor(before: int, after: int) -> float:
        if before == after or not (before and after):
            return 1
        whole = (step for step in (2, round(before / after)) if step)
        fitting = (step for step in whole if abs(before / step - after) < 1 + (after > 8))
        return next(fitting, before / after)

    return Coordinate(map(factor, finer, coarser))
