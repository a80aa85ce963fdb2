"""Numbers and regions that a user types, such as `400:800, 0:1024, :512`."""

from napari_volio.arrays.array import Array
from napari_volio.errors import OptionError, RoiError
from napari_volio.geometry.coordinate import Coordinate
from napari_volio.geometry.roi import Roi


def parse_ranges(text: str, array: Array, in_voxels: bool) -> Roi:
    """One begin:end an axis, in Roi coordinates or `array`'s voxels. An empty end is the edge."""
    axes = array.placement.axes
    own = Roi([0] * len(axes), array.shape[array.n_channel_dims :]) if in_voxels else array.roi
    try:
        pairs = [part.split(":") for part in text.split(",")]
        columns = zip(pairs, own.begin, own.end, strict=True)
        spans = [
            (float(a.strip() or low), float(b.strip() or high)) for (a, b), low, high in columns
        ]
    except ValueError:
        example = ",".join(f"{axis}0:{axis}1" for axis in axes)
        raise RoiError(f"{text!r} is no region of {array.label}; write {example}") from None
    begin, end = map(Coordinate, zip(*spans, strict=True))
    roi = Roi(begin, end - begin)
    if roi.empty:
        raise RoiError(f"{text!r} is empty: each range is begin:end, not offset:size")
    return roi * array.voxel_size + array.offset if in_voxels else roi


def parse_numbers(text: str | None, what: str) -> tuple[float, ...] | None:
    """Parted by commas or spaces. None if there are none."""
    try:
        return tuple(Coordinate(map(float, (text or "").replace(",", " ").split()))) or None
    except ValueError:
        raise OptionError(f"{what} must be numbers such as 40, 4, 4, not {text!r}") from None
