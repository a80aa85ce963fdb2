"""How much disk an export will take."""

from typing import Any

import numpy as np

from napari_volio.arrays.array import Array
from napari_volio.arrays.boxes import clip, scattered_boxes
from napari_volio.formats.codecs import NAMED, compress
from napari_volio.limits import MIB

_PYRAMID = 4 / 3
_SAMPLES = 16


def stored_bytes(array: Array, compressor: Any, free: int) -> int:
    """The plain size if that fits in `free`; otherwise an estimate from compressing samples."""
    source = array.source
    plain = int(source.nbytes * _PYRAMID) + MIB
    if plain <= free or compressor in (None, "none"):
        return plain
    size = clip(source.chunks, clip([256] * source.ndim, source.shape))
    samples = [source.read(box) for box in scattered_boxes(source.shape, size, _SAMPLES)]
    ratios = [
        len(compress(NAMED["zstd"], block.ravel().view("u1"), array.label)) / block.nbytes
        if block.any()
        else 0
        for block in samples
    ]
    return int(plain * min(1, float(np.mean(ratios)))) + MIB
