"""The writer contribution: File > Save Layer, by the same path as an export."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import napari

from napari_volio.errors import CancelledError
from napari_volio.export.batch import plan_outputs, refuse_to_touch_sources
from napari_volio.export.destinations.base import ExportOptions
from napari_volio.export.destinations.registry import holds_one_image
from napari_volio.export.regions.region import Region
from napari_volio.gui.layers.building import LayerData
from napari_volio.gui.layers.volumes import volume_from
from napari_volio.gui.messages import confirm


def write_image(path: str, data: Any, meta: dict[str, Any]) -> list[str]:
    return write_layers(path, [(data, meta, "image")])


def write_labels(path: str, data: Any, meta: dict[str, Any]) -> list[str]:
    return write_layers(path, [(data, meta, "labels")])


def write_layers(path: str, layers: Sequence[LayerData]) -> list[str]:
    """Each layer becomes a pyramid of its name. The file dialog has asked only about the file."""
    volumes = {
        meta.get("name") or kind: volume_from(data, meta, kind) for data, meta, kind in layers
    }
    outputs, _ = plan_outputs(volumes, [Region("all")], Path(path), "{layer}")
    refuse_to_touch_sources(outputs, [])
    is_confirmed = holds_one_image(Path(path))
    taken = [item.label for item in outputs if not is_confirmed and item.destination().exists()]
    can_ask = bool(taken) and napari.current_viewer() is not None
    if can_ask and not confirm("Replace " + ", ".join(taken) + "?"):
        raise CancelledError(f"{path} was not saved")
    for output in outputs:
        output.write(ExportOptions(overwrite=can_ask or is_confirmed))
    return [path]
