"""The log that lets a half-applied change of a file be taken back. See docs/stored.md."""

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

PAGE = 4096
VERSION = 1
_MAGIC = b"VOLIUNDO"
_HEADER = struct.Struct("<8sIQQQ")  # magic, version, old size, new size, number of edits
_EDIT = struct.Struct("<QII")  # offset, length, CRC-32 of the old page
_BUFFERED_BYTES = 2**20


class Edit(NamedTuple):
    """Bytes that change within one page."""

    offset: int
    old: bytes
    new: bytes
    page_checksum: int  # of the whole old page, by which the file is recognised


class State(Enum):
    """How a file stands to a log."""

    WHOLE = "none or all of the edits are in it, or it is another file"
    HALF_APPLIED = "some of the edits are in it"
    OVERTAKEN = "some of the edits are in it, and another program has written since"


def log_of(path: Path) -> Path:
    """Not hidden, so that whoever copies the file sees that it belongs with it."""
    return path.with_name(f"{path.name}.volio-undo")


def write_log(path: Path, old_size: int, new_size: int, edits: Iterable[Edit]) -> None:
    """Store the log for the file `path`, and wait until it is on the disk."""
    with open_file(log_of(path), "x") as log:
        if os.name != "nt":  # it holds the file's voxels, so the same people may read it
            os.fchmod(log.fileno(), os.stat(path).st_mode & 0o666)
        count, position, buffer = 0, _HEADER.size, bytearray()
        for edit in edits:
            buffer += _EDIT.pack(edit.offset, len(edit.old), edit.page_checksum)
            buffer += edit.old + edit.new
            count += 1
            if len(buffer) > _BUFFERED_BYTES:
                write_at(log, position, buffer)
                position, buffer = position + len(buffer), bytearray()
        write_at(log, position, buffer)
        # The header comes last, so a log that has one is complete.
        write_at(log, 0, _HEADER.pack(_MAGIC, VERSION, old_size, new_size, count))
        os.fsync(log.fileno())
    sync_folder(path.parent)


class UndoLog:
    """The log beside the file `path`. One that was never completed has no edits."""

    def __init__(self, path: Path):
        self.path = log_of(path)
        with open_file(self.path) as log:
            header = read_at(log, 0, _HEADER.size)
        self.old_size = self.new_size = self._count = 0
        if len(header) == _HEADER.size and header.startswith(_MAGIC):
            _, version, self.old_size, self.new_size, self._count = _HEADER.unpack(header)
            if version > VERSION:
                raise MetadataError(f"{self.path} is from a newer napari-volio")

    def edits(self) -> Iterator[Edit]:
        """In the order of their offsets."""
        with io.BufferedReader(open_file(self.path)) as log:
            log.seek(_HEADER.size)
            for _ in range(self._count):
                head = log.read(_EDIT.size)
                if len(head) < _EDIT.size:
                    return
                offset, length, checksum = _EDIT.unpack(head)
                yield Edit(
                    offset, log.read(min(length, PAGE)), log.read(min(length, PAGE)), checksum
                )

    def state_of(self, file: io.FileIO) -> State:
        """Compare each edit with what the file holds there."""
        has_old = has_new = has_other = False
        for edit in self.edits():
            found = self._found(file, edit)
            if found is None:
                has_other = True
            else:
                has_old |= found != edit.new
                has_new |= found != edit.old
        if has_new and not has_other and os.fstat(file.fileno()).st_size < self.new_size:
            return State.HALF_APPLIED  # what the edits point to has been cut off
        if has_old and has_new:
            return State.OVERTAKEN if has_other else State.HALF_APPLIED
        return State.WHOLE

    def _found(self, file: io.FileIO, edit: Edit) -> bytes | None:
        """The bytes at `edit`, if each is old or new and the rest of their page is as it was."""
        page_start = edit.offset - edit.offset % PAGE
        page = read_at(file, page_start, max(0, min(PAGE, self.old_size - page_start)))
        start, stop = edit.offset - page_start, edit.offset - page_start + len(edit.old)
        found = page[start:stop]
        restored = page[:start] + edit.old + page[stop:]
        if len(found) != len(edit.old) or zlib.crc32(restored) != edit.page_checksum:
            return None
        is_ours = found in (edit.old, edit.new) or all(
            byte in pair for byte, *pair in zip(found, edit.old, edit.new, strict=False)
        )
        return found if is_ours else None

    def apply(self, file: io.FileIO) -> None:
        """Put the new bytes into the file."""
        for edit in self.edits():
            write_at(file, edit.offset, edit.new)
        os.fsync(file.fileno())

    def roll_back(self, file: io.FileIO) -> None:
        """Put the old bytes back, and remove the log. This may be interrupted and run again."""
        for edit in self.edits():
            # On a full disk, only what was written can be written again.
            if read_at(file, edit.offset, len(edit.old)) != edit.old:
                write_at(file, edit.offset, edit.old)
        os.fsync(file.fileno())
        remove(self.path)
        os.ftruncate(file.fileno(), self.old_size)
