"""The limit: reading and decoding the chunks of one plane on all cores, and nothing else."""

import os
from concurrent.futures import ThreadPoolExecutor

import h5py
import imagecodecs
import numpy as np
import tensorstore
import tifffile
from data import CHUNKS, SHAPE

_CELLS = list(np.ndindex(SHAPE[1] // CHUNKS[1], SHAPE[2] // CHUNKS[2]))
_CHUNK_BYTES = int(np.prod(CHUNKS))


def _on_all_cores(decode, items):
    cores = os.cpu_count()
    with ThreadPoolExecutor(cores) as pool:
        return list(pool.map(lambda at: [*map(decode, items[at::cores])], range(cores)))


def reader(path, z):
    """A function that does the reading; finding the chunks is not timed."""
    layer = z // CHUNKS[0]
    if path.name == "zstd-sharded.zarr":
        array = tensorstore.open({"driver": "zarr3", "kvstore": f"file://{path}/0/"}).result()
        return lambda: array[layer * CHUNKS[0] : (layer + 1) * CHUNKS[0]].read().result()
    if path.suffix == ".tif":
        with tifffile.TiffFile(path) as tiff:
            page = tiff.pages[z]
            spans = [
                (path, *span) for span in zip(page.dataoffsets, page.databytecounts, strict=True)
            ]
    elif path.suffix == ".h5":
        with h5py.File(path) as file:
            found = [
                file["0"].id.get_chunk_info_by_coord(
                    tuple(np.multiply((layer, *at), CHUNKS).tolist())
                )
                for at in _CELLS
            ]
        spans = [(path, info.byte_offset, info.size) for info in found]
    elif path.suffix == ".n5":
        spans = [(path / f"0/{x}/{y}/{layer}", 16, -1) for y, x in _CELLS]
    else:
        spans = [(path / f"0/{layer}.{y}.{x}", 0, -1) for y, x in _CELLS]

    def decode(span):
        with open(span[0], "rb") as file:
            file.seek(span[1])
            data = file.read(span[2])
        if path.name == "lz4.zarr":
            return imagecodecs.blosc_decode(data, numthreads=1)
        if path.suffix == ".tif":
            return imagecodecs.deflate_decode(data, out=2**16)
        inflate = imagecodecs.deflate_decode if path.suffix == ".h5" else imagecodecs.gzip_decode
        return inflate(data, out=_CHUNK_BYTES)

    return lambda: _on_all_cores(decode, spans)
