"""Laying out a pyramid in a container, and filling it."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from napari_volio.arrays.array import Array
from napari_volio.arrays.boxes import Shape, ceil_divide, clip, multiply
from napari_volio.arrays.downsample import halvings
from napari_volio.conventions import cosem, n5_viewer, ome_zarr_writing
from napari_volio.datasets.chunking import default_chunks, for_all_axes
from napari_volio.datasets.destination import Destination
from napari_volio.datasets.preparing import prepare_ds
from napari_volio.export.blocks import Target, deepest_chunk, plan
from napari_volio.export.progress import Progress
from napari_volio.export.running import run
from napari_volio.formats import n5, zarr2, zarr3
from napari_volio.formats.codecs import BLOSC_ZSTD, GZIP, parse_compressor
from napari_volio.formats.stores.folder import PARTIAL
from napari_volio.geometry.axes import stored_axes
from napari_volio.geometry.placement import Placement
from napari_volio.geometry.roi import Roi

SMALLEST_SIDE = 512
_OME_VERSIONS = {zarr2.FORMAT: "0.4", zarr3.FORMAT: "0.5"}


@dataclass(frozen=True)
class Storage:
    chunks: int | Sequence[int] | None = None
    shards: int | Sequence[int] | None = None
    compressor: Any = "default"


def coarser_steps(array: Array, axes: Sequence[int] | None = None) -> list[Shape]:
    return halvings(
        array.shape, array.placement, lambda sides: max(sides, default=0) <= SMALLEST_SIDE, axes
    )


def write_pyramid(
    array: Array,
    steps: Sequence[Shape],
    draft: Destination,
    name: str,
    storage: Storage,
    progress: Progress,
    client: Any = None,
) -> None:
    """Level k is `array` reduced by `steps[: k + 1]`. `name` is what the group will be called."""
    channels = array.n_channel_dims
    totals = list(itertools.accumulate(steps, multiply))
    placements = [array.placement.coarser(total[channels:]) for total in totals]
    axes = stored_axes(array.channel_axes, array.placement.axes)
    if draft.format in _OME_VERSIONS and "t" in axes:
        axes = ("t", *(axis for axis in axes if axis != "t"))
    codec = parse_compressor(
        storage.compressor, BLOSC_ZSTD if draft.format in _OME_VERSIONS else GZIP
    )
    targets = []
    for index, placement in enumerate(placements):
        shape = ceil_divide(array.shape, totals[index])
        chunks, shards = _grid(
            shape, placement, storage, math.inf if index else deepest_chunk(array.source)
        )
        attributes = {}
        if draft.format == n5.FORMAT:
            attributes = n5_viewer.write(axes, placements[0], placement)
            attributes["transform"] = cosem.write(axes, placement)
        level = prepare_ds(
            draft.container,
            f"{draft.name}/s{index}",
            Roi(placement.offset, placement.voxel_size * shape[channels:]),
            placement.voxel_size,
            array.dtype,
            num_channels=shape[:channels],
            compressor=codec,
            like=array,
            chunks=chunks,
            shards=shards,
            traits=array.traits,
            storage_order=axes,
            attributes=attributes,
        )
        targets.append(Target(level.source, steps[index], shards or chunks))
    described = _group_attributes(array, placements, axes, draft.format, name)
    draft.writer.write_group(draft.container, draft.name, described)
    run(plan(array.source, targets, bool(array.traits.is_labels)), progress, client)
    if client is not None:
        _remove_half_written(draft.container)


def _grid(
    shape: Shape, placement: Placement, storage: Storage, deepest: float
) -> tuple[Shape, Shape | None]:
    dims = len(placement.axes)
    chunks = (*[1] * (len(shape) - dims), *default_chunks(shape[-dims:], placement, deepest))
    if storage.chunks is not None:
        chunks = clip(for_all_axes(storage.chunks, chunks, "chunks"), shape)
    if storage.shards is None:
        return chunks, None
    wanted = clip(for_all_axes(storage.shards, chunks, "shards"), shape)
    return chunks, multiply(ceil_divide(wanted, chunks), chunks)


def _group_attributes(
    array: Array, levels: Sequence[Placement], axes: Sequence[str], format_: str, name: str
) -> dict[str, Any]:
    if format_ in _OME_VERSIONS and ome_zarr_writing.can_describe(axes):
        version = _OME_VERSIONS[format_]
        return ome_zarr_writing.write(version, name, axes, levels, array.traits, array.dtype)
    if format_ != n5.FORMAT:
        return {}
    per_level = [n5_viewer.write(axes, levels[0], level) for level in levels]
    datasets = [
        {"path": f"s{index}", "transform": cosem.write(axes, level)}
        for index, level in enumerate(levels)
    ]
    return {
        "pixelResolution": per_level[0]["pixelResolution"],
        "scales": [attrs["downsamplingFactors"] for attrs in per_level],
        "multiscales": [{"name": name, "datasets": datasets}],
    }


def _remove_half_written(container: Path) -> None:
    """What a worker left when it died."""
    for folder, _, names in os.walk(container):
        for name in names:
            if name.endswith((PARTIAL, ".__lock")):
                Path(folder, name).unlink(missing_ok=True)
