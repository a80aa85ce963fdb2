"""BigDataViewer's XML, which says which views there are and where each lies.

::

    <SpimData>
      <SequenceDescription>
        <ViewSetups>
          <ViewSetup>
            <id>0</id> <name>left</name>
            <voxelSize> <unit>µm</unit> <size>0.4 0.4 2</size> </voxelSize>
        <Timepoints type="range"> <first>0</first> <last>9</last>
        <MissingViews> <MissingView timepoint="3" setup="0"/>
      <ViewRegistrations>
        <ViewRegistration timepoint="0" setup="0">
          <ViewTransform> <affine>0.4 0 0 0  0 0.4 0 0  0 0 2 0</affine>

All numbers begin with x. An affine has three rows of four, and a view may have several, of which
the last acts first. Together they lead from voxels to the world, so `voxelSize` is not applied too.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from napari_volio.conventions.attributes import parse_number, required_value
from napari_volio.conventions.statement import Statement
from napari_volio.errors import MetadataError
from napari_volio.geometry.placement import as_matrix
from napari_volio.storage.forks import cached_property

_AFFINE_SHAPE = (3, 4)
_XYZ_TO_ZYX = np.ix_([2, 1, 0, 3], [2, 1, 0, 3])  # reorders a homogeneous matrix
_SAME_REGISTRATION = 1e-9  # the largest difference in any entry of the matrix
_SAME_SCALE = math.log(1.2)  # scales within 20% of each other
_ALL_TIMES = range(2**31)
# "7", "0-99" or, for every fifth time point, "0-99:5".
_TIME_SPAN = re.compile(r"(\d+)(?:\s*-\s*(\d+)(?::(\d+))?)?")


class SpimData:
    """The setups, time points and registrations of one XML file.

    Parameters
    ----------
    document
        Its SpimData element.

    Raises
    ------
    MetadataError
        If the id of a setup or time point is no whole number.
    """

    def __init__(self, document: Element):
        self._setups: dict[int, Element] = {}
        for setup in document.findall("SequenceDescription/ViewSetups/ViewSetup"):
            self._setups[parse_number(setup.findtext("id"), int, "A setup's id")] = setup
        self._missing = {_view_of(element) for element in document.iter("MissingView")}
        self._registrations = {
            _view_of(element): element for element in document.iter("ViewRegistration")
        }
        self._time_spans = _time_spans(document.find("SequenceDescription/Timepoints"))

    @property
    def setups(self) -> list[int]:
        """The ids of the setups, in the order of the file."""
        return list(self._setups)

    def has_time(self, time: int) -> bool:
        """Tell whether a time point is part of the sequence. A container may store others too.

        Parameters
        ----------
        time
            Its id.

        Returns
        -------
        bool
            True for all if the XML lists none.
        """
        return any(time in span for span in self._time_spans)

    def is_missing(self, setup: int, time: int) -> bool:
        """Tell whether a view was never recorded.

        Parameters
        ----------
        setup, time
            Their ids.

        Returns
        -------
        bool
            Whether it is among the MissingViews.
        """
        return (setup, time) in self._missing

    def is_steady(self, setup: int, times: Sequence[int]) -> bool:
        """Tell whether a setup stays in one place.

        Parameters
        ----------
        setup
            Its id.
        times
            At least one time point.

        Returns
        -------
        bool
            Whether it has the same registration at all of them.

        Raises
        ------
        MetadataError
            If a registration is malformed.
        """
        if not any((setup, time) in self._registrations for time in times):
            return True
        with np.errstate(all="ignore"):
            first = self._stated_matrix(setup, times[0])
            for time in times[1:]:
                matrix = self._stated_matrix(setup, time)
                if not np.allclose(first, matrix, rtol=0, atol=_SAME_REGISTRATION):
                    return False
        return True

    def registered(self, statement: Statement, setup: int, time: int) -> Statement:
        """Add to a statement where a view lies, and the name of its setup.

        Parameters
        ----------
        statement
            It names the axes, of which the last are z, y and x.
        setup, time
            The ids of the view.

        Returns
        -------
        Statement
            It has an affine only if the view is turned, mirrored or sheared.

        Raises
        ------
        MetadataError
            If the registration is malformed, or flattens the volume.
        """
        with np.errstate(all="ignore"):  # what overflows is reported with the statement's lists
            matrix = self._physical_matrix(setup, time)[_XYZ_TO_ZYX]
            linear, shift = matrix[:3, :3], matrix[:3, 3]
            voxel_size = np.linalg.norm(linear, axis=0)
            without_voxel_size = matrix / [*voxel_size, 1]
        statement = replace(
            statement,
            voxel_size=voxel_size.tolist(),
            units=self._setups[setup].findtext("voxelSize/unit"),
            info={"name": self._name(setup)},
        )
        if np.array_equal(linear, np.diag(voxel_size)):
            return replace(statement, centre=shift.tolist())
        affine = np.eye(len(statement.axes or ()) + 1)  # it leaves a time axis alone
        affine[-4:, -4:] = without_voxel_size
        return replace(statement, centre=[0, 0, 0], affine=as_matrix(affine))

    def _name(self, setup: int) -> str:
        name = (self._setups[setup].findtext("name") or "").strip()
        if not name or name.isdecimal():
            return f"setup {setup}"
        return name

    def _voxel_size(self, setup: int) -> list[float]:
        """Give x, y and z, with 1 in place of a size that is not positive."""
        text = self._setups[setup].findtext("voxelSize/size") or "1 1 1"
        sizes = _numbers(text, f"A voxel size of setup {setup}")
        if not sizes:
            raise MetadataError(f"The voxel size of setup {setup} is blank")
        return [size if size > 0 else 1 for size in sizes]

    @cached_property
    def _smallest_edge(self) -> float:
        """The shortest side of a voxel, in any setup."""
        return min(min(self._voxel_size(setup)) for setup in self._setups)

    def _stated_matrix(self, setup: int, time: int) -> NDArray[np.float64]:
        """Multiply a view's affines. One without a registration is scaled by its voxel size."""
        registration = self._registrations.get((setup, time))
        if registration is None:
            voxel_size = self._voxel_size(setup)
            if len(voxel_size) < 3:
                raise MetadataError(f"The voxel size of setup {setup} is not three numbers")
            return np.diag([*voxel_size[:3], 1.0])
        matrix = np.eye(4)
        for affine in registration.iter("affine"):
            numbers = _numbers(affine.text or "", f"A part of an affine of setup {setup}")
            if len(numbers) != math.prod(_AFFINE_SHAPE):
                raise MetadataError(f"An affine of setup {setup} is not twelve numbers")
            matrix = matrix @ np.vstack([np.reshape(numbers, _AFFINE_SHAPE), [0, 0, 0, 1]])
        return matrix

    def _physical_matrix(self, setup: int, time: int) -> NDArray[np.float64]:
        """Give the matrix from a view's x, y and z to the unit of its voxel size.

        Some programs measure the world in lengths of the smallest voxel edge, and the file does not
        say so. It shows in the size that the matrix gives to a voxel.
        """
        matrix = self._stated_matrix(setup, time)
        voxel_size = self._voxel_size(setup)
        volume_ratio = abs(np.linalg.det(matrix)) / math.prod(voxel_size)
        if not (np.isfinite(matrix).all() and volume_ratio > 0):
            raise MetadataError(f"The registration of setup {setup} at time {time} is degenerate")
        # How much longer than stated a voxel's sides come out. As a logarithm, 0 means they agree.
        mismatch = math.log(volume_ratio) / 3
        for edge in (self._smallest_edge, min(voxel_size)):
            mismatch_if_rescaled = mismatch + math.log(edge)
            if abs(mismatch_if_rescaled) < min(abs(mismatch), _SAME_SCALE):
                return np.diag([edge, edge, edge, 1]) @ matrix
        return matrix


def _numbers(text: str, what: str) -> list[float]:
    return [parse_number(word, float, what) for word in text.split()]


def _view_of(element: Element) -> tuple[int, int]:
    """Give the setup and the time point that an element is about."""
    setup = required_value(element.attrib, "setup")
    time = required_value(element.attrib, "timepoint")
    return parse_number(setup, int, "A view's setup"), parse_number(time, int, "A view's time")


def _time_spans(timepoints: Element | None) -> list[range]:
    """Read the Timepoints element, whose type is "range", "pattern" or "list"."""
    if timepoints is None:
        return [_ALL_TIMES]
    if timepoints.get("type") == "range":
        return [_time_span(timepoints.findtext("first") or "0", timepoints.findtext("last") or "0")]
    text = timepoints.findtext("integerpattern")
    if not text:
        text = " ".join(element.text or "" for element in timepoints.iter("id"))
    spans = []
    for first, last, step in _TIME_SPAN.findall(text):
        spans.append(_time_span(first, last or first, step or "1"))
    return spans or [_ALL_TIMES]


def _time_span(first: str, last: str, step: str = "1") -> range:
    begin = parse_number(first, int, "The first time point")
    end = parse_number(last, int, "The last time point") + 1
    stride = parse_number(step, int, "The step between time points")
    if stride == 0:
        raise MetadataError("The step between time points is 0")
    return range(begin, end, stride)
