"""The other files that a virtual or external HDF5 dataset is made of.

A virtual dataset maps regions of other datasets into its own. An external one keeps its bytes in
plain files. HDF5 reads fill values where such a part is missing or short, so we check them first.
"""

import glob
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import h5py

from napari_volio.arrays.boxes import Box, Shape, whole_box, with_span
from napari_volio.errors import CorruptDataError, MetadataError
from napari_volio.formats.hdf5.files import Address, decoding_structure, find_file
from napari_volio.storage.locations import Location

_NUMBER = "%b"  # in the name of a virtual part, this stands for 0, 1, 2 and so on
_SAME_FILE = "."


def is_shorter(shape: Shape, needed: Shape) -> bool:
    """Tell whether a dataset is too short along any axis.

    Parameters
    ----------
    shape
        That of the dataset.
    needed
        The least length of each axis. Axes beyond its end may have any length.

    Returns
    -------
    bool
        Whether any length in `shape` is less than the one in `needed`.
    """
    return any(length < least for length, least in zip(shape, needed, strict=False))


class VirtualPart(NamedTuple):
    """A dataset that fills a region of a virtual one.

    Attributes
    ----------
    box
        The bounds of that region.
    address
        Where the part is. This may lead through links.
    least_shape
        How far the mapping reaches into the part. It is empty if the whole part is mapped.
    least_voxels
        How many voxels a part that is mapped as a whole must have. It is None for any other part,
        and for one that may grow.
    """

    box: Box
    address: Address
    least_shape: Shape
    least_voxels: int | None

    def fits(self, shape: Shape) -> bool:
        """Tell whether the part has all the voxels that are mapped.

        Parameters
        ----------
        shape
            The shape that the part has at present.

        Returns
        -------
        bool
            False if HDF5 would make up for some with fill values.
        """
        if is_shorter(shape, self.least_shape):
            return False
        return self.least_voxels is None or math.prod(shape) >= self.least_voxels


class _Hyperslab(NamedTuple):
    """A regular selection: `counts` blocks of the shape `block`, `stride` apart from `start` on."""

    start: Shape
    stride: Shape
    counts: Shape
    block: Shape


class _Region(NamedTuple):
    """A box of a virtual dataset, and the names of the file and dataset that fill it."""

    box: Box
    file_name: str
    dataset_name: str


def virtual_parts(dataset: h5py.Dataset, file: Path) -> list[VirtualPart]:
    """List the parts of a virtual dataset.

    Parameters
    ----------
    dataset
        Any dataset.
    file
        The file that holds it.

    Returns
    -------
    list of VirtualPart
        Empty if the dataset is not virtual.

    Raises
    ------
    CorruptDataError
        If a part's file is missing.
    MetadataError
        If a mapping is malformed.
    """
    with decoding_structure():
        settings = dataset.id.get_create_plist()
        count = settings.get_virtual_count() if dataset.is_virtual else 0
        shape = dataset.shape or ()
    parts: list[VirtualPart] = []
    for mapping in range(count):
        parts += _parts_of_mapping(settings, mapping, shape, file)
    return parts


def _parts_of_mapping(
    settings: h5py.h5p.PropDCID, mapping: int, shape: Shape, file: Path
) -> Iterator[VirtualPart]:
    """A mapping has one part, or many if its names are numbered."""
    with decoding_structure():
        target = settings.get_virtual_vspace(mapping)
        if target.get_select_type() == h5py.h5s.SEL_NONE:
            return
        # HDF5 doubles a percent sign that is meant as one.
        file_name = settings.get_virtual_filename(mapping).replace("%%", "%")
        dataset_name = settings.get_virtual_dsetname(mapping).replace("%%", "%")
    if _NUMBER in file_name or _NUMBER in dataset_name:
        regions = _numbered_regions(target, file_name, dataset_name, shape)
        _refuse_gap_in_numbers(file_name, len(regions), file.parent)
    else:
        regions = [_Region(_bounds(target, shape), file_name, dataset_name)]
    for region in regions:
        if len(region.box) != len(shape):
            raise MetadataError("A virtual part is mapped with the wrong number of axes")
        address = Address(_find_part(region.file_name, file), region.dataset_name)
        with decoding_structure():
            source = settings.get_virtual_srcspace(mapping)
        yield VirtualPart(region.box, address, _least_shape(source), _least_voxels(source, target))


def _find_part(file_name: str, referrer: Path) -> Path:
    if file_name == _SAME_FILE:
        return referrer
    found = find_file(file_name, referrer, "HDF5_VDS_PREFIX")
    if found is None:
        raise _missing_part(file_name)
    return found


def _missing_part(file_name: str) -> CorruptDataError:
    return CorruptDataError(f"The part {file_name} of a virtual dataset is missing")


def _is_everything(selection: h5py.h5s.SpaceID) -> bool:
    with decoding_structure():
        return bool(selection.get_select_type() == h5py.h5s.SEL_ALL)


def _hyperslab(selection: h5py.h5s.SpaceID) -> _Hyperslab | None:
    """Return None for a selection that is not a regular pattern of blocks."""
    with decoding_structure():
        is_hyperslab = selection.get_select_type() == h5py.h5s.SEL_HYPERSLABS
        if not (is_hyperslab and selection.is_regular_hyperslab()):
            return None
        fields = selection.get_regular_hyperslab()
    return _Hyperslab(*fields)


def _is_unlimited(selection: h5py.h5s.SpaceID) -> bool:
    slab = _hyperslab(selection)
    return slab is not None and h5py.h5s.UNLIMITED in (*slab.counts, *slab.block)


def _bounds(selection: h5py.h5s.SpaceID, shape: Shape) -> Box:
    """Find the box around a selection from a dataset of `shape`."""
    if _is_everything(selection) or _is_unlimited(selection):
        return whole_box(shape)
    with decoding_structure():
        first, last = selection.get_select_bounds()
    return tuple(slice(low, high + 1) for low, high in zip(first, last, strict=True))


def _least_shape(source: h5py.h5s.SpaceID) -> Shape:
    # A selection without bounds of its own gives an empty box, and so asks for no shape.
    return tuple(span.stop for span in _bounds(source, ()))


def _least_voxels(source: h5py.h5s.SpaceID, target: h5py.h5s.SpaceID) -> int | None:
    if not _is_everything(source) or _is_unlimited(target):
        return None
    with decoding_structure():
        return int(target.get_select_npoints())


def _numbered_regions(
    target: h5py.h5s.SpaceID, file_name: str, dataset_name: str, shape: Shape
) -> list[_Region]:
    """Numbered parts follow one another along the one axis that has no limit."""
    slab = _hyperslab(target)
    if slab is None or len(slab.counts) != len(shape) or h5py.h5s.UNLIMITED not in slab.counts:
        raise MetadataError("Numbered virtual parts are mapped without an unlimited axis")
    axis = slab.counts.index(h5py.h5s.UNLIMITED)
    if not slab.stride[axis]:
        raise MetadataError("Numbered virtual parts are all mapped to one place")
    regions = []
    for number, start in enumerate(range(slab.start[axis], shape[axis], slab.stride[axis])):
        box = with_span(whole_box(shape), axis, start, start + slab.block[axis])
        numbered_file = file_name.replace(_NUMBER, str(number))
        regions.append(_Region(box, numbered_file, dataset_name.replace(_NUMBER, str(number))))
    return regions


def _refuse_gap_in_numbers(file_name: str, count: int, folder: Path) -> None:
    """HDF5 ends the dataset at the first missing number, so look for files with a later one."""
    if _NUMBER not in file_name:
        return
    pattern = str(folder / file_name)
    numbered = re.compile(re.escape(pattern).replace(_NUMBER, r"(\d+)"))
    for candidate in glob.glob(glob.escape(pattern).replace(_NUMBER, "*")):
        match = numbered.fullmatch(candidate)
        if match and int(match[1]) > count:
            raise _missing_part(file_name.replace(_NUMBER, str(count)))


class RawPart(NamedTuple):
    """A plain file that holds a range of an external dataset's bytes.

    Attributes
    ----------
    path
        The file.
    offset
        Where the bytes begin in the file.
    start, stop
        Which of the dataset's bytes they are.
    """

    path: Path
    offset: int
    start: int
    stop: int


def raw_folder(dataset: h5py.Dataset, file: Path) -> Path:
    """Find the folder that the relative names of a dataset's raw files start from.

    To HDF5 that is the working folder, which means nothing when a file is dropped on a window.
    So we look beside the HDF5 file first.

    Parameters
    ----------
    dataset
        Any dataset.
    file
        The file that holds it.

    Returns
    -------
    Path
        The folder in `HDF5_EXTFILE_PREFIX`, the folder of `file`, or the working folder.
    """
    if prefix := os.environ.get("HDF5_EXTFILE_PREFIX"):
        return Path(prefix.replace("${ORIGIN}", f"{file.parent}/")).absolute()
    if any(os.path.exists(part.path) for part in raw_parts(dataset, file.parent)):
        return file.parent
    return Path.cwd()


def raw_parts(dataset: h5py.Dataset, folder: Path) -> list[RawPart]:
    """List the raw files of an external dataset.

    Parameters
    ----------
    dataset
        Any dataset.
    folder
        What relative names start from.

    Returns
    -------
    list of RawPart
        In the order of the dataset's bytes. It is empty if the dataset is not external.
    """
    with decoding_structure():
        entries = dataset.external or ()
        total_bytes = dataset.nbytes
    parts = []
    start = 0
    for name, offset, size in entries:
        stop = min(start + size, total_bytes)
        parts.append(RawPart(folder / name, offset, start, stop))
        start = stop
    return parts


def require_raw_bytes(
    parts: list[RawPart], box: Box, shape: Shape, itemsize: int, location: Location
) -> None:
    """Make sure that the raw files hold all the bytes that a read needs.

    Parameters
    ----------
    parts
        The dataset's raw files.
    box
        What is to be read.
    shape, itemsize
        The dataset's shape, and the bytes in one voxel.
    location
        The dataset. It may be a part of the one that is being read.

    Raises
    ------
    CorruptDataError
        If a file that `box` reaches into is missing or too short.
    """
    first_voxel = last_voxel = 0
    for span, length in zip(box, shape, strict=True):
        first_voxel = first_voxel * length + span.start
        last_voxel = last_voxel * length + span.stop - 1
    start = itemsize * first_voxel
    stop = itemsize * (last_voxel + 1)
    for part in parts:
        if part.start < stop and start < part.stop:
            needed = part.offset + min(stop, part.stop) - part.start
            if not part.path.is_file() or part.path.stat().st_size < needed:
                raise CorruptDataError(
                    f"The raw file {part.path.name} is missing or cut short", location
                )
