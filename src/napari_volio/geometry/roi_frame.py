"""What a Roi remembers of the Array that it came from."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from napari_volio.geometry.coordinate import Coordinate
from napari_volio.geometry.placement import Placement


class RoiFrame(NamedTuple):
    """The units of a Roi's numbers, and how far they are from the viewer's.

    Attributes
    ----------
    placement
        That of the Array.
    stretch
        What the Roi has been multiplied by since, as by `roi / voxel_size`.
    """

    placement: Placement
    stretch: Coordinate

    def stretched(self, stretch: Coordinate) -> RoiFrame | None:
        """With another `stretch`. A Roi that was mirrored or collapsed has no frame."""
        is_usable = all(factor is not None and factor > 0 for factor in stretch)
        return self._replace(stretch=stretch) if is_usable else None

    def placement_at(self, offset: Iterable[float], voxel_size: Iterable[float]) -> Placement:
        """A grid in this frame. An axis that was stretched no longer has its unit."""
        placement = replace(self.placement, convention="none")
        unstretched = [Coordinate(factor).is_close([1]) for factor in self.stretch]
        if not all(unstretched):
            pairs = zip(placement.units, unstretched, strict=True)
            placement = placement.scaled(self.stretch, [u if kept else None for u, kept in pairs])
        return placement.at(offset, voxel_size)
