"""Containers in S3 and Google Cloud buckets, which are web servers that can also list their keys.

Requests are signed only with credentials that an environment variable names. None are searched
for, be it in the user's files or at a cloud's metadata address.
"""

import os
from abc import abstractmethod
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, unquote, urlencode, urlsplit
from xml.etree.ElementTree import Element

from napari_volio import limits
from napari_volio.errors import LimitError, RemoteError, reading_metadata
from napari_volio.storage.documents import parse_xml
from napari_volio.storage.forks import ThreadLock, per_process
from napari_volio.storage.locations import Location, join_keys
from napari_volio.storage.stores.base import DeniedError
from napari_volio.storage.stores.http import HttpStore, quote_key

# A page of a listing has up to 1,000 entries, but a server may send fewer.
_MOST_PAGES = limits.NODES // 100
_DEFAULT_AWS_REGION = "us-east-1"
_GOOGLE_READ_ONLY_SCOPE = "https://www.googleapis.com/auth/devstorage.read_only"
_google_sign_in = ThreadLock()


def remote_store(location: Location) -> HttpStore:
    """Make the store for a URL. This sends no request.

    Parameters
    ----------
    location
        The container's http, https, s3 or gs URL.

    Returns
    -------
    HttpStore
        Of the kind that the scheme calls for.
    """
    scheme = urlsplit(location.address).scheme.lower()
    if scheme == "s3":
        return _S3Store(location)
    if scheme == "gs":
        return _GoogleStore(location)
    return HttpStore(location)


class _BucketStore(HttpStore):
    """A store that lists folders by S3's ListObjectsV2 request, which Google answers too."""

    kind = "a bucket"

    @abstractmethod
    def _url_of_bucket(self, bucket: str) -> str:
        """Work out the http or https URL of a bucket's root."""

    def url_of(self, key: str) -> str:
        bucket_url, key_in_bucket = self._bucket_and_key(key)
        return f"{bucket_url}/{quote_key(key_in_bucket)}"

    def expect_listing(self, prefix: str) -> None:
        self._request_early(self._listing_url(prefix, token=None), self.location / prefix)

    def folders(self, prefix: str) -> list[str]:
        location = self.location / prefix
        names = []
        token = None
        for _ in range(_MOST_PAGES):
            page = self._listing_page(self._listing_url(prefix, token), location)
            if page is None:
                return []
            for element in page.iterfind("CommonPrefixes/Prefix"):
                child = (element.text or "").rstrip("/")
                names.append(child.rpartition("/")[2])
            token = page.findtext("NextContinuationToken")
            if not token:
                return names
        raise LimitError(f"The folder has over {limits.NODES} entries", location)

    def _bucket_and_key(self, key: str) -> tuple[str, str]:
        """Give the bucket's URL, and the key as it is called from the bucket's root."""
        parts = urlsplit(self.location.address)
        container = unquote(parts.path).strip("/")
        return self._url_of_bucket(parts.hostname or ""), join_keys(container, key)

    def _listing_url(self, prefix: str, token: str | None) -> str:
        """Give the URL of one page of a listing. `token` is from the page before it."""
        bucket_url, folder = self._bucket_and_key(prefix)
        query = {"list-type": "2", "delimiter": "/", "prefix": f"{folder}/" if folder else ""}
        if token:
            query["continuation-token"] = token
        return f"{bucket_url}/?{urlencode(query, quote_via=quote, errors='surrogatepass')}"

    def _listing_page(self, url: str, location: Location) -> Element | None:
        """Get one page of a listing, or None if the bucket does not let us list."""
        try:
            with reading_metadata(location):
                reply = self._take_early_or_request(url, location)
        except DeniedError:
            return None
        return None if reply is None else parse_xml(reply.body, location)


class _S3Store(_BucketStore):
    """A bucket of Amazon's, or of any server that `AWS_ENDPOINT_URL` names."""

    def _url_of_bucket(self, bucket: str) -> str:
        endpoint = os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT")
        if endpoint:
            return f"{endpoint.rstrip('/')}/{bucket}"
        region = _aws_region()
        if not region and "." not in bucket:
            # This reaches a bucket in any region, but its certificate covers no name with a dot.
            return f"https://{bucket}.s3.amazonaws.com"
        return f"https://s3.{region or _DEFAULT_AWS_REGION}.amazonaws.com/{bucket}"

    def signer(self) -> Any:
        key_id = os.environ.get("AWS_ACCESS_KEY_ID")
        secret = os.environ.get("AWS_SECRET_ACCESS_KEY")
        if not (key_id and secret):
            return None
        from requests_aws4auth import AWS4Auth

        region = _aws_region() or _DEFAULT_AWS_REGION
        token = os.environ.get("AWS_SESSION_TOKEN")
        return AWS4Auth(key_id, secret, region, "s3", session_token=token)


def _aws_region() -> str | None:
    return os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")


class _GoogleStore(_BucketStore):
    """A bucket of Google's, or of the server that `STORAGE_EMULATOR_HOST` names."""

    def _url_of_bucket(self, bucket: str) -> str:
        host = os.environ.get("STORAGE_EMULATOR_HOST") or "https://storage.googleapis.com"
        return f"{host.rstrip('/')}/{bucket}"

    def signer(self) -> Callable[[Any], Any] | None:
        account_file = os.environ.get("GOOGLE_SERVICE_ACCOUNT")
        if not account_file:
            return None
        from google.auth.exceptions import GoogleAuthError
        from google.auth.transport.requests import Request
        from google.oauth2.service_account import Credentials

        accounts = _google_accounts()

        def sign(request: Any) -> Any:
            try:
                with _google_sign_in:  # requests that go out together share one access token
                    if account_file not in accounts:
                        accounts[account_file] = Credentials.from_service_account_file(
                            account_file, scopes=[_GOOGLE_READ_ONLY_SCOPE]
                        )
                    account = accounts[account_file]
                    account.before_request(Request(), "GET", request.url, request.headers)
            except (GoogleAuthError, OSError, ValueError, AttributeError) as error:
                # google-auth raises the last of these for a file that holds no JSON object.
                raise RemoteError(f"Cannot sign in to Google ({error})", account_file) from None
            return request

        return sign


@per_process
def _google_accounts() -> dict[str, Any]:
    """Hold the credentials by their file, since each keeps its access token until that runs out."""
    return {}
