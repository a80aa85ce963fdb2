"""Taking turns at a file that is changed in place, with our own processes and with other programs.

There are three locks, which a writer takes in this order:

1. The lock file beside it. Our writers queue here. Our readers never hold it for a read, but they
   wait until it is free, so that a stream of readers cannot keep a writer out for ever.
2. The gate, on the file itself. Our readers share it, and our writer needs it alone. Readers need
   no permission to write for this, and other programs do not notice it.
3. HDF5's own lock, which keeps other programs out while we write.

Where the gate cannot be locked, a reader goes ahead without it, and reads again if the file has
changed meanwhile. Readers and writers alike first deal with any undo log that a kill has left.
"""

import io
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TypeVar

from napari_volio.errors import BusyError, CorruptDataError, DestinationError, VolioError
from napari_volio.storage import retrying
from napari_volio.storage.files import open_file, remove
from napari_volio.storage.forks import kept_from_children
from napari_volio.storage.interrupts import interrupts_deferred
from napari_volio.storage.locks import is_held, lock_beside, locked, wait_until_free
from napari_volio.storage.staging import is_draft
from napari_volio.storage.system_locks import NoLocksError, is_gate_apart, system_lock
from napari_volio.storage.transactions import Transaction
from napari_volio.storage.undo_log import State, UndoLog, log_of
from napari_volio.storage.watching import Stamp, stamp

T = TypeVar("T")

# True within `writers_held_off`, where a writer may be waiting for this very thread.
_is_past_a_gate = ContextVar("is_past_a_gate", default=False)


class _DisturbedError(BusyError):
    """The file changed during a read, which is therefore made again."""


def read_between_writes(paths: Iterable[Path], read: Callable[[], T]) -> T:
    """Call `read` at a moment when none of our writers is changing any of `paths`.

    Parameters
    ----------
    paths
        Files, with links resolved. A write to one that a kill cut short is taken back first.
    read
        May be called again, if a file changed under it.

    Returns
    -------
    What `read` returned.

    Raises
    ------
    BusyError
        If another program keeps changing a file.
    CorruptDataError
        If a write was cut short, and cannot be taken back.
    """
    # If all take gates in one order, none wait for each other in a ring.
    files = sorted(set(paths))
    disturbed: set[Path] = set()

    def attempt() -> T:
        with ExitStack() as stack:
            let_writers_go_first(files)
            ungated = []
            for path in files:
                if not _begin_reading(path, stack, was_disturbed=path in disturbed):
                    ungated.append(path)
            stamps = {path: stamp(path) for path in files}
            try:
                result = read()
            except Exception:
                # Other programs ignore the gate, so a write to any file may be the cause.
                refuse_if_changed(files, stamps)
                raise
            refuse_if_changed(ungated, stamps)
            return result

    def refuse_if_changed(suspects: list[Path], stamps: dict[Path, Stamp | None]) -> None:
        for path in suspects:
            if stamp(path) != stamps[path] or _is_being_committed(path):
                disturbed.add(path)
                raise _DisturbedError(
                    "The file is busy, as another program keeps writing to it", path
                )

    return retrying.retry(
        attempt, lambda error: isinstance(error, _DisturbedError), retrying.FILE_IN_USE
    )


@contextmanager
def writers_held_off(paths: Iterable[Path]) -> Iterator[None]:
    """Keep our writers from some files, so that many `read_between_writes` see a single state.

    Parameters
    ----------
    paths
        Files, with links resolved. One that is missing is left for the read itself to report.

    Raises
    ------
    CorruptDataError
        If a write was cut short, and cannot be taken back.
    """
    files = sorted(set(paths))
    let_writers_go_first(files)
    with ExitStack() as stack:
        for path in files:
            with suppress(FileNotFoundError):
                if _begin_reading(path, stack, was_disturbed=False):
                    token = _is_past_a_gate.set(True)
                    stack.callback(_is_past_a_gate.reset, token)
        yield


def let_writers_go_first(paths: Iterable[Path]) -> None:
    """Wait for our writers of some files, unless one of them may be waiting for this very read.

    Parameters
    ----------
    paths
        Files, with links resolved.
    """
    if not _is_past_a_gate.get():
        for path in paths:
            wait_until_free(lock_beside(path))


def is_locked_by_another_program(path: Path) -> bool:
    """Tell whether HDF5's lock says that a file is open for writing.

    Parameters
    ----------
    path
        The file.

    Returns
    -------
    bool
        False also if the file is missing, or its file system has no locks.
    """
    try:
        with (
            _opened(path, os.O_RDONLY) as file,
            system_lock(file.fileno(), shared=True, wait=False),
        ):
            return False
    except BlockingIOError:
        return True
    except OSError:
        return False


def require_turn(path: Path) -> None:
    """Take a writer's turn and give it up again, to learn before long work that it can be saved.

    This also takes back a write that a kill has cut short.

    Parameters
    ----------
    path
        An existing file, with links resolved.

    Raises
    ------
    DestinationError
        If another program keeps the file open for about ten seconds.
    OSError
        If the file is write-protected.
    """
    with _alone_with(path, lambda: None):
        pass


@contextmanager
def transaction(
    path: Path, check: Callable[[], None], then: Callable[[], None]
) -> Iterator[Transaction]:
    """Change a file wholly, or not at all if the block raises or the process dies.

    Parameters
    ----------
    path
        An existing file, with links resolved.
    check
        Called when it is our turn, and calls the write off by raising. It may read the file.
    then
        Called after the commit, while it is still our turn.

    Yields
    ------
    Transaction
        The file object to make the changes through. It is committed when the block ends.

    Raises
    ------
    DestinationError
        If another program keeps the file open for about ten seconds.
    OSError
        If the disk fails or is full.

    Examples
    --------
    >>> path = Path("a.bin").resolve()
    >>> _ = path.write_bytes(b"old bytes")
    >>> with transaction(path, check=lambda: None, then=lambda: None) as file:
    ...     _ = file.write(b"new")
    >>> path.read_bytes()
    b'new bytes'
    """
    with _alone_with(path, check) as file, interrupts_deferred() as heed_interrupt:
        changes = Transaction(path, file, heed_interrupt)
        try:
            try:
                yield changes
            except VolioError:
                raise
            except Exception:
                # If a read or write has failed, that is the true cause of the library's error.
                changes.check()
                raise
            changes.commit(durable=not is_draft(path))
        except BaseException:
            changes.abandon()
            raise
        then()


@contextmanager
def _opened(path: Path, flags: int) -> Iterator[io.FileIO]:
    """Open a file in order to lock it, such that no forked child keeps the lock."""
    descriptor = os.open(path, flags | getattr(os, "O_BINARY", 0))
    mode = "r+" if flags == os.O_RDWR else "r"
    with kept_from_children(descriptor), io.FileIO(descriptor, mode, closefd=False) as file:
        yield file


def _is_being_committed(path: Path) -> bool:
    return log_of(path).exists() and is_held(lock_beside(path))


def _begin_reading(path: Path, stack: ExitStack, *, was_disturbed: bool) -> bool:
    """Make sure that a file is whole, and share its gate until `stack` closes.

    This returns False if the gate cannot be locked, so that a writer may yet disturb the read.
    """
    while True:
        with ExitStack() as entered:
            is_gated = _share_gate(path, entered)
            if was_disturbed and not is_gated:
                # Without a gate, the only way to get a turn is to queue with the writers.
                with suppress(OSError):
                    entered.enter_context(locked(lock_beside(path)))
            if not log_of(path).exists() or _is_whole_despite_log(path, is_gated):
                stack.enter_context(entered.pop_all())
                return is_gated
        # Recovery needs the gate alone, so ours has been let go.
        _recover_for_reading(path)


def _share_gate(path: Path, stack: ExitStack) -> bool:
    """Share a file's gate until `stack` closes, and say whether that was possible."""
    descriptor = stack.enter_context(_opened(path, os.O_RDONLY)).fileno()
    try:
        try:
            stack.enter_context(system_lock(descriptor, "gate", shared=True, wait=False))
        except BlockingIOError:
            # Only a writer of ours is waited for. Where HDF5's lock covers the gate, another
            # program may hold it for hours.
            is_ours = is_held(lock_beside(path))
            stack.enter_context(system_lock(descriptor, "gate", shared=True, wait=is_ours))
    except (BlockingIOError, NoLocksError):
        return False
    return True


def _is_whole_despite_log(path: Path, is_gated: bool) -> bool:
    """Tell whether a file is wholly old or wholly new. If it is, try to remove its log."""
    if not is_gated and is_held(lock_beside(path)):
        return False  # The log's writer is alive, and in the middle of its commit.
    with suppress(FileNotFoundError), open_file(path) as file:
        if UndoLog(path).state_of(file) != State.WHOLE:
            return False
    with suppress(OSError), locked(lock_beside(path), wait=False):
        remove(log_of(path))
    return True


def _recover_for_reading(path: Path) -> None:
    """Let a living writer finish. If the file is still not whole, take a turn to roll it back."""
    wait_until_free(lock_beside(path))
    with suppress(FileNotFoundError), open_file(path) as file:
        if UndoLog(path).state_of(file) == State.WHOLE:
            return
    try:
        require_turn(path)
    except CorruptDataError:
        raise
    except OSError as error:
        reason = error.cause if isinstance(error, VolioError) else error.strerror
        raise CorruptDataError(
            f"A write was cut short, and cannot be taken back just now ({reason or error})",
            path,
            "Someone who may write the file must open it with napari-volio.",
        ) from error


def _recover(path: Path, file: io.FileIO) -> None:
    """Roll back or remove the log that a killed writer left. The caller has the file alone."""
    log = UndoLog(path)
    state = log.state_of(file)
    if state == State.OVERTAKEN:
        raise CorruptDataError(
            "A write was cut short, and another program has written to the file since",
            path,
            f"It may be damaged. To open it as it is, delete {log.path.name}.",
        )
    if state == State.HALF_APPLIED:
        log.roll_back(file)
    else:
        remove(log.path)


@contextmanager
def _alone_with(path: Path, check: Callable[[], None]) -> Iterator[io.FileIO]:
    """Take all three locks, and yield the file, whole and open for writing.

    `check` runs under the first lock alone, since it may read the file. If another program has the
    file open, or has changed it since the check, all locks are let go and it starts again.
    """

    def attempt() -> tuple[io.FileIO, ExitStack]:
        with ExitStack() as stack:
            stack.enter_context(locked(lock_beside(path)))
            stamp_when_checked = stamp(path)
            check()
            file = stack.enter_context(_opened(path, os.O_RDWR))
            with suppress(NoLocksError):
                _close_gate(path, file, stack)
            with suppress(NoLocksError):
                stack.enter_context(system_lock(file.fileno(), wait=False))
            if stamp(path) != stamp_when_checked:
                raise BlockingIOError
            return file, stack.pop_all()

    try:
        file, stack = retrying.retry(attempt, _is_taken, retrying.FILE_IN_USE)
    except BlockingIOError:
        raise _open_elsewhere(path) from None
    with stack:
        if log_of(path).exists():
            _recover(path, file)
        yield file


def _is_taken(error: Exception) -> bool:
    return isinstance(error, BlockingIOError)


def _close_gate(path: Path, file: io.FileIO, stack: ExitStack) -> None:
    """Wait for our readers to leave. New ones stay out, since they let the lock file go first."""

    def attempt() -> None:
        # Our readers leave soon. Another program may stay for hours, so that wait has a limit.
        wait = is_gate_apart(file.fileno())
        stack.enter_context(system_lock(file.fileno(), "gate", wait=wait))

    try:
        retrying.retry(attempt, _is_taken, retrying.FILE_IN_USE)
    except BlockingIOError:
        raise _open_elsewhere(path) from None


def _open_elsewhere(path: Path) -> DestinationError:
    return DestinationError(
        "The file is busy, as it is open in another program", path, "Close it there."
    )
