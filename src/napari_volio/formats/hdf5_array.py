"""The voxels of an HDF5 dataset."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import imagecodecs
import numpy as np

from napari_volio.arrays.boxes import Box, Index, cell_box, clip, multiply, start_of
from napari_volio.arrays.chunked import Chunked
from napari_volio.arrays.source import Voxels
from napari_volio.arrays.threads import Task
from napari_volio.errors import ConflictError, CorruptDataError
from napari_volio.formats.codecs import compress, decompress
from napari_volio.formats.hdf5_file import reading, resolve_links, updating

_DEFLATE, _SHUFFLE, _BLOSC, _LZ4, _ZSTD = 1, 2, 32001, 32004, 32015
_CODEC_IDS = {_DEFLATE: "zlib", _BLOSC: "blosc", _ZSTD: "zstd"}
_SAMPLED_CHUNKS = 4096


def open_dataset(path: Path, name: str, label: str) -> Chunked:
    with reading(path) as file:
        dataset = file[name]
        if dataset.is_virtual:
            _require_virtual_sources(dataset, label)
        return (Hdf5Chunks if dataset.chunks else Hdf5Dataset)(path, name, label, file)


def _require_virtual_sources(dataset: h5py.Dataset, label: str) -> None:
    """HDF5 would put fill values in place of a missing file."""
    folder = Path(dataset.file.filename).parent
    for name in {source.file_name for source in dataset.virtual_sources()} - {"."}:
        places = (folder / name, folder / Path(name).name, Path(name))
        if "%b" not in name and not any(place.exists() for place in places):
            raise CorruptDataError(f"{label} is a virtual dataset, and its file {name} is missing")


class Hdf5Dataset(Chunked):
    """Contiguous or virtual: h5py reads just the rows that are asked for."""

    def __init__(self, path: Path, name: str, label: str, file: h5py.File):
        dataset = file[name]
        shape = dataset.shape or ()
        rows = clip((*[1] * len(shape), 256, 4096)[2:], shape)
        numeric = dataset.dtype.kind in "biuf"
        super().__init__(
            label,
            shape,
            dataset.dtype,
            dataset.chunks or rows,
            dataset.fillvalue if numeric else 0,
            resolve_links(file, name),
        )
        self.path, self.name = path, name
        self.stored_dtype = dataset.dtype
        self.layout = _layout(dataset)

    def dataset(self, file: h5py.File) -> h5py.Dataset:
        dataset = file.get(self.name)
        if not isinstance(dataset, h5py.Dataset) or _layout(dataset) != self.layout:
            raise ConflictError(f"{self.label} has changed since it was opened; open it again")
        return dataset

    def read_tasks(self, box: Box, out: Voxels, cached: bool) -> list[Task]:
        return [partial(self._read_rows, box, out)]

    def prefetch_tasks(self, box: Box) -> list[Task]:
        return []

    def _read_rows(self, box: Box, out: Voxels) -> None:
        with self.reading(), reading(self.path) as file:
            out[...] = self.dataset(file)[box]

    def write_tasks(self, box: Box, values: Voxels) -> list[Task]:
        return [partial(self._write_rows, box, values)]

    def _write_rows(self, box: Box, values: Voxels) -> None:
        with self.writing(box), updating(self.path) as file:
            self.dataset(file)[box] = values


def _layout(dataset: h5py.Dataset) -> tuple[Any, ...]:
    plist = dataset.id.get_create_plist()
    filters = tuple(plist.get_filter(at)[0] for at in range(plist.get_nfilters()))
    return dataset.shape, dataset.dtype, dataset.chunks, filters


class Hdf5Chunks(Hdf5Dataset):
    """Takes chunks still compressed, and decodes them outside h5py's global lock."""

    read_tasks = Chunked.read_tasks
    prefetch_tasks = Chunked.prefetch_tasks

    @property
    def filters(self) -> tuple[int, ...]:
        return self.layout[-1]  # type: ignore[no-any-return]

    def load(self, indices: Sequence[Index]) -> Iterator[Voxels | None]:
        with reading(self.path) as file:
            dataset = self.dataset(file)
            fetched = [self._take(dataset, index) for index in indices]
        return (self._decode(item) if isinstance(item, bytes) else item for item in fetched)

    def _take(self, dataset: h5py.Dataset, index: Index) -> bytes | Voxels | None:
        if set(self.filters) <= {_SHUFFLE, _LZ4, *_CODEC_IDS}:
            try:
                skipped, data = dataset.id.read_direct_chunk(multiply(index, self.chunks))
                if not skipped:
                    return data  # type: ignore[no-any-return]
            except (RuntimeError, OSError, MemoryError):
                pass  # unwritten or damaged; h5py's ordinary read tells which
        chunk: Voxels = dataset[cell_box(index, self.chunks, self.shape)]
        return None if (chunk == self.fill_value).all() else chunk.astype(self.dtype, copy=False)

    def _decode(self, data: Any) -> Voxels:
        for code in reversed(self.filters):
            if code == _SHUFFLE:
                planes = np.frombuffer(data, "u1").reshape(self.dtype.itemsize, -1)
                data = np.stack(list(planes), axis=1)
            elif code == _LZ4:
                data = imagecodecs.lz4h5_decode(data, out=self.chunk_bytes)
            else:
                data = decompress({"id": _CODEC_IDS[code]}, data, self.chunk_bytes, self.label)
        chunk = np.frombuffer(data, self.stored_dtype).reshape(self.chunks)
        return chunk.astype(self.dtype, copy=False)

    def write_tasks(self, box: Box, values: Voxels) -> list[Task]:
        index = tuple(at // size for at, size in zip(start_of(box), self.chunks, strict=True))
        if self.filters == (_DEFLATE,) and box == cell_box(index, self.chunks, self.shape):
            return [partial(self._write_deflated, box, values)]
        return super().write_tasks(box, values)

    def _write_deflated(self, box: Box, values: Voxels) -> None:
        chunk = np.ascontiguousarray(self.padded(values), self.stored_dtype)
        data = compress({"id": "zlib"}, chunk.view("u1"), self.label)
        with self.writing(box), updating(self.path) as file:
            self.dataset(file).id.write_direct_chunk(start_of(box), data)

    def occupied(self) -> Iterator[Box]:
        sizes: list[tuple[Index, int]] = []

        def note(info: Any) -> bool | None:
            pairs = zip(info.chunk_offset, self.chunks, strict=True)
            sizes.append((tuple(at // size for at, size in pairs), info.size))
            return len(sizes) >= _SAMPLED_CHUNKS or None

        with reading(self.path) as file:
            self.dataset(file).id.chunk_iter(note)
        return self.largest_first(sizes)
