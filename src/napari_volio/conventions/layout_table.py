"""The conventions that say which arrays make up a volume. The first that knows a node wins."""

from collections.abc import Callable
from functools import partial

from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.tree import Node
from napari_volio.conventions import bdv, cremi, imaris, levels, ome_plate, ome_zarr
from napari_volio.conventions.pyramid import alone
from napari_volio.conventions.statement import Contents
from napari_volio.errors import parsing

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


def described(node: Node) -> Contents | None:
    for name, read in LAYOUTS.items():
        what = f"its {name} metadata"
        with parsing(node.label, what):
            found = read(node)
        if found is not None:
            guarded = {
                path: partial(_guarded, node, what, make) for path, make in found.volumes.items()
            }
            return Contents(guarded, found.beyond)
    return None


def contents_of(node: Node) -> Contents:
    if (found := described(node)) is not None:
        return found
    if node.is_array:
        return Contents(
            {node.path: partial(_guarded, node, "its attributes", partial(alone, node))}
        )
    return Contents({}, node.names())


def _guarded(node: Node, what: str, make: Callable[[], Multiscale]) -> Multiscale:
    with parsing(node.label, what):
        return make()
