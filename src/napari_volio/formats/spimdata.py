"""BigDataViewer's XML, which points at an HDF5 or N5 container and describes it."""

import contextlib
import os
from pathlib import Path
from xml.etree.ElementTree import Element

from napari_volio.arrays.headers import SpimDataHeader
from napari_volio.arrays.node import Node
from napari_volio.errors import FormatError, PathNotFoundError, VolioError
from napari_volio.formats.containers import StoreNode
from napari_volio.formats.registry import HDF5
from napari_volio.storage.documents import parse_xml, read_xml_bytes
from napari_volio.storage.locations import Location
from napari_volio.storage.stores.folder import FolderStore
from napari_volio.storage.watching import Watch


def open_file(location: Location) -> Node:
    watch = Watch.of_file(location.path)
    document, target = _read(location.path)
    container = Location.of(target)
    root = HDF5.open(container) if target.is_file() else StoreNode(FolderStore(container))
    root.header = SpimDataHeader(document=document)
    root.watch = Watch.joined([root.watch, watch])
    return root


def attach_neighbour(root: Node) -> None:
    """A container that is opened alone is still placed by the XML of its name beside it."""
    container = root.location.path
    if container.suffix.lower() in (".h5", ".n5") and container.with_suffix(".xml").is_file():
        with contextlib.suppress(VolioError):  # some other program's XML
            watch = Watch.of_file(container.with_suffix(".xml"))
            document, target = _read(container.with_suffix(".xml"))
            if target.samefile(container):
                root.header = SpimDataHeader(document=document)
                root.watch = Watch.joined([root.watch, watch])


def _read(path: Path) -> tuple[Element, Path]:
    document = parse_xml(read_xml_bytes(path), Location.of(path))
    loader = document.find("SequenceDescription/ImageLoader")
    kind = None if loader is None else loader.get("format")
    if loader is None or kind not in ("bdv.hdf5", "bdv.n5"):
        raise FormatError(f"{path}: the image loader is {kind!r}, not bdv.hdf5 or bdv.n5")
    name = (loader.findtext(kind.removeprefix("bdv.")) or "").strip().replace("\\", "/")
    base = (document.findtext("BasePath") or ".").strip()
    # An absolute path is often that of the machine which wrote the file.
    places = [path.parent / base / name, path.parent / Path(name).name]
    target = next((place for place in places if name and os.path.exists(place)), None)
    if target is None:
        raise PathNotFoundError(f"{path} refers to {name!r}, which is missing")
    return document, target
