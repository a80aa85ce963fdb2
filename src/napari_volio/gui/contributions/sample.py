"""The sample-data contribution."""

import napari

from napari_volio.gui.layers.building import LayerData, layer_data
from napari_volio.sample import make_sample


def sample_layers() -> list[LayerData]:
    return layer_data(make_sample(), napari.current_viewer())
