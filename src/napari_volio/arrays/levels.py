"""How a coarser level follows from the one above it, whatever their sizes and offsets."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from napari_volio.arrays.array import Array
from napari_volio.arrays.boxes import (
    Box,
    Index,
    box_at,
    ceil_divide,
    cell_box,
    cells_under,
    cut_into_cells,
    multiply,
    overlap,
    relative_to,
    shape_of,
    shifted,
    start_of,
    whole_box,
)
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.sources.base import Voxels
from napari_volio.arrays.sources.chunked import Computed
from napari_volio.arrays.sources.downsample import downsample
from napari_volio.arrays.threads import run_all
from napari_volio.errors import OptionError
from napari_volio.geometry.rounding import TOLERANCE

# Windows are rounded to whole voxels, so this many more coarse voxels are tried on either side.
_SEARCH_MARGIN = 2


class Patch(NamedTuple):
    """An edit of one box of a level.

    Attributes
    ----------
    box
        Where it is.
    values
        The new values of the whole box.
    changed
        A mask of those that are changes. None if all of them count as such.
    """

    box: Box
    values: Voxels
    changed: Voxels | None = None


def bounding_box(mask: Voxels) -> Box | None:
    """Find the smallest box around all that is set in a mask.

    Parameters
    ----------
    mask
        Booleans, with any number of axes.

    Returns
    -------
    Box or None
        None if nothing is set.
    """
    # On a mask of 64³, `scipy.ndimage.find_objects` takes 2.5 to 11 times as long as this.
    spans = []
    for axis in range(mask.ndim):
        other_axes = tuple(other for other in range(mask.ndim) if other != axis)
        found = np.flatnonzero(mask.any(axis=other_axes))
        if not found.size:
            return None
        spans.append(slice(int(found[0]), int(found[-1]) + 1))
    return tuple(spans)


def patch_between(box: Box, before: Voxels, after: Voxels) -> Patch | None:
    """Find the smallest patch that turns one state of a box into another.

    Parameters
    ----------
    box
        Where the voxels are in their level.
    before, after
        The old and the new voxels of the whole box.

    Returns
    -------
    Patch or None
        None if they are equal.
    """
    changed = before != after
    tight = bounding_box(changed)
    if tight is None:
        return None
    return Patch(shifted(tight, start_of(box)), after[tight], changed[tight])


def holds_ids(level: Array, labels: bool) -> bool:
    """Tell whether a level holds ids, and not means.

    Parameters
    ----------
    level
        If it is known how this was made, that decides.
    labels
        The answer otherwise.

    Returns
    -------
    bool
    """
    if level.origin is None or not level.origin.reduction:
        return labels
    return level.origin.reduction == "mode"


class LevelStep:
    """The step from one level to the next. Each coarse voxel stands for a window of finer ones.

    The ratio of the voxel sizes need not be whole, and the two levels need not share a corner. A
    window is as long as the rounded ratio. It starts at the first finer voxel whose centre lies in
    the coarse voxel.

    Parameters
    ----------
    finer, coarser
        The two levels.
    labels
        Whether a window gives its commonest id, and not its mean.

    Attributes
    ----------
    finer, coarser
        The sources of the two levels.
    factors
        The shape of a window, channel axes included.
    """

    def __init__(self, finer: Array, coarser: Array, labels: bool):
        self.finer = finer.source
        self.coarser = coarser.source
        self.labels = labels
        # The size of a coarse voxel and the start of the coarse level, both in finer voxels.
        ratios = coarser.voxel_size / finer.voxel_size
        shifts = (coarser.offset - finer.offset) / finer.voxel_size
        self._ratios = (1,) * finer.n_channel_dims + tuple(ratios)
        self._shifts = (0,) * finer.n_channel_dims + tuple(shifts)
        self.factors = tuple(max(1, round(ratio)) for ratio in self._ratios)

    def reduce(self, box: Box, patches: Sequence[Patch] = ()) -> tuple[Voxels, Voxels]:
        """Compute coarse voxels from the finer level.

        Parameters
        ----------
        box
            A box of the coarser level.
        patches
            Edits of the finer level, which are applied in memory first.

        Returns
        -------
        values : ndarray
            The voxels of the box.
        affected : ndarray
            A mask of those whose windows hold a change.
        """
        picks = self._finer_indices(box)
        needed = tuple(slice(int(indices.min()), int(indices.max()) + 1) for indices in picks)
        values, changed = self._read_patched(needed, patches)
        for axis, (indices, span) in enumerate(zip(picks, needed, strict=True)):
            # Where windows overlap or leave gaps, lay them side by side, as `downsample` expects.
            if not np.array_equal(indices, np.arange(span.start, span.stop)):
                values = values.take(indices - span.start, axis)
                changed = changed.take(indices - span.start, axis)
        return downsample(values, self.factors, self.labels), _any_in_window(changed, self.factors)

    def follow(self, patches: Sequence[Patch]) -> list[Patch]:
        """Work out what edits of the finer level change in the coarser one. Nothing is written.

        Parameters
        ----------
        patches
            Edits of the finer level.

        Returns
        -------
        list of Patch
            At most one for each chunk of the coarser level, in any order.
        """
        by_chunk: dict[Index, list[tuple[Box, Patch]]] = {}
        for patch in patches:
            affected = self._coarse_box_over(patch.box)
            if affected is None:
                continue
            on_grid = shifted(affected, self.coarser.chunk_phase)
            for index, _, in_affected in cut_into_cells(on_grid, self.coarser.chunks):
                part = shifted(in_affected, start_of(affected))
                by_chunk.setdefault(index, []).append((part, patch))
        result: list[Patch] = []
        run_all([partial(self._follow_in_chunk, edits, result) for edits in by_chunk.values()])
        return result

    def _follow_in_chunk(self, edits: list[tuple[Box, Patch]], result: list[Patch]) -> None:
        """Add one chunk's patch to `result`. An edit is a coarse box and the patch under it."""
        box = _box_around([part for part, _ in edits])
        values, affected = self.reduce(box, [patch for _, patch in edits])
        if not affected.all():  # the rest may have been made in another way, and stays
            values = np.where(affected, values, self.coarser.read(box))
        # Whatever lies over a change counts as one, so that writing again repairs every level.
        result.append(Patch(box, values, affected))

    def _read_patched(self, box: Box, patches: Sequence[Patch]) -> tuple[Voxels, Voxels]:
        """Read a box of the finer level with patches over it, and a mask of their changes."""
        overlaps = []
        for patch in patches:
            if shared := overlap(box, patch.box):
                overlaps.append((patch, shared))
        if any(shared == box for _, shared in overlaps):  # nothing stored would remain
            values = np.empty(shape_of(box), self.finer.dtype)
        else:
            values = self.finer.read(box)
        changed = np.zeros(values.shape, bool)
        for patch, shared in overlaps:
            in_box = relative_to(shared, start_of(box))
            in_patch = relative_to(shared, start_of(patch.box))
            values[in_box] = patch.values[in_patch]
            changed[in_box] = True if patch.changed is None else patch.changed[in_patch]
        return values, changed

    def _windows(self, axis: int, span: slice) -> Voxels:
        """List a row of finer indices for each coarse voxel in a span. They may reach outside."""
        edges = np.arange(span.start, span.stop) * self._ratios[axis] + self._shifts[axis]
        starts = np.ceil(edges - 0.5 - TOLERANCE).astype(np.int64)
        return np.asarray(starts[:, None] + np.arange(self.factors[axis]))

    def _finer_indices(self, box: Box) -> list[Voxels]:
        """List, for each axis, the finer voxels that a coarse box is made of, window by window."""
        picks = []
        for axis, (span, size) in enumerate(zip(box, self.finer.shape, strict=True)):
            windows = self._windows(axis, span)
            indices = windows.ravel()
            last_window_start = windows[-1, 0]
            if last_window_start < size:  # that window may be partial, as it is in an export
                indices = indices[indices < size]
            picks.append(np.clip(indices, 0, size - 1))
        return picks

    def _coarse_box_over(self, box: Box) -> Box | None:
        """Find the coarse voxels whose windows touch a box of the finer level."""
        spans = []
        for axis, span in enumerate(box):
            ratio = self._ratios[axis]
            shift = self._shifts[axis]
            start = int((span.start - shift) // ratio) - _SEARCH_MARGIN
            stop = int((span.stop - shift) // ratio) + 1 + _SEARCH_MARGIN
            tried = slice(max(0, start), min(self.coarser.shape[axis], stop))
            windows = np.clip(self._windows(axis, tried), 0, self.finer.shape[axis] - 1)
            touches = (windows[:, 0] < span.stop) & (windows[:, -1] >= span.start)
            touching = tried.start + np.flatnonzero(touches)
            if not touching.size:
                return None
            spans.append(slice(int(touching[0]), int(touching[-1]) + 1))
        return tuple(spans)


def _box_around(boxes: Sequence[Box]) -> Box:
    around = []
    for spans in zip(*boxes, strict=True):
        around.append(slice(min(span.start for span in spans), max(span.stop for span in spans)))
    return tuple(around)


def _any_in_window(mask: Voxels, factors: Sequence[int]) -> Voxels:
    if mask.all():
        return np.ones(ceil_divide(mask.shape, factors), bool)
    for axis, factor in enumerate(factors):
        if factor > 1:
            mask = np.logical_or.reduceat(mask, range(0, mask.shape[axis], factor), axis)
    return mask


def patches_for_levels(
    levels: Sequence[Array], patches: Sequence[Patch], labels: bool
) -> list[Sequence[Patch]]:
    """Carry edits of one level down through all coarser ones. Nothing is written.

    Parameters
    ----------
    levels
        From finest to coarsest.
    patches
        Edits of the first of them.
    labels
        Whether the levels hold ids, where it is not known how they were made.

    Returns
    -------
    list
        The patches of each level, starting with `patches` itself.
    """
    by_level = [patches]
    for finer, coarser in itertools.pairwise(levels):
        step = LevelStep(finer, coarser, holds_ids(coarser, labels))
        by_level.append(step.follow(by_level[-1]))
    return by_level


class Recomputed(Computed):
    """A stand-in for a stored level: it has the same grid, but is computed from the level above.

    Parameters
    ----------
    finer, coarser, labels
        As for `LevelStep`. The voxels of `coarser` are never read.
    """

    def __init__(self, finer: Array, coarser: Array, labels: bool):
        self.step = LevelStep(finer, coarser, labels)
        super().__init__(finer.source, coarser.shape, coarser.source.chunks)

    def decoded_bytes(self, box: Box) -> int:
        cells = cells_under(box, self.chunks)  # each chunk is computed whole
        cell = multiply(self.chunks, self.step.factors)
        in_base = box_at(multiply(start_of(cells), cell), multiply(shape_of(cells), cell))
        return self.base.decoded_bytes(overlap(in_base, whole_box(self.base.shape)) or in_base)

    def load(self, indices: Sequence[Index]) -> Iterator[Voxels]:
        for index in indices:
            values, _ = self.step.reduce(cell_box(index, self.chunks, self.shape))
            yield values


def as_labels(volume: Multiscale) -> Multiscale:
    """Take a volume's values as ids.

    Parameters
    ----------
    volume
        It may have been opened as an image.

    Returns
    -------
    Multiscale
        Levels that are known to hold means are computed afresh, since a mean of ids is no id.

    Raises
    ------
    OptionError
        If it holds floats, or if its finest level is itself one of means.
    """
    finest = volume[0]
    if finest.dtype.kind == "f":
        raise OptionError(f"A volume that holds {finest.dtype} cannot be labels", finest.label)
    if not holds_ids(finest, labels=True):
        raise OptionError("This level holds means, not ids", finest.label, "Start from level 0.")
    levels = [finest]
    for level in volume.levels[1:]:
        if level.origin and not holds_ids(level, labels=True):
            origin = replace(level.origin, reduction="mode")
            source = Recomputed(levels[-1], level, labels=True)
            level = Array.placed(source, level.placement, level.channel_axes, level.info, origin)
        levels.append(level)
    return Multiscale(levels).with_info(is_labels=True)
