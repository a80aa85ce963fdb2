"""Containers on a web server.

Only "not found" means that a chunk is unwritten. Any other failure is an error, so that a server's
trouble never shows as empty voxels.
"""

import hashlib
import itertools
import re
import secrets
from collections.abc import Callable, Iterable
from functools import partial
from http import HTTPStatus
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, urlsplit, urlunsplit

import requests

from napari_volio import limits
from napari_volio.errors import RemoteError, reading_metadata
from napari_volio.storage import retrying
from napari_volio.storage.background import BackgroundCall
from napari_volio.storage.documents import parse_json
from napari_volio.storage.files import EVERYTHING
from napari_volio.storage.forks import ThreadLock, cached_property
from napari_volio.storage.locations import Location, join_keys
from napari_volio.storage.stores.base import DeniedError, Document, ReadSpan, Store
from napari_volio.storage.stores.connections import Sender
from napari_volio.storage.stores.early_requests import MOST_AT_ONCE, EarlyRequests
from napari_volio.storage.watching import Watch

T = TypeVar("T")

TIMEOUT_SECONDS = 30.0
_REMEMBERED_INDICES = 256
_TEMPORARY_STATUSES = (
    HTTPStatus.TOO_MANY_REQUESTS,
    HTTPStatus.INTERNAL_SERVER_ERROR,
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
    HTTPStatus.GATEWAY_TIMEOUT,
)
_CONTENT_RANGE = re.compile(r"bytes (?P<first>\d{1,20})-(?P<last>\d{1,20})/(?P<size>\d{1,20}|\*)")


class _TemporaryError(RemoteError):
    """A failure that another try may not meet."""


class _ReplacedError(RemoteError):
    """Two ranges came from different versions of a key."""


class Reply(NamedTuple):
    """What a server sent.

    Attributes
    ----------
    body
        The bytes that were asked for.
    etag, modified
        The headers ETag and Last-Modified, where the server gave them.
    """

    body: bytes
    etag: str | None
    modified: str | None

    @property
    def version(self) -> tuple[str | None, str | None]:
        """What differs between two replies if the key was replaced in between."""
        return self.etag, self.modified


class HttpStore(Store):
    """A store in which each key is a URL. It cannot list folders.

    Parameters
    ----------
    location
        The container's URL. Its user, password and query are sent with every request.
    """

    is_remote = True
    kind = "a server"

    def __init__(self, location: Location):
        super().__init__(location)
        self._sender = Sender()
        self._shard_indices: dict[str, Reply] = {}
        self._index_requests: dict[str, BackgroundCall[Reply | None]] = {}
        self._index_lock = ThreadLock()
        self._early_requests: EarlyRequests[Reply | None] = EarlyRequests()

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy takes along no replies and no threads, and reads its own environment.
        return type(self), (self.location,)

    def url_of(self, key: str) -> str:
        """Work out where to ask for a key.

        Parameters
        ----------
        key
            It need not exist.

        Returns
        -------
        str
            An http or https URL. It may hold credentials, so it must not be shown.
        """
        parts = urlsplit(self.location.address)
        path = join_keys(parts.path.rstrip("/"), quote_key(key))
        return urlunsplit(parts._replace(path=path))

    def signer(self) -> Any:
        """Choose how requests are signed.

        Returns
        -------
        What `requests` takes as `auth`, or None to send them unsigned.
        """
        return None

    def get(self, key: str, span: slice = EVERYTHING) -> bytes | None:
        reply = self._request_key(key, span)
        return None if reply is None else reply.body

    def get_at_most(self, key: str, limit: int) -> bytes | None:
        reply = self._request_key(key, EVERYTHING, limit)
        return None if reply is None else reply.body

    def folders(self, prefix: str) -> list[str]:
        return []

    def expect_documents(self, keys: Iterable[str]) -> None:
        new_keys = (key for key in keys if self.url_of(key) not in self._early_requests)
        for key in itertools.islice(new_keys, MOST_AT_ONCE):
            self._request_early(self.url_of(key), self.location / key)

    def document(self, key: str) -> Document | None:
        location = self.location / key
        with reading_metadata(location):
            reply = self._request_metadata(key)
        if reply is None:
            return None
        watch = Watch()
        watch.is_costly = True
        watch.add(key, partial(self._current_fingerprint, key), _fingerprint(reply))
        return Document(parse_json(reply.body, location), watch, reply.modified)

    @cached_property
    def denies_missing_keys(self) -> bool:
        """Whether 403 is this server's word for "not found", as in a bucket with no listing."""
        try:
            self.get_at_most(f"absent-{secrets.token_hex(8)}", 0)
        except DeniedError:
            return True
        return False

    def read_parts(self, key: str, read: Callable[[ReadSpan, ReadSpan], T]) -> T:
        return retrying.retry(
            partial(self._read_parts_once, key, read),
            lambda error: isinstance(error, _ReplacedError),
            retrying.SERVER,
        )

    def request(self, url: str, location: Location, span: slice, limit: int) -> Reply | None:
        """Get bytes from the server, and try again after a failure that may pass.

        Parameters
        ----------
        url
            Where to ask.
        location
            Names it in errors, which never show the URL's credentials.
        span
            The part to ask for. A negative start counts from the end.
        limit
            The download stops once it has more bytes than this.

        Returns
        -------
        Reply or None
            None for "not found".

        Raises
        ------
        DeniedError
            If the server forbids it.
        RemoteError
            For any other failure.
        """
        return retrying.retry(
            partial(self._request_once, url, location, span, limit),
            lambda error: isinstance(error, _TemporaryError),
            retrying.SERVER,
        )

    def _request_key(self, key: str, span: slice, limit: int = limits.CHUNK_BYTES) -> Reply | None:
        return self.request(self.url_of(key), self.location / key, span, limit)

    def _request_early(self, url: str, location: Location) -> None:
        """Send the request for some metadata now, for `_take_early_or_request` to find."""
        request = partial(self.request, url, location, EVERYTHING, limits.METADATA_BYTES)
        self._early_requests.send(url, request)

    def _take_early_or_request(self, url: str, location: Location) -> Reply | None:
        request = partial(self.request, url, location, EVERYTHING, limits.METADATA_BYTES)
        return self._early_requests.reply(url, request)

    def _request_metadata(self, key: str) -> Reply | None:
        """Get a metadata file. A denial means that it is absent, if missing keys are denied."""
        try:
            return self._take_early_or_request(self.url_of(key), self.location / key)
        except DeniedError:
            if self.denies_missing_keys:
                return None
            raise

    def _current_fingerprint(self, key: str) -> object:
        reply = self._request_metadata(key)
        if reply is None:
            raise RemoteError(
                "The metadata is no longer on the server, or is denied", self.location / key
            )
        return _fingerprint(reply)

    def _read_parts_once(self, key: str, read: Callable[[ReadSpan, ReadSpan], T]) -> T:
        """Call `read`, and raise `_ReplacedError` if a part is not of its index's version."""
        index = self._shard_indices.get(key)

        def read_index(span: slice) -> bytes | None:
            nonlocal index
            if index is None:
                index = self._request_index(key, span)
            if index is None:
                return None
            if len(self._shard_indices) >= _REMEMBERED_INDICES:
                self._shard_indices.clear()
            self._shard_indices[key] = index
            return index.body

        def read_rest(span: slice) -> bytes:
            reply = self._request_key(key, span)
            if reply is None or (index is not None and reply.version != index.version):
                self._shard_indices.pop(key, None)
                raise _ReplacedError("A shard keeps changing on the server", self.location / key)
            return reply.body

        return read(read_index, read_rest)

    def _request_index(self, key: str, span: slice) -> Reply | None:
        """Get a shard's index. Threads that want it at the same time share one request."""
        with self._index_lock:
            call = self._index_requests.get(key)
            if call is None or not call.is_running:
                call = BackgroundCall(partial(self._request_key, key, span))
                self._index_requests[key] = call
        try:
            return call.result()
        finally:
            self._index_requests.pop(key, None)

    def _request_once(self, url: str, location: Location, span: slice, limit: int) -> Reply | None:
        response, body = self._download(url, location, span, limit)
        if response.status_code == HTTPStatus.NOT_FOUND:
            return None
        if response.status_code == HTTPStatus.PARTIAL_CONTENT:
            if not _is_span(response.headers.get("Content-Range", ""), span, len(body)):
                raise RemoteError("The server sent other bytes than were asked for", location)
        elif response.status_code != HTTPStatus.OK:
            raise _error_for(response, location)
        elif span != EVERYTHING:
            # The server has ignored the range, and sent the whole object.
            if len(body) > limit:
                cause = "The server sends no byte ranges, and the object is too large to take whole"
                raise RemoteError(cause, location)
            body = body[span]
        headers = response.headers
        return Reply(bytes(body), headers.get("ETag"), headers.get("Last-Modified"))

    def _download(
        self, url: str, location: Location, span: slice, limit: int
    ) -> tuple[requests.Response, bytearray]:
        """Make one request, and take its body, whatever the status is."""
        headers = _headers_for(span)
        signer = self.signer()
        body = bytearray()
        # The messages of requests would repeat the URL's credentials, so only their class is told.
        try:
            with self._sender.get(url, headers, signer, TIMEOUT_SECONDS) as response:
                for piece in response.iter_content(limits.MIB):
                    body += piece
                    if len(body) > limit:
                        break
        except requests.RequestException as error:
            cause = f"The server gave no answer ({type(error).__name__})"
            raise _TemporaryError(cause, location) from None
        except ValueError as error:  # requests lets these through for some malformed URLs.
            cause = f"The request could not be made ({type(error).__name__})"
            raise RemoteError(cause, location) from None
        return response, body


def quote_key(key: str) -> str:
    """Escape a key for use in a URL.

    Parameters
    ----------
    key
        Any text. Metadata may name a key that is not valid Unicode, which no server will have.

    Returns
    -------
    str
        With its slashes kept.
    """
    return quote(key, errors="surrogatepass")


def _headers_for(span: slice) -> dict[str, str]:
    if span == EVERYTHING:
        return {}
    if span.start < 0:
        wanted = str(span.start)
    elif span.stop is None:
        wanted = f"{span.start}-"
    else:
        wanted = f"{span.start}-{span.stop - 1}"  # HTTP's ranges include their last byte.
    # If the server compressed the reply, the range would count compressed bytes.
    return {"Range": f"bytes={wanted}", "Accept-Encoding": "identity"}


def _error_for(response: requests.Response, location: Location) -> RemoteError:
    cause = f"The server answered {response.status_code} {response.reason}"
    if response.status_code in _TEMPORARY_STATUSES:
        return _TemporaryError(cause, location)
    if response.status_code == HTTPStatus.FORBIDDEN:
        return DeniedError(cause, location)
    return RemoteError(cause, location)


def _is_span(content_range: str, span: slice, length: int) -> bool:
    """Tell whether a reply of `length` bytes is the span that was asked for, by its header."""
    stated = _CONTENT_RANGE.fullmatch(content_range.strip())
    if stated is None:
        return False
    start = int(stated["first"])
    stop = int(stated["last"]) + 1
    size = stop if stated["size"] == "*" else int(stated["size"])  # A server need not know it.
    wanted_start, wanted_stop, _ = span.indices(size)
    return (start, stop) == (wanted_start, wanted_stop) and length == stop - start


def _fingerprint(reply: Reply) -> object:
    """Sum up a metadata file, so that a change of its content or its time shows."""
    return hashlib.sha256(reply.body).digest(), reply.modified
