"""Opening an HDF5 file for a moment, to read from it or to change it in one transaction.

No handle outlives one operation. So we never block another program's writer, never keep a
replaced file alive, and never clash with the user's own h5py handle on the same file.
"""

import os
import posixpath
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import h5py
import hdf5plugin  # noqa: F401  (registers Blosc, zstd, LZ4 and other filters)
from h5py._objects import phil as h5py_lock

from napari_volio import limits
from napari_volio.errors import (
    BusyError,
    CorruptDataError,
    DestinationError,
    MetadataError,
    PathNotFoundError,
    VolioError,
    decoding,
    reading_from,
    writing_to,
)
from napari_volio.storage.locations import Location
from napari_volio.storage.shared_files import (
    is_locked_by_another_program,
    read_between_writes,
    transaction,
)
from napari_volio.storage.transactions import Transaction

T = TypeVar("T")

# We read without HDF5's lock. But a file that this process has open already can be opened again
# only with the same setting, and one that is being written with SWMR only as a SWMR reader.
_WAYS_TO_OPEN: tuple[dict[str, Any], ...] = (
    {"locking": False},
    {"locking": False, "swmr": True},
    {"locking": "best-effort"},
    {"locking": True},
)
# HDF5 has these words in its error if a file is marked as open for writing.
_BEING_WRITTEN = ("already open for", "not already open for swmr")

_WRITTEN_ELSEWHERE = "The file is busy, since another program is writing to it"
_OPEN_HERE = "The file is busy, since it is open in this program"


def decoding_structure(
    raises: type[VolioError] = MetadataError,
) -> AbstractContextManager[None]:
    """Guard calls into h5py that read groups, links, attributes or a dataset's properties.

    Parameters
    ----------
    raises
        The class of the error that takes the place of h5py's.

    Returns
    -------
    A context manager, whose block must hold nothing but calls into h5py.
    """
    return decoding("The HDF5 structure cannot be read", raises=raises)


def read_file(path: Path, read: Callable[[h5py.File], T]) -> T:
    """Open a file at a moment when none of our writers is changing it, and read from it.

    Parameters
    ----------
    path
        The HDF5 file.
    read
        Takes the open file, and must return no object of h5py's. It is called again if the file
        changed under it.

    Returns
    -------
    What `read` returned.

    Raises
    ------
    PathNotFoundError, BusyError, CorruptDataError
        As for `read_files`.
    """
    return read_files([path], lambda files: read(files[path]))


def read_files(paths: Sequence[Path], read: Callable[[dict[Path, h5py.File]], T]) -> T:
    """Do as `read_file` does, with several files that are all opened in the same way.

    Parameters
    ----------
    paths
        The HDF5 files. One may be named several times.
    read
        Takes the open files by their paths.

    Returns
    -------
    What `read` returned.

    Raises
    ------
    PathNotFoundError
        If one of the files is gone.
    BusyError
        If the read fails while another program is writing one of them.
    CorruptDataError
        If one of them cannot be opened as HDF5.
    """

    def open_and_read() -> T:
        with h5py_lock, ExitStack() as stack:
            return read(_open_all(list(dict.fromkeys(paths)), stack))

    try:
        return read_between_writes([Path(os.path.realpath(path)) for path in paths], open_and_read)
    except (VolioError, OSError, MemoryError) as error:
        for path in paths:
            if not os.path.exists(path):
                raise PathNotFoundError("The file is no longer there", path) from error
            if _may_come_from_a_write(error) and _is_written_elsewhere(path):
                raise BusyError(_WRITTEN_ELSEWHERE, path) from error
        raise


def _may_come_from_a_write(error: Exception) -> bool:
    """Tell whether this is how a read fails if the file is only half written."""
    return isinstance(error, CorruptDataError | MetadataError) or not isinstance(error, VolioError)


def _is_written_elsewhere(path: Path) -> bool:
    return is_locked_by_another_program(path) and not _is_open_here(path)


def _open_all(paths: list[Path], stack: ExitStack) -> dict[Path, h5py.File]:
    """Open the files in the first way that suits them all. They are closed with `stack`."""
    refusal: BusyError | None = None
    for options in _WAYS_TO_OPEN:
        with ExitStack() as opened:
            files = {}
            try:
                for path in paths:
                    with decoding("The file cannot be opened as HDF5", path):
                        files[path] = opened.enter_context(h5py.File(path, "r", **options))
            except CorruptDataError as error:
                reason = error.cause.lower()
                if "truncated file" in reason:
                    raise CorruptDataError("The HDF5 file is truncated", path) from error
                if any(words in reason for words in _BEING_WRITTEN):
                    advice = "If that program has crashed, run `h5clear -s` on the file."
                    refusal = BusyError(_WRITTEN_ELSEWHERE, path, advice)
                elif refusal is None:
                    if "locking" not in reason:
                        raise
                    refusal = BusyError(_OPEN_HERE, path)
                continue
            stack.enter_context(opened.pop_all())
            return files
    raise refusal or BusyError("The file is busy", paths[0])


def _is_open_here(path: Path) -> bool:
    """Tell whether the user has an h5py handle on `path`. Ours exist only under h5py's lock."""
    kinds = h5py.h5f.OBJ_FILE | h5py.h5f.OBJ_GROUP | h5py.h5f.OBJ_DATASET
    with h5py_lock:
        for handle in h5py.h5f.get_obj_ids(types=kinds):
            with suppress(OSError, ValueError, RuntimeError):  # a handle without a file on disk
                file = h5py.h5i.get_file_id(handle)
                if file.get_access_plist().get_driver() == h5py.h5fd.SEC2:
                    status = os.fstat(file.get_vfd_handle())
                else:
                    status = os.stat(file.name)
                if os.path.samestat(status, os.stat(path)):
                    return True
    return False


def refuse_if_open_here(path: Path) -> None:
    """Make sure that this process has no h5py handle on a file that is to be written.

    Such a handle may have no lock, and would write what it remembers over our changes.

    Parameters
    ----------
    path
        The HDF5 file.

    Raises
    ------
    DestinationError
        If there is such a handle.
    """
    if _is_open_here(path):
        raise DestinationError(_OPEN_HERE, path, "Close its h5py handle.")


@contextmanager
def updating(
    path: Path, check: Callable[[], None] = lambda: None, then: Callable[[], None] = lambda: None
) -> Iterator[tuple[h5py.File, Transaction]]:
    """Open a file for one transaction.

    Links to other files and virtual datasets cannot be followed through the handle. Put each call
    into h5py in a block of `failures_as_os_errors`.

    Parameters
    ----------
    path
        An HDF5 file, or an empty file that is to become one.
    check, then
        Called before the write and after its commit, while no other writer can come between.

    Yields
    ------
    h5py.File
        The file, open for writing.
    Transaction
        Call its `check` between large writes.

    Raises
    ------
    DestinationError
        If the write fails, or the file is open elsewhere. The file is then as it was.
    """

    def check_all() -> None:
        refuse_if_open_here(path)
        check()

    with writing_to(path), transaction(Path(os.path.realpath(path)), check_all, then) as changes:
        mode = "r+" if os.path.getsize(path) else "w"
        with failures_as_os_errors():
            file = h5py.File(changes, mode)
        try:
            with failures_as_os_errors():
                file.flush()  # makes HDF5 say where its data ends
            changes.drop_unused_tail()
            yield file, changes
        finally:
            with failures_as_os_errors():
                file.close()


@contextmanager
def failures_as_os_errors() -> Iterator[None]:
    """Guard calls into h5py within `updating`, which then reports a `DestinationError`.

    Raises
    ------
    OSError
        In place of the `RuntimeError` or `KeyError` with which h5py reports some failures of HDF5.
    """
    try:
        yield
    except (RuntimeError, KeyError) as error:
        raise OSError(*error.args) from error


class Address(NamedTuple):
    """Where a group or dataset is.

    Attributes
    ----------
    file
        The HDF5 file that holds it.
    name
        Its path in that file. This leads through no links once `resolve_links` has been called.
    """

    file: Path
    name: str

    @property
    def disk_path(self) -> Path:
        """The file's resolved path, continued with the path inside it."""
        return Path(os.path.realpath(self.file), self.name.strip("/"))

    @property
    def location(self) -> Location:
        """The same place, to name in messages."""
        return Location.of(self.file) / self.name.strip("/")


def find_file(name: str, referrer: Path, prefix_variable: str) -> Path | None:
    """Look for a file that an HDF5 file refers to, in the places where HDF5 looks.

    Parameters
    ----------
    name
        The file's name or path, as it is stored.
    referrer
        The file that stores it.
    prefix_variable
        The environment variable that lists further folders for this kind of reference.

    Returns
    -------
    Path or None
        The absolute path of the first match.
    """
    wanted = Path(name)
    if wanted.is_absolute():
        if os.path.exists(wanted):
            return wanted
        wanted = Path(wanted.name)
    prefixes = os.environ.get(prefix_variable, "").replace("${ORIGIN}", f"{referrer.parent}/")
    folders = [Path(prefix) for prefix in prefixes.split(os.pathsep) if prefix]
    folders += [referrer.parent, Path.cwd(), referrer.resolve().parent]
    for folder in folders:
        if os.path.exists(folder / wanted):
            return (folder / wanted).absolute()
    return None


def resolve_links(address: Address) -> Address:
    """Follow soft and external links, as far as the path exists.

    HDF5 would open the other file itself, without waiting for a write to it.

    Parameters
    ----------
    address
        Its path may lead through links.

    Returns
    -------
    Address
        The same place, by a path without links.

    Raises
    ------
    CorruptDataError
        If a link's file is missing, or links go in a circle.
    MetadataError
        If a link cannot be read.
    """
    for _ in range(limits.NESTING):
        with reading_from(address.location):
            target = read_file(address.file, partial(_follow_first_link, address))
        if target is None:
            return address
        address = target
    raise CorruptDataError("The links go in a circle", address.location)


def _follow_first_link(address: Address, file: h5py.File) -> Address | None:
    """Replace the first link in `address` by its target. Return None if there is no link."""
    names = [name for name in address.name.split("/") if name not in ("", ".")]
    group_path = "/"
    for position, name in enumerate(names):
        with decoding_structure():
            group = file.get(group_path)
            link = group.get(name, getlink=True) if isinstance(group, h5py.Group) else None
        if not isinstance(link, h5py.SoftLink | h5py.ExternalLink):
            group_path = posixpath.join(group_path, name)
            continue
        if not isinstance(link.path, str):  # h5py gives bytes for what is not UTF-8
            raise MetadataError(f"The target of the link {name!r} is not text")
        rest = names[position + 1 :]
        if isinstance(link, h5py.SoftLink):
            return Address(address.file, posixpath.join(group_path, link.path, *rest))
        other_file = find_file(link.filename, address.file, "HDF5_EXT_PREFIX")
        if other_file is None:
            link_address = Address(address.file, posixpath.join(group_path, name))
            raise CorruptDataError(
                f"A link leads to {link.filename}, which is missing", link_address.location
            )
        return Address(other_file, posixpath.join("/", link.path, *rest))
    return None
