"""Locks that live beside the data, so that all who can reach it exclude each other.

A lock is an empty hidden file with the system's lock on it, and its holder removes it. One that a
kill leaves behind blocks nobody, and goes with the next use.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from napari_volio.errors import BusyError
from napari_volio.storage.files import retry_while_in_use
from napari_volio.storage.forks import kept_from_children, per_process
from napari_volio.storage.system_locks import NoLocksError, system_lock

MARKER_SECONDS = 120.0
_NO_LINKS = getattr(os, "O_NOFOLLOW", 0)


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.held: set[Path] = set()


_this_thread = per_process(_ThreadState)


def lock_beside(path: Path, purpose: str = "lock") -> Path:
    """The name of the lock for the file `path`."""
    return path.with_name(f".{path.name}.volio-{purpose}")


@contextmanager
def locked(lock: Path, *, wait: bool = True, essential: bool = True) -> Iterator[bool]:
    """Exclude other threads, processes, users and machines. A thread may take its lock again.

    Parameters
    ----------
    lock
        The lock's file. Its folder must exist.
    wait
        Wait for the holder, however long that takes.
    essential
        On a file system without locks, exclude others by a marker file instead. If false, go on
        unlocked there.

    Yields
    ------
    bool
        Whether others are excluded.

    Raises
    ------
    BusyError
        If it is held and `wait` is false, or if a marker stays for `MARKER_SECONDS`.
    """
    if is_mine(lock):
        yield True
        return
    with ExitStack() as stack:
        try:
            stack.enter_context(_lock_file(lock, wait))
            excludes = True
        except BlockingIOError:
            raise BusyError(f"{lock} is held by another program") from None
        except NoLocksError:
            excludes = essential
            if essential:
                stack.enter_context(_marker_file(lock, wait))
        if excludes:
            _this_thread().held.add(lock)
            stack.callback(_this_thread().held.discard, lock)
        yield excludes


def is_mine(lock: Path) -> bool:
    """Whether this thread holds `lock`."""
    return lock in _this_thread().held


def is_held(lock: Path) -> bool:
    """Whether someone else holds `lock`. This needs no permission to write."""
    return not _is_free(lock, wait=False)


def wait_until_free(lock: Path) -> None:
    """Return when the present holder is done. This needs no permission to write."""
    _is_free(lock, wait=True)


def _is_free(lock: Path, wait: bool) -> bool:
    if is_mine(lock):
        return True
    try:
        if os.path.exists(_marker_of(lock)):
            with _marker_file(lock, wait):
                return True
        with _opened(lock, os.O_RDONLY) as opened, system_lock(opened, shared=True, wait=wait):
            pass
        if os.name == "nt":  # its holder could not remove it while we had it open
            _discard(lock)
        return True
    except BlockingIOError:
        return False
    except BusyError:
        if wait:
            raise
        return False
    except OSError:  # as a rule, there is no such file
        return True


@contextmanager
def _opened(lock: Path, flags: int) -> Iterator[int]:
    with kept_from_children(
        retry_while_in_use(lambda: os.open(lock, flags | _NO_LINKS, 0o666))
    ) as opened:
        yield opened


@contextmanager
def _lock_file(lock: Path, wait: bool) -> Iterator[None]:
    while True:
        with ExitStack() as stack:
            if os.name == "nt":
                # Windows deletes no file that is open, so the last to close this one removes it.
                stack.callback(_discard, lock)
            descriptor = _open_or_create(lock, stack)
            try:
                stack.enter_context(system_lock(descriptor, wait=wait))
            except NoLocksError:
                _discard(lock)
                raise
            if os.name != "nt":
                if not _still_named(lock, descriptor):
                    continue  # its last holder removed it while we waited
                stack.callback(_discard, lock)
            yield
            return


def _open_or_create(lock: Path, stack: ExitStack) -> int:
    try:
        descriptor = stack.enter_context(_opened(lock, os.O_RDWR | os.O_CREAT))
    except PermissionError as refusal:
        try:  # another user has just made it
            return stack.enter_context(_opened(lock, os.O_RDONLY))
        except FileNotFoundError:
            if not os.access(lock.parent, os.W_OK):
                raise refusal from None
            return stack.enter_context(_opened(lock, os.O_RDWR | os.O_CREAT))
    if os.name != "nt":
        with suppress(OSError):  # on NFS, other users must be able to write it to lock it
            os.fchmod(descriptor, 0o666)
    return descriptor


def _still_named(lock: Path, descriptor: int) -> bool:
    try:
        return os.path.samestat(os.stat(lock), os.fstat(descriptor))
    except FileNotFoundError:
        return False


def _discard(lock: Path) -> None:
    with suppress(OSError):
        os.unlink(lock)


def _marker_of(lock: Path) -> str:
    return f"{lock}-held"


@contextmanager
def _marker_file(lock: Path, wait: bool) -> Iterator[None]:
    """A file that only one can create. That of a dead process is cleared only on its own host."""
    from filelock import SoftFileLock, Timeout  # slow to import

    marker = SoftFileLock(_marker_of(lock))
    try:
        try:
            marker.acquire(timeout=0.05, poll_interval=0.005)  # time to clear a dead one
        except Timeout:
            if not wait:
                raise
            marker.acquire(timeout=MARKER_SECONDS, poll_interval=0.005)
    except Timeout:
        raise BusyError(
            f"{_marker_of(lock)} says that another program is writing; delete it if none is"
        ) from None
    try:
        yield
    finally:
        marker.release()
