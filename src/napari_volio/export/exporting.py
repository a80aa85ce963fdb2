"""export_roi: a region of a volume as a pyramid that reopens exactly over its source."""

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

    The result gets its name only when it is whole, and has been opened again.

    Parameters
    ----------
    source
        The volume.
    roi
        It is grown to the voxel grid, and clipped. None is everything.
    filename
        A Zarr, N5 or HDF5 container, which need not exist, or an OME-TIFF.
    ds_name
        The output's path in the container, or the image's name in a TIFF.
    overwrite
        Replace what has the name, if that is one array or pyramid and not the source.
    level
        The level of `source` to cut from.
    pyramid
        Write coarser levels too.
    labels
        Whether the values are ids. By default as the source was recognised or, for an array in
        memory, as `ds_name` and the type suggest.
    chunks, shards, compressor, zarr_format
        As for `prepare_ds`. Shards are rounded up to whole chunks.
    client
        A dask.distributed Client to run on, for Zarr and N5.
    progress
        Called with the blocks done and their total, from any thread.
    cancel
        Set it to stop the export.

    Returns
    -------
    Multiscale
        The output, opened for reading.

    Raises
    ------
    DatasetExistsError
        If the name is taken, without `overwrite`.
    DestinationError
        If writing there fails or is unsafe. What had the name is as before.
    ConflictError
        If the source has been replaced, or holds half a write-back.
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
    """Do the work of `export_roi`. The command, the widget and Save Layer all come through here."""
    labels = options.labels
    if labels is None:
        labels = volume.info.is_labels
    if labels is None:
        labels = looks_like_labels(str(ds_name), volume[0].dtype)
    array = _cut((as_labels(volume) if labels else volume).level(level), roi, labels)
    destination = destination_for(filename, ds_name, options)
    steps = [(1,) * len(array.shape)]
    if options.pyramid:
        steps += coarser_steps(array, destination.halved_axes)
    publish(array, steps, destination, progress, volume)
    return destination.open()


def _cut(level: Array, roi: RoiLike | None, labels: bool) -> Array:
    """The voxels to write, with the info to record."""
    array = Multiscale([level]).crop(level.roi if roi is None else roi)[0]
    source = array.source
    provenance: dict[str, Any] = {"offset": array.roi.offset, "shape": array.roi.shape}
    if array.origin:
        provenance |= {"path": array.origin.location.short_name, "level": array.origin.level}
    count = array.shape[0] if array.n_channel_dims else 1
    channels = array.info.channels if len(array.info.channels) == count else ()
    info = replace(array.info, is_labels=labels, channels=channels, provenance=provenance)
    if source.dtype.kind == "b":  # N5 and OME have no such type
        source = Reinterpreted(source, "u1")
    return Array.placed(source, array.placement, array.channel_axes, info, array.origin)
