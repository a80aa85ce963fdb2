"""BigDataViewer's XML, which points at an HDF5 or N5 container and describes it."""

import contextlib
import os
from dataclasses import fields
from pathlib import Path
from xml.etree.ElementTree import Element

from napari_volio.arrays.headers import Header, SpimDataHeader
from napari_volio.arrays.node import Node
from napari_volio.errors import FormatError, PathNotFoundError, VolioError
from napari_volio.formats.containers import StoreNode
from napari_volio.formats.registry import HDF5
from napari_volio.storage.documents import parse_xml, read_xml_bytes
from napari_volio.storage.locations import Location
from napari_volio.storage.stores.folder import FolderStore
from napari_volio.storage.watching import Watch

# For each format of ImageLoader that we read, the element in it that names the container.
_CONTAINER_ELEMENTS = {"bdv.hdf5": "hdf5", "bdv.n5": "n5"}


def open_file(location: Location) -> Node:
    """Open the container that a BigDataViewer XML file describes.

    Parameters
    ----------
    location
        The XML file.

    Returns
    -------
    Node
        The container's root, with the XML in its header.

    Raises
    ------
    MetadataError
        If the XML is malformed.
    FormatError
        If its images are in neither HDF5 nor N5.
    PathNotFoundError
        If the container is missing.
    """
    watch = Watch.of_file(location.path)
    document = _read_document(location.path)
    container = Location.of(_find_container(document, location.path))
    root = HDF5.open(container) if container.path.is_file() else StoreNode(FolderStore(container))
    _attach(root, document, watch)
    return root


def attach_neighbour(root: Node) -> None:
    """Describe a container that was opened alone by the XML of the same name beside it.

    Nothing happens unless there is such a file, and it refers to this very container.

    Parameters
    ----------
    root
        The root of any container. Its header and watch are replaced.
    """
    container = root.location.path
    if container.suffix.lower() not in (".h5", ".n5"):
        return
    xml_path = container.with_suffix(".xml")
    if not xml_path.is_file():
        return
    with contextlib.suppress(VolioError):  # it may be some other program's XML
        watch = Watch.of_file(xml_path)
        document = _read_document(xml_path)
        if _find_container(document, xml_path).samefile(container):
            _attach(root, document, watch)


def _attach(root: Node, document: Element, watch: Watch) -> None:
    """Add the XML to the root's header, and keep what that says already, such as its axes."""
    known = {field.name: getattr(root.header, field.name) for field in fields(Header)}
    root.header = SpimDataHeader(document=document, **known)
    root.watch = Watch.joined([root.watch, watch])


def _read_document(xml_path: Path) -> Element:
    return parse_xml(read_xml_bytes(xml_path), Location.of(xml_path))


def _find_container(document: Element, xml_path: Path) -> Path:
    loader = document.find("SequenceDescription/ImageLoader")
    kind = None if loader is None else loader.get("format")
    if loader is None or kind not in _CONTAINER_ELEMENTS:
        raise FormatError(f"The image loader is {kind!r}, not bdv.hdf5 or bdv.n5", xml_path)
    name = (loader.findtext(_CONTAINER_ELEMENTS[kind]) or "").strip().replace("\\", "/")
    base_path = (document.findtext("BasePath") or ".").strip()
    if name:
        # An absolute path is often that of the machine which wrote the file, so look beside it too.
        for place in (xml_path.parent / base_path / name, xml_path.parent / Path(name).name):
            if os.path.exists(place):
                return place
    raise PathNotFoundError(f"The XML refers to {name!r}, which is missing", xml_path)
