"""The conventions that we understand, in order of precedence.

A row names its functions as text, since those modules build on the rules that use this table.
"""

import functools
import pkgutil
from dataclasses import dataclass
from typing import Any

from napari_volio.arrays.node import Node
from napari_volio.conventions.statement import Contents, Statement
from napari_volio.errors import MetadataError, parsing, warn


@dataclass(frozen=True)
class Convention:
    """One row of `CONVENTIONS`. Functions are named as "module:function", within this package.

    Each takes a `Node`, and returns None if the convention says nothing about it.

    Attributes
    ----------
    name
        Names it in messages about its metadata.
    statement
        A function that gives the `Statement` which places a single array.
    contents
        A function that gives the `Contents` of a node: which arrays make up which volumes.
    """

    name: str
    statement: str | None = None
    contents: str | None = None

    def statement_of(self, node: Node) -> Statement | None:
        """Ask the convention where an array lies."""
        return _function(self.statement)(node) if self.statement else None

    def contents_of(self, node: Node) -> Contents | None:
        """Ask the convention which volumes a node describes."""
        return _function(self.contents)(node) if self.contents else None


@functools.cache
def _function(name: str) -> Any:
    return pkgutil.resolve_name(f"{__package__}.{name}")


# The first row that knows a node's contents decides them. All rows may place an array, and the
# first that gives a voxel size leads. What a group says of its levels comes just after our record.
CONVENTIONS = [
    Convention("volio", statement="record:read"),
    Convention("level", contents="dialects.plain_pyramids:own_levels"),
    Convention("BigDataViewer", contents="dialects.bdv:contents"),
    Convention("Imaris", contents="dialects.imaris:contents"),
    Convention("Paintera", "dialects.paintera:read", "dialects.paintera:contents"),
    Convention("OME-Zarr plate", contents="dialects.ome_zarr.plates:contents"),
    Convention("multiscales", contents="dialects.cosem:contents"),
    Convention("OME-Zarr", contents="dialects.ome_zarr.images:contents"),
    Convention("CREMI", "dialects.cremi:read", "dialects.cremi:contents"),
    Convention("daisy", statement="dialects.daisy:read"),
    Convention("COSEM", statement="dialects.cosem:read"),
    Convention("n5-viewer", statement="dialects.n5_viewer:read"),
    Convention("neuroglancer", statement="dialects.neuroglancer:read"),
    Convention("element_size_um", statement="dialects.imagej:read_element_size"),
    Convention("ilastik", statement="dialects.ilastik:read"),
    Convention("OME-TIFF", statement="dialects.ome_tiff:read"),
    Convention("ImageJ", statement="dialects.imagej:read"),
    Convention("TIFF", statement="dialects.tiff_tags:read"),
    Convention("header", statement="header:read"),
    Convention("pyramid", contents="dialects.plain_pyramids:siblings"),
]


def statements_of(node: Node, by_group: Statement | None) -> list[Statement]:
    statements: list[Statement | None] = []
    for convention in CONVENTIONS:
        try:
            with parsing(node.location, f"its {convention.name} metadata"):
                statements.append(convention.statement_of(node))
        except MetadataError as error:
            warn(f"{error}; not using it")
            statements.append(None)
    statements.insert(1, by_group)
    return [statement for statement in statements if statement]
