"""What one of our layers remembers of the volume that it shows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from napari_volio.arrays.dask_view import DaskView
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.datasets.overrides import Overrides
from napari_volio.display.levels import Level, display_levels
from napari_volio.geometry.axes import stored_axes
from napari_volio.geometry.placement import Placement
from napari_volio.gui.layers.common_space import CommonSpace

# Keys of `layer.metadata`: for the `LayerSource`, and for the names of an archive's images.
LAYER_SOURCE_KEY = "volio"
MEMBERS_KEY = "members"


@dataclass(frozen=True, eq=False, repr=False)
class LayerSource:
    """The link from a layer back to its volume, which exports and edits follow.

    Attributes
    ----------
    volume
        The volume, in the file's own units.
    axes
        The name of each axis of the layer's data, which may have more axes than the volume.
    placement
        That of the layer when it was made, in the viewer's units.
    levels
        The layer's levels, over `axes`.
    overrides
        What the user has changed about the volume's geometry.
    """

    volume: Multiscale
    axes: tuple[str, ...]
    placement: Placement
    levels: tuple[Level, ...]
    overrides: Overrides

    @classmethod
    def create(cls, volume: Multiscale, space: CommonSpace, overrides: Overrides) -> LayerSource:
        """Work out the axes, placement and levels of a layer. No voxels are read.

        Parameters
        ----------
        volume, overrides
            As the attributes.
        space
            The units and axes that the layer must share with the others.

        Returns
        -------
        LayerSource
            Its axes are channels, then time and space, and last the colours of an RGB image.
        """
        finest = volume[0]
        volume_axes = stored_axes(finest.channel_axes, finest.placement.axes)
        slider_count = finest.n_channel_dims - int(finest.info.rgb)
        slider_axes = volume_axes[:slider_count]
        rgb_axes = volume_axes[slider_count : finest.n_channel_dims]
        placement = space.conform(finest.placement, has_channel_sliders=bool(slider_axes))
        axes = (*slider_axes, *placement.axes, *rgb_axes)
        levels = [level.for_layer(volume_axes, axes) for level in display_levels(volume)]
        return cls(volume, axes, placement, tuple(levels), overrides)

    @property
    def dimensions(self) -> tuple[str, ...]:
        """The axes that napari counts as dimensions: all but the colours of an RGB image."""
        return self.axes[:-1] if self.volume.info.rgb else self.axes

    def lazy_data(self) -> DaskView | list[DaskView]:
        """Wrap the levels for `layer.data`.

        Returns
        -------
        DaskView or list of DaskView
            A list only if there are several levels.
        """
        views = [DaskView.of(level.data) for level in self.levels]
        return views if len(views) > 1 else views[0]

    def __deepcopy__(self, memo: dict[int, Any]) -> LayerSource:
        """Share this with the duplicate of a layer, for which napari copies the metadata."""
        return self

    def __repr__(self) -> str:
        return self.volume[0].label


def layer_source_in(metadata: Mapping[str, Any]) -> LayerSource | None:
    """Look for a `LayerSource` in a layer's metadata.

    Parameters
    ----------
    metadata
        That of any layer.

    Returns
    -------
    LayerSource or None
        None if the layer is not one of ours.
    """
    value = metadata.get(LAYER_SOURCE_KEY)
    return value if isinstance(value, LayerSource) else None


def layer_source_of(layer: Any) -> LayerSource | None:
    """Find out which volume a layer shows.

    Parameters
    ----------
    layer
        Any napari layer.

    Returns
    -------
    LayerSource or None
        None if the layer is not one of ours.
    """
    return layer_source_in(layer.metadata)
