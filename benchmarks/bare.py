"""The bare read: the chunks of one plane are read and decoded on all cores, and nothing else."""

import bz2
import math
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import h5py
import imagecodecs
import numpy as np
import tensorstore
import tifffile
from data import CHUNKS, KLB_BLOCK, KLB_SIDE, SHAPE

# The (y, x) index of each chunk that one plane passes through.
CHUNKS_OF_A_PLANE = list(np.ndindex(SHAPE[1] // CHUNKS[1], SHAPE[2] // CHUNKS[2]))
CHUNK_BYTES = int(np.prod(CHUNKS))
TIFF_SEGMENT_BYTES = 2**16  # a tile of 256 x 256, or a strip of 32 x 2048
N5_HEADER_BYTES = 16
KLB_HEADER_BYTES = 319


class StoredChunk(NamedTuple):
    """Where a compressed chunk is. A size of -1 means the rest of the file."""

    path: Path
    offset: int = 0
    size: int = -1


def reader(path, z):
    """Return a function that reads plane `z`. The chunks are located now, so that is not timed."""
    chunk_z = z // CHUNKS[0]
    if path.name == "zstd-sharded.zarr":
        array = tensorstore.open({"driver": "zarr3", "kvstore": f"file://{path}/0/"}).result()
        planes = slice(chunk_z * CHUNKS[0], (chunk_z + 1) * CHUNKS[0])
        return lambda: array[planes].read().result()

    if path.suffix == ".tif":
        chunks = tiff_segments(path, z)
        decode = partial(imagecodecs.deflate_decode, out=TIFF_SEGMENT_BYTES)
    elif path.suffix == ".h5":
        chunks = hdf5_chunks(path, chunk_z)
        decode = partial(imagecodecs.deflate_decode, out=CHUNK_BYTES)
    elif path.suffix == ".klb":
        chunks = klb_blocks(path, z // KLB_BLOCK[0])
        decode = bz2.decompress
    elif path.suffix == ".n5":
        chunks = n5_chunks(path, chunk_z)
        decode = partial(imagecodecs.gzip_decode, out=CHUNK_BYTES)
    elif path.name == "lz4.zarr":
        chunks = zarr_chunks(path, chunk_z)
        decode = partial(imagecodecs.blosc_decode, numthreads=1)
    else:
        chunks = zarr_chunks(path, chunk_z)
        decode = partial(imagecodecs.gzip_decode, out=CHUNK_BYTES)
    return lambda: decode_on_all_cores(chunks, decode)


def tiff_segments(path, z):
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages[z]
        segments = zip(page.dataoffsets, page.databytecounts, strict=True)
        return [StoredChunk(path, offset, size) for offset, size in segments]


def hdf5_chunks(path, chunk_z):
    chunks = []
    with h5py.File(path) as file:
        for y, x in CHUNKS_OF_A_PLANE:
            first_voxel = (chunk_z * CHUNKS[0], y * CHUNKS[1], x * CHUNKS[2])
            info = file["0"].id.get_chunk_info_by_coord(first_voxel)
            chunks.append(StoredChunk(path, info.byte_offset, info.size))
    return chunks


def klb_blocks(path, block_z):
    per_plane = math.ceil(KLB_SIDE / KLB_BLOCK[1]) * math.ceil(KLB_SIDE / KLB_BLOCK[2])
    count = per_plane * SHAPE[0] // KLB_BLOCK[0]
    ends = np.fromfile(path, "<u8", count, offset=KLB_HEADER_BYTES).tolist()
    first_byte = KLB_HEADER_BYTES + 8 * count
    spans = list(zip([0, *ends], ends, strict=False))[block_z * per_plane :][:per_plane]
    return [StoredChunk(path, first_byte + start, end - start) for start, end in spans]


def n5_chunks(path, chunk_z):
    files = [path / f"0/{x}/{y}/{chunk_z}" for y, x in CHUNKS_OF_A_PLANE]
    return [StoredChunk(file, N5_HEADER_BYTES) for file in files]


def zarr_chunks(path, chunk_z):
    return [StoredChunk(path / f"0/{chunk_z}.{y}.{x}") for y, x in CHUNKS_OF_A_PLANE]


def decode_on_all_cores(chunks, decode):
    """Give each core an equal share of the chunks, as a single task."""

    def decode_share(share):
        for chunk in share:
            decode(read(chunk))  # the result is dropped, so its memory is used again

    cores = os.cpu_count()
    shares = [chunks[core::cores] for core in range(cores)]
    with ThreadPoolExecutor(cores) as pool:
        list(pool.map(decode_share, shares))


def read(chunk):
    with open(chunk.path, "rb") as file:
        file.seek(chunk.offset)
        return file.read(chunk.size)
