"""The user's cache folder, and the locks kept in it."""

import functools
import hashlib
import os
import zlib
from pathlib import Path

import platformdirs
from filelock import BaseFileLock, FileLock

_LOCKS_PER_FAMILY = 256


def cache_folder(purpose: str) -> Path:
    root = os.environ.get("VOLIO_CACHE_DIR") or platformdirs.user_cache_dir("napari-volio")
    return Path(root, purpose)


def digest(subject: object) -> str:
    """A short, stable file name for `subject`."""
    return hashlib.sha256(os.fsencode(str(subject))).hexdigest()[:20]


def lock(family: str, subject: object) -> BaseFileLock:
    """A re-entrant lock on `subject` across threads and processes.

    Subjects share a fixed set of files, so that none is left beside the user's data and the
    folder does not grow. Holding two subjects of one family at once could therefore deadlock.
    """
    slot = zlib.crc32(os.fsencode(str(subject))) % _LOCKS_PER_FAMILY
    return _lock_at(cache_folder("locks") / f"{family}-{slot}", os.getpid())


@functools.cache
def _lock_at(path: Path, _process: int) -> BaseFileLock:
    return FileLock(path, poll_interval=0.002)
