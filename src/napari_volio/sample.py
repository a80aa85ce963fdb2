"""A small made-up volume that looks like electron microscopy of tissue, and its labels."""

from __future__ import annotations

import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_volio.arrays.array import Array
from napari_volio.arrays.info import VolumeInfo
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.export.exporting import export_roi
from napari_volio.geometry.coordinate import Coordinate
from napari_volio.geometry.placement import Placement
from napari_volio.storage.files import write_atomically

# All lengths in this module are in nanometres.
_SHAPE = (24, 320, 320)
_VOXEL_SIZE = Coordinate(40, 8, 8)
_SEED = 7
_CELL_COUNT = 75
# The voxels of the image that the labels are taken from.
_LABELLED = (slice(2, 22, 1), slice(48, 272, 2), slice(64, 304, 2))

# The name that the image has in each format that we export to.
_IMAGE_NAMES = {".zarr": "raw", ".n5": "raw_n5", ".h5": "raw_hdf5", ".ome.tif": "tiff"}

_KLB_HEADER = struct.Struct("<B5I5fBB256s5I")
_KLB_VERSION = 2
_KLB_UINT8 = 0
_KLB_ZLIB = 2


def make_sample() -> list[Multiscale]:
    """Make the sample in memory. It is the same each time.

    Returns
    -------
    list of Multiscale
        The image, and then its labels. The labels are half as fine in y and x, and cover only the
        middle of the image.
    """
    random = np.random.default_rng(_SEED)
    cells, wall_distance = _make_cells(random)
    image = _make_image(random, cells, wall_distance)
    is_inside_cell = wall_distance > 16
    labels = np.where(is_inside_cell, cells + 1, 0).astype("u4")[_LABELLED]

    origin = Coordinate(0, 0, 0)
    image_placement = Placement(("z", "y", "x"), _VOXEL_SIZE, origin, origin, ("nanometer",) * 3)
    labels_offset = _VOXEL_SIZE * [span.start for span in _LABELLED]
    labels_voxel_size = _VOXEL_SIZE * [span.step for span in _LABELLED]
    labels_placement = image_placement.at(labels_offset, labels_voxel_size)
    arrays = [
        Array.placed(image, image_placement, info=VolumeInfo("tissue", is_labels=False)),
        Array.placed(labels, labels_placement, info=VolumeInfo("cells", is_labels=True)),
    ]
    return [Multiscale([array]) for array in arrays]


def write_sample(folder: Path) -> list[Path]:
    """Write the sample as Zarr, N5, HDF5, OME-TIFF and KLB. A file that exists is left as it is.

    Parameters
    ----------
    folder
        Where to write the files.

    Returns
    -------
    list of Path
        All five files. The Zarr comes first, and has the labels too.
    """
    image, labels = make_sample()
    paths = []
    for suffix, name in _IMAGE_NAMES.items():
        path = folder / f"tissue{suffix}"
        paths.append(path)
        if path.exists():
            continue
        export_roi(image, None, path, name)
        if suffix == ".zarr":
            export_roi(labels, None, path, "cells")
    klb_path = folder / "tissue.klb"
    if not klb_path.exists():
        write_atomically(klb_path, _as_klb(image[0]))
    return [*paths, klb_path]


def _make_cells(random: np.random.Generator) -> tuple[NDArray[Any], NDArray[Any]]:
    """Divide the volume among random centres, with wavy walls between the cells.

    For each voxel, this gives the index of its cell and a measure of how far it is from a wall.
    """
    from scipy.spatial import KDTree  # slow to import

    positions = np.moveaxis(np.indices(_SHAPE), 0, -1) * np.array(_VOXEL_SIZE, float)
    waves = np.stack([_smooth_noise(random, width=110), _smooth_noise(random, width=110)], axis=-1)
    positions[..., 1:] += 28 * waves
    positions[..., 0] *= 0.35  # so that cells run along z, like cut neurites
    centres = random.random((_CELL_COUNT, 3)) * positions.max(axis=(0, 1, 2))
    distances, nearest_centres = KDTree(centres).query(positions, k=2, workers=-1)
    # A wall is where the two nearest centres are equally far away.
    wall_distance = distances[..., 1] - distances[..., 0]
    return nearest_centres[..., 0], wall_distance


def _make_image(
    random: np.random.Generator, cells: NDArray[Any], wall_distance: NDArray[Any]
) -> NDArray[Any]:
    """Give each cell a grey of its own, darken membranes and organelles, and add grain."""
    grey = random.uniform(150, 205, _CELL_COUNT)[cells]
    membranes = np.exp(-((wall_distance / 24) ** 2))
    blobs = np.clip(3 * (_smooth_noise(random, width=42) - 1.5), 0, 1)
    organelles = np.where(wall_distance > 60, blobs, 0)
    grain = 13 * _smooth_noise(random, width=7)
    image = grey * (1 - 0.8 * membranes) * (1 - 0.55 * organelles) + grain
    return np.asarray(np.clip(image, 0, 255), "u1")


def _smooth_noise(random: np.random.Generator, width: float) -> NDArray[Any]:
    """Make noise with features of about this width, and a standard deviation of 1."""
    from scipy.ndimage import gaussian_filter  # slow to import

    width_in_voxels = width / np.array(_VOXEL_SIZE, float)
    noise = gaussian_filter(random.standard_normal(_SHAPE, "f4"), width_in_voxels)
    return np.asarray(noise / noise.std())


def _as_klb(array: Array) -> bytes:
    """Encode a uint8 volume as KLB, with one block for each plane. Only the sample needs this."""
    blocks = [zlib.compress(plane.tobytes()) for plane in array.to_ndarray()]
    block_ends = np.cumsum([len(block) for block in blocks]).astype("<u8")

    # KLB lists the axes as x, y, z, c, t, and measures in micrometres.
    depth, height, width = array.shape
    z_size, y_size, x_size = array.placement.in_unit("micrometer").voxel_size
    shape = (width, height, depth, 1, 1)
    pixel_size = (x_size, y_size, z_size, 1, 1)
    block_shape = (width, height, 1, 1, 1)
    comment = b""
    header = _KLB_HEADER.pack(
        _KLB_VERSION, *shape, *pixel_size, _KLB_UINT8, _KLB_ZLIB, comment, *block_shape
    )
    return header + block_ends.tobytes() + b"".join(blocks)
