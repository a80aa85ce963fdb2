"""build_pyramid: coarser levels for a volume that lacks them, stored apart from it."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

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
    """Store the levels that a volume lacks, for later drops to find. The volume is not changed.

    Parameters
    ----------
    source
        Opened from a file or a server.
    where
        "beside" the source, or in the "cache" folder. For a server it is always the latter.
    progress, cancel
        As for `export_roi`.

    Returns
    -------
    Path or None
        The folder of the new levels; None if no level is missing.

    Raises
    ------
    ConflictError
        If the volume changes meanwhile.
    """
    given = as_multiscale(source)
    origin = given[0].origin
    if origin is None or where not in ("beside", "cache"):
        raise OptionError(
            "build_pyramid takes a volume opened from a file, and 'beside' or 'cache'"
        )
    volume = stored_volume(origin, with_crop=True)
    made_from = {"path": origin.location.short_name, "voxel_size": volume[-1].voxel_size}
    labels = holds_ids(volume[-1], bool(given.info.is_labels))
    coarsest = volume.with_info(provenance=made_from, is_labels=labels)[-1]
    steps = coarser_steps(coarsest)
    if not steps:
        return None
    places = places_for(origin)
    destination = _BuiltPyramid(places.get(where, places["cache"]), origin.location.stem)
    publish(coarsest, steps, destination, Progress(progress, cancel), volume)
    return destination.target


class _BuiltPyramid(ZarrDestination):
    """An OME-Zarr with a record of the state that its source was in."""

    def __init__(self, slot: Slot, title: str):
        super().__init__(slot, ExportOptions())
        self.title = title

    def check_name(self) -> None:
        """The name is a hash of ours, so whatever has it is an older pyramid."""

    def write(
        self, array: Array, steps: Sequence[Shape], workspace: Path, progress: Progress
    ) -> None:
        state = SourceState.of(array)
        super().write(array, steps, workspace, progress)
        if SourceState.of(array) != state:
            raise ConflictError(f"{array.label} changed while its pyramid was being built")
        draft = self.slot.draft(workspace).target
        state.with_pyramid(draft).store(draft)
