"""Making an empty dataset with our attributes, for `prepare_ds` and for each level of an export."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from napari_volio.arrays.boxes import Shape, clip_shape
from napari_volio.arrays.info import VolumeInfo
from napari_volio.conventions import record
from napari_volio.conventions.dialects import daisy
from napari_volio.errors import OptionError
from napari_volio.formats.registry import N5
from napari_volio.formats.writing import ArraySpec, Codec, Writer
from napari_volio.geometry.axes import SPATIAL, stored_axes
from napari_volio.geometry.coordinate import Coordinate
from napari_volio.geometry.placement import Placement
from napari_volio.geometry.units import unit_ratio
from napari_volio.limits import CHUNK_BYTES
from napari_volio.storage.locations import Location

_CHUNK_VOXELS = 2**20
_PREFERRED_SIDE = 256
_SMALLEST_SIDE = 32
# The spatial axes are the last three of any array.
_Z, _Y, _X = -3, -2, -1


@dataclass(frozen=True)
class NewDataset:
    """A dataset that is yet to be made. Its shapes are in an Array's order, with channels first.

    Attributes
    ----------
    location
        Names it in errors.
    shape, dtype
        Those of its voxels.
    placement
        Where they lie.
    channel_axes
        The names of the axes that come before those of `placement`.
    chunks
        The shape of a chunk.
    shards
        The shape of a shard, or None to store each chunk on its own.
    codec
        The compressor, or None to store chunks as they are.

    Raises
    ------
    OptionError
        If a chunk or shard is too large, or a shard is not made of whole chunks.
    """

    location: Location
    shape: Shape
    dtype: np.dtype[Any]
    placement: Placement
    channel_axes: tuple[str, ...]
    chunks: Shape
    shards: Shape | None
    codec: Codec | None

    def __post_init__(self) -> None:
        if math.prod(map(int, self.write_unit)) * self.dtype.itemsize > CHUNK_BYTES:
            raise OptionError(
                f"A chunk or shard of {self.write_unit} is over the limit of 2 GiB", self.location
            )
        if self.shards and not Coordinate(self.shards).is_multiple_of(self.chunks):
            raise OptionError(
                f"Shards of {self.shards} are not a multiple of chunks of {self.chunks}",
                self.location,
            )

    @property
    def write_unit(self) -> Shape:
        """The shape of what is stored as a whole: a shard, or else a chunk."""
        return self.shards or self.chunks

    def create(
        self,
        writer: Writer,
        container: Path,
        name: str,
        attributes: Mapping[str, Any],
        info: VolumeInfo | None = None,
        storage_order: Sequence[str] | None = None,
    ) -> None:
        """Write the dataset's metadata, with daisy's attributes and our record.

        Parameters
        ----------
        writer
            The module of the container's format.
        container, name
            Where to make it. That is in a draft, since nothing here guards what exists.
        attributes
            More attributes to store. They take precedence over ours.
        info
            What the record is to say about labels, channels and the source.
        storage_order
            The axes as they are to be stored, if not in an Array's order. Channel axes end in ^.

        Raises
        ------
        VolioError
            If the format cannot store such a dataset.
        """
        array_order = stored_axes(self.channel_axes, self.placement.axes)
        axes = tuple(storage_order or array_order)

        def in_storage_order(sizes: Shape) -> Shape:
            return tuple(sizes[array_order.index(axis)] for axis in axes)

        spec = ArraySpec(
            shape=in_storage_order(self.shape),
            dtype=self.dtype,
            chunks=in_storage_order(self.chunks),
            shards=in_storage_order(self.shards) if self.shards else None,
            codec=self.codec,
            axis_names=tuple(axis.removesuffix("^") for axis in axes),
        )
        # daisy follows N5's own order of axes in its attributes.
        lists_start_with_x = N5.name == writer.FORMAT
        all_attributes = {
            **daisy.write(axes, self.placement, lists_start_with_x),
            record.KEY: record.write(axes, self.placement, info or VolumeInfo()),
            **attributes,
        }
        writer.write_array(container, name, spec, all_attributes)


def default_chunks(shape: Shape, placement: Placement, deepest: float = math.inf) -> Shape:
    """Choose chunks of about a million voxels, which are near to cubes in the world.

    Starting from one voxel, the side that is shortest in the world is doubled again and again.

    Parameters
    ----------
    shape
        The dataset's shape along its physical axes.
    placement
        Gives the voxel size and the units of those axes.
    deepest
        The most voxels that a chunk may have along z.

    Returns
    -------
    Shape
        No larger than `shape`, and with one time point.

    Examples
    --------
    >>> default_chunks((1000, 5000, 5000), Placement.at_corner((0, 0, 0), (40, 4, 4)))
    (16, 256, 256)
    """
    # The length of a voxel along each spatial axis, all in one unit. The first wins a tie.
    voxel_length = {}
    last_axes = (_X, _Y, _Z)[: len(shape)]  # a plane has no z
    for axis in last_axes:
        if placement.axes[axis] != "t":
            ratio = unit_ratio(placement.units[axis], placement.units[_X])
            voxel_length[axis] = placement.voxel_size[axis] * ratio

    chunks = [1] * len(shape)

    def can_double(axis: int) -> bool:
        if axis == _Z and 2 * chunks[axis] > deepest:
            return False
        return chunks[axis] < shape[axis]

    while math.prod(chunks) < _CHUNK_VOXELS:
        growing = [axis for axis in voxel_length if can_double(axis)]
        if not growing:
            break
        shortest = min(growing, key=lambda axis: chunks[axis] * voxel_length[axis])
        chunks[shortest] *= 2
    return clip_shape(chunks, shape)


def dividing_chunks(block: Shape) -> Shape:
    """Choose chunks that divide a block, so that writers of such blocks share no chunk.

    Parameters
    ----------
    block
        The block's shape in voxels.

    Returns
    -------
    Shape
        For each side, the divisor that is nearest to 256. None is under 32, unless the side is.

    Examples
    --------
    >>> dividing_chunks((7, 600, 1009))
    (7, 300, 1009)
    """
    return tuple(_best_divisor(side) for side in block)


def _best_divisor(side: int) -> int:
    divisors: set[int] = set()
    for candidate in range(1, math.isqrt(side) + 1):
        if side % candidate == 0:
            divisors.update((candidate, side // candidate))
    smallest = min(side, _SMALLEST_SIDE)
    usable = sorted(divisor for divisor in divisors if divisor >= smallest)
    return min(usable, key=lambda divisor: abs(divisor - _PREFERRED_SIDE))  # the smaller on a tie


def for_all_axes(sizes: float | Sequence[float], default: Shape, what: str) -> Shape:
    """Complete the shape of a chunk or shard that a user gave for only the last axes.

    Parameters
    ----------
    sizes
        In voxels. A single number stands for each of the last three axes.
    default
        A size for every axis. It fills in the leading axes.
    what
        Names the argument in the error, such as "chunks".

    Returns
    -------
    Shape
        As long as `default`.

    Raises
    ------
    OptionError
        If there are no sizes or too many, or one is not a positive whole number.

    Examples
    --------
    >>> for_all_axes((64, 64), (3, 1, 256, 256), "chunks")
    (3, 1, 64, 64)
    """
    if isinstance(sizes, Iterable):
        given = list(sizes)
    else:
        given = [sizes] * min(len(SPATIAL), len(default))
    if not 0 < len(given) <= len(default) or not all(is_count(size) for size in given):
        raise OptionError(
            f"The {what} must be up to {len(default)} positive whole numbers, not {sizes!r}"
        )
    leading = default[: len(default) - len(given)]
    return (*leading, *map(int, given))


def is_count(value: Any) -> bool:
    """Tell whether a user's argument is a positive whole number.

    Parameters
    ----------
    value
        Anything. A numpy number, or a float such as 64.0, will do.

    Returns
    -------
    bool
        Whether it can be a number of voxels or channels.
    """
    is_number = isinstance(value, numbers.Real)
    return bool(is_number and 1 <= value < math.inf and value == int(value))
