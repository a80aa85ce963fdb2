"""The placement rule of docs/coordinates.md: from what conventions state to where an array lies.

`merge` makes one statement out of all that an array has. `place` turns that into the placement of
a volume's finest level, and `place_level` into that of a coarser one.
"""

from collections.abc import Sequence
from dataclasses import replace

from napari_volio.arrays.boxes import Shape
from napari_volio.conventions.statement import CheckedStatement
from napari_volio.errors import MetadataError, warn
from napari_volio.geometry.coordinate import Coordinate
from napari_volio.geometry.placement import Placement
from napari_volio.geometry.units import unit_ratio
from napari_volio.storage.locations import Location

# Along an axis of at most this many voxels, a whole factor must fit more closely to be believed.
_SHORT_AXIS = 8


def merge(
    statements: Sequence[CheckedStatement], shape: Shape
) -> tuple[CheckedStatement, list[str]]:
    """Make one statement out of several.

    The first that gives a voxel size leads. Those that agree with it add the position and the
    units, if it lacks them.

    Parameters
    ----------
    statements
        What the conventions say about one array, in order of precedence.
    shape
        The array's length along each placed axis.

    Returns
    -------
    merged : CheckedStatement
        It has the name of the convention that leads.
    disagreeing : list of str
        The conventions that were ignored, because they put the array elsewhere.

    Examples
    --------
    >>> daisy = CheckedStatement("daisy", voxel_size=Coordinate(4, 4))
    >>> cosem = CheckedStatement("COSEM", voxel_size=Coordinate(8, 8))
    >>> merged, disagreeing = merge([daisy, cosem], (100, 100))
    >>> merged.voxel_size, disagreeing
    ((4, 4), ['COSEM'])
    """
    lead = _leading_statement(statements)
    merged = lead
    disagreeing = []
    for statement in statements:
        if statement is lead:
            continue
        other = _in_units_of(merged, statement)
        if _disagree(merged, other, shape):
            disagreeing.append(other.convention)
        else:
            merged = _completed(merged, other)
    return merged, disagreeing


def _leading_statement(statements: Sequence[CheckedStatement]) -> CheckedStatement:
    """Find the first with a voxel size, or else with a position, or else with factors."""
    with_size = [item for item in statements if item.voxel_size]
    with_position = [item for item in statements if item.corner or item.centre or item.affine]
    with_factors = [item for item in statements if item.factors]
    candidates = with_size + with_position + with_factors
    return candidates[0] if candidates else CheckedStatement("none")


def _completed(lead: CheckedStatement, other: CheckedStatement) -> CheckedStatement:
    """Fill in what `lead` leaves unsaid from a statement that agrees with it."""
    units = lead.units or other.units
    if other.factors and other.factors != lead.factors:
        # Its position is that of a finer grid than the one which `lead` describes.
        return replace(lead, units=units)
    corner = lead.corner or other.corner
    centre = lead.centre or other.centre
    return replace(lead, corner=corner, centre=centre, units=units)


def _in_units_of(lead: CheckedStatement, other: CheckedStatement) -> CheckedStatement:
    """Convert the numbers of `other` to the units of `lead`, if both have units."""
    if not lead.units or not other.units:
        return other
    ratios = [unit_ratio(own, target) for own, target in zip(other.units, lead.units, strict=True)]

    def converted(values: Coordinate | None) -> Coordinate | None:
        return None if values is None else values * ratios

    return replace(
        other,
        voxel_size=converted(other.voxel_size),
        corner=converted(other.corner),
        centre=converted(other.centre),
    )


def _disagree(lead: CheckedStatement, other: CheckedStatement, shape: Shape) -> bool:
    """Tell whether two statements differ by more than a voxel, at either end of the array."""
    voxel_size = _own_voxel_size(lead, len(shape))
    gaps = []
    if other.voxel_size:
        # A small difference in size adds up towards the far end.
        gaps.append((_own_voxel_size(other, len(shape)) - voxel_size) * shape)
    lead_centre = _stated_centre(lead, voxel_size)
    other_centre = _stated_centre(other, voxel_size)
    if lead.corner and other.corner:
        gaps.append(lead.corner - other.corner)
    elif lead_centre and other_centre:
        gaps.append(lead_centre - other_centre)
    return any(max(abs(gap / voxel_size)) > 1 for gap in gaps)


def _own_voxel_size(statement: CheckedStatement, dims: int) -> Coordinate:
    """Give the size of the array's own voxels, where a statement may hold that of a finer level."""
    voxel_size = statement.voxel_size or Coordinate([1] * dims)
    return voxel_size * statement.factors if statement.factors else voxel_size


def _stated_centre(statement: CheckedStatement, voxel_size: Coordinate) -> Coordinate | None:
    if statement.centre:
        return statement.centre
    if statement.corner:
        return statement.corner + voxel_size / 2
    return None


def warn_of_disagreement(used: str, ignored: Sequence[str], location: Location) -> None:
    """Tell the user that an array's conventions put it in different places.

    Parameters
    ----------
    used
        The name of the convention that leads.
    ignored
        The names of those that disagree with it.
    location
        The array.
    """
    warn(
        f"The {' and '.join(ignored)} metadata disagrees with the {used} metadata "
        "by more than a voxel",
        location,
        f"It is placed using {used}.",
    )


def place(stated: CheckedStatement, axes: tuple[str, ...]) -> Placement:
    """Place an array by its own statement alone.

    Parameters
    ----------
    stated
        From `merge`.
    axes
        The array's placed axes.

    Returns
    -------
    Placement
        With voxels of size 1, the first centred on 0, as far as nothing else is stated.

    Examples
    --------
    A stated corner lies half a voxel from the centre. A stated centre serves as both.

    >>> size, position = Coordinate(4, 4), Coordinate(80, 80)
    >>> placement = place(CheckedStatement("daisy", size, corner=position), ("y", "x"))
    >>> placement.offset, placement.translation
    ((80, 80), (82, 82))
    >>> placement = place(CheckedStatement("OME-Zarr", size, centre=position), ("y", "x"))
    >>> placement.offset, placement.translation
    ((80, 80), (80, 80))
    """
    voxel_size = stated.voxel_size or Coordinate([1] * len(axes))
    offset, translation = _offset_and_translation(stated, voxel_size)
    placement = Placement(
        axes=axes,
        voxel_size=voxel_size,
        offset=offset,
        translation=translation,
        units=stated.units or (None,) * len(axes),
        affine=stated.affine,
        convention=stated.convention,
        unit_is_implied=stated.unit_is_implied,
    )
    return placement.coarser(stated.factors) if stated.factors else placement


def _offset_and_translation(
    stated: CheckedStatement, voxel_size: Coordinate
) -> tuple[Coordinate, Coordinate]:
    """Apply the table at the top of docs/coordinates.md."""
    zero = Coordinate([0] * len(voxel_size))
    if stated.corner and stated.centre:
        return stated.corner, stated.centre
    if stated.centre:
        return stated.centre, stated.centre
    if stated.corner:
        return stated.corner, stated.corner + voxel_size / 2
    if stated.counts_from_corner and stated.voxel_size:
        return zero, voxel_size / 2
    return zero, zero


def place_level(
    stated: CheckedStatement,
    finest_stated: CheckedStatement,
    finest: Placement,
    guessed_factors: Coordinate,
) -> Placement:
    """Place a coarser level in the frame of the finest one.

    Many writers copy the finest level's voxel size and position to all levels. A value that a
    level merely repeats therefore says nothing about that level.

    Parameters
    ----------
    stated
        The level's own statement, from `merge`.
    finest_stated
        That of the finest level.
    finest
        Where the finest level lies.
    guessed_factors
        How much coarser than the finest the level is, to judge by its shape.

    Returns
    -------
    Placement
        It shares the finest level's corner, unless the level states a position of its own.

    Raises
    ------
    MetadataError
        If the level's voxel size comes to 0.
    """
    if stated.is_complete:  # our own record, which holds exactly what was asked for
        return place(stated, finest.axes)
    stated = _in_units_of(finest_stated, stated)

    if stated.voxel_size and stated.voxel_size != finest_stated.voxel_size:
        voxel_size = stated.voxel_size
    elif stated.factors:
        voxel_size = finest.voxel_size * stated.factors / (finest_stated.factors or 1)
    else:
        voxel_size = finest.voxel_size * guessed_factors
    if 0 in voxel_size:  # Coordinate rounds a vanishingly small quotient to 0
        raise MetadataError("The voxel size of a level is too small to calculate with")

    return finest.at(_offset_of_level(stated, voxel_size, finest_stated, finest), voxel_size)


def _offset_of_level(
    stated: CheckedStatement,
    voxel_size: Coordinate,
    finest_stated: CheckedStatement,
    finest: Placement,
) -> Coordinate:
    # Of a corner and a centre, the corner counts only if the finest level has one too.
    if stated.corner and (finest_stated.corner or not stated.centre):
        return stated.corner
    if stated.centre:
        # A level that states its true voxel size is believed even if it repeats the centre.
        states_own_size = voxel_size == stated.voxel_size
        states_own_centre = stated.centre != finest_stated.centre
        if states_own_size or states_own_centre:
            return stated.centre - voxel_size / 2 - finest.shift
    return finest.offset


def guess_factors(finer: Shape, coarser: Shape) -> Coordinate:
    """Guess from their shapes how much coarser one level is than another.

    Writers round a halved length up or down, so a whole factor is preferred where one fits.

    Parameters
    ----------
    finer, coarser
        The shapes of the two levels, without channel axes.

    Returns
    -------
    Coordinate
        One factor per axis.

    Examples
    --------
    >>> guess_factors((10, 255, 300), (10, 127, 200))
    (1, 2, 1.5)
    """
    return Coordinate(map(_guess_factor, finer, coarser))


def _guess_factor(finer_length: int, coarser_length: int) -> float:
    if finer_length == coarser_length or finer_length == 0 or coarser_length == 0:
        return 1
    ratio = finer_length / coarser_length
    tolerance = 1 if coarser_length <= _SHORT_AXIS else 2  # in voxels of the coarser level
    for factor in (2, round(ratio)):
        if factor > 0 and abs(finer_length / factor - coarser_length) < tolerance:
            return factor
    return ratio
