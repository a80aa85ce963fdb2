"""The units and axes that layers must share to line up in a viewer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from napari_volio.arrays.multiscale import Multiscale
from napari_volio.geometry.axes import PHYSICAL
from napari_volio.geometry.placement import Placement
from napari_volio.geometry.units import Unit, is_length, is_time
from napari_volio.gui.layers.transforms import from_napari_units


@dataclass(frozen=True)
class CommonSpace:
    """What a new layer must agree on with the other layers of its viewer.

    napari copes only partly with layers in different units, and matches their axes by position
    and not by name. So each new layer is converted to the same units, and given the same axes.

    Attributes
    ----------
    length_unit, time_unit
        The units to convert to. None leaves a layer's own as they are.
    axes
        Those of t, z, y and x that any of the layers has.
    """

    length_unit: Unit = None
    time_unit: Unit = None
    axes: frozenset[str] = frozenset()

    @classmethod
    def of(cls, viewer: Any, new_volumes: Sequence[Multiscale] = ()) -> CommonSpace:
        """Find the space of a viewer's layers and of the volumes that are about to join them.

        Parameters
        ----------
        viewer
            A napari viewer, or None.
        new_volumes
            The first of these that has a unit sets it, unless the viewer has one already.

        Returns
        -------
        CommonSpace
            With the axes of all of them.
        """
        # The units are collected in order of preference, which within a layer is from x backwards.
        units: list[Unit] = []
        axes: set[str] = set()
        if viewer is not None and len(viewer.layers) > 0:
            units += reversed(from_napari_units(viewer.layers.units or ()))
            for layer in viewer.layers:
                units += reversed(from_napari_units(layer.units))
                axes.update(layer.axis_labels)
        for volume in new_volumes:
            units += reversed(volume[0].units)
            axes.update(volume[0].placement.axes)
        return cls(
            length_unit=next((unit for unit in units if is_length(unit)), None),
            time_unit=next((unit for unit in units if is_time(unit)), None),
            axes=frozenset(axes.intersection(PHYSICAL)),
        )

    def conform(self, placement: Placement, has_channel_sliders: bool) -> Placement:
        """Express a volume's placement in these units, with the axes that it needs to line up.

        Parameters
        ----------
        placement
            The volume's own.
        has_channel_sliders
            Whether the layer has dimensions for channels in front of those of `placement`.

        Returns
        -------
        Placement
            The same position. An axis that was added is one voxel long.

        Examples
        --------
        napari matches axes from the last. So beside a stack, a movie needs a z axis, or its time
        would be taken for depth:

        >>> movie = replace(Placement.at_corner((0, 0, 0), (1, 1, 1)), axes=("t", "y", "x"))
        >>> CommonSpace(axes=frozenset("zyx")).conform(movie, has_channel_sliders=False).axes
        ('t', 'z', 'y', 'x')
        """
        if set(placement.axes) <= set(PHYSICAL):  # axes with other names cannot be matched
            placement = self._with_missing_axes(placement, has_channel_sliders)
        return placement.in_unit(self.length_unit, self.time_unit)

    def _with_missing_axes(self, placement: Placement, has_channel_sliders: bool) -> Placement:
        # Axes in front of a layer's first dimension need no filling in.
        first = 0 if has_channel_sliders else PHYSICAL.index(placement.axes[0])
        axes = [axis for axis in PHYSICAL[first:] if axis in self.axes or axis in placement.axes]
        padded = placement.with_axes(axes)
        if not any(placement.units):
            return padded
        # A single axis in pixels would make napari ignore the units of all layers.
        units = list(padded.units)
        for index, axis in enumerate(axes):
            if axis not in placement.axes:
                units[index] = self.time_unit if axis == "t" else self.length_unit
        return replace(padded, units=tuple(units))


def with_implied_units(volumes: Sequence[Multiscale]) -> list[Multiscale]:
    """Give volumes whose unit is only implied the unit of the volumes beside them.

    daisy's attributes name no unit. Beside volumes that all name the same one, they are in that.

    Parameters
    ----------
    volumes
        Volumes that are opened together.

    Returns
    -------
    list of Multiscale
        The volumes in the same order. All are unchanged if they name no unit, or several.
    """
    stated_units = {volume[0].units[-1] for volume in volumes} - {None}
    if len(stated_units) != 1:
        return list(volumes)
    (unit,) = stated_units
    return [_with_unit_if_implied(volume, unit) for volume in volumes]


def _with_unit_if_implied(volume: Multiscale, unit: Unit) -> Multiscale:
    placement = volume[0].placement
    if any(placement.units) or not placement.unit_is_implied:
        return volume
    units = tuple(None if axis == "t" else unit for axis in placement.axes)
    return volume.moved_to(replace(placement, units=units))
