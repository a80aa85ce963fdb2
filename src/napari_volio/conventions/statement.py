"""What a convention can say: where one array lies, and which volumes a group holds."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from napari_volio.arrays.multiscale import Multiscale
from napari_volio.geometry.coordinate import Coordinate
from napari_volio.geometry.placement import Matrix
from napari_volio.geometry.units import Unit


@dataclass(frozen=True)
class Statement:
    """What one convention says about one array, with its values as the file has them.

    A convention need not check the lists, whatever is in them: `alignment.check_statement` does
    that for all. None stands for what the convention leaves unsaid, also within a list.

    Attributes
    ----------
    convention
        Its name, as users see it.
    axes
        The names of the array's stored axes, slowest first, from `parse_axis`.
    axis_order
        Each list below has one value per axis in `axis_order`. If that is None, the values
        describe the last axes of the array, slowest first.
    voxel_size
        A list of numbers.
    corner
        A list: the outer corner of voxel 0, which daisy calls the offset.
    centre
        A list: the centre of voxel 0, which OME-Zarr calls the translation.
    units
        A list of units as the file spells them, or one unit for all lengths.
    factors
        A list: how much coarser this array is, where `voxel_size` is that of a finer level.
    affine
        A homogeneous matrix over the physical axes, which acts after all of the above.
    counts_from_corner
        If no position is stated, the corner of voxel 0 lies at 0, and not its centre.
    unit_is_implied
        The convention's users often leave out a unit that they do mean.
    is_complete
        A coarser level takes nothing from the finest one.
    info
        Values for the fields of `VolumeInfo`, such as `{"is_labels": True}`.

    Examples
    --------
    A lab that stores `{"pixel_nm": [40, 4, 4]}` on its arrays would state:

    >>> attrs = {"pixel_nm": [40, 4, 4]}
    >>> statement = Statement("our lab", voxel_size=attrs["pixel_nm"], units="nm")
    """

    convention: str
    axes: Sequence[str] | None = None
    axis_order: Sequence[str] | None = None
    voxel_size: object = None
    corner: object = None
    centre: object = None
    units: object = None
    factors: object = None
    affine: Matrix | None = None
    counts_from_corner: bool = False
    unit_is_implied: bool = False
    is_complete: bool = False
    info: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class CheckedStatement:
    """A `Statement` whose lists are known to be usable, with one value per physical axis.

    The axes are in an Array's order. The attributes mean what they do in `Statement`.
    """

    convention: str
    voxel_size: Coordinate | None = None
    corner: Coordinate | None = None
    centre: Coordinate | None = None
    units: tuple[Unit, ...] | None = None
    factors: Coordinate | None = None
    affine: Matrix | None = None
    counts_from_corner: bool = False
    unit_is_implied: bool = False
    is_complete: bool = False


class Contents(NamedTuple):
    """What a convention finds in a node: its volumes, and where there may be more.

    Attributes
    ----------
    volumes
        For the path of each volume in the container, a function that opens it. Nothing is opened
        until that is called, so a large container is quick to list.
    unsearched_children
        The children that are no part of those volumes, and may hold others.
    """

    volumes: Mapping[str, Callable[[], Multiscale]]
    unsearched_children: Sequence[str] = ()
