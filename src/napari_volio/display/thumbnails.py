"""A small picture of a volume's middle plane."""

import math

import numpy as np
from numpy.typing import NDArray

from napari_volio.arrays.boxes import Box, box_at
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.sources.base import Source, Voxels
from napari_volio.limits import MIB

THUMBNAIL_SIDE = 96
_MOST_DECODED_BYTES = 64 * MIB
_PERCENTILES = (0.5, 99.5)
# Arbitrary numbers that give neighbouring ids unlike colours, and leave 0 black.
_LABEL_COLOR_COUNT = 251
_RGB_STEP_PER_ID = (97, 57, 173)


def thumbnail(volume: Multiscale) -> NDArray[np.uint8]:
    """Draw the middle plane of a volume's coarsest level.

    Parameters
    ----------
    volume
        If its planes are costly to read, only the centre of one is drawn.

    Returns
    -------
    numpy.ndarray
        Rows of RGB pixels, at most `THUMBNAIL_SIDE` a side. Images are grey and labels coloured.
    """
    source = volume[-1].source
    height, width = source.shape[-2:]
    while max(height, width) > THUMBNAIL_SIDE:
        if source.decoded_bytes(_central_box(source, height, width)) <= _MOST_DECODED_BYTES:
            break
        height = math.ceil(height / 2)
        width = math.ceil(width / 2)
    plane = source.read(_central_box(source, height, width)).reshape(height, width)
    step = math.ceil(max(height, width) / THUMBNAIL_SIDE)
    pixels = plane[::step, ::step]
    return _in_label_colors(pixels) if volume.info.is_labels else _in_grey(pixels)


def _central_box(source: Source, height: int, width: int) -> Box:
    shape = [1] * (source.ndim - 2) + [height, width]
    start = [(size - side) // 2 for size, side in zip(source.shape, shape, strict=True)]
    return box_at(start, shape)


def _in_label_colors(ids: Voxels) -> NDArray[np.uint8]:
    color_numbers = ids.astype("u8")[..., np.newaxis] % _LABEL_COLOR_COUNT
    colors: Voxels = color_numbers * np.array(_RGB_STEP_PER_ID, "u8") % 256
    return colors.astype("u1")


def _in_grey(pixels: Voxels) -> NDArray[np.uint8]:
    values = np.nan_to_num(pixels.astype("f8"), posinf=0, neginf=0)
    low, high = np.percentile(values, _PERCENTILES)
    spread = high - low if high > low else 1
    grey: Voxels = np.clip((values - low) / spread, 0, 1) * 255
    return grey.astype("u1")[..., np.newaxis].repeat(3, axis=-1)
