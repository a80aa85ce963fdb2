"""BigDataViewer's XML: setups, time points and registrations."""

import math
import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from napari_volio.storage.forks import cached_property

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
