"""What is set when one of our layers joins a viewer, because a reader has no keyword for it."""

from __future__ import annotations

import inspect
import weakref
from typing import Any, NamedTuple

from napari.layers import Image

from napari_volio.arrays.info import Channel
from napari_volio.geometry.positions import format_number
from napari_volio.geometry.units import is_length, unit_symbol
from napari_volio.gui.layers.appearance import Role, channel_color_options, overlay_options
from napari_volio.gui.layers.common_space import AxisGrid, layer_grids
from napari_volio.gui.layers.layer_source import layer_source_of
from napari_volio.gui.layers.transforms import from_napari_units, to_napari_units
from napari_volio.gui.messages import show_info

# The key of `layer.metadata` for an image's `Look`.
LOOK_KEY = "volio_look"


class Look(NamedTuple):
    """What an Image layer brings along for its arrival.

    Attributes
    ----------
    role
        That of its volume.
    slider_range
        How far its contrast slider is to reach.
    """

    role: Role
    slider_range: tuple[float, float]


def welcome_layers(viewer: Any, clock: AxisGrid | None) -> None:
    """Get a viewer ready for layers of ours that are about to join it.

    Parameters
    ----------
    viewer
        A napari viewer.
    clock
        That of their `CommonSpace`. Series in the viewer that have no time step will follow it.
    """
    viewer = inspect.unwrap(viewer)  # each widget has its own proxy for the same viewer
    if viewer not in _hosts:
        _hosts[viewer] = _Host(viewer)
    _hosts[viewer].clock = clock


def lowest_role(viewer: Any) -> Role:
    """Find out what new images could be laid over.

    Parameters
    ----------
    viewer
        A napari viewer, or None.

    Returns
    -------
    Role
        The lowest of its visible images. The highest there is, if it has none.
    """
    return min(map(_role, _visible_images(viewer)), default=max(Role))


def shows_an_overlay(viewer: Any) -> bool:
    """Tell whether an overlay already dims a viewer's raw data.

    Parameters
    ----------
    viewer
        A napari viewer, or None.

    Returns
    -------
    bool
    """
    blending = overlay_options(is_lowest=True)["blending"]
    return any(layer.blending == blending for layer in _visible_images(viewer))


def report_time_step(name: str, clock: AxisGrid) -> None:
    """Tell the user that a series has been given a time step, which its exports will state too.

    Parameters
    ----------
    name
        That of its layer.
    clock
        The time axis that it now follows.
    """
    step = f"{format_number(clock.step)} {unit_symbol(clock.unit)}"
    show_info(f"A series without a time step takes the {step} of the series beside it", name)


class _Host:
    """Finishes the layers that join one viewer, without keeping that viewer alive."""

    def __init__(self, viewer: Any):
        self._viewer = weakref.ref(viewer)
        self._has_shown_scale_bar = False
        self.clock: AxisGrid | None = None
        viewer.layers.events.inserting.connect(self._make_way)
        viewer.layers.events.inserted.connect(self._finish)

    def _make_way(self) -> None:
        """Come before the layer does, or napari would warn that seconds and frames do not mix."""
        viewer, clock, self.clock = self._viewer(), self.clock, None
        if viewer is not None and clock is not None:
            _pass_on_time_step(viewer, clock)

    def _finish(self, event: Any) -> None:
        viewer, layer = self._viewer(), event.value
        if viewer is None or layer_source_of(layer) is None:
            return
        if isinstance(layer, Image) and LOOK_KEY in layer.metadata:
            _set_slider_range(layer)
            _put_first_raw_image_underneath(viewer, layer)
        self._show_scale_bar(viewer)

    def _show_scale_bar(self, viewer: Any) -> None:
        """Turn it on only once, so that it stays off if the user turns it off."""
        units = from_napari_units(viewer.layers.units or ())
        if not self._has_shown_scale_bar and any(map(is_length, units)):
            self._has_shown_scale_bar = True
            viewer.canvas.overlays.scale_bar.visible = True


_hosts: weakref.WeakKeyDictionary[Any, _Host] = weakref.WeakKeyDictionary()


def _visible_images(viewer: Any) -> list[Any]:
    layers = () if viewer is None else viewer.layers
    return [layer for layer in layers if isinstance(layer, Image) and layer.visible]


def _role(image: Any) -> Role:
    """Take another plugin's image for raw data, unless it is itself laid over something."""
    if isinstance(look := image.metadata.get(LOOK_KEY), Look):
        return look.role
    return Role.RAW if image.opacity == 1 else Role.OVERLAY


def _set_slider_range(image: Any) -> None:
    """Extend the contrast slider, whose ends napari sets to the limits that a reader gives."""
    reached = (*image.metadata[LOOK_KEY].slider_range, *image.contrast_limits)
    image.contrast_limits_range = (min(reached), max(reached))


def _is_opaque_raw(layer: Any) -> bool:
    is_opaque = isinstance(layer, Image) and layer.blending != "additive" and layer.opacity == 1
    return is_opaque and _role(layer) != Role.OVERLAY


def _put_first_raw_image_underneath(viewer: Any, image: Any) -> None:
    """Keep raw data from hiding the labels, overlays and channels that were opened before it."""
    others = [layer for layer in viewer.layers if layer is not image]
    if not others or not _is_opaque_raw(image) or any(map(_is_opaque_raw, others)):
        return
    viewer.layers.move(viewer.layers.index(image), 0)
    for layer in others:
        if isinstance(layer, Image) and _role(layer) == Role.OVERLAY and layer.opacity == 1:
            options = overlay_options(is_lowest=not shows_an_overlay(viewer))
            if layer.colormap.name == "gray" and not layer.rgb:
                options = channel_color_options(Channel(), 0, 1, as_overlay=True) | options
            for name, value in options.items():
                setattr(layer, name, value)


def _pass_on_time_step(viewer: Any, clock: AxisGrid) -> None:
    """Do for the layers that are there already what `CommonSpace.with_time_step` does for new."""
    for series in viewer.layers:
        if layer_source_of(series) is None or "t" not in series.axis_labels:
            continue
        dimension = series.axis_labels.index("t") - series.ndim  # napari counts from the last
        if layer_grids(series)[dimension].counts_frames:
            _turn_frames_into_times(viewer, dimension, clock)
            report_time_step(series.name, clock)


def _turn_frames_into_times(viewer: Any, dimension: int, clock: AxisGrid) -> None:
    """Change every layer that counts frames, so that points and shapes stay on theirs."""
    frame = round(viewer.dims.point[dimension])
    for layer in viewer.layers:
        grids = layer_grids(layer)
        if len(grids) >= -dimension and grids[dimension].counts_frames:
            time = grids[dimension].paced_by(clock)
            layer.scale = _with_item(layer.scale, dimension, time.step)
            layer.translate = _with_item(layer.translate, dimension, time.start)
            layer.units = _with_item(layer.units, dimension, *to_napari_units([time.unit]))
    viewer.dims.set_point(dimension, clock.start + frame * clock.step)


def _with_item(values: Any, index: int, value: Any) -> tuple[Any, ...]:
    changed = list(values)
    changed[index] = value
    return tuple(changed)
