"""What Zarr and N5 arrays share: chunks that are keys of a store."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import DTypeLike

from napari_volio.arrays.boxes import Box, Index, start_of
from napari_volio.arrays.chunked import Chunked
from napari_volio.arrays.source import Source, Voxels
from napari_volio.arrays.threads import REMOTE_REQUESTS
from napari_volio.errors import PathNotFoundError
from napari_volio.formats.stores.base import Store, join
from napari_volio.formats.stores.folder import some_chunks, write_atomically


@dataclass(frozen=True)
class Description:
    """What a format finds in one folder of a store."""

    attrs: dict[str, Any]
    open_source: Callable[[], Source] | None = None
    axes: tuple[str, ...] | None = None
    listed: tuple[str, ...] = ()  # paths below, from consolidated metadata


class InStore(Chunked):
    def __init__(
        self,
        store: Store,
        prefix: str,
        shape: Iterable[int],
        dtype: DTypeLike,
        chunks: Iterable[int],
        fill_value: Any = 0,
    ):
        super().__init__(store.label(prefix), shape, dtype, chunks, fill_value, store.path(prefix))
        self.chunk_store, self.prefix = store, prefix
        if store.is_remote:
            self.workers = REMOTE_REQUESTS
        if self.location is None:
            self.why_read_only = f"{self.label} is in {store.kind}, and cannot be written"

    def require_folder(self) -> None:
        """An unplugged disk or a deleted dataset must not pass for unwritten chunks."""
        if self.location and not self.location.is_dir():
            raise PathNotFoundError(f"{self.label} is no longer there")

    def index_of(self, numbers: Index) -> Index:
        return numbers

    def occupied(self) -> Iterator[Box]:
        found = some_chunks(self.location) if self.location else ()
        return self.largest_first((self.index_of(numbers), size) for numbers, size in found)


class OneKeyPerChunk(InStore):
    @abstractmethod
    def key(self, index: Index) -> str: ...

    @abstractmethod
    def decode(self, data: bytes, index: Index) -> Voxels: ...

    @abstractmethod
    def encode(self, values: Voxels) -> Any: ...

    def fetch(self, index: Index) -> bytes | None:
        return self.chunk_store.get(join(self.prefix, self.key(index)))

    def load(self, indices: Sequence[Index]) -> Iterator[Voxels | None]:
        self.require_folder()
        for index in indices:
            data = self.fetch(index)
            yield None if data is None else self.decode(data, index)

    def store(self, box: Box, values: Voxels) -> None:
        self.require_folder()
        index = tuple(at // size for at, size in zip(start_of(box), self.chunks, strict=True))
        path = self.location / self.key(index)  # type: ignore[operator]
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, self.encode(values))
