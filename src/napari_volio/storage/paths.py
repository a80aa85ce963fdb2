"""Local paths: the user's cache folder, and telling when two paths lead to the same thing.

A path may go on into a file, as `a.h5/volumes/raw` does. So "holds" means the same for a folder
and for an HDF5 group.
"""

import hashlib
import itertools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import platformdirs

_DIGEST_LENGTH = 20


def cache_folder(purpose: str) -> Path:
    """Name a place in the user's cache, which the variable `VOLIO_CACHE_DIR` can move.

    Parameters
    ----------
    purpose
        The name of a folder or file there.

    Returns
    -------
    Path
        It need not exist.
    """
    root = os.environ.get("VOLIO_CACHE_DIR") or platformdirs.user_cache_dir("napari-volio")
    return Path(root, purpose)


def digest(subject: object) -> str:
    """Make a short file name that stands for something.

    Parameters
    ----------
    subject
        Only its text counts.

    Returns
    -------
    str
        Hexadecimal digits, which are the same in every process. Stored files are named by them.
    """
    return hashlib.sha256(os.fsencode(str(subject))).hexdigest()[:_DIGEST_LENGTH]


def nearest_existing(path: Path) -> Path:
    """Find the part of a path that exists.

    Parameters
    ----------
    path
        It need not exist.

    Returns
    -------
    Path
        `path` itself, or the nearest file or folder above it. If nothing exists, its drive.
    """
    for candidate in (path, *path.parents):
        if os.path.exists(candidate):
            return candidate
    return Path(path.anchor)


class DiskIdentity(NamedTuple):
    """What all spellings of a path share, be they through links, mounts or another letter case.

    Attributes
    ----------
    device, inode
        Those of the nearest file or folder that exists. On a drive that does not number its
        files, the resolved path takes the place of the inode.
    inside
        The rest of the path, below that file or folder.
    """

    device: int
    inode: int | str
    inside: tuple[str, ...]


def disk_identity(path: Path) -> DiskIdentity:
    """Find out what a path leads to.

    Parameters
    ----------
    path
        It need not exist.

    Returns
    -------
    DiskIdentity
        Equal for two paths that lead to the same thing.

    Raises
    ------
    OSError
        If not even the path's drive exists.
    """
    existing = nearest_existing(path)
    status = os.stat(existing)
    inode: int | str = status.st_ino
    if not inode:  # Some network drives give every file the number 0.
        inode = os.path.normcase(os.path.realpath(existing))
    return DiskIdentity(status.st_dev, inode, path.parts[len(existing.parts) :])


def holds_any(outer: Path, paths: Iterable[Path]) -> bool:
    """Tell whether replacing one path would take any of some others with it.

    Parameters
    ----------
    outer
        A file, a folder or a group in a file.
    paths
        They are compared with it by their identity on disk.

    Returns
    -------
    bool
        Whether one of `paths` is `outer`, or lies within it.
    """
    wanted = disk_identity(outer)
    seen: set[Path] = set()  # The files of a sequence share their folders.
    for path in paths:
        for candidate in (path, *path.parents):
            if candidate in seen:
                break
            seen.add(candidate)
            if os.path.exists(candidate.anchor) and disk_identity(candidate) == wanted:
                return True
    return False


def some_entries(folder: Path | str, count: int) -> list[os.DirEntry[str]]:
    """List only the start of a folder, since it may hold millions of chunks.

    Parameters
    ----------
    folder
        It need not exist.
    count
        The most entries to give.

    Returns
    -------
    list
        In the system's order. Empty if the folder cannot be listed.
    """
    try:
        with os.scandir(folder) as entries:
            return list(itertools.islice(entries, count))
    except OSError:
        return []
