"""The sample-data contribution."""

import napari

from napari_volio.export.sample import make_sample
from napari_volio.gui.layers import LayerData, layer_data


def sample_layers() -> list[LayerData]:
    return layer_data(make_sample(), napari.current_viewer())
