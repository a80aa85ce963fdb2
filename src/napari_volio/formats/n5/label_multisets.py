"""Paintera's label multisets, reduced to each voxel's commonest label."""

from typing import Any

import numpy as np

from napari_volio.arrays.sources.base import Voxels


def decode_multiset(data: Any, voxels: int) -> Voxels:
    stored = int(np.frombuffer(data, ">u4", 1)[0])
    if stored == voxels:
        return np.frombuffer(data, ">u8", voxels, 4)
    offsets = np.frombuffer(data, ">u4", voxels, 4 + 8 * stored)
    area = memoryview(data)[4 + 8 * stored + 4 * voxels :]
    words = np.frombuffer(area, "<u4", len(area) // 4)
    starts, list_of_voxel = np.unique(offsets, return_inverse=True)
    if (starts % 4).any():
        raise ValueError("a label list starts between words")
    starts = starts.astype(np.int64) // 4
    lengths = words[starts].astype(np.int64)
    # Lists do not overlap, which also bounds the work by the size of the block.
    if (starts + 1 + 3 * lengths > np.append(starts[1:], len(words))).any():
        raise ValueError("a label list runs past its end")
    owner = np.repeat(np.arange(len(starts)), lengths)
    first = np.cumsum(lengths) - lengths
    entries = starts[owner] + 1 + 3 * (np.arange(len(owner)) - first[owner])
    labels = words[entries].astype(np.uint64) | words[entries + 1].astype(np.uint64) << np.uint64(
        32
    )
    ranked = np.lexsort((labels, -words[entries + 2].astype(np.int64), owner))
    winners = np.zeros(len(starts), np.uint64)
    winners[lengths > 0] = labels[ranked[first[lengths > 0]]]
    return winners[list_of_voxel]
