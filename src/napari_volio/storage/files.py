"""Reading ranges of a local file, and replacing one in a single step.

Windows refuses to replace a file that someone is reading, and to read one that is being replaced.
Both pass within moments, so everything here waits for that.
"""

import contextlib
import errno
import io
import json
import os
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from napari_volio.storage import retrying
from napari_volio.storage.locations import PathLike

T = TypeVar("T")

# The span that covers a whole file. A span is a slice of bytes, without a step.
EVERYTHING = slice(0, None)

# This ends the name of a file that is still being written.
PARTIAL_SUFFIX = ".volio"


def retry_while_in_use(action: Callable[[], T]) -> T:
    """Do something to a file, and wait while Windows says that the file is in use.

    Parameters
    ----------
    action
        Must be safe to repeat. On other systems it is called once.

    Returns
    -------
    What `action` returned.
    """
    if os.name != "nt":
        return action()
    return retrying.retry(action, _may_be_in_use, retrying.FILE_IN_USE)


def _may_be_in_use(error: Exception) -> bool:
    return isinstance(error, PermissionError)


def open_file(path: PathLike, mode: str = "r") -> io.FileIO:
    """Open a file for unbuffered bytes.

    Parameters
    ----------
    path
        The file.
    mode
        "r" to read it, "r+" to change it, or "x" to make a new one.

    Returns
    -------
    io.FileIO
        The caller closes it.

    Raises
    ------
    OSError
        If it cannot be opened. For a folder this is `IsADirectoryError`, on every system.
    """

    def attempt() -> io.FileIO:
        try:
            return io.FileIO(path, mode)
        except PermissionError:
            # Windows refuses a folder in the same way as a file in use, but waiting cannot help.
            if os.path.isdir(path):
                raise IsADirectoryError(errno.EISDIR, "Is a directory", os.fspath(path)) from None
            raise

    return retry_while_in_use(attempt)


def read_at(file: io.FileIO, offset: int, size: int) -> bytes:
    """Read bytes from a place in an open file.

    Parameters
    ----------
    file
        Its position is moved.
    offset, size
        The first byte, and how many to read.

    Returns
    -------
    bytes
        Fewer than `size` only if the file ends sooner.
    """
    file.seek(offset)
    data = file.read(size)
    while len(data) < size:  # The system may give less than was asked for.
        more = file.read(size - len(data))
        if not more:
            break
        data += more
    return data


def read_span(file: io.FileIO, span: slice) -> bytes:
    """Read a span of an open file.

    Parameters
    ----------
    file
        Its position is moved.
    span
        It may count from the end, or reach beyond it.

    Returns
    -------
    bytes
        What slicing the file's content with `span` would give.
    """
    start, stop, _ = span.indices(os.fstat(file.fileno()).st_size)
    return read_at(file, start, max(0, stop - start))


def read_range(path: PathLike, span: slice = EVERYTHING) -> bytes:
    """Open a file, read a span of it, and close it.

    Parameters
    ----------
    path
        The file.
    span
        It may count from the end, or reach beyond it.

    Returns
    -------
    bytes
        What slicing the file's content with `span` would give.

    Raises
    ------
    OSError
        If the file cannot be read.
    """
    with open_file(path) as file:
        return retry_while_in_use(lambda: read_span(file, span))


def write_at(file: io.FileIO, offset: int, data: Any) -> None:
    """Write bytes to a place in an open file.

    Parameters
    ----------
    file
        Its position is moved.
    offset
        Where the first byte goes.
    data
        Any contiguous buffer.

    Raises
    ------
    OSError
        If not all of it can be written.
    """
    remaining = memoryview(data).cast("B")
    file.seek(offset)
    while remaining:
        written = os.write(file.fileno(), remaining)
        remaining = remaining[written:]


def rename(old: Path, new: Path) -> None:
    """Give a file or folder a new name, in one step.

    Parameters
    ----------
    old
        The file or folder.
    new
        A file that has this name is replaced.
    """
    retry_while_in_use(lambda: os.replace(old, new))


def remove(path: Path) -> None:
    """Delete a file.

    Parameters
    ----------
    path
        It need not exist.
    """
    retry_while_in_use(lambda: path.unlink(missing_ok=True))


def write_atomically(
    path: Path,
    *pieces: Any,
    durable: bool = False,
    locked: bool = False,
    check: Callable[[], None] | None = None,
) -> None:
    """Replace a file so that readers see all of its old bytes or all of the new ones.

    Unlike `tempfile`, this follows the umask.

    Parameters
    ----------
    path
        Its folder must exist.
    *pieces
        Buffers, which are written one after another.
    durable
        Wait until the bytes are on the disk.
    locked
        The caller holds a lock on `path`. The temporary file then has a fixed name, so that the
        next writer clears what a killed one left.
    check
        Called just before the replacement, which it calls off by raising.

    Raises
    ------
    OSError
        If writing fails. The file is then as it was.

    Examples
    --------
    >>> write_atomically(Path("chunk"), b"header", b"voxels")
    >>> read_range("chunk", slice(-6, None))
    b'voxels'
    """
    if locked:
        partial = path.with_name(f".{path.name}{PARTIAL_SUFFIX}")
        remove(partial)
    else:
        partial = path.with_name(f".{secrets.token_hex(4)}{PARTIAL_SUFFIX}")
    try:
        with open_file(partial, "x") as file:
            for piece in pieces:
                write_at(file, file.tell(), piece)
            if durable:
                os.fsync(file.fileno())
        if check is not None:
            check()
        rename(partial, path)
    except BaseException:
        with contextlib.suppress(OSError):
            remove(partial)
        raise
    if durable:
        sync_folder(path.parent)


def write_json(path: Path, document: dict[str, Any]) -> None:
    """Write a JSON file atomically.

    Parameters
    ----------
    path
        Its folder is made if need be.
    document
        The object that it is to hold.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, json.dumps(document, indent=2).encode())


def sync_folder(folder: Path) -> None:
    """Get a folder's list of names onto the disk, where the system offers that.

    Parameters
    ----------
    folder
        The folder in which a file has just been made or renamed.
    """
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def sync_files(path: Path) -> None:
    """Get new data onto the disk, as is due before an older copy is let go.

    Parameters
    ----------
    path
        A file, or a folder whose files are all synced, at any depth.
    """
    if path.is_dir():
        files = []
        for folder, _, names in os.walk(path):
            files += [Path(folder, name) for name in names]
    else:
        files = [path]
    for file in files:
        # Windows syncs only a file that is open for writing.
        with open_file(file, "r+") as opened:
            os.fsync(opened.fileno())
