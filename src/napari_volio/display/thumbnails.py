"""A small picture of a volume's middle plane."""

import numpy as np
from numpy.typing import NDArray

from napari_volio.arrays.boxes import box_at
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.sources.base import Voxels
from napari_volio.limits import MIB

SIDE = 96
_DECODED_BYTES = 64 * MIB


def thumbnail(volume: Multiscale) -> NDArray[np.uint8]:
    """RGB. Only the centre of a plane that would be costly to read."""
    source = volume[-1].source
    sides = [*[1] * (source.ndim - 2), *source.shape[-2:]]
    while True:
        box = box_at(
            [(size - side) // 2 for size, side in zip(source.shape, sides, strict=True)], sides
        )
        if source.decoded_bytes(box) <= _DECODED_BYTES or max(sides) <= SIDE:
            break
        sides = [-(-side // 2) for side in sides]
    step = -(-max(sides) // SIDE)
    plane: Voxels = source.read(box).reshape(sides[-2:])[::step, ::step]
    if volume.info.is_labels:
        colors: Voxels = plane.astype("u8")[..., None] % 251 * np.array([97, 57, 173], "u8") % 256
        return colors.astype("u1")
    values = np.nan_to_num(plane.astype("f8"), posinf=0, neginf=0)
    low, high = np.percentile(values, (0.5, 99.5))
    grey: Voxels = np.clip((values - low) / ((high - low) or 1), 0, 1) * 255
    return grey.astype("u1")[..., None].repeat(3, axis=-1)
