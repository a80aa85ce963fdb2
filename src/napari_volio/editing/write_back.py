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
from napari_volio.arrays.boxes import (
    Box,
    Shape,
    ceil_divide,
    cut_into_cells,
    relative_to,
    shape_of,
    shifted,
    start_of,
)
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
from napari_volio.editing.entries import Change, Entry
from napari_volio.editing.interruptions import refuse_if_interrupted
from napari_volio.editing.journal import Journal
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

# A region is compared with its source in blocks of about this size.
_COMPARED_BYTES = 8 * limits.MIB


@dataclass
class Checkout:
    """An editable copy of a region of a label volume.

    Get one from `check_out`, edit its `voxels`, and pass it to `write_back`. You can go on editing
    afterwards, and write it back again.

    Attributes
    ----------
    array
        The region in its source. Its `roi` and `voxel_size` say where the voxels lie.
    voxels
        The copy, as a numpy array to edit.
    original
        What the source held at the check-out, or after the last write-back. Do not edit this, since
        it is how your edits are told from those of others.

    Examples
    --------
    >>> from napari_volio import Roi, check_out, prepare_ds
    >>> cells = prepare_ds("a.zarr", "cells", Roi((0, 0), (64, 64)), (1, 1), "uint32")
    >>> checkout = check_out(cells, Roi((8, 8), (4, 4)))
    >>> checkout.voxels[0] = 7
    >>> int((checkout.voxels != checkout.original).sum())
    4
    """

    array: Array
    voxels: Voxels
    original: Voxels
    # For each patch of the last write-back: its view of `original`, and the values that were there.
    _written_over: list[tuple[Voxels, Voxels]] = field(default_factory=list, repr=False)

    def note_undo(self) -> None:
        """Count the edits of the last write-back as changes again.

        Call this after `undo_write_back`, if you want to write this check-out back once more.
        Without it, the undo looks like somebody else's edit, and `write_back` refuses.
        """
        for part_of_original, old_values in self._written_over:
            part_of_original[...] = old_values
        self._written_over = []

    def _note_written(self, patches: Sequence[Patch], box: Box) -> None:
        """Count patches as stored. `box` is where this region lies in the source."""
        original = self.original.reshape(shape_of(box))
        parts = [original[relative_to(patch.box, start_of(box))] for patch in patches]
        self._written_over = [(part, part.copy()) for part in parts]
        for part, patch in zip(parts, patches, strict=True):
            part[...] = patch.values


def check_out(source: Array | Multiscale, roi: RoiLike) -> Checkout:
    """Copy a region of a label volume for editing. The source is not changed.

    If a write-back to the volume is running, in this program or another, this waits for it.

    Parameters
    ----------
    source
        A volume in a local Zarr, N5, HDF5 or uncompressed TIFF, opened at its finest level. It need
        not have been opened for writing.
    roi
        The region, in world units. It is grown to the voxel grid, and clipped to the volume.

    Returns
    -------
    Checkout
        Edit its `voxels`, and then pass it to `write_back`.

    Raises
    ------
    RoiError
        If the region is outside the volume.
    OptionError
        If the volume holds neither integers nor booleans.
    LimitError
        If the region is over 1 GiB.
    ReadOnlyError
        If the volume cannot be written, as Paintera's label multisets cannot, or if it is not at
        its finest level.
    ConflictError
        If a write-back to it was interrupted, or if it has been replaced.

    Examples
    --------
    >>> from napari_volio import Roi, check_out, prepare_ds
    >>> cells = prepare_ds("a.zarr", "cells", Roi((0, 0), (256, 256)), (4, 4), "uint32")
    >>> check_out(cells, Roi((8, 8), (40, 80))).voxels.shape
    (10, 20)
    """
    array = as_multiscale(source).crop(roi)[0]
    if array.dtype.kind not in "iub":
        raise OptionError(f"The volume holds {array.dtype}, not labels", array.label)
    if array.source.nbytes > limits.CHECKOUT_BYTES:
        raise LimitError(
            f"The region {array.roi} is over 1 GiB", array.label, "Edit a smaller region."
        )
    volume, origin, home = _open_for_editing(array)
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(edit_lock(home)))
        except OSError:  # someone who may not write cannot take the lock, but can wait for it
            wait_until_free(edit_lock(home))
        refuse_if_interrupted(origin)
        box = _box_in(volume[0], array)
        original = volume[0].source.read(box).reshape(array.shape)
    return Checkout(array, voxels=original.copy(), original=original)


def write_back(checkout: Checkout, voxels: ArrayLike | None = None) -> int:
    """Store the changed voxels of a check-out in every level of its source.

    The region is first read again, to make sure that nobody else has changed it. The chunks that
    will change are then saved in a journal beside the data, for `undo_write_back`, and written.

    All stored and built levels follow. In the coarser ones, only voxels over an edit change. Each
    takes the commonest id under it, or the mean in a level that napari-volio made by averaging.
    Write-backs to one volume wait for each other.

    Parameters
    ----------
    checkout
        From `check_out`. It can be edited and written back again afterwards.
    voxels
        What to store in place of `checkout.voxels`. It must have the same shape.

    Returns
    -------
    int
        The number of voxels that changed in the finest level.

    Raises
    ------
    OptionError
        If the voxels have another shape, or values that the volume's type cannot hold.
    ConflictError
        If anything in the region has changed since the check-out, or an earlier write-back was
        interrupted. Nothing is written then.
    DestinationError
        If writing fails. What was written is taken back at once. If that fails too, the write-back
        counts as interrupted until you call `undo_write_back`.

    Examples
    --------
    >>> from napari_volio import Roi, check_out, prepare_ds, write_back
    >>> cells = prepare_ds("a.zarr", "cells", Roi((0, 0), (64, 64)), (1, 1), "uint32")
    >>> cells[Roi((10, 10), (2, 3))] = 7
    >>> checkout = check_out(cells, Roi((0, 0), (32, 32)))
    >>> checkout.voxels[checkout.voxels == 7] = 3
    >>> write_back(checkout)
    6
    >>> int(cells.to_ndarray().max())
    3
    """
    edited = np.asarray(checkout.voxels if voxels is None else voxels)
    if edited.shape != checkout.original.shape:
        raise _unfit_voxels_error(checkout)
    with _editing(checkout.array) as (volume, origin, journal):
        refuse_if_interrupted(origin)
        box = _box_in(volume[0], checkout.array)
        patches = _find_edits(checkout, edited, volume[0].source, box)
        if not patches:
            return 0
        changes = changes_from(volume, patches_for_levels(volume, patches, labels=True))
        with interrupts_deferred():  # it is soon done, and taking it back would take as long
            _write_with_journal(volume, changes, journal)
            checkout._note_written(patches, box)
    return edited_voxels(changes)


def undo_write_back(source: Array | Multiscale) -> int:
    """Take back an interrupted write-back, or else the last one, in every level.

    Only one step is kept. It is kept on the disk, so it can be undone after a restart too. After a
    write-back that was killed, this restores torn chunks as well, and editing and exporting are
    refused until it has been called.

    The journal of an HDF5 or TIFF file is a hidden folder that is found by the file's name, so
    rename or copy the two together.

    Parameters
    ----------
    source
        The volume, opened at its finest level.

    Returns
    -------
    int
        The number of voxels that the write-back had changed in the finest level.

    Raises
    ------
    DatasetNotFoundError
        If there is no write-back to undo.
    ConflictError
        If the voxels of a finished write-back have been edited since, or if the volume has been
        replaced. It counts as replaced too if over 90% of the labels in the write-back's chunks
        have changed, or over half for an interrupted one. Nothing is written then.
    MetadataError
        If the journal is damaged, or is from a newer napari-volio.
    ReadOnlyError
        If the volume cannot be written, or is not at its finest level.
    DestinationError
        If writing fails. The undo can be tried again.

    Examples
    --------
    >>> from napari_volio import Roi, check_out, prepare_ds, undo_write_back, write_back
    >>> cells = prepare_ds("a.zarr", "cells", Roi((0, 0), (64, 64)), (1, 1), "uint32")
    >>> checkout = check_out(cells, Roi((0, 0), (4, 4)))
    >>> checkout.voxels[...] = 7
    >>> write_back(checkout)
    16
    >>> undo_write_back(cells)
    16
    >>> int(cells.to_ndarray().max())
    0
    """
    with _editing(as_multiscale(source)[0]) as (volume, origin, journal):
        is_interrupted = journal.pending.exists()
        if not is_interrupted and not journal.last.exists():
            raise DatasetNotFoundError("There is no write-back to undo", origin.location)
        entry = _entry_to_undo(volume, journal, is_interrupted)
        if entry is None:
            raise ConflictError(
                "The volume was replaced, or edited there again, so nothing was undone",
                origin.location,
            )
        with interrupts_deferred():
            if is_interrupted:
                take_back(volume, entry)
            else:
                _take_back_finished(volume, entry, journal)
            remove(journal.pending)
    return edited_voxels(entry.changes)


def _write_with_journal(volume: Multiscale, changes: Sequence[Change], journal: Journal) -> None:
    try:
        journal.begin(volume, changes)
        write_levels(volume, patches_from(changes, len(volume)))
        journal.finish()
    except BaseException:
        with suppress(OSError, VolioError):  # if this fails too, the write-back stays interrupted
            take_back(volume, Entry(changes, identity={}))
            remove(journal.pending)
        raise


def _entry_to_undo(volume: Multiscale, journal: Journal, is_interrupted: bool) -> Entry | None:
    """Read the entry that an undo would take back. None if it does not apply to the volume."""
    if is_interrupted:
        return journal.read(journal.pending, volume)
    entry = journal.read(journal.last, volume)
    if entry is not None and still_stands(volume, entry, level=0):
        return entry
    return None


def _take_back_finished(volume: Multiscale, entry: Entry, journal: Journal) -> None:
    # Half an undo is half a write-back, so the entry is pending again while voxels are written.
    rename(journal.last, journal.pending)
    try:
        take_back(volume, entry)
    except BaseException:
        with suppress(OSError, VolioError):
            if still_stands(volume, entry):  # nothing was undone, so it is not interrupted either
                journal.finish()
        raise


def _open_for_editing(array: Array) -> tuple[Multiscale, Origin, Path]:
    """Open all levels of an array's volume for writing. Give its origin and its home too."""
    origin = array.origin
    if origin is None:
        raise ReadOnlyError("Only a volume that was opened from a file can be written back")
    volume = stored_volume(origin)
    if origin.level != 0:
        raise ReadOnlyError(
            "Only the finest level can be edited", array.label, "The others follow from it."
        )
    for level in volume:
        if reason := level.source.why_read_only:
            raise ReadOnlyError(reason, level.label)
    if origin.home is None:
        raise ReadOnlyError("The volume is not stored on this computer's disks", array.label)
    return volume, origin, origin.home


@contextmanager
def _editing(array: Array) -> Iterator[tuple[Multiscale, Origin, Journal]]:
    """Open an array's volume for writing, and hold its edit lock."""
    volume, origin, home = _open_for_editing(array)
    with writing_to(origin.location), locked(edit_lock(home)):
        yield volume, origin, Journal(origin, home)


def _box_in(stored: Array, array: Array) -> Box:
    """Find an array's voxels in its stored level. Its Roi may have been moved, so cannot tell."""
    verify_all(array.source)
    box = box_within(array.source, stored.source)
    if box is None:
        raise ConflictError("The volume is stored with another shape or order of axes", array.label)
    return box


def _find_edits(checkout: Checkout, edited: Voxels, source: Source, box: Box) -> list[Patch]:
    """Make a patch for each chunk with an edit, and make sure that the source has not changed."""
    # The stored level may have more axes, if the check-out is of one channel.
    original = checkout.original.reshape(shape_of(box))
    edited = edited.reshape(shape_of(box))

    patches: list[Patch] = []
    on_chunk_grid = shifted(box, source.chunk_phase)
    for _, _, in_region in cut_into_cells(on_chunk_grid, _block_to_compare(source)):
        in_source = shifted(in_region, start_of(box))
        old = source.read(in_source)
        new = edited[in_region].astype(source.dtype)
        if not np.array_equal(new, edited[in_region]):  # the type cannot hold some value
            raise _unfit_voxels_error(checkout)
        if not np.array_equal(old, original[in_region]):
            raise ConflictError(
                "The volume changed in this region since the check-out, so nothing was written",
                checkout.array.label,
                "Save your edits elsewhere, and check the region out again.",
            )
        if not np.array_equal(old, new):
            patches += _patches_by_chunk(source, in_source, old, new)
    return patches


def _block_to_compare(source: Source) -> Shape:
    """Choose a block of whole chunks that is read at once. It grows along the last axes first."""
    block = list(source.chunks)
    chunk_counts = ceil_divide(source.shape, source.chunks)
    for axis in reversed(range(len(block))):
        block_bytes = math.prod(block) * source.dtype.itemsize
        times_that_fit = max(1, _COMPARED_BYTES // block_bytes)
        block[axis] *= min(times_that_fit, chunk_counts[axis])
    return tuple(block)


def _patches_by_chunk(source: Source, box: Box, old: Voxels, new: Voxels) -> Iterator[Patch]:
    for _, _, part in cut_into_cells(shifted(box, source.chunk_phase), source.chunks):
        # The copy keeps a patch from holding the whole block in memory.
        patch = patch_between(shifted(part, start_of(box)), old[part], new[part].copy())
        if patch is not None:
            yield patch


def _unfit_voxels_error(checkout: Checkout) -> OptionError:
    original = checkout.original
    return OptionError(
        f"The region takes {original.dtype} ids of the shape {original.shape}", checkout.array.label
    )
