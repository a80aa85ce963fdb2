"""Containers in S3 and Google Cloud buckets, which are web servers that can list."""

import os
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, unquote, urlencode, urlsplit

from defusedxml import ElementTree

from napari_volio import limits
from napari_volio.errors import LimitError, RemoteError, parsing
from napari_volio.storage.files import EVERYTHING
from napari_volio.storage.forks import per_process
from napari_volio.storage.locations import Location, join_keys
from napari_volio.storage.stores.base import DeniedError
from napari_volio.storage.stores.http import HttpStore

_READ_ONLY = "https://www.googleapis.com/auth/devstorage.read_only"


def remote_store(location: Location) -> HttpStore:
    """The store for an http(s), s3 or gs URL."""
    scheme = urlsplit(location.address).scheme.lower()
    return {"s3": S3Store, "gs": GoogleStore}.get(scheme, HttpStore)(location)


class BucketStore(HttpStore):
    """Signs only with credentials that the environment names, and searches for none."""

    kind = "a bucket"

    def bucket_url(self, bucket: str) -> str:
        raise NotImplementedError

    def _bucket_and_key(self, key: str) -> tuple[str, str]:
        parts = urlsplit(self.location.address)
        bucket_url = self.bucket_url(parts.hostname or "")
        return bucket_url, join_keys(unquote(parts.path).strip("/"), key)

    def url_of(self, key: str) -> str:
        bucket_url, full_key = self._bucket_and_key(key)
        return f"{bucket_url}/{quote(full_key)}"

    def folders(self, prefix: str) -> list[str]:
        bucket_url, folder = self._bucket_and_key(prefix)
        query = {"list-type": "2", "delimiter": "/", "prefix": f"{folder}/" if folder else ""}
        names: list[str] = []
        for _ in range(limits.NODES // 100):  # a page has up to 1,000 entries
            url = f"{bucket_url}/?{urlencode(query, quote_via=quote)}"
            try:
                reply = self.request(url, self.location / prefix, EVERYTHING, limits.METADATA_BYTES)
            except DeniedError:
                return []
            if reply is None:
                return []
            with parsing(self.location / prefix, "the bucket's listing"):
                page = ElementTree.fromstring(reply.body)
            for item in page.iterfind("{*}CommonPrefixes/{*}Prefix"):
                names.append((item.text or "").rstrip("/").rpartition("/")[2])
            token = page.findtext("{*}NextContinuationToken")
            if not token:
                return names
            query["continuation-token"] = token
        raise LimitError(f"{self.location / prefix} has over {limits.NODES} entries")


class S3Store(BucketStore):
    def bucket_url(self, bucket: str) -> str:
        if endpoint := os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT"):
            return f"{endpoint.rstrip('/')}/{bucket}"
        if "." not in bucket and not _aws_region():
            return f"https://{bucket}.s3.amazonaws.com"  # this reaches a bucket in any region
        return f"https://s3.{_aws_region() or 'us-east-1'}.amazonaws.com/{bucket}"

    def signer(self) -> Any:
        key, secret = os.environ.get("AWS_ACCESS_KEY_ID"), os.environ.get("AWS_SECRET_ACCESS_KEY")
        if not (key and secret):
            return None
        from requests_aws4auth import AWS4Auth

        token = os.environ.get("AWS_SESSION_TOKEN")
        return AWS4Auth(key, secret, _aws_region() or "us-east-1", "s3", session_token=token)


def _aws_region() -> str | None:
    return os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")


class GoogleStore(BucketStore):
    def bucket_url(self, bucket: str) -> str:
        host = os.environ.get("STORAGE_EMULATOR_HOST") or "https://storage.googleapis.com"
        return f"{host.rstrip('/')}/{bucket}"

    def signer(self) -> Callable[[Any], Any] | None:
        account_file = os.environ.get("GOOGLE_SERVICE_ACCOUNT")
        if not account_file:
            return None
        from google.auth.exceptions import GoogleAuthError
        from google.auth.transport.requests import Request
        from google.oauth2.service_account import Credentials

        def sign(request: Any) -> Any:
            accounts = _google_accounts()
            try:
                if account_file not in accounts:
                    accounts[account_file] = Credentials.from_service_account_file(
                        account_file, scopes=[_READ_ONLY]
                    )
                accounts[account_file].before_request(
                    Request(), "GET", request.url, request.headers
                )
            except (GoogleAuthError, OSError, ValueError) as error:
                raise RemoteError(f"cannot sign in with {account_file}: {error}") from None
            return request

        return sign


@per_process
def _google_accounts() -> dict[str, Any]:
    """Each keeps its access token until that runs out."""
    return {}
