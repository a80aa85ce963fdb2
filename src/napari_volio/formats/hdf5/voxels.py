"""The voxels of an HDF5 dataset."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from napari_volio import limits
from napari_volio.arrays.boxes import (
    Box,
    Index,
    cell_box,
    clip_shape,
    cut_into_cells,
    multiply,
    overlap,
    relative_to,
    shape_of,
    shifted,
    slabs,
    start_of,
    whole_box,
    with_span,
)
from napari_volio.arrays.sources.base import Piece, Voxels
from napari_volio.arrays.sources.stored import Stored
from napari_volio.arrays.threads import Task, run_all
from napari_volio.errors import ConflictError, CorruptDataError, DatasetNotFoundError, VolioError
from napari_volio.formats.hdf5 import parts as hdf5_parts
from napari_volio.formats.hdf5.files import Address, read_file, read_files, resolve_links, updating
from napari_volio.formats.hdf5.filters import Filters
from napari_volio.storage.locations import Location
from napari_volio.storage.staging import is_draft
from napari_volio.storage.watching import Watch

_SAMPLED_CHUNKS = 4096
# A writer waits for the reads that are under way, so each is kept short.
_SLAB_BYTES = 32 * limits.MIB
_PARTS_AT_ONCE = 32  # each takes two file descriptors


def open_dataset(address: Address, location: Location) -> Hdf5Dataset:
    """The dataset at an address without links."""

    def describe(file: h5py.File) -> Hdf5Dataset:
        dataset = file.get(address.name)
        if not isinstance(dataset, h5py.Dataset):
            raise DatasetNotFoundError(f"{location} is no longer there")
        kind = Hdf5Dataset
        if dataset.is_virtual or dataset.external:
            kind = Hdf5InParts
        elif dataset.chunks:
            kind = Hdf5Chunks
        return kind(address, location, dataset, watch)

    watch = Watch.of_file(address.file)
    return read_file(address.file, describe)


@dataclass
class _Block:
    """Voxels on their way into the file; `packed` if they are a whole chunk, compressed."""

    leaf: Hdf5Dataset
    box: Box
    values: Voxels
    packed: Any = None


class Hdf5Dataset(Stored):
    """Contiguous: h5py reads just the rows that are asked for."""

    def __init__(self, address: Address, location: Location, dataset: h5py.Dataset, watch: Watch):
        shape = dataset.shape or ()
        chunks = dataset.chunks or clip_shape((*[1] * len(shape), 256, 4096)[2:], shape)
        fill_value = dataset.fillvalue if dataset.dtype.kind in "biuf" else 0
        disk_paths = [address.disk_path, *self.other_disk_paths()]
        super().__init__(location, shape, dataset.dtype, chunks, fill_value, disk_paths, watch)
        self.address = address
        self.transacted_files = (Path(os.path.realpath(address.file)),)
        self.filters = Filters.of(dataset)
        self._storage = _storage_of(dataset)
        self.edition = os.stat(address.file).st_ino, h5py.h5o.get_info(dataset.id).addr

    def other_disk_paths(self) -> list[Path]:
        return []

    @property
    def layout(self) -> object:
        return self.disk_paths, self._storage, self.fill_value.tobytes()

    def is_like(self, other: Stored) -> bool:
        """A dataset that has grown, as it does under SWMR, still has our voxels."""
        return super().is_like(other) and not any(map(int.__lt__, other.shape, self.shape))

    def reopen(self) -> Stored:
        return open_dataset(self.address, self.location)

    def dataset(self, file: h5py.File) -> h5py.Dataset:
        """Ours in the open `file`. Raises `ConflictError` if it is stored otherwise now."""
        dataset = file.get(self.address.name)
        if (
            not isinstance(dataset, h5py.Dataset)
            or _storage_of(dataset) != self._storage
            or any(map(int.__lt__, dataset.shape, self.shape))
        ):
            raise ConflictError(f"{self.location} has been replaced or changed; open it again")
        return dataset

    def read_tasks(self, box: Box, out: Voxels, cached: bool) -> list[Task]:
        return [
            partial(self._read_slab, slab, out[relative_to(slab, start_of(box))])
            for slab in self.slabs_of(box)
        ]

    def slabs_of(self, box: Box) -> Iterator[Box]:
        return slabs(box, _SLAB_BYTES // self.dtype.itemsize)

    def prefetch_tasks(self, box: Box) -> list[Task]:
        return []

    def _read_slab(self, box: Box, out: Voxels) -> None:
        with self.reading():
            out[...] = self.read_rows(box)
        self.verify()

    def read_rows(self, box: Box) -> Any:
        return read_file(self.address.file, lambda file: self.dataset(file)[box])

    def files_under(self, box: Box) -> tuple[Path, ...]:
        return self.transacted_files

    @property
    def written_with(self) -> Hashable:
        return self.transacted_files

    def write_tasks(self, pieces: Sequence[Piece]) -> list[Task]:
        return [partial(_write_in_one_transaction, self.address.file, pieces)]

    def blocks_of(self, box: Box, values: Voxels) -> Iterator[_Block]:
        for slab in self.slabs_of(box):
            yield _Block(self, slab, values[relative_to(slab, start_of(box))])

    def pack(self, block: _Block) -> None:
        """Compress what can be, before the file is locked."""


def _storage_of(dataset: h5py.Dataset) -> object:
    return dataset.maxshape, dataset.dtype, dataset.chunks, Filters.of(dataset).codes


def _write_in_one_transaction(path: Path, pieces: Sequence[Any]) -> None:
    """`pieces` are of any datasets in the file `path`."""
    leaves: list[Hdf5Dataset] = list(dict.fromkeys(leaf for leaf, _, _ in pieces))
    blocks = [block for leaf, box, values in pieces for block in leaf.blocks_of(box, values)]
    run_all([partial(block.leaf.pack, block) for block in blocks])

    def check() -> None:
        for leaf in leaves:
            leaf.verify()

    def accept() -> None:
        for leaf in leaves:
            leaf.accept_own_write(leaf.address.file)

    with ExitStack() as stack:
        for leaf, box, _ in pieces:
            stack.enter_context(leaf.writing(box))
        with updating(path, check, accept) as (file, changes):
            datasets = {leaf: leaf.dataset(file) for leaf in leaves}
            for block in blocks:
                if block.packed is None:
                    datasets[block.leaf][block.box] = block.values
                else:
                    datasets[block.leaf].id.write_direct_chunk(start_of(block.box), block.packed)
                changes.check()


class Hdf5Chunks(Hdf5Dataset):
    """Takes chunks still compressed, and decodes them outside h5py's global lock."""

    read_tasks = Stored.read_tasks
    prefetch_tasks = Stored.prefetch_tasks

    def load(self, indices: Sequence[Index]) -> Iterator[Voxels | None]:
        def take_all(file: h5py.File) -> list[bytes | Voxels | None]:
            dataset = self.dataset(file)
            return [self._take(dataset, index) for index in indices]

        for item in read_file(self.address.file, take_all):
            if isinstance(item, bytes):
                yield self.filters.decode(item, self.location).astype(self.dtype, copy=False)
            else:
                yield item

    def _take(self, dataset: h5py.Dataset, index: Index) -> bytes | Voxels | None:
        try:
            skipped, data = dataset.id.read_direct_chunk(multiply(index, self.chunks))
        except (RuntimeError, OSError, MemoryError, OverflowError, SystemError):
            # Unwritten or damaged; h5py's ordinary read tells which. In a dataset with no chunks
            # yet, h5py allocates a size that HDF5 has not set, so it fails in any of these ways.
            pass
        else:
            if not skipped and self.filters.can_decode:
                return bytes(data)
            if not skipped:
                self.filters.refuse_oversized(data, self.location)
        chunk: Voxels = dataset[cell_box(index, self.chunks, self.shape)]
        chunk, bits = chunk.astype(self.dtype, copy=False), f"u{self.dtype.itemsize}"
        return None if (chunk.view(bits) == self.fill_value.view(bits)).all() else chunk

    def blocks_of(self, box: Box, values: Voxels) -> Iterator[_Block]:
        for _, _, in_box in cut_into_cells(box, self.chunks):
            yield _Block(self, shifted(in_box, start_of(box)), values[in_box])

    def pack(self, block: _Block) -> None:
        is_whole = block.values.shape == self.chunks
        if not is_whole and is_draft(self.address.file):
            # Only in a file of ours are edge chunks known to be filtered like the rest.
            index = tuple(np.floor_divide(start_of(block.box), self.chunks).tolist())
            is_whole = block.box == cell_box(index, self.chunks, self.shape)
        if is_whole and self.filters.can_encode:
            block.packed = self.filters.encode(self.padded(block.values), self.location)

    def occupied(self) -> Iterator[Box]:
        sizes: list[tuple[Index, int]] = []

        def note(info: Any) -> bool | None:
            pairs = zip(info.chunk_offset, self.chunks, strict=True)
            sizes.append((tuple(at // size for at, size in pairs), info.size))
            return len(sizes) >= _SAMPLED_CHUNKS or None

        read_file(self.address.file, lambda file: self.dataset(file).id.chunk_iter(note))
        return self.largest_first(sizes)


class Hdf5InParts(Hdf5Dataset):
    """Virtual, or stored in external raw files. The parts under a box are checked at each read."""

    def __init__(self, address: Address, location: Location, dataset: h5py.Dataset, watch: Watch):
        self.virtual_parts = hdf5_parts.virtual_parts(dataset, address.file, location)
        self.raw_folder = hdf5_parts.raw_folder(dataset, address.file)
        self.raw_parts = hdf5_parts.raw_parts(dataset, self.raw_folder)
        super().__init__(address, location, dataset, watch)
        self.why_read_only = f"{location} is made of other files or datasets, and cannot be written"

    def other_disk_paths(self) -> list[Path]:
        virtual = [part.address.disk_path for part in self.virtual_parts]
        raw = [Path(os.path.realpath(part.path)) for part in self.raw_parts]
        return sorted({*virtual, *raw})

    def indirect_disk_paths(self) -> list[Path]:
        """Where the voxels really are, if a part is a link or is itself made of parts."""
        found: set[Path] = set()
        seen: set[Path] = set()
        waiting = list(self.virtual_parts)
        while waiting:
            part = waiting.pop()
            if part.address.disk_path in seen:
                continue
            seen.add(part.address.disk_path)
            with suppress(VolioError):  # a read says what is missing
                opened = open_dataset(resolve_links(part.address), part.location)
                found.update(opened.disk_paths)
                if isinstance(opened, Hdf5InParts):
                    waiting += opened.virtual_parts
        return sorted(found)

    @property
    def layout(self) -> object:
        return super().layout, self.virtual_parts, self.raw_parts

    def _parts_under(self, box: Box) -> list[hdf5_parts.VirtualPart]:
        return [part for part in self.virtual_parts if overlap(part.box, box)]

    def slabs_of(self, box: Box) -> Iterator[Box]:
        for slab in super().slabs_of(box):
            yield from self._with_few_parts(slab)

    def _with_few_parts(self, box: Box) -> Iterator[Box]:
        count = len(self._parts_under(box))
        for axis, span in enumerate(box if count > _PARTS_AT_ONCE else ()):
            middle = (span.start + span.stop) // 2
            halves = (
                with_span(box, axis, span.start, middle),
                with_span(box, axis, middle, span.stop),
            )
            if all(shape_of(halves[0])) and min(map(len, map(self._parts_under, halves))) < count:
                for half in halves:
                    yield from self._with_few_parts(half)
                return
        yield box

    def _checked_files(self, box: Box, depth: int = 0) -> list[Path]:
        """The HDF5 files that a read of `box` needs, each of which has its part just now."""
        hdf5_parts.require_raw_bytes(
            self.raw_parts, box, self.shape, self.dtype.itemsize, self.location
        )
        files = [self.address.file]
        for part in self._parts_under(box):
            try:
                opened = open_dataset(resolve_links(part.address), part.location)
            except (DatasetNotFoundError, FileNotFoundError) as error:
                raise CorruptDataError(
                    f"{self.location}: its part {part.location} is missing"
                ) from error
            part.require_fit(opened.shape, self.location)
            files += [part.address.file, opened.address.file]
            if isinstance(opened, Hdf5InParts):
                if depth >= limits.NESTING:
                    raise CorruptDataError(f"{self.location}: its parts go in a circle")
                files += opened._checked_files(whole_box(opened.shape), depth + 1)
        return files

    def read_rows(self, box: Box) -> Any:
        def read(files: dict[Path, h5py.File]) -> Any:
            file = files[self.address.file]
            self.dataset(file)
            access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
            if self.raw_parts and self.raw_folder != Path.cwd():
                access.set_efile_prefix(os.fsencode(self.raw_folder))
            return h5py.Dataset(h5py.h5d.open(file.id, self.address.name.encode(), access))[box]

        # With the parts open as HDF5 will open them, it cannot fail to and read fill values.
        return read_files(self._checked_files(box), read)
