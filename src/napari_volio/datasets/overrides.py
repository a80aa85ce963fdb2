"""Correcting what a file states, or leaves unsaid, about its geometry."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from napari_volio.arrays.array import Array
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.sources.views import rearranged
from napari_volio.errors import OptionError, reading_from
from napari_volio.geometry.axes import PHYSICAL, is_channel, parse_axis, standard_order, stored_axes
from napari_volio.geometry.coordinate import Coordinate
from napari_volio.geometry.placement import Placement
from napari_volio.geometry.units import Unit, require_length

_ALLOWED_AXES = {*PHYSICAL, "c^"}


@dataclass(frozen=True)
class Overrides:
    """Corrections to a volume's geometry, for a file that states it wrongly or not at all.

    They are applied in memory. The file is not changed, but an export carries them. Whatever is
    left at None stays as the file has it.

    Parameters
    ----------
    voxel_size
        The voxel size of the finest level, with a value for each of t, z, y, x that the volume has
        once `axes` has been applied. The coarser levels keep their factors.
    offset
        Where the volume's Roi begins, along the same axes.
    unit
        A unit of length, such as "nm" or "um", for all physical axes but t. The numbers are not
        converted.
    axes
        A letter for each axis of the array, in the order of its `axis_names`, such as "zcyx". The
        letters are t, c, z, y and x. None may come twice, and y and x are required. The result is
        a lazy transpose that has the channel axis first, and then t, z, y, x.

    Examples
    --------
    >>> from napari_volio import Overrides, Roi, open_multiscale, prepare_ds
    >>> _ = prepare_ds("scan.zarr", "raw", Roi((0, 0, 0), (5, 64, 64)), (1, 1, 1), "uint8")
    >>> overrides = Overrides(voxel_size=(2, 0.5, 0.5), unit="um", axes="tyx")
    >>> array = overrides.apply(open_multiscale("scan.zarr"))[0]
    >>> array.axis_names, array.voxel_size, array.units
    (('t', 'y', 'x'), (2, 0.5, 0.5), (None, 'micrometer', 'micrometer'))
    """

    voxel_size: tuple[float, ...] | None = None
    offset: tuple[float, ...] | None = None
    unit: str | None = None
    axes: str | None = None

    def __post_init__(self) -> None:
        for name in ("voxel_size", "offset", "axes"):
            values = getattr(self, name)
            if isinstance(values, np.ndarray):  # which is neither true nor false
                object.__setattr__(self, name, tuple(values.tolist()))

    def apply(self, volume: Multiscale) -> Multiscale:
        """Correct the geometry of a volume, without reading any voxels.

        Parameters
        ----------
        volume
            Such as `open_multiscale` returns. It is not changed.

        Returns
        -------
        Multiscale
            The same voxels with the corrected geometry, in all levels.

        Raises
        ------
        OptionError
            If a value is unusable, or does not fit the volume's axes.
        """
        with reading_from(volume[0].label):
            if self.axes:
                names = _axis_names(self.axes, volume[0])
                volume = Multiscale(_with_axis_names(level, names) for level in volume)
            if self.voxel_size or self.offset or self.unit:
                volume = volume.moved_to(self._corrected(volume[0].placement))
        return volume

    def _corrected(self, old: Placement) -> Placement:
        voxel_size = Coordinate(self.voxel_size or old.voxel_size)
        offset = Coordinate(self.offset or old.offset)
        for name, values in (("voxel size", voxel_size), ("offset", offset)):
            if values.dims != len(old.axes):
                raise OptionError(f"The {name} needs one value each for {', '.join(old.axes)}")
        units = self._corrected_units(old)
        # The offset goes on meaning what it meant in the file: voxel 0's corner, or its centre.
        centre_in_voxels = (old.translation - old.offset) / old.voxel_size
        centre = offset + centre_in_voxels * voxel_size
        return Placement(old.axes, voxel_size, offset, centre, units, old.affine, "override")

    def _corrected_units(self, old: Placement) -> tuple[Unit, ...]:
        if not self.unit:
            return old.units
        length = require_length(self.unit)
        return tuple(
            unit if axis == "t" else length for axis, unit in zip(old.axes, old.units, strict=True)
        )


def _axis_names(letters: str, array: Array) -> list[str]:
    """Turn letters such as "zcyx" or "z, c, y, x" into a checked name for each axis of `array`."""
    names = [parse_axis(letter) for letter in letters if letter not in ", "]
    distinct = set(names)
    names_each_axis_once = len(names) == len(distinct) == len(array.shape)
    if not (names_each_axis_once and {"y", "x"} <= distinct <= _ALLOWED_AXES):
        raise OptionError(
            f"The axes {letters!r} do not name those of the shape {array.shape}",
            array.label,
            "Use one of t, c, z, y, x for each axis.",
        )
    return names


def _with_axis_names(array: Array, names: list[str]) -> Array:
    """Rename the axes of `array`, and transpose it into the standard order of the new names."""
    old_names = stored_axes(array.channel_axes, array.placement.axes)
    order = standard_order(names)
    channel_indices = [index for index in order if is_channel(names[index])]
    physical_indices = [index for index in order if not is_channel(names[index])]

    # An axis keeps its voxel size and its position under its new name.
    placement = array.placement.with_axes([old_names[index] for index in physical_indices])
    new_axes = tuple(names[index] for index in physical_indices)
    placement = replace(placement, axes=new_axes, convention="override")

    # The file's channel names and colours hold only for the channel axes that it had.
    info = array.info
    if channel_indices != list(range(array.n_channel_dims)):
        info = replace(info, rgb=False, channels=())
    channel_names = [names[index].removesuffix("^") for index in channel_indices]
    source = rearranged(array.source, order)
    return Array.placed(source, placement, channel_names, info, array.origin)
