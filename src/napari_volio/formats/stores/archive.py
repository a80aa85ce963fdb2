"""A container inside a zip file."""

import os
import zipfile
from typing import Any

from napari_volio.errors import CorruptDataError
from napari_volio.formats.stores.base import EVERYTHING, FolderIndex, Store


class ZipStore(Store):
    kind = "a zip file"

    def __init__(self, location: str):
        super().__init__(location)
        self._open: dict[int, zipfile.ZipFile] = {}
        # Some Windows tools write backslashes.
        self._members = {name.replace("\\", "/"): name for name in self._zip().namelist()}
        self._index = FolderIndex(list(self._members))

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_open": {}}

    def _zip(self) -> zipfile.ZipFile:
        # One a process: a forked child would share its parent's file position.
        if os.getpid() not in self._open:
            try:
                self._open[os.getpid()] = zipfile.ZipFile(self.location)
            except zipfile.BadZipFile as error:
                raise CorruptDataError(f"{self.location} is a truncated or damaged zip") from error
        return self._open[os.getpid()]

    def get(self, key: str, span: slice = EVERYTHING) -> bytes | None:
        if key not in self._members:
            return None
        member = self._zip().getinfo(self._members[key])
        start, stop, _ = span.indices(member.file_size)
        with self._zip().open(member) as file:
            file.seek(start)
            return file.read(stop - start)

    def folders(self, prefix: str) -> list[str]:
        return [name for name in self._index.under(prefix) if name != "__MACOSX"]
