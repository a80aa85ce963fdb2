"""Where something is, and how that may be shown."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePath
from urllib.parse import SplitResult, urlsplit, urlunsplit

from napari_volio.errors import OptionError

PathLike = str | os.PathLike[str]

_URL_SCHEMES = ("http://", "https://", "s3://", "gs://")
# It has two letters or more, unlike a drive on Windows. pathlib turns "//" into one separator.
_ANY_SCHEME = re.compile(r"\s*[A-Za-z][A-Za-z0-9+]+:[/\\]")


def is_url(location: str) -> bool:
    """Tell a URL that we can read from a local path.

    Parameters
    ----------
    location
        A path or URL.

    Returns
    -------
    bool
        Whether its scheme is http, https, s3 or gs, in any letter case.
    """
    return location.lower().startswith(_URL_SCHEMES)


def split_url(url: str) -> SplitResult:
    """Take a URL apart.

    Parameters
    ----------
    url
        As a user or a file gave it.

    Returns
    -------
    SplitResult
        Its scheme, host, path, query and fragment.

    Raises
    ------
    OptionError
        If it is malformed. The error does not repeat it, since it may hold a password.
    """
    try:
        parts = urlsplit(url)
        _ = parts.port  # it raises if a password's "/" or "#" has ended the host too early
    except ValueError:
        advice = "In a password, write / as %2F, # as %23 and ? as %3F."
        raise OptionError("The URL is malformed", advice=advice) from None
    return parts


def without_credentials(location: str) -> str:
    """Make a path or URL safe to show and to store.

    Parameters
    ----------
    location
        A path or URL.

    Returns
    -------
    str
        A path as it is. A URL loses its user and password, and also its query, which is where
        signed links keep their token.
    """
    if not is_url(location):
        return location
    parts = split_url(location)
    host = parts.netloc.rpartition("@")[2]
    return urlunsplit((parts.scheme, host, parts.path, "", ""))


def absolute(path: PathLike) -> Path:
    """Make a path absolute, so that it leads to the file that the system would open.

    Parameters
    ----------
    path
        It may be relative, or begin with `~`.

    Returns
    -------
    Path
        Links keep their names, except those that come before a `..`.

    Raises
    ------
    OptionError
        If it is a URL. The error does not repeat it, since it may hold a password.
    """
    scheme = _ANY_SCHEME.match(os.fspath(path))
    if scheme and not os.path.isdir(scheme[0]):
        raise OptionError(
            f"A local path is needed here, but this begins with {scheme[0]!r}",
            advice=f"A single Zarr or N5 URL may begin with {', '.join(_URL_SCHEMES)}.",
        )
    parts = Path(os.path.expanduser(path)).parts
    if ".." in parts and os.name != "nt":
        # `link/..` is the folder above the link's target. Windows goes by the text alone.
        after_last_step_up = len(parts) - parts[::-1].index("..")
        resolved = os.path.realpath(Path(*parts[:after_last_step_up]))
        parts = (resolved, *parts[after_last_step_up:])
    return Path(os.path.abspath(Path(*parts)))


def join_keys(*keys: str) -> str:
    """Join the parts of a path inside a container.

    Parameters
    ----------
    *keys
        Names or paths. Empty ones, which stand for the root, are left out.

    Returns
    -------
    str
        The parts, with "/" between them.

    Examples
    --------
    >>> join_keys("", "raw", "s0")
    'raw/s0'
    """
    return "/".join(filter(None, keys))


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

        Raises
        ------
        OptionError
            If it is a malformed URL.
        """
        text = os.fspath(filename)
        if is_url(text):
            split_url(text)  # Refuse it here, and not wherever it is first shown.
            return cls(text)
        return cls(str(absolute(text)))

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
        if self.is_remote:
            return join_keys(without_credentials(self.address).rstrip("/"), self.inner)
        return join_keys(self.address, self.inner)

    def __repr__(self) -> str:
        return f"<Location {self}>"
