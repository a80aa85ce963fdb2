"""Exporting to a tiled OME-TIFF.

A TIFF is written plane by plane, which would decode a source's deep chunks over and over. So the
pyramid is first made in a scratch Zarr whose chunks are the TIFF's tiles.
"""

from __future__ import annotations

import json
import math
import re
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import tifffile

from napari_volio import limits
from napari_volio.arrays.array import Array
from napari_volio.arrays.boxes import Shape, cell_boxes
from napari_volio.arrays.sources.base import Source, Voxels
from napari_volio.arrays.sources.views import with_axes
from napari_volio.arrays.threads import CORES
from napari_volio.conventions import record
from napari_volio.conventions.dialects import ome_tiff
from napari_volio.datasets.creating import for_all_axes
from napari_volio.datasets.slots.folder import FolderSlot
from napari_volio.errors import DestinationError, OptionError
from napari_volio.export.destinations.base import ExportOptions
from napari_volio.export.destinations.image_files import ImageFileDestination
from napari_volio.export.destinations.ome_zarr import ZarrDestination
from napari_volio.export.running import Progress
from napari_volio.formats.registry import ZARR
from napari_volio.formats.writing import GZIP, parse_compressor
from napari_volio.geometry.axes import PHYSICAL, stored_axes

_DTYPES = ("uint8", "uint16", "uint32", "int8", "int16", "int32", "float32", "float64")
_COMPRESSIONS = {"gzip": "zlib", "zlib": "zlib", "zstd": "zstd"}
_TILE = (512, 512)
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class TiffDestination(ImageFileDestination):
    halved_axes = (-2, -1)
    copies = 2

    def check_array(self, array: Array) -> None:
        _tiff_axes(array, self.target)
        self._page_options(array)
        for name in (self.name, *(channel.name or "" for channel in array.info.channels)):
            if _NOT_IN_XML.search(name):
                raise DestinationError(
                    f"{self.location}: OME-XML cannot hold a control character; rename {name!r}"
                )

    def _page_options(self, array: Array) -> dict[str, Any]:
        codec = parse_compressor(self.options.compressor, GZIP)
        if codec and codec["id"] not in _COMPRESSIONS:
            raise OptionError(
                f"{self.location}: a TIFF is compressed with gzip, zstd or none, not {codec['id']}"
            )
        tile = for_all_axes(self.options.chunks or _TILE, (1, *_TILE), "chunks")[-2:]
        if any(side % 16 for side in tile):
            raise OptionError(f"{self.location}: a TIFF's tiles are multiples of 16, not {tile}")
        largest = [-(-size // 16) * 16 for size in array.shape[-2:]]
        return {
            "tile": tuple(map(min, tile, largest)),
            "compression": codec and _COMPRESSIONS[codec["id"]],
        }

    def write_file(
        self, path: Path, array: Array, steps: Sequence[Shape], progress: Progress
    ) -> None:
        workspace = path.parent
        axes, options = _tiff_axes(array, self.target), self._page_options(array)
        planes = math.prod(array.shape[:-2]) // (array.shape[0] if array.info.rgb else 1)
        progress.expect(planes * len(steps))
        chunks = (*[1] * (len(array.shape) - 2), *options["tile"])
        scratch = ZarrDestination(
            FolderSlot(workspace, "scratch", ZARR.writer()),
            ExportOptions(chunks=chunks, compressor="blosc-lz4"),
        )
        scratch.write(array, steps, workspace, progress)
        own = ("s^" if array.info.rgb else "c^",)[: array.n_channel_dims] + array.placement.axes
        levels = [with_axes(level.source, own, axes) for level in scratch.open_draft(workspace)]
        _write(path, levels, _metadata(array, axes, self.name), options, progress)


def _tiff_axes(array: Array, path: Path) -> tuple[str, ...]:
    placed = array.placement.axes
    if array.dtype.name not in _DTYPES:
        raise OptionError(f"{path}: OME-TIFF has no {array.dtype} type; use Zarr, N5 or HDF5")
    if array.n_channel_dims > 1 or placed[-2:] != ("y", "x") or not set(placed) <= set(PHYSICAL):
        axes = ", ".join(array.axis_names)
        raise OptionError(f"{path}: OME-TIFF cannot hold the axes {axes}; use Zarr, N5 or HDF5")
    if array.info.rgb:
        return (*placed, "s^")
    return stored_axes("c"[: array.n_channel_dims], placed)


def _metadata(array: Array, axes: tuple[str, ...], name: str) -> dict[str, Any]:
    channels = () if array.info.rgb else array.info.channels
    return {
        "axes": "".join(axis[0] for axis in axes).upper(),
        "Name": name,
        "UUID": str(uuid.uuid4()),  # tifffile's own would hold this computer's network address
        "Description": json.dumps({record.KEY: record.write(axes, array.placement, array.info)}),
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
