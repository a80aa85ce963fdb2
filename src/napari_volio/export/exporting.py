"""Exporting a region of a volume as a pyramid that reopens exactly over its source."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from napari_volio.arrays.array import Array
from napari_volio.arrays.levels import as_labels
from napari_volio.arrays.multiscale import Multiscale, as_multiscale
from napari_volio.arrays.sources.views import Reinterpreted
from napari_volio.conventions.label_guess import looks_like_labels
from napari_volio.export.destinations.base import ExportOptions, coarser_steps
from napari_volio.export.destinations.registry import destination_for
from napari_volio.export.publishing import publish
from napari_volio.export.running import Progress, Report
from napari_volio.geometry.roi import RoiLike
from napari_volio.storage.locations import PathLike


def export_roi(
    source: Array | Multiscale,
    roi: RoiLike | None,
    filename: PathLike,
    ds_name: str,
    *,
    overwrite: bool = False,
    level: int = 0,
    pyramid: bool = True,
    labels: bool | None = None,
    chunks: int | Sequence[int] | None = None,
    shards: int | Sequence[int] | None = None,
    compressor: Any = "default",
    zarr_format: int | None = None,
    client: Any = None,
    progress: Report | None = None,
    cancel: threading.Event | None = None,
) -> Multiscale:
    """Write a region of a volume as a pyramid that reopens exactly over it.

    The output gets its name only when it is whole and has been opened again. So after any error,
    the name has what it had before. The source is never replaced. Memory use does not grow with
    the size of the region, and several exports into one container may run at once.

    Parameters
    ----------
    source
        The volume. Booleans are written as `uint8`.
    roi
        The region, in world units. It is grown to the voxel grid, and clipped to the volume.
        None means the whole volume.
    filename
        A local container, which need not exist, or an image file. Its ending chooses the format:
        `.zarr` for OME-Zarr, `.n5` for N5, `.h5`, `.hdf` or `.hdf5` for HDF5, and `.ome.tif` for
        OME-TIFF.
    ds_name
        The output's path in the container, or the image's name in a TIFF.
    overwrite
        Whether to replace what has the name. Only an array, a group that holds one pyramid and
        nothing else, or a TIFF of one image is ever replaced.
    level
        The level of `source` to cut from. Level 0 is the finest.
    pyramid
        Whether to write coarser levels too, down to 512 voxels a side.
    labels
        Whether the values are ids. Coarser levels take the commonest id of labels, and the mean of
        anything else. By default it is as the source was recognised or, for an array in memory, as
        `ds_name` and the type suggest.
    chunks
        The chunk shape in voxels, for the trailing axes, or one size for the last three. By default
        a chunk holds about a million voxels. In a TIFF, the last two sizes are those of a tile,
        and must be multiples of 16.
    shards
        The shard shape, given like `chunks`. It is rounded up to whole chunks. Only Zarr v3 has
        shards, so they make a new container Zarr v3.
    compressor
        "blosc-zstd", "blosc-lz4", "zstd", "gzip", "none" or None, or a numcodecs dict. "default"
        is "blosc-zstd" for Zarr and "gzip" for the others. A TIFF takes no blosc.
    zarr_format
        2 (the default) or 3, for a new Zarr container. An existing one keeps its version.
    client
        A dask.distributed Client to run on, for Zarr and N5. Its workers need napari-volio, and
        the same paths to the source and the destination.
    progress
        A function that is called with the number of blocks done and their total, from any thread.
    cancel
        Set this event to stop the export.

    Returns
    -------
    Multiscale
        The output, opened for reading.

    Raises
    ------
    RoiError
        If the region is outside the volume.
    OptionError
        If an argument cannot be used, or the format cannot hold the volume's type or axes.
    DatasetExistsError
        If the name is taken, and `overwrite` is false.
    DestinationError
        If writing there fails or would put other data at risk, or there is too little free space.
    CorruptDataError
        If a chunk of the source cannot be read.
    ConflictError
        If the source is replaced or written back to meanwhile, or a write-back to it was
        interrupted.
    CancelledError
        If `cancel` was set.

    Examples
    --------
    >>> import numpy as np
    >>> from napari_volio import Array, Roi, export_roi
    >>> voxels = np.ones((10, 100, 2000), "uint8")
    >>> raw = Array(voxels, Roi((0, 0, 0), (400, 400, 8000)), (40, 4, 4))
    >>> crop = export_roi(raw, Roi((80, 0, 400), (160, 400, 4000)), "crops.zarr", "cell_1")
    >>> [level.shape for level in crop]
    [(4, 100, 1000), (4, 50, 500)]
    >>> crop.roi.offset == (80, 0, 400)
    True
    """
    options = ExportOptions(
        overwrite=overwrite,
        pyramid=pyramid,
        labels=labels,
        chunks=chunks,
        shards=shards,
        compressor=compressor,
        zarr_format=zarr_format,
        client=client,
    )
    return export_volume(
        as_multiscale(source), filename, ds_name, options, Progress(progress, cancel), roi, level
    )


def export_volume(
    volume: Multiscale,
    filename: PathLike,
    ds_name: str,
    options: ExportOptions,
    progress: Progress,
    roi: RoiLike | None = None,
    level: int = 0,
) -> Multiscale:
    """Do the work of `export_roi`. The command, the widget and Save Layer all come through here.

    Parameters
    ----------
    volume
        The source. None of its levels may be replaced.
    filename, ds_name
        As for `export_roi`.
    options
        How to store the output.
    progress
        To report to, and to ask whether to stop.
    roi, level
        As for `export_roi`.

    Returns
    -------
    Multiscale
        The output, opened for reading.
    """
    labels = None if options.labels is None else bool(options.labels)  # it may be numpy's
    if labels is None:
        labels = volume.info.is_labels
    if labels is None:
        labels = looks_like_labels(str(ds_name), volume[0].dtype)
    levels = as_labels(volume) if labels else volume
    array = _array_to_write(levels.level(level), roi, labels)

    destination = destination_for(filename, ds_name, options)
    steps = [(1,) * len(array.shape)]  # the first level is a plain copy
    if options.pyramid:
        steps += coarser_steps(array, destination.halved_axes)
    publish(array, steps, destination, progress, protected=volume)
    return destination.open()


def _array_to_write(level: Array, roi: RoiLike | None, labels: bool) -> Array:
    """Cut the region out of a level, and give it the info that the output is to record."""
    if roi is None:
        roi = level.roi
    array = Multiscale([level]).crop(roi)[0]

    provenance: dict[str, Any] = {"offset": array.roi.offset, "shape": array.roi.shape}
    if array.origin:
        provenance["path"] = array.origin.location.short_name
        provenance["level"] = array.origin.level
    channels = array.info.channels
    channel_count = array.shape[0] if array.n_channel_dims else 1
    if len(channels) != channel_count:  # they describe other channels than the array has
        channels = ()
    info = replace(array.info, is_labels=labels, channels=channels, provenance=provenance)

    source = array.source
    if source.dtype.kind == "b":  # N5 and OME have no type for booleans
        source = Reinterpreted(source, "u1")
    return Array.placed(source, array.placement, array.channel_axes, info, array.origin)
