"""Adding, finding and following the layers of a viewer."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from napari.layers import Image, Labels

from napari_volio.gui.layers.building import LayerData
from napari_volio.gui.layers.layer_source import layer_source_of

# This key in `layer.metadata` marks the image that only draws a region's box.
ROI_BOX_KEY = "volio_box"


def add_layers(viewer: Any, layers: Iterable[LayerData]) -> None:
    """Add layers to a viewer, as napari does with those that a reader returns.

    Parameters
    ----------
    viewer
        A napari viewer.
    layers
        From the bottom to the top.
    """
    for data, options, kind in layers:
        add_layer = getattr(viewer, f"add_{kind}")
        add_layer(data, **options)


def refresh_layers(viewer: Any) -> None:
    """Draw our layers again, from what their sources hold.

    Parameters
    ----------
    viewer
        A napari viewer.
    """
    for layer in viewer.layers:
        if layer_source_of(layer) is not None:
            layer.refresh()


def volume_layers(viewer: Any) -> list[Any]:
    """List the layers that can be exported.

    Parameters
    ----------
    viewer
        A napari viewer.

    Returns
    -------
    list
        All Image and Labels layers, ours or not, apart from a region's box.
    """
    return [
        layer
        for layer in viewer.layers
        if isinstance(layer, Image | Labels) and ROI_BOX_KEY not in layer.metadata
    ]


def follow_layers(viewer: Any, on_change: Callable[[], None]) -> None:
    """Have a method called whenever a layer is added, removed or renamed.

    Parameters
    ----------
    viewer
        A napari viewer.
    on_change
        A bound method. napari holds it weakly, so the viewer does not keep a closed widget alive.
    """
    events = viewer.layers.events
    for event in (events.inserted, events.removed, events.renamed):
        event.connect(on_change)
