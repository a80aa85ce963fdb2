"""The writer contributions: File > Save Layer, which takes the same path as an export."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import napari

from napari_volio.errors import CancelledError
from napari_volio.export.batch import Output, plan_outputs, refuse_to_touch_sources
from napari_volio.export.destinations.base import ExportOptions
from napari_volio.export.destinations.registry import holds_one_image
from napari_volio.export.regions.region import Region
from napari_volio.gui.layers.building import LayerData
from napari_volio.gui.layers.volumes import volume_from_layer_data
from napari_volio.gui.messages import confirm


def write_image(path: str, data: Any, meta: dict[str, Any]) -> list[str]:
    """Save one Image layer, as `write_layers` does.

    Parameters
    ----------
    path
        The file or container to write.
    data, meta
        The layer's voxels and its settings.

    Returns
    -------
    list of str
        The path.
    """
    return write_layers(path, [(data, meta, "image")])


def write_labels(path: str, data: Any, meta: dict[str, Any]) -> list[str]:
    """Save one Labels layer, as `write_layers` does.

    Parameters
    ----------
    path
        The file or container to write.
    data, meta
        The layer's voxels and its settings.

    Returns
    -------
    list of str
        The path.
    """
    return write_layers(path, [(data, meta, "labels")])


def write_layers(path: str, layers: Sequence[LayerData]) -> list[str]:
    """Save each layer as a pyramid with the layer's name, at the layer's position.

    Parameters
    ----------
    path
        The file or container to write. Its suffix chooses the format.
    layers
        Image and Labels layers.

    Returns
    -------
    list of str
        The path.

    Raises
    ------
    CancelledError
        If the user does not want to replace a dataset that the container has already.
    DatasetExistsError
        If there is such a dataset, and no window in which to ask.
    DestinationError
        If writing fails, or would replace the source of one of the layers.
    """
    volumes = {}
    for data, meta, kind in layers:
        name = meta.get("name") or kind
        volumes[name] = volume_from_layer_data(data, meta, kind)
    outputs, _ = plan_outputs(volumes, [Region("all")], Path(path), "{layer}")
    refuse_to_touch_sources(outputs, [])
    options = ExportOptions(overwrite=_may_overwrite(outputs, path))
    for output in outputs:
        output.write(options)
    return [path]


def _may_overwrite(outputs: Sequence[Output], path: str) -> bool:
    """Ask about replacing datasets. napari's file dialog has asked only about the file."""
    if holds_one_image(Path(path)):
        return True
    taken = [output.label for output in outputs if output.destination().exists()]
    if not taken or napari.current_viewer() is None:
        return False
    if not confirm(f"Replace {', '.join(taken)}?"):
        raise CancelledError("Nothing was saved", path)
    return True
