"""The levels that a layer has, and where each of them lies over level 0.

A layer needs a level that is small enough to be drawn whole, even in 3D. Where a file's own
coarsest level is too large for that, coarser ones are computed.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from napari_volio import limits
from napari_volio.arrays.array import Array
from napari_volio.arrays.boxes import Box, Shape, overlap, whole_box
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.sources.base import Source, Voxels
from napari_volio.arrays.sources.downsample import Downsampled
from napari_volio.arrays.sources.views import Reinterpreted, window, with_axes
from napari_volio.arrays.sources.wrappers import Overlay
from napari_volio.arrays.threads import Task
from napari_volio.errors import LimitError
from napari_volio.geometry.rounding import TOLERANCE, count_voxels
from napari_volio.storage.forks import cached_property

# The longest side of a texture that we count on a graphics driver to take.
TEXTURE_SIDE_3D = 2048
TEXTURE_SIDE_2D = 16384
# The most memory that the coarsest level may take in one view.
COARSEST_LEVEL_BYTES = 1 * limits.GIB


@dataclass(frozen=True, eq=False)
class Level:
    """One level of a layer.

    Attributes
    ----------
    number
        0 is the finest.
    source
        Its voxels, which are what is drawn.
    factors
        The size of a voxel along each axis, in voxels of level 0. They need not be whole.
    shift
        Where the level begins along each axis, in voxels of level 0 from that level's corner.
    data
        The voxels for `layer.data`. They are cropped or padded to cover level 0, since that is
        what napari and scripts assume of a layer's levels.
    finest_shape
        The shape of level 0.
    is_computed
        Whether it is made from a finer level as it is read, because the file has none so coarse.
    """

    number: int
    source: Source
    factors: tuple[float, ...]
    shift: tuple[float, ...]
    data: Source
    finest_shape: Shape
    is_computed: bool = False

    @cached_property
    def is_remote(self) -> bool:
        """Whether its voxels come from a server."""
        return self.source.is_remote

    @cached_property
    def extent(self) -> Box:
        """Those of its voxels that lie over level 0."""
        over_finest = self.box_over(whole_box(self.finest_shape))
        return overlap(over_finest, whole_box(self.source.shape)) or whole_box(
            [0] * len(self.shift)
        )

    def box_over(self, box: Box) -> Box:
        """Find the voxels of this level that hold some voxels of level 0.

        Parameters
        ----------
        box
            A box of level 0. A voxel is held by the one that its centre lies in.

        Returns
        -------
        Box
            It reaches outside this level where that does not cover level 0.
        """
        spans = []
        for span, factor, shift in zip(box, self.factors, self.shift, strict=True):
            first = math.floor((span.start + 0.5 - shift) / factor + TOLERANCE)
            last = math.floor((span.stop - 0.5 - shift) / factor + TOLERANCE)
            spans.append(slice(first, last + 1))
        return tuple(spans)

    def for_layer(self, axes: Sequence[str], layer_axes: Sequence[str]) -> Level:
        """Give this level a layer's axes, and a type that can be drawn.

        Parameters
        ----------
        axes, layer_axes
            The names of the axes that it has, and of those that it gets.

        Returns
        -------
        Level
            Booleans become bytes.
        """

        def converted(source: Source) -> Source:
            if source.dtype == bool:
                source = Reinterpreted(source, "u1")
            return with_axes(source, axes, layer_axes)

        factors = dict(zip(axes, self.factors, strict=True))
        shift = dict(zip(axes, self.shift, strict=True))
        finest_shape = dict(zip(axes, self.finest_shape, strict=True))
        return replace(
            self,
            source=converted(self.source),
            factors=tuple(factors.get(axis, 1.0) for axis in layer_axes),
            shift=tuple(shift.get(axis, 0.0) for axis in layer_axes),
            data=converted(self.data),
            finest_shape=tuple(finest_shape.get(axis, 1) for axis in layer_axes),
        )


def display_levels(volume: Multiscale) -> list[Level]:
    """Choose the levels of a volume's layer. No voxels are read.

    Parameters
    ----------
    volume
        With the levels that it has stored.

    Returns
    -------
    list of Level
        From finest to coarsest: the stored levels, and then as many computed ones as napari needs.

    Examples
    --------
    >>> import numpy as np
    >>> from napari_volio import Roi
    >>> wide = Array(np.zeros((2, 8, 5000), "uint8"), Roi((0, 0, 0), (2, 8, 5000)), (1, 1, 1))
    >>> [level.data.shape for level in display_levels(Multiscale([wide]))]
    [(2, 8, 5000), (2, 4, 2500), (2, 2, 1250)]
    """
    finest = volume[0]
    stored = _stored_levels(volume)
    levels = [_placed_over(finest, level, number) for number, level in enumerate(stored)]
    # What is computed covers level 0, even if the coarsest stored level covers more or less.
    finer = _placed_over(finest, _fitted(finest, stored[-1]), len(levels) - 1)
    while _needs_coarser_level(finest, levels):
        step = _next_factors(finest, finer.source.shape)
        source = Downsampled(finer.source, step, bool(volume.info.is_labels))
        factors = tuple(a * b for a, b in zip(finer.factors, step, strict=True))
        data = _Bounded(source, finest.label)
        finer = Level(
            len(levels), source, factors, finer.shift, data, finest.shape, is_computed=True
        )
        levels.append(finer)
    return levels


def _is_stack(array: Array) -> bool:
    """Tell whether an array has depth, as opposed to being a picture or a movie of pictures."""
    axes = array.placement.axes
    return len(axes) >= 3 and axes[-3] != "t" and array.shape[-3] > 1


def _stored_levels(volume: Multiscale) -> list[Array]:
    """Leave out each level that is not smaller than the one before, since napari refuses it."""
    finest = volume[0]
    levels = [finest]
    for level in volume.levels[1:]:
        if _is_smaller(_fitted(finest, level).shape, _fitted(finest, levels[-1]).shape):
            levels.append(level)
    return levels


def _fitted(finest: Array, level: Array) -> Array:
    """Crop or pad a level to cover just level 0."""
    if level is finest:
        return level
    box = _box_covering(finest, level)
    placement = level.placement.at(level.roi_of(box).begin)
    return level.replace(window(level.source, box), placement)


def _placed_over(finest: Array, level: Array, number: int) -> Level:
    factors = level.voxel_size / finest.voxel_size
    # A translation is the centre of the first voxel, whichever convention the file follows.
    centre = (level.placement.translation - finest.placement.translation) / finest.voxel_size
    shift = centre + 0.5 - factors / 2
    channels = finest.n_channel_dims
    return Level(
        number,
        level.source,
        factors=(1.0,) * channels + tuple(map(float, factors)),
        shift=(0.0,) * channels + tuple(map(float, shift)),
        data=_fitted(finest, level).source,
        finest_shape=finest.shape,
    )


def _is_smaller(shape: Shape, other: Shape) -> bool:
    return shape != other and all(a <= b for a, b in zip(shape, other, strict=True))


def _box_covering(finest: Array, level: Array) -> Box:
    """Find the voxels of `level` that lie over `finest`. The box may reach outside `level`."""
    box = list(whole_box(level.shape[: level.n_channel_dims]))
    stored_counts = level.shape[level.n_channel_dims :]
    wanted = finest.roi - level.offset
    for begin, length, voxel_size, stored_count in zip(
        wanted.begin, wanted.shape, level.voxel_size, stored_counts, strict=True
    ):
        start = count_voxels(begin, voxel_size, "nearest")
        # Some tools round a level's shape up and others down. Both fit as they are.
        if start == 0 and abs(length / voxel_size - stored_count) < 1:
            count = stored_count
        else:
            count = max(1, count_voxels(length, voxel_size, "nearest"))
        box.append(slice(start, start + count))
    return tuple(box)


def _has_3d_view(finest: Array) -> bool:
    """Tell whether the layer has a third axis. The 3D view takes it, whatever it means."""
    channel_sliders = finest.n_channel_dims - int(finest.info.rgb)
    return len(finest.placement.axes) > 2 or channel_sliders > 0


def _needs_coarser_level(finest: Array, levels: list[Level]) -> bool:
    """Tell whether the last of `levels` is too large for memory or for a texture."""
    shape = levels[-1].data.shape
    has_3d_view = _has_3d_view(finest)
    viewed_shape = shape[-3:] if has_3d_view else shape[-2:]
    if math.prod(viewed_shape) * finest.dtype.itemsize > COARSEST_LEVEL_BYTES:
        return True
    # napari itself thins out a single level that is beyond the limit for 3D. That will do for a
    # movie or for channels, which are seldom looked at in 3D.
    if has_3d_view and (len(levels) > 1 or _is_stack(finest)):
        return max(shape[-3:]) > TEXTURE_SIDE_3D
    return max(shape[-2:]) > TEXTURE_SIDE_2D


def _next_factors(finest: Array, shape: Shape) -> Shape:
    """Choose by how much each axis shrinks from a level of `shape` to the next.

    y and x are always halved, or napari would choose the level at any zoom. The axis before them
    is halved only where it must be, since a plane of such a level needs several stored ones.
    """
    factors = [1] * len(shape)
    factors[-2:] = [min(2, size) for size in shape[-2:]]
    if _has_3d_view(finest) and shape[-3] > TEXTURE_SIDE_3D:
        factors[-3] = 2
    return tuple(factors)


class _Bounded(Overlay):
    """A computed level as scripts see it. A read is exact, or else is refused at once."""

    why_read_only = Downsampled.why_read_only

    def __init__(self, base: Source, volume_label: str):
        super().__init__(base)
        self._volume_label = volume_label

    def read_tasks(self, box: Box, out: Voxels, cached: bool) -> list[Task]:
        cost = self.base.decoded_bytes(box)
        if cost > limits.COMPUTED_READ_BYTES:
            raise LimitError(
                f"This part of a computed level needs {cost // limits.GIB:,} GiB of stored voxels, "
                f"and the limit is {limits.COMPUTED_READ_BYTES // limits.GIB} GiB",
                self._volume_label,
                "Read a smaller part, or build the pyramid.",
            )
        return super().read_tasks(box, out, cached)
