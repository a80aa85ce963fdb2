"""What `prepare_ds` does with a name: keep the dataset that has it, replace that, or make one."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from napari_volio.arrays.array import Array
from napari_volio.arrays.boxes import Shape, clip_shape, whole_box
from napari_volio.arrays.sources.external import disk_paths_under
from napari_volio.arrays.sources.stored import Stored
from napari_volio.datasets.creating import NewDataset
from napari_volio.datasets.opening import open_ds
from napari_volio.datasets.slots.base import Slot
from napari_volio.errors import (
    DestinationError,
    IncompatibleDatasetError,
    VolioError,
    warn,
    without_warnings,
)
from napari_volio.geometry.placement import Placement
from napari_volio.geometry.roi import Roi
from napari_volio.storage.staging import workspace


@dataclass(frozen=True, kw_only=True)
class DatasetRequest:
    """What a caller of `prepare_ds` asks for.

    Attributes
    ----------
    dataset
        What to make, unless a compatible dataset exists.
    attributes
        More attributes for it.
    insists_on_chunks
        Whether an existing dataset must have the same chunks or shards.
    insists_on_frame
        Whether it must have the same translation and units.
    may_replace
        Whether an incompatible array may be replaced.
    protected
        An Array whose own data must never be what is replaced.
    """

    dataset: NewDataset
    attributes: Mapping[str, Any]
    insists_on_chunks: bool
    insists_on_frame: bool
    may_replace: bool
    protected: Array | None


class _AlreadyMadeError(Exception):
    """The very dataset that was asked for exists, perhaps since another worker has just made it."""


def make_unless_present(slot: Slot, request: DatasetRequest) -> None:
    """See to it that a slot holds the dataset that is asked for. Many workers may ask at once.

    Parameters
    ----------
    slot
        Where the dataset is to be.
    request
        What it is to be like.

    Raises
    ------
    IncompatibleDatasetError
        If a group has the name, or another array that may not be replaced.
    DestinationError
        If writing fails or is unsafe. The container is then as before.
    """
    check = partial(_require_need_to_make, slot, request)
    slot.prepare()
    with suppress(_AlreadyMadeError):
        check()
        slot.require_writable()
        _warn_if_level_of_pyramid(slot)
        with workspace(slot.target) as folder:
            _make_draft(slot.draft(folder), request)
            # The commit checks again under its lock, since another worker may have come first.
            slot.commit(folder, check)


def frame_differences(found: Array, wanted: Placement) -> list[str]:
    """Compare the translation and units of an existing dataset with those that are asked for.

    Parameters
    ----------
    found
        The existing dataset. If it has no units at all, it agrees with any.
    wanted
        The placement that is asked for.

    Returns
    -------
    list of str
        A phrase such as "translation is (2, 2), not (0, 0)" for each difference. There are none
        if the offsets differ, since that is a difference of the Roi.
    """
    if not found.offset.is_close(wanted.offset):
        return []
    differences = []
    if not found.translation.is_close(wanted.translation):
        differences.append(_phrase("translation", found.translation, wanted.translation))
    if any(found.units) and found.units != wanted.units:
        differences.append(_phrase("unit", found.units, wanted.units))
    return differences


def _require_need_to_make(slot: Slot, request: DatasetRequest) -> None:
    """Return only if the name is free, or what has it differs and can safely be replaced."""
    node = slot.existing()
    if node is None:
        return
    if not node.is_array:
        raise IncompatibleDatasetError("A group has the name, and is never replaced", slot.location)
    differences = _differences(open_ds(slot.container, slot.name), request)
    if not differences:
        raise _AlreadyMadeError
    if not request.may_replace:
        raise IncompatibleDatasetError(
            f"The dataset exists, but its {'; its '.join(differences)}",
            slot.location,
            "Pass delete=True to replace it.",
        )
    if request.protected is not None:
        slot.refuse_to_touch(disk_paths_under(request.protected.source))
    slot.require_replaceable(node)


def _differences(found: Array, request: DatasetRequest) -> list[str]:
    wanted = request.dataset
    placement = wanted.placement
    physical_shape = wanted.shape[-len(placement.axes) :]
    wanted_roi = Roi(placement.offset, placement.voxel_size * physical_shape)

    differences = []
    if found.shape != wanted.shape:
        differences.append(_phrase("shape", found.shape, wanted.shape))
    if found.dtype != wanted.dtype:
        differences.append(_phrase("dtype", found.dtype, wanted.dtype))
    if found.roi != wanted_roi:
        differences.append(_phrase("ROI", found.roi, wanted_roi))
    if not found.voxel_size.is_close(placement.voxel_size):
        differences.append(_phrase("voxel size", found.voxel_size, placement.voxel_size))
    if request.insists_on_chunks and found.shape == wanted.shape:
        found_unit = _write_unit_of(found)
        wanted_unit = clip_shape(wanted.write_unit, wanted.shape)
        if found_unit is not None and found_unit != wanted_unit:
            differences.append(_phrase("chunk shape", found_unit, wanted_unit))
    if request.insists_on_frame:
        differences += frame_differences(found, placement)
    return differences


def _write_unit_of(array: Array) -> Shape | None:
    """Find the shape of an array's shards or chunks. None if it is not stored as it is seen."""
    leaf, _ = next(array.source.leaves(whole_box(array.shape)))
    if isinstance(leaf, Stored) and leaf.shape == array.shape:
        return clip_shape(leaf.write_unit, array.shape)
    return None


def _phrase(what: str, found: object, wanted: object) -> str:
    return f"{what} is {found}, not {wanted}"


def _warn_if_level_of_pyramid(slot: Slot) -> None:
    replaced = slot.existing()
    if replaced is not None and len(slot.levels_around(replaced)) > 1:
        warn(
            "One level of a pyramid is replaced alone",
            slot.location,
            "The other levels keep their old data.",
        )


def _make_draft(draft: Slot, request: DatasetRequest) -> None:
    """Make the dataset out of sight, and make sure that it opens before it replaces anything."""
    request.dataset.create(draft.writer, draft.container, draft.name, request.attributes)
    try:
        with without_warnings():
            draft.open()
    except VolioError as error:
        raise DestinationError(
            f"The dataset was not made, since it would not open again ({error.cause})",
            request.dataset.location,
        ) from error
