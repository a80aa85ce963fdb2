"""Which volumes a node describes, according to the first convention that knows it."""

from collections.abc import Callable
from functools import partial

from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.node import Node
from napari_volio.conventions.pyramid import single_level_volume
from napari_volio.conventions.registry import CONVENTIONS
from napari_volio.conventions.statement import Contents
from napari_volio.errors import reading_from


def stated_contents(node: Node) -> Contents | None:
    """Ask each convention in turn which volumes a node describes.

    Parameters
    ----------
    node
        A group or an array.

    Returns
    -------
    Contents or None
        None if no convention knows the node.

    Raises
    ------
    MetadataError
        If the metadata that lists the volumes is malformed.
    """
    for convention in CONVENTIONS:
        found = convention.contents_of(node)
        if found is None:
            continue
        volumes = {
            path: partial(_open_naming_the_file, node, convention.metadata_name, open_volume)
            for path, open_volume in found.volumes.items()
        }
        return Contents(volumes, found.unsearched_children)
    return None


def contents_of(node: Node) -> Contents:
    """Find which volumes a node describes, whether or not a convention knows it.

    Parameters
    ----------
    node
        A group or an array.

    Returns
    -------
    Contents
        Without a convention, an array is one volume, and a group only has children to search.

    Raises
    ------
    MetadataError
        If the metadata that lists the volumes is malformed.
    """
    stated = stated_contents(node)
    if stated is not None:
        return stated
    if not node.is_array:
        return Contents({}, node.names())
    open_array = partial(single_level_volume, node)
    return Contents({node.path: partial(_open_naming_the_file, node, "its attributes", open_array)})


def _open_naming_the_file(
    node: Node, part: str, open_volume: Callable[[], Multiscale]
) -> Multiscale:
    with reading_from(node.location, part):
        return open_volume()
