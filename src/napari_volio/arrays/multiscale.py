"""The levels of one volume."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, overload

from napari_volio.arrays.array import Array
from napari_volio.arrays.info import VolumeInfo
from napari_volio.arrays.sources.views import rearranged
from napari_volio.errors import OptionError, RoiError
from napari_volio.geometry.coordinate import Coordinate
from napari_volio.geometry.placement import Placement
from napari_volio.geometry.roi import Roi, RoiLike


class Multiscale(Sequence[Array]):
    """A volume at several resolutions: a sequence of Arrays, the finest first.

    `open_multiscale` and `export_roi` return one. All levels share one world frame, so a Roi means
    the same place in each. A volume without a pyramid has one level. `volume[0]` is the finest
    level, and a slice such as `volume[1:]` is a Multiscale again.

    Parameters
    ----------
    levels
        The Arrays, from finest to coarsest.

    Attributes
    ----------
    levels
        The same, as a tuple.

    Raises
    ------
    OptionError
        If there is no level.

    Examples
    --------
    >>> import numpy as np
    >>> roi = Roi((0, 0), (32, 32))
    >>> fine = Array(np.zeros((3, 8, 8)), roi, (4, 4))
    >>> coarse = Array(np.zeros((3, 4, 4)), roi, (8, 8))
    >>> volume = Multiscale([fine, coarse])
    >>> [level.shape for level in volume.crop(Roi((0, 0), (16, 6)))]
    [(3, 4, 2), (3, 2, 1)]
    >>> [level.shape for level in volume.channel((2,))]
    [(8, 8), (4, 4)]
    """

    def __init__(self, levels: Iterable[Array]):
        self.levels = tuple(levels)
        if not self.levels:
            raise OptionError("A Multiscale needs at least one level")

    @overload
    def __getitem__(self, index: int) -> Array: ...
    @overload
    def __getitem__(self, index: slice) -> Multiscale: ...
    def __getitem__(self, index: int | slice) -> Array | Multiscale:
        if isinstance(index, slice):
            return Multiscale(self.levels[index])
        if isinstance(index, RoiLike):
            raise RoiError(
                "A Multiscale is indexed by level, not with a Roi",
                advice="Use volume[0][roi] for the finest level, or volume.crop(roi) for all.",
            )
        return self.levels[index]

    def __len__(self) -> int:
        return len(self.levels)

    @property
    def roi(self) -> Roi:
        """The region that the finest level covers."""
        return self[0].roi

    @property
    def voxel_size(self) -> Coordinate:
        """The voxel size of the finest level."""
        return self[0].voxel_size

    @property
    def info(self) -> VolumeInfo:
        """What is known apart from voxels and position, such as the names of channels."""
        return self[0].info

    def level(self, index: int) -> Array:
        """Get a level by a number that a user has given.

        Parameters
        ----------
        index
            0 is the finest. Unlike in `volume[index]`, it may not be negative.

        Returns
        -------
        Array

        Raises
        ------
        OptionError
            If there is no such level.
        """
        if not 0 <= index < len(self):
            advice = f"The coarsest level is {len(self) - 1}."
            raise OptionError(f"The volume has no level {index}", self[0].label, advice)
        return self[index]

    def crop(self, roi: RoiLike) -> Multiscale:
        """Make a lazy view of a region, in all levels.

        Parameters
        ----------
        roi
            It is grown to each level's voxel grid, and clipped to the volume.

        Returns
        -------
        Multiscale
            It ends before the first level that has no voxel in the region.

        Raises
        ------
        RoiError
            If the region is empty, or lies wholly outside the volume.
        """
        region = self[0].snap(roi)
        if region.empty:
            raise RoiError(f"The region {region} is empty", self[0].label)
        if not self.roi.intersects(region):
            raise RoiError(
                f"The region {region} is outside the volume",
                self[0].label,
                f"It covers {self.roi}.",
            )
        region = region.intersect(self.roi)
        levels = []
        for level in self:
            if not level.roi.intersects(region):
                break
            levels.append(level.intersect(level.snap(region)))
        return Multiscale(levels)

    def channel(self, index: int | tuple[int, ...]) -> Multiscale:
        """Make a lazy view of one channel.

        Parameters
        ----------
        index
            The channel's number, or a tuple with a number for each of the first channel axes.

        Returns
        -------
        Multiscale
            Without those axes. An empty `index` gives this volume itself.

        Raises
        ------
        OptionError
            If there is no such channel.
        """
        if not isinstance(index, Iterable):
            index = (index,)
        finest = self[0]
        counts = finest.shape[: finest.n_channel_dims]
        is_in_range = all(0 <= at < count for at, count in zip(index, counts, strict=False))
        if index and not counts:
            raise OptionError("The volume has no channels", finest.label)
        if len(index) > len(counts) or not is_in_range:
            raise OptionError(
                f"The volume has no channel {', '.join(map(str, index))}",
                finest.label,
                f"It has {' × '.join(map(str, counts))}, counted from 0.",
            )
        if not index:
            return self

        # `info.channels` describes the first channel axis, and `info.rgb` the last.
        channels = self.info.channels[index[0] : index[0] + 1] if len(index) == 1 else ()
        is_rgb = self.info.rgb and len(index) < len(counts)
        info = replace(self.info, channels=channels, rgb=is_rgb)
        kept_axes = range(len(index), len(finest.shape))
        channel_names = finest.channel_axes[len(index) :]
        levels = []
        for level in self:
            source = rearranged(level.source, kept_axes, fixed=dict(enumerate(index)))
            levels.append(Array.placed(source, level.placement, channel_names, info, level.origin))
        return Multiscale(levels)

    def with_info(self, **changes: Any) -> Multiscale:
        """Make a view with some of `info` changed. No file changes.

        Parameters
        ----------
        **changes
            New values by name, such as `is_labels=True`.

        Returns
        -------
        Multiscale
        """
        levels = [copy.copy(level) for level in self]
        for level in levels:
            level.info = replace(self.info, **changes)
        return Multiscale(levels)

    def moved_to(self, placement: Placement) -> Multiscale:
        """Make a view at another place or scale. No file changes.

        Parameters
        ----------
        placement
            The new placement of the finest level.

        Returns
        -------
        Multiscale
            Its other levels are moved and stretched along with the finest.
        """
        finest = self[0]
        stretch = placement.voxel_size / finest.voxel_size
        levels = [finest.replace(placement=placement)]
        for level in self.levels[1:]:
            offset = placement.offset + (level.offset - finest.offset) * stretch
            levels.append(level.replace(placement=placement.at(offset, level.voxel_size * stretch)))
        return Multiscale(levels)

    def close(self) -> None:
        """Free the cached chunks of all levels. The volume stays usable."""
        for level in self:
            level.close()

    def __repr__(self) -> str:
        return f"<Multiscale {self[0].label}: {[level.shape for level in self]} {self[0].dtype}>"


def as_multiscale(source: Array | Multiscale) -> Multiscale:
    """Take an Array as a volume with one level.

    Parameters
    ----------
    source
        A Multiscale is returned as it is.

    Returns
    -------
    Multiscale

    Raises
    ------
    OptionError
        If it is neither, such as a path or a numpy array.
    """
    if isinstance(source, Multiscale):
        return source
    if not isinstance(source, Array):
        raise OptionError(
            f"The source must be an Array or a Multiscale, not {type(source).__name__}",
            advice="Use open_ds(path) for a file, or Array(data, roi, voxel_size) for voxels.",
        )
    return Multiscale([source])
