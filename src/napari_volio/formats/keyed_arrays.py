"""What Zarr and N5 arrays share: chunks that are keys of a store."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import DTypeLike

from napari_volio.arrays.boxes import Box, Index, cell_box, cut_into_cells, shape_of
from napari_volio.arrays.sources.base import Source, Voxels
from napari_volio.arrays.sources.stored import Part, Stored, covers
from napari_volio.arrays.threads import REMOTE_REQUESTS
from napari_volio.errors import ConflictError, PathNotFoundError
from napari_volio.formats.container_folders import some_chunks
from napari_volio.limits import MIB
from napari_volio.storage.files import write_atomically
from napari_volio.storage.locations import Location, join_keys
from napari_volio.storage.locks import lock_beside, locked
from napari_volio.storage.staging import is_draft
from napari_volio.storage.stores.base import Document, Store
from napari_volio.storage.watching import Watch


@dataclass(frozen=True)
class Description:
    """What a format finds in one folder of a store."""

    attrs: dict[str, Any]
    watch: Watch
    open_source: Callable[[], Source] | None = None
    axes: tuple[str, ...] | None = None
    listed: tuple[str, ...] = ()  # paths below, from consolidated metadata


class StoredArray(NamedTuple):
    """An array's place in a store, its metadata, and how its format describes that place."""

    store: Store
    prefix: str
    document: Document
    describe: Callable[[Store, str], Description | None]

    @property
    def location(self) -> Location:
        return self.store.location / self.prefix


class InStore(Stored):
    """An array with one key for each chunk or shard."""

    def __init__(
        self,
        found: StoredArray,
        shape: Iterable[int],
        dtype: DTypeLike,
        chunks: Iterable[int],
        fill_value: Any = 0,
    ):
        self.chunk_store, self.prefix, document, self._describe = found
        self.folder = self.chunk_store.path(self.prefix)
        disk_paths = [self.folder] if self.folder else []
        super().__init__(
            found.location, shape, dtype, chunks, fill_value, disk_paths, document.watch
        )
        self.edition = document.written
        # Filters may widen each voxel to 16 bytes. Anything larger is no chunk of this array.
        self.most_stored_bytes = 16 * self.chunk_bytes // self.dtype.itemsize + MIB
        if self.chunk_store.is_remote:
            self.workers = REMOTE_REQUESTS
        if self.folder is None:
            self.why_read_only = (
                f"{self.location} is in {self.chunk_store.kind}, and cannot be written"
            )

    @abstractmethod
    def key(self, index: Index) -> str:
        """Of the chunk or shard `index`, below the array."""

    @abstractmethod
    def encode_unit(self, index: Index, parts: Sequence[Part]) -> Sequence[Any]:
        """The new content of a chunk or shard, as buffers."""

    @property
    def encoding(self) -> object:
        """What decides how a chunk's bytes are read, whichever library has spelled it."""
        raise NotImplementedError

    @property
    def layout(self) -> object:
        grid = self.shape, self.chunks, self.write_unit
        return self.disk_paths, grid, self.dtype, self.fill_value.tobytes(), self.encoding

    def reopen(self) -> Stored:
        if self.folder and not self.folder.is_dir():
            raise PathNotFoundError(f"{self.location} is no longer there")
        found = self._describe(self.chunk_store, self.prefix)
        source = found.open_source() if found and found.open_source else None
        if not isinstance(source, Stored):
            raise ConflictError(f"{self.location} is no longer an array")
        return source

    def path_of(self, index: Index) -> Path:
        return Path(self.disk_paths[0], self.key(index))

    def files_under(self, box: Box) -> Iterable[Path]:
        return [self.path_of(index) for index, _, _ in cut_into_cells(box, self.write_unit)]

    def write_unit_parts(self, index: Index, parts: Sequence[Part]) -> None:
        path = self.path_of(index)
        if not path.parent.is_dir():
            self.verify()  # or the folders of a deleted dataset would be made again
            path.parent.mkdir(parents=True, exist_ok=True)
        # Even a whole chunk takes the lock, or a neighbour who changes a part of it could put
        # the old rest back. But it can do without, where the file system has no locks.
        is_whole = covers(parts, shape_of(cell_box(index, self.write_unit, self.shape)))
        lock = locked(lock_beside(path), essential=not is_whole)
        with nullcontext(False) if is_draft(path) else lock as is_locked:
            try:
                pieces = self.encode_unit(index, parts)
                # If the dataset is replaced after this check, the temporary file goes with it.
                write_atomically(path, *pieces, locked=is_locked, check=self.verify)
            except FileNotFoundError:
                self.verify()
                raise

    def index_of(self, numbers: Index) -> Index:
        return numbers

    def occupied(self) -> Iterator[Box]:
        found = some_chunks(self.folder) if self.folder else ()
        return self.largest_first((self.index_of(numbers), size) for numbers, size in found)


class OneKeyPerChunk(InStore):
    @abstractmethod
    def decode(self, data: bytes, index: Index) -> Voxels: ...

    @abstractmethod
    def encode(self, values: Voxels) -> Any: ...

    def fetch_key(self, key: str) -> bytes | None:
        return self.chunk_store.get_at_most(join_keys(self.prefix, key), self.most_stored_bytes)

    def fetch(self, index: Index) -> bytes | None:
        return self.fetch_key(self.key(index))

    def load(self, indices: Sequence[Index]) -> Iterator[Voxels | None]:
        for index in indices:
            data = self.fetch(index)
            yield None if data is None else self.decode(data, index)

    def encode_unit(self, index: Index, parts: Sequence[Part]) -> Sequence[Any]:
        return [self.encode(self.merged(cell_box(index, self.chunks, self.shape), parts))]
