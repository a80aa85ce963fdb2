"""Containers on a web server. Only "not found" means that a chunk is unwritten."""

import hashlib
import re
import secrets
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, urlsplit, urlunsplit

import requests
from requests.adapters import HTTPAdapter

from napari_volio import limits
from napari_volio.errors import RemoteError
from napari_volio.storage import retrying
from napari_volio.storage.documents import parse_json
from napari_volio.storage.files import EVERYTHING
from napari_volio.storage.forks import cached_property, per_process
from napari_volio.storage.locations import Location, join_keys
from napari_volio.storage.stores.base import DeniedError, Document, ReadSpan, Store
from napari_volio.storage.watching import Watch

T = TypeVar("T")

TIMEOUT_SECONDS = 30.0
_CONNECTIONS = 32
_PASSING_STATUSES = (429, 500, 502, 503, 504)
_REMEMBERED_INDICES = 256


class _PassingError(RemoteError):
    """A failure that another try may not meet."""


class _ReplacedError(RemoteError):
    """Two ranges came from different versions of an object."""


class Reply(NamedTuple):
    body: bytes
    etag: str | None
    modified: str | None


@per_process
def _session() -> requests.Session:
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(pool_maxsize=_CONNECTIONS))
    return session


class HttpStore(Store):
    is_remote = True
    kind = "a server"

    def __init__(self, location: Location):
        super().__init__(location)
        self._indices: dict[str, Reply] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_indices": {}}

    def url_of(self, key: str) -> str:
        """Where to ask for `key`."""
        parts = urlsplit(self.location.address)
        return urlunsplit(parts._replace(path=join_keys(parts.path.rstrip("/"), quote(key))))

    def signer(self) -> Any:
        """What `requests` takes as `auth`."""
        return None

    def get(self, key: str, span: slice = EVERYTHING) -> bytes | None:
        reply = self._get(key, span)
        return reply and reply.body

    def get_at_most(self, key: str, limit: int) -> bytes | None:
        reply = self._get(key, EVERYTHING, limit)
        return reply and reply.body

    def folders(self, prefix: str) -> list[str]:
        return []

    def document(self, key: str) -> Document | None:
        reply = self._get_metadata(key)
        if reply is None:
            return None
        watch = Watch()
        watch.is_costly = True
        watch.add(key, partial(self._look_at, key), _fingerprint(reply))
        return Document(parse_json(reply.body, self.location / key), watch, reply.modified)

    def _look_at(self, key: str) -> object:
        reply = self._get_metadata(key)
        if reply is None:
            raise RemoteError(f"{self.location / key} is no longer on the server, or is denied")
        return _fingerprint(reply)

    def _get_metadata(self, key: str) -> Reply | None:
        try:
            return self._get(key, EVERYTHING, limits.METADATA_BYTES)
        except DeniedError:
            if self.denies_missing_keys:
                return None
            raise

    @cached_property
    def denies_missing_keys(self) -> bool:
        """Whether 403 is this server's word for "not found", as in a bucket with no listing."""
        try:
            self.get_at_most(f"absent-{secrets.token_hex(8)}", 0)
        except DeniedError:
            return True
        return False

    def read_parts(self, key: str, read: Callable[[ReadSpan, ReadSpan], T]) -> T:
        def attempt() -> T:
            index = self._indices.get(key)

            def read_index(span: slice) -> bytes | None:
                nonlocal index
                index = index or self._get(key, span)
                if index is None:
                    return None
                if len(self._indices) >= _REMEMBERED_INDICES:
                    self._indices.clear()
                self._indices[key] = index
                return index.body

            def read_rest(span: slice) -> bytes:
                reply = self._get(key, span)
                if reply is None or (index and reply[1:] != index[1:]):
                    self._indices.pop(key, None)
                    raise _ReplacedError(f"{self.location / key} keeps changing on the server")
                return reply.body

            return read(read_index, read_rest)

        return retrying.retry(
            attempt, lambda error: isinstance(error, _ReplacedError), retrying.SERVER
        )

    def _get(self, key: str, span: slice, limit: int = limits.CHUNK_BYTES) -> Reply | None:
        return self.request(self.url_of(key), self.location / key, span, limit)

    def request(self, url: str, location: Location, span: slice, limit: int) -> Reply | None:
        """GET `span` of `url`, by the retry rule. None for "not found".

        Raises
        ------
        RemoteError
            For any other failure. It names `location`, and never the URL's credentials.
        """
        return retrying.retry(
            partial(self._request_once, url, location, span, limit),
            lambda error: isinstance(error, _PassingError),
            retrying.SERVER,
        )

    def _request_once(self, url: str, location: Location, span: slice, limit: int) -> Reply | None:
        headers = {}
        if span != EVERYTHING:
            last = "" if span.stop is None else span.stop - 1
            wanted = str(span.start) if span.start < 0 else f"{span.start}-{last}"
            headers = {"Range": f"bytes={wanted}", "Accept-Encoding": "identity"}
        try:
            with _session().get(
                url, headers=headers, auth=self.signer(), timeout=TIMEOUT_SECONDS, stream=True
            ) as response:
                body = bytearray()
                for piece in response.iter_content(limits.MIB):
                    body += piece
                    if len(body) > limit:
                        break
        except requests.RequestException as error:
            # Its own message would repeat the URL's credentials.
            raise _PassingError(f"{location}: no answer ({type(error).__name__})") from None
        status = response.status_code
        if status == 404:
            return None
        if status not in (200, 206):
            message = f"{location}: the server answered {status} {response.reason}"
            if status in _PASSING_STATUSES:
                raise _PassingError(message)
            raise DeniedError(message) if status == 403 else RemoteError(message)
        if status == 206 and not _is_range(response.headers.get("Content-Range", ""), span, body):
            raise RemoteError(f"{location}: the server sent other bytes than were asked for")
        data = bytes(body if status == 206 or span == EVERYTHING else body[span])
        return Reply(data, response.headers.get("ETag"), response.headers.get("Last-Modified"))


def _is_range(stated: str, span: slice, body: bytearray) -> bool:
    """Whether a reply, by its Content-Range, is `span` of its object."""
    match = re.fullmatch(r"bytes (\d+)-(\d+)/(\d+|\*)", stated.strip())
    if match is None:
        return False
    first, last, total = match.groups()
    start, stop = int(first), int(last) + 1
    size = stop if total == "*" else int(total)  # a server need not know the size
    return len(body) == stop - start and span.indices(size)[:2] == (start, stop)


def _fingerprint(reply: Reply) -> object:
    return hashlib.sha256(reply.body).digest(), reply.modified
