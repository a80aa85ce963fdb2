"""Numbers and regions that a user types, such as `400:800, 0:1024, :512`."""

import math

from napari_volio.arrays.array import Array
from napari_volio.errors import OptionError, RoiError
from napari_volio.geometry.coordinate import Coordinate
from napari_volio.geometry.roi import Roi


def parse_ranges(text: str, array: Array, in_voxels: bool) -> Roi:
    """Read a region that is typed as one `begin:end` for each physical axis.

    Parameters
    ----------
    text
        The ranges, with commas between them. A number that is left out means the array's edge.
    array
        The array that the region is meant for.
    in_voxels
        Whether the numbers are indices into `array`. If not, they are measured like its Roi.

    Returns
    -------
    Roi
        In world units. It is neither snapped to the grid nor clipped.

    Raises
    ------
    RoiError
        If the text has another form, or the region is empty.

    Examples
    --------
    >>> import numpy as np
    >>> array = Array(np.zeros((10, 10)), Roi((0, 100), (40, 40)), (4, 4))
    >>> parse_ranges("2:5, :", array, in_voxels=True) == Roi((8, 100), (12, 40))
    True
    """
    axes = array.placement.axes
    whole = Roi([0] * len(axes), array.shape[array.n_channel_dims :]) if in_voxels else array.roi

    ranges = [part.split(":") for part in text.split(",")]
    if len(ranges) != len(axes) or any(len(ends) != 2 for ends in ranges):
        raise _not_a_region(text, array)
    begins = []
    ends = []
    for (begin, end), low_edge, high_edge in zip(ranges, whole.begin, whole.end, strict=True):
        try:
            begins.append(float(begin) if begin.strip() else float(low_edge))
            ends.append(float(end) if end.strip() else float(high_edge))
        except ValueError:
            raise _not_a_region(text, array) from None

    offset = Coordinate(begins)
    roi = Roi(offset, Coordinate(ends) - offset)
    if roi.empty:
        raise RoiError(
            f"The region {text!r} is empty", advice="Each range is begin:end, not offset:size."
        )
    if not roi.intersects(whole):
        edges = ",".join(
            f"{begin}:{end}" for begin, end in zip(whole.begin, whole.end, strict=True)
        )
        raise RoiError(
            f"The region {text!r} is outside the volume", array.label, f"It covers {edges}."
        )
    if in_voxels:
        return roi * array.voxel_size + array.offset
    return roi


def _not_a_region(text: str, array: Array) -> RoiError:
    example = ",".join(f"{axis}0:{axis}1" for axis in array.placement.axes)
    return RoiError(
        f"The text {text!r} is not a region of the volume", array.label, f"Write {example}."
    )


def parse_numbers(text: str | None, what: str) -> tuple[float, ...] | None:
    """Read numbers that have commas or spaces between them.

    Parameters
    ----------
    text
        What the user typed, if anything.
    what
        Names the field or option in the error, such as "the padding" or "--chunks".

    Returns
    -------
    tuple or None
        The numbers, with whole ones as ints. None if there are none.

    Raises
    ------
    OptionError
        If any word is not a finite number.

    Examples
    --------
    >>> parse_numbers("40, 4.5 4", "the voxel size")
    (40, 4.5, 4)
    """
    words = (text or "").replace(",", " ").split()
    if not words:
        return None
    cause = f"The value of {what} must be numbers such as 40, 4, 4, not {text!r}"
    try:
        numbers = [float(word) for word in words]
    except ValueError:
        raise OptionError(cause) from None
    if not all(math.isfinite(number) for number in numbers):
        raise OptionError(cause)
    return tuple(Coordinate(numbers))
