"""Paths and URLs: what they lead to, and how they may be shown.

A path may go on into a file, as `a.h5/volumes/raw` does. So "holds" means the same for a folder
and for an HDF5 group.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit, urlunsplit

PathLike = str | os.PathLike[str]

SCHEMES = ("http://", "https://", "s3://", "gs://")


def is_url(location: str) -> bool:
    return location.lower().startswith(SCHEMES)


def without_credentials(location: str) -> str:
    """`location` less a URL's user, password and query, where signed links keep their token."""
    if not is_url(location):
        return location
    parts = urlsplit(location)
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))


def absolute(path: PathLike) -> Path:
    """The absolute path of the file that the system would open. Links keep their names."""
    parts = Path(os.path.expanduser(path)).parts
    if ".." in parts and os.name != "nt":
        # `link/..` is the folder above the link's target. Windows goes by the text alone.
        after_last = len(parts) - parts[::-1].index("..")
        parts = (os.path.realpath(Path(*parts[:after_last])), *parts[after_last:])
    return Path(os.path.abspath(Path(*parts)))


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
