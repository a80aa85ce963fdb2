"""Containers on http(s), s3 and gs. Only "not found" means that a chunk is unwritten."""

import functools
import os
from datetime import timedelta
from typing import Any
from urllib.parse import quote, unquote, urlsplit, urlunsplit

import obstore
import requests
from obstore.store import GCSStore, S3Store
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from napari_volio import limits
from napari_volio.arrays.threads import REMOTE_REQUESTS
from napari_volio.errors import RemoteError
from napari_volio.formats.stores.base import EVERYTHING, DeniedError, Store, join

TIMEOUT_SECONDS = 30.0
RETRIES = 3


def remote_store(url: str) -> Store:
    return HttpStore(url) if url.lower().startswith("http") else BucketStore(url)


@functools.cache
def _session(_process: int) -> requests.Session:
    retry = Retry(
        RETRIES,
        backoff_factor=0.1,
        status_forcelist=(429, 500, 502, 503, 504),
        raise_on_status=False,
        respect_retry_after_header=False,
    )
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(pool_maxsize=2 * REMOTE_REQUESTS, max_retries=retry))
    return session


class HttpStore(Store):
    is_remote = True
    kind = "a server"

    def get(self, key: str, span: slice = EVERYTHING) -> bytes | None:
        return self._get(key, span, limits.CHUNK_BYTES)

    def get_metadata(self, key: str) -> bytes | None:
        return self._get(key, EVERYTHING, limits.METADATA_BYTES)

    def _get(self, key: str, span: slice, limit: int) -> bytes | None:
        parts = urlsplit(self.location)
        url = urlunsplit(parts._replace(path=join(parts.path.rstrip("/"), quote(key))))
        last = "" if span.stop is None else span.stop - 1
        wanted = str(span.start) if span.start < 0 else f"{span.start}-{last}"
        headers = {"Range": f"bytes={wanted}", "Accept-Encoding": "identity"}
        try:
            with _session(os.getpid()).get(
                url,
                headers=None if span == EVERYTHING else headers,
                timeout=TIMEOUT_SECONDS,
                stream=True,
            ) as response:
                body = bytearray()
                for piece in response.iter_content(limits.MIB):
                    body += piece
                    if len(body) > limit:
                        break
        except requests.RequestException as error:
            # Its own message would repeat the URL's credentials.
            raise RemoteError(f"{self.label(key)}: no answer ({type(error).__name__})") from None
        status = response.status_code
        if status == 404:
            return None
        if status not in (200, 206):
            failure = DeniedError if status == 403 else RemoteError
            raise failure(f"{self.label(key)}: the server answered {status} {response.reason}")
        return bytes(body if status == 206 or span == EVERYTHING else body[span])

    def folders(self, prefix: str) -> list[str]:
        return []


@functools.lru_cache(maxsize=32)
def _bucket(scheme: str, name: str, _process: int, _settings: tuple[Any, ...]) -> Any:
    options: dict[str, Any] = {
        "client_options": {"timeout": timedelta(seconds=TIMEOUT_SECONDS), "allow_http": True},
        "retry_config": {"max_retries": RETRIES, "retry_timeout": timedelta(minutes=2)},
    }
    # Signing only with credentials that are given keeps the clients from searching for some.
    if scheme == "gs":
        given = "GOOGLE_SERVICE_ACCOUNT" in os.environ
        return GCSStore(name, skip_signature=not given, **options)
    given = bool(os.environ.get("AWS_ACCESS_KEY_ID") and os.environ.get("AWS_SECRET_ACCESS_KEY"))
    located = {"AWS_ENDPOINT_URL", "AWS_ENDPOINT", "AWS_REGION", "AWS_DEFAULT_REGION"}
    if "." not in name and not (given or located & os.environ.keys()):
        # This address reaches a public bucket in any region.
        options |= {"endpoint": f"https://{name}.s3.amazonaws.com"}
        options |= {"virtual_hosted_style_request": True}
    return S3Store(name, skip_signature=not given, **options)


class BucketStore(Store):
    is_remote = True
    kind = "a bucket"

    def _call(self, key: str, action: Any) -> Any:
        parts = urlsplit(self.location)
        settings = tuple(item for item in os.environ.items() if item[0].startswith(("AWS", "GOOG")))
        try:
            bucket = _bucket(parts.scheme.lower(), parts.hostname or "", os.getpid(), settings)
            return action(bucket, join(unquote(parts.path).strip("/"), key))
        except FileNotFoundError:
            return None
        except obstore.exceptions.PermissionDeniedError:
            raise DeniedError(f"{self.label(key)}: access denied") from None
        except obstore.exceptions.BaseError as error:
            raise RemoteError(f"{self.label(key)}: {str(error).splitlines()[0]}") from None

    def get(self, key: str, span: slice = EVERYTHING) -> bytes | None:
        options: Any = {}
        if span.stop is not None:
            options["range"] = (span.start, span.stop)
        elif span.start:
            options["range"] = {"suffix": -span.start} if span.start < 0 else {"offset": span.start}
        data = self._call(key, lambda bucket, path: bucket.get(path, options=options).bytes())
        return None if data is None else bytes(data)

    def folders(self, prefix: str) -> list[str]:
        try:
            listing = self._call(prefix, lambda bucket, path: bucket.list_with_delimiter(path))
        except RemoteError as error:
            if isinstance(error, DeniedError) or "403" in str(error):
                return []
            raise
        return [path.rpartition("/")[2] for path in listing["common_prefixes"]] if listing else []
