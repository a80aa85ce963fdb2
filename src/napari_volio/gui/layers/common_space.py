"""The units and axes that layers must share to line up in a viewer."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from napari_volio.arrays.multiscale import Multiscale
from napari_volio.geometry.axes import PHYSICAL
from napari_volio.geometry.coordinate import Coordinate
from napari_volio.geometry.placement import Placement
from napari_volio.geometry.units import Unit, is_length, is_time, unit_ratio
from napari_volio.gui.layers.transforms import from_napari_units


class AxisGrid(NamedTuple):
    """Where the voxels of a layer or a volume lie along one axis.

    Attributes
    ----------
    axis
        Its name.
    step, start
        The size of a voxel, and the middle of the first.
    unit
        That of both numbers.
    """

    axis: str
    step: float
    start: float
    unit: Unit

    @property
    def counts_frames(self) -> bool:
        """Whether it only numbers its voxels, as the time of a series without a time step does."""
        return self.unit is None and self.step == 1

    def paced_by(self, clock: AxisGrid) -> AxisGrid:
        """Turn frame numbers into times.

        Parameters
        ----------
        clock
            The time axis of a series that states its time step.

        Returns
        -------
        AxisGrid
            Each of its frames is at the time of the same frame of `clock`.
        """
        return clock._replace(start=clock.start + math.floor(self.start) * clock.step)


def layer_grids(layer: Any) -> list[AxisGrid]:
    """Describe each dimension of a layer.

    Parameters
    ----------
    layer
        Any napari layer.

    Returns
    -------
    list of AxisGrid
        From its axis labels, scale, translate and units.
    """
    steps, starts = map(float, layer.scale), map(float, layer.translate)
    return list(map(AxisGrid, layer.axis_labels, steps, starts, from_napari_units(layer.units)))


def _placement_grids(placement: Placement) -> Iterator[AxisGrid]:
    return map(
        AxisGrid, placement.axes, placement.voxel_size, placement.translation, placement.units
    )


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
    steps
        The finest voxel size along each of those axes, in the units above.
    clock
        The time axis of the first series that states its time step, if there is one.
    """

    length_unit: Unit = None
    time_unit: Unit = None
    axes: frozenset[str] = frozenset()
    steps: Mapping[str, float] = field(default_factory=dict)
    clock: AxisGrid | None = None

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
        grids: list[AxisGrid] = []
        if viewer is not None and len(viewer.layers) > 0:
            units += reversed(from_napari_units(viewer.layers.units or ()))
            for layer in viewer.layers:
                grids += reversed(layer_grids(layer))
        for volume in new_volumes:
            grids += reversed(list(_placement_grids(volume[0].placement)))
        units += [grid.unit for grid in grids]
        length_unit = next((unit for unit in units if is_length(unit)), None)
        time_unit = next((unit for unit in units if is_time(unit)), None)

        clock = next((grid for grid in grids if grid.axis == "t" and is_time(grid.unit)), None)
        steps: dict[str, float] = {}
        for grid in grids:
            if grid.axis == "t" and clock is not None and grid.counts_frames:
                continue  # it is about to follow the clock
            if grid.axis in PHYSICAL:
                ratio = unit_ratio(grid.unit, time_unit if grid.axis == "t" else length_unit)
                steps[grid.axis] = min(abs(grid.step) * ratio, steps.get(grid.axis, math.inf))
        return cls(length_unit, time_unit, frozenset(steps), steps, clock)

    def with_time_step(self, volume: Multiscale) -> Multiscale:
        """Give a series that only numbers its frames the time step of the series beside it.

        napari would take its frames for seconds. The time slider would then move by seconds, and
        show all of its frames before the second frame of the other series.

        Parameters
        ----------
        volume
            One of the new volumes.

        Returns
        -------
        Multiscale
            The same object, unless it is such a series and there is a `clock`.
        """
        placement = volume[0].placement
        grids = list(_placement_grids(placement))
        if self.clock is None or grids[0].axis != "t" or not grids[0].counts_frames:
            return volume
        time = grids[0].paced_by(self.clock)
        # A Roi begins at the corner of voxel 0 in some formats, and at its centre in others.
        begin = time.start - (placement.translation[0] - placement.offset[0]) * time.step
        timed = replace(
            placement,
            voxel_size=Coordinate([time.step, *placement.voxel_size[1:]]),
            offset=Coordinate([begin, *placement.offset[1:]]),
            translation=Coordinate([time.start, *placement.translation[1:]]),
            units=(time.unit, *placement.units[1:]),
        )
        return volume.moved_to(timed)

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
        units, sizes = list(padded.units), list(padded.voxel_size)
        for index, axis in enumerate(axes):
            if axis in placement.axes:
                continue
            # A slider moves by the finest step of all layers, so a new axis must not add a finer.
            sizes[index] = self.steps.get(axis, 1)
            if any(placement.units):  # one axis in pixels would make napari ignore all units
                units[index] = self.time_unit if axis == "t" else self.length_unit
        return replace(padded, voxel_size=Coordinate(sizes), units=tuple(units))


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
