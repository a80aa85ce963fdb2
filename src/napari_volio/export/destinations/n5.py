"""Exporting to N5."""

from collections.abc import Sequence
from typing import Any

from napari_volio.arrays.array import Array
from napari_volio.conventions.dialects import cosem, n5_viewer
from napari_volio.export.destinations.containers import Axes, ContainerDestination
from napari_volio.geometry.placement import Placement


class N5Destination(ContainerDestination):
    """A pyramid in an N5 container, with the metadata of both n5-viewer and COSEM."""

    def level_attributes(self, axes: Axes, finest: Placement, level: Placement) -> dict[str, Any]:
        return n5_viewer.write(axes, finest, level) | {"transform": cosem.write(axes, level)}

    def group_attributes(
        self, array: Array, axes: Axes, levels: Sequence[Placement]
    ) -> dict[str, Any]:
        # Both tools repeat on the group what the levels say of themselves.
        per_level = [self.level_attributes(axes, levels[0], level) for level in levels]
        datasets = [
            {"path": f"s{index}", "transform": attributes["transform"]}
            for index, attributes in enumerate(per_level)
        ]
        return {
            "pixelResolution": per_level[0]["pixelResolution"],
            "scales": [attributes["downsamplingFactors"] for attributes in per_level],
            "multiscales": [{"name": self.title, "datasets": datasets}],
        }
