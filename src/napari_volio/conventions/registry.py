"""The conventions that we understand, in order of precedence.

A row names its functions as text. The dialects import the rules that use this table, so importing
them here would make a cycle.
"""

from dataclasses import dataclass
from typing import Any

from napari_volio.arrays.node import Node
from napari_volio.conventions.statement import Contents, Statement
from napari_volio.errors import MetadataError, reading_from, warn
from napari_volio.storage import forks


@dataclass(frozen=True)
class Convention:
    """One row of `CONVENTIONS`. Functions are named as "module:function", within this package.

    Each takes a `Node`, and returns None if the convention says nothing about it. If the metadata
    is the convention's but is malformed, it raises `MetadataError`, and need not name the file.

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

    @property
    def metadata_name(self) -> str:
        """What messages call the part of a file that this convention reads."""
        return f"its {self.name} metadata"

    def statement_of(self, node: Node) -> Statement | None:
        """Ask the convention where an array lies.

        Parameters
        ----------
        node
            The array.

        Returns
        -------
        Statement or None
            None if the convention says nothing about it.

        Raises
        ------
        MetadataError
            If the convention's metadata is malformed.
        """
        if self.statement is None:
            return None
        with reading_from(node.location, self.metadata_name):
            statement: Statement | None = _function(self.statement)(node)
        return statement

    def contents_of(self, node: Node) -> Contents | None:
        """Ask the convention which volumes a node describes.

        Parameters
        ----------
        node
            A group or an array.

        Returns
        -------
        Contents or None
            None if the convention does not know the node.

        Raises
        ------
        MetadataError
            If the convention's metadata is malformed.
        """
        if self.contents is None:
            return None
        with reading_from(node.location, self.metadata_name):
            contents: Contents | None = _function(self.contents)(node)
        return contents


def _function(name: str) -> Any:
    return forks.load(f"{__package__}.{name}")


# The first row that knows a node's contents decides them. All rows may place an array, and the
# first that gives a voxel size leads. What a group says of its levels comes just after our record.
CONVENTIONS = [
    Convention("volio", statement="record:read"),
    Convention("level", contents="dialects.plain_pyramids:own_levels"),
    Convention("BigDataViewer", contents="dialects.bdv:contents"),
    Convention("Imaris", contents="dialects.imaris:contents"),
    Convention(
        "Paintera", statement="dialects.paintera:read", contents="dialects.paintera:contents"
    ),
    Convention("OME-Zarr plate", contents="dialects.ome_zarr.plates:contents"),
    Convention("multiscales", contents="dialects.cosem:contents"),
    Convention("OME-Zarr", contents="dialects.ome_zarr.images:contents"),
    Convention("CREMI", statement="dialects.cremi:read", contents="dialects.cremi:contents"),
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
    """Collect what all conventions say about an array. Malformed metadata gives a warning.

    Parameters
    ----------
    node
        The array.
    by_group
        What the group that lists the array as a level says about it, if anything.

    Returns
    -------
    list of Statement
        In order of precedence.
    """
    our_record, *others = CONVENTIONS
    statements = [_statement_or_warning(our_record, node), by_group]
    statements += [_statement_or_warning(convention, node) for convention in others]
    return [statement for statement in statements if statement is not None]


def _statement_or_warning(convention: Convention, node: Node) -> Statement | None:
    try:
        return convention.statement_of(node)
    except MetadataError as error:
        warn(error.cause, error.location, "That metadata is not used.")
        return None
