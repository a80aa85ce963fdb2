"""Sending one HTTP request at little cost, through the connections that all stores share.

For each request, `requests` goes through all environment variables for a proxy, and looks for a
netrc file. That is Python's time, which browsing takes from the thread that draws. So the answer
is kept for a moment here.
"""

import time
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter
from requests.utils import get_netrc_auth

from napari_volio.storage.forks import per_process

_CONNECTIONS = 64  # to one host: enough for the chunks on screen, and for metadata beside them
_SETTINGS_TRUSTED_SECONDS = 1.0


class _Settings(NamedTuple):
    """What the user's environment says about one host."""

    login: tuple[str, str] | None  # from the netrc file
    proxies_and_certificates: Any
    read_at: float


class Sender:
    """Sends requests as `requests.get` would."""

    def __init__(self) -> None:
        self._settings: dict[tuple[str, str], _Settings] = {}

    def get(
        self, url: str, headers: dict[str, str], signer: Any, timeout: float
    ) -> requests.Response:
        """Send a GET request, and follow redirects.

        Parameters
        ----------
        url
            Where to ask.
        headers
            Those to send besides the usual ones.
        signer
            What `requests` takes as `auth`. With None, a login is taken from netrc or the URL.
        timeout
            In seconds.

        Returns
        -------
        requests.Response
            Its body is yet to be read. The caller must close it.

        Raises
        ------
        requests.RequestException, ValueError
            As for `requests.get`.
        """
        session = _session()
        request = requests.PreparedRequest()
        request.prepare("GET", url, headers={**session.headers, **headers}, cookies=session.cookies)
        settings = self._settings_for(request.url or url)
        if auth := signer or settings.login:
            request.prepare_auth(auth)
        return session.send(request, timeout=timeout, **settings.proxies_and_certificates)

    def _settings_for(self, url: str) -> _Settings:
        parts = urlsplit(url)
        host = parts.scheme, parts.netloc
        now = time.monotonic()
        settings = self._settings.get(host)
        if settings is None or now - settings.read_at > _SETTINGS_TRUSTED_SECONDS:
            merged = _session().merge_environment_settings(
                url, proxies={}, stream=True, verify=None, cert=None
            )
            settings = _Settings(get_netrc_auth(url), merged, now)
            self._settings[host] = settings
        return settings


@per_process
def _session() -> requests.Session:
    """Make the pool of connections that all stores share."""
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(pool_maxsize=_CONNECTIONS))
    return session
