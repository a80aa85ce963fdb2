"""Checking a region of a label volume out, and storing the edits in its source."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from napari_volio import limits
from napari_volio.arrays.array import Array
from napari_volio.arrays.boxes import Box, cut, shifted, start_of
from napari_volio.arrays.multiscale import Multiscale, as_multiscale
from napari_volio.arrays.source import Source, Voxels
from napari_volio.arrays.tracing import box_within
from napari_volio.datasets.opening import stored_volume
from napari_volio.errors import (
    ConflictError,
    CorruptDataError,
    DatasetNotFoundError,
    LimitError,
    OptionError,
    ReadOnlyError,
)
from napari_volio.export.built_pyramid import restamp, with_built_levels
from napari_volio.export.journal import Change, Journal
from napari_volio.export.level_updates import bounding_box, changes_for
from napari_volio.folders import lock
from napari_volio.geometry.roi import RoiLike


@dataclass
class Checkout:
    """Edit `voxels`, then pass this to `write_back`. `array` says where they lie."""

    array: Array
    voxels: Voxels
    original: Voxels
    written_over: Voxels | None = None  # what `original` was before the last write-back


def check_out(source: Array | Multiscale, roi: RoiLike) -> Checkout:
    """An editable copy of `roi`, grown to the grid and clipped. The source is not touched."""
    array = as_multiscale(source).crop(roi)[0]
    if array.dtype.kind not in "iub":
        raise OptionError(f"{array.label} holds {array.dtype}, not labels")
    if array.source.nbytes > limits.CHECKOUT_BYTES:
        raise LimitError(f"{array.roi} of {array.label} is over 1 GiB; edit a smaller region")
    stored = _stored(array)[0]
    _require_recovered(stored)
    original = stored.source.read(_box_in(stored, array)).reshape(array.shape)
    return Checkout(array, original.copy(), original)


def write_back(checkout: Checkout, voxels: ArrayLike | None = None) -> int:
    """Store the changed voxels in every level, and return their number."""
    edited = np.array(checkout.voxels if voxels is None else voxels)
    original = checkout.original
    if edited.shape != original.shape or not np.array_equal(edited.astype(original.dtype), edited):
        raise OptionError(f"{checkout.array.label} takes {original.dtype} ids of {original.shape}")
    with _writing(checkout.array) as (volume, journal):
        _require_recovered(volume[0])
        box = _box_in(volume[0], checkout.array)
        current = volume[0].source.read(box)
        if not np.array_equal(current.reshape(original.shape), original):
            raise ConflictError(
                f"{volume[0].label} changed in this region since it was checked out, so nothing "
                "was written; save your edits elsewhere, and check the region out again"
            )
        edited = edited.reshape(current.shape)
        differs = edited != current
        tight = bounding_box(differs)
        if tight is None:
            return 0
        in_source = shifted(tight, start_of(box))
        changes = changes_for(volume, in_source, edited[tight], differs[tight])
        journal.begin(changes)
        for level, chunks, before, after in changes:
            for part in _differing(volume[level].source, chunks, before, after):
                volume[level].source.write(shifted(part, start_of(chunks)), after[part])
        journal.finish()
    checkout.written_over = original
    checkout.original = edited.astype(original.dtype).reshape(original.shape)
    return int(differs.sum())


def undo_write_back(source: Array | Multiscale) -> int:
    """Take back an interrupted write-back, or else the last one. Returns the voxels restored."""
    with _writing(as_multiscale(source)[0]) as (volume, journal):
        interrupted = journal.pending.exists()
        if not (interrupted or journal.last.exists()):
            raise DatasetNotFoundError(f"{volume[0].label} has no write-back to undo")
        changes = journal.read(journal.pending if interrupted else journal.last)
        changes = [change for change in changes if change.level < len(volume)]
        first = changes[0]
        differs = first.before != first.after
        if not interrupted:
            if (volume[0].source.read(first.box) != first.after)[differs].any():
                raise ConflictError(f"{volume[0].label} was edited there again; nothing was undone")
            os.replace(journal.last, journal.pending)
        for change in changes:
            _restore(volume[change.level].source, change)
        journal.pending.unlink()
    return int(differs.sum())


def was_interrupted(source: Array | Multiscale) -> bool:
    """Whether a write-back stopped halfway, and `undo_write_back` is due."""
    array = as_multiscale(source)[0]
    return bool(array.origin and array.origin.locations) and Journal(array).pending.exists()


def _require_recovered(array: Array) -> None:
    if was_interrupted(array):
        raise ConflictError(f"a write-back to {array.label} was interrupted; undo it first")


def _stored(array: Array) -> Multiscale:
    """The whole volume, writable, with all its stored levels."""
    origin = array.origin
    if origin is None:
        raise ReadOnlyError("only a volume that was opened from a file can be written back")
    volume = stored_volume(origin)
    if origin.level:
        raise ReadOnlyError(f"{array.label}: edit the finest level; the others follow from it")
    for level in volume:
        if reason := level.source.why_read_only:
            raise ReadOnlyError(reason)
    return volume


def _box_in(stored: Array, array: Array) -> Box:
    """Not by its Roi, since the user may have moved it."""
    box = box_within(array.source, stored.source)
    if box is None:
        raise ConflictError(f"{array.label} is stored with another shape or order of axes")
    return box


@contextmanager
def _writing(array: Array) -> Iterator[tuple[Multiscale, Journal]]:
    stored = _stored(array)
    journal = Journal(stored[0])
    with lock("write-back", journal.folder):
        volume = with_built_levels(stored, "r+")
        yield volume, journal
        if len(volume) > len(stored):
            restamp(stored, volume[-1])


def _differing(source: Source, box: Box, before: Voxels, after: Voxels) -> Sequence[Box]:
    on_grid = shifted(box, source.chunk_phase)
    parts = (part for _, _, part in cut(on_grid, source.chunks))
    return [part for part in parts if not np.array_equal(before[part], after[part])]


def _restore(source: Source, change: Change) -> None:
    """Only voxels that still hold what we wrote, so that others' later edits stay."""
    _, box, before, after = change
    for part in _differing(source, box, before, after):
        try:
            current = source.read(shifted(part, start_of(box)))
        except CorruptDataError:  # torn by the interruption
            current = after[part]
        source.write(
            shifted(part, start_of(box)), np.where(current == after[part], before[part], current)
        )
