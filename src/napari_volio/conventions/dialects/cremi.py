"""CREMI: daisy's attributes under /volumes, in nanometres."""

from napari_volio.arrays.node import Node
from napari_volio.conventions.statement import Contents, Statement

_VOLUMES = ("volumes/labels/neuron_ids", "volumes/labels/clefts")


def _is_cremi(root: Node) -> bool:
    if root.format != "HDF5":
        return False
    return "file_format" in root.attrs or any(root.get(path) for path in _VOLUMES)


def read(node: Node) -> Statement | None:
    if "resolution" not in node.attrs or not node.path.startswith("volumes/"):
        return None
    if {"unit", "units"} & node.attrs.keys() or not _is_cremi(node.root):
        return None
    return Statement(
        "CREMI",
        voxel_size=node.attrs["resolution"],
        corner=node.attrs.get("offset"),
        units="nm",
        counts_from_corner=True,
    )


def contents(node: Node) -> Contents | None:
    """The annotations are tables, some of them 2D."""
    if node.parent or node.format != "HDF5" or not {"volumes", "annotations"} <= {*node.names()}:
        return None
    return Contents({}, [name for name in node.names() if name != "annotations"])
