"""The formats that we read. All that the rest of the package knows of a format is on its row.

A row names its functions as text, so that a format's libraries are loaded only when it is used.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from napari_volio.arrays.node import Node
from napari_volio.errors import reading_metadata
from napari_volio.formats.writing import Writer
from napari_volio.storage import forks
from napari_volio.storage.files import read_range
from napari_volio.storage.locations import Location
from napari_volio.storage.shared_files import let_writers_go_first

_HEAD_BYTES = 2**14


@dataclass(frozen=True, kw_only=True, eq=False)
class Format:
    """One row of `FORMATS`. Functions are named as "module:function", within this package.

    Attributes
    ----------
    name
        As users see it.
    opener
        A function from a `Location` to its `Node`. It reads no voxels.
    signature
        A regular expression that the first 16 KiB of a file must match. A dot matches any byte.
    recogniser
        A quick function from a `Path` to whether it is of this format, where no signature can tell.
    is_folder
        Whether a volume of this format is a folder, and not a file.
    suffixes
        Names with these endings are meant for us, even if the file is damaged.
    shared_suffixes
        Endings that other kinds of file have too. Such a file is ours only if its content says so.
    marker_files
        The metadata files that make a folder a group or an array. A drop of one opens its folder.
    side_files
        Other files whose drop opens their folder.
    is_read_remotely
        Whether it is read from URLs too.
    forms_sequences
        Whether many such files open as one volume.
    writers
        For each version that `prepare_ds` can make, the module that is its `Writer`.
        The first is the default.
    written_suffixes
        The endings that a new container may have.
    """

    name: str
    opener: str
    signature: bytes = b""
    recogniser: str | None = None
    is_folder: bool = False
    suffixes: tuple[str, ...] = ()
    shared_suffixes: tuple[str, ...] = ()
    marker_files: tuple[str, ...] = ()
    side_files: tuple[str, ...] = ()
    is_read_remotely: bool = False
    forms_sequences: bool = False
    writers: Mapping[str, str] = field(default_factory=dict)
    written_suffixes: tuple[str, ...] = ()

    def recognises(self, path: Path, head: bytes = b"") -> bool:
        """Tell whether a file or folder is of this format.

        Parameters
        ----------
        path
            It exists.
        head
            The first bytes of a file.

        Returns
        -------
        bool
            Whether both the signature and the recogniser agree.
        """
        if not re.match(self.signature, head, re.DOTALL):
            return False
        if self.recogniser is None:
            return True
        return bool(forks.load(f"{__package__}.{self.recogniser}")(path))

    def open(self, location: Location) -> Node:
        """Open a file or folder of this format.

        Parameters
        ----------
        location
            The file or folder.

        Returns
        -------
        Node
            Its root, or the node that it is within a larger container.

        Raises
        ------
        VolioError
            If it is damaged, or its metadata is malformed.
        """
        node: Node = forks.load(f"{__package__}.{self.opener}")(location)
        if not node.format:
            node.format = self.name
        return node

    def writer(self, version: str | None = None) -> Writer:
        """Load the module that makes new datasets of this format.

        Parameters
        ----------
        version
            A key of `writers`. By default it is the first.

        Returns
        -------
        Writer
            The module.
        """
        module = self.writers[version or next(iter(self.writers))]
        return cast(Writer, forks.load(f"{__package__}.{module}"))


# Rows that other code refers to have a name of their own.
ZARR = Format(
    name="Zarr",
    opener="containers:open_folder",
    recogniser="container_folders:is_zarr",
    is_folder=True,
    suffixes=(".zarr", ".zr"),
    marker_files=("zarr.json", ".zarray", ".zgroup", ".zattrs"),
    side_files=(".zmetadata",),
    is_read_remotely=True,
    writers={"Zarr v2": "zarr.v2", "Zarr v3": "zarr.v3"},
    written_suffixes=(".zarr", ".zr"),
)
N5 = Format(
    name="N5",
    opener="containers:open_folder",
    recogniser="container_folders:is_n5",
    is_folder=True,
    suffixes=(".n5",),
    marker_files=("attributes.json",),
    is_read_remotely=True,
    writers={"N5": "n5.blocks"},
    written_suffixes=(".n5",),
)
TIFF = Format(
    name="TIFF",
    opener="tiff.tree:open_file",
    signature=rb"II[*+]\x00|MM\x00[*+]",  # either byte order, classic or BigTIFF
    suffixes=(".tif", ".tiff", ".btf", ".tf8"),
    forms_sequences=True,
)
HDF5 = Format(
    name="HDF5",
    opener="hdf5.tree:open_file",
    # A user block of 512 bytes, or a power of two more, may come first.
    signature=rb"(|.{512}|.{1024}|.{2048}|.{4096}|.{8192})\x89HDF\r\n\x1a\n",
    suffixes=(".h5", ".hdf", ".hdf5", ".he5", ".ims"),
    writers={"HDF5": "hdf5.writing"},
    written_suffixes=(".h5", ".hdf", ".hdf5"),
)
REFERENCES = Format(
    name="reference JSON",
    opener="containers:open_references",
    signature=rb'\W*{.*"(refs|[^"]*(\.zgroup|\.zarray|\.zattrs|zarr\.json))"\s*:',
    shared_suffixes=(".json",),
)

# They are tried in this order.
FORMATS = [
    ZARR,
    N5,
    Format(
        name="TIFF or KLB sequence",
        opener="sequences:open_folder",
        recogniser="sequences:recognises",
        is_folder=True,
    ),
    TIFF,
    HDF5,
    Format(
        name="zipped Zarr",
        opener="containers:open_zip",
        signature=rb"PK\x03\x04",
        recogniser="containers:is_zipped_container",
        suffixes=(".zarr.zip", ".ozx"),
        shared_suffixes=(".zip",),
    ),
    Format(
        name="tar of images",
        opener="tar:open_file",
        signature=rb".{257}ustar",
        suffixes=(".tar",),
    ),
    Format(
        name="BigDataViewer XML",
        opener="spimdata:open_file",
        signature=rb"(?!.*\x00).*<(\w+:)?SpimData[\s>]",  # text that has this element
        shared_suffixes=(".xml",),
    ),
    REFERENCES,
    Format(
        name="OME companion",
        opener="tiff.tree:open_companion",
        signature=rb"(?!.*\x00).*<(\w+:)?OME[\s>]",
        shared_suffixes=(".ome", ".xml"),
    ),
    Format(
        name="KLB",
        opener="klb:open_file",
        recogniser="klb:recognises",
        suffixes=(".klb",),
        forms_sequences=True,
    ),
]


def format_of(path: Path) -> Format | None:
    """Recognise a file or folder by its content.

    Parameters
    ----------
    path
        It exists.

    Returns
    -------
    Format or None
        The first row that recognises it.
    """
    is_folder = path.is_dir()
    head = first_bytes(path)
    for format_ in FORMATS:
        if format_.is_folder == is_folder and format_.recognises(path, head):
            return format_
    return None


def format_by_suffix(name: str) -> Format | None:
    """Find the format that a name is meant for, whatever its letter case.

    Parameters
    ----------
    name
        A file's name, path or URL.

    Returns
    -------
    Format or None
        The first row that has the name's ending among its own `suffixes`.
    """
    lowered = name.lower()
    for format_ in FORMATS:
        if lowered.endswith(format_.suffixes):
            return format_
    return None


def format_to_write(path: Path) -> Format | None:
    """Find the format that a new container of this name would have.

    Parameters
    ----------
    path
        It need not exist.

    Returns
    -------
    Format or None
        The first row that has the path's suffix among its `written_suffixes`.
    """
    for format_ in FORMATS:
        if path.suffix.lower() in format_.written_suffixes:
            return format_
    return None


def stands_for_its_folder(name: str) -> bool:
    """Tell whether a file is metadata, so that opening it means opening its folder.

    Parameters
    ----------
    name
        The file's name.

    Returns
    -------
    bool
        Whether it is a marker file or side file of any format.
    """
    return any(name in (*format_.marker_files, *format_.side_files) for format_ in FORMATS)


def first_bytes(path: Path) -> bytes:
    """Read as much of a file as a signature may look at.

    Parameters
    ----------
    path
        Any path.

    Returns
    -------
    bytes
        Empty if it is not an ordinary file, since reading a pipe would hang.
    """
    if not path.is_file():
        return b""
    let_writers_go_first([path.resolve()])  # on Windows, our writer's lock would refuse us
    with reading_metadata(path):
        return read_range(path, slice(0, _HEAD_BYTES))
