"""Exporting into a Zarr, N5 or HDF5 container, as a group of arrays `s0`, `s1` and so on."""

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

# The names of all axes of a stored array. That of a channel axis ends in "^".
Axes = tuple[str, ...]


class ContainerDestination(Destination):
    """A pyramid in a container that holds many datasets.

    This class makes the levels, fills them block by block, and replaces old data safely. A subclass
    only says which metadata describes the pyramid to other programs. It may override
    `group_attributes`, `level_attributes`, `storage_order` and `default_codec`, and needs none of
    them. Its row in `OUTPUT_FORMATS` names the container's `Format`, which stores the arrays.

    Every level gets the attributes that `prepare_ds` writes, which hold its position. `publish`
    reopens the draft, and refuses it unless it has the right shapes, type, voxel size, position and
    units. So metadata that a subclass adds must not make the pyramid open differently.

    Parameters
    ----------
    slot
        The container, and the pyramid's name in it.
    options
        As the user chose them.

    Attributes
    ----------
    title
        The image's name, for metadata that has one.
    default_codec
        The codec to use unless the user chooses one.

    Examples
    --------
    >>> class LabZarr(ContainerDestination):
    ...     def group_attributes(self, array, axes, levels):
    ...         return {"lab": {"title": self.title, "levels": len(levels)}}

    An export makes the destination and passes it to `publish`, like this:

    >>> import json
    >>> import numpy as np
    >>> from napari_volio import Roi
    >>> from napari_volio.datasets.slots.finding import slot_for
    >>> from napari_volio.export.publishing import publish
    >>> array = Array(np.ones((8, 8), "uint8"), Roi((0, 0), (8, 8)), (1, 1))
    >>> destination = LabZarr(slot_for("out.zarr", "cell"), ExportOptions())
    >>> publish(array, [(1, 1), (2, 2)], destination, Progress(), protected=[array])
    >>> json.loads(Path("out.zarr/cell/.zattrs").read_text())["lab"]["levels"]
    2
    """

    default_codec: Codec = GZIP

    def __init__(self, slot: Slot, options: ExportOptions):
        self.slot = slot
        self.options = options
        self.location = slot.location
        self.target = slot.target
        self.title = slot.name.rpartition("/")[2]

    def storage_order(self, axes: Axes) -> Axes:
        """Choose the order in which the axes are stored.

        Parameters
        ----------
        axes
            In an Array's order, which has channels first.

        Returns
        -------
        tuple of str
            The same names. By default their order is kept.
        """
        return axes

    def level_attributes(self, axes: Axes, finest: Placement, level: Placement) -> dict[str, Any]:
        """Describe one level to other programs.

        Parameters
        ----------
        axes
            In their stored order.
        finest, level
            Where the first level lies, and where this one does.

        Returns
        -------
        dict
            Attributes for the level's array, beside those that `prepare_ds` writes.
        """
        return {}

    def group_attributes(
        self, array: Array, axes: Axes, levels: Sequence[Placement]
    ) -> dict[str, Any]:
        """Describe the whole pyramid to other programs.

        Parameters
        ----------
        array
            What is being exported, for its type and its info.
        axes
            In their stored order.
        levels
            Where each level lies, finest first.

        Returns
        -------
        dict
            Attributes for the group that holds the levels.
        """
        return {}

    def exists(self) -> bool:
        return self.slot.existing() is not None

    def check(self, array: Array) -> None:
        self.slot.prepare()
        self.slot.require_writable()

    def refuse_to_touch(self, sources: Sequence[Path]) -> None:
        self.slot.refuse_to_touch(sources)

    def check_name(self) -> None:
        if node := self.slot.existing():
            self.slot.refuse_to_enter_pyramid(node)
            self.slot.require_replaceable(node)
            self.refuse_unless_overwriting()

    def write(
        self, array: Array, steps: Sequence[Shape], workspace: Path, progress: Progress
    ) -> None:
        draft = self.slot.draft(workspace)
        targets = self._create_empty_pyramid(draft, array, steps)
        passes = plan_passes(array.source, targets, bool(array.info.is_labels))
        run_passes(passes, progress, self.options.client)
        if self.options.client is not None:
            _remove_partial_files(draft.target)

    def open_draft(self, workspace: Path) -> Multiscale:
        return self.slot.draft(workspace).open()

    def commit(self, workspace: Path, check: Callable[[], None]) -> None:
        self.slot.commit(workspace, check)

    def open(self) -> Multiscale:
        return open_multiscale(self.slot.container, self.slot.name)

    def _create_empty_pyramid(
        self, draft: Slot, array: Array, steps: Sequence[Shape]
    ) -> list[LevelTarget]:
        """Write the metadata of the group and of its levels, and open the levels for writing."""
        total_factors = list(itertools.accumulate(steps, multiply))
        placements = [
            array.placement.coarser(factors[array.n_channel_dims :]) for factors in total_factors
        ]
        axes = self.storage_order(stored_axes(array.channel_axes, array.placement.axes))
        codec = parse_compressor(self.options.compressor, self.default_codec)
        attributes = self.group_attributes(array, axes, placements)
        draft.writer.write_group(draft.container, draft.name, attributes)

        targets = []
        for index, placement in enumerate(placements):
            shape = ceil_divide(array.shape, total_factors[index])
            # Only the first level has to suit the source's chunks.
            most_planes = deepest_chunk(array.source) if index == 0 else math.inf
            chunks = self._chunks_for(shape, placement, most_planes)
            shards = self._shards_for(shape, chunks)
            level = NewDataset(
                location=self.location,
                shape=shape,
                dtype=array.dtype,
                placement=placement,
                channel_axes=array.channel_axes,
                chunks=chunks,
                shards=shards,
                codec=codec,
            )
            name = f"{draft.name}/s{index}"
            attributes = self.level_attributes(axes, placements[0], placement)
            level.create(draft.writer, draft.container, name, attributes, array.info, axes)
            voxels = single_level_volume(draft.root().require(name))[0].source
            targets.append(LevelTarget(voxels, steps[index], unit=shards or chunks))
        return targets

    def _chunks_for(self, shape: Shape, placement: Placement, most_planes: float) -> Shape:
        physical_dims = len(placement.axes)
        one_channel = (1,) * (len(shape) - physical_dims)
        default = one_channel + default_chunks(shape[-physical_dims:], placement, most_planes)
        if self.options.chunks is None:
            return default
        return clip_shape(for_all_axes(self.options.chunks, default, "chunks"), shape)

    def _shards_for(self, shape: Shape, chunks: Shape) -> Shape | None:
        if self.options.shards is None:
            return None
        wanted = clip_shape(for_all_axes(self.options.shards, chunks, "shards"), shape)
        chunks_per_shard = ceil_divide(wanted, chunks)
        return multiply(chunks_per_shard, chunks)


def _remove_partial_files(draft: Path) -> None:
    """Remove the half-written files that a cluster's worker leaves when it dies."""
    for folder, _, names in os.walk(draft):
        for name in names:
            if name.endswith(PARTIAL_SUFFIX):
                Path(folder, name).unlink(missing_ok=True)
