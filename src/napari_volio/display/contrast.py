"""Contrast limits from a few chunks, wherever in the volume the data is."""

import contextlib
import itertools
from collections.abc import Iterator

import numpy as np

from napari_volio.arrays.boxes import Box, cell_box, clip_shape, overlap, scattered_boxes, whole_box
from napari_volio.arrays.sources.base import Leaf, Source, Voxels
from napari_volio.errors import VolioError
from napari_volio.limits import MIB

# A sample is some of the values of one chunk. Sampling stops at this many that are not all zero.
_ENOUGH_SAMPLES = 4
# In a volume that is mostly empty, the search for them is bounded in chunks and in bytes.
_MOST_SCATTERED_CHUNKS = 24
_MOST_DECODED_BYTES = 96 * MIB
_VALUES_PER_SAMPLE = 2**15
_PERCENTILES = (0.1, 99.9)
# Where a smaller share of the values is nonzero, zero is the background.
_SHARE_WITHOUT_BACKGROUND = 0.999


def contrast_limits(source: Source) -> tuple[float, float]:
    """Estimate the values that should be shown as black and as white.

    Only a few chunks are read. Zeros, NaN and infinities are left out of the percentiles, so that
    an empty background does not wash the picture out.

    Parameters
    ----------
    source
        The voxels to sample, usually those of the coarsest level.

    Returns
    -------
    low, high
        The limits. If only zeros were found, they are the `slider_range` of the type.

    Examples
    --------
    >>> from napari_volio import Array, Roi
    >>> voxels = np.array([[0, 0], [200, 200]], "uint16")
    >>> contrast_limits(Array(voxels, Roi((0, 0), (2, 2)), (1, 1)).source)
    (0.0, 200.0)
    """
    with_signal = (sample for sample in _samples(source) if sample.any())
    samples = list(itertools.islice(with_signal, _ENOUGH_SAMPLES))
    if not samples:
        return slider_range(source.dtype, (0, 1))
    values = np.concatenate(samples).astype("f8")
    signal = values[values != 0]
    low, high = np.percentile(signal, _PERCENTILES)
    has_background = signal.size < _SHARE_WITHOUT_BACKGROUND * values.size
    if has_background or low == high:
        low = min(low, 0)
        high = max(high, 0)
    return float(low), float(high)


def slider_range(dtype: np.dtype[np.generic], limits: tuple[float, float]) -> tuple[float, float]:
    """Work out how far a contrast slider should reach.

    Parameters
    ----------
    dtype
        The type of the voxels.
    limits
        The contrast limits that the slider starts with.

    Returns
    -------
    low, high
        The whole range of an integer type of up to 16 bits. The range of any other type is too
        wide for a slider, so it gets the limits, extended by their own width at each end.
    """
    if dtype.kind in "iu" and dtype.itemsize <= 2:
        type_range = np.iinfo(dtype.name)
        return float(type_range.min), float(type_range.max)
    low, high = limits
    width = high - low
    if 0 <= low < width:  # limits that are not negative get no negative range
        return 0, high + width
    return low - width, high + width


def _samples(source: Source) -> Iterator[Voxels]:
    """Read one sample after another, until the budget of decoded bytes is spent."""
    budget = _MOST_DECODED_BYTES
    for holder, box in _chunks_to_sample(source):
        # A damaged chunk is reported when the user looks at it.
        with contextlib.suppress(VolioError):
            yield _thinned(holder.read(box, cached=True).view(source.dtype).ravel())
        budget -= holder.decoded_bytes(box)
        if budget < 0:
            return


def _thinned(values: Voxels) -> Voxels:
    """Pick about `_VALUES_PER_SAMPLE` finite values, without missing a sparse signal."""
    if values.dtype.kind == "f":
        values = values[np.isfinite(values)]
    # Rows are mostly a power of two long, so an even step would visit only a few columns.
    odd_step = (values.size // _VALUES_PER_SAMPLE) | 1
    picked = values[::odd_step]
    if picked.any():
        return picked
    signal = values[values != 0][:_VALUES_PER_SAMPLE]
    return np.append(signal, np.zeros(1, signal.dtype))  # the zero stands for the background


def _chunks_to_sample(source: Source) -> Iterator[tuple[Source, Box]]:
    """Yield a few scattered chunks, then some that hold data, then more scattered ones."""
    chunk_shape = clip_shape(source.chunks, source.shape)
    scattered = scattered_boxes(source.shape, chunk_shape, _MOST_SCATTERED_CHUNKS)
    for box in scattered[:_ENOUGH_SAMPLES]:
        yield source, box
    with contextlib.suppress(VolioError):
        yield from _occupied_chunks(source)
    for box in scattered[_ENOUGH_SAMPLES:]:
        yield source, box


def _occupied_chunks(source: Source) -> Iterator[tuple[Source, Box]]:
    """Yield a few chunks that hold data, as far as the storage behind `source` can tell."""
    first_leaf = next(source.leaves(whole_box(source.shape)), None)
    if first_leaf is None:
        return
    leaf, visible = first_leaf
    count = 0
    for occupied in leaf.occupied():
        box = overlap(occupied, visible)
        if box is None:
            continue
        yield leaf, _middle_chunk(leaf, box)  # the box may be a whole shard, which is large
        count += 1
        if count == _ENOUGH_SAMPLES:
            return


def _middle_chunk(leaf: Leaf, box: Box) -> Box:
    """Return the part of `box` that lies in the same chunk as its middle."""
    middle = [(span.start + span.stop) // 2 for span in box]
    index = tuple(at // size for at, size in zip(middle, leaf.chunks, strict=True))
    return overlap(cell_box(index, leaf.chunks, leaf.shape), box) or box
