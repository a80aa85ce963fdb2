"""Opening an HDF5 dataset as the kind that it is: contiguous, chunked, or made of other files."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import h5py

from napari_volio import limits
from napari_volio.arrays.boxes import (
    Box,
    Index,
    cell_box,
    cut_into_cells,
    multiply,
    overlap,
    shape_of,
    shifted,
    start_of,
    whole_box,
    with_span,
)
from napari_volio.arrays.sources.base import Voxels
from napari_volio.arrays.sources.stored import Stored
from napari_volio.errors import (
    CorruptDataError,
    DatasetNotFoundError,
    MetadataError,
    VolioError,
    reading_from,
)
from napari_volio.formats.hdf5 import parts
from napari_volio.formats.hdf5.dataset import Block, DatasetPlace, Hdf5Dataset, read_box
from napari_volio.formats.hdf5.files import (
    Address,
    decoding_structure,
    read_file,
    read_files,
    resolve_links,
)
from napari_volio.storage.locations import Location
from napari_volio.storage.staging import is_draft
from napari_volio.storage.watching import Watch

_SAMPLED_CHUNKS = 4096
_PARTS_AT_ONCE = 32  # each takes two file descriptors


def open_dataset(address: Address, location: Location) -> Hdf5Dataset:
    """Open a dataset, without reading any voxels.

    Parameters
    ----------
    address
        Where it is, by a path without links.
    location
        The name that the user knows it by.

    Returns
    -------
    Hdf5Dataset
        Of the subclass that suits the way it is stored.

    Raises
    ------
    DatasetNotFoundError
        If there is no dataset at `address`.
    MetadataError
        If its properties cannot be read.
    CorruptDataError
        If it is virtual, and a part's file is missing.
    """
    reopen = partial(open_dataset, address, location)
    place = DatasetPlace(address, location, Watch.of_file(address.file), reopen)
    with reading_from(location):
        return read_file(address.file, partial(_open_in, place))


def _open_in(place: DatasetPlace, file: h5py.File) -> Hdf5Dataset:
    with decoding_structure():
        dataset = file.get(place.address.name)
    if not isinstance(dataset, h5py.Dataset):
        raise DatasetNotFoundError("The dataset is no longer there", place.location)
    with decoding_structure():
        is_in_parts = dataset.is_virtual or dataset.external
        is_chunked = dataset.chunks is not None
    if is_in_parts:
        return _Hdf5InParts(place, dataset)
    if is_chunked:
        return Hdf5Chunks(place, dataset)
    return Hdf5Dataset(place, dataset)


class Hdf5Chunks(Hdf5Dataset):
    """A chunked dataset, which is read a chunk at a time through the cache.

    h5py has one lock for all files. So chunks are taken from it still compressed, and are decoded
    outside that lock, on several threads at once.
    """

    read_tasks = Stored.read_tasks

    @property
    def has_fast_codec(self) -> bool:
        return self.filters.are_fast

    def load(self, indices: Sequence[Index]) -> Iterator[Voxels | None]:
        def take_all(file: h5py.File) -> list[bytes | Voxels | None]:
            dataset = self.dataset(file)
            return [self._take(dataset, index) for index in indices]

        for chunk in read_file(self.address.file, take_all):
            if isinstance(chunk, bytes):
                yield self.filters.decode(chunk).astype(self.dtype, copy=False)
            else:
                yield chunk

    def _take(self, dataset: h5py.Dataset, index: Index) -> bytes | Voxels | None:
        """Take a chunk's bytes if we can decode them, or else its voxels. None is a blank one."""
        skipped_filters, data = _stored_chunk(dataset, multiply(index, self.chunks))
        if data is not None:
            if self.filters.can_decode and not skipped_filters:
                return data
            self.filters.without(skipped_filters).refuse_wrong_size(data)
        chunk = read_box(dataset, cell_box(index, self.chunks, self.shape))
        chunk = chunk.astype(self.dtype, copy=False)
        return None if self.is_blank(chunk) else chunk

    def _chunk_at(self, voxel: Index) -> Index:
        return tuple(at // size for at, size in zip(voxel, self.chunks, strict=True))

    def blocks_of(self, box: Box, values: Voxels) -> Iterator[Block]:
        for _, _, in_box in cut_into_cells(box, self.chunks):
            yield Block(self, shifted(in_box, start_of(box)), values[in_box])

    def pack(self, block: Block) -> None:
        is_whole = block.values.shape == self.chunks
        if not is_whole and is_draft(self.address.file):
            # Only in a file of ours are edge chunks known to be filtered like the rest.
            index = self._chunk_at(start_of(block.box))
            is_whole = block.box == cell_box(index, self.chunks, self.shape)
        if is_whole and self.filters.can_encode:
            block.packed = self.filters.encode(self.padded(block.values))

    def occupied(self) -> Iterator[Box]:
        with reading_from(self.location):
            stored = read_file(self.address.file, lambda file: _first_chunks(self.dataset(file)))
        sizes = [(self._chunk_at(chunk.chunk_offset), chunk.size) for chunk in stored]
        return self.largest_first(sizes)


def _stored_chunk(dataset: h5py.Dataset, start: Index) -> tuple[int, bytes | None]:
    """Take the chunk at `start` as it is stored, after a bit mask of the filters it skipped."""
    try:
        skipped_filters, data = dataset.id.read_direct_chunk(start)
    except Exception:
        # It is unwritten or damaged, and h5py's ordinary read tells which. In a dataset with no
        # chunks yet, h5py allocates a size that HDF5 has not set. So even a MemoryError,
        # OverflowError or SystemError may mean no more than that.
        return 0, None
    return skipped_filters, bytes(data)


def _first_chunks(dataset: h5py.Dataset) -> list[Any]:
    """List h5py's plain records of the first chunks that are stored."""
    chunks: list[Any] = []

    def note(chunk: Any) -> bool | None:
        chunks.append(chunk)
        return True if len(chunks) >= _SAMPLED_CHUNKS else None  # only None makes h5py go on

    with decoding_structure(CorruptDataError):
        dataset.id.chunk_iter(note)
    return chunks


class _Hdf5InParts(Hdf5Dataset):
    """A virtual dataset, or one in external raw files. Each read checks the parts that it needs."""

    def __init__(self, place: DatasetPlace, dataset: h5py.Dataset):
        self._virtual_parts = parts.virtual_parts(dataset, place.address.file)
        self._raw_folder = parts.raw_folder(dataset, place.address.file)
        self._raw_parts = parts.raw_parts(dataset, self._raw_folder)
        super().__init__(place, dataset)
        self.why_read_only = "A dataset that is made of other files or datasets cannot be written"

    def _other_disk_paths(self) -> list[Path]:
        virtual = [part.address.disk_path for part in self._virtual_parts]
        raw = [Path(os.path.realpath(part.path)) for part in self._raw_parts]
        return sorted({*virtual, *raw})

    def indirect_disk_paths(self) -> list[Path]:
        """Find where the voxels really are, if a part is a link or is itself made of parts."""
        found: set[Path] = set()
        seen: set[Path] = set()
        waiting = list(self._virtual_parts)
        while waiting:
            address = waiting.pop().address
            if address.disk_path in seen:
                continue
            seen.add(address.disk_path)
            with suppress(VolioError):  # a read says what is missing
                opened = open_dataset(resolve_links(address), address.location)
                found.update(opened.disk_paths)
                if isinstance(opened, _Hdf5InParts):
                    waiting += opened._virtual_parts
        return sorted(found)

    @property
    def layout(self) -> object:
        return super().layout, self._virtual_parts, self._raw_parts

    def _parts_under(self, box: Box) -> list[parts.VirtualPart]:
        return [part for part in self._virtual_parts if overlap(part.box, box)]

    def _slabs_of(self, box: Box) -> Iterator[Box]:
        for slab in super()._slabs_of(box):
            yield from self._cut_to_few_parts(slab)

    def _cut_to_few_parts(self, box: Box) -> Iterator[Box]:
        """Halve `box` until its pieces need few enough files, or halving does not help."""
        count = len(self._parts_under(box))
        if count > _PARTS_AT_ONCE:
            for axis, span in enumerate(box):
                middle = (span.start + span.stop) // 2
                lower = with_span(box, axis, span.start, middle)
                upper = with_span(box, axis, middle, span.stop)
                if not all(shape_of(lower)):
                    continue
                if len(self._parts_under(lower)) < count or len(self._parts_under(upper)) < count:
                    yield from self._cut_to_few_parts(lower)
                    yield from self._cut_to_few_parts(upper)
                    return
        yield box

    def _checked_files(self, box: Box, depth: int = 0) -> list[Path]:
        """List the HDF5 files that a read of `box` needs, and make sure that each has its part."""
        parts.require_raw_bytes(
            self._raw_parts, box, self.shape, self.dtype.itemsize, self.location
        )
        files = [self.address.file]
        for part in self._parts_under(box):
            opened = self._open_part(part)
            files += [part.address.file, opened.address.file]
            if isinstance(opened, _Hdf5InParts):
                if depth >= limits.NESTING:
                    raise CorruptDataError("The virtual parts go in a circle", self.location)
                files += opened._checked_files(whole_box(opened.shape), depth + 1)
        return files

    def _open_part(self, part: parts.VirtualPart) -> Hdf5Dataset:
        """Open a part, which must have all the voxels that are mapped."""
        location = part.address.location
        advice = f"It is a part of {self.location}."
        try:
            opened = open_dataset(resolve_links(part.address), location)
        except (DatasetNotFoundError, FileNotFoundError) as error:
            raise CorruptDataError("A virtual part is missing", location, advice) from error
        except MetadataError as error:
            raise CorruptDataError(error.cause, location, advice) from error
        if not part.fits(opened.shape):
            cause = f"A virtual part has only the shape {opened.shape}"
            raise CorruptDataError(cause, location, advice)
        return opened

    def _read_rows(self, box: Box) -> Voxels:
        def read(files: dict[Path, h5py.File]) -> Voxels:
            file = files[self.address.file]
            self.dataset(file)  # only to check it, since it must be opened with our own settings
            access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
            if self._raw_parts and self._raw_folder != Path.cwd():
                access.set_efile_prefix(os.fsencode(self._raw_folder))
            with decoding_structure(CorruptDataError):
                dataset = h5py.Dataset(h5py.h5d.open(file.id, self.address.name.encode(), access))
            return read_box(dataset, box)

        # HDF5 reads fill values if it fails to open a part. That cannot happen while we hold all
        # the parts open in the very way that it will open them.
        return read_files(self._checked_files(box), read)
