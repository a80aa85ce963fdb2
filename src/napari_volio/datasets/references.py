"""write_references: a TIFF or TIFF sequence as an fsspec (kerchunk) reference file."""

from __future__ import annotations

import io
import json
from pathlib import Path
from typing import Any

from napari_volio.arrays.headers import TiffHeader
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
    parsing,
    writing_to,
)
from napari_volio.formats.registry import REFERENCES, TIFF, format_of
from napari_volio.formats.sequences import SequenceNode
from napari_volio.storage.files import write_atomically
from napari_volio.storage.locations import PathLike


def write_references(
    source: Filename,
    filename: PathLike,
    series: str | int | None = None,
    *,
    url: str | None = None,
    overwrite: bool = False,
) -> Path:
    """Let Zarr readers see `source` without a copy. `url` is where its folder will be served."""
    path, volume = local_path(filename), open_multiscale(source, series)
    format_ = format_of(path) if path.exists() else None
    if path.exists() and (format_ is not REFERENCES):
        raise DestinationError(f"{path} exists, and is no reference file, so it is not replaced")
    if path.exists() and not overwrite:
        raise DatasetExistsError(f"{path} exists; choose another name, or overwrite")
    origin = volume[0].origin
    node = locate(source).root.get(origin.ds_name) if origin else None
    if node is None or not isinstance(node.header, TiffHeader):
        raise FormatError(f"{volume[0].label} is not a TIFF or a TIFF sequence")
    with parsing(node.location, "it as references"):
        document = (
            _of_sequence(node, url) if isinstance(node, SequenceNode) else _of_file(node, url)
        )
        axes = name_axes(statements_of(node, None), node.source.ndim, node.location)
        _add_placement(document["refs"], node, record.write(axes, volume[0].placement, volume.info))
    with writing_to(path):
        write_atomically(path, json.dumps(document, indent=1).encode())
    return path


def _written(store: Any, folder: Path, url: str | None) -> dict[str, Any]:
    text = io.StringIO()
    store.write_fsspec(text, url or folder.as_uri(), version=1)
    return dict(json.loads(text.getvalue()))


def _of_file(node: Node, url: str | None) -> dict[str, Any]:
    import tifffile

    path = (
        node.disk_paths[0]
        if node.format != TIFF.name or node.parent is None
        else node.location.path
    )
    with (
        tifffile.TiffFile(path) as tiff,
        tiff.series[int(node.name) if node.name.isdecimal() else 0].aszarr() as store,
    ):
        return _written(store, path.parent, url)


def _of_sequence(node: SequenceNode, url: str | None) -> dict[str, Any]:
    import tifffile
    from tifffile.zarr import ZarrFileSequenceStore  # zarr is slow to import

    cells = node.cells
    positions = sorted(cells.grid.positions, key=cells.grid.positions.__getitem__)
    files = tifffile.FileSequence(
        tifffile.imread,
        [str(file) for file in cells.files],
        sort=False,
        parse=lambda names: (cells.grid.axes, cells.grid.shape, positions, names),
    )
    tiled = {
        at: cells.file_axes.index(axis)
        for at, axis in enumerate(cells.grid.axes)
        if axis in cells.file_axes
    }
    store = ZarrFileSequenceStore(files, axestiled=tiled or None)
    return _written(store, Path(files.commonpath()), url)


def _add_placement(references: dict[str, Any], node: Node, placed: dict[str, Any]) -> None:
    """On the finest array; tifffile lists a pyramid's levels as OME-Zarr does."""
    finest = next(key for key in (".zarray", "0/.zarray") if key in references)
    if tuple(json.loads(references[finest])["shape"]) != node.source.shape:
        raise FormatError(f"{node.location} has a layout that tifffile cannot make references for")
    key = finest.replace(".zarray", ".zattrs")
    references[key] = json.dumps(json.loads(references.get(key, "{}")) | {record.KEY: placed})
    if finest != ".zarray":
        levels = [{"path": key[:-8]} for key in references if key.endswith("/.zarray")]
        references[".zattrs"] = json.dumps(
            {"multiscales": [{"datasets": levels, "version": "0.1"}]}
        )
