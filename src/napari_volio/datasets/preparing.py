"""prepare_ds: making a dataset, or finding a compatible one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from napari_volio.arrays.array import Array
from napari_volio.arrays.boxes import Shape, clip, whole
from napari_volio.arrays.chunked import Chunked
from napari_volio.arrays.traits import Traits
from napari_volio.conventions import daisy, record
from napari_volio.datasets.chunking import default_chunks, dividing_chunks, for_all_axes
from napari_volio.datasets.destination import Destination
from napari_volio.datasets.locating import PathLike
from napari_volio.datasets.opening import open_ds
from napari_volio.datasets.staging import clear_leftovers, staged
from napari_volio.errors import IncompatibleDatasetError, OptionError, RoiError
from napari_volio.formats import n5
from napari_volio.formats.codecs import GZIP, parse_compressor
from napari_volio.formats.spec import ArraySpec
from napari_volio.geometry.axes import channel_axes, stored_axes
from napari_volio.geometry.coordinate import Coordinate
from napari_volio.geometry.placement import Placement
from napari_volio.geometry.roi import Roi, RoiLike, as_roi
from napari_volio.geometry.rounding import count_voxels
from napari_volio.geometry.units import parse_unit
from napari_volio.limits import CHUNK_BYTES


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
    traits: Traits | None = None,
    storage_order: Sequence[str] | None = None,
    attributes: Mapping[str, Any] | None = None,
) -> Array:
    """A writable Array over `total_roi` in a Zarr, N5 or HDF5 container.

    A compatible dataset is reused with its data; another raises, unless `delete`.
    docs/api.md describes each argument.
    """
    destination = Destination.resolve(filename, ds_name, zarr_format or (3 if shards else None))
    roi = as_roi(total_roi)
    placement = _placement(roi, Coordinate(voxel_size), like, units, destination.label)
    counts = [num_channels] if isinstance(num_channels, int | np.integer) else num_channels or ()
    channels = tuple(map(int, counts))
    if min(channels, default=1) < 1 or np.dtype(dtype).kind not in "biuf":
        raise OptionError(f"{destination.label} cannot have {num_channels} channels of {dtype}")
    extent = _in_voxels(roi.shape, placement, "the ROI's shape", destination.label)
    shape = (*channels, *extent)

    if write_size is None and write_roi is not None:
        write_size = as_roi(write_roi).shape
    block = None
    if write_size is not None:
        block = _in_voxels(Coordinate(write_size), placement, "write_size", destination.label)
    cell = (*channels, *default_chunks(extent, placement))
    if chunks is not None:
        cell = for_all_axes(chunks, cell, "chunks")
    elif block:
        cell = (*channels, *(block if force_exact_write_size else dividing_chunks(block)))
    shard = None if shards is None else for_all_axes(shards, cell, "shards")
    _check_grid(cell, shard, block, np.dtype(dtype), destination.label)

    same_channels = like is not None and like.n_channel_dims == len(channels)
    names = like.channel_axes if like and same_channels else channel_axes(len(channels))
    axes = stored_axes(names, placement.axes)
    order = [axes.index(axis) for axis in storage_order or axes]
    spec = ArraySpec(
        shape=tuple(shape[at] for at in order),
        dtype=np.dtype(dtype).newbyteorder("="),
        chunks=tuple(cell[at] for at in order),
        shards=shard and tuple(shard[at] for at in order),
        codec=parse_compressor(compressor, GZIP),
        axis_names=tuple(axes[at].rstrip("^") for at in order),
    )
    stored = tuple(axes[at] for at in order)
    attrs = {
        **daisy.write(stored, placement, destination.format == n5.FORMAT),
        record.KEY: record.write(stored, placement, traits or Traits()),
        **(attributes or {}),
    }

    def is_needed() -> bool:
        node = destination.existing()
        if node is None:
            return True
        if not node.is_array:
            raise IncompatibleDatasetError(f"{destination.label} is a group, and is never replaced")
        found = open_ds(destination.container, destination.name)
        asked = spec if block or chunks is not None or shards else None
        differences = _differences(found, shape, spec.dtype, placement, asked, like or units)
        if differences and not delete:
            raise IncompatibleDatasetError(
                f"{destination.label} exists, but its {'; its '.join(differences)}. "
                "Pass delete=True to replace it"
            )
        if differences:
            destination.refuse_to_touch(like.origin.locations if like and like.origin else ())
            destination.require_replaceable(node)
        return bool(differences)

    clear_leftovers(destination.container / destination.name)
    if is_needed():
        with staged(destination, is_needed) as draft:
            draft.writer.write_array(draft.container, draft.name, spec, attrs)
    return open_ds(destination.container, destination.name, "r+")


def _placement(roi: Roi, size: Coordinate, like: Array | None, units: Any, label: str) -> Placement:
    if roi.unbounded or roi.empty or None in roi.offset or roi.dims != size.dims:
        raise RoiError(f"{label}: {roi} is not a bounded region with {size.dims} axes")
    placement = Placement.at_corner(roi.offset, size)
    if like is not None:
        if like.roi.dims < roi.dims:
            raise RoiError(f"{label}: {roi} has more axes than {like.label}")
        placement = like.placement.with_axes(like.placement.axes[-roi.dims :]).at(roi.offset, size)
    if units is not None:
        if isinstance(units, str):
            units = [None if axis == "t" else units for axis in placement.axes]
        if unknown := [unit for unit in units if unit and not parse_unit(unit)]:
            raise OptionError(f"{label}: {unknown[0]!r} is no unit of length or time")
        placement = replace(placement, units=tuple(map(parse_unit, units)))
    return placement


def _in_voxels(size: Coordinate, placement: Placement, what: str, label: str) -> Shape:
    voxel = placement.voxel_size
    if size.dims != voxel.dims or None in size or min(size) <= 0 or not size.is_multiple_of(voxel):
        raise RoiError(f"{label}: {what} {size} is not a multiple of the voxel size {voxel}")
    return tuple(count_voxels(*pair, "nearest") for pair in zip(size, voxel, strict=True))


def _check_grid(
    chunks: Shape,
    shards: Shape | None,
    block: Shape | None,
    dtype: np.dtype[Any],
    label: str,
) -> None:
    if np.prod(shards or chunks, dtype=float) * dtype.itemsize > CHUNK_BYTES:
        raise OptionError(
            f"{label}: a chunk or shard of {shards or chunks} is over the limit of 2 GiB"
        )
    if shards and not Coordinate(shards).is_multiple_of(chunks):
        raise OptionError(f"{label}: the shards {shards} are no multiple of the chunks {chunks}")
    unit = shards or chunks
    if block and not Coordinate(block).is_multiple_of(unit[-len(block) :]):
        raise OptionError(
            f"{label}: writers of {block} voxels would share a chunk or shard of {unit}"
        )


def _differences(
    found: Array,
    shape: Shape,
    dtype: np.dtype[Any],
    placement: Placement,
    grid: ArraySpec | None,
    placed_by_caller: object,
) -> list[str]:
    pairs: list[tuple[str, Any, Any]] = [
        ("shape", found.shape, shape),
        ("dtype", found.dtype, dtype),
        (
            "ROI",
            found.roi,
            Roi(placement.offset, placement.voxel_size * shape[-len(placement.axes) :]),
        ),
    ]
    close = [("voxel size", found.voxel_size, placement.voxel_size)]
    if placed_by_caller and found.offset.is_close(placement.offset):
        close.append(("translation", found.translation, placement.translation))
        if any(found.units):
            pairs.append(("unit", found.units, placement.units))
    pairs += [item for item in close if not item[1].is_close(item[2])]
    if grid and found.shape == shape:
        leaf, _ = next(found.source.leaves(whole(shape)))
        if isinstance(leaf, Chunked) and leaf.shape == grid.shape:
            stored, asked = leaf.write_unit, grid.shards or grid.chunks
            pairs.append(("chunk shape", clip(stored, grid.shape), clip(asked, grid.shape)))
    return [f"{what} is {is_}, not {asked}" for what, is_, asked in pairs if is_ != asked]
