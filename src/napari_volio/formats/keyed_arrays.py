"""What Zarr and N5 arrays share: JSON metadata, and chunks that are keys of a store.

Each of these formats has a function `describe`, which looks at one folder of a store and gives a
`Description`. If the folder is an array, that says how to open it as an `InStore`. The format's
`DOCUMENTS` names the files that `describe` may read, so that a server can be asked for all at once.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from numpy.typing import DTypeLike

from napari_volio.arrays.boxes import Box, Index, cell_box, cut_into_cells, shape_of
from napari_volio.arrays.sources.base import Source, Voxels
from napari_volio.arrays.sources.stored import Part, Stored, covers
from napari_volio.arrays.threads import REMOTE_REQUESTS
from napari_volio.errors import ConflictError, MetadataError, PathNotFoundError, reading_from
from napari_volio.formats.container_folders import some_chunks
from napari_volio.limits import MIB
from napari_volio.storage.documents import required
from napari_volio.storage.files import write_atomically
from napari_volio.storage.locations import Location, join_keys
from napari_volio.storage.locks import lock_beside, locked
from napari_volio.storage.staging import is_draft
from napari_volio.storage.stores.base import Document, Store
from napari_volio.storage.watching import Watch

T = TypeVar("T")

WIDEST_VOXEL_BYTES = 16  # a filter may widen each voxel to this


@dataclass(frozen=True)
class Description:
    """What a format finds in one folder of a store.

    Attributes
    ----------
    attrs
        The attributes of the group or array.
    watch
        Notices when the metadata files change.
    open_source
        Opens the voxels of an array. It is None for a group.
    axes
        The names of an array's axes, if the format states them.
    listed
        The paths below a group, from its consolidated metadata. They stand in for a listing on
        servers that give none.
    """

    attrs: dict[str, Any]
    watch: Watch
    open_source: Callable[[], Source] | None = None
    axes: tuple[str, ...] | None = None
    listed: tuple[str, ...] = ()


Describe = Callable[[Store, str], Description | None]


class StoredArray(NamedTuple):
    """An array that has been found in a store, and is yet to be opened.

    Attributes
    ----------
    store
        The container.
    prefix
        The array's path in it.
    document
        The array's metadata file.
    describe
        The function that found it, with which it can be found again.
    """

    store: Store
    prefix: str
    document: Document
    describe: Describe

    @property
    def location(self) -> Location:
        """Where the array is."""
        return self.store.location / self.prefix


def required_of_any_kind(metadata: Mapping[str, Any], key: str) -> Any:
    """Take a value that must be there, and that the caller compares with those that it knows.

    Parameters
    ----------
    metadata
        A JSON object.
    key
        The value's name.

    Returns
    -------
    The value, unchecked.

    Raises
    ------
    MetadataError
        If it is missing.
    """
    if key not in metadata:
        raise MetadataError(f"The value of {key!r} is missing")
    return metadata[key]


def optional_or_empty(metadata: Mapping[str, Any], key: str, kind: type[T]) -> T:
    """Take a list or an object for which writers have many ways of saying "none".

    Parameters
    ----------
    metadata
        A JSON object.
    key
        The value's name.
    kind
        `list` or `dict`.

    Returns
    -------
    list or dict
        An empty one if the value is missing, null, false or empty in any way.

    Raises
    ------
    MetadataError
        If it holds something of another kind.
    """
    if not metadata.get(key):
        return kind()
    return required(metadata, key, kind)


class InStore(Stored):
    """An array that has one key of a store for each chunk, or for each shard.

    A subclass gives `key`, `encoding`, `load` and `encode_unit`.

    Parameters
    ----------
    found
        The array's place and metadata.
    shape, dtype, chunks
        As the metadata states them, with the slowest axis first.
    fill_value
        What unwritten chunks hold.

    Attributes
    ----------
    chunk_store, prefix
        The container, and the array's path in it.
    folder
        The array's folder on the disk. Without one, the array cannot be written.
    most_stored_bytes
        Anything larger is no chunk of this array, and is not read to its end.
    """

    def __init__(
        self,
        found: StoredArray,
        shape: Iterable[int],
        dtype: DTypeLike,
        chunks: Iterable[int],
        fill_value: Any = 0,
    ):
        self.chunk_store = found.store
        self.prefix = found.prefix
        self._describe = found.describe
        self.folder = found.store.path(found.prefix)
        disk_paths = [self.folder] if self.folder else []
        super().__init__(
            found.location, shape, dtype, chunks, fill_value, disk_paths, found.document.watch
        )
        self.edition = found.document.written
        chunk_voxels = self.chunk_bytes // self.dtype.itemsize
        self.most_stored_bytes = WIDEST_VOXEL_BYTES * chunk_voxels + MIB
        if found.store.is_remote:
            self.workers = REMOTE_REQUESTS
        if self.folder is None:
            self.why_read_only = f"The array is in {found.store.kind}, and cannot be written"

    @property
    def is_remote(self) -> bool:
        return self.chunk_store.is_remote

    @abstractmethod
    def key(self, index: Index) -> str:
        """Name a chunk or shard.

        Parameters
        ----------
        index
            Its place in the grid of chunks or shards.

        Returns
        -------
        str
            Its key, below the array's own path.
        """

    def index_of(self, numbers: Index) -> Index:
        """Tell which chunk or shard a key names.

        Parameters
        ----------
        numbers
            The numbers in the key, from left to right.

        Returns
        -------
        tuple of int
            The place in the grid.
        """
        return numbers

    @abstractmethod
    def encode_unit(self, index: Index, parts: Sequence[Part]) -> Sequence[Any]:
        """Make the new content of a chunk or shard.

        Parameters
        ----------
        index
            Its place in the grid of chunks or shards.
        parts
            The new voxels. The rest is to stay as it is stored.

        Returns
        -------
        sequence of buffers
            They are written one after another.
        """

    @property
    @abstractmethod
    def encoding(self) -> object:
        """What decides how a chunk's bytes are read. It is equal however a library spelled it."""

    @property
    def layout(self) -> object:
        grid = self.shape, self.chunks, self.write_unit
        return self.disk_paths, grid, self.dtype, self.fill_value.tobytes(), self.encoding

    def reopen(self) -> Stored:
        if self.folder and not self.folder.is_dir():
            raise PathNotFoundError("The dataset is no longer there", self.location)
        with reading_from(self.location, "its metadata"):
            found = self._describe(self.chunk_store, self.prefix)
            source = found.open_source() if found and found.open_source else None
        if not isinstance(source, Stored):
            raise ConflictError("The dataset is no longer an array", self.location)
        return source

    def look_ahead(self) -> None:
        """Start the checks that follow a read, so that a server answers them beside the chunks."""
        self.identity.look_ahead()
        if self.placement_guard is not None:
            self.placement_guard.look_ahead()

    def _path_of(self, index: Index) -> Path:
        return Path(self.disk_paths[0], self.key(index))

    def files_under(self, box: Box) -> Iterable[Path]:
        return [self._path_of(index) for index, _, _ in cut_into_cells(box, self.write_unit)]

    def write_unit_parts(self, index: Index, parts: Sequence[Part]) -> None:
        path = self._path_of(index)
        if not path.parent.is_dir():
            self.verify()  # or the folders of a deleted dataset would be made again
            path.parent.mkdir(parents=True, exist_ok=True)
        with self._lock_for(path, index, parts) as is_locked:
            try:
                with reading_from(self.location):  # a codec's errors name no dataset
                    pieces = self.encode_unit(index, parts)
                # If the dataset is replaced after this check, the temporary file goes with it.
                write_atomically(path, *pieces, locked=is_locked, check=self.verify)
            except FileNotFoundError:
                self.verify()  # this says so if the whole dataset has gone
                raise

    def _lock_for(
        self, path: Path, index: Index, parts: Sequence[Part]
    ) -> AbstractContextManager[bool]:
        """Choose how to lock a chunk or shard. The result gives whether a lock is held."""
        if is_draft(path):  # a dataset that is still being made has only one owner
            return nullcontext(False)
        # Even a whole chunk takes the lock, or a neighbour who changes a part of it could put
        # the old rest back. But it can do without, where the file system has no locks.
        is_whole = covers(parts, shape_of(cell_box(index, self.write_unit, self.shape)))
        return locked(lock_beside(path), essential=not is_whole)

    def occupied(self) -> Iterator[Box]:
        found = some_chunks(self.folder) if self.folder else ()
        return self.largest_first((self.index_of(numbers), size) for numbers, size in found)


class OneKeyPerChunk(InStore):
    """An array without shards. A subclass gives `key`, `encoding`, `decode` and `encode`."""

    @abstractmethod
    def decode(self, data: bytes, index: Index) -> Voxels:
        """Turn the stored bytes of a chunk into its voxels.

        Parameters
        ----------
        data
            All that the chunk's key holds.
        index
            The chunk's place in the grid.

        Returns
        -------
        numpy.ndarray
            In native byte order. An edge chunk may be cut short or padded.

        Raises
        ------
        CorruptDataError
            If the bytes are damaged.
        """

    @abstractmethod
    def encode(self, values: Voxels) -> Any:
        """Turn the voxels of a chunk into the bytes to store.

        Parameters
        ----------
        values
            At the array's edge, only the voxels that lie within it.

        Returns
        -------
        buffer
            All that the chunk's key is to hold.

        Raises
        ------
        DestinationError
            If a codec refuses the voxels.
        """

    def fetch(self, index: Index) -> bytes | None:
        """Get the stored bytes of a chunk.

        Parameters
        ----------
        index
            The chunk's place in the grid.

        Returns
        -------
        bytes or None
            None if the chunk was never written.
        """
        return self._fetch_key(self.key(index))

    def _fetch_key(self, key: str) -> bytes | None:
        return self.chunk_store.get_at_most(join_keys(self.prefix, key), self.most_stored_bytes)

    def load(self, indices: Sequence[Index]) -> Iterator[Voxels | None]:
        self.look_ahead()
        for index in indices:
            data = self.fetch(index)
            yield None if data is None else self.decode(data, index)

    def encode_unit(self, index: Index, parts: Sequence[Part]) -> Sequence[Any]:
        values = self.merged(cell_box(index, self.chunks, self.shape), parts)
        return [self.encode(values)]
