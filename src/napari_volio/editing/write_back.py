"""Checking a region of a label volume out, and storing the edits in its source."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from napari_volio import limits
from napari_volio.arrays.array import Array
from napari_volio.arrays.boxes import Box, cut_into_cells, relative_to, shape_of, shifted, start_of
from napari_volio.arrays.info import Origin
from napari_volio.arrays.levels import Patch, patch_between, patches_for_levels
from napari_volio.arrays.multiscale import Multiscale, as_multiscale
from napari_volio.arrays.sources.base import Source, Voxels
from napari_volio.arrays.sources.stored import verify_all
from napari_volio.arrays.sources.views import box_within
from napari_volio.datasets.level_writes import edit_lock, write_levels
from napari_volio.datasets.opening import stored_volume
from napari_volio.editing.changes import (
    changes_from,
    edited_voxels,
    patches_from,
    still_stands,
    take_back,
)
from napari_volio.editing.interruptions import refuse_if_interrupted
from napari_volio.editing.journal import Change, Entry, Journal
from napari_volio.errors import (
    ConflictError,
    DatasetNotFoundError,
    LimitError,
    OptionError,
    ReadOnlyError,
    VolioError,
    writing_to,
)
from napari_volio.geometry.roi import RoiLike
from napari_volio.storage.files import remove, rename
from napari_volio.storage.interrupts import interrupts_deferred
from napari_volio.storage.locks import locked, wait_until_free

_COMPARED_BYTES = 8 * limits.MIB


@dataclass
class Checkout:
    """An editable copy of a region. Edit `voxels`, then pass this to `write_back`.

    Attributes
    ----------
    array
        The region in its source, which says where the voxels lie.
    voxels
        The copy.
    original
        What the source held at the check-out, or after the last write-back.
    """

    array: Array
    voxels: Voxels
    original: Voxels
    _written_over: list[tuple[Voxels, Voxels]] = field(default_factory=list, repr=False)

    def note_written(self, patches: Sequence[Patch], box: Box) -> None:
        """Count `patches` as stored. `box` is where this region lies in the source."""
        original = self.original.reshape(shape_of(box))
        parts = [original[relative_to(patch.box, start_of(box))] for patch in patches]
        self._written_over = [(part, part.copy()) for part in parts]
        for part, patch in zip(parts, patches, strict=True):
            part[...] = patch.values

    def note_undo(self) -> None:
        """Count the edits of the last write-back as changes again, since it was undone."""
        for part_of_original, old_values in self._written_over:
            part_of_original[...] = old_values
        self._written_over = []


def check_out(source: Array | Multiscale, roi: RoiLike) -> Checkout:
    """Copy a region of a label volume for editing. The source is not touched.

    Parameters
    ----------
    source
        Opened from a file, at its finest level.
    roi
        It is grown to the voxel grid, and clipped.

    Returns
    -------
    Checkout
        If another program is writing back just now, this waits for it.

    Raises
    ------
    ReadOnlyError
        If the volume cannot be written.
    ConflictError
        If a write-back to it was interrupted, or if it has been replaced.
    LimitError
        If the region is over 1 GiB.
    """
    array = as_multiscale(source).crop(roi)[0]
    if array.dtype.kind not in "iub":
        raise OptionError(f"{array.label} holds {array.dtype}, not labels")
    if array.source.nbytes > limits.CHECKOUT_BYTES:
        raise LimitError(f"{array.roi} of {array.label} is over 1 GiB; edit a smaller region")
    volume, origin, home = _stored(array)
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(edit_lock(home)))
        except OSError:  # who may only look can still wait
            wait_until_free(edit_lock(home))
        refuse_if_interrupted(origin)
        original = volume[0].source.read(_box_in(volume[0], array)).reshape(array.shape)
    return Checkout(array, original.copy(), original)


def write_back(checkout: Checkout, voxels: ArrayLike | None = None) -> int:
    """Store the changed voxels of a check-out in every level of its source.

    Parameters
    ----------
    checkout
        It can be edited and written back again afterwards.
    voxels
        What to store in place of `checkout.voxels`.

    Returns
    -------
    int
        The number of voxels that changed.

    Raises
    ------
    ConflictError
        If the region has changed since the check-out. Nothing is written then.
    DestinationError
        If writing fails. What was written is taken back, where that is possible.
    """
    edited = np.asarray(checkout.voxels if voxels is None else voxels)
    if edited.shape != checkout.original.shape:
        raise _unfit(checkout)
    with _editing(checkout.array) as (volume, origin, journal):
        refuse_if_interrupted(origin)
        box = _box_in(volume[0], checkout.array)
        patches = _edits(checkout, edited, volume[0].source, box)
        if not patches:
            return 0
        changes = changes_from(volume, patches_for_levels(volume, patches, labels=True))
        with interrupts_deferred():  # it is soon done, and taking it back would take as long
            _write_journalled(volume, changes, journal)
            checkout.note_written(patches, box)
    return edited_voxels(changes)


def _write_journalled(volume: Multiscale, changes: Sequence[Change], journal: Journal) -> None:
    try:
        journal.begin(volume, changes)
        write_levels(volume, patches_from(changes, len(volume)))
        journal.finish()
    except BaseException:
        with suppress(OSError, VolioError):  # or else it stays interrupted
            take_back(volume, Entry(changes, {}))
            remove(journal.pending)
        raise


def undo_write_back(source: Array | Multiscale) -> int:
    """Take back an interrupted write-back, or else the last one, in every level.

    Parameters
    ----------
    source
        The volume, opened at its finest level.

    Returns
    -------
    int
        The number of voxels that the write-back had changed.

    Raises
    ------
    DatasetNotFoundError
        If there is no write-back to undo.
    ConflictError
        If its voxels have been edited since, or the volume has been replaced.
    """
    with _editing(as_multiscale(source)[0]) as (volume, origin, journal):
        if not (journal.pending.exists() or journal.last.exists()):
            raise DatasetNotFoundError(f"{origin.location} has no write-back to undo")
        is_interrupted = journal.pending.exists()
        entry = journal.read(journal.pending if is_interrupted else journal.last, volume)
        if entry is None or not (is_interrupted or still_stands(volume, entry, level=0)):
            raise ConflictError(
                f"{origin.location} was replaced, or edited there again; nothing was undone"
            )
        with interrupts_deferred():
            if not is_interrupted:
                rename(journal.last, journal.pending)
            try:
                take_back(volume, entry)
            except BaseException:
                with suppress(OSError, VolioError):
                    if not is_interrupted and still_stands(volume, entry):
                        journal.finish()
                raise
            remove(journal.pending)
    return edited_voxels(entry.changes)


def _stored(array: Array) -> tuple[Multiscale, Origin, Path]:
    """The whole volume, writable and with all its stored levels, and where it is."""
    origin = array.origin
    if origin is None:
        raise ReadOnlyError("only a volume that was opened from a file can be written back")
    volume = stored_volume(origin)
    if origin.level:
        raise ReadOnlyError(f"{array.label}: edit the finest level; the others follow from it")
    for level in volume:
        if reason := level.source.why_read_only:
            raise ReadOnlyError(reason)
    if origin.home is None:
        raise ReadOnlyError(f"{array.label} is not stored on this computer's disks")
    return volume, origin, origin.home


@contextmanager
def _editing(array: Array) -> Iterator[tuple[Multiscale, Origin, Journal]]:
    volume, origin, home = _stored(array)
    with writing_to(origin.location), locked(edit_lock(home)):
        yield volume, origin, Journal(origin, home)


def _box_in(stored: Array, array: Array) -> Box:
    """Not by its Roi, since the user may have moved it."""
    verify_all(array.source)
    box = box_within(array.source, stored.source)
    if box is None:
        raise ConflictError(f"{array.label} is stored with another shape or order of axes")
    return box


def _unfit(checkout: Checkout) -> OptionError:
    original = checkout.original
    return OptionError(f"{checkout.array.label} takes {original.dtype} ids of {original.shape}")


def _edits(checkout: Checkout, edited: Voxels, source: Source, box: Box) -> list[Patch]:
    """One patch for each chunk with an edit. The region is compared a few chunks at a time."""
    original, edited = checkout.original.reshape(shape_of(box)), edited.reshape(shape_of(box))
    block = list(source.chunks)
    for axis in reversed(range(len(block))):
        room = max(1, _COMPARED_BYTES // (math.prod(block) * source.dtype.itemsize))
        block[axis] *= min(room, -(-source.shape[axis] // block[axis]))
    patches = []
    for _, _, in_region in cut_into_cells(shifted(box, source.chunk_phase), tuple(block)):
        in_source = shifted(in_region, start_of(box))
        old, new = source.read(in_source), edited[in_region].astype(source.dtype)
        if not np.array_equal(new, edited[in_region]):
            raise _unfit(checkout)
        if not np.array_equal(old, original[in_region]):
            raise ConflictError(
                f"{checkout.array.label} changed in this region since it was checked out, so "
                "nothing was written; save your edits elsewhere, and check the region out again"
            )
        if not np.array_equal(old, new):
            for _, _, part in cut_into_cells(shifted(in_source, source.chunk_phase), source.chunks):
                part_box = shifted(part, start_of(in_source))
                if patch := patch_between(part_box, old[part], new[part].copy()):
                    patches.append(patch)
    return patches
