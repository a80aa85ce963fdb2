"""Making an empty dataset with our attributes, for `prepare_ds` and for each level of an export."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from napari_volio.arrays.boxes import Shape
from napari_volio.arrays.traits import Traits
from napari_volio.conventions import daisy, record
from napari_volio.errors import OptionError
from napari_volio.formats import n5
from napari_volio.formats.codecs import Codec
from napari_volio.formats.spec import ArraySpec, Writer
from napari_volio.geometry.axes import stored_axes
from napari_volio.geometry.coordinate import Coordinate
from napari_volio.geometry.placement import Placement
from napari_volio.limits import CHUNK_BYTES


@dataclass(frozen=True)
class NewDataset:
    """A dataset that is yet to be made. Shapes are in an Array's order: channels first.

    Raises `OptionError` if its chunks or shards cannot be.
    """

    label: str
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
                f"{self.label}: a chunk or shard of {unit} is over the limit of 2 GiB"
            )
        if self.shards and not Coordinate(self.shards).is_multiple_of(self.chunks):
            raise OptionError(
                f"{self.label}: shards of {self.shards} are no multiple of chunks of {self.chunks}"
            )

    def create(
        self,
        writer: Writer,
        container: Path,
        name: str,
        attributes: Mapping[str, Any],
        traits: Traits | None = None,
        storage_order: Sequence[str] | None = None,
    ) -> None:
        """Write its metadata.

        Parameters
        ----------
        attributes
            To store beside daisy's and our record.
        traits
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
            **daisy.write(stored, self.placement, writer.FORMAT == n5.FORMAT),
            record.KEY: record.write(stored, self.placement, traits or Traits()),
            **attributes,
        }
        writer.write_array(container, name, spec, attrs)
