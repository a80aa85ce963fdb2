"""Telling URLs from paths, and keeping credentials out of anything shown or stored."""

from urllib.parse import urlsplit, urlunsplit

SCHEMES = ("http://", "https://", "s3://", "gs://")


def is_url(location: str) -> bool:
    return location.lower().startswith(SCHEMES)


def without_credentials(location: str) -> str:
    """`location` less a URL's user, password and query, where signed links keep their token."""
    if not is_url(location):
        return location
    parts = urlsplit(location)
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))
