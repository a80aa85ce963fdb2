"""What a file says about a volume besides its voxels and position."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from napari_volio.storage.locations import Location


@dataclass(frozen=True)
class Channel:
    name: str | None = None
    color: str | None = None  # RRGGBB
    window: tuple[float, float] | None = None

    @classmethod
    def parse(cls, name: Any = None, color: Any = None, window: Any = None) -> Channel:
        """From a file's values. They only affect the display, so unusable ones are dropped."""
        hexadecimal = re.fullmatch(r"#?([0-9A-F]{6})", str(color).upper())
        limits = [value for value in window or () if isinstance(value, int | float)]
        usable = len(limits) == 2 and -math.inf < limits[0] < limits[1] < math.inf
        return cls(
            str(name) if name else None,
            hexadecimal[1] if hexadecimal else None,
            (limits[0], limits[1]) if usable else None,
        )


@dataclass(frozen=True)
class VolumeInfo:
    name: str | None = None
    is_known_by_name: bool = False  # `name` says more than its path, as for a BigDataViewer setup
    is_labels: bool | None = None  # None while the file has not said
    rgb: bool = False  # the last channel axis holds red, green, blue and perhaps alpha
    channels: tuple[Channel, ...] = ()
    label_colors: Mapping[int, tuple[int, ...]] = field(default_factory=dict)  # RGBA, to 255
    label_properties: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)
    members: tuple[str, ...] = ()  # of an archive, one a plane
    provenance: Mapping[str, Any] = field(default_factory=dict)  # what an export was cut from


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
