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
from napari_volio.arrays.boxes import Shape, cell_boxes, start_of
from napari_volio.arrays.sources.base import Source, Voxels
from napari_volio.arrays.sources.views import with_axes
from napari_volio.arrays.threads import CORES
from napari_volio.conventions import record
from napari_volio.conventions.dialects import ome_tiff
from napari_volio.datasets.creating import for_all_axes
from napari_volio.datasets.slots.folder import FolderSlot
from napari_volio.errors import DestinationError, OptionError
from napari_volio.export.destinations.base import ExportOptions
from napari_volio.export.destinations.containers import Axes
from napari_volio.export.destinations.image_files import ImageFileDestination
from napari_volio.export.destinations.ome_zarr import ZarrDestination
from napari_volio.export.running import Progress
from napari_volio.formats.registry import ZARR
from napari_volio.formats.writing import GZIP, parse_compressor
from napari_volio.geometry.axes import PHYSICAL

_DTYPES = ("uint8", "uint16", "uint32", "int8", "int16", "int32", "float32", "float64")
# The name that tifffile has for each numcodecs id.
_COMPRESSIONS = {"gzip": "zlib", "zlib": "zlib", "zstd": "zstd"}
_DEFAULT_TILE = (512, 512)
# The TIFF specification allows only multiples of this as a tile's side.
_TILE_MULTIPLE = 16
# A classic TIFF ends at 4 GiB. This leaves room for tags, and for the padding of tiles.
_BIGTIFF_BYTES = 3 * limits.GIB
_BUFFER_BYTES = 32 * limits.MIB
# The value of the tag NewSubfileType that marks a page as a coarser copy of another.
_REDUCED_IMAGE = 1
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_USE_A_CONTAINER = "Use Zarr, N5 or HDF5."


class TiffDestination(ImageFileDestination):
    """An OME-TIFF of one tiled image, with its coarser levels as SubIFDs."""

    halved_axes = (-2, -1)  # all levels of an OME-TIFF have the same number of planes
    takes_codec_and_chunks = True
    copies = 2  # the scratch Zarr and the TIFF

    def check_array(self, array: Array) -> None:
        if array.dtype.name not in _DTYPES:
            raise OptionError(f"OME-TIFF has no {array.dtype} type", self.target, _USE_A_CONTAINER)
        axes = array.placement.axes
        if array.n_channel_dims > 1 or axes[-2:] != ("y", "x") or not set(axes) <= set(PHYSICAL):
            names = ", ".join(array.axis_names)
            raise OptionError(
                f"OME-TIFF cannot hold the axes {names}", self.target, _USE_A_CONTAINER
            )
        # These two raise if the options do not suit a TIFF.
        self._compression()
        self._tile_for(array)
        channel_names = [channel.name for channel in array.info.channels if channel.name]
        for name in (self.name, *channel_names):
            if _NOT_IN_XML.search(name):
                raise DestinationError(
                    "OME-XML cannot hold a control character", self.location, f"Rename {name!r}."
                )

    def write_file(
        self, path: Path, array: Array, steps: Sequence[Shape], progress: Progress
    ) -> None:
        compression = self._compression()
        tile = self._tile_for(array)
        is_rgb = array.info.rgb
        progress.expect(_count_pages(array) * len(steps))
        scratch_levels = _write_scratch_zarr(path.parent, array, steps, tile, progress)
        array_axes, tiff_axes = _axis_orders(array)
        levels = [with_axes(level, array_axes, tiff_axes) for level in scratch_levels]

        is_big = sum(level.nbytes for level in levels) > _BIGTIFF_BYTES
        with tifffile.TiffWriter(path, bigtiff=is_big, ome=True) as writer:
            for index, level in enumerate(levels):
                role: dict[str, Any]
                if index == 0:
                    metadata = _ome_metadata(array, tiff_axes, self.name)
                    role = {"subifds": len(levels) - 1, "metadata": metadata}
                else:
                    role = {"subfiletype": _REDUCED_IMAGE, "metadata": None}
                writer.write(
                    _read_tiles(level, tile, is_rgb, progress),
                    shape=level.shape,
                    dtype=level.dtype,
                    photometric="rgb" if is_rgb else "minisblack",
                    tile=tile,
                    compression=compression,
                    maxworkers=CORES,
                    buffersize=_BUFFER_BYTES,
                    **role,
                )

    def _compression(self) -> str | None:
        codec = parse_compressor(self.options.compressor, GZIP)
        if codec is None:
            return None
        if codec["id"] not in _COMPRESSIONS:
            raise OptionError(
                f"A TIFF is compressed with gzip, zstd or none, not {codec['id']}", self.location
            )
        return _COMPRESSIONS[codec["id"]]

    def _tile_for(self, array: Array) -> Shape:
        """Take a tile's shape from the last two sizes of `chunks`, but no larger than is needed."""
        asked = _DEFAULT_TILE if self.options.chunks is None else self.options.chunks
        chunks = for_all_axes(asked, (1, *_DEFAULT_TILE), "chunks")
        wanted = chunks[-2:]
        if any(side % _TILE_MULTIPLE != 0 for side in wanted):
            raise OptionError(
                f"A TIFF's tiles are multiples of {_TILE_MULTIPLE}, not {wanted}", self.location
            )
        tile = []
        for side, image_side in zip(wanted, array.shape[-2:], strict=True):
            padded_image_side = math.ceil(image_side / _TILE_MULTIPLE) * _TILE_MULTIPLE
            tile.append(min(side, padded_image_side))
        return tuple(tile)


def _axis_orders(array: Array) -> tuple[Axes, Axes]:
    """Name the axes in the array's order, and in the TIFF's."""
    physical = array.placement.axes
    if array.info.rgb:  # a TIFF has the colours of a pixel, its samples, side by side
        return ("s^", *physical), (*physical, "s^")
    if array.n_channel_dims:
        return ("c^", *physical), ("c^", *physical)
    return physical, physical


def _count_pages(array: Array) -> int:
    planes = math.prod(array.shape[:-2])
    if array.info.rgb:  # one page holds all colours
        return planes // array.shape[0]
    return planes


def _write_scratch_zarr(
    workspace: Path, array: Array, steps: Sequence[Shape], tile: Shape, progress: Progress
) -> list[Source]:
    """Make the pyramid with one chunk for each tile and a quick codec, and open its levels."""
    one_plane = (1,) * (len(array.shape) - 2)
    scratch = ZarrDestination(
        FolderSlot(workspace, "scratch", ZARR.writer()),
        ExportOptions(chunks=one_plane + tile, compressor="blosc-lz4"),
    )
    scratch.write(array, steps, workspace, progress)
    return [level.source for level in scratch.open_draft(workspace)]


def _ome_metadata(array: Array, axes: Axes, name: str) -> dict[str, Any]:
    """Collect what tifffile makes the OME-XML from. Our own record goes in the description."""
    channels = () if array.info.rgb else array.info.channels
    return {
        "axes": "".join(axis[0] for axis in axes).upper(),
        "Name": name,
        "UUID": str(uuid.uuid4()),  # tifffile's own would hold this computer's network address
        "Description": json.dumps({record.KEY: record.write(axes, array.placement, array.info)}),
        **ome_tiff.write(array.placement, channels),
    }


def _read_tiles(level: Source, tile: Shape, is_rgb: bool, progress: Progress) -> Iterator[Voxels]:
    """Yield the tiles of a level in the order of the file. Each page counts as a step."""
    if is_rgb:
        tile = (*tile, level.shape[-1])
    page_dims = len(tile)
    one_page = (1,) * (level.ndim - page_dims)
    for box in cell_boxes(level.shape, one_page + tile):
        is_first_of_page = not any(start_of(box)[-page_dims:])
        if is_first_of_page:
            progress.advance()
        progress.check()
        voxels = level.read(box)
        yield voxels.reshape(voxels.shape[-page_dims:])
