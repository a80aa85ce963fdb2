"""Correcting what a file states, or leaves unsaid, about its geometry."""

from __future__ import annotations

from dataclasses import dataclass, replace

from napari_volio.arrays.array import Array
from napari_volio.arrays.boxes import whole_box
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.sources.views import rearranged, window
from napari_volio.errors import MetadataError, OptionError, PathNotFoundError, parsing
from napari_volio.geometry.axes import PHYSICAL, is_channel, parse_axis, standard_order, stored_axes
from napari_volio.geometry.coordinate import Coordinate
from napari_volio.geometry.placement import Placement
from napari_volio.geometry.units import require_length
from napari_volio.storage.documents import read_json
from napari_volio.storage.locations import PathLike, absolute


@dataclass(frozen=True)
class Overrides:
    """`axes` renames the array's axes, a letter each. The lists follow the new t, z, y, x."""

    voxel_size: tuple[float, ...] | None = None
    offset: tuple[float, ...] | None = None
    unit: str | None = None
    axes: str | None = None

    def apply(self, volume: Multiscale) -> Multiscale:
        if self.axes:
            names = [parse_axis(letter) for letter in self.axes if letter not in ", "]
            valid = set(names) <= {*PHYSICAL, "c^"} and len(set(names)) == len(names)
            if not valid or len(names) != len(volume[0].shape) or not {"y", "x"} <= set(names):
                raise OptionError(
                    f"{volume[0].label} has the shape {volume[0].shape}, which {self.axes!r} does "
                    "not name; use one of t, c, z, y, x for each axis"
                )
            volume = Multiscale(_renamed(level, names) for level in volume)
        if not (self.voxel_size or self.offset or self.unit):
            return volume
        old = volume[0].placement
        size = Coordinate(self.voxel_size or old.voxel_size)
        offset = Coordinate(self.offset or old.offset)
        if not len(size) == len(offset) == len(old.axes):
            raise OptionError(f"{volume[0].label} needs one value each for {', '.join(old.axes)}")
        units = old.units
        if self.unit:
            length = require_length(self.unit)
            units = tuple(u if a == "t" else length for a, u in zip(old.axes, units, strict=True))
        centre = offset + (old.translation - old.offset) / old.voxel_size * size
        return volume.moved_to(
            Placement(old.axes, size, offset, centre, units, old.affine, "override")
        )


def _renamed(array: Array, names: list[str]) -> Array:
    order = standard_order(names)
    before = stored_axes(array.channel_axes, array.placement.axes)
    kept = [at for at in order if not is_channel(names[at])]
    placement = array.placement.with_axes([before[at] for at in kept])
    placement = replace(placement, axes=tuple(names[at] for at in kept), convention="override")
    channels = [names[at][:-1] for at in order if is_channel(names[at])]
    info = array.info
    if [before[at] for at in order[: len(channels)]] != list(before[: array.n_channel_dims]):
        info = replace(info, rgb=False, channels=())
    return Array.placed(rearranged(array.source, order), placement, channels, info, array.origin)


def with_sidecar(volume: Multiscale, attr_filename: PathLike) -> Multiscale:
    array = volume[0]
    places = [absolute(attr_filename)]
    if array.origin and array.origin.disk_paths:  # daisy looks beside the data
        places.insert(0, array.origin.disk_paths[0].parent / attr_filename)
    path = next((place for place in places if place.is_file()), None)
    if path is None:
        raise PathNotFoundError(f"{places[-1]} does not exist")
    stated = read_json(path)
    with parsing(str(path), "the attributes"):
        lists = {k: Coordinate(stated[k]) for k in ("resolution", "offset", "shape") if k in stated}
        placement, source, channels = array.placement, array.source, array.n_channel_dims
        if "t" not in placement.axes and any(
            len(v) == len(placement.axes) + 1 for v in lists.values()
        ):
            source = rearranged(source, [*range(channels), None, *range(channels, source.ndim)])
            placement = placement.with_axes(("t", *placement.axes))
        for key, values in lists.items():
            if len(values) != len(placement.axes) or (key != "offset" and min(values) <= 0):
                raise MetadataError(
                    f"{path}: the {key} {values} does not fit the axes {placement.axes}"
                )
        if "shape" in lists:
            if max(lists["shape"] - source.shape[channels:]) > 0:
                raise MetadataError(f"{path}: {array.label} is smaller than {lists['shape']}")
            source = window(source, whole_box((*source.shape[:channels], *lists["shape"])))
        if {"resolution", "offset"} & lists.keys():
            size = lists.get("resolution", placement.voxel_size)
            cornered = Placement.at_corner(lists.get("offset", placement.offset), size)
            units = cornered.units if "resolution" in lists else placement.units
            placement = replace(
                cornered, axes=placement.axes, units=units, convention="daisy", unit_is_implied=True
            )
    return Multiscale([array.replace(source, placement)])
