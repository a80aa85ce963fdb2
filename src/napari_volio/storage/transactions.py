"""A file object whose changes all take effect, or none: for HDF5, which has no journal of its own.

Bytes beyond the old end go straight into the file, where nothing points to them yet. They are
called the tail. Changes to old bytes are held back, page by page, until the commit:

1. The tail is synced to the disk.
2. The old and new bytes of the held pages are stored in an undo log, which is synced too.
3. The file is checked for writes by a program that ignores locks.
4. The new bytes are written over the old ones, and synced.
5. The log is removed.

A kill before step 4 leaves the old content, and a kill after it the new. After a kill during step
4, whoever next opens the file through `shared_files` puts the old bytes back from the log.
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

# Changed pages beyond this many bytes are held in a temporary file beside the data.
_HELD_IN_MEMORY = 128 * MIB


class Transaction:
    """A file object for h5py, whose changes to old bytes take effect only on `commit`.

    It raises nothing while it reads, writes or seeks, since HDF5 would swallow the error in a
    destructor and crash later. The first error is kept for `check` and `commit`, and from then on
    the work goes on in memory. Get one from `shared_files.transaction`, which takes the locks.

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
        self._path = path
        self._file = file
        self._heed_interrupt = heed_interrupt
        self._status_before = os.fstat(file.fileno())

        self._position = 0
        self._size = self._status_before.st_size  # as HDF5 sees it
        self._old_size = self._size  # where the old bytes end, and the tail begins
        self._size_on_disk = self._size  # as we last left it

        self._needs_cleanup = False  # whether `abandon` may have a tail or a log to remove
        self._is_overtaken = False  # whether another program has written to the file meanwhile

        # The changed pages are kept in a temporary file, which `commit` or `abandon` closes.
        self._held_pages = tempfile.SpooledTemporaryFile(  # noqa: SIM115
            _HELD_IN_MEMORY, buffering=0, dir=str(path.parent)
        )
        self._slots: dict[int, int] = {}  # from a page's number to its offset in `_held_pages`
        # The changes rest on every old page that was read or written, so each has a checksum.
        self._old_checksums: dict[int, int] = {}

        self._failure: BaseException | None = None
        self._writes_after_failure: list[tuple[int, bytes]] = []  # offsets and their bytes

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Move to where the next read or write begins.

        Parameters
        ----------
        offset, whence
            As for any file.

        Returns
        -------
        int
            The new position.
        """
        if whence == os.SEEK_CUR:
            offset += self._position
        elif whence == os.SEEK_END:
            offset += self._size
        self._position = offset
        return self._position

    def tell(self) -> int:
        """Say where the next read or write begins.

        Returns
        -------
        int
            The position.
        """
        return self._position

    def flush(self) -> None:
        """Do nothing, since only the commit waits for the disk."""

    def truncate(self, size: int) -> int:
        """Set the size that the file will have after the commit.

        Parameters
        ----------
        size
            It may be below the old size. No old byte is cut off before the commit.

        Returns
        -------
        int
            The same size.
        """
        self._size = size
        return size

    def read(self, size: int) -> bytes:
        """Read from the file as it will be after the commit.

        Parameters
        ----------
        size
            The number of bytes.

        Returns
        -------
        bytes
            Always `size` of them. Those beyond the end, or that could not be read, are zeros.
        """
        start = self._position
        stop = start + size
        data = bytearray(size)
        self._position = stop
        with self._failure_kept():
            stored = read_at(self._file, start, size)
            data[: len(stored)] = stored
            for page, in_page, in_data in _cut_into_pages(start, min(stop, self._old_size)):
                if page in self._slots:
                    data[in_data] = self._held_page(page)[in_page]
                elif page not in self._old_checksums:
                    self._old_checksums[page] = self._checksum_on_disk(page)
        for offset, piece in self._writes_after_failure:
            low = max(start, offset)
            high = min(stop, offset + len(piece))
            if low < high:
                data[low - start : high - start] = piece[low - offset : high - offset]
        return bytes(data)

    def write(self, buffer: Any) -> int:
        """Hold back what goes over old bytes, and write the rest to the tail.

        Parameters
        ----------
        buffer
            Any contiguous buffer.

        Returns
        -------
        int
            Its number of bytes, even if writing them failed.
        """
        start = self._position
        data = memoryview(buffer).cast("B")
        self._position += len(data)
        self._size = max(self._size, self._position)
        if self._failure is None:
            with self._failure_kept():
                self._store(start, data)
        if self._failure is not None:  # It may be this very write that failed.
            self._writes_after_failure.append((start, bytes(data)))
        return len(data)

    def drop_unused_tail(self) -> None:
        """Cut off what lies beyond the last `truncate`, such as the tail of a killed write."""
        if self._size < self._old_size:
            self._old_size = self._size
            self._resize()
            # The last page may have become shorter.
            pages = self._old_checksums
            self._old_checksums = {page: self._checksum_on_disk(page) for page in pages}

    def check(self) -> None:
        """Raise the error that a read or write met, if any. Call this often, to stop early.

        Raises
        ------
        OSError
            If the disk failed or is full, or another program has written to the file.
        KeyboardInterrupt
            If Ctrl-C was pressed.
        """
        if self._failure is not None:
            raise self._failure
        self._heed_interrupt()

    def commit(self, durable: bool = True) -> None:
        """Make all changes take effect. If this raises, call `abandon`.

        Parameters
        ----------
        durable
            False for a draft that nobody will use after a failure. It needs no log.

        Raises
        ------
        DestinationError
            If another program has written to the file meanwhile.
        OSError
            If the disk fails or is full.
        """
        self.check()
        if self._size > self._size_on_disk:
            self._resize()
        if durable:
            self._needs_cleanup = True
            os.fsync(self._file.fileno())
            write_log(self._path, self._old_size, self._size, self._edits())
            self._refuse_if_overtaken(self._old_checksums)
            self._apply_log()
        else:
            for edit in self._edits():
                write_at(self._file, edit.offset, edit.new)
        # From here on the change stands, whatever follows.
        self._needs_cleanup = False
        if self._size < self._size_on_disk:
            with suppress(OSError):  # Unused bytes at the end do no harm.
                os.ftruncate(self._file.fileno(), self._size)
        self._held_pages.close()

    def abandon(self) -> None:
        """Drop all changes, and leave the file as it was."""
        self._held_pages.close()
        if not self._needs_cleanup:
            return
        with suppress(OSError):
            remove(log_of(self._path))
            if not self._is_overtaken:  # Otherwise the tail may hold the other program's data.
                os.ftruncate(self._file.fileno(), self._old_size)
                self._restore_times()

    def _store(self, start: int, data: memoryview) -> None:
        bytes_over_old = max(0, min(len(data), self._old_size - start))
        tail_start = start + bytes_over_old
        for page, in_page, in_data in _cut_into_pages(start, tail_start):
            self._hold(page, in_page, data[in_data])
        if bytes_over_old < len(data):
            with self._changing_the_tail():
                write_at(self._file, tail_start, data[bytes_over_old:])

    def _resize(self) -> None:
        with self._changing_the_tail():
            os.ftruncate(self._file.fileno(), self._size)

    def _apply_log(self) -> None:
        """Write the new bytes over the old ones, and put the old ones back if that fails."""
        log = UndoLog(self._path)
        try:
            log.apply(self._file)
            remove(log.path)
        except BaseException:
            # If rolling back fails too, the log and the tail must stay for whoever opens the file
            # next. So `abandon` is told to leave them alone.
            self._needs_cleanup = False
            with suppress(OSError):
                log.roll_back(self._file)
                self._restore_times()
            raise

    def _restore_times(self) -> None:
        """Give the file its old times, so that a pyramid which was built from it still counts."""
        os.utime(self._path, ns=(self._status_before.st_atime_ns, self._status_before.st_mtime_ns))

    @contextmanager
    def _failure_kept(self) -> Iterator[None]:
        """Keep the block's error for `check`, unless there is an earlier one."""
        try:
            yield
        except BaseException as error:
            if self._failure is None:
                # Its frames would keep buffers alive that HDF5 is about to free.
                self._failure = error.with_traceback(None)

    @contextmanager
    def _changing_the_tail(self) -> Iterator[None]:
        """Make sure that the tail is still ours, and note the size that the block leaves."""
        self._refuse_if_overtaken()
        self._needs_cleanup = True
        try:
            yield
        finally:
            self._size_on_disk = os.fstat(self._file.fileno()).st_size

    def _refuse_if_overtaken(self, pages: Iterable[int] = ()) -> None:
        """Look for another program's writes, since locks may be missing or turned off.

        They show in the file's identity, its size or the content of `pages`. Its time is of no
        use, because a network drive updates that late after our own writes.
        """
        status = os.stat(self._path)
        if (
            not os.path.samestat(status, self._status_before)
            or status.st_size != self._size_on_disk
            or any(self._checksum_on_disk(page) != self._old_checksums[page] for page in pages)
        ):
            self._is_overtaken = True
            raise DestinationError(
                "The file is busy, as another program wrote to it at the same time", self._path
            )

    def _old_page(self, page: int) -> bytes:
        """Read a page from the disk, without any part of it that belongs to the tail."""
        size = max(0, min(PAGE, self._old_size - page * PAGE))
        return read_at(self._file, page * PAGE, size)

    def _checksum_on_disk(self, page: int) -> int:
        return zlib.crc32(self._old_page(page))

    def _held_page(self, page: int) -> bytes:
        self._held_pages.seek(self._slots[page])
        return self._held_pages.read(PAGE)

    def _hold(self, page: int, in_page: slice, data: memoryview) -> None:
        """Change a part of our copy of a page, and make that copy if there is none yet."""
        if page in self._slots:
            slot = self._slots[page]
            content = bytearray(self._held_page(page))
        else:
            old = self._old_page(page)
            slot = len(self._slots) * PAGE
            content = bytearray(old.ljust(PAGE, b"\0"))
            self._old_checksums.setdefault(page, zlib.crc32(old))
        content[in_page] = data
        self._held_pages.seek(slot)
        written = 0
        while written < PAGE:
            written += self._held_pages.write(content[written:])
        self._slots[page] = slot

    def _edits(self) -> Iterator[Edit]:
        """Yield each held page, cut down to run from its first changed byte to its last."""
        for page in sorted(self._slots):
            old = self._old_page(page)
            new = self._held_page(page)[: len(old)]
            if new != old:
                differs = np.frombuffer(old, "u1") != np.frombuffer(new, "u1")
                start = int(differs.argmax())
                stop = len(old) - int(differs[::-1].argmax())
                yield Edit(page * PAGE + start, old[start:stop], new[start:stop], zlib.crc32(old))


def _cut_into_pages(start: int, stop: int) -> Iterator[tuple[int, slice, slice]]:
    """Cut a range of the file at the edges of pages.

    For each piece, this yields its page's number, its place within that page, and its place within
    the range.
    """
    if start >= stop:
        return
    for page in range(start // PAGE, (stop - 1) // PAGE + 1):
        page_start = page * PAGE
        low = max(start, page_start)
        high = min(stop, page_start + PAGE)
        yield page, slice(low - page_start, high - page_start), slice(low - start, high - start)
