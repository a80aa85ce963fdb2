"""Which volumes a node describes, by the first convention that knows it."""

from collections.abc import Callable
from functools import partial

from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.node import Node
from napari_volio.conventions.pyramid import single_level_volume
from napari_volio.conventions.registry import CONVENTIONS
from napari_volio.conventions.statement import Contents
from napari_volio.errors import parsing


def stated_contents(node: Node) -> Contents | None:
    for convention in CONVENTIONS:
        what = f"its {convention.name} metadata"
        with parsing(node.location, what):
            found = convention.contents_of(node)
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
    with parsing(node.location, what):
        return make()
