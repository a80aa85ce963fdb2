"""The conventions that place a single array, in order of precedence."""

from collections.abc import Callable
from functools import partial

from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.node import Node
from napari_volio.conventions import levels, native, record
from napari_volio.conventions.dialects import (
    bdv,
    cosem,
    cremi,
    daisy,
    ilastik,
    imagej,
    imaris,
    n5_viewer,
    neuroglancer,
    ome_tiff,
    paintera,
)
from napari_volio.conventions.dialects.ome_zarr import images as ome_zarr
from napari_volio.conventions.dialects.ome_zarr import plates as ome_plate
from napari_volio.conventions.pyramid import single_level_volume
from napari_volio.conventions.statement import Contents, Statement
from napari_volio.errors import MetadataError, parsing, warn

# What the array's group states, as OME-Zarr does, comes after the first of these.
READERS: dict[str, Callable[[Node], Statement | None]] = {
    "volio": record.read,
    "Paintera": paintera.read,
    "CREMI": cremi.read,
    "daisy": daisy.read,
    "COSEM": cosem.read,
    "n5-viewer": n5_viewer.read,
    "neuroglancer": neuroglancer.read,
    "element_size_um": imagej.read_element_size,
    "ilastik": ilastik.read,
    "OME-TIFF": ome_tiff.read,
    "ImageJ": imagej.read,
    "format": native.read,
}


def statements_of(node: Node, by_group: Statement | None) -> list[Statement]:
    statements: list[Statement | None] = []
    for name, read in READERS.items():
        try:
            with parsing(node.label, f"its {name} metadata"):
                statements.append(read(node))
        except MetadataError as error:
            warn(f"{error}; not using it")
            statements.append(None)
    statements.insert(1, by_group)
    return [statement for statement in statements if statement]


LAYOUTS: dict[str, Callable[[Node], Contents | None]] = {
    "TIFF": levels.in_tiff,
    "BigDataViewer": bdv.contents,
    "Imaris": imaris.contents,
    "Paintera": levels.in_paintera,
    "OME-Zarr plate": ome_plate.contents,
    "multiscales": levels.listed,
    "OME-Zarr": ome_zarr.contents,
    "CREMI": cremi.contents,
    "pyramid": levels.siblings,
}


def stated_contents(node: Node) -> Contents | None:
    for name, read in LAYOUTS.items():
        what = f"its {name} metadata"
        with parsing(node.label, what):
            found = read(node)
        if found is not None:
            guarded = {
                path: partial(_guarded, node, what, make) for path, make in found.volumes.items()
            }
            return Contents(guarded, found.unsearched_children)
    return None


def contents_of(node: Node) -> Contents:
    if (found := stated_contents(node)) is not None:
        return found
    if node.is_array:
        return Contents(
            {
                node.path: partial(
                    _guarded, node, "its attributes", partial(single_level_volume, node)
                )
            }
        )
    return Contents({}, node.names())


def _guarded(node: Node, what: str, make: Callable[[], Multiscale]) -> Multiscale:
    with parsing(node.label, what):
        return make()
