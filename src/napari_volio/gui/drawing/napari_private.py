"""Every use of napari's private names.

napari has no public way to draw a preview, to place a level exactly, or to show a part of a level
in 3D. So a `LayerHook` takes over the slicing of each of our layers, and leaves all others alone.
If napari lacks one of the names below, nothing is hooked, and napari draws our layers as it draws
any dask array.
"""

from __future__ import annotations

import functools
import inspect
import operator
import pkgutil
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import napari
import numpy as np
from napari.utils.transforms import Affine
from numpy.typing import NDArray

from napari_volio.arrays.sources.base import Voxels
from napari_volio.display.levels import TEXTURE_SIDE_2D
from napari_volio.display.pictures import Picture
from napari_volio.errors import LimitError

if TYPE_CHECKING:
    from napari_volio.gui.drawing.layer_display import LayerDisplay

_STATE = "napari.layers._scalar_field.scalar_field:ScalarFieldSlicingState"
_REQUEST = "napari.layers._scalar_field._slice:_ScalarFieldSliceRequest"
_RESPONSE = "napari.layers._scalar_field._slice:_ScalarFieldSliceResponse"
_IMAGE_VIEW = "napari.layers._scalar_field._slice:_ScalarFieldView"
_NEXT_ID = "napari.layers.base._slice:_next_request_id"
_CHOOSE_LEVEL = "napari.layers.utils.layer_utils:compute_multiscale_level"
_DATA_RANGE = "napari.layers.utils.layer_utils:calc_data_range"

# Each function or class, with the parameters that it must have and that we rely on.
_CALLABLES = {
    f"{_STATE}.__init__": "self layer data cache",
    f"{_STATE}._make_slice_request_internal": "self slice_input data_slice dask_indexer",
    f"{_STATE}._make_slice_request": "self dims",
    f"{_STATE}._set_loaded": "self loaded",
    f"{_STATE}._update_slice_response": "self response",
    f"{_REQUEST}._data_slice_to_slices": "data_slice dims_displayed",
    f"{_RESPONSE}": "image thumbnail tile_to_data slice_input request_id empty",
    f"{_RESPONSE}.make_empty": "slice_input rgb request_id dtype",
    f"{_RESPONSE}.to_displayed": "self converter",
    _IMAGE_VIEW: "raw view",
    _NEXT_ID: "",
    _CHOOSE_LEVEL: "requested_shape shape_threshold downsample_factors",
    _DATA_RANGE: "data rgb dtype",
    "napari.layers:Image._slice_dims": "self dims force",
    "napari.layers:Image._update_level_and_corners": (
        "self data_bbox_int shape_threshold displayed_axes"
    ),
    "napari.layers:Image._refresh_sync": "self thumbnail data_displayed highlight extent force",
    "napari.layers:Image._raw_to_displayed": "self raw",
    "napari.layers:Image._calc_data_range": "self mode",
    "napari.layers:Image._get_value": "self position",
    "napari.layers:Image._get_value_ray": "self start_point end_point dims_displayed",
    "napari.layers:Image._calculate_value_from_ray": "self values",
    "napari.layers:Image._get_tooltip_text": "self position view_direction dims_displayed world",
}
_LAYER_ATTRIBUTES = (
    "_data_level",
    "_data_to_world.affine_matrix",
    "_slicing_state._slice_input.displayed",
    "_slicing_state._slice_input.not_displayed",
    "_slicing_state._slice_input.ndisplay",
    "_slicing_state.data_slice.margin_left",
)
_VIEWER_ATTRIBUTES = (
    "_instances",
    "window._qt_viewer.canvas.native",
    "window._qt_viewer.canvas.screenshot",
    "window._qt_viewer.canvas.on_draw",
    "window._qt_viewer.canvas._scene_canvas.events.draw",
    "window._qt_viewer.resize_canvas",
    "window._qt_viewer.dims.is_playing",
    "window._screenshot",
)

_resolved = functools.cache(pkgutil.resolve_name)


def changed_names() -> list[str]:
    """Check this napari for what a `LayerHook` needs.

    Returns
    -------
    list of str
        Each private name that has moved, or has other parameters than we expect.
    """
    changed = []
    for name, parameters in _CALLABLES.items():
        try:
            found = list(inspect.signature(pkgutil.resolve_name(name)).parameters)
        except (ImportError, AttributeError):
            found = None
        if found != parameters.split():
            changed.append(name)
    layer = napari.layers.Image(np.zeros((1, 1), "u1"), visible=False)
    return changed + _absent(layer, _LAYER_ATTRIBUTES)


def changed_window_names(viewer: Any) -> list[str]:
    """Check a viewer for what drawing previews in its window needs.

    Parameters
    ----------
    viewer
        A `napari.Viewer`.

    Returns
    -------
    list of str
        Each private name that it lacks.
    """
    return _absent(viewer, _VIEWER_ATTRIBUTES)


def _absent(owner: object, names: tuple[str, ...]) -> list[str]:
    absent = []
    for name in names:
        try:
            operator.attrgetter(name)(owner)
        except AttributeError:
            absent.append(f"{type(owner).__name__}.{name}")
    return absent


def watch_new_layers(on_new_layer: Callable[[Any, Any], None]) -> None:
    """Have a function called for each Image or Labels layer, before that reads anything.

    A viewer's events come too late for this: napari slices a layer, or its duplicate, as soon as
    it is made. For a huge volume without a pyramid, that read would never end.

    Parameters
    ----------
    on_new_layer
        It gets the half-made layer, of which only `metadata` may be used, and the `state` that
        `LayerHook` takes.
    """
    state_class = _resolved(_STATE)
    stock_init = state_class.__init__

    @functools.wraps(stock_init)
    def init(self: Any, layer: Any, data: Any, cache: bool) -> None:
        stock_init(self, layer, data, cache)
        on_new_layer(layer, self)

    state_class.__init__ = init


def viewers_with_windows() -> list[Any]:
    """List the open `napari.Viewer`s that we can draw previews in.

    Returns
    -------
    list
        A plain `ViewerModel` is never among them.
    """
    viewers = list(getattr(napari.Viewer, "_instances", ()))
    return [viewer for viewer in viewers if not changed_window_names(viewer)]


def canvas_widget(viewer: Any) -> Any:
    """Get the Qt widget that a viewer draws on.

    Parameters
    ----------
    viewer
        One of `viewers_with_windows`.

    Returns
    -------
    QWidget
    """
    return viewer.window._qt_viewer.canvas.native


def is_playing(viewer: Any) -> bool:
    """Tell whether one of a viewer's sliders is running as a movie.

    Parameters
    ----------
    viewer
        One of `viewers_with_windows`.

    Returns
    -------
    bool
    """
    return bool(viewer.window._qt_viewer.dims.is_playing)


def hook_window(
    viewer: Any, context: Callable[[], AbstractContextManager[None]]
) -> Callable[[], None]:
    """Have layers follow the camera before each drawing, and screenshots taken within a context.

    By itself, napari tells layers of a pan only after it has drawn it, with a black margin.

    Parameters
    ----------
    viewer
        One of `viewers_with_windows`.
    context
        Makes a context manager. A screenshot of the canvas has its final size by then.

    Returns
    -------
    callable
        Undoes this.
    """
    window = viewer.window
    qt_viewer = window._qt_viewer
    canvas = qt_viewer.canvas
    stock_resize = qt_viewer.resize_canvas
    stock_of_canvas = canvas.screenshot
    stock_of_window = window._screenshot

    drawing = canvas._scene_canvas.events.draw

    def before_drawing(event: Any) -> None:
        canvas.on_draw(event)

    def of_canvas() -> Any:
        with context():
            return stock_of_canvas()

    def of_window(*arguments: Any, canvas_only: bool = False, **options: Any) -> Any:
        if canvas_only:
            return stock_of_window(*arguments, canvas_only=True, **options)
        of_canvas()  # this draws the canvas, so the window then holds the exact picture
        return stock_of_window(*arguments, **options)

    def resize_canvas(size: tuple[int, int] | None, scale: float) -> Any:
        # A figure of a huge volume, at one pixel a voxel, would crash the graphics driver.
        if size is not None and max(size) * scale > TEXTURE_SIDE_2D:
            raise LimitError(
                f"The picture would be {max(size) * scale:,.0f} pixels long, "
                f"and the limit is {TEXTURE_SIDE_2D:,}",
                advice="Take a screenshot, or export the figure at a smaller scale.",
            )
        return stock_resize(size, scale)

    def undo() -> None:
        qt_viewer.resize_canvas = stock_resize
        drawing.disconnect(before_drawing)
        canvas.screenshot = stock_of_canvas
        window._screenshot = stock_of_window

    drawing.connect(before_drawing, position="first")
    qt_viewer.resize_canvas = resize_canvas
    canvas.screenshot = of_canvas
    window._screenshot = of_window
    return undo


def level_for_zoom(seen: NDArray[Any], screen: NDArray[Any], factors: NDArray[Any]) -> int:
    """Choose a level in 2D by napari's own rule.

    Parameters
    ----------
    seen, screen
        The height and width of the view, in voxels of level 0 and in pixels.
    factors
        A row for each level, with its factors along the two axes.

    Returns
    -------
    int
    """
    return int(_resolved(_CHOOSE_LEVEL)(seen, screen, factors))


class Slice(NamedTuple):
    """Where the sliders stand, for one layer.

    Attributes
    ----------
    spans
        The planes of level 0 along each axis that has a slider. None if one is outside the layer.
    displayed, is_3d
        As for `View`.
    """

    spans: dict[int, slice] | None
    displayed: tuple[int, ...]
    is_3d: bool


@dataclass(frozen=True)
class _Ticket:
    """Stands in for napari's request and for its response.

    All our work is done when the response is applied. That is on the GUI thread, whether or not
    napari slices asynchronously.
    """

    id: int
    request_id: int

    def __call__(self) -> _Ticket:
        return self


@functools.cache
def _converted_response_class() -> Any:
    def to_displayed(self: Any, converter: Any) -> Any:
        return self

    return type("ConvertedResponse", (_resolved(_RESPONSE),), {"to_displayed": to_displayed})


class LayerHook:
    """Takes over the slicing and the picking of one layer.

    Parameters
    ----------
    layer, state
        As `watch_new_layers` gives them.
    display
        Decides what is shown.

    Attributes
    ----------
    is_request_open
        Whether napari has asked for a slice, and is yet to come back for it.
    """

    def __init__(self, layer: Any, state: Any, display: LayerDisplay):
        self._layer = layer
        self._state = state
        self._display = display
        self._slice_input = state._slice_input  # of the latest request
        self._outdated_input = None  # the sliders as they stood before an asynchronous request
        self.is_request_open = False
        self._is_for_status = threading.local()  # napari asks for the status on a thread of its own

        self._replace(state, "_make_slice_request", self._make_async_request)
        self._replace(state, "_make_slice_request_internal", self._make_request)
        self._replace(state, "_update_slice_response", self._apply_response)
        self._replace(layer, "_slice_dims", self._slice_dims)
        self._replace(layer, "_update_level_and_corners", self._before_drawing)
        self._replace(layer, "_get_value", self._get_value)
        self._replace(layer, "_get_value_ray", self._get_value_ray)
        self._replace(layer, "get_status", self._without_waiting)
        self._replace(layer, "_get_tooltip_text", self._without_waiting)
        if isinstance(layer, napari.layers.Labels):
            for name in ("paint", "paint_polygon", "fill", "data_setitem"):
                self._replace(layer, name, self._on_exact_slice)
        else:
            self._replace(layer, "_calc_data_range", self._calc_data_range)

    @property
    def to_world(self) -> NDArray[np.float64]:
        """The homogeneous matrix from the layer's voxels to the world, in the layer's units."""
        return np.asarray(self._layer._data_to_world.affine_matrix)

    def converted(self, voxels: Voxels) -> Voxels:
        """Turn voxels into what the graphics card gets, such as ids into colour numbers.

        Parameters
        ----------
        voxels
            With only the displayed axes.

        Returns
        -------
        ndarray
        """
        return np.asarray(self._layer._raw_to_displayed(voxels))

    def set_picture(self, picture: Picture, converted: Voxels, is_exact: bool) -> None:
        """Make a picture the layer's slice. It is not drawn until napari or `redraw` says so.

        Parameters
        ----------
        picture, converted
            The picture, and what `converted` gives for its image.
        is_exact
            Automatic contrast follows only an exact picture, or it would flash.
        """
        if self._layer.multiscale and self._display.is_in_window:
            self._layer._data_level = picture.frame.level.number
            self._layer.corner_pixels = self._corner_pixels(picture)
        image_view = _resolved(_IMAGE_VIEW)
        thumbnail = picture.thumbnail
        response = _converted_response_class()(
            image=image_view(picture.image, converted),
            thumbnail=image_view(thumbnail, thumbnail),  # napari draws it from the raw values
            tile_to_data=self._tile_to_data(picture),
            slice_input=self._slice_input,
            request_id=_resolved(_NEXT_ID)(),
        )
        self._set_response(response, is_exact)

    def set_nothing(self) -> None:
        """Make the layer's slice an empty one."""
        response = _resolved(_RESPONSE).make_empty(
            slice_input=self._slice_input,
            rgb=len(self._layer.data.shape) != self._layer.ndim,
            dtype=self._layer.dtype,
        )
        self._set_response(response, is_exact=False)

    def redraw(self) -> None:
        """Send the layer's slice to the screen and to its thumbnail."""
        self._layer._refresh_sync(data_displayed=True, thumbnail=True)

    def _set_response(self, response: Any, is_exact: bool) -> None:
        self.is_request_open = False
        # What the subclass for images adds to this method is the automatic contrast.
        state_class = type(self._state) if is_exact else _resolved(_STATE)
        state_class._update_slice_response(self._state, response)
        self._state._set_loaded(True)  # or napari would not draw a stroke that is made right now

    @staticmethod
    def _replace(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
        """Replace one object's method. The replacement gets the stock method first."""
        stock = getattr(owner, name)
        setattr(owner, name, functools.update_wrapper(functools.partial(replacement, stock), stock))

    def _slice_dims(self, stock: Any, dims: Any, force: bool = False) -> None:
        is_blank = self._display.follow_viewer(dims)
        stock(dims, force)
        if is_blank:  # napari slices again only if the sliders have moved
            self._layer.refresh(extent=False)

    def _make_async_request(self, stock: Any, dims: Any) -> Any:
        self._display.follow_viewer(dims)
        self._outdated_input = self._state._slice_input
        return stock(dims)

    def _make_request(self, stock: Any, *, slice_input: Any, data_slice: Any, **others: Any) -> Any:
        if not self._display.is_in_charge:
            return stock(slice_input=slice_input, data_slice=data_slice, **others)
        # While an asynchronous slice is under way, `layer.set_view_slice` asks for the old one.
        is_outdated = self.is_request_open and slice_input is self._outdated_input
        if not is_outdated:
            self._slice_input = slice_input
            spans = self._spans(slice_input, data_slice)
            displayed = tuple(map(int, slice_input.displayed))
            self._display.note_slice(Slice(spans, displayed, slice_input.ndisplay == 3))
        self.is_request_open = True
        number = _resolved(_NEXT_ID)()
        return _Ticket(number, number)

    def _spans(self, slice_input: Any, data_slice: Any) -> dict[int, slice] | None:
        """Round the sliders to planes of level 0, as napari does."""
        if self._layer.projection_mode == "none":
            no_margins = (0,) * data_slice.ndim
            data_slice = replace(data_slice, margin_left=no_margins, margin_right=no_margins)
        slices = _resolved(_REQUEST)._data_slice_to_slices(data_slice, slice_input.displayed)
        spans = {}
        for axis in map(int, slice_input.not_displayed):
            size = self._layer.data.shape[axis]
            last = np.round(data_slice.point[axis] + data_slice.margin_right[axis])
            if last < 0 or slices[axis].start >= size:
                return None
            spans[axis] = slice(slices[axis].start, min(slices[axis].stop, size))
        return spans

    def _apply_response(self, stock: Any, response: Any) -> None:
        if not isinstance(response, _Ticket):
            stock(response)
        elif self.is_request_open and self._display.is_in_charge:
            self._display.set_slice()

    def _before_drawing(self, stock: Any, *arguments: Any, **options: Any) -> None:
        display = self._display
        display.follow_camera()
        if not (display.is_in_window and self._layer.multiscale and display.is_in_charge):
            stock(*arguments, **options)

    def _on_exact_slice(self, stock: Any, *arguments: Any, **options: Any) -> Any:
        self._display.make_exact()
        return stock(*arguments, **options)

    def _calc_data_range(self, stock: Any, mode: str = "data") -> Any:
        """Measure the true voxels, and neither a preview nor the hatching of a failed chunk."""
        self._display.make_exact()
        frame = self._display.viewport.frame
        if mode != "slice" or frame is None or not frame.failures:
            return stock(mode)
        voxels = frame.readable_voxels()
        if voxels.size == 0:
            return tuple(self._layer.contrast_limits)
        return _resolved(_DATA_RANGE)(voxels)

    def _without_waiting(self, stock: Any, *arguments: Any, **options: Any) -> Any:
        self._is_for_status.value = True
        try:
            return stock(*arguments, **options)
        finally:
            self._is_for_status.value = False

    @property
    def _may_wait(self) -> bool:
        return not getattr(self._is_for_status, "value", False)

    def _get_value(self, stock: Any, position: Any) -> Any:
        if not self._display.is_in_charge:
            return stock(position)
        return self._display.value_at(np.asarray(position)[-self._layer.ndim :], self._may_wait)

    def _get_value_ray(
        self, stock: Any, start_point: Any, end_point: Any, dims_displayed: list[int]
    ) -> Any:
        if not self._display.is_in_charge:
            return stock(start_point, end_point, dims_displayed)
        if start_point is None or end_point is None or len(dims_displayed) != 3:
            return None
        ends = np.array([start_point, end_point])[:, dims_displayed]
        values = self._display.values_along(ends, self._may_wait)
        return None if values is None else self._layer._calculate_value_from_ray(values)

    def _corner_pixels(self, picture: Picture) -> NDArray[np.int_]:
        corners = np.zeros((2, self._layer.ndim), int)
        for axis in picture.frame.view.displayed:
            span = picture.frame.box[axis]
            corners[:, axis] = span.start, span.stop - 1
        return corners

    def _tile_to_data(self, picture: Picture) -> Affine:
        """Place a picture exactly over level 0, given what napari's drawing then adds."""
        layer = self._layer
        displayed = list(picture.frame.view.displayed)
        scale = np.ones(layer.ndim)
        translate = np.zeros(layer.ndim)
        scale[displayed] = np.array(picture.frame.level.factors)[displayed]
        translate[displayed] = picture.corner[displayed]
        if picture.frame.view.is_3d and layer.multiscale:
            # In 3D, a translation is that of a voxel's centre. napari allows for this itself, but
            # by the ratio of the levels' shapes and without the layer's rotation, which is undone.
            added = (layer.downsample_factors[layer.data_level] - 1) / 2 * layer.scale
            added = added[displayed] / self._display.unit_ratios[displayed]
            linear = self.to_world[np.ix_(displayed, displayed)]
            translate[displayed] += (scale[displayed] - 1) / 2 - np.linalg.pinv(linear) @ added
        return Affine(name="tile2data", scale=scale, translate=translate, ndim=layer.ndim)
