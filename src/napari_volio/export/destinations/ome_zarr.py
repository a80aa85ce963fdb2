"""Exporting to OME-Zarr."""

from collections.abc import Sequence
from typing import Any

from napari_volio.arrays.array import Array
from napari_volio.conventions.dialects.ome_zarr import writing as ome_zarr_writing
from napari_volio.export.destinations.containers import Axes, ContainerDestination
from napari_volio.formats.writing import BLOSC_ZSTD
from napari_volio.geometry.placement import Placement

_OME_VERSIONS = {"Zarr v2": "0.4", "Zarr v3": "0.5"}


class ZarrDestination(ContainerDestination):
    """A pyramid in a Zarr container, as OME-Zarr 0.4 in Zarr v2 or as 0.5 in Zarr v3.

    The OME metadata is left out for axes that it cannot describe, such as two channel axes.
    """

    default_codec = BLOSC_ZSTD

    def storage_order(self, axes: Axes) -> Axes:
        """Put time before channels, as OME-Zarr demands."""
        time_axes = [axis for axis in axes if axis == "t"]
        other_axes = [axis for axis in axes if axis != "t"]
        return (*time_axes, *other_axes)

    def group_attributes(
        self, array: Array, axes: Axes, levels: Sequence[Placement]
    ) -> dict[str, Any]:
        if not ome_zarr_writing.can_describe(axes):
            return {}
        version = _OME_VERSIONS[self.slot.writer.FORMAT]
        return ome_zarr_writing.write(version, self.title, axes, levels, array.info, array.dtype)
