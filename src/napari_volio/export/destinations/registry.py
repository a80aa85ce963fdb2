"""The formats that we export to, and the destination that a file name means.

A row names its class as text, so that a format's libraries are loaded only when it is used.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from napari_volio.datasets.names import local_path
from napari_volio.datasets.slots.finding import slot_for, split_container
from napari_volio.errors import DestinationError
from napari_volio.export.destinations.base import Destination, ExportOptions
from napari_volio.formats.registry import HDF5, N5, ZARR, Format, format_to_write
from napari_volio.storage import forks
from napari_volio.storage.locations import PathLike


@dataclass(frozen=True, kw_only=True)
class OutputFormat:
    """One row of `OUTPUT_FORMATS`.

    Attributes
    ----------
    name
        As users see it in a file dialog.
    destination
        Its `Destination` class, named as "module:Class" within this package.
    suffixes
        The endings that file dialogs and napari's Save Layer offer. The first is the usual one.
    other_suffixes
        Endings that an export accepts too, but that Save Layer leaves to other plugins.
    container
        The format of a container that holds many outputs. None for a file of one image.
    """

    name: str
    destination: str
    suffixes: tuple[str, ...]
    other_suffixes: tuple[str, ...] = ()
    container: Format | None = None

    def load(self) -> Callable[..., Destination]:
        """Import the `Destination` class.

        Returns
        -------
        type
            The class. That of a container takes a slot and the options. That of an image file takes
            a path, the image's name and the options.
        """
        destination_class = forks.load(f"{__package__}.{self.destination}")
        return cast(Callable[..., Destination], destination_class)


OUTPUT_FORMATS = [
    OutputFormat(
        name="Zarr",
        destination="ome_zarr:ZarrDestination",
        suffixes=(".zarr", ".ome.zarr"),
        container=ZARR,
    ),
    OutputFormat(name="N5", destination="n5:N5Destination", suffixes=(".n5",), container=N5),
    OutputFormat(
        name="HDF5", destination="hdf5:Hdf5Destination", suffixes=(".h5", ".hdf5"), container=HDF5
    ),
    OutputFormat(
        name="OME-TIFF",
        destination="ome_tiff:TiffDestination",
        suffixes=(".ome.tif", ".ome.tiff"),
        other_suffixes=(".tif", ".tiff"),
    ),
]


def usual_suffixes() -> str:
    """List one ending for each output format, for a hint or a message.

    Returns
    -------
    str
        Such as ".zarr, .n5, .h5, .ome.tif".
    """
    return ", ".join(row.suffixes[0] for row in OUTPUT_FORMATS)


def image_suffix(path: Path) -> str | None:
    """Find the ending that makes a path a file of one image.

    Parameters
    ----------
    path
        An absolute path, which need not exist.

    Returns
    -------
    str or None
        The longest ending of its name that such a format has, in lower case. None if it has no such
        ending, or is a place in a container.
    """
    container, _ = split_container(path)
    if container != path and not container.is_dir():
        # It is a name in an HDF5 file, or in a container that is yet to be made.
        return None
    matches = [suffix for suffix in _image_formats() if path.name.lower().endswith(suffix)]
    return max(matches, key=len, default=None)


def holds_one_image(path: Path) -> bool:
    """Tell whether a path takes only a single output.

    Parameters
    ----------
    path
        An absolute path, which need not exist.

    Returns
    -------
    bool
        True for a file of one image, and false for a container or a place in one.
    """
    return image_suffix(path) is not None


def destination_for(filename: PathLike, ds_name: str, options: ExportOptions) -> Destination:
    """Make the destination that a file name means. Nothing is written yet.

    Parameters
    ----------
    filename
        An image file, a container, or a place in a container. An existing container keeps its
        format. For anything else, the ending chooses it.
    ds_name
        The output's path in the container, or the image's name.
    options
        As the user chose them.

    Returns
    -------
    Destination
        Of the class that the format's row names.

    Raises
    ------
    DestinationError
        If `filename` is a URL or of no format that we write, or `ds_name` cannot name a dataset.

    Examples
    --------
    >>> type(destination_for("crops.n5", "cell_1", ExportOptions())).__name__
    'N5Destination'
    """
    path = local_path(filename)
    if suffix := image_suffix(path):
        destination_class = _image_formats()[suffix].load()
        return destination_class(path, ds_name, options)

    container, _ = split_container(path)
    if format_to_write(container) is None and not container.exists():
        raise DestinationError(
            "No format that can be written has this suffix",
            path,
            f"End the name in one of {usual_suffixes()}.",
        )
    zarr_format = options.zarr_format or None
    if zarr_format is None and options.shards is not None:  # only Zarr v3 has shards
        zarr_format = 3
    slot = slot_for(path, ds_name, zarr_format)
    for row in OUTPUT_FORMATS:
        if row.container is not None and slot.writer.FORMAT in row.container.writers:
            destination_class = row.load()
            return destination_class(slot, options)
    raise DestinationError(f"Nothing is exported to {slot.writer.FORMAT}", slot.location)


def _image_formats() -> dict[str, OutputFormat]:
    """Map each ending of a file of one image to its row."""
    rows_by_suffix = {}
    for row in OUTPUT_FORMATS:
        if row.container is None:
            for suffix in (*row.suffixes, *row.other_suffixes):
                rows_by_suffix[suffix] = row
    return rows_by_suffix
