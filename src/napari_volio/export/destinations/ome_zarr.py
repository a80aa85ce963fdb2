"""Exporting to OME-Zarr: version 0.4 in Zarr v2, and 0.5 in Zarr v3."""

from collections.abc import Sequence
from typing import Any

from napari_volio.arrays.array import Array
from napari_volio.conventions.dialects.ome_zarr import writing as ome_zarr_writing
from napari_volio.export.destinations.containers import Axes, ContainerDestination
from napari_volio.formats.writing import BLOSC_ZSTD
from napari_volio.geometry.placement import Placement

_OME_VERSIONS = {"Zarr v2": "0.4", "Zarr v3": "0.5"}


class ZarrDestination(ContainerDestination):
    default_codec = BLOSC_ZSTD

    def storage_order(self, axes: Axes) -> Axes:
        """OME-Zarr has time before channels."""
        return tuple(sorted(axes, key=lambda axis: axis != "t"))

    def group_attributes(
        self, array: Array, axes: Axes, levels: Sequence[Placement]
    ) -> dict[str, Any]:
        if not ome_zarr_writing.can_describe(axes):
            return {}
        version = _OME_VERSIONS[self.slot.writer.FORMAT]
        return ome_zarr_writing.write(version, self.title, axes, levels, array.info, array.dtype)
