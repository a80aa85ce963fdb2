"""prepare_ds: making a dataset, or finding a compatible one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from napari_volio.arrays.array import Array
from napari_volio.arrays.boxes import Shape, clip_shape, whole_box
from napari_volio.arrays.sources.external import disk_paths_under
from napari_volio.arrays.sources.stored import Stored
from napari_volio.datasets.creating import NewDataset, default_chunks, dividing_chunks, for_all_axes
from napari_volio.datasets.opening import open_ds
from napari_volio.datasets.slots.base import Slot
from napari_volio.datasets.slots.finding import slot_for
from napari_volio.errors import (
    DestinationError,
    IncompatibleDatasetError,
    OptionError,
    RoiError,
    VolioError,
    warn,
    without_warnings,
)
from napari_volio.formats.writing import GZIP, parse_compressor
from napari_volio.geometry.axes import channel_axes
from napari_volio.geometry.coordinate import Coordinate
from napari_volio.geometry.placement import Placement
from napari_volio.geometry.roi import Roi, RoiLike, as_roi
from napari_volio.geometry.rounding import count_voxels, is_on_grid, tolerance_at
from napari_volio.geometry.units import parse_unit
from napari_volio.storage.locations import Location, PathLike
from napari_volio.storage.staging import workspace


class _AlreadyMadeError(Exception):
    """Another worker has made the very dataset that we were about to."""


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

    Parameters
    ----------
    filename, ds_name
        The container, which need not exist, and the dataset's path in it.
    total_roi
        What the dataset covers, in whole voxels at any offset. If it comes from an Array's `roi`,
        the dataset lies over that Array and has its units.
    voxel_size, dtype
        Of the dataset.
    write_roi, write_size
        The blocks that workers will write, in world units. The chunks divide them.
    num_channels
        Adds a channel axis.
    compressor
        "default" (gzip), a codec's name, None, or a numcodecs dict.
    delete
        Replace an array of that name which is not compatible.
    force_exact_write_size
        Make the chunks equal to `write_size`.
    like
        An Array whose units, axis names and placement to take.
    units
        One unit of length, or a unit for each physical axis.
    chunks, shards
        In voxels, for the trailing axes. Shards make a new container Zarr v3.
    zarr_format
        2 or 3, for a new container.
    attributes
        More attributes for a new array.

    Returns
    -------
    Array
        The dataset, open for writing.

    Raises
    ------
    IncompatibleDatasetError
        If another dataset has the name, without `delete`. It says what differs.
    DestinationError
        If writing there fails or is unsafe. The container is then as before.
    """
    slot = slot_for(filename, ds_name, zarr_format or (3 if shards else None))
    roi, location = as_roi(total_roi), slot.location
    placement = _placement(roi, Coordinate(voxel_size), like, units, location)
    counts = [num_channels] if isinstance(num_channels, int | np.integer) else num_channels or ()
    channels = tuple(map(int, counts))
    if min(channels, default=1) < 1 or np.dtype(dtype).kind not in "biuf":
        raise OptionError(f"{location} cannot have {num_channels} channels of {dtype}")
    extent = _in_voxels(roi.shape, placement, "the ROI's shape", location)

    if write_size is None and write_roi is not None:
        write_size = as_roi(write_roi).shape
    block = None
    if write_size is not None:
        block = _in_voxels(Coordinate(write_size), placement, "write_size", location)
    cell = (*channels, *default_chunks(extent, placement))
    if chunks is not None:
        cell = for_all_axes(chunks, cell, "chunks")
    elif block:
        cell = (*channels, *(block if force_exact_write_size else dividing_chunks(block)))
    same_channels = like is not None and like.n_channel_dims == len(channels)
    wanted = NewDataset(
        location=location,
        shape=(*channels, *extent),
        dtype=np.dtype(dtype).newbyteorder("="),
        placement=placement,
        channel_axes=like.channel_axes if like and same_channels else channel_axes(len(channels)),
        chunks=cell,
        shards=None if shards is None else for_all_axes(shards, cell, "shards"),
        codec=parse_compressor(compressor, GZIP),
    )
    unit = wanted.shards or wanted.chunks
    if block and not Coordinate(block).is_multiple_of(unit[-len(block) :]):
        raise OptionError(
            f"{location}: writers of {block} voxels would share a chunk or shard of {unit}"
        )

    def check_need() -> None:
        node = slot.existing()
        if node is None:
            return
        if not node.is_array:
            raise IncompatibleDatasetError(f"{location} is a group, and is never replaced")
        found = open_ds(slot.container, slot.name)
        differences = _differences(found, wanted, bool(block or chunks is not None or shards))
        if like or units:
            differences += _frame_differences(found, placement)
        if not differences:
            raise _AlreadyMadeError
        if not delete:
            raise IncompatibleDatasetError(
                f"{location} exists, but its {'; its '.join(differences)}. "
                "Pass delete=True to replace it"
            )
        slot.refuse_to_touch(disk_paths_under(like.source) if like else ())
        slot.require_replaceable(node)

    slot.prepare()
    with suppress(_AlreadyMadeError):
        check_need()
        slot.require_writable()
        replaced = slot.existing()
        if replaced and len(slot.levels_around(replaced)) > 1:
            warn(
                f"{location} is replaced alone; the other levels of its pyramid keep their old data"
            )
        with workspace(slot.target) as folder:
            _draft(wanted, slot.draft(folder), attributes or {})
            slot.commit(folder, check_need)
    result = open_ds(slot.container, slot.name, "r+")
    # A frame that the Roi merely brings along is no reason to refuse data, let alone to delete it.
    if roi.frame is not None and (differences := _frame_differences(result, placement)):
        warn(f"{location} exists and is kept, but its {differences[0]}; pass like= to insist")
    return result


def _draft(dataset: NewDataset, draft: Slot, attributes: Mapping[str, Any]) -> None:
    dataset.create(draft.writer, draft.container, draft.name, attributes)
    try:
        with without_warnings():
            draft.open()
    except VolioError as error:
        raise DestinationError(
            f"{dataset.location} was not made, since it would not open again: {error}"
        ) from error


def _placement(
    roi: Roi, size: Coordinate, like: Array | None, units: Any, location: Location
) -> Placement:
    if roi.unbounded or roi.empty or None in roi.offset or roi.dims != size.dims:
        raise RoiError(f"{location}: {roi} is not a bounded region with {size.dims} axes")
    placement = roi.placement(size)
    if like is not None:
        if like.roi.dims < roi.dims:
            raise RoiError(f"{location}: {roi} has more axes than {like.label}")
        placement = like.placement.with_axes(like.placement.axes[-roi.dims :]).at(roi.offset, size)
    if units is not None:
        if isinstance(units, str):
            units = [None if axis == "t" else units for axis in placement.axes]
        if unknown := [unit for unit in units if unit and not parse_unit(unit)]:
            raise OptionError(f"{location}: {unknown[0]!r} is no unit of length or time")
        placement = replace(placement, units=tuple(map(parse_unit, units)))
    return placement


def _in_voxels(size: Coordinate, placement: Placement, what: str, location: Location) -> Shape:
    voxel = placement.voxel_size
    if size.dims == voxel.dims and None not in size and min(size) > 0:
        # A size that came from a subtraction has the float error of the positions.
        tolerances = map(tolerance_at, abs(placement.offset) + size, voxel)
        if all(map(is_on_grid, size, voxel, tolerances)):
            return tuple(count_voxels(*pair, "nearest") for pair in zip(size, voxel, strict=True))
    raise RoiError(f"{location}: {what} {size} is not a multiple of the voxel size {voxel}")


def _differences(found: Array, wanted: NewDataset, grid_matters: bool) -> list[str]:
    placement, shape = wanted.placement, wanted.shape
    roi = Roi(placement.offset, placement.voxel_size * shape[-len(placement.axes) :])
    pairs: list[tuple[str, Any, Any]] = [
        ("shape", found.shape, shape),
        ("dtype", found.dtype, wanted.dtype),
        ("ROI", found.roi, roi),
    ]
    if not found.voxel_size.is_close(placement.voxel_size):
        pairs.append(("voxel size", found.voxel_size, placement.voxel_size))
    if grid_matters and found.shape == shape:
        leaf, _ = next(found.source.leaves(whole_box(shape)))
        if isinstance(leaf, Stored) and leaf.shape == shape:
            asked = wanted.shards or wanted.chunks
            pairs.append(
                ("chunk shape", clip_shape(leaf.write_unit, shape), clip_shape(asked, shape))
            )
    return [f"{what} is {is_}, not {asked}" for what, is_, asked in pairs if is_ != asked]


def _frame_differences(found: Array, placement: Placement) -> list[str]:
    if not found.offset.is_close(placement.offset):
        return []
    differences = []
    if not found.translation.is_close(placement.translation):
        differences.append(f"translation is {found.translation}, not {placement.translation}")
    if any(found.units) and found.units != placement.units:
        differences.append(f"unit is {found.units}, not {placement.units}")
    return differences
