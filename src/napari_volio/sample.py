"""A small made-up volume that looks like electron microscopy of tissue, and its labels."""

from __future__ import annotations

import struct
import zlib
from pathlib import Path

import numpy as np

from napari_volio.arrays.array import Array
from napari_volio.arrays.info import VolumeInfo
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.export.exporting import export_roi
from napari_volio.geometry.coordinate import Coordinate
from napari_volio.geometry.placement import Placement
from napari_volio.storage.files import write_atomically

_SHAPE = (24, 320, 320)
_VOXEL_SIZE = Coordinate(40, 8, 8)
_LABELLED = (slice(2, 22), slice(48, 272, 2), slice(64, 304, 2))


def make_sample() -> list[Multiscale]:
    """The labels are half as fine as the image, and cover only its middle."""
    from scipy.ndimage import gaussian_filter
    from scipy.spatial import KDTree

    random = np.random.default_rng(7)
    size = np.array(_VOXEL_SIZE, float)

    def ripples(width: float) -> np.ndarray:
        field = gaussian_filter(random.standard_normal(_SHAPE, "f4"), width / size)
        return np.asarray(field / field.std())

    points = np.moveaxis(np.indices(_SHAPE), 0, -1) * size
    points[..., 1:] += 28 * np.stack([ripples(110), ripples(110)], axis=-1)
    points[..., 0] *= 0.35  # cells run along z, like cut neurites
    seeds = random.random((75, 3)) * points.max(axis=(0, 1, 2))
    distances, nearest = KDTree(seeds).query(points, k=2, workers=-1)
    cells, to_wall = nearest[..., 0], distances[..., 1] - distances[..., 0]
    shade = random.uniform(150, 205, len(seeds))[cells]
    organelles = np.clip(3 * (ripples(42) - 1.5), 0, 1) * (to_wall > 60)
    raw = shade * (1 - 0.8 * np.exp(-((to_wall / 24) ** 2))) * (1 - 0.55 * organelles)
    raw = np.clip(raw + 13 * ripples(7), 0, 255).astype("u1")
    labels = np.where(to_wall > 16, cells + 1, 0).astype("u4")[_LABELLED]

    origin, nanometres = Coordinate(0, 0, 0), ("nanometer",) * 3
    placement = Placement(("z", "y", "x"), _VOXEL_SIZE, origin, origin, nanometres)
    coarser = placement.at(_VOXEL_SIZE * [span.start for span in _LABELLED], (40, 16, 16))
    return [
        Multiscale([Array.placed(raw, placement, info=VolumeInfo("tissue", is_labels=False))]),
        Multiscale([Array.placed(labels, coarser, info=VolumeInfo("cells", is_labels=True))]),
    ]


def write_sample(folder: Path) -> list[Path]:
    """In all five formats, replacing no file. The Zarr, which comes first, has the labels too."""
    raw, labels = make_sample()
    paths = [folder / f"tissue{suffix}" for suffix in (".zarr", ".n5", ".h5", ".ome.tif", ".klb")]
    missing = [path for path in paths if not path.exists()]
    for path, name in zip(paths, ("raw", "raw_n5", "raw_hdf5", "tiff"), strict=False):
        if path in missing:
            export_roi(raw, None, path, name)
    if paths[0] in missing:
        export_roi(labels, None, paths[0], "cells")
    if paths[-1] in missing:
        write_atomically(paths[-1], _as_klb(raw[0]))
    return paths


def _as_klb(array: Array) -> bytes:
    """uint8, one zlib block a plane. KLB is otherwise only read."""
    blocks = [zlib.compress(plane.tobytes()) for plane in array.to_ndarray()]
    size = array.placement.in_unit("micrometer").voxel_size
    shape, block = (*array.shape[::-1], 1, 1), (*array.shape[:0:-1], 1, 1, 1)
    header = struct.pack("<B5I5fBB256s5I", 2, *shape, *size[::-1], 1, 1, 0, 2, b"", *block)
    return header + np.cumsum([*map(len, blocks)]).astype("<u8").tobytes() + b"".join(blocks)
