"""What is handed to the screen: a frame, with its holes filled in from others."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_volio.arrays.boxes import start_of
from napari_volio.arrays.sources.base import Voxels
from napari_volio.display.frames import Frame

_THUMBNAIL_SIDE = 64
_SAMPLES_PER_VOXEL = 2  # along a ray


@dataclass(frozen=True, eq=False)
class Picture:
    """Voxels to draw.

    Attributes
    ----------
    frame
        Gives their level and their box.
    voxels
        The frame's own, or a preview of the same shape.
    is_final
        Whether the frame was done, so that these are its own voxels and will not change.
    """

    frame: Frame
    voxels: Voxels
    is_final: bool = True

    @property
    def image(self) -> Voxels:
        """The voxels with only the displayed axes, in the screen's order, and then any colours."""
        view = self.frame.view
        colors = range(len(view.sliced) + len(view.displayed), self.voxels.ndim)
        turned = self.voxels.transpose(*view.sliced, *view.displayed, *colors)
        return np.asarray(turned[(0,) * len(view.sliced)])

    @property
    def thumbnail(self) -> Voxels:
        """Every so many voxels of `image`, in the same proportions."""
        image = self.image
        ndim = len(self.frame.view.displayed)
        step = max(1, max(image.shape[:ndim]) // _THUMBNAIL_SIDE)
        return image[(slice(None, None, step),) * ndim]

    @property
    def corner(self) -> NDArray[np.float64]:
        """Where the first voxel begins, in voxels of level 0 from that level's corner."""
        level = self.frame.level
        return np.asarray(np.multiply(start_of(self.frame.box), level.factors) + level.shift, float)

    def along_ray(self, start: NDArray[np.float64], end: NDArray[np.float64]) -> Voxels:
        """Sample the voxels on a line.

        Parameters
        ----------
        start, end
            Two points on the displayed axes, in the same units as `corner`.

        Returns
        -------
        ndarray
            The values from `start` to `end`, as far as the line is inside this picture.
        """
        displayed = list(self.frame.view.displayed)
        factors = np.array(self.frame.level.factors)[displayed]
        first, last = (np.array([start, end]) - self.corner[displayed]) / factors
        count = 1 + int(_SAMPLES_PER_VOXEL * np.linalg.norm(last - first))
        # Each sample is in the middle of its step, so none is on the very edge of the volume.
        points = first + (np.arange(count)[:, None] + 0.5) / count * (last - first)
        indices = np.floor(points).astype(int)
        is_inside = ((indices >= 0) & (indices < self.image.shape[: len(displayed)])).all(axis=1)
        return np.asarray(self.image[tuple(indices[is_inside].T)])


def preview(frame: Frame, coarser: Sequence[Frame], earlier: Frame | None) -> Picture | None:
    """Fill the holes of a frame with the best that other frames of the same slab have.

    Parameters
    ----------
    frame
        One that is still loading.
    coarser
        Those of coarser levels under it, the finest first.
    earlier
        A finished one that was on screen before, of any level.

    Returns
    -------
    Picture or None
        What none of them has is 0. None if they have nothing at all.
    """
    picture = None
    # Each level is filled from the next, which is quicker than enlarging all to the full size.
    for layer in reversed(coarser):
        if not layer.is_empty:
            picture = _laid_over(layer, None if picture is None else _resampled(picture, layer))
    background = None if picture is None else _resampled(picture, frame)
    if earlier is not None:
        is_finer = picture is None or earlier.level.factors <= picture.frame.level.factors
        if is_finer:
            background = _resampled(Picture(earlier, earlier.voxels), frame, background)
    if background is None and frame.is_empty:
        return None
    return _laid_over(frame, background)


def _laid_over(frame: Frame, background: Voxels | None) -> Picture:
    """Copy what has arrived of a frame into `background`, which has its shape."""
    if background is None or frame.missing is None:
        return Picture(frame, frame.voxels, is_final=False)
    np.copyto(background, frame.voxels, where=~frame.missing)
    return Picture(frame, background, is_final=False)


def _resampled(picture: Picture, frame: Frame, out: Voxels | None = None) -> Voxels:
    """Draw a picture on the grid of a frame, by nearest neighbours, as far as it reaches."""
    if out is None:
        out = np.zeros_like(frame.voxels)
    voxels = picture.voxels
    covered = [slice(None)] * out.ndim
    # The last axis is the slowest to enlarge, so it goes first, while there are few rows.
    for axis in sorted(frame.view.displayed, reverse=True):
        centres = np.arange(frame.box[axis].start, frame.box[axis].stop) + 0.5
        in_level_0 = centres * frame.level.factors[axis] + frame.level.shift[axis]
        in_picture = (in_level_0 - picture.corner[axis]) // picture.frame.level.factors[axis]
        first, stop = np.searchsorted(in_picture, [0, voxels.shape[axis]])
        covered[axis] = slice(first, stop)
        voxels = voxels.take(in_picture[first:stop].astype(int), axis)
    out[tuple(covered)] = voxels
    return out
