"""The user's cache folder. It holds only what can be made again."""

import hashlib
import os
from pathlib import Path

import platformdirs


def cache_folder(purpose: str) -> Path:
    """The folder or file for `purpose`, which need not exist."""
    root = os.environ.get("VOLIO_CACHE_DIR") or platformdirs.user_cache_dir("napari-volio")
    return Path(root, purpose)


def digest(subject: object) -> str:
    """A short, stable file name for `subject`."""
    return hashlib.sha256(os.fsencode(str(subject))).hexdigest()[:20]
