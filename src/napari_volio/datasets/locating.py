"""From what a user names to a container's tree and a path in it."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from napari_volio.arrays.node import Node
from napari_volio.errors import FormatError, MetadataError, PathNotFoundError, parsing
from napari_volio.formats import sequences, spimdata
from napari_volio.formats.container_folders import (
    CONTAINER_SUFFIXES,
    container_format,
)
from napari_volio.formats.containers import open_url
from napari_volio.formats.registry import FORMATS, first_bytes, format_of, stands_for_its_folder
from napari_volio.geometry.roi import Roi
from napari_volio.storage.documents import read_json
from napari_volio.storage.locations import Location, PathLike, absolute, is_url, join_keys
from napari_volio.storage.paths import nearest_existing

Filename = PathLike | Sequence[PathLike]


@dataclass(frozen=True)
class ContainerPath:
    """`container` names `root` again. `crop` is what a container spec cuts out."""

    container: Location
    root: Node
    path: str = ""
    crop: Roi | None = None
    prefix: str = ""  # the part of `path` that a container spec names
    files: tuple[Path, ...] = ()  # where a list of files was given, which no name stands for

    def name_of(self, path: str) -> str:
        """The `ds_name` that leads from `container` to `path`."""
        return path.removeprefix(self.prefix).lstrip("/")

    def inside(self, ds_name: object) -> ContainerPath:
        parts = ("" if ds_name is None else str(ds_name)).split("/")
        return replace(self, path=join_keys(self.path, *(part for part in parts if part != ".")))


def locate(filename: Filename | Location) -> ContainerPath:
    if isinstance(filename, Location):
        return locate(filename.address).inside(filename.inner)
    if not isinstance(filename, str | os.PathLike):
        return locate(filename[0]) if len(filename) == 1 else _files(list(map(absolute, filename)))
    location = Location.of(filename)
    if location.is_remote:
        root, inner = open_url(location)
        return ContainerPath(root.location, root, inner)
    path = location.path
    if stands_for_its_folder(path.name) and path.is_file():
        path = path.parent
    if os.path.exists(path):
        return _existing(path)
    if glob.has_magic(str(path)) and (matches := glob.glob(_pattern(path))):
        return (
            _existing(Path(matches[0]))
            if len(matches) == 1
            else _files([*map(Path, matches)], path)
        )
    holder = nearest_existing(path)
    names_a_container = path.relative_to(holder).parts[0].lower().endswith(CONTAINER_SUFFIXES)
    if not holder.is_file() and (names_a_container or container_format(holder) is None):
        raise PathNotFoundError(f"{path} does not exist")
    return _existing(holder).inside(path.relative_to(holder).as_posix())


def _pattern(path: Path) -> str:
    """Brackets in the names of existing folders are no wildcards."""
    folder = next(parent for parent in path.parents if os.path.isdir(parent) or not parent.name)
    return os.path.join(glob.escape(str(folder)), path.relative_to(folder))


def _files(files: list[Path], pattern: Path | None = None) -> ContainerPath:
    for path in files:
        if not path.is_file():
            raise PathNotFoundError(f"{path} is not a file")
    name = Location.of(pattern or os.path.commonpath(files))
    return ContainerPath(
        name, sequences.open_files(files, name), files=() if pattern else tuple(files)
    )


def _existing(path: Path) -> ContainerPath:
    if is_container_spec(path):
        return _container_spec(path)
    format_ = format_of(path)
    if format_ is None:
        names = ", ".join(item.name for item in FORMATS)
        empty = path.is_file() and not path.stat().st_size
        raise FormatError(f"{path} is empty" if empty else f"{path} is none of: {names}")
    location = Location.of(path)
    node = format_.open(location)
    spimdata.attach_neighbour(node.root)
    return ContainerPath(
        node.location.container if path.is_dir() else location, node.root, node.path
    )


def is_container_spec(path: Path) -> bool:
    """daisy's JSON file that names a container and a region of it."""
    if path.suffix.lower() != ".json":
        return False
    return bool(re.search(rb'"container"\s*:', first_bytes(path)))


def _container_spec(path: Path) -> ContainerPath:
    spec = read_json(path)
    with parsing(str(path), "the container spec"):
        container = spec["container"]
        target = container if is_url(container) else path.parent / container
        crop = Roi(spec["offset"], spec["size"]) if {"offset", "size"} & spec.keys() else None
    if isinstance(target, Path) and is_container_spec(target):
        raise MetadataError(f"{path} refers to {target}, another container spec")
    place = locate(target)
    return replace(place, container=Location.of(path), crop=crop, prefix=place.path)
