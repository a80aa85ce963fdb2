"""`prepare_ds`: from daisy's arguments to the description of a dataset."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from napari_volio.arrays.array import Array
from napari_volio.arrays.boxes import Shape
from napari_volio.datasets.creating import (
    NewDataset,
    default_chunks,
    dividing_chunks,
    for_all_axes,
    is_count,
)
from napari_volio.datasets.opening import open_ds
from napari_volio.datasets.reusing import DatasetRequest, frame_differences, make_unless_present
from napari_volio.datasets.slots.finding import slot_for
from napari_volio.errors import OptionError, RoiError, decoding, reading_from, warn
from napari_volio.formats.writing import GZIP, parse_compressor
from napari_volio.geometry.axes import channel_axes
from napari_volio.geometry.coordinate import Coordinate
from napari_volio.geometry.placement import Placement
from napari_volio.geometry.roi import Roi, RoiLike, as_roi
from napari_volio.geometry.rounding import count_voxels, is_on_grid, tolerance_at
from napari_volio.geometry.units import Unit, parse_unit
from napari_volio.storage.locations import Location, PathLike

_NUMERIC_KINDS = "biuf"  # numpy's letters for booleans, signed and unsigned integers, and floats


def prepare_ds(
    filename: PathLike,
    ds_name: str,
    total_roi: RoiLike,
    voxel_size: Iterable[float],
    dtype: DTypeLike,
    write_roi: RoiLike | None = None,
    write_size: Iterable[float] | None = None,
    num_channels: int | Sequence[int] | None = None,
    compressor: Any = "default",
    delete: bool = False,
    force_exact_write_size: bool = False,
    *,
    like: Array | None = None,
    units: str | Sequence[str | None] | None = None,
    chunks: int | Sequence[int] | None = None,
    shards: int | Sequence[int] | None = None,
    zarr_format: int | None = None,
    attributes: Mapping[str, Any] | None = None,
) -> Array:
    """Make a dataset in a Zarr, N5 or HDF5 container, or find a compatible one with its data.

    An existing dataset is compatible if it has the same shape, ROI, voxel size and dtype. It must
    also have the same chunks, if `write_size`, `write_roi`, `chunks` or `shards` asks for any. So
    every worker of a job can make the same call, and none loses what another has written.

    Parameters
    ----------
    filename
        The container, which need not exist. A new one gets its format from the ending of its name,
        such as ".zarr", ".n5" or ".h5". An existing one keeps its format and version.
    ds_name
        The dataset's path in the container, such as "volumes/mask". Missing groups are made.
    total_roi
        What the dataset covers, in world units. Its shape must be a multiple of the voxel size,
        but its offset is free. If it comes from an Array, as `raw.roi` does, the dataset lies over
        that Array and has its units, at any voxel size.
    voxel_size
        The size of a voxel in world units, for each axis of `total_roi`.
    dtype
        The type of the voxels: booleans, integers or floats.
    write_roi
        Another way to give `write_size`, which is then this Roi's shape.
    write_size
        The size of the blocks that workers will write, in world units. The chunks divide it, so
        writers of aligned blocks never share a chunk. Each side of a chunk is the divisor that is
        nearest to 256 voxels, and is not under 32 unless the block's side is.
    num_channels
        Adds a channel axis of this length, before the physical axes. A sequence adds several.
    compressor
        "default" is gzip at level 5. The other names are "blosc-zstd", "blosc-lz4", "zstd", "gzip"
        and "none". None also stores the voxels uncompressed. For other settings, give a numcodecs
        codec or its configuration as a dict.
    delete
        Replace an existing array that is not compatible. A compatible one still keeps its data.
        As in an export, the old array stays until the new one is ready, and some things are never
        replaced: a group, a link, an array with other files in its folder, or the data of `like`.
    force_exact_write_size
        Make the chunks equal to `write_size`, and not a divisor of it.
    like
        An Array whose units, axis names and placement to take, whatever the frame of `total_roi`.
        An existing dataset must agree with them.
    units
        One unit of length, such as "nm", for all axes but time. Or a unit for each physical axis,
        with None for an axis that has none. An existing dataset that has units must agree.
    chunks
        The shape of a chunk in voxels, for the trailing axes. One number stands for each of the
        last three. By default a chunk has all channels and one time point. Without `write_size`,
        it has about a million voxels and is near to a cube in the world.
    shards
        The shape of a shard in voxels, given like `chunks` and a multiple of it. Only Zarr v3 has
        shards, so they make a new container Zarr v3.
    zarr_format
        2 (the default) or 3, for a new Zarr container.
    attributes
        More attributes for a new array, as values that JSON can hold. An array that is reused
        keeps its own.

    Returns
    -------
    Array
        The dataset, open for writing. A new one reads as zeros.

    Raises
    ------
    IncompatibleDatasetError
        If another array has the name and `delete` is not set, or if a group has it. The message
        says what differs.
    RoiError
        If `total_roi` is empty or unbounded, or it or `write_size` is not in whole voxels.
    OptionError
        If another argument cannot be used.
    DestinationError
        If writing there fails or is unsafe. The container is then as before.

    Examples
    --------
    >>> from napari_volio import Roi, prepare_ds
    >>> roi = Roi((0, 0, 0), (4000, 4096, 4096))
    >>> raw = prepare_ds(
    ...     "out.n5", "raw", roi, (40, 4, 4), "uint8", write_size=(400, 2048, 2048), units="nm"
    ... )
    >>> raw.shape, raw.chunk_shape
    ((100, 1024, 1024), (10, 256, 256))
    >>> raw[Roi((0, 0, 0), (400, 2048, 2048))] = 1

    A mask at half the resolution, which lies over `raw` and has its units:

    >>> mask = prepare_ds("out.n5", "mask", raw.roi, raw.voxel_size * 2, "uint8")
    >>> mask.shape, mask.units
    ((50, 512, 512), ('nanometer', 'nanometer', 'nanometer'))

    Asking again finds the data, and asking for something else is refused:

    >>> int(prepare_ds("out.n5", "raw", roi, (40, 4, 4), "uint8")[0, 0, 0])
    1
    >>> prepare_ds("out.n5", "raw", roi, (40, 4, 4), "float32")
    Traceback (most recent call last):
    napari_volio.errors.IncompatibleDatasetError: ... its dtype is uint8, not float32: ...
    """
    if shards and not zarr_format:
        zarr_format = 3
    slot = slot_for(filename, ds_name, zarr_format or None)

    with reading_from(slot.location):  # so that the error for a bad argument names the dataset
        roi = as_roi(total_roi)
        placement = _placement_for(roi, Coordinate(voxel_size), like, units)
        channels = _channel_shape(num_channels)
        voxel_type = _voxel_type(dtype)
        extent = _in_voxels(roi.shape, placement, "The ROI's shape")
        block = _write_block(write_size, write_roi, placement)
        chunk_shape = (*channels, *default_chunks(extent, placement))
        if chunks is not None:
            chunk_shape = for_all_axes(chunks, chunk_shape, "chunks")
        elif block is not None:
            chunk_shape = (*channels, *_chunks_for_block(block, force_exact_write_size))
        dataset = NewDataset(
            location=slot.location,
            shape=(*channels, *extent),
            dtype=voxel_type,
            placement=placement,
            channel_axes=_channel_names(len(channels), like),
            chunks=chunk_shape,
            shards=None if shards is None else for_all_axes(shards, chunk_shape, "shards"),
            codec=parse_compressor(compressor, GZIP),
        )
        if block is not None:
            _require_separate_chunks(block, dataset)

    request = DatasetRequest(
        dataset=dataset,
        attributes=attributes or {},
        insists_on_chunks=block is not None or chunks is not None or shards is not None,
        insists_on_frame=like is not None or (units is not None and len(units) > 0),
        may_replace=delete,
        protected=like,
    )
    make_unless_present(slot, request)

    array = open_ds(slot.container, slot.name, "r+")
    if roi.frame is not None:
        _warn_of_other_frame(array, placement, slot.location)
    return array


def _placement_for(
    roi: Roi, voxel_size: Coordinate, like: Array | None, units: str | Sequence[str | None] | None
) -> Placement:
    """Place the dataset. `units` outranks `like`, which outranks the frame of the Roi."""
    if roi.unbounded or roi.empty or None in roi.offset:
        raise RoiError(f"The region {roi} is empty or unbounded")
    if roi.dims != voxel_size.dims:
        raise RoiError(f"The voxel size {voxel_size} does not fit a Roi of {roi.dims} axes")
    placement = roi.placement(voxel_size)
    if like is not None:
        if like.roi.dims < roi.dims:
            raise RoiError(f"{roi} has more axes than `like`, which has {like.roi.dims}")
        last_axes = like.placement.axes[-roi.dims :]
        placement = like.placement.with_axes(last_axes).at(roi.offset, voxel_size)
    if units is not None:
        placement = replace(placement, units=_units_for(placement.axes, units))
    return placement


def _units_for(axes: Sequence[str], units: str | Sequence[str | None]) -> tuple[Unit, ...]:
    if isinstance(units, str):
        units = [None if axis == "t" else units for axis in axes]
    parsed = []
    for text in units:
        unit = parse_unit(text)
        if text and unit is None:
            raise OptionError(f"The unit {text!r} is not a unit of length or time")
        parsed.append(unit)
    return tuple(parsed)


def _channel_shape(num_channels: int | Sequence[int] | None) -> Shape:
    if num_channels is None:
        return ()
    counts = list(num_channels) if isinstance(num_channels, Iterable) else [num_channels]
    if not all(is_count(count) for count in counts):
        raise OptionError(f"A dataset cannot have {num_channels} channels")
    return tuple(int(count) for count in counts)


def _channel_names(count: int, like: Array | None) -> tuple[str, ...]:
    if like is not None and like.n_channel_dims == count:
        return like.channel_axes
    return channel_axes(count)


def _voxel_type(dtype: DTypeLike) -> np.dtype[Any]:
    """Check the type of the voxels, and bring it to native byte order."""
    with decoding("The dtype is unknown", raises=OptionError):
        voxel_type = np.dtype(dtype)
    if voxel_type.kind not in _NUMERIC_KINDS:
        raise OptionError(f"A dataset holds booleans, integers or floats, not {voxel_type}")
    return voxel_type.newbyteorder("=")


def _in_voxels(size: Coordinate, placement: Placement, what: str) -> Shape:
    """Convert a size in world units to whole voxels. `what` names it in the error."""
    voxel_size = placement.voxel_size
    misfit = f"{what} {size} is not a multiple of the voxel size {voxel_size}"
    if size.dims != voxel_size.dims or None in size or min(size, default=0) <= 0:
        raise RoiError(misfit)
    counts = []
    for start, length, step in zip(placement.offset, size, voxel_size, strict=True):
        # A size that came from a subtraction has the float error of the positions.
        tolerance = tolerance_at(abs(start) + length, step)
        if not is_on_grid(length, step, tolerance):
            raise RoiError(misfit)
        counts.append(count_voxels(length, step, "nearest"))
    return tuple(counts)


def _write_block(
    write_size: Iterable[float] | None, write_roi: RoiLike | None, placement: Placement
) -> Shape | None:
    """Find the shape in voxels of the blocks that workers will write, if the caller has said."""
    if write_size is not None:
        return _in_voxels(Coordinate(write_size), placement, "The write_size")
    if write_roi is not None:
        return _in_voxels(as_roi(write_roi).shape, placement, "The shape of write_roi")
    return None


def _chunks_for_block(block: Shape, is_exact: bool) -> Shape:
    return block if is_exact else dividing_chunks(block)


def _require_separate_chunks(block: Shape, dataset: NewDataset) -> None:
    physical_unit = dataset.write_unit[-len(block) :]
    if not Coordinate(block).is_multiple_of(physical_unit):
        raise OptionError(
            f"Writers of {block} voxels would share a chunk or shard of {dataset.write_unit}"
        )


def _warn_of_other_frame(array: Array, wanted: Placement, location: Location) -> None:
    """Point out that a reused dataset does not lie over the Array that the Roi came from.

    A frame that the Roi merely brings along is no reason to refuse data, let alone to delete it.
    """
    differences = frame_differences(array, wanted)
    if differences:
        warn(
            f"The dataset exists and is kept, but its {differences[0]}",
            location,
            "Pass like= to insist.",
        )
