"""Where something is, and how that may be shown."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path, PurePath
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


@dataclass(frozen=True, repr=False)
class Location:
    """A file, folder or URL, and a path inside it.

    It is made once, from what the user gave, and then passed down to whatever reads or complains.
    As text it never shows a URL's credentials, so it is safe in messages and in stored metadata.

    Attributes
    ----------
    address
        The absolute path or the whole URL. Use this to reach the data, and never to show it.
    inner
        The path of a group or dataset inside it, with "/" between the names. Empty for the root.

    Examples
    --------
    >>> print(Location.of("https://me:secret@127.0.0.1/fly.zarr?token=abc") / "raw" / "s0")
    https://127.0.0.1/fly.zarr/raw/s0
    """

    address: str
    inner: str = ""

    @classmethod
    def of(cls, filename: PathLike) -> Location:
        """Make the location of a path or URL.

        Parameters
        ----------
        filename
            A path may be relative, or begin with `~`.

        Returns
        -------
        Location
            With an absolute address, and nothing inside it.
        """
        text = os.fspath(filename)
        return cls(text if is_url(text) else str(absolute(text)))

    @property
    def is_remote(self) -> bool:
        """Whether the address is a URL."""
        return is_url(self.address)

    @property
    def path(self) -> Path:
        """The local file or folder, without the path inside it."""
        return Path(self.address)

    @property
    def container(self) -> Location:
        """The file, folder or URL, without the path inside it."""
        return Location(self.address)

    @property
    def file_name(self) -> str:
        """The last name of the address, such as `fly.ome.zarr`."""
        return PurePath(without_credentials(self.address)).name

    @property
    def stem(self) -> str:
        """The file's name without its suffixes, such as `fly`."""
        stem = self.file_name.rsplit(".", 1)[0].removesuffix(".ome").removesuffix(".zarr")
        return stem or self.file_name

    @property
    def short_name(self) -> str:
        """The file's name and the path inside it. It gives away no folder, so it can be stored."""
        return join_keys(self.file_name, self.inner)

    def __truediv__(self, name: str) -> Location:
        return Location(self.address, join_keys(self.inner, name))

    def __str__(self) -> str:
        shown = without_credentials(self.address).rstrip("/") if self.is_remote else self.address
        return join_keys(shown, self.inner)

    def __repr__(self) -> str:
        return f"<Location {self}>"


def join_keys(*keys: str) -> str:
    return "/".join(filter(None, keys))
