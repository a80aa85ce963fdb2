"""Contrast limits from a few chunks, wherever in the volume the data is."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from napari_volio.arrays.boxes import Box, cell_box, clip_shape, overlap, scattered_boxes, whole_box
from napari_volio.arrays.sources.base import Leaf, Source, Voxels
from napari_volio.arrays.threads import CORES, REMOTE_REQUESTS, run_all
from napari_volio.errors import VolioError
from napari_volio.limits import MIB

Span = tuple[float, float]
_Chunk = tuple[Source, Box]

# A sample is some of the values of one chunk. Sampling stops at this many that are not all zero.
_ENOUGH_SAMPLES = 4
# In a volume that is mostly empty, the search for them is bounded in chunks and in bytes.
_MOST_SCATTERED_CHUNKS = 24
_MOST_DECODED_BYTES = 96 * MIB
_VALUES_PER_SAMPLE = 2**15
_LEAST_BYTES_FOR_THREADS = MIB  # less is read from a disk sooner than threads start
_PERCENTILES = (0.1, 99.9)
# Where a smaller share of the values is nonzero, zero is the background.
_SHARE_WITHOUT_BACKGROUND = 0.999


class Contrast(NamedTuple):
    """How the values of an image become brightness.

    Attributes
    ----------
    limits
        The values that are shown as black and as white.
    slider_range
        How far the slider for those limits reaches.
    """

    limits: Span
    slider_range: Span


def contrast_around(
    limits: Span, dtype: np.dtype[np.generic], seen: Span | None = None
) -> Contrast:
    """Give contrast limits a slider that leaves room on both sides, but keeps its handles apart.

    Parameters
    ----------
    limits
        The contrast limits that the slider starts with.
    dtype
        The type of the voxels. The slider goes no further than an integer type does.
    seen
        The lowest and the highest value that the voxels are known to have. The slider reaches both.

    Returns
    -------
    Contrast
        Its slider has the limits, extended by their own width at each end.

    Examples
    --------
    >>> contrast_around((0, 115), np.dtype("uint16")).slider_range
    (0.0, 230.0)
    """
    low, high = limits
    width = high - low
    lowest, highest = low - width, high + width
    if low >= 0:  # limits that are not negative get no negative range
        lowest = max(lowest, 0)
    if dtype.kind in "iu":
        type_range = np.iinfo(dtype.name)
        lowest, highest = max(lowest, type_range.min), min(highest, type_range.max)
    reached = (lowest, highest, *limits, *(seen or ()))
    return Contrast(limits, (float(min(reached)), float(max(reached))))


def estimate_contrasts(sources: Sequence[Source]) -> list[Contrast]:
    """Estimate the contrast of some images. Servers are asked about all of them at once.

    Only a few chunks of each are read. Zeros, NaN and infinities are left out of the percentiles,
    so that an empty background does not wash the picture out.

    Parameters
    ----------
    sources
        The voxels to sample, usually those of each image's coarsest level.

    Returns
    -------
    list of Contrast
        One for each source. If only zeros were found, its limits are the range of an integer type
        of up to 16 bits, or else 0 and 1.

    Examples
    --------
    >>> from napari_volio import Array, Roi
    >>> voxels = np.array([[0, 0], [200, 200]], "uint16")
    >>> estimate_contrasts([Array(voxels, Roi((0, 0), (2, 2)), (1, 1)).source])
    [Contrast(limits=(0.0, 200.0), slider_range=(0.0, 400.0))]
    """
    contrasts: dict[int, Contrast] = {}

    def estimate(index: int) -> None:
        contrasts[index] = _estimate_contrast(sources[index])

    # The chunks of one local image keep the cores busy, and its other channels may share them.
    workers = REMOTE_REQUESTS if any(source.is_remote for source in sources) else 1
    run_all([partial(estimate, index) for index in range(len(sources))], workers)
    return [contrasts[index] for index in range(len(sources))]


def background_id(source: Source) -> int:
    """Find out whether labels mark their background with 0 or with their type's largest id.

    Parameters
    ----------
    source
        Integer voxels, of which a few chunks are read.

    Returns
    -------
    int
        Whichever of the two is commoner in those chunks.
    """
    largest = int(np.iinfo(source.dtype.name).max)
    chunks = itertools.islice(_affordable(_chunks_to_sample(source)), _ENOUGH_SAMPLES)
    samples = _read_samples(list(chunks), source)
    zeros = sum(np.count_nonzero(sample == 0) for sample in samples)
    largest_ids = sum(np.count_nonzero(sample == largest) for sample in samples)
    return largest if largest_ids > zeros else 0


def _estimate_contrast(source: Source) -> Contrast:
    samples = _samples_with_signal(source)
    if not samples:
        return contrast_around(_limits_without_data(source.dtype), source.dtype)
    values = np.concatenate(samples).astype("f8")
    signal = values[values != 0]
    low, high = np.percentile(signal, _PERCENTILES)
    has_background = signal.size < _SHARE_WITHOUT_BACKGROUND * values.size
    if has_background or low == high:
        low = min(low, 0)
        high = max(high, 0)
    return contrast_around((float(low), float(high)), source.dtype, (values.min(), values.max()))


def _limits_without_data(dtype: np.dtype[np.generic]) -> Span:
    if dtype.kind in "iu" and dtype.itemsize <= 2:
        type_range = np.iinfo(dtype.name)
        return float(type_range.min), float(type_range.max)
    return 0.0, 1.0


def _samples_with_signal(source: Source) -> list[Voxels]:
    """Read as many chunks at once as samples are missing, until there are enough or none left."""
    chunks = _affordable(_chunks_to_sample(source))
    samples: list[Voxels] = []
    count = _ENOUGH_SAMPLES
    while count > 0 and (batch := list(itertools.islice(chunks, count))):
        samples += [sample for sample in _read_samples(batch, source) if sample.any()]
        count = _ENOUGH_SAMPLES - len(samples)
        if count > 0 and source.is_remote:
            count = _MOST_SCATTERED_CHUNKS  # a round trip costs more than chunks too many
    return samples[:_ENOUGH_SAMPLES]


def _affordable(chunks: Iterator[_Chunk]) -> Iterator[_Chunk]:
    """Pass chunks on until the budget of decoded bytes is spent."""
    budget = _MOST_DECODED_BYTES
    for holder, box in chunks:
        yield holder, box
        budget -= holder.decoded_bytes(box)
        if budget < 0:
            return


def _read_samples(chunks: Sequence[_Chunk], source: Source) -> list[Voxels]:
    """Read some chunks of `source` at the same time, and give their samples in the same order."""
    samples: dict[int, Voxels] = {}

    def read(index: int) -> None:
        holder, box = chunks[index]
        # A damaged chunk is reported when the user looks at it.
        with contextlib.suppress(VolioError):
            samples[index] = _thinned(holder.read(box, cached=True).view(source.dtype).ravel())

    workers = max((item.workers for item in source.walk() if isinstance(item, Leaf)), default=1)
    size = sum(holder.decoded_bytes(box) for holder, box in chunks)
    if workers == CORES and size < _LEAST_BYTES_FOR_THREADS and not source.is_remote:
        workers = 1
    run_all([partial(read, index) for index in range(len(chunks))], workers)
    return [samples[index] for index in sorted(samples)]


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


def _chunks_to_sample(source: Source) -> Iterator[_Chunk]:
    """Yield a few scattered chunks, then some that hold data, then more scattered ones."""
    chunk_shape = clip_shape(source.chunks, source.shape)
    scattered = scattered_boxes(source.shape, chunk_shape, _MOST_SCATTERED_CHUNKS)
    for box in scattered[:_ENOUGH_SAMPLES]:
        yield source, box
    with contextlib.suppress(VolioError):
        yield from _occupied_chunks(source)
    for box in scattered[_ENOUGH_SAMPLES:]:
        yield source, box


def _occupied_chunks(source: Source) -> Iterator[_Chunk]:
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
