"""Where a dataset is to be written, and whether that is safe."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from napari_volio.arrays.tree import Node
from napari_volio.conventions.layout_table import described
from napari_volio.datasets.locating import PathLike, absolute
from napari_volio.errors import DestinationError, OptionError, VolioError
from napari_volio.formats import hdf5, n5, zarr2, zarr3
from napari_volio.formats.hdf5_file import reading, resolve_links
from napari_volio.formats.spec import Writer
from napari_volio.formats.store_tree import StoreNode
from napari_volio.formats.stores.folder import (
    CHUNK_NAME,
    METADATA_FILES,
    FolderStore,
    has_metadata,
    some_entries,
)
from napari_volio.formats.table import format_of
from napari_volio.urls import is_url, without_credentials

WRITERS: dict[str, Writer] = {module.FORMAT: module for module in (zarr2, zarr3, n5, hdf5)}
_BY_SUFFIX = {
    **dict.fromkeys((".zarr", ".zr"), zarr2.FORMAT),
    ".n5": n5.FORMAT,
    **dict.fromkeys((".h5", ".hdf", ".hdf5"), hdf5.FORMAT),
}
_CLUTTER = ("Thumbs.db", "desktop.ini")


def local_path(filename: PathLike) -> Path:
    if is_url(os.fspath(filename)):
        shown = without_credentials(os.fspath(filename))
        raise DestinationError(f"{shown} is remote; write to a folder, then upload it")
    return absolute(filename)


def split_container(path: Path) -> tuple[Path, str]:
    """`a.zarr/volumes` as the container and the path in it."""
    named = (item for item in (path, *path.parents) if item.suffix.lower() in _BY_SUFFIX)
    container = next(named, path)
    return container, "/".join(path.relative_to(container).parts)


def checked_name(ds_name: str, container: object) -> str:
    parts = [part for part in str(ds_name).split("/") if part]
    forbidden = '\\\0<>:"|?*' if os.name == "nt" else "\\\0"
    if not parts or any(
        part.startswith(".")
        or part in METADATA_FILES
        or not part.strip()
        or set(part) & set(forbidden)
        for part in parts
    ):
        raise DestinationError(
            f"{ds_name!r} cannot name a dataset in {container}; try 'crops/cell_1'"
        )
    return "/".join(parts)


@dataclass(frozen=True)
class Destination:
    container: Path
    name: str
    format: str

    @classmethod
    def resolve(
        cls, filename: PathLike, ds_name: str, zarr_format: int | None = None
    ) -> Destination:
        """An existing container keeps its format. `filename` may reach into it."""
        path = local_path(filename)
        if zarr_format not in (None, 2, 3):
            raise OptionError(f"zarr_format is 2 or 3, not {zarr_format!r}")
        container, inner = split_container(path)
        name = checked_name(f"{inner}/{checked_name(ds_name, path)}", path)
        format_ = _stored_format(container) or _BY_SUFFIX.get(container.suffix.lower())
        if format_ is None:
            raise DestinationError(f"{path} is no container; end its name in .zarr, .n5 or .h5")
        if format_ == zarr2.FORMAT and zarr_format == 3 and not _stored_format(container):
            format_ = zarr3.FORMAT
        return cls(Path(os.path.realpath(container)), name, format_)

    @property
    def writer(self) -> Writer:
        return WRITERS[self.format]

    @property
    def is_file(self) -> bool:
        return self.format == hdf5.FORMAT

    @property
    def label(self) -> str:
        return f"{self.container}/{self.name}"

    @property
    def real_location(self) -> Path:
        if self.is_file and self.container.is_file():
            with reading(self.container) as file:
                return resolve_links(file, self.name)
        return Path(os.path.realpath(self.container / self.name))

    def existing(self) -> Node | None:
        """What has the name now. An empty folder counts as nothing."""
        if not self.container.exists():
            return None
        if self.is_file and not self.real_location.is_relative_to(self.container):
            raise DestinationError(
                f"{self.label} leads through a link to another file; write there"
            )
        node = (
            hdf5.open_file(self.container)
            if self.is_file
            else StoreNode(FolderStore(str(self.container)))
        )
        for part in self.name.split("/"):
            if node.is_array:
                raise DestinationError(f"{self.label} would be inside the array {node.label}")
            child = node.get(part)
            if child is None:
                if not self.is_file and os.path.lexists(self.container / node.join(part)):
                    raise DestinationError(f"{node.label}/{part} is a file, not a group or dataset")
                return None
            node = child
        return node if self.is_file or some_entries(self.container / self.name, 1) else None

    def refuse_to_touch(self, sources: Iterable[Path]) -> None:
        target = self.real_location
        if any(source.is_relative_to(target) for source in sources):
            raise DestinationError(f"{self.label} is the source, or holds it; choose another name")

    def refuse_to_enter_pyramid(self) -> None:
        """A group in place of one level would break the pyramid around it."""
        node = self.existing()
        if node and node.parent and node in _levels(node.parent):
            raise DestinationError(f"{self.label} is a level of a pyramid, so it is not replaced")

    def require_replaceable(self, node: Node) -> None:
        """Only an array, or a group that holds one pyramid and nothing else."""
        if self.real_location.name != node.name or self.real_location.parent != _real(node.parent):
            raise DestinationError(f"{self.label} is a link; it is not replaced")
        arrays = [node] if node.is_array else _levels(node)
        expected = {
            array.path.removeprefix(node.path).lstrip("/").split("/")[0] for array in arrays
        }
        others = [name for name in node.names() if name not in expected]
        if not self.is_file:
            others += [name for item in {node, *arrays} for name in _foreign_files(item)]
        if not arrays or others:
            held = f"also holds {others[0]!r}" if arrays else "is not a dataset or pyramid"
            raise DestinationError(f"{self.label} {held}, so it is not replaced")


def _real(node: Node | None) -> Path | None:
    return node.locations[0] if node else None


def _levels(group: Node) -> list[Node]:
    try:
        contents = described(group)
        volume = (
            contents.volumes[group.path]() if contents and group.path in contents.volumes else ()
        )
    except VolioError:
        return []
    paths = [level.origin.ds_name for level in volume if level.origin]
    return [
        group.root.require(path)
        for path in paths
        if path != group.path and path.startswith(group.path)
    ]


def _visible(folder: Path) -> list[os.DirEntry[str]]:
    entries = some_entries(folder, 4096)
    return [entry for entry in entries if entry.name[0] != "." and entry.name not in _CLUTTER]


def _foreign_files(node: Node) -> list[str]:
    entries = [e for e in _visible(Path(node.container, node.path)) if e.name not in METADATA_FILES]
    if node.is_array:
        return [e.name for e in entries if e.name != "c" and not CHUNK_NAME.fullmatch(e.name)]
    return [entry.name for entry in entries if not entry.is_dir()]


def _stored_format(container: Path) -> str | None:
    """None if there is nothing yet."""
    if container.is_file():
        format_ = format_of(container)
        if format_ is None or format_.name != hdf5.FORMAT:
            raise DestinationError(f"{container} exists, and is not an HDF5 file")
        return hdf5.FORMAT
    layer = [container]
    for _ in range(4):  # groups need no metadata
        for folder in filter(has_metadata, layer):
            return StoreNode(FolderStore(str(folder))).format
        layer = [
            Path(entry) for folder in layer[:16] for entry in _visible(folder) if entry.is_dir()
        ]
        layer = [folder for folder in layer if folder.suffix.lower() not in _BY_SUFFIX]
    if _visible(container) or (
        container.is_dir() and _BY_SUFFIX.get(container.suffix) == hdf5.FORMAT
    ):
        raise DestinationError(f"{container} is an ordinary folder, not a Zarr or N5 container")
    return None
