"""A file object whose changes all take effect, or none: for HDF5, which has no journal of its own.

Bytes beyond the old end go straight into the file, where nothing points to them yet. Changes to
old bytes are held back until the commit, which logs them before it applies them.
"""

import io
import os
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from napari_volio.errors import DestinationError
from napari_volio.limits import MIB
from napari_volio.storage.files import read_at, remove, write_at
from napari_volio.storage.undo_log import PAGE, Edit, UndoLog, log_of, write_log

_HELD_IN_MEMORY = 128 * MIB


class Transaction:
    """Reads, writes and seeks like a file, but raises nothing while doing so.

    HDF5 would swallow an error in a destructor, and crash later. So the first one is kept for
    `check` and `commit`, and from then on the work goes on in memory.

    Parameters
    ----------
    path
        Where `file` is.
    file
        Open for reading and writing. The caller keeps other writers and readers away from it.
    heed_interrupt
        Raises if Ctrl-C was pressed, which HDF5 must not meet either.
    """

    def __init__(self, path: Path, file: io.FileIO, heed_interrupt: Callable[[], None]):
        self._path, self._file, self._heed_interrupt = path, file, heed_interrupt
        self._status_before = os.fstat(file.fileno())
        self._size = self._old_size = self._size_on_disk = self._status_before.st_size
        self._position = 0
        self._failure: BaseException | None = None
        self._is_touched = self._is_overtaken = False
        # `commit` or `abandon` closes it.
        self._held = tempfile.SpooledTemporaryFile(  # noqa: SIM115
            _HELD_IN_MEMORY, buffering=0, dir=str(path.parent)
        )
        self._slots: dict[int, int] = {}  # from a page's number to its offset in `_held`
        self._old_checksums: dict[int, int] = {}  # of every page that the changes rest on
        self._after_failure: list[tuple[int, bytes]] = []

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def flush(self) -> None:
        """Nothing reaches the disk before the commit."""

    def truncate(self, size: int) -> int:
        self._size = size
        return size

    def read(self, size: int) -> bytes:
        start, data = self._position, bytearray(size)
        self._position += size
        with self._failure_kept():
            stored = read_at(self._file, start, size)
            data[: len(stored)] = stored
            for page, in_page, in_data in _pages(start, min(start + size, self._old_size)):
                if page in self._slots:
                    data[in_data] = self._held_page(page)[in_page]
                elif page not in self._old_checksums:
                    self._old_checksums[page] = zlib.crc32(self._old_page(page))
        for offset, piece in self._after_failure:
            low, high = max(start, offset), min(start + size, offset + len(piece))
            if low < high:
                data[low - start : high - start] = piece[low - offset : high - offset]
        return bytes(data)

    def write(self, buffer: Any) -> int:
        start, data = self._position, memoryview(buffer).cast("B")
        self._position += len(data)
        self._size = max(self._size, self._position)
        if self._failure is None:
            with self._failure_kept():
                over_old = max(0, min(len(data), self._old_size - start))
                for page, in_page, in_data in _pages(start, start + over_old):
                    self._hold(page, in_page, data[in_data])
                if over_old < len(data):
                    with self._changing_the_file():
                        write_at(self._file, start + over_old, data[over_old:])
        if self._failure is not None:
            self._after_failure.append((start, bytes(data)))
        return len(data)

    def drop_unused_tail(self) -> None:
        """Cut off what lies beyond the last `truncate`, such as a killed write left."""
        if self._size < self._old_size:
            self._old_size = self._size
            self._resize()
            pages = self._old_checksums
            self._old_checksums = {page: zlib.crc32(self._old_page(page)) for page in pages}

    def _resize(self) -> None:
        with self._changing_the_file():
            os.ftruncate(self._file.fileno(), self._size)

    def check(self) -> None:
        """Raise the error that a read or write met, if any. Call this often, to stop early."""
        if self._failure is not None:
            raise self._failure
        self._heed_interrupt()

    def commit(self, durable: bool = True) -> None:
        """Make all changes take effect. If this raises, call `abandon`.

        Parameters
        ----------
        durable
            False for a draft that nobody will use after a failure. It needs no log.
        """
        self.check()
        if self._size > self._size_on_disk:
            self._resize()
        if durable:
            self._is_touched = True
            os.fsync(self._file.fileno())
            write_log(self._path, self._old_size, self._size, self._edits())
            self._refuse_if_overtaken(self._old_checksums)
            self._apply_log()
        else:
            for edit in self._edits():
                write_at(self._file, edit.offset, edit.new)
        # The change stands now, whatever follows.
        self._is_touched = False
        if self._size < self._size_on_disk:
            with suppress(OSError):
                os.ftruncate(self._file.fileno(), self._size)
        self._held.close()

    def _apply_log(self) -> None:
        log = UndoLog(self._path)
        try:
            log.apply(self._file)
            remove(log.path)
        except BaseException:
            # If this fails too, the log and the new tail stay for whoever opens the file next.
            self._is_touched = False
            with suppress(OSError):
                log.roll_back(self._file)
                self._restore_times()
            raise

    def abandon(self) -> None:
        """Leave the file as it was."""
        self._held.close()
        if not self._is_touched:
            return
        with suppress(OSError):
            remove(log_of(self._path))
            if not self._is_overtaken:  # or the tail may be the other program's by now
                os.ftruncate(self._file.fileno(), self._old_size)
                self._restore_times()

    def _restore_times(self) -> None:
        """So that a pyramid which was built from the file still counts."""
        os.utime(self._path, ns=(self._status_before.st_atime_ns, self._status_before.st_mtime_ns))

    @contextmanager
    def _failure_kept(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            # Its frames would keep buffers alive that HDF5 is about to free.
            self._failure = self._failure or error.with_traceback(None)

    @contextmanager
    def _changing_the_file(self) -> Iterator[None]:
        self._refuse_if_overtaken()
        self._is_touched = True
        try:
            yield
        finally:
            self._size_on_disk = os.fstat(self._file.fileno()).st_size

    def _refuse_if_overtaken(self, pages: Iterable[int] = ()) -> None:
        """Locks may be missing or turned off, so another program's writes are looked for.

        Not by the file's time, which a network drive updates late after our own writes.
        """
        status = os.stat(self._path)
        if (
            not os.path.samestat(status, self._status_before)
            or status.st_size != self._size_on_disk
            or any(zlib.crc32(self._old_page(page)) != self._old_checksums[page] for page in pages)
        ):
            self._is_overtaken = True
            raise DestinationError(
                f"{self._path} is busy: another program wrote to it at the same time"
            )

    def _old_page(self, page: int) -> bytes:
        size = max(0, min(PAGE, self._old_size - page * PAGE))
        return read_at(self._file, page * PAGE, size)

    def _held_page(self, page: int) -> bytes:
        self._held.seek(self._slots[page])
        return self._held.read(PAGE)

    def _hold(self, page: int, in_page: slice, data: memoryview) -> None:
        if page in self._slots:
            slot, content = self._slots[page], bytearray(self._held_page(page))
        else:
            old = self._old_page(page)
            slot, content = len(self._slots) * PAGE, bytearray(old.ljust(PAGE, b"\0"))
            self._old_checksums.setdefault(page, zlib.crc32(old))
        content[in_page] = data
        self._held.seek(slot)
        written = 0
        while written < PAGE:
            written += self._held.write(content[written:])
        self._slots[page] = slot

    def _edits(self) -> Iterator[Edit]:
        """Each held page, cut down to the bytes that differ."""
        for page in sorted(self._slots):
            old = self._old_page(page)
            new = self._held_page(page)[: len(old)]
            if new != old:
                differs = np.frombuffer(old, "u1") != np.frombuffer(new, "u1")
                span = slice(int(differs.argmax()), len(old) - int(differs[::-1].argmax()))
                yield Edit(page * PAGE + span.start, old[span], new[span], zlib.crc32(old))


def _pages(start: int, stop: int) -> Iterator[tuple[int, slice, slice]]:
    """For each page that a range touches: its number, and the overlap in page and in range."""
    if start >= stop:
        return
    for page in range(start // PAGE, (stop - 1) // PAGE + 1):
        low, high = max(start, page * PAGE), min(stop, (page + 1) * PAGE)
        yield page, slice(low - page * PAGE, high - page * PAGE), slice(low - start, high - start)
