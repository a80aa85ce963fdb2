"""How every output comes to be: it is checked, written out of sight, reopened and committed."""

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
from napari_volio.arrays.sources.base import Source
from napari_volio.arrays.sources.external import disk_paths_under
from napari_volio.arrays.sources.stored import verify_all
from napari_volio.editing.interruptions import between_write_backs
from napari_volio.errors import (
    ConflictError,
    DestinationError,
    MetadataError,
    VolioError,
    without_warnings,
)
from napari_volio.export.destinations.base import Destination
from napari_volio.export.running import Progress
from napari_volio.formats.writing import NAMED_CODECS
from napari_volio.geometry.placement import Placement
from napari_volio.geometry.units import is_length, is_time, unit_ratio
from napari_volio.limits import MIB
from napari_volio.storage.paths import nearest_existing
from napari_volio.storage.staging import workspace

# The size of a pyramid over that of its first level, where each step halves two axes.
_PYRAMID_RATIO = 4 / 3
_ROOM_FOR_METADATA = MIB
# How well a volume compresses is estimated from this many samples, of up to this side.
_SAMPLE_COUNT = 16
_SAMPLE_SIDE = 256

# How far a reopened voxel may be from its place. Some headers hold lengths only as float32.
_MOST_ERROR_IN_VOXELS = 0.01


def publish(
    array: Array,
    steps: Sequence[Shape],
    destination: Destination,
    progress: Progress,
    protected: Sequence[Array],
) -> None:
    """Write an array and its levels to a destination, which changes wholly or not at all.

    The destination writes a draft in a hidden folder. The draft is then opened as a user would open
    it, and is refused unless it has the right shapes, type, voxel size, position and units.

    Parameters
    ----------
    array
        The voxels, their position, and the info to record.
    steps
        For each level to write, the factors by which it is coarser than the one before. The first
        step starts from `array`, so it is all ones for a copy.
    destination
        Where the output goes.
    progress
        To report to, and to ask whether to stop.
    protected
        Arrays whose data must not be replaced, such as all levels of the source.

    Raises
    ------
    ConflictError
        If the source is replaced or written back to meanwhile.
    DestinationError
        If writing is unsafe or fails, or if the output does not open as it should.
    CancelledError
        If the caller stops the work before the commit.
    """

    def check_name() -> None:
        if destination.exists():
            protected_paths = []
            for protected_array in protected:
                protected_paths += disk_paths_of(protected_array)
            destination.refuse_to_touch(protected_paths)
        destination.check_name()
        progress.check()

    source = array.source
    destination.check(array)
    check_name()
    replacements = verify_all(source)
    require_space(destination, source, steps[0])
    with workspace(destination.target) as folder:
        with between_write_backs(source):
            destination.write(array, steps, folder, progress)
        if verify_all(source) != replacements:
            raise ConflictError(
                "The source was replaced while it was being read", array.label, "Try again."
            )
        try:
            with without_warnings():
                _compare(destination.open_draft(folder), array, steps)
        except VolioError as error:
            raise DestinationError(
                f"{error.cause}, when the output is opened again",
                destination.location,
                "It was not kept.",
            ) from error
        # Something else may have taken the name meanwhile, so the commit checks it again.
        destination.commit(folder, check_name)


def disk_paths_of(array: Array) -> list[Path]:
    """List the files and folders that an array's voxels come from.

    Parameters
    ----------
    array
        It may wrap another library's array.

    Returns
    -------
    list of Path
        Inside an HDF5 file, a path continues with that of the dataset.
    """
    own_paths = array.origin.disk_paths if array.origin else ()
    return [*own_paths, *disk_paths_under(array.source)]


def require_space(destination: Destination, source: Source, first_step: Shape) -> None:
    """Make sure that an output is likely to fit on its disk.

    Parameters
    ----------
    destination
        Where it goes.
    source
        The voxels that it is made from.
    first_step
        The factors by which its first level is coarser than `source`.

    Raises
    ------
    DestinationError
        If there is too little free space.
    """
    free = shutil.disk_usage(nearest_existing(destination.target.parent)).free
    # The space that is needed, as a multiple of a whole pyramid of the source.
    pyramids = destination.copies / math.prod(first_step)
    needed = pyramids * _pyramid_bytes(source, destination.options.compressor, free / pyramids)
    if needed > free:
        raise DestinationError(
            f"The output needs about {needed / 1e6:,.0f} MB, "
            f"but only {free / 1e6:,.0f} MB of space is free",
            destination.target,
            "Choose a smaller region or another disk.",
        )


def _compare(draft: Multiscale, array: Array, steps: Sequence[Shape]) -> None:
    """Raise one of our errors unless a draft has the levels that were meant, in their place."""
    total_factors = list(itertools.accumulate(steps, multiply))
    finest = draft[0]

    shapes = [level.shape for level in draft]
    meant_shapes = [ceil_divide(array.shape, factors) for factors in total_factors]
    if shapes != meant_shapes:
        raise MetadataError(f"The levels have the shapes {shapes}, not {meant_shapes}")
    if finest.dtype != array.dtype:
        raise MetadataError(f"The type is {finest.dtype}, not {array.dtype}")

    meant = array.placement.coarser(total_factors[0][array.n_channel_dims :])
    _compare_placements(finest, meant)

    # Reading the last voxel shows whether a level was cut short, or cannot be decoded.
    for level in draft:
        last_voxel = [size - 1 for size in level.shape]
        level.source.read(box_at(last_voxel, [1] * len(last_voxel)))


def _compare_placements(found: Array, meant: Placement) -> None:
    """Raise unless each voxel lies where it should. A format may have a unit of its own."""
    for unit, meant_unit in zip(found.units, meant.units, strict=False):
        if (is_length(unit), is_time(unit)) != (is_length(meant_unit), is_time(meant_unit)):
            raise MetadataError(f"The units are {found.units}, not {meant.units}")
    if len(found.units) != len(meant.units):
        raise MetadataError(f"The axes are {found.placement.axes}, not {meant.axes}")
    ratios = [unit_ratio(*pair) for pair in zip(found.units, meant.units, strict=True)]
    placement = found.placement.scaled(ratios, meant.units)

    extent = found.shape[found.n_channel_dims :]
    drift = (placement.voxel_size - meant.voxel_size) * extent
    if max(abs(drift / meant.voxel_size)) > _MOST_ERROR_IN_VOXELS:
        raise MetadataError(f"The voxel size is {placement.voxel_size}, not {meant.voxel_size}")
    shift = placement.translation - meant.translation
    is_near = max(abs(shift / meant.voxel_size)) <= _MOST_ERROR_IN_VOXELS
    if not (is_near or placement.translation.is_close(meant.translation)):
        raise MetadataError(f"The position is {placement.translation}, not {meant.translation}")


def _pyramid_bytes(source: Source, compressor: Any, room: float) -> int:
    """Estimate a pyramid's size on disk. Voxels are read only if it needs compression to fit."""
    plain_bytes = int(source.nbytes * _PYRAMID_RATIO) + _ROOM_FOR_METADATA
    if plain_bytes <= room or compressor in (None, "none"):
        return plain_bytes
    return int(plain_bytes * _compression_ratio(source)) + _ROOM_FOR_METADATA


def _compression_ratio(source: Source) -> float:
    """Estimate the share of a volume's size that compression leaves, from scattered samples."""
    from napari_volio.formats.codecs import compress  # it loads the libraries

    largest_sample = clip_shape([_SAMPLE_SIDE] * source.ndim, source.shape)
    sample_shape = clip_shape(source.chunks, largest_sample)
    ratios = []
    for box in scattered_boxes(source.shape, sample_shape, _SAMPLE_COUNT):
        sample = source.read(box)
        if sample.any():
            compressed = compress(NAMED_CODECS["zstd"], sample.ravel().view("u1"))
            ratios.append(len(compressed) / sample.nbytes)
        else:  # empty chunks are not written
            ratios.append(0)
    return min(1, float(np.mean(ratios)))
