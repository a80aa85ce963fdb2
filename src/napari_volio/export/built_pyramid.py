"""Building the coarser levels that a volume lacks, and storing them apart from it."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, get_args

from napari_volio.arrays.array import Array
from napari_volio.arrays.boxes import Shape
from napari_volio.arrays.levels import holds_ids
from napari_volio.arrays.multiscale import Multiscale, as_multiscale
from napari_volio.datasets.built_levels import places_for
from napari_volio.datasets.opening import stored_volume
from napari_volio.datasets.slots.base import Slot
from napari_volio.datasets.source_state import SourceState
from napari_volio.errors import ConflictError, OptionError
from napari_volio.export.destinations.base import ExportOptions, coarser_steps
from napari_volio.export.destinations.ome_zarr import ZarrDestination
from napari_volio.export.publishing import publish
from napari_volio.export.running import Progress, Report

Where = Literal["beside", "cache"]


def build_pyramid(
    source: Array | Multiscale,
    where: Where = "beside",
    *,
    progress: Report | None = None,
    cancel: threading.Event | None = None,
) -> Path | None:
    """Store the coarser levels that a volume lacks, down to 512 voxels a side.

    The volume itself is not changed. When it is next opened in napari, the new levels are found
    and shown. Writes, write-backs and undos through napari-volio keep them up to date. Once another
    program has changed the source, they are not used until you build them again.

    Parameters
    ----------
    source
        A volume that was opened from a file or a server. Levels are built for all of it, even if
        this is only a part.
    where
        "beside" stores the levels next to the source, in `NAME.volio-pyramid.zarr`. "cache" stores
        them in the cache folder, where those of a volume on a server always go.
    progress
        A function that is called with the number of blocks done and their total, from any thread.
    cancel
        Set this event to stop the work.

    Returns
    -------
    Path or None
        The folder of the new levels, or None if no level is missing.

    Raises
    ------
    OptionError
        If the volume exists only in memory, or `where` has another value.
    ConflictError
        If the volume changes meanwhile, or a write-back to it was interrupted.
    DestinationError
        If writing fails, or there is too little free space.
    CancelledError
        If `cancel` was set. Levels that were built before stay as they are.

    Examples
    --------
    >>> from napari_volio import Roi, build_pyramid, open_ds, prepare_ds
    >>> roi = Roi((0, 0), (64, 2048))
    >>> prepare_ds("scan.zarr", "raw", roi, (1, 1), "uint8")[roi] = 7
    >>> folder = build_pyramid(open_ds("scan.zarr", "raw"))
    >>> folder.parent.name
    'scan.zarr.volio-pyramid.zarr'
    """
    given = as_multiscale(source)
    origin = given[0].origin
    if origin is None:
        raise OptionError("A pyramid can be built only for a volume that was opened from a file")
    if where not in get_args(Where):
        raise OptionError(
            f"A pyramid cannot be stored {where!r}", advice="Use 'beside' or 'cache'."
        )

    volume = stored_volume(origin, with_crop=True)
    provenance = {"path": origin.location.short_name, "voxel_size": volume[-1].voxel_size}
    labels = holds_ids(volume[-1], bool(given.info.is_labels))
    coarsest = volume.with_info(provenance=provenance, is_labels=labels)[-1]
    steps = coarser_steps(coarsest)
    if not steps:
        return None

    places = places_for(origin)
    slot = places.get(where, places["cache"])  # nothing can be stored beside a URL
    destination = _BuiltPyramid(slot, origin.location.stem)
    publish(coarsest, steps, destination, Progress(progress, cancel), protected=volume)
    return destination.target


class _BuiltPyramid(ZarrDestination):
    """An OME-Zarr with a record of the state that its source was in."""

    def __init__(self, slot: Slot, title: str):
        super().__init__(slot, ExportOptions())
        self.title = title

    def check_name(self) -> None:
        """Allow any replacement. The name is a hash of ours, so only an older pyramid has it."""

    def write(
        self, array: Array, steps: Sequence[Shape], workspace: Path, progress: Progress
    ) -> None:
        state = SourceState.of(array)
        super().write(array, steps, workspace, progress)
        if SourceState.of(array) != state:
            raise ConflictError("The volume changed while its pyramid was being built", array.label)
        draft = self.slot.draft(workspace).target
        state.with_pyramid(draft).store(draft)
