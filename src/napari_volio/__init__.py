"""Open Zarr, N5, HDF5, KLB and TIFF volumes lazily, at the right position in the world.

Everything public is imported from here, which loads neither napari nor Qt. The modules below this
one are not public.

- `open_ds` opens a volume as an `Array`, `open_multiscale` opens all its levels, and
  `list_datasets` says which volumes a file holds. Opening reads no voxels.
- An Array is indexed with a `Roi`, which is a box in world units, or with a `Coordinate`.
- `prepare_ds` makes a dataset to write to, and `export_roi` saves a region with its position.
- `check_out` and `write_back` edit a region of a large volume, and `undo_write_back` reverts that.
- `build_pyramid` stores the coarser levels that make a large volume quick to browse.
- All errors derive from `VolioError`, and name the cause and the file.

Examples
--------
Make a volume with voxels of 40 × 4 × 4 nm, and fill it:

>>> import napari_volio as volio
>>> whole = volio.Roi((0, 0, 0), (400, 256, 256))
>>> raw = volio.prepare_ds("fly.zarr", "raw", whole, (40, 4, 4), "uint8", units="nm")
>>> raw[whole] = 7

Open it, and read a region that is given in nanometres:

>>> raw = volio.open_ds("fly.zarr", "raw")
>>> soma = volio.Roi((80, 64, 64), (120, 32, 32))
>>> raw[soma].to_ndarray().shape
(3, 8, 8)

An export of that region keeps its position:

>>> volio.export_roi(raw, soma, "crops.zarr", "soma").roi
Roi((80, 64, 64), (120, 32, 32))
"""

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
