"""Making an empty dataset with our attributes, for `prepare_ds` and for each level of an export."""

from __future__ import annotations

import math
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
from napari_volio.geometry.axes import stored_axes
from napari_volio.geometry.coordinate import Coordinate
from napari_volio.geometry.placement import Placement
from napari_volio.geometry.units import unit_ratio
from napari_volio.limits import CHUNK_BYTES
from napari_volio.storage.locations import Location


@dataclass(frozen=True)
class NewDataset:
    """A dataset that is yet to be made. Shapes are in an Array's order: channels first.

    Raises `OptionError` if its chunks or shards cannot be.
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
        unit = self.shards or self.chunks
        if np.prod(unit, dtype=float) * self.dtype.itemsize > CHUNK_BYTES:
            raise OptionError(
                f"{self.location}: a chunk or shard of {unit} is over the limit of 2 GiB"
            )
        if self.shards and not Coordinate(self.shards).is_multiple_of(self.chunks):
            raise OptionError(
                f"Shards of {self.shards} are no multiple of chunks of {self.chunks}", self.location
            )

    def create(
        self,
        writer: Writer,
        container: Path,
        name: str,
        attributes: Mapping[str, Any],
        info: VolumeInfo | None = None,
        storage_order: Sequence[str] | None = None,
    ) -> None:
        """Write its metadata.

        Parameters
        ----------
        attributes
            To store beside daisy's and our record.
        info
            For the record.
        storage_order
            The axes as they are to be stored, if not in an Array's order.
        """
        axes = stored_axes(self.channel_axes, self.placement.axes)
        stored = tuple(storage_order or axes)

        def reordered(sizes: Shape) -> Shape:
            return tuple(sizes[axes.index(axis)] for axis in stored)

        spec = ArraySpec(
            shape=reordered(self.shape),
            dtype=self.dtype,
            chunks=reordered(self.chunks),
            shards=self.shards and reordered(self.shards),
            codec=self.codec,
            axis_names=tuple(axis.rstrip("^") for axis in stored),
        )
        attrs = {
            **daisy.write(stored, self.placement, N5.name == writer.FORMAT),
            record.KEY: record.write(stored, self.placement, info or VolumeInfo()),
            **attributes,
        }
        writer.write_array(container, name, spec, attrs)


_CHUNK_VOXELS = 2**20
_PREFERRED_SIDE = 256
_SMALLEST_SIDE = 32


def default_chunks(shape: Shape, placement: Placement, deepest: float = math.inf) -> Shape:
    """About a million voxels, as near to a cube in the world as doubling gets. One time point."""
    spatial = [axis for axis in range(-min(len(shape), 3), 0) if placement.axes[axis] != "t"]
    reach = {
        axis: placement.voxel_size[axis] * unit_ratio(placement.units[axis], placement.units[-1])
        for axis in spatial
    }
    chunks = [1] * len(shape)
    while math.prod(chunks) < _CHUNK_VOXELS:
        growing = [
            axis
            for axis in reversed(spatial)
            if chunks[axis] < shape[axis] and (axis > -3 or 2 * chunks[axis] <= deepest)
        ]
        if not growing:
            break
        axis = min(growing, key=lambda axis: chunks[axis] * reach[axis])
        chunks[axis] *= 2
    return clip_shape(chunks, shape)


def dividing_chunks(block: Shape) -> Shape:
    """The divisor of each side that is nearest to 256, but not a sliver."""

    def side(size: int) -> int:
        small = [count for count in range(1, math.isqrt(size) + 1) if size % count == 0]
        divisors = [*small, *(size // count for count in small)]
        usable = [divisor for divisor in divisors if divisor >= min(size, _SMALLEST_SIDE)]
        return min(usable, key=lambda divisor: (abs(divisor - _PREFERRED_SIDE), divisor))

    return tuple(map(side, block))


def for_all_axes(sizes: float | Sequence[float], default: Shape, what: str) -> Shape:
    """A caller's chunk or shard shape, which may cover only the trailing axes."""
    given = list(sizes) if isinstance(sizes, Iterable) else [sizes] * min(3, len(default))
    if not 0 < len(given) <= len(default) or any(size < 1 or size != int(size) for size in given):
        raise OptionError(
            f"{what} must be up to {len(default)} positive whole numbers, not {sizes}"
        )
    return (*default[: len(default) - len(given)], *map(int, given))
