"""How much disk an export will take."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np

from napari_volio.arrays.array import Array
from napari_volio.arrays.boxes import clip, scattered_boxes
from napari_volio.errors import DestinationError
from napari_volio.formats.codecs import NAMED, compress
from napari_volio.limits import MIB
from napari_volio.storage.locations import nearest_existing

_PYRAMID = 4 / 3
_SAMPLES = 16


def require_space(target: Path, array: Array, compressor: Any, share: float) -> None:
    """Raise `DestinationError` unless `share` times a pyramid of `array` fits beside `target`."""
    free = shutil.disk_usage(nearest_existing(target.parent)).free
    needed = share * _stored_bytes(array, compressor, free / share)
    if needed > free:
        raise DestinationError(
            f"{target} needs about {needed / 1e6:,.0f} MB, but only {free / 1e6:,.0f} MB "
            "of space is free; choose a smaller region or another disk"
        )


def _stored_bytes(array: Array, compressor: Any, free: float) -> int:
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
