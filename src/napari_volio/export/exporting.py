"""export_roi: a region of a volume as a pyramid that reopens exactly over its source."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from napari_volio.arrays.array import Array
from napari_volio.arrays.multiscale import Multiscale, as_multiscale
from napari_volio.arrays.views import Reinterpreted
from napari_volio.conventions.label_guess import looks_like_labels
from napari_volio.datasets.destination import Destination
from napari_volio.datasets.locating import PathLike
from napari_volio.datasets.opening import open_multiscale
from napari_volio.datasets.staging import clear_leftovers, require_space, staged
from napari_volio.errors import DatasetExistsError, OptionError
from napari_volio.export.ome_tiff import is_tiff, write_ome_tiff
from napari_volio.export.progress import Progress, Report
from napari_volio.export.pyramid_writing import Storage, coarser_steps, write_pyramid
from napari_volio.export.sizing import stored_bytes
from napari_volio.export.sources import storage_of
from napari_volio.geometry.roi import RoiLike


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
    """Write `roi`, or all of `source` if None, and return the result, opened for reading.

    The ROI grows to the voxel grid and is clipped to the source. The result appears under its
    name only when it is whole. docs/api.md describes each argument.
    """
    volume = as_multiscale(source)
    array = _cut(volume.level(level), roi, labels)
    protected = [path for item in volume for path in storage_of(item)]
    storage, counter = Storage(chunks, shards, compressor), Progress(progress, cancel)
    if is_tiff(filename):
        if client is not None or shards is not None:
            raise OptionError(f"{filename}: a TIFF has no shards, and is not written by a cluster")
        write_ome_tiff(array, filename, ds_name, overwrite, pyramid, storage, counter, protected)
        return open_multiscale(filename)

    destination = Destination.resolve(filename, ds_name, zarr_format or (3 if shards else None))
    if client is not None and destination.is_file:
        raise OptionError(f"{filename}: a cluster writes Zarr and N5, not HDF5")

    def check() -> bool:
        destination.refuse_to_touch(protected)
        destination.refuse_to_enter_pyramid()
        if node := destination.existing():
            destination.require_replaceable(node)
            if not overwrite:
                raise DatasetExistsError(
                    f"{destination.label} exists; choose another name, or overwrite"
                )
        counter.check()
        return True

    clear_leftovers(destination.container / destination.name)
    check()
    require_space(destination.container, lambda free: stored_bytes(array, compressor, free))
    steps = [(1,) * len(array.shape), *(coarser_steps(array) if pyramid else ())]
    with staged(destination, check) as draft:
        name = destination.name.rpartition("/")[2]
        write_pyramid(array, steps, draft, name, storage, counter, client)
    return open_multiscale(destination.container, destination.name)


def _cut(level: Array, roi: RoiLike | None, labels: bool | None) -> Array:
    """The voxels to write, with the traits to record."""
    array = Multiscale([level]).crop(level.roi if roi is None else roi)[0]
    source = array.source
    if labels is None:
        labels = array.traits.is_labels
    if labels is None:
        labels = looks_like_labels("", source.dtype)
    if labels and source.dtype.kind == "f":
        raise OptionError(f"{array.label} holds {source.dtype}, and so cannot be labels")
    provenance: dict[str, Any] = {"offset": array.roi.offset, "shape": array.roi.shape}
    if array.origin:
        provenance |= {"path": array.origin.label, "level": array.origin.level}
    count = array.shape[0] if array.n_channel_dims else 1
    channels = array.traits.channels if len(array.traits.channels) == count else ()
    traits = replace(array.traits, is_labels=labels, channels=channels, provenance=provenance)
    if source.dtype.kind == "b":  # N5 and OME have no such type
        source = Reinterpreted(source, "u1")
    return Array.placed(source, array.placement, array.channel_axes, traits, array.origin)
