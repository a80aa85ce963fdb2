"""The destination that a file name means."""

from pathlib import Path

from napari_volio.datasets.names import local_path
from napari_volio.datasets.slots.finding import slot_for, split_container
from napari_volio.export.destinations.base import Destination, ExportOptions
from napari_volio.export.destinations.containers import ContainerDestination
from napari_volio.export.destinations.hdf5 import Hdf5Destination
from napari_volio.export.destinations.n5 import N5Destination
from napari_volio.export.destinations.ome_tiff import TiffDestination
from napari_volio.export.destinations.ome_zarr import ZarrDestination
from napari_volio.formats.hdf5 import tree as hdf5
from napari_volio.formats.n5 import blocks as n5
from napari_volio.formats.zarr import v2 as zarr2
from napari_volio.formats.zarr import v3 as zarr3
from napari_volio.storage.locations import PathLike

# Files of one image, by suffix.
IMAGE_FILES = {".tif": TiffDestination, ".tiff": TiffDestination}
# Containers of many, by format.
CONTAINERS: dict[str, type[ContainerDestination]] = {
    zarr2.FORMAT: ZarrDestination,
    zarr3.FORMAT: ZarrDestination,
    n5.FORMAT: N5Destination,
    hdf5.FORMAT: Hdf5Destination,
}


def holds_one_image(path: Path) -> bool:
    """Whether `path` names a file that takes a single output, and not a place in a container."""
    container, _ = split_container(path)
    return path.suffix.lower() in IMAGE_FILES and (container == path or container.is_dir())


def destination_for(filename: PathLike, ds_name: str, options: ExportOptions) -> Destination:
    """Raises `DestinationError` if `filename` is of no format that we write."""
    path = local_path(filename)
    if holds_one_image(path):
        return IMAGE_FILES[path.suffix.lower()](path, ds_name, options)
    slot = slot_for(path, ds_name, options.zarr_format or (3 if options.shards else None))
    return CONTAINERS[slot.writer.FORMAT](slot, options)
