"""Exporting into a Zarr, N5 or HDF5 container: a group of arrays `s0`, `s1` and so on."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from napari_volio.arrays.array import Array
from napari_volio.arrays.boxes import Shape, ceil_divide, clip_shape, multiply
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.conventions.pyramid import single_level_volume
from napari_volio.datasets.creating import NewDataset, default_chunks, for_all_axes
from napari_volio.datasets.opening import open_multiscale
from napari_volio.datasets.slots.base import Slot
from napari_volio.export.destinations.base import Destination, ExportOptions
from napari_volio.export.plan import LevelTarget, deepest_chunk, plan_passes
from napari_volio.export.running import Progress, run_passes
from napari_volio.formats.writing import GZIP, Codec, parse_compressor
from napari_volio.geometry.axes import stored_axes
from napari_volio.geometry.placement import Placement
from napari_volio.storage.files import PARTIAL_SUFFIX

Axes = tuple[str, ...]


class ContainerDestination(Destination):
    """A format's subclass says which metadata describes the pyramid to other programs.

    Attributes
    ----------
    title
        The image's name in that metadata.
    """

    default_codec: Codec = GZIP

    def __init__(self, slot: Slot, options: ExportOptions):
        self.slot, self.options = slot, options
        self.location, self.target = slot.location, slot.target
        self.title = slot.name.rpartition("/")[2]

    def storage_order(self, axes: Axes) -> Axes:
        """The order in which to store `axes`."""
        return axes

    def level_attributes(self, axes: Axes, finest: Placement, level: Placement) -> dict[str, Any]:
        """For each array, beside those that `prepare_ds` writes."""
        return {}

    def group_attributes(
        self, array: Array, axes: Axes, levels: Sequence[Placement]
    ) -> dict[str, Any]:
        return {}

    def exists(self) -> bool:
        return self.slot.existing() is not None

    def refuse_to_touch(self, sources: Sequence[Path]) -> None:
        self.slot.refuse_to_touch(sources)

    def check(self, array: Array) -> None:
        self.slot.prepare()
        self.slot.require_writable()

    def check_name(self) -> None:
        if node := self.slot.existing():
            self.slot.refuse_to_enter_pyramid(node)
            self.slot.require_replaceable(node)
            self.refuse_unless_overwriting()

    def write(
        self, array: Array, steps: Sequence[Shape], workspace: Path, progress: Progress
    ) -> None:
        draft = self.slot.draft(workspace)
        totals = list(itertools.accumulate(steps, multiply))
        placements = [array.placement.coarser(total[array.n_channel_dims :]) for total in totals]
        axes = self.storage_order(stored_axes(array.channel_axes, array.placement.axes))
        codec = parse_compressor(self.options.compressor, self.default_codec)
        draft.writer.write_group(
            draft.container, draft.name, self.group_attributes(array, axes, placements)
        )
        targets = []
        for index, placement in enumerate(placements):
            shape, name = ceil_divide(array.shape, totals[index]), f"{draft.name}/s{index}"
            deepest = math.inf if index else deepest_chunk(array.source)
            chunks, shards = self._grid(shape, placement, deepest)
            level = NewDataset(
                self.location,
                shape,
                array.dtype,
                placement,
                array.channel_axes,
                chunks,
                shards,
                codec,
            )
            attributes = self.level_attributes(axes, placements[0], placement)
            level.create(draft.writer, draft.container, name, attributes, array.info, axes)
            voxels = single_level_volume(draft.root().require(name))[0].source
            targets.append(LevelTarget(voxels, steps[index], shards or chunks))
        passes = plan_passes(array.source, targets, bool(array.info.is_labels))
        run_passes(passes, progress, self.options.client)
        if self.options.client is not None:
            _remove_half_written(draft.target)

    def _grid(
        self, shape: Shape, placement: Placement, deepest: float
    ) -> tuple[Shape, Shape | None]:
        dims = len(placement.axes)
        chunks = (*[1] * (len(shape) - dims), *default_chunks(shape[-dims:], placement, deepest))
        if self.options.chunks is not None:
            chunks = clip_shape(for_all_axes(self.options.chunks, chunks, "chunks"), shape)
        if self.options.shards is None:
            return chunks, None
        wanted = clip_shape(for_all_axes(self.options.shards, chunks, "shards"), shape)
        return chunks, multiply(ceil_divide(wanted, chunks), chunks)

    def open_draft(self, workspace: Path) -> Multiscale:
        return self.slot.draft(workspace).open()

    def commit(self, workspace: Path, check: Callable[[], None]) -> None:
        self.slot.commit(workspace, check)

    def open(self) -> Multiscale:
        return open_multiscale(self.slot.container, self.slot.name)


def _remove_half_written(draft: Path) -> None:
    """What a cluster's worker left when it died."""
    for folder, _, names in os.walk(draft):
        for name in names:
            if name.endswith(PARTIAL_SUFFIX):
                Path(folder, name).unlink(missing_ok=True)
