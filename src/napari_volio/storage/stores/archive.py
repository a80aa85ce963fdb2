"""A container inside a zip file."""

import io
import os
import struct
import zipfile

from napari_volio.errors import ConflictError, CorruptDataError
from napari_volio.storage.files import EVERYTHING, open_file, read_at
from napari_volio.storage.locations import Location
from napari_volio.storage.stores.base import FolderIndex, Store
from napari_volio.storage.watching import Stamp

# The fixed part of a member's own header: its mark, and the lengths of what follows.
_MEMBER_HEADER = struct.Struct("<4s22xHH")
_ENCRYPTED = 1


class ZipStore(Store):
    """Keeps the zip's directory, and opens the file anew for each member."""

    kind = "a zip file"

    def __init__(self, location: Location):
        super().__init__(location)
        with open_file(location.path) as file:
            self._version = _version_of(file)
            try:
                members = zipfile.ZipFile(file).infolist()
            except zipfile.BadZipFile as error:
                raise CorruptDataError(f"{location} is a truncated or damaged zip") from error
        # Some Windows tools write backslashes.
        self._members = {member.filename.replace("\\", "/"): member for member in members}
        self._index = FolderIndex(list(self._members))

    def get(self, key: str, span: slice = EVERYTHING) -> bytes | None:
        member = self._members.get(key)
        if member is None:
            return None
        start, stop, _ = span.indices(member.file_size)
        with open_file(self.location.path) as file:
            if _version_of(file) != self._version:
                raise ConflictError(f"{self.location} has been replaced; open it again")
            header = read_at(file, member.header_offset, _MEMBER_HEADER.size)
            mark, name_length, extra_length = _MEMBER_HEADER.unpack(header)
            if mark != b"PK\3\4" or member.flag_bits & _ENCRYPTED:
                raise CorruptDataError(f"{self.location / key} is damaged or encrypted")
            data_start = file.seek(name_length + extra_length, os.SEEK_CUR)
            if member.compress_type == zipfile.ZIP_STORED and stop - start < member.file_size:
                return read_at(file, data_start + start, stop - start)
            with zipfile.ZipExtFile(file, "r", member) as content:  # it checks the CRC too
                content.seek(start)
                return content.read(stop - start)

    def folders(self, prefix: str) -> list[str]:
        return [name for name in self._index.under(prefix) if name != "__MACOSX"]


def _version_of(file: io.FileIO) -> tuple[int, int]:
    """Not its inode, so that a worker may read its own copy."""
    return Stamp.of(os.fstat(file.fileno()))[1:]
