"""Finding the slot that a file name and a dataset name mean."""

import os
from pathlib import Path

from napari_volio.datasets.names import checked_name, local_path
from napari_volio.datasets.slots.base import Slot
from napari_volio.datasets.slots.folder import FolderSlot, visible_entries
from napari_volio.errors import DestinationError, OptionError
from napari_volio.formats.container_folders import has_metadata
from napari_volio.formats.containers import StoreNode
from napari_volio.formats.registry import FORMATS, HDF5, ZARR, Format, format_of, format_to_write
from napari_volio.storage.locations import Location, PathLike
from napari_volio.storage.stores.folder import FolderStore

# Groups need no metadata, so it is searched for this many folders deep, and this many wide.
_SEARCH_DEPTH = 4
_SEARCH_WIDTH = 16


def slot_for(filename: PathLike, ds_name: str, zarr_format: int | None = None) -> Slot:
    """Find the slot for a dataset that is to be written. Nothing is changed yet.

    Parameters
    ----------
    filename
        The container, or a path that reaches into it. An existing container keeps its format. A
        new one gets the format of its suffix.
    ds_name
        The dataset's path below `filename`.
    zarr_format
        2 or 3, for a new Zarr container.

    Returns
    -------
    Slot
        Of the kind that the container's format needs.

    Raises
    ------
    DestinationError
        If `filename` is something other than a container, or `ds_name` cannot name a dataset.
    OptionError
        If `zarr_format` is neither 2 nor 3.

    Examples
    --------
    >>> slot = slot_for("fly.zarr/volumes", "raw")
    >>> slot.container.name, slot.name, slot.existing()
    ('fly.zarr', 'volumes/raw', None)
    """
    path = local_path(filename)
    if zarr_format not in (None, 2, 3):
        raise OptionError(f"The zarr_format is 2 or 3, not {zarr_format!r}", path)
    container, inner = split_container(path)
    own_name = checked_name(ds_name, path)  # on its own too, so that an empty one is refused
    name = checked_name(f"{inner}/{own_name}", path)

    version = _stored_version(container)
    if version is not None:
        format_ = next(row for row in FORMATS if version in row.writers)
    else:
        format_ = _format_for_new(container)
        if format_ is ZARR and zarr_format is not None:
            version = f"Zarr v{zarr_format:.0f}"

    resolved = Path(os.path.realpath(container))
    if format_.is_folder:
        return FolderSlot(resolved, name, format_.writer(version))
    from napari_volio.datasets.slots.hdf5 import Hdf5Slot  # it loads h5py

    return Hdf5Slot(resolved, name, format_.writer(version))


def split_container(path: Path) -> tuple[Path, str]:
    """Split a path into a container and a path in it, going by the suffixes of its names.

    Folders nest, so the innermost container counts. But whatever follows an HDF5 file is a name in
    that file.

    Parameters
    ----------
    path
        It need not exist.

    Returns
    -------
    container : Path
        All of `path`, if none of its names has the suffix of a container.
    inner : str
        The rest, with "/" between the names.

    Examples
    --------
    >>> container, inner = split_container(Path("a.h5/b.zarr/raw"))
    >>> container.name, inner
    ('a.h5', 'b.zarr/raw')
    """
    innermost_first = [item for item in (path, *path.parents) if format_to_write(item)]
    hdf5_files = [
        item for item in innermost_first if format_to_write(item) is HDF5 and not item.is_dir()
    ]
    if hdf5_files:
        container = hdf5_files[-1]
    elif innermost_first:
        container = innermost_first[0]
    else:
        container = path
    return container, "/".join(path.relative_to(container).parts)


def _format_for_new(container: Path) -> Format:
    format_ = format_to_write(container)
    if format_ is None:
        *others, last = [row.written_suffixes[0] for row in FORMATS if row.written_suffixes]
        raise DestinationError(
            "The destination is not a container",
            container,
            f"End its name in {', '.join(others)} or {last}.",
        )
    return format_


def _stored_version(container: Path) -> str | None:
    """Find a container's format, as a key of `Format.writers`. None if there is nothing yet."""
    if container.is_file():
        if format_of(container) is not HDF5:
            raise DestinationError("The file exists, and is not an HDF5 file", container)
        return HDF5.name
    # This comes before the search, since a container that is being made gets its metadata first.
    has_content = bool(visible_entries(container))
    folder = _first_folder_with_metadata(container)
    if folder is not None:
        return StoreNode(FolderStore(Location.of(folder))).format or None
    is_in_place_of_a_file = container.is_dir() and format_to_write(container) is HDF5
    if has_content or is_in_place_of_a_file:
        raise DestinationError(
            "The destination is an ordinary folder, not a Zarr or N5 container", container
        )
    return None


def _first_folder_with_metadata(container: Path) -> Path | None:
    """Search breadth first, but not in folders that are named like containers of their own."""
    folders = [container]
    for _ in range(_SEARCH_DEPTH):
        for folder in folders:
            if has_metadata(folder):
                return folder
        subfolders = []
        for folder in folders[:_SEARCH_WIDTH]:
            subfolders += [Path(entry) for entry in visible_entries(folder) if entry.is_dir()]
        folders = [folder for folder in subfolders if format_to_write(folder) is None]
    return None
