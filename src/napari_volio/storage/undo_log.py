"""The log that lets a half-applied change of a file be taken back.

It holds the old and the new bytes of every place that changes, and is on the disk before the first
of them does. So whoever finds a log can tell how far its writer got. A half-applied change is
always taken back and never completed, because any program that has opened the file for writing
since has cut off the new bytes at its end.

docs/stored.md gives the log's format.
"""

import io
import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from napari_volio.errors import MetadataError
from napari_volio.storage.files import open_file, read_at, remove, sync_folder, write_at

# A file is held, compared and logged in pages of this many bytes.
PAGE = 4096

_VERSION = 1
_MAGIC = b"VOLIUNDO"
_HEADER = struct.Struct("<8sIQQQ")  # magic, version, old size, new size, number of edits
_EDIT_HEADER = struct.Struct("<QII")  # offset, length, CRC-32 of the old page
_BUFFERED_BYTES = 2**20
_READ_AND_WRITE_BITS = 0o666


class Edit(NamedTuple):
    """Bytes that change within one page.

    Attributes
    ----------
    offset
        Of the first of them, in the file.
    old, new
        The bytes before and after, which are equally many.
    page_checksum
        The CRC-32 of the whole old page. It tells the file from another that has taken its name.
    """

    offset: int
    old: bytes
    new: bytes
    page_checksum: int


class State(Enum):
    """How much of a log has been applied to a file."""

    WHOLE = "none or all of the edits are in it, or it is another file"
    HALF_APPLIED = "some of the edits are in it"
    OVERTAKEN = "some of the edits are in it, and another program has written since"


def log_of(path: Path) -> Path:
    """Name the log of a file.

    Parameters
    ----------
    path
        The file that is changed.

    Returns
    -------
    Path
        Beside the file. It is not hidden, so that whoever copies the file sees it.
    """
    return path.with_name(f"{path.name}.volio-undo")


def write_log(path: Path, old_size: int, new_size: int, edits: Iterable[Edit]) -> None:
    """Store the log of a file, and wait until it is on the disk.

    Parameters
    ----------
    path
        The file that is about to be changed. It must have no log.
    old_size, new_size
        Its size before and after the change.
    edits
        In the order of their offsets.
    """
    with open_file(log_of(path), "x") as log:
        if os.name != "nt":  # It holds the file's voxels, so the same people may read it.
            os.fchmod(log.fileno(), os.stat(path).st_mode & _READ_AND_WRITE_BITS)
        count = 0
        position = _HEADER.size
        buffer = bytearray()
        for edit in edits:
            buffer += _EDIT_HEADER.pack(edit.offset, len(edit.old), edit.page_checksum)
            buffer += edit.old + edit.new
            count += 1
            if len(buffer) > _BUFFERED_BYTES:
                write_at(log, position, buffer)
                position += len(buffer)
                buffer = bytearray()
        write_at(log, position, buffer)
        # The header is written last, so a log that has one is complete.
        write_at(log, 0, _HEADER.pack(_MAGIC, _VERSION, old_size, new_size, count))
        os.fsync(log.fileno())
    sync_folder(path.parent)


class UndoLog:
    """A stored log. One that was never completed has no edits.

    Parameters
    ----------
    path
        The file that the log belongs to, and not the log itself.

    Attributes
    ----------
    path
        The log's own file.
    old_size, new_size
        The size of the changed file, before and after.

    Raises
    ------
    FileNotFoundError
        If the file has no log.
    MetadataError
        If the log is of a later version.
    """

    def __init__(self, path: Path):
        self.path = log_of(path)
        self.old_size = 0
        self.new_size = 0
        self._count = 0
        with open_file(self.path) as log:
            header = read_at(log, 0, _HEADER.size)
        if len(header) == _HEADER.size and header.startswith(_MAGIC):
            _, version, self.old_size, self.new_size, self._count = _HEADER.unpack(header)
            if version > _VERSION:
                raise MetadataError("The undo log is from a newer napari-volio", self.path)

    def edits(self) -> Iterator[Edit]:
        """Read the edits one by one, since together they may not fit in memory.

        Yields
        ------
        Edit
            In the order of their offsets.
        """
        with io.BufferedReader(open_file(self.path)) as log:
            log.seek(_HEADER.size)
            for _ in range(self._count):
                header = log.read(_EDIT_HEADER.size)
                if len(header) < _EDIT_HEADER.size:
                    return
                offset, length, page_checksum = _EDIT_HEADER.unpack(header)
                length = min(length, PAGE)  # Only a damaged log claims more.
                old = log.read(length)
                new = log.read(length)
                yield Edit(offset, old, new, page_checksum)

    def state_of(self, file: io.FileIO) -> State:
        """Compare each edit with what the file holds in its place.

        Parameters
        ----------
        file
            The file that the log belongs to.

        Returns
        -------
        State
            Only a file that is `HALF_APPLIED` may be rolled back.
        """
        has_old = False
        has_new = False
        has_foreign = False
        for edit in self.edits():
            found = self._our_bytes_at(file, edit)
            if found is None:
                has_foreign = True
            else:
                # An edit that was torn in the middle counts as both.
                has_old |= found != edit.new
                has_new |= found != edit.old
        if has_new and not has_foreign and os.fstat(file.fileno()).st_size < self.new_size:
            return State.HALF_APPLIED  # What the edits point to has been cut off.
        if has_old and has_new:
            return State.OVERTAKEN if has_foreign else State.HALF_APPLIED
        return State.WHOLE

    def apply(self, file: io.FileIO) -> None:
        """Put the new bytes into the file, and wait until they are on the disk.

        Parameters
        ----------
        file
            The file that the log belongs to, open for writing.
        """
        for edit in self.edits():
            write_at(file, edit.offset, edit.new)
        os.fsync(file.fileno())

    def roll_back(self, file: io.FileIO) -> None:
        """Put the old bytes back, and remove the log. This may be interrupted and run again.

        Parameters
        ----------
        file
            The file that the log belongs to, open for writing.
        """
        for edit in self.edits():
            # Untouched places are skipped, since on a full disk even overwriting them can fail.
            if read_at(file, edit.offset, len(edit.old)) != edit.old:
                write_at(file, edit.offset, edit.old)
        os.fsync(file.fileno())
        remove(self.path)
        os.ftruncate(file.fileno(), self.old_size)

    def _our_bytes_at(self, file: io.FileIO, edit: Edit) -> bytes | None:
        """Read the bytes in an edit's place, or give None if someone else has written its page.

        They are ours if each is the old or the new byte, and the rest of the page is as it was.
        """
        if edit.offset >= self.old_size:  # Only a damaged log has such an edit.
            return None
        start = edit.offset % PAGE
        stop = start + len(edit.old)
        page_offset = edit.offset - start
        page = read_at(file, page_offset, min(PAGE, self.old_size - page_offset))
        found = page[start:stop]
        restored_page = page[:start] + edit.old + page[stop:]
        if len(found) != len(edit.old) or zlib.crc32(restored_page) != edit.page_checksum:
            return None
        if found in (edit.old, edit.new):
            return found
        for byte, old_byte, new_byte in zip(found, edit.old, edit.new, strict=False):
            if byte not in (old_byte, new_byte):
                return None
        return found
