"""Exporting to N5, with the metadata of n5-viewer and of COSEM."""

from collections.abc import Sequence
from typing import Any

from napari_volio.arrays.array import Array
from napari_volio.conventions.dialects import cosem, n5_viewer
from napari_volio.export.destinations.containers import Axes, ContainerDestination
from napari_volio.geometry.placement import Placement


class N5Destination(ContainerDestination):
    def level_attributes(self, axes: Axes, finest: Placement, level: Placement) -> dict[str, Any]:
        return n5_viewer.write(axes, finest, level) | {"transform": cosem.write(axes, level)}

    def group_attributes(
        self, array: Array, axes: Axes, levels: Sequence[Placement]
    ) -> dict[str, Any]:
        per_level = [self.level_attributes(axes, levels[0], level) for level in levels]
        datasets = [
            {"path": f"s{index}", "transform": attrs["transform"]}
            for index, attrs in enumerate(per_level)
        ]
        return {
            "pixelResolution": per_level[0]["pixelResolution"],
            "scales": [attrs["downsamplingFactors"] for attrs in per_level],
            "multiscales": [{"name": self.title, "datasets": datasets}],
        }
