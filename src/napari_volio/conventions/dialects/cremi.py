"""The HDF5 files of the CREMI challenge.

::

    /                             "file_format": "0.2"
    /volumes/raw                  "resolution": [40, 4, 4]
    /volumes/labels/neuron_ids    "resolution": [40, 4, 4], "offset": [1480, 3644, 3644]
    /volumes/labels/clefts
    /annotations                  tables of synapses

The lists are z, y, x, and `offset` is left out where it is 0. We read them as daisy does, with the
offset as the corner of voxel 0. What CREMI adds is that they are in nanometres, which the file
does not say.
"""

from napari_volio.arrays.node import Node
from napari_volio.conventions.statement import Contents, Statement

_TELLING_PATHS = ("volumes/labels/neuron_ids", "volumes/labels/clefts")


def read(node: Node) -> Statement | None:
    """Read the voxel size and offset of a CREMI volume.

    Parameters
    ----------
    node
        The array.

    Returns
    -------
    Statement or None
        None outside a CREMI file, and for an array that names a unit of its own.
    """
    attrs = node.attrs
    if "resolution" not in attrs or not node.path.startswith("volumes/"):
        return None
    if "unit" in attrs or "units" in attrs or not _is_cremi_file(node.root):
        return None
    return Statement(
        "CREMI",
        voxel_size=attrs["resolution"],
        corner=attrs.get("offset"),
        units="nm",
        counts_from_corner=True,
    )


def _is_cremi_file(root: Node) -> bool:
    if root.format != "HDF5":
        return False
    if "file_format" in root.attrs:
        return True
    return any(root.get(path) is not None for path in _TELLING_PATHS)


def contents(node: Node) -> Contents | None:
    """Keep the annotations out of the search, since their 2D tables would pass for images.

    Parameters
    ----------
    node
        Any node.

    Returns
    -------
    Contents or None
        None unless it is the root of an HDF5 file with `volumes` and `annotations`.
    """
    if node.parent is not None or node.format != "HDF5":
        return None
    names = node.names()
    if "volumes" not in names or "annotations" not in names:
        return None
    return Contents({}, [name for name in names if name != "annotations"])
