"""A container inside a zip file."""

import io
import os
import struct
import zipfile
from typing import NamedTuple

from napari_volio.errors import ConflictError, CorruptDataError, decoding
from napari_volio.storage.files import EVERYTHING, open_file, read_at
from napari_volio.storage.locations import Location
from napari_volio.storage.stores.base import FolderIndex, Store

# Each member begins with a header of its own (PKWARE's APPNOTE, 4.3.7). Its fixed part has a
# signature, and the lengths of the name and the extra field that lie between it and the data.
_MEMBER_HEADER = struct.Struct("<4s22xHH")
_MEMBER_SIGNATURE = b"PK\x03\x04"
_ENCRYPTED_FLAG = 1
_MACOS_FOLDER = "__MACOSX"  # The Finder adds this to the zips that it makes.


class _Version(NamedTuple):
    """What tells a zip from its replacement. It has no inode, so a worker may read its own copy."""

    size: int
    modified: int


class ZipStore(Store):
    """A store in which each key is a member of a zip file.

    It keeps the zip's directory, and opens the file anew for each member.

    Parameters
    ----------
    location
        The zip file.

    Raises
    ------
    CorruptDataError
        If its directory cannot be read.
    """

    kind = "a zip file"

    def __init__(self, location: Location):
        super().__init__(location)
        with open_file(location.path) as file:
            self._version = _version_of(file)
            with decoding("The file is a truncated or damaged zip", location):
                members = zipfile.ZipFile(file).infolist()
        # Some Windows tools write backslashes.
        self._members = {member.filename.replace("\\", "/"): member for member in members}
        self._index = FolderIndex(list(self._members))

    def get(self, key: str, span: slice = EVERYTHING) -> bytes | None:
        member = self._members.get(key)
        if member is None:
            return None
        location = self.location / key
        start, stop, _ = span.indices(member.file_size)
        size = stop - start
        with open_file(self.location.path) as file:
            if _version_of(file) != self._version:
                raise ConflictError("The zip has been replaced", self.location, "Open it again.")
            data_start = self._seek_to_data(file, member, location)
            if member.compress_type == zipfile.ZIP_STORED and size < member.file_size:
                # A part of a shard is read directly, since zipfile would read all that precedes it.
                if data_start + stop > self._version.size:
                    raise CorruptDataError("A member of the zip is truncated", location)
                return read_at(file, data_start + start, size)
            with (
                decoding("A member of the zip cannot be unpacked", location),
                zipfile.ZipExtFile(file, "r", member) as content,  # It checks the CRC too.
            ):
                content.seek(start)
                return content.read(size)

    def folders(self, prefix: str) -> list[str]:
        return [name for name in self._index.under(prefix) if name != _MACOS_FOLDER]

    def _seek_to_data(self, file: io.FileIO, member: zipfile.ZipInfo, location: Location) -> int:
        """Check a member's header, move past it, and return the position of the member's data."""
        if member.flag_bits & _ENCRYPTED_FLAG:
            raise CorruptDataError("A member of the zip is encrypted", location)
        header = b""
        if 0 <= member.header_offset < self._version.size:
            header = read_at(file, member.header_offset, _MEMBER_HEADER.size)
        if len(header) < _MEMBER_HEADER.size or not header.startswith(_MEMBER_SIGNATURE):
            raise CorruptDataError("A member of the zip has a damaged header", location)
        _, name_length, extra_length = _MEMBER_HEADER.unpack(header)
        return file.seek(name_length + extra_length, os.SEEK_CUR)


def _version_of(file: io.FileIO) -> _Version:
    status = os.fstat(file.fileno())
    return _Version(status.st_size, status.st_mtime_ns)
