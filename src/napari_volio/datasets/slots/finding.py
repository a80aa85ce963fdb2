"""The containers that datasets can be made in, and finding the slot that a name means."""

import os
from pathlib import Path

from napari_volio.datasets.names import checked_name, local_path
from napari_volio.datasets.slots.base import Slot
from napari_volio.datasets.slots.folder import FolderSlot, visible_entries
from napari_volio.datasets.slots.hdf5 import Hdf5Slot
from napari_volio.errors import DestinationError, OptionError
from napari_volio.formats.container_folders import has_metadata
from napari_volio.formats.containers import StoreNode
from napari_volio.formats.hdf5 import writing as hdf5
from napari_volio.formats.n5 import blocks as n5
from napari_volio.formats.registry import format_of
from napari_volio.formats.writing import Writer
from napari_volio.formats.zarr import v2 as zarr2
from napari_volio.formats.zarr import v3 as zarr3
from napari_volio.storage.locations import PathLike
from napari_volio.storage.stores.folder import FolderStore

_SLOTS: dict[str, tuple[type[Slot], Writer]] = {
    zarr2.FORMAT: (FolderSlot, zarr2),
    zarr3.FORMAT: (FolderSlot, zarr3),
    n5.FORMAT: (FolderSlot, n5),
    hdf5.FORMAT: (Hdf5Slot, hdf5),
}
_BY_SUFFIX = {
    **dict.fromkeys((".zarr", ".zr"), zarr2.FORMAT),
    ".n5": n5.FORMAT,
    **dict.fromkeys((".h5", ".hdf", ".hdf5"), hdf5.FORMAT),
}


def split_container(path: Path) -> tuple[Path, str]:
    """`a.zarr/volumes` as the container and the path in it.

    Folders nest, so the innermost counts. But whatever follows an HDF5 file is a name in it.
    """
    named = [item for item in (path, *path.parents) if item.suffix.lower() in _BY_SUFFIX]
    files = [item for item in named if _is_named_hdf5(item) and not item.is_dir()]
    container = files[-1] if files else next(iter(named), path)
    return container, "/".join(path.relative_to(container).parts)


def _is_named_hdf5(path: Path) -> bool:
    return _BY_SUFFIX.get(path.suffix.lower()) == hdf5.FORMAT


def slot_for(filename: PathLike, ds_name: str, zarr_format: int | None = None) -> Slot:
    """The slot `ds_name` of the container `filename`, which may itself reach into it.

    An existing container keeps its format. A new one has that of its suffix, and `zarr_format`.

    Raises
    ------
    DestinationError
        If `filename` is something else than a container, or `ds_name` cannot name a dataset.
    """
    path = local_path(filename)
    if zarr_format not in (None, 2, 3):
        raise OptionError(f"zarr_format is 2 or 3, not {zarr_format!r}")
    container, inner = split_container(path)
    name = checked_name(f"{inner}/{checked_name(ds_name, path)}", path)
    format_ = _stored_format(container)
    if format_ is None:
        format_ = _BY_SUFFIX.get(container.suffix.lower())
        if format_ == zarr2.FORMAT and zarr_format == 3:
            format_ = zarr3.FORMAT
    if format_ is None:
        raise DestinationError(f"{path} is no container; end its name in .zarr, .n5 or .h5")
    kind, writer = _SLOTS[format_]
    return kind(Path(os.path.realpath(container)), name, writer)


def _stored_format(container: Path) -> str | None:
    """None if there is nothing yet."""
    if container.is_file():
        format_ = format_of(container)
        if format_ is None or format_.name != hdf5.FORMAT:
            raise DestinationError(f"{container} exists, and is not an HDF5 file")
        return hdf5.FORMAT
    # Before the search, since a container that is just being made gets its metadata first.
    has_content = bool(visible_entries(container))
    layer = [container]
    for _ in range(4):  # groups need no metadata
        for folder in filter(has_metadata, layer):
            return StoreNode(FolderStore(str(folder))).format
        entries = [entry for folder in layer[:16] for entry in visible_entries(folder)]
        layer = [Path(entry) for entry in entries if entry.is_dir()]
        layer = [folder for folder in layer if folder.suffix.lower() not in _BY_SUFFIX]
    if has_content or (container.is_dir() and _is_named_hdf5(container)):
        raise DestinationError(f"{container} is an ordinary folder, not a Zarr or N5 container")
    return None
