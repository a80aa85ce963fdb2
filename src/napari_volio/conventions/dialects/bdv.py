"""BigDataViewer, which stores each view by itself: one setup at one time point.

A setup is one channel, angle or tile. In HDF5::

    s00                     "dataType": "uint8"; without it, the voxels are uint16 stored as int16
    s00/resolutions         a table with one row of factors per level: x, y, z
    t00000/s00/0/cells      level 0 of setup 0 at time 0, as z, y, x

In N5::

    setup0                  "downsamplingFactors": [[1, 1, 1], [2, 2, 1]]
    setup0/timepoint0/s0    level 0 of setup 0 at time 0

Each setup becomes one volume, with its time points stacked. What places it is the XML file beside
the container, which `bdv_xml.py` reads. A container opens without that file too.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from napari_volio.arrays.boxes import Index
from napari_volio.arrays.headers import SpimDataHeader
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.node import Node
from napari_volio.arrays.sources.base import Source
from napari_volio.arrays.sources.views import Reinterpreted
from napari_volio.conventions.attributes import c_order
from napari_volio.conventions.dialects.bdv_xml import SpimData
from napari_volio.conventions.pyramid import Level, build_volume, single_level_volume
from napari_volio.conventions.stacking import stack_nodes
from napari_volio.conventions.statement import Contents, Statement
from napari_volio.errors import MetadataError
from napari_volio.geometry.axes import SPATIAL

_SETUP_NAME = re.compile(r"s(?:etup)?(\d+)")
_TIME_NAME = re.compile(r"t(?:imepoint)?(\d+)")
_HDF5_VIEW_PATH = re.compile(r"t(?P<time>\d{5,})/s(?P<setup>\d\d+)")
_N5_VIEW_PATH = re.compile(r"setup(?P<setup>\d+)/timepoint(?P<time>\d+)")
_MOST_LEVELS = 64


def contents(node: Node) -> Contents | None:
    """Find the volumes of a BigDataViewer container.

    Parameters
    ----------
    node
        Any node. The root gives all setups, and the group of a setup or a view only that one.

    Returns
    -------
    Contents or None
        None if it is none of those.

    Raises
    ------
    MetadataError
        If the XML or the table of levels is malformed.
    """
    if node.is_array:
        return None
    if not node.path:
        container = _Container(node.root)
        setups = container.setups()
        return container.contents(setups) if setups else None
    if match := _SETUP_NAME.fullmatch(node.path):
        container = _Container(node.root)
        setup = int(match[1])
        return container.contents([setup]) if setup in container.setups() else None
    if match := _HDF5_VIEW_PATH.fullmatch(node.path) or _N5_VIEW_PATH.fullmatch(node.path):
        container = _Container(node.root)
        setup, time = int(match["setup"]), int(match["time"])
        if setup in container.setups():
            return Contents({node.path: partial(container.volume, setup, [time])})
    return None


class _Container:
    """An HDF5 or N5 container that may be BigDataViewer's, with its XML if it has any."""

    def __init__(self, root: Node):
        self._root = root
        self._is_hdf5 = root.format == "HDF5"
        self._xml: SpimData | None = None
        if isinstance(root.header, SpimDataHeader):
            self._xml = SpimData(root.header.document)

    def setups(self) -> list[int]:
        """List the ids of the setups. There are none if the container is not BigDataViewer's."""
        if self._xml is not None:
            return self._xml.setups
        setups = []
        for name in self._root.names():
            match = _SETUP_NAME.fullmatch(name)
            if match and name == self._setup_path(int(match[1])):
                setups.append(int(match[1]))
        # Names such as s10 prove nothing by themselves.
        if not setups or not self._factors_of_levels(min(setups)):
            return []
        return sorted(setups)

    def contents(self, setups: Sequence[int]) -> Contents:
        volumes = {}
        for setup in setups:
            volumes.update(self._volumes_of_setup(setup))
        return Contents(volumes)

    def volume(self, setup: int, times: Sequence[int]) -> Multiscale:
        rows = self._factors_of_levels(setup) or [[1, 1, 1]]
        return build_volume(
            partial(self._level, setup, times, level, factors) for level, factors in enumerate(rows)
        )

    def _setup_path(self, setup: int) -> str:
        return f"s{setup:02d}" if self._is_hdf5 else f"setup{setup}"

    def _view_path(self, setup: int, time: int) -> str:
        return f"t{time:05d}/s{setup:02d}" if self._is_hdf5 else f"setup{setup}/timepoint{time}"

    def _array_path(self, setup: int, time: int, level: int) -> str:
        view = self._view_path(setup, time)
        return f"{view}/{level}/cells" if self._is_hdf5 else f"{view}/s{level}"

    def _factors_of_levels(self, setup: int) -> list[Any]:
        """Give one row per level, x first. Like any list in a statement, a row is checked later."""
        group = self._root.get(self._setup_path(setup))
        if group is None:
            return []
        if not self._is_hdf5:
            stated = group.attrs.get("downsamplingFactors") or []
            return stated if isinstance(stated, list) else [stated]
        table = group.get("resolutions")
        if table is None:
            return []
        if table.source.ndim < 2:
            raise MetadataError("The resolutions are not a table", table.location)
        return list(table.source[:_MOST_LEVELS, : len(SPATIAL)].tolist())

    def _times(self, setup: int) -> list[int]:
        """List the time points that the container stores, as far as the XML includes them."""
        group = self._root if self._is_hdf5 else self._root.require(self._setup_path(setup))
        matches = [_TIME_NAME.fullmatch(name) for name in group.names()]
        stored = sorted(int(match[1]) for match in matches if match)
        if self._xml is None:
            return stored
        return [time for time in stored if self._xml.has_time(time)]

    def _has_view(self, setup: int, time: int) -> bool:
        if self._xml is not None:
            return not self._xml.is_missing(setup, time)
        return self._root.get(self._view_path(setup, time)) is not None

    def _volumes_of_setup(self, setup: int) -> dict[str, Callable[[], Multiscale]]:
        times = self._times(setup)
        present = [time for time in times if self._has_view(setup, time)]
        if not present:
            return {}
        if self._xml is None or self._xml.is_steady(setup, present):
            return {self._setup_path(setup): partial(self._whole_setup, setup, times)}
        # A layer has only one transform, so time points that are registered apart stay apart.
        return {
            self._view_path(setup, time): partial(self.volume, setup, [time]) for time in present
        }

    def _whole_setup(self, setup: int, times: Sequence[int]) -> Multiscale:
        return self.volume(setup, times).with_info(is_known_by_name=True)

    def _level(self, setup: int, times: Sequence[int], level: int, factors: object) -> Level:
        """Stack one level of a setup's views. A missing view is blank."""
        present = {index: time for index, time in enumerate(times) if self._has_view(setup, time)}
        if not present:
            raise MetadataError(f"Setup {setup} has no view at time {times[0]}")
        paths: dict[Index, str] = {
            (index,): self._array_path(setup, time, level) for index, time in present.items()
        }
        data_type = self._root.require(self._setup_path(setup)).attrs.get("dataType")
        int16_means_uint16 = self._is_hdf5 and data_type != "int16"
        node = stack_nodes(self._root, (len(times),), paths, partial(_voxels, int16_means_uint16))

        statement = Statement(
            "BigDataViewer",
            axes=("t", *SPATIAL) if len(times) > 1 else SPATIAL,
            axis_order=SPATIAL,
            factors=c_order(factors, x_first=True),
        )
        first_time = min(present.values())
        if self._xml is not None:
            return Level(node, self._xml.registered(statement, setup, first_time))
        # Some writers repeat the voxel size in the container, in one of the other conventions.
        finest = single_level_volume(self._root.require(self._array_path(setup, first_time, 0)))[0]
        return Level(node, replace(statement, voxel_size=finest.voxel_size, units=finest.units))


def _voxels(int16_means_uint16: bool, node: Node) -> Source:
    if int16_means_uint16 and node.source.dtype == "i2":
        return Reinterpreted(node.source, "u2")
    return node.source
