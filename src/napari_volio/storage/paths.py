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


def cache_folder(purpose: str) -> Path:
    """The folder or file for `purpose`, which need not exist."""
    root = os.environ.get("VOLIO_CACHE_DIR") or platformdirs.user_cache_dir("napari-volio")
    return Path(root, purpose)


def digest(subject: object) -> str:
    """A short, stable file name for `subject`."""
    return hashlib.sha256(os.fsencode(str(subject))).hexdigest()[:20]


def nearest_existing(path: Path) -> Path:
    """`path` if it exists, or else the file or folder above it that does."""
    return next((item for item in (path, *path.parents) if os.path.exists(item)), Path(path.anchor))


class DiskIdentity(NamedTuple):
    """Equal for all spellings of a path: through links, mounts, or in another letter case."""

    device: int
    inode: int | str
    inside: tuple[str, ...]  # the rest of the path, below the file or folder that exists


def disk_identity(path: Path) -> DiskIdentity:
    """Raises `OSError` only if not even the drive of `path` exists."""
    existing = nearest_existing(path)
    status = os.stat(existing)
    # Some network drives number no files.
    inode = status.st_ino or os.path.normcase(os.path.realpath(existing))
    return DiskIdentity(status.st_dev, inode, path.parts[len(existing.parts) :])


def holds_any(outer: Path, paths: Iterable[Path]) -> bool:
    """Whether one of `paths` is `outer` or lies within it, judged by identity on disk."""
    wanted = disk_identity(outer)
    seen: set[Path] = set()  # the files of a sequence share their folders
    for path in paths:
        for candidate in (path, *path.parents):
            if candidate in seen:
                break
            seen.add(candidate)
            if os.path.exists(candidate.anchor) and disk_identity(candidate) == wanted:
                return True
    return False


def some_entries(folder: Path | str, count: int) -> list[os.DirEntry[str]]:
    """A bounded listing, since a folder may hold millions of chunks."""
    try:
        with os.scandir(folder) as entries:
            return list(itertools.islice(entries, count))
    except OSError:
        return []
