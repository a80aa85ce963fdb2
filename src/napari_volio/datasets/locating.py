"""From what a user names, such as a path, URL or glob, to a container's tree and a path in it."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from napari_volio.arrays.node import Node
from napari_volio.datasets.daisy_files import read_container_spec
from napari_volio.errors import FormatError, MetadataError, PathNotFoundError, reading_metadata
from napari_volio.formats import sequences, spimdata
from napari_volio.formats.container_folders import CONTAINER_SUFFIXES, container_format
from napari_volio.formats.containers import open_url
from napari_volio.formats.registry import (
    FORMATS,
    first_bytes,
    format_by_suffix,
    format_of,
    stands_for_its_folder,
)
from napari_volio.geometry.roi import Roi
from napari_volio.storage.locations import Location, PathLike, absolute, join_keys
from napari_volio.storage.paths import nearest_existing

Filename = PathLike | Sequence[PathLike]


@dataclass(frozen=True)
class ContainerPath:
    """An opened container, and a path in it. Nothing need exist at that path.

    Attributes
    ----------
    container
        The name under which the container can be opened again. It may be a container spec.
    root
        The container's tree.
    path
        The path from `root` to what the user named.
    crop
        The region that a container spec cuts out.
    prefix
        The start of `path` that a container spec has named already.
    files
        The files of a sequence that was given as a list, since no single name stands for those.
    """

    container: Location
    root: Node
    path: str = ""
    crop: Roi | None = None
    prefix: str = ""
    files: tuple[Path, ...] = ()

    @property
    def filename(self) -> Filename | Location:
        """What `locate` needs to open the container again."""
        return self.files or self.container

    def name_of(self, path: str) -> str:
        """Find the `ds_name` by which a user would open a node.

        Parameters
        ----------
        path
            The node's path from `root`.

        Returns
        -------
        str
            Its path from `container`. The two differ only under a container spec.
        """
        return path.removeprefix(self.prefix).lstrip("/")

    def inside(self, ds_name: object) -> ContainerPath:
        """Go further into the container.

        Parameters
        ----------
        ds_name
            A path below `path`, the index of a TIFF series, or None to stay.

        Returns
        -------
        ContainerPath
            With the longer path.
        """
        if ds_name is None:
            return self
        names = [name for name in str(ds_name).split("/") if name != "."]
        return replace(self, path=join_keys(self.path, *names))


def locate(filename: Filename | Location) -> ContainerPath:
    """Open the container that a name leads to or into. No voxels are read.

    Parameters
    ----------
    filename
        A path, URL, glob or list of files. A path or URL may reach into a container.

    Returns
    -------
    ContainerPath
        The container, and the part of the name that lies inside it.

    Raises
    ------
    PathNotFoundError
        If the name leads to nothing that exists.
    FormatError
        If it is in no format that we read.
    MetadataError
        If the container's metadata, or a container spec, is malformed.

    Examples
    --------
    >>> from napari_volio import Roi, prepare_ds
    >>> _ = prepare_ds("fly.h5", "volumes/raw", Roi((0, 0), (8, 8)), (1, 1), "uint8")
    >>> place = locate("fly.h5/volumes/raw")
    >>> place.container.file_name, place.path
    ('fly.h5', 'volumes/raw')
    """
    if isinstance(filename, Location):
        return locate(filename.address).inside(filename.inner)
    if isinstance(filename, str | os.PathLike):
        location = Location.of(filename)
        with reading_metadata(location):
            return _locate_one(location, specs=())
    if len(filename) == 0:
        raise PathNotFoundError("The list of files is empty")
    if len(filename) == 1:
        return locate(filename[0])
    files = [absolute(name) for name in filename]
    with reading_metadata(files[0]):
        return _open_sequence(files)


def is_container_spec(path: Path) -> bool:
    """Recognise daisy's JSON file that names a container and a region of it.

    Parameters
    ----------
    path
        Any path.

    Returns
    -------
    bool
        Whether it is a `.json` file that has the key "container" near its start.
    """
    if path.suffix.lower() != ".json":
        return False
    return bool(re.search(rb'"container"\s*:', first_bytes(path)))


def _locate_one(location: Location, specs: tuple[Path, ...]) -> ContainerPath:
    """Locate a single name. `specs` are the container specs that led to it."""
    if location.is_remote:
        root, inner = open_url(location)
        return ContainerPath(root.location, root, inner)

    path = location.path
    if stands_for_its_folder(path.name) and path.is_file():
        path = path.parent
    if os.path.exists(path):
        return _open_existing(path, specs)

    matches = _glob_matches(path)
    if len(matches) == 1:
        return _open_existing(matches[0], specs)
    if matches:
        return _open_sequence(matches, pattern=path)

    holder = nearest_existing(path)
    inner_path = path.relative_to(holder)
    if not _may_hold(holder, inner_path):
        raise PathNotFoundError("The file or folder does not exist", path)
    return _open_existing(holder, specs).inside(inner_path.as_posix())


def _glob_matches(path: Path) -> list[Path]:
    if not glob.has_magic(str(path)):
        return []
    # Brackets in the names of existing folders are no wildcards.
    folder = next(parent for parent in path.parents if os.path.isdir(parent) or not parent.name)
    pattern = os.path.join(glob.escape(str(folder)), path.relative_to(folder))
    return [Path(match) for match in glob.glob(pattern)]


def _may_hold(holder: Path, inner_path: Path) -> bool:
    """Tell whether `inner_path`, which is not on disk, may be a name in the container `holder`."""
    if holder.is_file():
        return True
    if inner_path.parts[0].lower().endswith(CONTAINER_SUFFIXES):
        return False  # it names a container of its own, which is missing
    return container_format(holder) is not None


def _open_sequence(files: list[Path], pattern: Path | None = None) -> ContainerPath:
    """Open many files as one container. `pattern` is the glob that found them, if one did."""
    for path in files:
        if not path.is_file():
            raise PathNotFoundError("A member of the sequence is not a file", path)
    if pattern is not None:
        location = Location.of(pattern)
        return ContainerPath(location, sequences.open_files(files, location))
    location = Location.of(os.path.commonpath(files))
    return ContainerPath(location, sequences.open_files(files, location), files=tuple(files))


def _open_existing(path: Path, specs: tuple[Path, ...]) -> ContainerPath:
    if is_container_spec(path):
        return _follow_spec(path, specs)
    format_ = format_of(path)
    if format_ is None:
        if path.is_file() and path.stat().st_size == 0:
            raise FormatError("The file is empty", path)
        meant = format_by_suffix(path.name)
        if meant is not None and path.is_file():
            cause = f"The file is damaged, or is not {meant.name} as its name says"
            raise FormatError(cause, path)
        names = ", ".join(row.name for row in FORMATS)
        raise FormatError("The format is not recognised", path, f"It is none of: {names}.")
    location = Location.of(path)
    node = format_.open(location)
    spimdata.attach_neighbour(node.root)
    if path.is_dir():
        location = node.location.container  # the folder may be a group in a larger container
    return ContainerPath(location, node.root, node.path)


def _follow_spec(path: Path, specs: tuple[Path, ...]) -> ContainerPath:
    if path in specs:
        raise MetadataError("The container spec leads back to itself", path)
    spec = read_container_spec(path)
    if not spec.container.is_remote and is_container_spec(spec.container.path):
        raise MetadataError(
            "The container spec refers to another container spec",
            path,
            f"Name a container in place of {spec.container}.",
        )
    place = _locate_one(spec.container, (*specs, path))
    return replace(place, container=Location.of(path), crop=spec.crop, prefix=place.path)
