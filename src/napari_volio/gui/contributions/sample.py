"""The sample-data contribution: File > Open Sample."""

import napari

from napari_volio.gui.layers.building import LayerData, build_layers
from napari_volio.sample import make_sample


def sample_layers() -> list[LayerData]:
    """Make the sample in memory.

    Returns
    -------
    list of LayerData
        An image of tissue, and the labels of its cells.
    """
    return build_layers(make_sample(), napari.current_viewer())
