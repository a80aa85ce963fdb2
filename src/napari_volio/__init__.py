"""Lazy, placed volumes from Zarr, N5, HDF5, KLB and TIFF. Importing this loads no napari or Qt."""

from napari_volio.arrays.array import Array
from napari_volio.arrays.cache import cache
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.datasets.opening import list_datasets, open_ds, open_multiscale
from napari_volio.datasets.preparing import prepare_ds
from napari_volio.geometry.coordinate import Coordinate
from napari_volio.geometry.roi import Roi
