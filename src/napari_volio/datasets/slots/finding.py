"""Finding the slot that a file name and a dataset name mean."""

import os
from pathlib import Path

from napari_volio.datasets.names import checked_name, local_path
from napari_volio.datasets.slots.base import Slot
from napari_volio.datasets.slots.folder import FolderSlot, visible_entries
from napari_volio.errors import DestinationError, OptionError
from napari_volio.formats.container_folders import has_metadata
from napari_volio.formats.containers import StoreNode
from napari_volio.formats.registry import FORMATS, HDF5, ZARR, Format, format_of
from napari_volio.storage.locations import Location, PathLike
from napari_volio.storage.stores.folder import FolderStore


def _format_for_new(path: Path) -> Format | None:
    """The format that a new container of this name would have."""
    for format_ in FORMATS:
        if path.suffix.lower() in format_.written_suffixes:
            return format_
    return None


def split_container(path: Path) -> tuple[Path, str]:
    """`a.zarr/volumes` as the container and the path in it.

    Folders nest, so the innermost counts. But whatever follows an HDF5 file is a name in it.
    """
    named = [item for item in (path, *path.parents) if _format_for_new(item)]
    files = [item for item in named if _format_for_new(item) is HDF5 and not item.is_dir()]
    container = files[-1] if files else next(iter(named), path)
    return container, "/".join(path.relative_to(container).parts)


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
    version = _stored_version(container)
    if version is not None:
        format_ = next(row for row in FORMATS if version in row.writers)
    elif new_format := _format_for_new(container):
        format_ = new_format
        if format_ is ZARR and zarr_format is not None:
            version = f"Zarr v{zarr_format:.0f}"
    else:
        raise DestinationError(f"{path} is no container; end its name in .zarr, .n5 or .h5")
    resolved = Path(os.path.realpath(container))
    if format_.is_folder:
        return FolderSlot(resolved, name, format_.writer(version))
    from napari_volio.datasets.slots.hdf5 import Hdf5Slot  # it loads h5py

    return Hdf5Slot(resolved, name, format_.writer(version))


def _stored_version(container: Path) -> str | None:
    """The container's format as a key of `Format.writers`. None if there is nothing yet."""
    if container.is_file():
        if format_of(container) is not HDF5:
            raise DestinationError(f"{container} exists, and is not an HDF5 file")
        return HDF5.name
    # Before the search, since a container that is just being made gets its metadata first.
    has_content = bool(visible_entries(container))
    layer = [container]
    for _ in range(4):  # groups need no metadata
        for folder in filter(has_metadata, layer):
            return StoreNode(FolderStore(Location.of(folder))).format or None
        entries = [entry for folder in layer[:16] for entry in visible_entries(folder)]
        layer = [Path(entry) for entry in entries if entry.is_dir()]
        layer = [folder for folder in layer if _format_for_new(folder) is None]
    if has_content or (container.is_dir() and _format_for_new(container) is HDF5):
        raise DestinationError(f"{container} is an ordinary folder, not a Zarr or N5 container")
    return None
