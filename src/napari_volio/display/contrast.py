"""Contrast limits from a few chunks, wherever in the volume the data is."""

import contextlib
import itertools
from collections.abc import Iterator

import numpy as np

from napari_volio.arrays.boxes import Box, cell_box, clip_shape, overlap, scattered_boxes, whole_box
from napari_volio.arrays.sources.base import Source, Voxels
from napari_volio.errors import VolioError
from napari_volio.limits import MIB

_ENOUGH_SAMPLES = 4
_PROBES = 24
_PROBED_BYTES = 96 * MIB
_VALUES_PER_SAMPLE = 2**15
_PERCENTILES = (0.1, 99.9)


def contrast_limits(source: Source) -> tuple[float, float]:
    samples = list(itertools.islice(filter(_shows_something, _samples(source)), _ENOUGH_SAMPLES))
    if not samples:
        return full_range(source.dtype, (0, 1))
    values = np.concatenate(samples).astype("f8")
    signal = values[values != 0]
    low, high = np.percentile(signal, _PERCENTILES)
    if signal.size < 0.999 * values.size or low == high:
        low, high = min(low, 0), max(high, 0)
    return float(low), float(high)


def full_range(dtype: np.dtype[np.generic], limits: tuple[float, float]) -> tuple[float, float]:
    """How far a contrast slider should reach."""
    if dtype.kind in "iu" and dtype.itemsize <= 2:
        return float(np.iinfo(dtype.name).min), float(np.iinfo(dtype.name).max)
    low, high = limits
    return (0 if 0 <= low < high - low else low - (high - low)), high + (high - low)


def _shows_something(values: Voxels) -> bool:
    return bool(values.any())


def _samples(source: Source) -> Iterator[Voxels]:
    budget = _PROBED_BYTES
    for part, box in _places(source):
        # A damaged chunk is reported when it is looked at.
        with contextlib.suppress(VolioError):
            values = part.read(box, cached=True).view(source.dtype).ravel()
            values = values[np.isfinite(values)] if source.dtype.kind == "f" else values
            thinned = values[:: values.size // _VALUES_PER_SAMPLE | 1]
            yield (
                thinned if thinned.any() else np.append(values[values != 0][:_VALUES_PER_SAMPLE], 0)
            )
        budget -= part.decoded_bytes(box)
        if budget < 0:
            return


def _places(source: Source) -> Iterator[tuple[Source, Box]]:
    """A few spread-out chunks, then those that storage says are full, then more spread-out ones."""
    probes = scattered_boxes(source.shape, clip_shape(source.chunks, source.shape), _PROBES)
    yield from ((source, box) for box in probes[:_ENOUGH_SAMPLES])
    with contextlib.suppress(VolioError):
        for leaf, shown in itertools.islice(source.leaves(whole_box(source.shape)), 1):
            inside = filter(None, (overlap(box, shown) for box in leaf.occupied()))
            for box in itertools.islice(inside, _ENOUGH_SAMPLES):
                # A shard may be large, so only the chunk in its middle is read.
                middle = [
                    (s.start + s.stop) // 2 // n for s, n in zip(box, leaf.chunks, strict=True)
                ]
                yield leaf, overlap(cell_box(tuple(middle), leaf.chunks, leaf.shape), box) or box
    yield from ((source, box) for box in probes[_ENOUGH_SAMPLES:])
