"""Checking the type, the shapes and the fill value that a file states for an array."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from napari_volio import limits
from napari_volio.arrays.boxes import Shape
from napari_volio.arrays.sources.base import Voxels
from napari_volio.errors import LimitError, MetadataError, NotAVolumeError, decoding
from napari_volio.storage.locations import Location

_REAL_KINDS = "biuf"  # numpy's codes for booleans, signed and unsigned integers, and floats


def voxel_dtype(dtype: DTypeLike, location: Location | None) -> np.dtype[Any]:
    """Check the type that a file states for its voxels.

    Parameters
    ----------
    dtype
        As the file has it, such as ">u2" or "float32".
    location
        Names the dataset in errors.

    Returns
    -------
    numpy.dtype
        The type in native byte order.

    Raises
    ------
    MetadataError
        If it is no type at all.
    NotAVolumeError
        If it is not one of booleans, integers or floats.
    """
    if dtype is None:  # numpy would take that for float64
        raise MetadataError("The data type is missing", location)
    with decoding("The data type is unknown", location, raises=MetadataError):
        parsed = np.dtype(dtype)
    if parsed.kind not in _REAL_KINDS:
        raise NotAVolumeError(f"The dataset holds {parsed}, not real numbers", location)
    return parsed.newbyteorder("=")


def checked_shape(
    values: Iterable[Any], what: str, location: Location | None, minimum: int = 0
) -> Shape:
    """Check a shape that a file states.

    Parameters
    ----------
    values
        As the file has them.
    what
        Names the shape in errors, such as "the chunk shape".
    location
        Names the dataset in errors.
    minimum
        The least length that an axis may have.

    Returns
    -------
    Shape
        Of Python's integers.

    Raises
    ------
    MetadataError
        If it is not a list of whole numbers from `minimum` up.
    LimitError
        If it has too many axes, or too long a one.
    """
    subject = what[:1].upper() + what[1:]
    if isinstance(values, str | bytes | Mapping) or not np.iterable(values):
        raise MetadataError(f"{subject} is {values!r:.80}, not a list of whole sizes", location)
    sizes = list(values)
    for size in sizes:
        is_whole = isinstance(size, int | np.integer) and not isinstance(size, bool)
        if not is_whole or size < minimum:
            raise MetadataError(f"{subject} {sizes!r:.80} is not a list of whole sizes", location)
    if len(sizes) > limits.AXES:
        raise LimitError(f"{subject} has {len(sizes)} axes; the limit is {limits.AXES}", location)
    if any(size > limits.AXIS_LENGTH for size in sizes):
        raise LimitError(f"{subject} has an axis over the limit of 2^40 voxels", location)
    return tuple(map(int, sizes))


def checked_fill_value(value: Any, dtype: np.dtype[Any], location: Location | None) -> Voxels:
    """Convert a fill value to an array without axes. A float may be rounded, and nothing else.

    Parameters
    ----------
    value, dtype
        As the file has it, and the type of the voxels.
    location
        Names the dataset in errors.

    Returns
    -------
    ndarray

    Raises
    ------
    MetadataError
        If it is no number, or does not fit the type.
    """
    if isinstance(value, np.ndarray | np.generic):
        is_number = value.ndim == 0 and value.dtype.kind in _REAL_KINDS
    elif isinstance(value, bool):
        is_number = dtype.kind == "b"
    else:
        is_number = isinstance(value, int | float)
    if not is_number:
        raise MetadataError(f"The fill value is {value!r:.80}, not a number", location)

    misfit = f"The fill value does not fit the type {dtype}"
    with decoding(misfit, location, raises=MetadataError), np.errstate(over="raise"):
        fill_value = np.array(value, dtype)
    if dtype.kind != "f" and fill_value.item() != np.asarray(value).item():
        raise MetadataError(misfit, location)
    return fill_value
