"""Paths and URLs: what they lead to, and how they may be shown.

A path may go on into a file, as `a.h5/volumes/raw` does. So "holds" means the same for a folder
and for an HDF5 group.
"""

import os
from pathlib import Path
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
