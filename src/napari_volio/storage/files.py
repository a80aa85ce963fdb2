"""Reading ranges of a local file, and replacing one in a single step.

Windows refuses to replace a file that someone is reading, and to read one that is being replaced.
Both pass within moments, so everything here waits for that.
"""

import contextlib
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

EVERYTHING = slice(0, None)
PARTIAL_SUFFIX = ".volio"  # ends the name of a file that is still being written


def retry_while_in_use(action: Callable[[], T]) -> T:
    """Call `action`, waiting while Windows says that its file is in use."""
    if os.name != "nt":
        return action()
    return retrying.retry(action, _may_be_in_use, retrying.FILE_IN_USE)


def _may_be_in_use(error: Exception) -> bool:
    return isinstance(error, PermissionError)


def open_file(path: PathLike, mode: str = "r") -> io.FileIO:
    """Open a file for unbuffered bytes. `mode` is "r", "r+" or "x"."""

    def attempt() -> io.FileIO:
        try:
            return io.FileIO(path, mode)
        except PermissionError:
            if os.path.isdir(path):  # Windows does not tell these apart
                raise IsADirectoryError(f"{path} is a folder") from None
            raise

    return retry_while_in_use(attempt)


def read_at(file: io.FileIO, offset: int, size: int) -> bytes:
    """`size` bytes from `offset`, or fewer where the file ends."""
    file.seek(offset)
    data = file.read(size)
    while len(data) < size and (more := file.read(size - len(data))):
        data += more
    return data


def read_span(file: io.FileIO, span: slice) -> bytes:
    """The bytes that `span` would take from the file's content."""
    start, stop, _ = span.indices(os.fstat(file.fileno()).st_size)
    return read_at(file, start, max(0, stop - start))


def read_range(path: PathLike, span: slice = EVERYTHING) -> bytes:
    """Open a file, and read `span` of it."""
    with open_file(path) as file:
        return retry_while_in_use(lambda: read_span(file, span))


def write_at(file: io.FileIO, offset: int, data: Any) -> None:
    """Write all of `data`, which is any contiguous buffer, or raise."""
    remaining = memoryview(data).cast("B")
    file.seek(offset)
    while remaining:
        remaining = remaining[os.write(file.fileno(), remaining) :]


def rename(old: Path, new: Path) -> None:
    """Give a file or folder a new name, in place of any file that has it."""
    retry_while_in_use(lambda: os.replace(old, new))


def remove(path: Path) -> None:
    """Delete a file, if it is there."""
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
    """
    partial = path.with_name(f".{path.name if locked else secrets.token_hex(4)}{PARTIAL_SUFFIX}")
    if locked:
        remove(partial)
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
    """Write a JSON file atomically, and make its folder if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, json.dumps(document, indent=2).encode())


def sync_folder(folder: Path) -> None:
    """Get a folder's list of names onto the disk, where the system offers that."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def sync_files(path: Path) -> None:
    """Get a file, or all files in a folder, onto the disk before an older copy is let go."""
    files = [Path(folder, name) for folder, _, names in os.walk(path) for name in names]
    for file in files if path.is_dir() else [path]:
        with open_file(file, "r+") as opened:
            os.fsync(opened.fileno())
