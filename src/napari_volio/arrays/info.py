"""What a file says about a volume besides its voxels and position."""

from __future__ import annotations

import numbers
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from napari_volio.storage.locations import Location

# For the channels of a volume whose file gives them no colours: green, magenta, cyan, yellow, red,
# blue, orange and white. There is one for each layer that a volume can be split into.
CHANNEL_COLORS = ("00FF00", "FF00FF", "00FFFF", "FFFF00", "FF0000", "0000FF", "FF8000", "FFFFFF")


@dataclass(frozen=True)
class Channel:
    """How one channel is to be shown. Whatever the file does not say is None.

    Attributes
    ----------
    name
        Such as "DAPI".
    color
        Six hexadecimal digits in capitals: RRGGBB.
    window
        The lower and the upper contrast limit.
    """

    name: str | None = None
    color: str | None = None
    window: tuple[float, float] | None = None

    @classmethod
    def parse(cls, name: Any = None, color: Any = None, window: Any = None) -> Channel:
        """Make a channel from a file's values, and drop those that cannot be used.

        They only affect the display, so none of them is a reason to refuse the file.

        Parameters
        ----------
        name
            Text, or a number such as a wavelength.
        color
            Six hexadecimal digits, with or without "#".
        window
            Two finite numbers, the lower one first.

        Returns
        -------
        Channel

        Examples
        --------
        >>> Channel.parse(488, "#00ff00", [0, 4095])
        Channel(name='488', color='00FF00', window=(0, 4095))
        >>> Channel.parse({"en": "DAPI"}, "blue", [9, 1])
        Channel(name=None, color=None, window=None)
        """
        return cls(_usable_name(name), _usable_color(color), _usable_window(window))


def _usable_name(name: object) -> str | None:
    if isinstance(name, bool) or not isinstance(name, str | numbers.Real):
        return None
    return str(name) if name else None


def _usable_color(color: object) -> str | None:
    if not isinstance(color, str | int):  # a colour without letters may be stored as a number
        return None
    digits = re.fullmatch(r"#?([0-9A-F]{6})", str(color).upper())
    return digits[1] if digits else None


def _usable_window(window: Iterable[Any]) -> tuple[float, float] | None:
    if isinstance(window, bytes | Mapping) or not np.iterable(window):
        return None
    limits = list(window)
    if len(limits) != 2 or not all(map(_is_finite_number, limits)):
        return None
    low, high = limits
    return (low, high) if low < high else None


def _is_finite_number(value: object) -> bool:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return False
    return abs(value) <= sys.float_info.max  # `math.isfinite` would raise for a huge integer


@dataclass(frozen=True)
class VolumeInfo:
    """What a volume is called, what it holds and how it is to be shown.

    Attributes
    ----------
    name
        The name that the file gives it.
    is_known_by_name
        Whether `name` says more than the volume's path does, as for a BigDataViewer setup.
    is_labels
        Whether its values are ids. None if the file does not say.
    rgb
        Whether the last channel axis holds red, green, blue and perhaps alpha.
    channels
        How to show each entry of the first channel axis, if the file says.
    label_colors
        Red, green, blue and alpha from 0 to 255, by id.
    label_properties
        Whatever else the file says about each label, by id.
    members
        For an archive, the name of the file that each plane came from.
    provenance
        For an export, what it was cut from.
    """

    name: str | None = None
    is_known_by_name: bool = False
    is_labels: bool | None = None
    rgb: bool = False
    channels: tuple[Channel, ...] = ()
    label_colors: Mapping[int, tuple[int, ...]] = field(default_factory=dict)
    label_properties: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)
    members: tuple[str, ...] = ()
    provenance: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Origin:
    """Where an array came from, so that it can be opened again.

    Attributes
    ----------
    location
        The volume, as `open_multiscale` would be asked for it.
    level
        Which level of that volume the array is.
    disk_paths
        The resolved paths that hold it. Inside an HDF5 file they continue with the dataset's path.
    home
        The first disk path of level 0, where a write-back keeps its journal.
    reduction
        How a coarser level was made, where that is known.
    """

    location: Location
    level: int = 0
    disk_paths: tuple[Path, ...] = field(default=(), repr=False)
    home: Path | None = field(default=None, repr=False)
    reduction: Literal["mean", "mode"] | None = field(default=None, compare=False)

    @property
    def ds_name(self) -> str:
        """The volume's path in its container."""
        return self.location.inner
