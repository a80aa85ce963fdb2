"""The units and axes that layers must share to line up in a viewer."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from napari_volio.arrays.multiscale import Multiscale
from napari_volio.geometry.axes import PHYSICAL
from napari_volio.geometry.placement import Placement
from napari_volio.geometry.units import Unit, is_length, is_time, parse_unit


def units_of(napari_units: Iterable[Any]) -> tuple[Unit, ...]:
    return tuple(parse_unit(str(unit)) for unit in napari_units)


def napari_units(units: Iterable[Unit]) -> tuple[str, ...]:
    return tuple(unit or "pixel" for unit in units)


@dataclass(frozen=True)
class Frame:
    length: Unit = None
    time: Unit = None
    axes: frozenset[str] = frozenset()

    @classmethod
    def of(cls, viewer: Any, volumes: Sequence[Multiscale] = ()) -> Frame:
        """The viewer's own units where it has some, else the first volume's."""
        layers = list(viewer.layers) if viewer is not None else []
        units = [*units_of(viewer.layers.units or ())[::-1]] if layers else []
        units += [unit for layer in layers for unit in units_of(layer.units)[::-1]]
        units += [unit for volume in volumes for unit in volume[0].units[::-1]]
        axes = [label for layer in layers for label in layer.axis_labels]
        axes += [axis for volume in volumes for axis in volume[0].placement.axes]
        return cls(
            next(filter(is_length, units), None),
            next(filter(is_time, units), None),
            frozenset(axes) & frozenset(PHYSICAL),
        )

    def fit(self, placement: Placement, has_sliders: bool) -> Placement:
        """napari matches axes from the last, so a t, y, x movie beside a stack needs a z."""
        own = placement.axes
        if not set(own) <= set(PHYSICAL):
            return placement.in_unit(self.length, self.time)
        inner = PHYSICAL if has_sliders else PHYSICAL[PHYSICAL.index(own[0]) :]
        padded = placement.with_axes([axis for axis in inner if axis in self.axes or axis in own])
        units = [
            unit
            if axis in own or not any(placement.units)
            else self.time
            if axis == "t"
            else self.length
            for axis, unit in zip(padded.axes, padded.units, strict=True)
        ]
        return replace(padded, units=tuple(units)).in_unit(self.length, self.time)


def with_shared_unit(volumes: Sequence[Multiscale]) -> list[Multiscale]:
    """daisy's attributes name no unit. Beside volumes that all name one, they are in that one."""
    stated = {volume[0].units[-1] for volume in volumes} - {None}
    if len(stated) != 1:
        return list(volumes)
    (unit,) = stated

    def adopt(volume: Multiscale) -> Multiscale:
        old = volume[0].placement
        if any(old.units) or not old.unit_is_implied:
            return volume
        return volume.moved_to(
            replace(old, units=tuple(None if a == "t" else unit for a in old.axes))
        )

    return list(map(adopt, volumes))
