"""The connection pool toward upstreams."""

from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from math import isfinite
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
from aiohttp import ClientConnectorError, ClientSSLError, ConnectionTimeoutError
from yarl import URL

from warmlane.net.connector import Connector
from warmlane.net.urls import is_loopback

CONNECT_TIMEOUT_S = 10
MAX_HEADER_BYTES = 64 * 1024

NETWORK_ERRORS = (aiohttp.ClientError, TimeoutError)
NEVER_SENT = (ClientConnectorError, ConnectionTimeoutError, aiohttp.ClientHttpProxyError)

CAUSES = {
    "tls": "failed the TLS handshake; for a private CA, set SSL_CERT_FILE",
    "proxy": "could not be reached through the proxy",
    "unreachable": "could not be reached",
    "timeout": "timed out",
    "disconnected": "closed the connection without a reply",
    "garbled": "sent something that cannot be read",
}


def open_session(timeout_s: float) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=Connector(),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=("User-Agent", "Accept", "Accept-Encoding", "Content-Type"),
        timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT_S, sock_read=timeout_s),
        max_field_size=MAX_HEADER_BYTES,
    )


def cause_of(error: BaseException) -> str:
    """A key of CAUSES. The error's own text may hold a URL with a key in it."""
    if isinstance(error, ClientSSLError):
        return "tls"
    if isinstance(error, aiohttp.ClientProxyConnectionError | aiohttp.ClientHttpProxyError):
        return "proxy"
    if isinstance(error, NEVER_SENT):
        return "unreachable"
    if isinstance(error, TimeoutError):
        return "timeout"
    return "garbled" if isinstance(error, aiohttp.ClientResponseError) else "disconnected"


def proxy_for(url: str) -> URL | None:
    """Looked up once: aiohttp's own look-up costs two thread hops a request, and reads ~/.netrc too."""
    parts, proxies = urlsplit(url), getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(parts.netloc) or (is_loopback(parts.hostname or "") and _is_remote(proxy)):
        return None
    return URL(proxy if "://" in proxy else f"http://{proxy}")


def _is_remote(proxy: str) -> bool:
    """A proxy on another machine cannot reach our loopback."""
    return not is_loopback(urlsplit(proxy if "://" in proxy else f"//{proxy}").hostname or "")


def retry_after_s(headers: Mapping[str, str], now: float) -> float | None:
    for name, unit_s in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if value := headers.get(name):
            try:
                seconds = (
                    float(value) * unit_s
                    if "," not in value
                    else parsedate_to_datetime(value).timestamp() - now
                )
            except (ValueError, OverflowError):
                continue
            if isfinite(seconds):
                return max(0, seconds)
    return None
