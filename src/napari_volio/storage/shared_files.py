"""Taking turns at a file that is changed in place, with our own processes and with other programs.

There are three locks:

- Our writers queue at a lock file beside it, and our readers let its holder go first.
- The gate is on the file itself. Our readers share it, and our writer needs it alone. Readers need
  no permission to write for this, and other programs do not notice it.
- HDF5's own lock keeps other programs out while we write.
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
from napari_volio.storage.watching import stamp

T = TypeVar("T")

_is_past_a_gate = ContextVar("is_past_a_gate", default=False)


class _DisturbedError(BusyError):
    """The file changed during a read, which is therefore made again."""


@contextmanager
def _opened(path: Path, flags: int) -> Iterator[io.FileIO]:
    descriptor = os.open(path, flags | getattr(os, "O_BINARY", 0))
    mode = "r+" if flags == os.O_RDWR else "r"
    with kept_from_children(descriptor), io.FileIO(descriptor, mode, closefd=False) as file:
        yield file


def read_between_writes(paths: Iterable[Path], read: Callable[[], T]) -> T:
    """Call `read` at a moment when none of our writers is changing any of `paths`.

    Parameters
    ----------
    paths
        Files, with links resolved. A write to one that a kill cut short is taken back first.
    read
        May be called again, if a file changed under it.

    Raises
    ------
    BusyError
        If another program keeps changing a file.
    CorruptDataError
        If a write was cut short, and cannot be taken back.
    """
    files, disturbed = sorted(set(paths)), set[Path]()

    def attempt() -> T:
        with ExitStack() as stack:
            let_writers_go_first(files)
            ungated = []
            for path in files:
                if not _enter(path, stack, was_disturbed=path in disturbed):
                    ungated.append(path)
            before: dict[Path, object] = {path: stamp(path) for path in files}
            try:
                result = read()
            except Exception:
                refuse_if_changed(files, before)
                raise
            refuse_if_changed(ungated, before)
            return result

    def refuse_if_changed(suspects: list[Path], before: dict[Path, object]) -> None:
        for path in suspects:
            if stamp(path) != before[path] or _is_being_committed(path):
                disturbed.add(path)
                raise _DisturbedError(f"{path} is busy: another program keeps writing to it")

    return retrying.retry(
        attempt, lambda error: isinstance(error, _DisturbedError), retrying.FILE_IN_USE
    )


@contextmanager
def writers_held_off(paths: Iterable[Path]) -> Iterator[None]:
    """Keep our writers from `paths`, so that many `read_between_writes` see a single state."""
    files = sorted(set(paths))
    let_writers_go_first(files)
    with ExitStack() as stack:
        for path in files:
            with suppress(FileNotFoundError):  # the read itself says so
                if _enter(path, stack, was_disturbed=False):
                    stack.callback(_is_past_a_gate.reset, _is_past_a_gate.set(True))
        yield


def let_writers_go_first(paths: Iterable[Path]) -> None:
    """Wait for our writers of `paths`, unless one of them may be waiting for this very read."""
    if not _is_past_a_gate.get():
        for path in paths:
            wait_until_free(lock_beside(path))


def _is_being_committed(path: Path) -> bool:
    return log_of(path).exists() and is_held(lock_beside(path))


def _enter(path: Path, stack: ExitStack, *, was_disturbed: bool) -> bool:
    """Pass the gate of a file that is whole. False if the gate cannot be locked."""
    while True:
        with ExitStack() as entered:
            is_gated = _share_gate(path, entered)
            if was_disturbed and not is_gated:
                with suppress(OSError):  # without locks, this is the only way to get a turn
                    entered.enter_context(locked(lock_beside(path)))
            if not log_of(path).exists() or _is_whole_despite_log(path, is_gated):
                stack.enter_context(entered.pop_all())
                return is_gated
        _recover_for_reading(path)


def _share_gate(path: Path, stack: ExitStack) -> bool:
    descriptor = stack.enter_context(_opened(path, os.O_RDONLY)).fileno()
    try:
        try:
            stack.enter_context(system_lock(descriptor, "gate", shared=True, wait=False))
        except BlockingIOError:
            # Where HDF5's lock covers the gate, another program may hold it for hours.
            ours = is_held(lock_beside(path))
            stack.enter_context(system_lock(descriptor, "gate", shared=True, wait=ours))
    except (BlockingIOError, NoLocksError):
        return False
    return True


def _is_whole_despite_log(path: Path, is_gated: bool) -> bool:
    """Whether the file is wholly old or wholly new. If so, its log is removed, if we may."""
    if not is_gated and is_held(lock_beside(path)):
        return False
    with suppress(FileNotFoundError), open_file(path) as file:
        if UndoLog(path).state_of(file) != State.WHOLE:
            return False
    with suppress(OSError), locked(lock_beside(path), wait=False):
        remove(log_of(path))
    return True


def _recover_for_reading(path: Path) -> None:
    wait_until_free(lock_beside(path))
    with suppress(FileNotFoundError), open_file(path) as file:
        if UndoLog(path).state_of(file) == State.WHOLE:
            return
    try:
        require_turn(path)
    except CorruptDataError:
        raise
    except OSError as error:
        raise CorruptDataError(
            f"{path}: a write to it was cut short, and cannot be taken back just now ({error}). "
            "Someone who may write the file must open it with napari-volio"
        ) from error


def _recover(path: Path, file: io.FileIO) -> None:
    """Deal with the log that a killed writer left."""
    log = UndoLog(path)
    state = log.state_of(file)
    if state == State.OVERTAKEN:
        raise CorruptDataError(
            f"{path}: a write to it was cut short, and another program has written to it since, "
            f"so it may be damaged. To open it as it is, delete {log.path.name}"
        )
    if state == State.HALF_APPLIED:
        log.roll_back(file)
    else:
        remove(log.path)


def is_locked_by_another_program(path: Path) -> bool:
    """Whether HDF5's lock says that the file is open for writing."""
    try:
        with (
            _opened(path, os.O_RDONLY) as file,
            system_lock(file.fileno(), shared=True, wait=False),
        ):
            return False
    except OSError as error:
        return isinstance(error, BlockingIOError)


@contextmanager
def _alone_with(path: Path, check: Callable[[], None]) -> Iterator[io.FileIO]:
    """The file, whole and open for writing, with all three locks."""

    def attempt() -> tuple[io.FileIO, ExitStack]:
        with ExitStack() as stack:
            stack.enter_context(locked(lock_beside(path)))
            checked = stamp(path)
            check()
            file = stack.enter_context(_opened(path, os.O_RDWR))
            with suppress(NoLocksError):
                _close_gate(path, file, stack)
            with suppress(NoLocksError):
                stack.enter_context(system_lock(file.fileno(), wait=False))
            if stamp(path) != checked:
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
    return DestinationError(f"{path} is busy: it is open in another program; close it there")


def require_turn(path: Path) -> None:
    """Raise now what a `transaction` would, if the file is write-protected or stays in use."""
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

    Raises
    ------
    DestinationError
        If another program keeps the file open for about ten seconds.
    OSError
        If the disk fails or is full.
    """
    with _alone_with(path, check) as file, interrupts_deferred() as heed_interrupt:
        changes = Transaction(path, file, heed_interrupt)
        try:
            try:
                yield changes
            except VolioError:
                raise
            except Exception:
                changes.check()  # the cause, if the library has stumbled over its effects
                raise
            changes.commit(durable=not is_draft(path))
        except BaseException:
            changes.abandon()
            raise
        then()
