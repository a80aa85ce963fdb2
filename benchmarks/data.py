"""Write the volumes that the benchmark reads, without the help of napari-volio."""

import bz2
import itertools
import json
import math
import os
import shutil
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numcodecs
import numpy as np
import tensorstore
import tifffile
import zarr
from scipy.ndimage import gaussian_filter

SHAPE = (128, 2048, 2048)
CHUNKS = (64, 64, 64)
TINY_SHAPE = (64, 96, 96)
KLB_SIDE = 1024
KLB_BLOCK = (8, 96, 96)
PYRAMID_LEVELS = 6
COMPLETE = "complete-2"  # marks a finished folder. Count it up when the files change.


def build(folder: Path):
    """Write the volumes into `full`, and small ones for warming up into `tiny`, if needed."""
    if (folder / COMPLETE).exists():
        return
    shutil.rmtree(folder / "full", ignore_errors=True)
    shutil.rmtree(folder / "tiny", ignore_errors=True)
    write_all_formats(folder / "tiny", texture(TINY_SHAPE))
    write_all_formats(folder / "full", texture(SHAPE))
    write_empty_pyramid(folder / "full/1e3.zarr", 640)
    write_empty_pyramid(folder / "full/1e9.zarr", 64_000)
    for size in ("tiny", "full"):
        write_tenfold(folder / size / "ten-times.zarr", source=folder / size / "lz4.zarr/0")
    (folder / COMPLETE).touch()


def texture(shape):
    """Make smooth structure under a little noise. gzip shrinks it to about three quarters."""
    depth, height, width = shape
    random = np.random.default_rng(0)
    noise = random.standard_normal((depth, 256, 256), "f4")
    tile = gaussian_filter(noise, (2, 4, 4), mode="wrap")
    tile = np.clip(120 + 30 * tile / tile.std(), 0, 240).astype("u1")
    repeats = (1, math.ceil(height / 256), math.ceil(width / 256))
    volume = np.tile(tile, repeats)[:, :height, :width]
    return volume + random.integers(0, 8, shape, "u1")


def write_all_formats(folder, voxels):
    folder.mkdir(parents=True)
    write_ome_zarr(folder / "lz4.zarr", voxels, 2, compressors=numcodecs.Blosc("lz4"))
    write_ome_zarr(folder / "gzip.zarr", voxels, 2, compressors=numcodecs.GZip(5))
    write_ome_zarr(folder / "zstd-sharded.zarr", voxels, 3, shards=(64, 512, 512))
    write_ome_zarr(
        folder / "pyramid.zarr", voxels, 2, PYRAMID_LEVELS, compressors=numcodecs.Blosc("zstd", 1)
    )
    write_n5(folder / "gzip.n5", voxels)
    with h5py.File(folder / "gzip.h5", "w") as file:
        file.create_dataset("0", data=voxels, chunks=CHUNKS, compression="gzip")
    tifffile.imwrite(folder / "tiled.tif", voxels, tile=(256, 256), compression="zlib")
    tifffile.imwrite(folder / "striped.tif", voxels, rowsperstrip=32, compression="zlib")
    write_klb(folder / "bzip2.klb", voxels[:, :KLB_SIDE, :KLB_SIDE])


def write_ome_zarr(path, voxels, zarr_format, levels=1, **options):
    axes = [{"name": axis, "type": "space"} for axis in "zyx"]
    datasets = [
        {"path": str(n), "coordinateTransformations": [{"type": "scale", "scale": [2**n] * 3}]}
        for n in range(levels)
    ]
    attrs = {"multiscales": [{"axes": axes, "datasets": datasets, "version": "0.4"}]}
    if zarr_format == 3:
        attrs = {"ome": {"version": "0.5", **attrs}}
    group = zarr.open_group(path, mode="w", zarr_format=zarr_format, attributes=attrs)
    for level in range(levels):
        group.create_array(str(level), data=voxels, chunks=CHUNKS, **options)
        voxels = voxels[::2, ::2, ::2]


def write_n5(path, voxels):
    spec = {
        "driver": "n5",
        "kvstore": {"driver": "file", "path": f"{path}/0/"},
        "metadata": {
            "dimensions": voxels.shape[::-1],
            "blockSize": CHUNKS,
            "dataType": "uint8",
            "compression": {"type": "gzip", "level": 5},
        },
    }
    tensorstore.open(spec, create=True).result()[...] = voxels.T
    (path / "attributes.json").write_text('{"n5": "2.0.0"}')


def write_klb(path, voxels):
    """Write a header, the end offset of each block, and then the blocks."""
    starts = [range(0, size, step) for size, step in zip(voxels.shape, KLB_BLOCK, strict=True)]
    depth, height, width = KLB_BLOCK
    blocks = [
        voxels[z : z + depth, y : y + height, x : x + width].tobytes()
        for z, y, x in itertools.product(*starts)
    ]
    with ThreadPoolExecutor() as pool:
        compressed = list(pool.map(bz2.compress, blocks))

    header = [
        struct.pack("B", 2),  # the version
        struct.pack("<5I", *voxels.shape[::-1], 1, 1),  # the size along x, y, z, c, t
        struct.pack("<5f", 1, 1, 1, 1, 1),  # the voxel size
        struct.pack("BB", 0, 1),  # the codes for uint8 and bzip2
        bytes(256),  # free text
        struct.pack("<5I", *KLB_BLOCK[::-1], 1, 1),
    ]
    block_ends = np.cumsum([len(block) for block in compressed]).astype("<u8")
    path.write_bytes(b"".join([*header, block_ends.tobytes(), *compressed]))


def write_empty_pyramid(path, side):
    """Write only the metadata of a cube's levels, halving while at least 320 voxels are left."""
    level = 0
    while side >= 320:
        zarr.create_array(
            path, name=f"s{level}", shape=(side,) * 3, chunks=CHUNKS, dtype="u1", zarr_format=2
        )
        level += 1
        side //= 2


def write_tenfold(path, source):
    """Repeat the Zarr array `source` ten times along z. Hard links save the disk space."""
    path.mkdir()
    metadata = json.loads((source / ".zarray").read_text())
    metadata["shape"][0] *= 10
    (path / ".zarray").write_text(json.dumps(metadata))

    chunks_along_z = metadata["shape"][0] // 10 // CHUNKS[0]
    for chunk in source.glob("[0-9]*"):
        z, y, x = chunk.name.split(".")
        for copy in range(10):
            os.link(chunk, path / f"{int(z) + copy * chunks_along_z}.{y}.{x}")
