"""A container that is a folder on disk."""

import io
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from napari_volio.errors import CorruptDataError, MetadataError, reading_metadata
from napari_volio.storage.files import EVERYTHING, open_file, read_span
from napari_volio.storage.locations import Location
from napari_volio.storage.stores.base import Document, ReadSpan, Store
from napari_volio.storage.watching import Watch, stamp

T = TypeVar("T")


class FolderStore(Store):
    """A store in which each key is a file.

    Parameters
    ----------
    location
        The container's folder.

    Examples
    --------
    >>> Path("a.zarr/raw").mkdir(parents=True)
    >>> _ = Path("a.zarr/raw/0.0").write_bytes(b"voxels")
    >>> store = FolderStore(Location.of("a.zarr"))
    >>> store.folders(""), store.get("raw/0.0", slice(0, 3)), store.get("raw/0.1")
    (['raw'], b'vox', None)
    """

    kind = "a folder"

    def __init__(self, location: Location):
        super().__init__(location)
        # Folders whose metadata is watched. The watch notices if one of them disappears, so the
        # search for a broken link can stop there.
        self._watched_folders: set[str] = set()

    def get(self, key: str, span: slice = EVERYTHING) -> bytes | None:
        file = self._open(key)
        if file is None:
            return None
        with file:
            return file.readall() if span == EVERYTHING else read_span(file, span)

    def read_parts(self, key: str, read: Callable[[ReadSpan, ReadSpan], T]) -> T:
        file = self._open(key)
        if file is None:
            return read(lambda _: None, lambda _: None)
        # An open file keeps its content, even if another file is given its name.
        with file:
            from_file = partial(read_span, file)
            return read(from_file, from_file)  # the index and the rest are read in the same way

    def document(self, key: str) -> Document | None:
        path = self._address_of(key)
        with reading_metadata(self.location / key):
            written = stamp(path)  # This comes first, so that a change during the read is noticed.
        watch = Watch.of_stamp(path, written)
        found = super().document(key)
        if found is None:
            return None
        self._watched_folders.add(_parent_of(key))
        return Document(found.content, watch, written)

    def watch_for(self, key: str) -> Watch:
        return Watch.of_stamp(self._address_of(key), None)

    def folders(self, prefix: str) -> list[str]:
        folder = Path(self.location.address, prefix)
        with reading_metadata(self.location / prefix), os.scandir(folder) as entries:
            return [entry.name for entry in entries if os.path.isdir(entry)]

    def path(self, key: str) -> Path:
        try:
            return Path(os.path.realpath(Path(self.location.address, key)))
        except ValueError as error:  # Metadata may name a key with a null character in it.
            raise MetadataError(f"No file can have the name {key!r:.80}", self.location) from error

    def _address_of(self, key: str) -> str:
        """Join the folder and a key as text, since making a `Path` for each chunk is slow."""
        return f"{self.location.address}/{key}"

    def _open(self, key: str) -> io.FileIO | None:
        try:
            return open_file(self._address_of(key))
        except (FileNotFoundError, NotADirectoryError):
            self._refuse_broken_link(key)
            return None

    def _refuse_broken_link(self, key: str) -> None:
        """Keep a link to a disk that is gone from passing for unwritten chunks.

        The link may be the missing key itself, or any missing folder above it.
        """
        while key:
            path = self._address_of(key)
            if os.path.islink(path) and not os.path.exists(path):
                raise CorruptDataError("A link leads to a missing file", path)
            key = _parent_of(key)
            if key in self._watched_folders or os.path.isdir(self._address_of(key)):
                return


def _parent_of(key: str) -> str:
    return key.rpartition("/")[0]
