"""The formats, in the order in which they are tried. A format's module is imported when needed."""

import importlib
import os
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from napari_volio.arrays.node import Node
from napari_volio.formats import klb
from napari_volio.formats import sequences as sequence
from napari_volio.formats.container_folders import METADATA_FILES, has_metadata
from napari_volio.formats.containers import CONTAINER_SUFFIXES, container_root
from napari_volio.storage.files import read_range
from napari_volio.storage.paths import some_entries
from napari_volio.storage.shared_files import let_writers_go_first

_HEAD_BYTES = 2**14
_HDF5 = b"\x89HDF\r\n\x1a\n"
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


class Format(NamedTuple):
    name: str
    is_folder: bool
    recognises: Callable[[Path, bytes], bool]  # from the path and a file's first bytes; quickly
    opener: str

    def open(self, path: Path) -> Node:
        module, _, function = self.opener.partition(":")
        opener = getattr(importlib.import_module(f"napari_volio.formats.{module}"), function)
        return opener(path)  # type: ignore[no-any-return]


def _is_container(folder: Path, _head: bytes) -> bool:
    if _is_marked(folder):
        return True
    if sequence.recognises(folder, b""):
        return False
    if container_root(folder).suffix.lower() in CONTAINER_SUFFIXES:
        return True
    # Groups need no metadata. A folder that merely has containers in it is not one itself.
    layer = [folder]
    for _ in range(3):
        entries = [entry for parent in layer for entry in some_entries(parent, 64)]
        layer = [Path(entry) for entry in entries if os.path.isdir(entry)][:16]
        layer = [path for path in layer if path.suffix.lower() not in CONTAINER_SUFFIXES]
        if any(map(_is_marked, layer)):
            return True
    return False


def _is_marked(folder: Path) -> bool:
    if any(os.path.isfile(folder / name) for name in METADATA_FILES if name != "attributes.json"):
        return True
    # Other programs use that name too, daisy's KLB sidecar for one.
    keys = rb'"(n5|blockSize|multiScale|painteraData|scales|downsamplingFactors|multiscales)"'
    return has_metadata(folder) and bool(re.search(keys, _head(folder / "attributes.json")))


def _is_zipped_container(path: Path, head: bytes) -> bool:
    if not head.startswith(b"PK\3\4"):
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith(METADATA_FILES) for name in archive.namelist())
    except zipfile.BadZipFile:
        return True  # so that opening it says that it is truncated


def _is_hdf5(_path: Path, head: bytes) -> bool:
    return any(head.startswith(_HDF5, offset) for offset in (0, 512, 1024, 2048, 4096, 8192))


def _has_root_element(name: bytes) -> Callable[[Path, bytes], bool]:
    return lambda _, head: b"\0" not in head and bool(re.search(rb"<(\w+:)?%b[\s>]" % name, head))


def _is_references(_path: Path, head: bytes) -> bool:
    return bool(
        re.match(rb'(?s)\W*{.*"(refs|[^"]*(\.zgroup|\.zarray|\.zattrs|zarr\.json))"\s*:', head)
    )


FORMATS = (
    Format("Zarr or N5", True, _is_container, "store_tree:open_folder"),
    Format("TIFF or KLB sequence", True, sequence.recognises, "sequence:open_folder"),
    Format("TIFF", False, lambda _, head: head.startswith(_TIFF), "tiff:open_file"),
    Format("HDF5", False, _is_hdf5, "hdf5:open_file"),
    Format("zipped Zarr", False, _is_zipped_container, "store_tree:open_zip"),
    Format("tar of images", False, lambda _, head: head.startswith(b"ustar", 257), "tar:open_file"),
    Format("BigDataViewer XML", False, _has_root_element(b"SpimData"), "spimdata:open_file"),
    Format("reference JSON", False, _is_references, "store_tree:open_references"),
    Format("OME companion", False, _has_root_element(b"OME"), "tiff:open_companion"),
    Format("KLB", False, klb.recognises, "klb:open_file"),
)


def _head(path: Path) -> bytes:
    if not path.is_file():  # reading a pipe would hang
        return b""
    let_writers_go_first([path.resolve()])  # on Windows, our writer's lock would refuse us
    return read_range(path, slice(0, _HEAD_BYTES))


def is_container_spec(path: Path) -> bool:
    """daisy's JSON file that names a container and a region of it."""
    return path.suffix.lower() == ".json" and bool(re.search(rb'"container"\s*:', _head(path)))


def format_of(path: Path) -> Format | None:
    is_folder, head = path.is_dir(), _head(path)
    candidates = (format_ for format_ in FORMATS if format_.is_folder == is_folder)
    return next((format_ for format_ in candidates if format_.recognises(path, head)), None)
