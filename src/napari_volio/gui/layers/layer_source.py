"""What one of our layers remembers of the volume that it shows."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.sources.base import Source
from napari_volio.datasets.overrides import Overrides
from napari_volio.geometry.placement import Placement

KEY = "volio"


@dataclass(frozen=True, eq=False, repr=False)
class LayerSource:
    volume: Multiscale  # in the file's own units
    part: Multiscale  # the window on `volume`, or all of it
    axes: tuple[str, ...]  # of the layer's data, which may have more than the volume
    placement: Placement  # of the layer when it was made
    levels: tuple[Source, ...]
    overrides: Overrides = field(default_factory=Overrides)

    def __deepcopy__(self, memo: dict[int, Any]) -> LayerSource:
        return self

    def __repr__(self) -> str:
        return self.volume[0].label

    @property
    def is_window(self) -> bool:
        return self.part is not self.volume


def layer_source_of(layer: Any) -> LayerSource | None:
    shown = layer.metadata.get(KEY)
    return shown if isinstance(shown, LayerSource) else None
