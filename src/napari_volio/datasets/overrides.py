"""Correcting what a file states, or leaves unsaid, about its geometry."""

from __future__ import annotations

from dataclasses import dataclass, replace

from napari_volio.arrays.array import Array
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.views import rearranged
from napari_volio.errors import OptionError
from napari_volio.geometry.axes import PHYSICAL, is_channel, parse_axis, standard_order, stored_axes
from napari_volio.geometry.coordinate import Coordinate
from napari_volio.geometry.placement import Placement
from napari_volio.geometry.units import require_length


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
    traits = array.traits
    if [before[at] for at in order[: len(channels)]] != list(before[: array.n_channel_dims]):
        traits = replace(traits, rgb=False, channels=())
    return Array.placed(rearranged(array.source, order), placement, channels, traits, array.origin)
