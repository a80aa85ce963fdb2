"""The levels of one volume."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, overload

from napari_volio.arrays.array import Array
from napari_volio.arrays.boxes import Index
from napari_volio.arrays.info import VolumeInfo
from napari_volio.arrays.sources.views import rearranged
from napari_volio.errors import OptionError, RoiError
from napari_volio.geometry.coordinate import Coordinate
from napari_volio.geometry.placement import Placement
from napari_volio.geometry.roi import Roi, RoiLike


class Multiscale(Sequence[Array]):
    """Arrays from finest to coarsest, all in one world frame. A plain volume has one level."""

    def __init__(self, levels: Iterable[Array]):
        self.levels = tuple(levels)
        if not self.levels:
            raise OptionError("a Multiscale needs at least one level")

    @overload
    def __getitem__(self, index: int) -> Array: ...
    @overload
    def __getitem__(self, index: slice) -> Multiscale: ...
    def __getitem__(self, index: int | slice) -> Array | Multiscale:
        return Multiscale(self.levels[index]) if isinstance(index, slice) else self.levels[index]

    def __len__(self) -> int:
        return len(self.levels)

    @property
    def roi(self) -> Roi:
        return self[0].roi

    @property
    def voxel_size(self) -> Coordinate:
        return self[0].voxel_size

    @property
    def info(self) -> VolumeInfo:
        return self[0].info

    def level(self, index: int) -> Array:
        if not 0 <= index < len(self):
            raise OptionError(f"{self[0].label} has levels 0 to {len(self) - 1}, not {index}")
        return self[index]

    def with_info(self, **changes: Any) -> Multiscale:
        levels = [copy.copy(level) for level in self]
        for level in levels:
            level.info = replace(self.info, **changes)
        return Multiscale(levels)

    def channel(self, index: Index) -> Multiscale:
        """One entry of the first `len(index)` channel axes."""
        first = self[0]
        if len(index) > first.n_channel_dims or not all(
            0 <= at < size for at, size in zip(index, first.shape, strict=False)
        ):
            counts = first.shape[: first.n_channel_dims]
            raise OptionError(f"{first.label} has channels {counts}, so not {index}")
        if not index:
            return self
        info = replace(
            self.info,
            channels=self.info.channels[index[0] : index[0] + 1] if len(index) == 1 else (),
            rgb=self.info.rgb and len(index) < first.n_channel_dims,
        )
        kept, fixed = range(len(index), len(first.shape)), dict(enumerate(index))
        names = first.channel_axes[len(index) :]
        return Multiscale(
            Array.placed(rearranged(a.source, kept, fixed), a.placement, names, info, a.origin)
            for a in self
        )

    def crop(self, roi: RoiLike) -> Multiscale:
        """The voxels that `roi` touches, in each level that has any."""
        region = self[0].snap(roi)
        if not self.roi.intersects(region):
            raise RoiError(f"{region} is outside {self[0].label}, which covers {self.roi}")
        region = region.intersect(self.roi)
        touched = itertools.takewhile(lambda level: level.roi.intersects(region), self)
        return Multiscale(level.intersect(level.snap(region)) for level in touched)

    def moved_to(self, placement: Placement) -> Multiscale:
        """Level 0 at `placement`, and the other levels carried along."""
        stretch = placement.voxel_size / self.voxel_size
        levels = [self[0].replace(placement=placement)]
        for level in self.levels[1:]:
            offset = placement.offset + (level.offset - self[0].offset) * stretch
            levels.append(level.replace(placement=placement.at(offset, level.voxel_size * stretch)))
        return Multiscale(levels)

    def close(self) -> None:
        for level in self:
            level.close()

    def __repr__(self) -> str:
        return f"<Multiscale {self[0].label}: {[level.shape for level in self]} {self[0].dtype}>"


def as_multiscale(source: Array | Multiscale) -> Multiscale:
    return source if isinstance(source, Multiscale) else Multiscale([source])
