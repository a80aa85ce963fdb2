"""BigDataViewer in HDF5 or N5: one volume a setup, with its time points stacked."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from napari_volio.arrays.headers import SpimDataHeader
from napari_volio.arrays.multiscale import Multiscale
from napari_volio.arrays.node import Node
from napari_volio.arrays.sources.base import Source
from napari_volio.arrays.sources.views import Reinterpreted
from napari_volio.conventions.pyramid import Level, build_volume, single_level_volume, stack_nodes
from napari_volio.conventions.statement import Contents, Statement
from napari_volio.geometry.axes import SPATIAL
from napari_volio.geometry.placement import as_matrix
from napari_volio.storage.forks import cached_property

_SETUP = re.compile(r"s(?:etup)?(\d+)")
_VIEWS = (
    re.compile(r"t(?P<time>\d{5,})/s(?P<setup>\d\d+)"),
    re.compile(r"setup(?P<setup>\d+)/timepoint(?P<time>\d+)"),
)


def contents(node: Node) -> Contents | None:
    view = next(filter(None, (pattern.fullmatch(node.path) for pattern in _VIEWS)), None)
    setup = _SETUP.fullmatch(node.path)
    if node.is_array or not (view or setup or not node.path):
        return None
    dataset = _Dataset(node.root)
    setups = dataset.setups()
    if view and int(view["setup"]) in setups:
        return Contents(
            {node.path: partial(dataset.volume, int(view["setup"]), [int(view["time"])])}
        )
    chosen = [id_ for id_ in setups if not node.path or (setup and id_ == int(setup[1]))]
    if not chosen:
        return None
    return Contents({path: make for id_ in chosen for path, make in dataset.volumes(id_).items()})


def _as_stated(signed: bool, node: Node) -> Source:
    """Without a `dataType`, HDF5 holds uint16 as int16."""
    return node.source if signed or node.source.dtype != "i2" else Reinterpreted(node.source, "u2")


class _Dataset:
    def __init__(self, root: Node):
        self.root, self.is_hdf5 = root, root.format == "HDF5"
        header = root.header
        self.xml = SpimData(header.document) if isinstance(header, SpimDataHeader) else None

    def _setup_path(self, setup: int) -> str:
        return f"s{setup:02d}" if self.is_hdf5 else f"setup{setup}"

    def _view_path(self, setup: int, time: int) -> str:
        return f"t{time:05d}/s{setup:02d}" if self.is_hdf5 else f"setup{setup}/timepoint{time}"

    def _array_path(self, setup: int, time: int, level: int) -> str:
        return self._view_path(setup, time) + (f"/{level}/cells" if self.is_hdf5 else f"/s{level}")

    def setups(self) -> list[int]:
        if self.xml:
            return list(self.xml.setups)
        matches = filter(None, map(_SETUP.fullmatch, self.root.names()))
        ids = sorted(
            int(match[1]) for match in matches if match[0] == self._setup_path(int(match[1]))
        )
        return ids if ids and self._factors(ids[0]) else []

    def _factors(self, setup: int) -> Any:
        """One x, y, z row a level."""
        group = self.root.get(self._setup_path(setup))
        if group and self.is_hdf5:
            table = group.get("resolutions")
            return table.source[:64, :3].tolist() if table else None
        return group.attrs.get("downsamplingFactors") if group else None

    def _times(self, setup: int) -> list[int]:
        group = self.root if self.is_hdf5 else self.root.require(self._setup_path(setup))
        matches = (re.fullmatch(r"t(?:imepoint)?(\d+)", name) for name in group.names())
        stored = sorted(int(match[1]) for match in matches if match)
        return [time for time in stored if not self.xml or self.xml.has_time(time)]

    def _has_view(self, setup: int, time: int) -> bool:
        if self.xml:
            return (setup, time) not in self.xml.missing
        return self.root.get(self._view_path(setup, time)) is not None

    def volumes(self, setup: int) -> dict[str, Callable[[], Multiscale]]:
        """A layer has one transform, so time points that are registered apart stay apart."""
        times = self._times(setup)
        present = [time for time in times if self._has_view(setup, time)]
        if not present:
            return {}
        if self.xml and not self.xml.is_steady(setup, present):
            return {self._view_path(setup, t): partial(self.volume, setup, [t]) for t in present}
        return {self._setup_path(setup): partial(self._whole_setup, setup, times)}

    def _whole_setup(self, setup: int, times: Sequence[int]) -> Multiscale:
        return self.volume(setup, times).with_info(is_known_by_name=True)

    def volume(self, setup: int, times: Sequence[int]) -> Multiscale:
        rows = self._factors(setup) or [[1, 1, 1]]
        return build_volume(partial(self._level, setup, times, *item) for item in enumerate(rows))

    def _level(self, setup: int, times: Sequence[int], level: int, factors: list[float]) -> Level:
        present = [(at, time) for at, time in enumerate(times) if self._has_view(setup, time)]
        paths = {(at,): self._array_path(setup, time, level) for at, time in present}
        stated_type = self.root.require(self._setup_path(setup)).attrs.get("dataType")
        view = partial(_as_stated, stated_type == "int16" or not self.is_hdf5)
        node = stack_nodes(self.root, (len(times),), paths, view)  # type: ignore[arg-type]
        axes = ("t", *SPATIAL) if len(times) > 1 else SPATIAL
        statement = Statement("BigDataViewer", axes, SPATIAL, factors=factors[::-1])
        if self.xml:
            return Level(node, self._registered(statement, setup, present[0][1], self.xml))
        # Some writers repeat the voxel size in the container, in one of the other conventions.
        finest = self.root.require(self._array_path(setup, present[0][1], 0))
        stated = single_level_volume(finest)[0]
        return Level(node, replace(statement, voxel_size=stated.voxel_size, units=stated.units))

    @staticmethod
    def _registered(statement: Statement, setup: int, time: int, xml: SpimData) -> Statement:
        matrix = xml.registration(setup, time)
        size = np.linalg.norm(matrix[:3, :3], axis=0)
        centre, affine = matrix[:3, 3], None
        if not np.array_equal(matrix[:3, :3], np.diag(size)):
            centre, affine = np.zeros(3), np.eye(len(statement.axes or ()) + 1)
            affine[-4:, -4:] = matrix / [*size, 1]
        return replace(
            statement,
            voxel_size=size.tolist(),
            centre=centre.tolist(),
            units=xml.setups[setup].findtext("voxelSize/unit"),
            affine=None if affine is None else as_matrix(affine),
            info={"name": xml.name(setup)},
        )


_ZYX = np.ix_([2, 1, 0, 3], [2, 1, 0, 3])
_SAME_SCALE = math.log(1.2)


def _view(element: Element) -> tuple[int, int]:
    return int(element.attrib["setup"]), int(element.attrib["timepoint"])


class SpimData:
    def __init__(self, document: Element):
        setups = document.findall("SequenceDescription/ViewSetups/ViewSetup")
        self.setups = {int(setup.findtext("id") or ""): setup for setup in setups}
        self.missing = set(map(_view, document.iter("MissingView")))
        self._registrations = {_view(item): item for item in document.iter("ViewRegistration")}
        self._times = _time_ranges(document.find("SequenceDescription/Timepoints"))

    def has_time(self, time: int) -> bool:
        return any(time in span for span in self._times)

    def name(self, setup: int) -> str:
        name = (self.setups[setup].findtext("name") or "").strip()
        return name if name and not name.isdecimal() else f"setup {setup}"

    def is_steady(self, setup: int, times: Sequence[int]) -> bool:
        first = self._stated(setup, times[0])
        return all(np.allclose(first, self._stated(setup, time), 0, 1e-9) for time in times[1:])

    def _voxel_size(self, setup: int) -> list[float]:
        text = self.setups[setup].findtext("voxelSize/size") or "1 1 1"
        return [float(size) if float(size) > 0 else 1 for size in text.split()]

    @cached_property
    def _smallest_edge(self) -> float:
        return min(min(self._voxel_size(setup)) for setup in self.setups)

    def _stated(self, setup: int, time: int) -> NDArray[np.float64]:
        if (setup, time) not in self._registrations:
            return np.diag([*self._voxel_size(setup), 1.0])
        matrix = np.eye(4)
        for affine in self._registrations[setup, time].iter("affine"):
            rows = np.array((affine.text or "").split(), float).reshape(3, 4)
            matrix = matrix @ np.vstack([rows, [0, 0, 0, 1]])
        return matrix

    def registration(self, setup: int, time: int) -> NDArray[np.float64]:
        """From z, y, x voxels to physical units."""
        matrix, size = self._stated(setup, time), self._voxel_size(setup)
        volume = abs(np.linalg.det(matrix))
        if not (np.isfinite(matrix).all() and volume > 0):
            raise ValueError(f"the registration of setup {setup} at time {time} is degenerate")
        # Some programs measure the affine in units of the smallest voxel edge.
        stretch = math.log(volume / math.prod(size)) / 3
        for edge in (self._smallest_edge, min(size)):
            if abs(stretch + math.log(edge)) < min(abs(stretch), _SAME_SCALE):
                matrix = np.diag([edge, edge, edge, 1]) @ matrix
                break
        return matrix[_ZYX]


def _time_ranges(stated: Element | None) -> list[range]:
    if stated is None:
        return [range(2**31)]
    if stated.get("type") == "range":
        return [range(int(stated.findtext("first") or 0), int(stated.findtext("last") or 0) + 1)]
    text = stated.findtext("integerpattern") or " ".join(
        id_.text or "" for id_ in stated.iter("id")
    )
    parts = re.findall(r"(\d+)(?:\s*-\s*(\d+)(?::(\d+))?)?", text)
    return [range(int(a), int(b or a) + 1, int(step or 1)) for a, b, step in parts] or [
        range(2**31)
    ]
