"""The operating system's locks on an open file. They end with their process, even after a kill.

A lock has one of two extents:

- "whole" is the lock that HDF5 itself takes, so other programs heed it.
- "gate" is a lock on one byte, further out than any file reaches. Only we use it. On Windows and on
  Linux's local disks, HDF5's lock leaves that byte free. Elsewhere the two get in each other's way.
"""

import errno
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

Extent = Literal["whole", "gate"]


class NoLocksError(OSError):
    """The file system has no locks, as on some clusters."""


@contextmanager
def system_lock(
    descriptor: int, extent: Extent = "whole", *, shared: bool = False, wait: bool = True
) -> Iterator[None]:
    """Hold a lock on an open file. Threads exclude each other too, if each has opened the file.

    Parameters
    ----------
    descriptor
        The open file.
    extent
        Whether to lock the whole file, or only its gate.
    shared
        Let others share the lock, and exclude only those who need it alone.
    wait
        Wait for whoever is in the way, however long that takes.

    Raises
    ------
    BlockingIOError
        If someone else has it, and `wait` is false.
    NoLocksError
        If the file system has no locks.
    """
    _lock(descriptor, extent, shared, wait)
    try:
        yield
    finally:
        with suppress(OSError):  # Closing the file releases it too.
            _unlock(descriptor, extent)


def is_gate_apart(descriptor: int) -> bool:
    """Tell whether a file's gate is free of other programs' locks at this moment.

    On Linux's network drives, HDF5's lock covers every byte, and so the gate too. The byte after
    the gate shows this: we never hold it, so it is taken only while another program has the whole
    file.

    Parameters
    ----------
    descriptor
        The file, open for writing.

    Returns
    -------
    bool
        True if only our own readers can be in the way at the gate. Always true on Windows, and
        never on macOS.
    """
    if sys.platform != "linux":
        return sys.platform == "win32"
    try:
        _set_byte(descriptor, _GATE_BYTE + 1, fcntl.F_WRLCK, wait=False)
        _set_byte(descriptor, _GATE_BYTE + 1, fcntl.F_UNLCK, wait=False)
    except OSError:
        return False
    return True


if sys.platform == "win32":
    import ctypes
    import msvcrt
    from ctypes import wintypes

    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _FAIL_IMMEDIATELY = 1  # LOCKFILE_FAIL_IMMEDIATELY
    _EXCLUSIVE = 2  # LOCKFILE_EXCLUSIVE_LOCK
    _HELD_BY_ANOTHER = (33, 997)  # ERROR_LOCK_VIOLATION, ERROR_IO_PENDING
    _UNSUPPORTED = (1, 50, 87)  # ERROR_INVALID_FUNCTION, _NOT_SUPPORTED, _INVALID_PARAMETER
    _LAST_BYTE = 2**64 - 1

    class _Overlapped(ctypes.Structure):
        """Windows' OVERLAPPED structure, which carries the first byte of a lock."""

        _fields_ = (
            ("internal", ctypes.c_size_t),
            ("internal_high", ctypes.c_size_t),
            ("offset", ctypes.c_uint64),
            ("event", wintypes.HANDLE),
        )

    def _range(extent: Extent) -> tuple[object, ...]:
        """Make the last three arguments of LockFileEx and UnlockFileEx, which name the bytes."""
        start, length = (_LAST_BYTE, 1) if extent == "gate" else (0, _LAST_BYTE)
        high, low = divmod(length, 2**32)
        return wintypes.DWORD(low), wintypes.DWORD(high), ctypes.byref(_Overlapped(offset=start))

    def _lock(descriptor: int, extent: Extent, shared: bool, wait: bool) -> None:
        flags = 0
        if not shared:
            flags |= _EXCLUSIVE
        if not wait:
            flags |= _FAIL_IMMEDIATELY
        handle = wintypes.HANDLE(msvcrt.get_osfhandle(descriptor))
        if _kernel.LockFileEx(handle, flags, 0, *_range(extent)):
            return
        code = ctypes.get_last_error()
        if code in _HELD_BY_ANOTHER:
            raise BlockingIOError(errno.EAGAIN, "the file is locked")
        if code in _UNSUPPORTED:
            raise NoLocksError(ctypes.FormatError(code))
        raise ctypes.WinError(code)

    def _unlock(descriptor: int, extent: Extent) -> None:
        _kernel.UnlockFileEx(wintypes.HANDLE(msvcrt.get_osfhandle(descriptor)), 0, *_range(extent))

else:
    import fcntl
    import os
    import struct

    _UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL)
    _GATE_BYTE = 2**62

    def _set_byte(descriptor: int, offset: int, kind: int, wait: bool) -> None:
        """Lock or unlock one byte with an "open file description" lock, which only Linux has.

        Unlike POSIX's own range locks, these survive the closing of another descriptor.
        """
        if sys.platform == "linux":
            # The fields of `struct flock` are the kind, whence, start, length and process.
            request = struct.pack("hhqqi4x", kind, os.SEEK_SET, offset, 1, 0)
            fcntl.fcntl(descriptor, fcntl.F_OFD_SETLKW if wait else fcntl.F_OFD_SETLK, request)

    def _lock(descriptor: int, extent: Extent, shared: bool, wait: bool) -> None:
        try:
            if extent == "gate" and sys.platform == "linux":
                _set_byte(descriptor, _GATE_BYTE, fcntl.F_RDLCK if shared else fcntl.F_WRLCK, wait)
            else:
                kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
                fcntl.flock(descriptor, kind if wait else kind | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in _UNSUPPORTED:
                raise NoLocksError(*error.args) from error
            if error.errno == errno.EACCES:  # This is how SMB says that it is taken.
                raise BlockingIOError(errno.EAGAIN, "the file is locked") from error
            raise

    def _unlock(descriptor: int, extent: Extent) -> None:
        if extent == "gate" and sys.platform == "linux":
            _set_byte(descriptor, _GATE_BYTE, fcntl.F_UNLCK, wait=False)
        else:
            fcntl.flock(descriptor, fcntl.LOCK_UN)
