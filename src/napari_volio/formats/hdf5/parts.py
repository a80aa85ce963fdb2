"""The other files that a virtual or external HDF5 dataset is made of.

HDF5 reads fill values where one of them is missing or short, so they are checked first.
"""

import glob
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from napari_volio.arrays.boxes import Box, Shape, whole_box
from napari_volio.errors import CorruptDataError
from napari_volio.formats.hdf5.files import Address, find_file
from napari_volio.storage.locations import Location


class VirtualPart(NamedTuple):
    """A dataset that fills some of `box` of a virtual one."""

    box: Box
    address: Address
    least_shape: Shape  # what the mapping reaches into; empty if it takes the whole part
    voxels: int | None  # how many it then needs; None if the part may grow

    def require_fit(self, shape: Shape, location: Location) -> None:
        """Raise `CorruptDataError` if a part of `shape` lacks voxels that are mapped."""
        too_short = any(map(int.__lt__, shape, self.least_shape))
        if too_short or (self.voxels is not None and math.prod(shape) < self.voxels):
            raise CorruptDataError(
                f"{location}: its part {self.location} has only the shape {shape}"
            )

    @property
    def location(self) -> Location:
        return Location.of(self.address.file) / self.address.name.strip("/")


def virtual_parts(dataset: h5py.Dataset, file: Path, location: Location) -> list[VirtualPart]:
    """Raises `CorruptDataError` if a part's file is missing."""
    parts, settings = [], dataset.id.get_create_plist()
    for at in range(settings.get_virtual_count() if dataset.is_virtual else 0):
        target, names = settings.get_virtual_vspace(at), _names_of(settings, at)
        if target.get_select_type() == h5py.h5s.SEL_NONE:
            continue
        if any("%b" in name for name in names):
            mapped = list(_numbered(target, names, dataset.shape, file, location))
        else:
            mapped = [(_bounds(target, dataset.shape), *names)]
        for box, file_name, name in mapped:
            found = file if file_name == "." else find_file(file_name, file, "HDF5_VDS_PREFIX")
            if found is None:
                raise CorruptDataError(
                    f"{location} is virtual, and its part {file_name} is missing"
                )
            needs = _needs(settings.get_virtual_srcspace(at), target)
            parts.append(VirtualPart(box, Address(found, name), *needs))
    return parts


def _names_of(settings: Any, at: int) -> tuple[str, str]:
    names = settings.get_virtual_filename(at), settings.get_virtual_dsetname(at)
    return names[0].replace("%%", "%"), names[1].replace("%%", "%")


def _is_unlimited(selection: Any) -> bool:
    is_slab = selection.get_select_type() == h5py.h5s.SEL_HYPERSLABS
    if not (is_slab and selection.is_regular_hyperslab()):
        return False
    _, _, count, block = selection.get_regular_hyperslab()
    return h5py.h5s.UNLIMITED in (*count, *block)


def _bounds(selection: Any, shape: Shape) -> Box:
    if selection.get_select_type() == h5py.h5s.SEL_ALL or _is_unlimited(selection):
        return whole_box(shape)
    first, last = selection.get_select_bounds()
    return tuple(slice(low, high + 1) for low, high in zip(first, last, strict=True))


def _needs(source: Any, target: Any) -> tuple[Shape, int | None]:
    if source.get_select_type() == h5py.h5s.SEL_ALL:
        return (), None if _is_unlimited(target) else target.get_select_npoints()
    return () if _is_unlimited(source) else tuple(s.stop for s in _bounds(source, ())), None


def _numbered(
    target: Any, names: tuple[str, str], shape: Shape, file: Path, location: Location
) -> Iterator[tuple[Box, str, str]]:
    """`%b` stands for 0, 1, 2 and so on. HDF5 ends the dataset where the first is missing."""
    start, stride, count, block = target.get_regular_hyperslab()
    axis = count.index(h5py.h5s.UNLIMITED)
    firsts = range(start[axis], shape[axis], stride[axis])
    for number, first in enumerate(firsts):
        box = (
            *whole_box(shape[:axis]),
            slice(first, first + block[axis]),
            *whole_box(shape[axis + 1 :]),
        )
        yield box, names[0].replace("%b", str(number)), names[1].replace("%b", str(number))
    if "%b" in names[0]:
        pattern = str(file.parent / names[0])
        numbered = re.compile(re.escape(pattern).replace("%b", r"(\d+)"))
        matches = map(numbered.fullmatch, glob.glob(glob.escape(pattern).replace("%b", "*")))
        if any(int(match[1]) > len(firsts) for match in matches if match):
            missing = names[0].replace("%b", str(len(firsts)))
            raise CorruptDataError(f"{location} is virtual, and its part {missing} is missing")


class RawPart(NamedTuple):
    """A plain file that holds the bytes from `start` to `stop` of a dataset, from `offset` on."""

    path: Path
    offset: int
    start: int
    stop: int


def raw_folder(dataset: h5py.Dataset, file: Path) -> Path:
    """What relative names start from. To HDF5 it is the working folder, which a drop lacks."""
    if prefix := os.environ.get("HDF5_EXTFILE_PREFIX"):
        return Path(prefix.replace("${ORIGIN}", f"{file.parent}/")).absolute()
    names = [name for name, _, _ in dataset.external or ()]
    is_beside = any((file.parent / name).exists() for name in names)
    return file.parent if is_beside else Path.cwd()


def raw_parts(dataset: h5py.Dataset, folder: Path) -> list[RawPart]:
    parts, start = [], 0
    for name, offset, size in dataset.external or ():
        stop = min(start + size, dataset.nbytes)
        parts.append(RawPart(folder / name, offset, start, stop))
        start = stop
    return parts


def require_raw_bytes(
    parts: list[RawPart], box: Box, shape: Shape, itemsize: int, location: Location
) -> None:
    """Raise `CorruptDataError` if a file that `box` reaches into is missing or too short."""
    first = itemsize * int(np.ravel_multi_index([span.start for span in box], shape))
    end = itemsize * (int(np.ravel_multi_index([span.stop - 1 for span in box], shape)) + 1)
    for part in parts:
        if part.start < end and first < part.stop:
            needed = part.offset + min(end, part.stop) - part.start
            if not part.path.is_file() or part.path.stat().st_size < needed:
                raise CorruptDataError(f"{location}: its part {part.path} is missing or cut short")
