"""How every output comes to be: checked, written out of sight, reopened, committed."""

from __future__ import annotations

import itertools
import math
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from napari_volio.arrays.array import Array
from napari_volio.arrays.boxes import (
    Shape,
    box_at,
    ceil_divide,
    clip_shape,
    multiply,
    scattered_boxes,
)
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.sources.external import disk_paths_under
from napari_volio.arrays.sources.stored import verify_all
from napari_volio.editing.interruptions import between_write_backs
from napari_volio.errors import ConflictError, DestinationError, VolioError, without_warnings
from napari_volio.export.destinations.base import Destination
from napari_volio.export.running import Progress
from napari_volio.formats.writing import NAMED_CODECS
from napari_volio.limits import MIB
from napari_volio.storage.paths import nearest_existing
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
            destination.refuse_to_touch(
                [path for item in protected for path in disk_paths_of(item)]
            )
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
                f"{destination.location} was not written, since it would not open again: {error}"
            ) from error
        destination.commit(folder, check_name)


def disk_paths_of(array: Array) -> list[Path]:
    """The files and folders that the voxels of `array` come from."""
    return [*(array.origin.disk_paths if array.origin else ()), *disk_paths_under(array.source)]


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


_PYRAMID = 4 / 3
_SAMPLES = 16


def require_space(target: Path, array: Array, compressor: Any, share: float) -> None:
    """Raise `DestinationError` unless `share` times a pyramid of `array` fits beside `target`."""
    free = shutil.disk_usage(nearest_existing(target.parent)).free
    needed = share * _stored_bytes(array, compressor, free / share)
    if needed > free:
        raise DestinationError(
            f"{target} needs about {needed / 1e6:,.0f} MB, but only {free / 1e6:,.0f} MB "
            "of space is free; choose a smaller region or another disk"
        )


def _stored_bytes(array: Array, compressor: Any, free: float) -> int:
    """The plain size if that fits in `free`; otherwise an estimate from compressing samples."""
    from napari_volio.formats.codecs import compress  # it loads the libraries

    source = array.source
    plain = int(source.nbytes * _PYRAMID) + MIB
    if plain <= free or compressor in (None, "none"):
        return plain
    size = clip_shape(source.chunks, clip_shape([256] * source.ndim, source.shape))
    samples = [source.read(box) for box in scattered_boxes(source.shape, size, _SAMPLES)]
    ratios = [
        len(compress(NAMED_CODECS["zstd"], block.ravel().view("u1"))) / block.nbytes
        if block.any()
        else 0
        for block in samples
    ]
    return int(plain * min(1, float(np.mean(ratios)))) + MIB
