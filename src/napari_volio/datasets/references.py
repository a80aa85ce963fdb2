"""`write_references`: a TIFF or a TIFF sequence as an fsspec (kerchunk) reference file.

Such a file poses as a Zarr container. Under "refs" it maps each metadata key to JSON text, and each
chunk key to a range of bytes in a TIFF. tifffile works those out, and we add the position.
"""

from __future__ import annotations

import io
import json
from pathlib import Path
from typing import Any

from napari_volio.arrays.headers import TiffHeader
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.node import Node
from napari_volio.conventions import record
from napari_volio.conventions.alignment import name_axes
from napari_volio.conventions.registry import statements_of
from napari_volio.datasets.locating import Filename, locate
from napari_volio.datasets.names import local_path
from napari_volio.datasets.opening import open_multiscale
from napari_volio.errors import (
    DatasetExistsError,
    DestinationError,
    FormatError,
    MetadataError,
    decoding,
    reading_metadata,
    writing_to,
)
from napari_volio.formats.registry import REFERENCES, TIFF, format_of
from napari_volio.formats.sequences import SequenceNode
from napari_volio.storage.files import write_atomically
from napari_volio.storage.locations import PathLike

_TIFFFILE_FAILED = "The TIFF cannot be described as references"


def write_references(
    source: Filename,
    filename: PathLike,
    series: str | int | None = None,
    *,
    url: str | None = None,
    overwrite: bool = False,
) -> Path:
    """Write a reference file, through which Zarr readers see a TIFF without a copy of its voxels.

    The file is fsspec (kerchunk) JSON, and also holds the volume's voxel size and position.
    `open_ds` opens it like a Zarr container. Other readers need the codecs of imagecodecs or
    tifffile to be registered with numcodecs.

    Parameters
    ----------
    source
        A TIFF, or a sequence of them as a folder, a glob or a list of files.
    filename
        The reference file to write, such as "scan.json".
    series
        Which series of the TIFF to describe. It may be left out where there is only one.
    url
        Where the folder of the TIFF files will be served. By default, the references hold that
        folder's absolute path.
    overwrite
        Replace an earlier reference file. No other kind of file is ever replaced.

    Returns
    -------
    Path
        The absolute path of the reference file.

    Raises
    ------
    FormatError
        If the source is no TIFF, or has a layout that references cannot describe.
    MetadataError
        If tifffile fails to describe it.
    DatasetExistsError
        If there is a reference file of that name already, without `overwrite`.
    DestinationError
        If another kind of file has that name, or writing fails.

    Examples
    --------
    >>> import numpy as np
    >>> from napari_volio import Array, Roi, export_roi, open_ds, write_references
    >>> image = Array(np.ones((32, 32), "uint8"), Roi((100, 0), (128, 128)), (4, 4))
    >>> _ = export_roi(image, None, "scan.ome.tif", "scan")
    >>> path = write_references("scan.ome.tif", "scan.json")
    >>> open_ds(path).roi
    Roi((100, 0), (128, 128))
    """
    path = local_path(filename)
    volume = open_multiscale(source, series)
    _require_free(path, overwrite)
    node = _tiff_node(source, volume)
    if isinstance(node, SequenceNode):
        document = _describe_sequence(node, url)
    else:
        document = _describe_file(node, url)
    _add_placement(document["refs"], node, volume)
    with writing_to(path):
        write_atomically(path, json.dumps(document, indent=1).encode())
    return path


def _require_free(path: Path, overwrite: bool) -> None:
    if not path.exists():
        return
    if format_of(path) is not REFERENCES:
        raise DestinationError(
            "What has this name is not a reference file, so it is not replaced", path
        )
    if not overwrite:
        raise DatasetExistsError(
            "The file exists",
            path,
            "Choose another name, or replace it with overwrite=True or --overwrite.",
        )


def _tiff_node(source: Filename, volume: Multiscale) -> Node:
    origin = volume[0].origin
    node = locate(source).root.get(origin.ds_name) if origin else None
    if node is None or not isinstance(node.header, TiffHeader):
        raise FormatError("The source is not a TIFF or a TIFF sequence", volume[0].label)
    return node


def _describe_file(node: Node, url: str | None) -> dict[str, Any]:
    from napari_volio.formats.tiff.series import open_tiff  # it loads tifffile

    is_series_of_a_tiff = node.format == TIFF.name and node.parent is not None
    path = node.location.path if is_series_of_a_tiff else node.disk_paths[0]
    series = int(node.name) if node.name.isdecimal() else 0
    text = io.StringIO()
    with (
        reading_metadata(node.location),
        open_tiff(path) as tiff,
        decoding(_TIFFFILE_FAILED, raises=MetadataError),
        tiff.series[series].aszarr() as store,
    ):
        store.write_fsspec(text, url or path.parent.as_uri(), version=1)
    return dict(json.loads(text.getvalue()))


def _describe_sequence(node: SequenceNode, url: str | None) -> dict[str, Any]:
    import tifffile
    from tifffile.zarr import ZarrFileSequenceStore  # zarr is slow to import

    cells = node.cells
    grid = cells.grid
    file_names = [str(file) for file in cells.files]
    # tifffile wants the index in the grid of each file, in the order of the files.
    indices = sorted(grid.positions, key=lambda index: grid.positions[index])
    # Along an axis that the files have too, they are tiles that lie side by side.
    tiled_axes = {
        grid_axis: cells.file_axes.index(name)
        for grid_axis, name in enumerate(grid.axes)
        if name in cells.file_axes
    }
    text = io.StringIO()
    with decoding(_TIFFFILE_FAILED, node.location, raises=MetadataError):
        files = tifffile.FileSequence(
            tifffile.imread,
            file_names,
            sort=False,
            parse=lambda names: (grid.axes, grid.shape, indices, names),
        )
        store = ZarrFileSequenceStore(files, axestiled=tiled_axes or None)
        store.write_fsspec(text, url or Path(files.commonpath()).as_uri(), version=1)
    return dict(json.loads(text.getvalue()))


def _add_placement(references: dict[str, Any], node: Node, volume: Multiscale) -> None:
    """Add our record to the finest array, and list the levels of a pyramid as OME-Zarr does."""
    # tifffile puts a plain image at the root, and a pyramid's levels under "0", "1" and so on.
    is_pyramid = ".zarray" not in references
    finest = "0/" if is_pyramid else ""
    array_metadata = json.loads(references.get(f"{finest}.zarray", "{}"))
    if array_metadata.get("shape") != list(node.source.shape):
        raise FormatError(
            "The layout is one that tifffile cannot make references for", node.location
        )

    axes = name_axes(statements_of(node, None), node.source.ndim, node.location)
    attributes = json.loads(references.get(f"{finest}.zattrs", "{}"))
    attributes[record.KEY] = record.write(axes, volume[0].placement, volume.info)
    references[f"{finest}.zattrs"] = json.dumps(attributes)

    if is_pyramid:
        levels = [key.removesuffix("/.zarray") for key in references if key.endswith("/.zarray")]
        multiscale = {"datasets": [{"path": level} for level in levels], "version": "0.1"}
        references[".zattrs"] = json.dumps({"multiscales": [multiscale]})
