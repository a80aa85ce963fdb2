"""One layer's picture over time: what is shown at once, and what is loaded to sharpen it."""

from __future__ import annotations

import math
import time
import weakref
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from napari_volio.arrays.boxes import Box, cells_under, covers, overlap, shape_of, shifted
from napari_volio.arrays.cache import cache
from napari_volio.arrays.scheduler import Request, Urgency, scheduler
from napari_volio.display.ahead import Lookahead, request_for_cache
from napari_volio.display.first_plane import is_worth_showing_first, read_past_cache
from napari_volio.display.frames import Frame
from napari_volio.display.levels import Level
from napari_volio.display.pictures import Picture, preview
from napari_volio.display.views import Choice, View, box_to_draw, choose, whole_planes
from napari_volio.limits import MIB

# A coarser level is loaded first if it is at most this share of the work for the one after it.
_PREVIEW_SHARE = 1 / 8
# In 3D, a first, whole picture is loaded if it takes no more than this, or half of the sharp one.
_OVERVIEW_BYTES_3D = 64 * MIB
# While a frame loads, a zoom that leaves less than this share of it in view starts a new one.
_LEAST_SHARE_IN_VIEW = 0.5
# A view counts as moving until it has stood still for this long.
_SETTLING_SECONDS = 0.15
_POLLING_SECONDS = 0.005


class Progress(NamedTuple):
    """How far a viewport has got with its view.

    Attributes
    ----------
    levels
        How many of its frames are done.
    share
        How much of the finest has arrived. It stays 0 in 3D, where only whole levels are drawn.
    """

    levels: int
    share: float


class _Overview(NamedTuple):
    """A 3D frame of the whole volume, and the requests that load it."""

    frame: Frame
    requests: list[Request]


class Viewport:
    """Keeps the frames of one layer, and tells the scheduler what they need.

    Only one thread may use it.

    Attributes
    ----------
    choice, frame
        What is drawn for the current view, and its voxels. None if nothing is visible.
    """

    def __init__(self) -> None:
        self.choice: Choice | None = None
        self.frame: Frame | None = None
        self._coarser: list[Frame] = []  # the finest first
        self._earlier: Frame | None = None  # the last one of this slab that was finished
        self._overview: _Overview | None = None
        self._requests: list[Request] = []
        self._lookahead = Lookahead()
        self._changed_at = 0.0
        weakref.finalize(self, cache.unpin, id(self))

    @property
    def is_loading(self) -> bool:
        """Whether the picture is yet to get sharper."""
        return self.frame is not None and not self.frame.done.is_set()

    @property
    def progress(self) -> Progress:
        """How much has arrived. It changes whenever there is a better picture to be had."""
        if self.frame is None:
            return Progress(0, 0)
        levels = sum(frame.done.is_set() for frame in (self.frame, *self._coarser))
        return Progress(levels, 0 if self.frame.view.is_3d else self.frame.progress)

    def has_frame_for(self, levels: Sequence[Level], view: View) -> bool:
        """Tell whether a move of the camera can do with the current frame.

        Parameters
        ----------
        levels, view
            The layer's levels, and what is visible now.

        Returns
        -------
        bool
            A frame that is larger than needed will do, unless much that it is still loading
            has left the view.
        """
        if self.frame is not None and view == self.frame.view:
            return True
        choice = choose(levels, view)
        if choice is None or self.choice is None:
            return choice is self.choice
        if choice.number != self.choice.number or choice.is_cut_down != self.choice.is_cut_down:
            return False
        if not covers(self.choice.box, choice.box):
            return False
        share_in_view = math.prod(shape_of(choice.box)) / math.prod(shape_of(self.choice.box))
        return not self.is_loading or share_in_view >= _LEAST_SHARE_IN_VIEW

    def show_exactly(self, levels: Sequence[Level], view: View) -> None:
        """Go to a view, and wait for its voxels. This raises what reading them raises.

        Parameters
        ----------
        levels, view
            The layer's levels, and what is visible.
        """
        choice = choose(levels, view)
        if choice is None:
            self.clear()
            return
        frame = self._new_frame(levels, view, choice, None)
        if self.is_loading:
            scheduler().request(self, [])
            frame.load_now()
        scheduler().request(self, self._lookahead.requests(levels, view, choice))

    def show(self, levels: Sequence[Level], view: View, stripes: tuple[float, float]) -> None:
        """Go to a view, and have what the cache lacks loaded in the background.

        Parameters
        ----------
        levels, view
            The layer's levels, and what is visible.
        stripes
            As for `Frame`.
        """
        choice = choose(levels, view)
        if choice is None:
            self.clear()
            return
        is_moving = self._is_moving(levels[choice.number], view, choice)
        is_first = self.frame is None
        frame = self._new_frame(levels, view, choice, stripes)
        if self.is_loading:
            if view.is_3d:
                self._add_overview(levels, view, choice)
            else:
                self._add_coarser_frames(levels, view, choice)
            sharp = frame.request(Urgency.SHARP)
            if is_moving and (self._coarser or view.is_3d):
                sharp.not_before = time.monotonic() + _SETTLING_SECONDS
            self._requests.append(sharp)
            if is_first and is_worth_showing_first(frame):
                frame.read = partial(read_past_cache, frame.level)
                self._requests.append(request_for_cache(frame.level, frame.box, view))
        self._requests += self._lookahead.requests(levels, view, choice)
        scheduler().request(self, self._requests)

    def finish(self) -> None:
        """Wait until the frame is loaded."""
        if self.frame is not None and self.is_loading:
            for request in self._requests:
                request.not_before = 0
            scheduler().request(self, self._requests)
            self.frame.done.wait()

    def wait_for_any_level(self, seconds: float) -> None:
        """Wait until there is a whole picture, however coarse.

        Parameters
        ----------
        seconds
            The longest time to wait.
        """
        give_up_at = time.monotonic() + seconds
        while self.frame and not self.progress.levels and time.monotonic() < give_up_at:
            self.frame.done.wait(_POLLING_SECONDS)

    def clear(self) -> None:
        """Show nothing, and drop all requests and voxels."""
        scheduler().request(self, [])
        cache.unpin(id(self))
        self.choice = None
        self.frame = None
        self._coarser = []
        self._earlier = None
        self._overview = None
        self._requests = []
        self._lookahead = Lookahead()

    def picture(self) -> Picture | None:
        """Put together the best picture that there is right now.

        Returns
        -------
        Picture or None
            It is always of the current slab. None if there is nothing to draw.
        """
        frame = self.frame
        if frame is None:
            return None
        if frame.done.is_set():
            return Picture(frame, frame.voxels)
        if frame.missing is not None:
            return preview(frame, self._coarser, self._earlier)
        # A frame of this size takes too long to put together, so a finished one stands in for it.
        stand_ins = [item for item in (self._earlier, *self._coarser) if item and item.is_exact]
        if stand_ins:
            wide_enough = (item for item in stand_ins if item.lies_under(frame.view))
            stand_in = next(wide_enough, stand_ins[0])
            return Picture(stand_in, stand_in.voxels)
        return None if frame.view.is_3d else Picture(frame, frame.voxels, is_final=False)

    def _new_frame(
        self,
        levels: Sequence[Level],
        view: View,
        choice: Choice,
        stripes: tuple[float, float] | None,
    ) -> Frame:
        if self.frame is None or self.frame.view.slab != view.slab:
            self._earlier = None
            self._overview = None
        elif self.frame.is_exact:
            self._earlier = self.frame
        self.choice = choice
        self.frame = Frame(levels[choice.number], choice.box, view, stripes)
        self._coarser = []
        self._requests = []
        self._changed_at = time.monotonic()
        cache.pin(id(self), self.frame.chunks)
        return self.frame

    def _is_moving(self, level: Level, view: View, choice: Choice) -> bool:
        """Tell whether a new frame would probably be left before it is loaded, too."""
        old = self.frame
        if old is None:
            return False
        if view.is_3d:
            return old.view.slab == view.slab and old.box != choice.box
        # A local disk has only a few reads under way, so there is little to waste.
        is_soon = time.monotonic() - self._changed_at < _SETTLING_SECONDS
        if not (level.is_remote and self.is_loading and is_soon):
            return False
        return old.level is not level or not _share_chunks(level, old.box, choice.box)

    def _add_coarser_frames(self, levels: Sequence[Level], view: View, choice: Choice) -> None:
        """Take what the cache has of the coarser levels, and request those that are cheap."""
        if choice.is_cut_down:
            return
        cost = levels[choice.number].source.decoded_bytes(choice.box)
        for level in levels[choice.number + 1 :]:
            box = box_to_draw(level, view)
            if box is None:
                continue
            frame = Frame(level, box, view)
            self._coarser.append(frame)
            if frame.done.is_set():
                break
            coarser_cost = level.source.decoded_bytes(box)
            if coarser_cost <= _PREVIEW_SHARE * cost:
                cost = coarser_cost
                self._requests.insert(0, frame.request(Urgency.COARSE))

    def _add_overview(self, levels: Sequence[Level], view: View, choice: Choice) -> None:
        """Keep a picture of the whole volume, which stays right however the camera turns."""
        earlier = self._earlier
        if earlier is not None and earlier.box == whole_planes(earlier.level, view):
            self._overview = _Overview(earlier, requests=[])
        elif self._overview is None:
            self._overview = _coarsest_overview(levels, view, choice)
        if self._overview is not None:
            self._coarser = [self._overview.frame]
            self._requests += self._overview.requests


def _coarsest_overview(levels: Sequence[Level], view: View, choice: Choice) -> _Overview | None:
    """Plan to load the whole coarsest level, if that is quicker than the sharp picture."""
    coarsest = levels[-1]
    box = whole_planes(coarsest, view)
    if choice.number == coarsest.number or not covers(coarsest.extent, box):
        return None
    sharp_cost = levels[choice.number].source.decoded_bytes(choice.box)
    if coarsest.source.decoded_bytes(box) > max(_OVERVIEW_BYTES_3D, sharp_cost / 2):
        return None
    frame = Frame(coarsest, box, view)
    return _Overview(frame, [frame.request(Urgency.COARSE)])


def _share_chunks(level: Level, box: Box, other: Box) -> bool:
    source = level.source
    cells = [cells_under(shifted(item, source.chunk_phase), source.chunks) for item in (box, other)]
    return overlap(*cells) is not None
