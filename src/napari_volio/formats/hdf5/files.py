"""Opening an HDF5 file for a moment, and finding things in it.

No handle outlives one operation. So we never block another program's writer, never keep a
replaced file alive, and never clash with the user's own h5py handle on the same file.
"""

import os
import posixpath
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import h5py
import hdf5plugin  # noqa: F401  (registers Blosc, zstd, LZ4 and other filters)
import numpy as np
from h5py._objects import phil as h5py_lock

from napari_volio import limits
from napari_volio.errors import (
    BusyError,
    CorruptDataError,
    DestinationError,
    PathNotFoundError,
    VolioError,
    writing_to,
)
from napari_volio.storage.shared_files import (
    is_locked_by_another_program,
    read_between_writes,
    transaction,
)
from napari_volio.storage.transactions import Transaction

T = TypeVar("T")

_ATTRIBUTE_VALUES = 2**20
# We read without HDF5's lock. But a file that this process has open already can be opened again
# only with the same setting, and one that is being written with SWMR only as a SWMR reader.
_WAYS_TO_OPEN: tuple[dict[str, Any], ...] = (
    {"locking": False},
    {"locking": False, "swmr": True},
    {"locking": "best-effort"},
    {"locking": True},
)
_BEING_WRITTEN = ("already open for", "not already open for swmr")


def read_file(path: Path, read: Callable[[h5py.File], T]) -> T:
    """Open `path` between writes, and call `read`. It must return nothing of h5py's."""
    return read_files([path], lambda files: read(files[path]))


def read_files(paths: Sequence[Path], read: Callable[[dict[Path, h5py.File]], T]) -> T:
    """Like `read_file` for several files, which are all opened in the same way.

    Raises
    ------
    BusyError
        If it fails while another program is writing one of them.
    """

    def open_and_read() -> T:
        with h5py_lock, ExitStack() as stack:
            return read(_open_all(list(dict.fromkeys(paths)), stack))

    try:
        return read_between_writes([Path(os.path.realpath(path)) for path in paths], open_and_read)
    except Exception as error:
        for path in paths:
            if not os.path.exists(path):
                raise PathNotFoundError(f"{path} is no longer there") from error
            is_unexplained = isinstance(error, CorruptDataError) or not isinstance(
                error, VolioError
            )
            if is_unexplained and is_locked_by_another_program(path) and not _is_open_here(path):
                raise BusyError(f"{path} is busy: another program is writing to it") from error
        raise


def _open_all(paths: list[Path], stack: ExitStack) -> dict[Path, h5py.File]:
    refusal: VolioError | None = None
    for options in _WAYS_TO_OPEN:
        with ExitStack() as opened:
            files = {}
            try:
                for path in paths:
                    files[path] = opened.enter_context(h5py.File(path, "r", **options))
            except OSError as error:
                cause = str(error).lower()
                if any(words in cause for words in _BEING_WRITTEN):
                    refusal = BusyError(
                        f"{path} is busy: another program is writing to it. If that has crashed, "
                        "run `h5clear -s` on the file"
                    )
                elif "locking" in cause or refusal is not None:
                    refusal = refusal or BusyError(f"{path} is busy: it is open in this program")
                else:
                    raise CorruptDataError(f"{path} cannot be opened as HDF5: {error}") from error
                continue
            stack.enter_context(opened.pop_all())
            return files
    raise refusal or BusyError(f"{paths[0]} is busy")


def _is_open_here(path: Path) -> bool:
    """Whether this process has an h5py handle on `path`. Ours exist only under h5py's lock."""
    kinds = h5py.h5f.OBJ_FILE | h5py.h5f.OBJ_GROUP | h5py.h5f.OBJ_DATASET
    with h5py_lock:
        for handle in h5py.h5f.get_obj_ids(types=kinds):
            with suppress(OSError, ValueError, RuntimeError):  # one without a file on disk
                file = h5py.h5i.get_file_id(handle)
                if file.get_access_plist().get_driver() == h5py.h5fd.SEC2:
                    status = os.fstat(file.get_vfd_handle())
                else:
                    status = os.stat(file.name)
                if os.path.samestat(status, os.stat(path)):
                    return True
    return False


def refuse_if_open_here(path: Path) -> None:
    """Such a handle may have no lock, and would write what it remembers over our changes."""
    if _is_open_here(path):
        raise DestinationError(f"{path} is busy: it is open in this program; close its h5py handle")


@contextmanager
def updating(
    path: Path, check: Callable[[], None] = lambda: None, then: Callable[[], None] = lambda: None
) -> Iterator[tuple[h5py.File, Transaction]]:
    """Open `path` for one transaction. An empty file is made an HDF5 file.

    Links to other files and virtual datasets cannot be followed through the handle.

    Parameters
    ----------
    check, then
        Called before the write and after its commit, while no other writer can come between.

    Yields
    ------
    The file, and its transaction. Call that one's `check` between large writes.

    Raises
    ------
    DestinationError
        If the write fails, or the file is open elsewhere. The file is then as it was.
    """

    def check_all() -> None:
        refuse_if_open_here(path)
        check()

    with writing_to(path), transaction(Path(os.path.realpath(path)), check_all, then) as changes:
        try:
            with h5py.File(changes, "r+" if os.path.getsize(path) else "w") as file:
                file.flush()  # makes HDF5 say where its data ends
                changes.drop_unused_tail()
                yield file, changes
        except (RuntimeError, KeyError) as error:  # how h5py reports some failures of HDF5
            if isinstance(error, VolioError):
                raise
            raise OSError(*error.args) from error


class Address(NamedTuple):
    """An object by its own file, and a path in that without links."""

    file: Path
    name: str

    @property
    def disk_path(self) -> Path:
        return Path(os.path.realpath(self.file), self.name.strip("/"))


def find_file(name: str, referrer: Path, prefix_variable: str) -> Path | None:
    """The file that `referrer` calls `name`, looked for where HDF5 looks."""
    given = Path(name)
    if given.is_absolute() and given.exists():
        return given
    relative = Path(given.name) if given.is_absolute() else given
    prefixes = os.environ.get(prefix_variable, "").replace("${ORIGIN}", f"{referrer.parent}/")
    folders: list[str | Path] = [
        *filter(None, prefixes.split(os.pathsep)),
        referrer.parent,
        Path.cwd(),
    ]
    places = (Path(folder, relative) for folder in (*folders, referrer.resolve().parent))
    return next((place.absolute() for place in places if place.exists()), None)


def resolve_links(address: Address) -> Address:
    """Follow soft and external links, as far as the path exists.

    HDF5 would open the other file itself, without waiting for a write to it.

    Raises
    ------
    CorruptDataError
        If a link's file is missing, or links go in a circle.
    """
    for _ in range(limits.NESTING):
        following = read_file(address.file, lambda file, at=address: _first_link(file, at))  # type: ignore[misc]
        if following is None:
            return address
        address = following
    raise CorruptDataError(f"{address.file}: the links at {address.name} go in a circle")


def _first_link(file: h5py.File, address: Address) -> Address | None:
    """`address` with its first link replaced by the target; None if it has no link."""
    done, names = "/", [part for part in address.name.split("/") if part not in ("", ".")]
    for position, part in enumerate(names):
        group = file.get(done)
        link = group.get(part, getlink=True) if isinstance(group, h5py.Group) else None
        rest = names[position + 1 :]
        if isinstance(link, h5py.SoftLink):
            return Address(address.file, posixpath.join(done, link.path, *rest))
        if isinstance(link, h5py.ExternalLink):
            other = find_file(link.filename, address.file, "HDF5_EXT_PREFIX")
            if other is None:
                raise CorruptDataError(
                    f"{address.file}{posixpath.join(done, part)} is a link to {link.filename}, "
                    "which is missing"
                )
            return Address(other, posixpath.join("/", link.path, *rest))
        done = posixpath.join(done, part)
    return None


def read_attributes(item: h5py.HLObject) -> dict[str, Any]:
    """As JSON would give them. Types that h5py cannot read say nothing about a volume."""
    attrs = {}
    for name in item.attrs:
        try:
            value = item.attrs[name]
        except (OSError, TypeError):
            continue
        if not isinstance(value, h5py.Empty) and np.size(value) <= _ATTRIBUTE_VALUES:
            attrs[name] = _plain(value)
    return attrs


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype == "S1":  # Imaris spells out its strings
        value = value.tobytes()
    if isinstance(value, bytes):
        try:
            return value.decode().rstrip("\0")
        except UnicodeDecodeError:  # Imaris on Windows, for µ
            return value.decode("latin-1").rstrip("\0")
    if isinstance(value, np.ndarray):
        return [_plain(item) for item in value] if value.ndim else _plain(value[()])
    if isinstance(value, np.floating):
        return float(str(value))  # so that a float32 0.235 stays 0.235
    if isinstance(value, np.generic):
        return value.item()
    return value if isinstance(value, str) else None
