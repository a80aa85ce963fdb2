"""What all kinds of HDF5 dataset share: knowing it again, reading rows, and writing.

`Hdf5Dataset` by itself serves a contiguous dataset. The other kinds are in `voxels`.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

import h5py
import numpy as np

from napari_volio import limits
from napari_volio.arrays.boxes import Box, Shape, clip_shape, relative_to, slabs, start_of
from napari_volio.arrays.sources.base import Piece, Voxels
from napari_volio.arrays.sources.stored import Stored
from napari_volio.arrays.threads import Task, run_all
from napari_volio.errors import ConflictError, CorruptDataError, decoding
from napari_volio.formats.hdf5.files import (
    Address,
    decoding_structure,
    failures_as_os_errors,
    read_file,
    updating,
)
from napari_volio.formats.hdf5.filters import Filters
from napari_volio.formats.hdf5.parts import is_shorter
from napari_volio.storage.locations import Location
from napari_volio.storage.watching import Watch

# A writer waits for the reads that are under way, so each is kept short.
_SLAB_BYTES = 32 * limits.MIB
# The rows and columns that stand in for a chunk, where a dataset has none.
_NOMINAL_TILE = (256, 4096)


class DatasetPlace(NamedTuple):
    """Where a dataset was found, and how to find it again.

    Attributes
    ----------
    address
        Where it really is, by a path without links.
    location
        The name that the user knows it by.
    watch
        Over its file, from before that was read.
    reopen
        Opens what is at `address` by then. It must pickle.
    """

    address: Address
    location: Location
    watch: Watch
    reopen: Callable[[], Stored]


class _Storage(NamedTuple):
    """What must stay the same for a handle to go on reading a dataset. Its shape may grow."""

    max_shape: tuple[int | None, ...]
    dtype: np.dtype[Any]
    chunks: Shape
    filter_codes: tuple[int, ...]

    @classmethod
    def of(cls, max_shape: tuple[int | None, ...], filters: Filters) -> _Storage:
        return cls(max_shape, filters.dtype, filters.chunks, filters.codes)


@dataclass
class Block:
    """Voxels on their way into the file.

    Attributes
    ----------
    leaf, box
        The dataset that they go into, and where in it.
    values
        The voxels.
    packed
        Their encoded bytes, if they are a whole chunk that we could compress ourselves.
    """

    leaf: Hdf5Dataset
    box: Box
    values: Voxels
    packed: Any = None


class Hdf5Dataset(Stored):
    """A dataset of which h5py reads just the rows that are asked for. They are not cached.

    Parameters
    ----------
    place
        Where it is.
    dataset
        The dataset in its open file. It is not kept.

    Attributes
    ----------
    address
        Where it really is, by a path without links.
    filters
        What its chunks have passed through.
    """

    def __init__(self, place: DatasetPlace, dataset: h5py.Dataset):
        with decoding_structure():
            shape = dataset.shape or ()
            max_shape = dataset.maxshape
            dtype = dataset.dtype
            chunks = dataset.chunks
            fill_value = dataset.fillvalue if dtype.kind in "biuf" else 0
            offset_in_file = h5py.h5o.get_info(dataset.id).addr
        chunks = chunks or _nominal_chunks(shape)
        disk_paths = [place.address.disk_path, *self._other_disk_paths()]
        super().__init__(place.location, shape, dtype, chunks, fill_value, disk_paths, place.watch)
        self.address = place.address
        self.transacted_files = (Path(os.path.realpath(self.address.file)),)
        self.filters = Filters.of(dataset)
        self.edition = (os.stat(self.address.file).st_ino, offset_in_file)
        self._storage = _Storage.of(max_shape, self.filters)
        self._reopen = place.reopen

    def _other_disk_paths(self) -> list[Path]:
        """List the paths besides its own that hold its voxels."""
        return []

    @property
    def layout(self) -> object:
        return self.disk_paths, self._storage, self.fill_value.tobytes()

    def is_like(self, other: Stored) -> bool:
        # A dataset that has grown, as it does under SWMR, still has our voxels.
        return super().is_like(other) and not is_shorter(other.shape, self.shape)

    def reopen(self) -> Stored:
        return self._reopen()

    def dataset(self, file: h5py.File) -> h5py.Dataset:
        """Find this dataset in its file, and make sure that it is still stored in the same way.

        Parameters
        ----------
        file
            The open file.

        Returns
        -------
        h5py.Dataset
            It can be used as long as `file` is open.

        Raises
        ------
        ConflictError
            If it is gone, has shrunk, or is stored in another way.
        CorruptDataError
            If its properties cannot be read.
        """
        with decoding_structure(CorruptDataError):
            dataset = file.get(self.address.name)
        if not isinstance(dataset, h5py.Dataset) or not self._is_stored_like(dataset):
            raise ConflictError(
                "The dataset has been replaced or changed", self.location, "Please open it again."
            )
        return dataset

    def _is_stored_like(self, dataset: h5py.Dataset) -> bool:
        with decoding_structure(CorruptDataError):
            shape = dataset.shape
            max_shape = dataset.maxshape
        storage = _Storage.of(max_shape, Filters.of(dataset, CorruptDataError))
        return storage == self._storage and not is_shorter(shape, self.shape)

    def read_tasks(self, box: Box, out: Voxels, cached: bool) -> list[Task]:
        return [
            partial(self._read_slab, slab, out[relative_to(slab, start_of(box))])
            for slab in self._slabs_of(box)
        ]

    def _slabs_of(self, box: Box) -> Iterator[Box]:
        """Cut `box` into pieces that are each read or written in one call."""
        return slabs(box, _SLAB_BYTES // self.dtype.itemsize)

    def _read_slab(self, box: Box, out: Voxels) -> None:
        with self.reading():
            out[...] = self._read_rows(box)
        self.verify()

    def _read_rows(self, box: Box) -> Voxels:
        return read_file(self.address.file, lambda file: read_box(self.dataset(file), box))

    def files_under(self, box: Box) -> tuple[Path, ...]:
        return self.transacted_files

    @property
    def written_with(self) -> Hashable:
        return self.transacted_files

    def write_tasks(self, pieces: Sequence[Piece]) -> list[Task]:
        return [partial(_write_in_one_transaction, self.address.file, pieces)]

    def blocks_of(self, box: Box, values: Voxels) -> Iterator[Block]:
        """Cut a write into the pieces that are handed to h5py one at a time.

        Parameters
        ----------
        box
            Where the voxels go.
        values
            The voxels.

        Yields
        ------
        Block
            Each piece, not yet packed.
        """
        for slab in self._slabs_of(box):
            yield Block(self, slab, values[relative_to(slab, start_of(box))])

    def pack(self, block: Block) -> None:
        """Compress a block if that is possible, so that it need not be done under the file's lock.

        Parameters
        ----------
        block
            One from `blocks_of`. The result is put into its `packed`.
        """


def read_box(dataset: h5py.Dataset, box: Box) -> Voxels:
    """Have HDF5 read and decode some voxels.

    Parameters
    ----------
    dataset
        In an open file.
    box
        It lies within the dataset.

    Returns
    -------
    numpy.ndarray
        In the stored byte order.

    Raises
    ------
    CorruptDataError
        If HDF5 fails.
    """
    with decoding("HDF5 cannot read the data"):
        values: Voxels = dataset[box]
    return values


def _nominal_chunks(shape: Shape) -> Shape:
    """Make up chunks that are a tile in the last two axes, and one voxel thick in the others."""
    padded = (1,) * len(shape) + _NOMINAL_TILE
    return clip_shape(padded[len(_NOMINAL_TILE) :], shape)


def _write_in_one_transaction(path: Path, pieces: Sequence[Piece]) -> None:
    """Store `pieces`, which may be of several datasets in the file `path`."""
    writes = [(cast(Hdf5Dataset, leaf), box, values) for leaf, box, values in pieces]
    leaves = list(dict.fromkeys(leaf for leaf, _, _ in writes))
    blocks: list[Block] = []
    for leaf, box, values in writes:
        blocks += leaf.blocks_of(box, values)
    run_all([partial(block.leaf.pack, block) for block in blocks])

    def check() -> None:
        for leaf in leaves:
            leaf.verify()

    def accept() -> None:
        for leaf in leaves:
            leaf.accept_own_write(leaf.address.file)

    with ExitStack() as stack:
        for leaf, box, _ in writes:
            stack.enter_context(leaf.writing(box))
        with updating(path, check, accept) as (file, changes):
            try:
                datasets = {leaf: leaf.dataset(file) for leaf in leaves}
            except CorruptDataError as error:
                raise OSError(error.cause) from error  # `updating` reports this as a failed write
            for block in blocks:
                _write_block(datasets[block.leaf], block)
                changes.check()


def _write_block(dataset: h5py.Dataset, block: Block) -> None:
    start = start_of(block.box)
    with failures_as_os_errors():
        if block.packed is None:
            dataset[block.box] = block.values
        else:
            dataset.id.write_direct_chunk(start, block.packed)
