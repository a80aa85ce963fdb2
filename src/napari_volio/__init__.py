"""Lazy, placed volumes from Zarr, N5, HDF5, KLB and TIFF. Importing this loads no napari or Qt."""

from napari_volio.arrays.array import Array
from napari_volio.arrays.cache import cache
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.datasets.opening import list_datasets, open_ds, open_multiscale
from napari_volio.datasets.overrides import Overrides
from napari_volio.datasets.preparing import prepare_ds
from napari_volio.datasets.references import write_references
from napari_volio.editing.write_back import Checkout, check_out, undo_write_back, write_back
from napari_volio.errors import (
    BusyError,
    CancelledError,
    ConflictError,
    CorruptDataError,
    DatasetExistsError,
    DatasetNotFoundError,
    DestinationError,
    FormatError,
    IncompatibleDatasetError,
    LimitError,
    MetadataError,
    NotAVolumeError,
    OptionError,
    PathNotFoundError,
    ReadOnlyError,
    RemoteError,
    RoiError,
    VolioError,
    VolioWarning,
)
from napari_volio.export.built_pyramid import build_pyramid
from napari_volio.export.exporting import export_roi
from napari_volio.formats.pickled_tables import read_pose, read_signatures
from napari_volio.formats.tar import TarArchive
from napari_volio.geometry.coordinate import Coordinate
from napari_volio.geometry.roi import Roi

__all__ = [
    "Array",
    "BusyError",
    "CancelledError",
    "Checkout",
    "ConflictError",
    "Coordinate",
    "CorruptDataError",
    "DatasetExistsError",
    "DatasetNotFoundError",
    "DestinationError",
    "FormatError",
    "IncompatibleDatasetError",
    "LimitError",
    "MetadataError",
    "Multiscale",
    "NotAVolumeError",
    "OptionError",
    "Overrides",
    "PathNotFoundError",
    "ReadOnlyError",
    "RemoteError",
    "Roi",
    "RoiError",
    "TarArchive",
    "VolioError",
    "VolioWarning",
    "build_pyramid",
    "cache",
    "check_out",
    "export_roi",
    "list_datasets",
    "open_ds",
    "open_multiscale",
    "prepare_ds",
    "read_pose",
    "read_signatures",
    "undo_write_back",
    "write_back",
    "write_references",
]
