"""The conventions that place a single array, in order of precedence."""

from collections.abc import Callable

from napari_volio.arrays.tree import Node
from napari_volio.conventions import (
    cosem,
    cremi,
    daisy,
    element_size,
    ilastik,
    imagej,
    n5_viewer,
    native,
    neuroglancer,
    ome_tiff,
    paintera,
    record,
)
from napari_volio.conventions.statement import Statement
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
    "element_size_um": element_size.read,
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
