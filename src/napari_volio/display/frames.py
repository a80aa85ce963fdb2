"""The voxels of one picture, which fill in as its chunks arrive."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_volio.arrays.boxes import (
    Box,
    cells_touched,
    covers,
    cut_into_cells,
    overlap,
    relative_to,
    shape_of,
    shifted,
    start_of,
    with_span,
)
from napari_volio.arrays.cache import ChunkSet
from napari_volio.arrays.scheduler import Request, Urgency
from napari_volio.arrays.sources.base import Voxels
from napari_volio.arrays.sources.chunked import Chunked, has_changed_since
from napari_volio.arrays.sources.peeking import peek
from napari_volio.display.levels import Level
from napari_volio.display.tiles import Tiles
from napari_volio.display.views import View
from napari_volio.limits import MIB

# Beyond these, even copying from the cache would hold up the window, and is left to other threads.
_MOST_PEEKED_BYTES = 64 * MIB
_MOST_PEEKED_CHUNKS = 8192
_MOST_MASKED_VOXELS = 2**26
_STRIPES_PER_CHUNK = 8
_WIDTHS_BETWEEN_BARS = 3


class Failure(NamedTuple):
    """A part of a frame that could not be read.

    Attributes
    ----------
    box
        Where it is in the level.
    error
        What reading it raised.
    """

    box: Box
    error: Exception


class Frame:
    """One box of one level. It starts with what the cache holds, and `request` loads the rest.

    A frame has its own copy of its voxels, so it is finished even if the cache is too small for it.

    Parameters
    ----------
    level, box
        The level, and the box of it.
    view
        What it is drawn for.
    stripes
        The two values in which a part that cannot be read is hatched. None leaves it missing.

    Attributes
    ----------
    voxels
        With all axes of the layer. A thick slice is flattened. What has not arrived is 0.
    missing
        A mask of what has not arrived. None for a frame that is too large to keep one.
    chunks
        The chunks under it, as far as they are known.
    failures
        The parts that could not be read.
    done
        Is set when nothing more will arrive.
    read
        The function that reads a box of the level for it.
    """

    def __init__(
        self, level: Level, box: Box, view: View, stripes: tuple[float, float] | None = None
    ):
        self.level = level
        self.box = box
        self.view = view
        self.failures: list[Failure] = []
        self.done = threading.Event()
        self.chunks = ChunkSet()
        self.missing: NDArray[np.bool_] | None = None
        self.read: Callable[[Box], Voxels] = partial(level.source.read, cached=True)
        self._stripes = stripes
        self._up_to_date_at = Chunked.last_change_anywhere
        self._lock = threading.Lock()
        self._tile_count = 0
        self._finished_tiles = 0
        if self._is_quick_to_peek():
            self._start_from_cache()
        else:
            self._start_empty()

    @property
    def progress(self) -> float:
        """The share of the work that is done, from 0 to 1."""
        if self.done.is_set():
            return 1.0
        return self._finished_tiles / max(1, self._tile_count)

    @property
    def is_empty(self) -> bool:
        """Whether nothing has arrived yet."""
        if self.missing is None:
            return self.progress == 0
        return bool(self.missing.all())

    @property
    def is_exact(self) -> bool:
        """Whether all voxels are the true ones."""
        return self.done.is_set() and not self.failures

    def is_outdated(self) -> bool:
        """Tell whether its volume has been written to since it was made.

        Returns
        -------
        bool
            Only writes and exports through napari-volio, in this process, are known.
        """
        latest_change = Chunked.last_change_anywhere
        if has_changed_since(self.level.source, self._up_to_date_at):
            return True
        self._up_to_date_at = latest_change
        return False

    def has(self, box: Box) -> bool:
        """Tell whether some voxels have arrived.

        Parameters
        ----------
        box
            In the level, and within this frame's slab.

        Returns
        -------
        bool
        """
        if not covers(self.box, box) or any(overlap(box, bad.box) for bad in self.failures):
            return False
        if self.missing is None:
            return self.done.is_set()
        return not self.missing[self.place_of(box)].any()

    def lies_under(self, view: View) -> bool:
        """Tell whether this frame reaches as far as a view does.

        Parameters
        ----------
        view
            One of the same slab.

        Returns
        -------
        bool
        """
        needed = overlap(self.level.box_over(view.box), self.level.extent)
        return needed is not None and covers(self.box, needed)

    def place_of(self, box: Box) -> Box:
        """Find voxels of the level in this frame.

        Parameters
        ----------
        box
            A part of the frame's box.

        Returns
        -------
        Box
            An index for `voxels` and `missing`.
        """
        place = relative_to(box, start_of(self.box))
        for axis in self.view.sliced:
            place = with_span(place, axis, 0, 1)
        return place

    def request(self, urgency: Urgency) -> Request:
        """Plan the loading of what is missing. Call this only once.

        Parameters
        ----------
        urgency
            As for `Request`.

        Returns
        -------
        Request
            For the scheduler.
        """
        tiles = Tiles(self.level, self.box, self.view)
        self._tile_count = len(tiles)
        return Request(
            lambda number: self._load_tile(tiles[number]), len(tiles), urgency, self.level.is_remote
        )

    def load_now(self) -> None:
        """Read all that is missing on this thread. Errors are raised, and not marked."""
        if not self.done.is_set():
            self.voxels = self.view.flattened(self.read(self.box))
            self.missing = None
            self.done.set()

    def readable_voxels(self) -> Voxels:
        """Collect the voxels outside the parts that could not be read.

        Returns
        -------
        ndarray
            Their values, in one row.
        """
        is_readable = np.ones(self.voxels.shape, bool)
        for failure in self.failures:
            is_readable[self.place_of(failure.box)] = False
        return self.voxels[is_readable]

    def hatch_again(self, stripes: tuple[float, float]) -> bool:
        """Keep the hatching of a finished frame visible after the layer's colours have changed.

        Parameters
        ----------
        stripes
            As for the class.

        Returns
        -------
        bool
            Whether the voxels have changed.
        """
        if not (self.failures and self.done.is_set()) or stripes == self._stripes:
            return False
        self._stripes = stripes
        for failure in self.failures:
            self._hatch(failure.box)
        return True

    def _is_quick_to_peek(self) -> bool:
        source = self.level.source
        nbytes = math.prod(shape_of(self.box)) * source.dtype.itemsize
        return (
            not self.view.is_3d
            and nbytes <= _MOST_PEEKED_BYTES
            and cells_touched(self.box, source.chunks) <= _MOST_PEEKED_CHUNKS
        )

    def _start_from_cache(self) -> None:
        voxels, missing, self.chunks = peek(self.level.source, self.box)
        self.voxels = self.view.flattened(voxels)
        if missing is None:
            self.done.set()
        elif missing.shape == self.voxels.shape:
            self.missing = missing
        else:
            self.missing = np.asarray(missing.any(axis=self.view.sliced, keepdims=True))
            self.voxels[self.missing] = 0  # or a part of the planes would pass for all of them

    def _start_empty(self) -> None:
        corner = [min(size, 2) for size in shape_of(self.box)]
        dtype = self.view.flattened(np.zeros(corner, self.level.source.dtype)).dtype
        self.voxels = np.zeros(shape_of(self.place_of(self.box)), dtype)
        if not self.view.is_3d and self.voxels.size <= _MOST_MASKED_VOXELS:
            self.missing = np.ones(self.voxels.shape, bool)

    def _load_tile(self, tile: Box) -> None:
        try:
            if not self.has(tile):
                self._load(tile)
        finally:
            with self._lock:
                self._finished_tiles += 1
                if self._finished_tiles == self._tile_count:
                    self.done.set()

    def _load(self, box: Box) -> None:
        try:
            self._store(box, self.view.flattened(self.read(box)))
        except Exception as error:  # there is no caller to raise it to, so the window reports it
            chunks = self._chunks_in(box)
            if len(chunks) == 1:
                self.failures.append(Failure(box, error))
                self._hatch(box)
                return
            for chunk in chunks:  # so that one bad chunk does not hide its neighbours
                self._load(chunk)

    def _store(self, box: Box, voxels: Voxels) -> None:
        place = self.place_of(box)
        self.voxels[place] = voxels
        if self.missing is not None:  # only now, since the window reads both without a lock
            self.missing[place] = False

    def _chunks_in(self, box: Box) -> list[Box]:
        """Cut a box at the edges of chunks, along the displayed axes only."""
        source = self.level.source
        on_grid = shifted(box, source.chunk_phase)
        cell = [span.stop for span in on_grid]
        for axis in self.view.displayed:
            cell[axis] = source.chunks[axis]
        cuts = cut_into_cells(on_grid, tuple(cell))
        return [shifted(in_box, start_of(box)) for _, _, in_box in cuts]

    def _hatch(self, box: Box) -> None:
        if self._stripes is not None:
            stripes = np.array(self._stripes, self.level.source.dtype)
            self._store(box, stripes[_hatching(box, self.view.displayed)])


def _hatching(box: Box, displayed: tuple[int, ...]) -> Voxels:
    """Make a pattern of 0 and 1 that no one takes for data. It broadcasts to the box."""
    width = max(1, min(shape_of(box)[axis] for axis in displayed) // _STRIPES_PER_CHUNK)
    positions = [np.ogrid[box][axis] for axis in displayed]
    if len(displayed) == 2:
        return np.asarray(sum(positions) // width % 2)
    # Stripes would be seen as a solid block in 3D, so it is a cage of thin bars.
    on_grid = sum(position % (_WIDTHS_BETWEEN_BARS * width) == 0 for position in positions)
    return np.asarray(np.greater_equal(on_grid, 2), "u1")
