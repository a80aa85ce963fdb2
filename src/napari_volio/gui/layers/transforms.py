"""Translating between our `Placement` and a napari layer's scale, translate, affine and units."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from napari.utils.transforms import CompositeAffine
from numpy.typing import NDArray

from napari_volio.geometry.coordinate import Coordinate
from napari_volio.geometry.placement import Placement, as_matrix
from napari_volio.geometry.units import Unit, parse_unit, unit_ratio

# An entry off a matrix's diagonal counts as zero below this share of the largest one on it.
_ROUNDING_ERROR = 1e-12


def from_napari_units(units: Iterable[Any]) -> tuple[Unit, ...]:
    """Translate the units of a layer or a viewer into ours.

    Parameters
    ----------
    units
        pint's units, or their names.

    Returns
    -------
    tuple
        Our names, with None for pixels.
    """
    return tuple(parse_unit(str(unit)) for unit in units)


def to_napari_units(units: Iterable[Unit]) -> tuple[str, ...]:
    """Translate our units into names that a layer takes.

    Parameters
    ----------
    units
        Our names, with None for no unit.

    Returns
    -------
    tuple of str
        With "pixel" for no unit.
    """
    return tuple(unit or "pixel" for unit in units)


def unit_factors(layer: Any, world_units: Sequence[Unit]) -> NDArray[np.float64]:
    """Work out what turns a layer's own units into its viewer's.

    Parameters
    ----------
    layer
        Any napari layer.
    world_units
        Our name for the unit of each of the viewer's dimensions. The layer has the last of these.

    Returns
    -------
    ndarray
        For each of the layer's dimensions, the size of its unit in the viewer's.
    """
    pairs = zip(from_napari_units(layer.units), world_units[-layer.ndim :], strict=True)
    return np.array([unit_ratio(own, shared) for own, shared in pairs], float)


def transform_options(placement: Placement, axes: Sequence[str]) -> dict[str, Any]:
    """Work out the keywords that put a new layer at a placement.

    Parameters
    ----------
    placement
        Where the voxels lie.
    axes
        The name of each of the layer's dimensions, which may include channels.

    Returns
    -------
    dict
        Keywords for `viewer.add_image` and the like.
    """
    placement = placement.with_axes(axes)
    options: dict[str, Any] = {
        "scale": tuple(map(float, placement.voxel_size)),
        "translate": tuple(map(float, placement.translation)),
        "units": to_napari_units(placement.units),
        "axis_labels": tuple(axis.rstrip("^") for axis in axes),
    }
    if placement.affine:
        options["affine"] = np.array(placement.affine)
    return options


def transform_options_like(layer: Any) -> dict[str, Any]:
    """Work out the keywords that put a new layer on the grid of another.

    Parameters
    ----------
    layer
        Any napari layer.

    Returns
    -------
    dict
        Its scale, translate, units and axis labels. Each has one value per dimension.
    """
    return {key: getattr(layer, key) for key in ("scale", "translate", "units", "axis_labels")}


def placement_of_layer(state: Mapping[str, Any], axes: Sequence[str]) -> Placement:
    """Work out where a layer's voxels lie, from all of its transforms.

    Parameters
    ----------
    state
        The layer's settings, as in a layer data tuple.
    axes
        The name of each of the layer's dimensions.

    Returns
    -------
    Placement
        Its Roi begins at the corner of voxel 0. It has an affine only if the layer is rotated,
        sheared or flipped.
    """
    ndim = len(axes)
    scale = np.asarray(state.get("scale", [1] * ndim), float)
    translate = np.asarray(state.get("translate", [0] * ndim), float)
    composite = CompositeAffine(
        scale, translate, rotate=state.get("rotate"), shear=state.get("shear")
    )
    index_to_world = composite.affine_matrix
    if state.get("affine") is not None:
        index_to_world = np.asarray(state["affine"], float) @ index_to_world

    if _only_scales_and_moves(index_to_world):
        voxel_size = np.diag(index_to_world)[:-1]
        first_centre = index_to_world[:-1, -1]
        affine = None
    else:
        # The layer keeps its own grid, and the affine is whatever that grid does not account for.
        voxel_size = np.abs(scale)
        first_centre = translate
        grid = Placement.at_corner(first_centre - voxel_size / 2, voxel_size)
        affine = as_matrix(index_to_world @ np.linalg.inv(grid.index_to_world()))
    return Placement(
        axes=tuple(axes),
        voxel_size=Coordinate(voxel_size),
        offset=Coordinate(first_centre - voxel_size / 2),
        translation=Coordinate(first_centre),
        units=from_napari_units(state.get("units") or [None] * ndim),
        affine=affine,
        convention="layer",
    )


def _only_scales_and_moves(homogeneous_matrix: NDArray[np.float64]) -> bool:
    linear = homogeneous_matrix[:-1, :-1]
    scale = np.diag(linear)
    if not (scale > 0).all():
        return False
    return np.allclose(linear, np.diag(scale), rtol=0, atol=_ROUNDING_ERROR * scale.max())
