"""How every output comes to be: checked, written out of sight, reopened, committed."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from pathlib import Path

from napari_volio.arrays.array import Array
from napari_volio.arrays.boxes import Shape, box_at, ceil_divide, multiply
from napari_volio.arrays.foreign import locations_under
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.stored import verify_all
from napari_volio.editing.interruptions import between_write_backs
from napari_volio.errors import ConflictError, DestinationError, VolioError, without_warnings
from napari_volio.export.destinations.base import Destination
from napari_volio.export.progress import Progress
from napari_volio.export.sizing import require_space
from napari_volio.storage.staging import workspace


def publish(
    array: Array,
    steps: Sequence[Shape],
    destination: Destination,
    progress: Progress,
    protected: Sequence[Array],
) -> None:
    """Write `array` and its levels to `destination`, which changes wholly or not at all.

    Parameters
    ----------
    steps
        Level k is `array` reduced by `steps[: k + 1]`.
    protected
        Arrays whose data must not be replaced, such as all levels of the source.

    Raises
    ------
    ConflictError
        If the source is replaced or written back to meanwhile.
    DestinationError
        If writing is unsafe or fails, or if the output does not open as it should.
    """

    def check_name() -> None:
        if destination.exists():
            destination.refuse_to_touch([path for item in protected for path in storage_of(item)])
        destination.check_name()
        progress.check()

    source = array.source
    destination.check(array)
    check_name()
    replacements = verify_all(source)
    share = destination.copies / math.prod(steps[0])
    require_space(destination.target, array, destination.options.compressor, share)
    with workspace(destination.target) as folder:
        with between_write_backs(source):
            destination.write(array, steps, folder, progress)
        if verify_all(source) != replacements:
            raise ConflictError(f"{array.label} was replaced while it was being read; try again")
        try:
            with without_warnings():
                _compare(destination.open_draft(folder), array, steps)
        except (VolioError, ValueError, KeyError) as error:
            raise DestinationError(
                f"{destination.label} was not written, since it would not open again: {error}"
            ) from error
        destination.commit(folder, check_name)


def storage_of(array: Array) -> list[Path]:
    """The files and folders that the voxels of `array` come from."""
    return [*(array.origin.locations if array.origin else ()), *locations_under(array.source)]


def _compare(draft: Multiscale, array: Array, steps: Sequence[Shape]) -> None:
    """Raise `ValueError` unless `draft` has the levels that were meant, each in its place."""
    totals = list(itertools.accumulate(steps, multiply))
    shapes = [ceil_divide(array.shape, total) for total in totals]
    if [level.shape for level in draft] != shapes or draft[0].dtype != array.dtype:
        raise ValueError(f"it holds {draft[0].dtype} of {[level.shape for level in draft]}")
    meant = array.placement.coarser(totals[0][array.n_channel_dims :])
    if not (
        draft.voxel_size.is_close(meant.voxel_size)
        and draft[0].translation.is_close(meant.translation)
        and draft[0].units == meant.units
    ):
        raise ValueError(f"it lies at {draft[0].translation}, with voxels of {draft.voxel_size}")
    for level in draft:
        last = [size - 1 for size in level.shape]
        level.source.read(box_at(last, [1] * len(last)))
