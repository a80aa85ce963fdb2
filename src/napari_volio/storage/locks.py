"""Locks that live beside the data, so that all who can reach it exclude each other.

A lock is an empty hidden file with the system's lock on it, and its holder removes it. One that a
kill leaves behind blocks nobody, and goes with the next use.

On a file system without locks, a marker file stands in: whoever manages to create it has the turn.
A marker does outlive a kill, and only a process on the same machine can tell that it is stale.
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

_MARKER_WAIT_SECONDS = 120.0
_MARKER_CLEARING_SECONDS = 0.05  # enough to clear the marker of a dead process
_MARKER_POLL_SECONDS = 0.005
_NO_LINKS = getattr(os, "O_NOFOLLOW", 0)  # Windows has no such flag.
_ANYONE_MAY_WRITE = 0o666


class _ThreadState(threading.local):
    """The locks that one thread holds."""

    def __init__(self) -> None:
        self.held: set[Path] = set()


_this_thread = per_process(_ThreadState)


def lock_beside(path: Path, purpose: str = "lock") -> Path:
    """Name the lock for a file.

    Parameters
    ----------
    path
        The file, which need not exist.
    purpose
        Ends the name, so that one file can have several locks.

    Returns
    -------
    Path
        A hidden name in the file's folder.
    """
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
        If it is held and `wait` is false, or if a marker stays for two minutes.

    Examples
    --------
    >>> with locked(lock_beside(Path("chunk"))):
    ...     os.listdir()
    ['.chunk.volio-lock']
    >>> os.listdir()
    []
    """
    if _is_mine(lock):
        yield True
        return
    with ExitStack() as stack:
        try:
            stack.enter_context(_lock_file(lock, wait))
            excludes = True
        except BlockingIOError:
            raise BusyError("A lock is held by another program", lock) from None
        except NoLocksError:
            excludes = essential
            if essential:
                stack.enter_context(_marker_file(lock, wait))
        if excludes:
            _this_thread().held.add(lock)
            stack.callback(_this_thread().held.discard, lock)
        yield excludes


def is_held(lock: Path) -> bool:
    """Tell whether someone else holds a lock. This needs no permission to write.

    Parameters
    ----------
    lock
        The lock's file, which need not exist.

    Returns
    -------
    bool
        False also if this very thread holds it.
    """
    return not _is_free(lock, wait=False)


def wait_until_free(lock: Path) -> None:
    """Wait until a lock's present holder is done. This needs no permission to write.

    Parameters
    ----------
    lock
        The lock's file, which need not exist. If this thread holds it, there is no wait.

    Raises
    ------
    BusyError
        If a marker stays for two minutes.
    """
    _is_free(lock, wait=True)


def _is_mine(lock: Path) -> bool:
    return lock in _this_thread().held


def _is_free(lock: Path, wait: bool) -> bool:
    """Find out by sharing the lock for a moment, which is possible only while nobody holds it."""
    if _is_mine(lock):
        return True
    try:
        if os.path.exists(_marker_of(lock)):
            with _marker_file(lock, wait):
                return True
        with _opened(lock, os.O_RDONLY) as opened, system_lock(opened, shared=True, wait=wait):
            pass
        if os.name == "nt":  # Its holder could not remove it while we had it open.
            _discard(lock)
        return True
    except BlockingIOError:
        return False
    except BusyError:
        if wait:
            raise
        return False
    except OSError:  # As a rule, there is no such file.
        return True


@contextmanager
def _opened(lock: Path, flags: int) -> Iterator[int]:
    descriptor = retry_while_in_use(lambda: os.open(lock, flags | _NO_LINKS, _ANYONE_MAY_WRITE))
    with kept_from_children(descriptor):
        yield descriptor


@contextmanager
def _lock_file(lock: Path, wait: bool) -> Iterator[None]:
    """Hold the system's lock on the file `lock`, and remove the file afterwards.

    On Linux and macOS, the holder removes the file before it unlocks. Someone who was waiting then
    has a lock on a file without a name, which excludes nobody, and so must start again.

    Windows deletes no file that is open. There, everyone tries to remove the file after closing
    it, and the last one succeeds.
    """
    while True:
        with ExitStack() as stack:
            if os.name == "nt":
                stack.callback(_discard, lock)  # The stack runs this last, after the closing.
            descriptor = _open_or_create(lock, stack)
            try:
                stack.enter_context(system_lock(descriptor, wait=wait))
            except NoLocksError:
                _discard(lock)
                raise
            if os.name != "nt":
                if not _still_named(lock, descriptor):
                    continue
                stack.callback(_discard, lock)  # The stack runs this first, before the unlocking.
            yield
            return


def _open_or_create(lock: Path, stack: ExitStack) -> int:
    """Open the lock's file until `stack` closes, even if it belongs to another user."""
    try:
        descriptor = stack.enter_context(_opened(lock, os.O_RDWR | os.O_CREAT))
    except PermissionError as refusal:
        try:
            # Another user may have just made it, and not yet have let everyone write it.
            return stack.enter_context(_opened(lock, os.O_RDONLY))
        except FileNotFoundError:
            if not os.access(lock.parent, os.W_OK):
                raise refusal from None
            # The folder can be written, so that user's file was in the way and has gone since.
            return stack.enter_context(_opened(lock, os.O_RDWR | os.O_CREAT))
    if os.name != "nt":
        with suppress(OSError):  # On NFS, other users must be able to write it to lock it.
            os.fchmod(descriptor, _ANYONE_MAY_WRITE)
    return descriptor


def _still_named(lock: Path, descriptor: int) -> bool:
    """Tell whether the name `lock` still leads to the file that we have open."""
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
    """Hold the marker that stands in for `lock` on a file system without locks."""
    from filelock import SoftFileLock, Timeout  # slow to import

    marker = SoftFileLock(_marker_of(lock))
    try:
        try:
            marker.acquire(timeout=_MARKER_CLEARING_SECONDS, poll_interval=_MARKER_POLL_SECONDS)
        except Timeout:
            if not wait:
                raise
            marker.acquire(timeout=_MARKER_WAIT_SECONDS, poll_interval=_MARKER_POLL_SECONDS)
    except Timeout:
        raise BusyError(
            "A marker file says that another program is writing",
            _marker_of(lock),
            "Delete it if none is.",
        ) from None
    try:
        yield
    finally:
        marker.release()
