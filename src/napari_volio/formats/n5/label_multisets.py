"""Paintera's label multisets, reduced to each voxel's commonest label.

In a multiset, each voxel has a list of the labels that it covers, with a count for each. Voxels
with equal lists share one. A block holds, in this order:

1. How many commonest labels are stored, as a big-endian uint32. It may be 0.
2. Those labels, each a big-endian uint64.
3. For each voxel, the byte at which its list starts within part 4, as a big-endian uint32.
4. The lists, in little-endian words of 32 bits. A list is its number of entries, and then three
   words for each entry: the low half of the label, the high half, and the count.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_volio.arrays.sources.base import Voxels
from napari_volio.formats.codecs import damaged, voxels_from_bytes

_WORD_BYTES = 4
_ENTRY_WORDS = 3


def decode_multiset(data: Any, voxels: int) -> Voxels:
    """Find the commonest label of each voxel of a block.

    Parameters
    ----------
    data
        The block after its header, decompressed.
    voxels
        How many voxels the block has.

    Returns
    -------
    numpy.ndarray
        Flat, of uint64. Of labels that are equally common it has the smallest, and for an empty
        list it has 0.

    Raises
    ------
    CorruptDataError
        If the block is truncated, or its lists are out of place.
    """
    (stored_count,), rest = _take(memoryview(data), ">u4", 1)
    stored_labels, rest = _take(rest, ">u8", int(stored_count))
    if stored_count == voxels:
        return stored_labels
    offsets, rest = _take(rest, ">u4", voxels)
    words, _ = _take(rest, "<u4", len(rest) // _WORD_BYTES)

    list_offsets, list_of_voxel = np.unique(offsets, return_inverse=True)
    if (list_offsets % _WORD_BYTES).any():
        raise damaged("a label list starts between words")
    starts = list_offsets.astype(np.int64) // _WORD_BYTES
    return _commonest_labels(words, starts)[list_of_voxel]


def _take(data: memoryview, type_name: str, count: int) -> tuple[Voxels, memoryview]:
    """Split `data` into `count` numbers and the bytes that follow them."""
    dtype = np.dtype(type_name)
    end = count * dtype.itemsize
    return voxels_from_bytes(data[:end], dtype, (count,)), data[end:]


def _commonest_labels(words: NDArray[np.uint32], starts: NDArray[np.int64]) -> Voxels:
    """Find the commonest label of each list. `starts` are positions in `words`, in rising order."""
    if (starts >= len(words)).any():
        raise damaged("a label list starts past the end")
    lengths = words[starts].astype(np.int64)
    # Lists do not overlap, which also bounds the work by the size of the block.
    ends = starts + 1 + _ENTRY_WORDS * lengths
    if (ends > np.append(starts[1:], len(words))).any():
        raise damaged("a label list runs past its end")

    # The entries of all lists are numbered in one run, so that numpy can treat them together.
    list_of_entry = np.repeat(np.arange(len(starts)), lengths)
    first_entry = np.cumsum(lengths) - lengths
    place_in_list = np.arange(len(list_of_entry)) - first_entry[list_of_entry]
    entry_starts = starts[list_of_entry] + 1 + _ENTRY_WORDS * place_in_list
    low_halves = words[entry_starts].astype(np.uint64)
    high_halves = words[entry_starts + 1].astype(np.uint64)
    labels = low_halves | (high_halves << np.uint64(32))
    counts = words[entry_starts + 2].astype(np.int64)

    # This sorts by list, then by falling count, then by label. So each list's winner comes first.
    ranked = np.lexsort((labels, -counts, list_of_entry))
    has_entries = lengths > 0
    winners = np.zeros(len(starts), np.uint64)
    winners[has_entries] = labels[ranked[first_entry[has_entries]]]
    return winners
