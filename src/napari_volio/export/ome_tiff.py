"""Exporting to a tiled OME-TIFF.

A TIFF is written plane by plane, which would decode a source's deep chunks over and over. So the
pyramid is first made in a scratch Zarr whose chunks are the TIFF's tiles.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from napari_volio import limits
from napari_volio.arrays.array import Array
from napari_volio.arrays.boxes import cell_boxes
from napari_volio.arrays.chunked import mark_replaced
from napari_volio.arrays.source import Source, Voxels
from napari_volio.arrays.threads import CORES
from napari_volio.arrays.views import with_axes
from napari_volio.conventions import ome_tiff, record
from napari_volio.datasets.chunking import for_all_axes
from napari_volio.datasets.destination import Destination, checked_name, local_path
from napari_volio.datasets.locating import PathLike
from napari_volio.datasets.opening import open_multiscale
from napari_volio.datasets.renaming import flush
from napari_volio.datasets.staging import require_space, workspace
from napari_volio.errors import DatasetExistsError, DestinationError, OptionError
from napari_volio.export.progress import Progress
from napari_volio.export.pyramid_writing import Storage, coarser_steps, write_pyramid
from napari_volio.export.sizing import stored_bytes
from napari_volio.folders import lock
from napari_volio.formats import tiff, zarr2
from napari_volio.formats.codecs import GZIP, parse_compressor
from napari_volio.formats.table import format_of
from napari_volio.geometry.axes import PHYSICAL, stored_axes

_DTYPES = ("uint8", "uint16", "uint32", "int8", "int16", "int32", "float32", "float64")
_COMPRESSIONS = {"gzip": "zlib", "zlib": "zlib", "zstd": "zstd"}
_TILE = (512, 512)


def is_tiff(filename: PathLike) -> bool:
    return os.fspath(filename).lower().endswith((".tif", ".tiff"))


def write_ome_tiff(
    array: Array,
    filename: PathLike,
    name: str,
    overwrite: bool,
    pyramid: bool,
    storage: Storage,
    progress: Progress,
    protected: Sequence[Path],
) -> None:
    path = Path(os.path.realpath(local_path(filename)))
    name = checked_name(name, path)
    axes = _tiff_axes(array, path)
    codec = parse_compressor(storage.compressor, GZIP)
    if codec and codec["id"] not in _COMPRESSIONS:
        raise OptionError(
            f"{path}: a TIFF is compressed with gzip, zstd or none, not {codec['id']}"
        )
    tile = for_all_axes(storage.chunks or _TILE, (1, *_TILE), "chunks")[-2:]
    if any(side % 16 for side in tile):
        raise OptionError(f"{path}: a TIFF's tiles are multiples of 16, not {tile}")
    tile = tuple(
        min(side, -(-size // 16) * 16) for side, size in zip(tile, array.shape[-2:], strict=True)
    )
    _check_target(path, overwrite, protected)
    require_space(path.parent, lambda free: 2 * stored_bytes(array, storage.compressor, free // 2))

    steps = [(1,) * len(array.shape), *(coarser_steps(array, (-2, -1)) if pyramid else ())]
    with workspace(path.parent, path) as folder:
        scratch = Destination(folder / "scratch.zarr", "levels", zarr2.FORMAT)
        scratch.writer.write_group(scratch.container, "", {})
        planes = int(np.prod(array.shape[:-2])) // (array.shape[0] if array.traits.rgb else 1)
        progress.expect(planes * len(steps))
        chunks = (*[1] * (len(array.shape) - 2), *tile)
        write_pyramid(array, steps, scratch, name, Storage(chunks, None, "blosc-lz4"), progress)
        levels = open_multiscale(scratch.container, scratch.name)
        own = ("s^" if array.traits.rgb else "c^",)[: array.n_channel_dims] + array.placement.axes
        options = {"tile": tile, "compression": codec and _COMPRESSIONS[codec["id"]]}
        draft = folder / "draft.ome.tif"
        sources = [with_axes(level.source, own, axes) for level in levels]
        _write(draft, sources, _metadata(array, axes, name), options, progress)
        with lock("container", path):
            _check_target(path, overwrite, protected)
            if path.exists():
                flush(draft)
            os.replace(draft, path)
            mark_replaced(path)


def _tiff_axes(array: Array, path: Path) -> tuple[str, ...]:
    placed = array.placement.axes
    if array.dtype.name not in _DTYPES:
        raise OptionError(f"{path}: OME-TIFF has no {array.dtype} type; use Zarr, N5 or HDF5")
    if array.n_channel_dims > 1 or placed[-2:] != ("y", "x") or not set(placed) <= set(PHYSICAL):
        axes = ", ".join(array.axis_names)
        raise OptionError(f"{path}: OME-TIFF cannot hold the axes {axes}; use Zarr, N5 or HDF5")
    if array.traits.rgb:
        return (*placed, "s^")
    return stored_axes("c"[: array.n_channel_dims], placed)


def _check_target(path: Path, overwrite: bool, protected: Sequence[Path]) -> None:
    if any(source.is_relative_to(path) for source in protected):
        raise DestinationError(f"{path} is the source; choose another name")
    if not path.exists():
        return
    format_ = format_of(path)
    if format_ is None or format_.name != tiff.FORMAT or len(tiff.open_file(path).names()) > 1:
        raise DestinationError(f"{path} is not a TIFF of one image, so it is not replaced")
    if not overwrite:
        raise DatasetExistsError(f"{path} exists; choose another name, or overwrite")


def _metadata(array: Array, axes: tuple[str, ...], name: str) -> dict[str, Any]:
    channels = () if array.traits.rgb else array.traits.channels
    return {
        "axes": "".join(axis[0] for axis in axes).upper(),
        "Name": name,
        "Description": json.dumps({record.KEY: record.write(axes, array.placement, array.traits)}),
        **ome_tiff.write(array.placement, channels),
    }


def _write(
    path: Path,
    levels: Sequence[Source],
    metadata: dict[str, Any],
    options: dict[str, Any],
    progress: Progress,
) -> None:
    rgb = metadata["axes"].endswith("S")
    big = sum(level.nbytes for level in levels) > 3 * limits.GIB
    with tifffile.TiffWriter(path, bigtiff=big, ome=True) as writer:
        for index, level in enumerate(levels):
            first = {"subifds": len(levels) - 1, "metadata": metadata}
            writer.write(
                _tiles(level, options["tile"], rgb, progress),
                shape=level.shape,
                dtype=level.dtype,
                photometric="rgb" if rgb else "minisblack",
                maxworkers=CORES,
                buffersize=32 * limits.MIB,
                **options,
                **({"subfiletype": 1, "metadata": None} if index else first),
            )


def _tiles(level: Source, tile: tuple[int, ...], rgb: bool, progress: Progress) -> Iterator[Voxels]:
    page = (*tile, level.shape[-1]) if rgb else tile
    for box in cell_boxes(level.shape, (*[1] * (level.ndim - len(page)), *page)):
        if not any(span.start for span in box[-len(page) :]):
            progress.advance()
        progress.check()
        block = level.read(box)
        yield block.reshape(block.shape[-len(page) :])
