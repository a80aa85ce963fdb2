"""The benchmark's volumes, written by other libraries where there is one."""

import bz2
import itertools
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numcodecs
import numpy as np
import tensorstore
import tifffile
import zarr
from scipy.ndimage import gaussian_filter

SHAPE, CHUNKS = (128, 2048, 2048), (64, 64, 64)
KLB_SIDE, KLB_BLOCK = 1024, (8, 96, 96)


def texture(shape):
    """Smooth structure under a little noise; gzip takes it to about three quarters."""
    random = np.random.default_rng(0)
    tile = gaussian_filter(
        random.standard_normal((shape[0], 256, 256), "f4"), (2, 4, 4), mode="wrap"
    )
    tile = np.clip(120 + 30 * tile / tile.std(), 0, 240).astype("u1")
    volume = np.tile(tile, (1, -(-shape[1] // 256), -(-shape[2] // 256)))[:, : shape[1], : shape[2]]
    return volume + random.integers(0, 8, shape, "u1")


def ome_zarr(path, data, version, **options):
    axes = [{"name": axis, "type": "space"} for axis in "zyx"]
    dataset = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1, 1, 1]}]}
    attrs = {"multiscales": [{"axes": axes, "datasets": [dataset], "version": "0.4"}]}
    if version == 3:
        attrs = {"ome": {"version": "0.5", **attrs}}
    group = zarr.open_group(path, mode="w", zarr_format=version, attributes=attrs)
    group.create_array("0", data=data, chunks=CHUNKS, **options)


def n5(path, data):
    metadata = {"dimensions": data.shape[::-1], "blockSize": CHUNKS, "dataType": "uint8"}
    metadata["compression"] = {"type": "gzip", "level": 5}
    spec = {
        "driver": "n5",
        "kvstore": {"driver": "file", "path": f"{path}/0/"},
        "metadata": metadata,
    }
    tensorstore.open(spec, create=True).result()[...] = data.T
    (path / "attributes.json").write_text('{"n5": "2.0.0"}')


def klb(path, data):
    starts = itertools.product(*map(range, (0, 0, 0), data.shape, KLB_BLOCK))
    blocks = (data[tuple(map(slice, at, np.add(at, KLB_BLOCK)))].tobytes() for at in starts)
    with ThreadPoolExecutor() as pool:
        packed = list(pool.map(bz2.compress, blocks))
    header = (
        b"\2" + np.array([*data.shape[::-1], 1, 1], "<u4").tobytes() + np.ones(5, "<f4").tobytes()
    )
    header += b"\0\1" + bytes(256) + np.array([*KLB_BLOCK[::-1], 1, 1], "<u4").tobytes()
    path.write_bytes(
        header + np.cumsum([*map(len, packed)]).astype("<u8").tobytes() + b"".join(packed)
    )


def write_formats(folder, data):
    folder.mkdir(parents=True)
    ome_zarr(folder / "lz4.zarr", data, 2, compressors=numcodecs.Blosc("lz4"))
    ome_zarr(folder / "gzip.zarr", data, 2, compressors=numcodecs.GZip(5))
    ome_zarr(folder / "zstd-sharded.zarr", data, 3, shards=(64, 512, 512))
    n5(folder / "gzip.n5", data)
    with h5py.File(folder / "gzip.h5", "w") as file:
        file.create_dataset("0", data=data, chunks=CHUNKS, compression="gzip")
    tifffile.imwrite(folder / "tiled.tif", data, tile=(256, 256), compression="zlib")
    tifffile.imwrite(folder / "striped.tif", data, rowsperstrip=32, compression="zlib")
    klb(folder / "bzip2.klb", data[:, :KLB_SIDE, :KLB_SIDE])


def empty_pyramid(path, side):
    for level in range(int(np.log2(side / 320)) + 1):
        shape = (side >> level,) * 3
        zarr.create_array(
            path, name=f"s{level}", shape=shape, chunks=CHUNKS, dtype="u1", zarr_format=2
        )


def ten_times(source, path):
    """The same chunks again and again along z, as hard links."""
    path.mkdir()
    metadata = json.loads((source / ".zarray").read_text())
    metadata["shape"][0] *= 10
    (path / ".zarray").write_text(json.dumps(metadata))
    for chunk, turn in itertools.product(source.glob("[0-9]*"), range(10)):
        z, rest = chunk.name.split(".", 1)
        os.link(chunk, path / f"{int(z) + turn * SHAPE[0] // CHUNKS[0]}.{rest}")


def build(folder: Path):
    if (folder / "complete").exists():
        return
    shutil.rmtree(folder / "full", ignore_errors=True)
    shutil.rmtree(folder / "tiny", ignore_errors=True)
    write_formats(folder / "tiny", texture((64, 96, 96)))
    write_formats(folder / "full", texture(SHAPE))
    empty_pyramid(folder / "full/1e3.zarr", 640)
    empty_pyramid(folder / "full/1e9.zarr", 64_000)
    ten_times(folder / "full/lz4.zarr/0", folder / "full/ten-times.zarr")
    (folder / "complete").touch()
