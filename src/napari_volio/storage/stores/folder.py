"""A container that is a folder on disk."""

import io
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from napari_volio.errors import CorruptDataError
from napari_volio.storage.files import EVERYTHING, open_file, read_span
from napari_volio.storage.locations import Location
from napari_volio.storage.stores.base import Document, ReadSpan, Store
from napari_volio.storage.watching import Watch, stamp

T = TypeVar("T")


class FolderStore(Store):
    kind = "a folder"

    def __init__(self, location: Location):
        super().__init__(location)
        # The folders that had metadata. If one goes, the watch over that metadata says so.
        self._watched: set[str] = set()

    def _open(self, key: str) -> io.FileIO | None:
        path = f"{self.location.address}/{key}"
        try:
            return open_file(path)
        except (FileNotFoundError, NotADirectoryError):
            self._refuse_broken_link(key)
            return None

    def _refuse_broken_link(self, key: str) -> None:
        """A link to a disk that is gone must not pass for unwritten chunks."""
        while key:
            path = f"{self.location.address}/{key}"
            if os.path.islink(path) and not os.path.exists(path):
                raise CorruptDataError(f"{path} is a link to a missing file")
            key = key.rpartition("/")[0]
            if key in self._watched or os.path.isdir(f"{self.location.address}/{key}"):
                return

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
        with file:
            return read(partial(read_span, file), partial(read_span, file))

    def document(self, key: str) -> Document | None:
        path = f"{self.location.address}/{key}"
        written = stamp(path)
        watch = Watch.of_stamp(path, written)
        found = super().document(key)
        if found is None:
            return None
        self._watched.add(key.rpartition("/")[0])
        return Document(found.content, watch, written)

    def watch_for(self, key: str) -> Watch:
        return Watch.of_stamp(f"{self.location.address}/{key}", None)

    def folders(self, prefix: str) -> list[str]:
        with os.scandir(Path(self.location.address, prefix)) as entries:
            return [entry.name for entry in entries if os.path.isdir(entry)]

    def path(self, key: str) -> Path:
        return Path(os.path.realpath(Path(self.location.address, key)))
