"""Headers pass through, but for those of one connection and for credentials."""

from collections.abc import Mapping
from contextlib import suppress

from aiohttp import BasicAuth, web
from multidict import CIMultiDict, CIMultiDictProxy, istr

from warmlane.core.contract import Format
from warmlane.gateway.upstreams import Upstream

GATEWAY_KEY = istr("x-warmlane-key")
REQUEST_ID = istr("x-warmlane-request-id")
UPSTREAM = istr("x-warmlane-upstream")

KEY_HEADERS = tuple(map(istr, ("Authorization", "x-api-key", "x-goog-api-key", "api-key")))
KEY_PARAMETERS = ("key", "access_token")
_CREDENTIALS = (*KEY_HEADERS, istr("Cookie"))
_OF_ONE_CONNECTION = tuple(
    map(istr, ("Keep-Alive", "Transfer-Encoding", "TE", "Trailer", "Upgrade", "Proxy-Connection"))
)
_NOT_FOR_UPSTREAMS = (GATEWAY_KEY, *map(istr, ("Host", "Content-Length", "Expect", "Proxy-Authorization")))


def credentials_of(request: web.BaseRequest) -> list[str]:
    headers = request.headers
    keys = [key.rpartition(" ")[2] for name in KEY_HEADERS if name in headers for key in headers.getall(name)]
    if headers.get("Authorization", "")[:6].lower() == "basic ":  # as a browser sends the admin key
        with suppress(ValueError):
            keys.append(BasicAuth.decode(headers["Authorization"], encoding="utf-8").password)
    if "?" in request.raw_path:
        keys += [key for name in KEY_PARAMETERS for key in request.query.getall(name, ())]
    return keys


def format_hinted_by(headers: Mapping[str, str]) -> Format:
    """Whose SDK this is, for a path that does not tell."""
    return (
        "messages" if "anthropic-version" in headers else "gemini" if "x-goog-api-key" in headers else "chat"
    )


def is_subscription(headers: Mapping[str, str]) -> bool:
    return "chatgpt-account-id" in headers or "sk-ant-oat" in headers.get("Authorization", "")


def for_upstream(
    incoming: CIMultiDictProxy[str], upstream: Upstream, format: Format, *, with_credentials: bool
) -> CIMultiDict[str]:
    headers = _end_to_end(incoming)
    _drop(headers, _NOT_FOR_UPSTREAMS if with_credentials else _NOT_FOR_UPSTREAMS + _CREDENTIALS)
    if upstream.key:
        headers.update(own_credentials(upstream, format))
    return headers


def own_credentials(upstream: Upstream, format: Format) -> dict[str, str]:
    if not upstream.key:
        return {}
    header = upstream.provider.endpoint(format).auth_header
    return {header: f"Bearer {upstream.key}" if header == "authorization" else str(upstream.key)}


def for_client(incoming: CIMultiDictProxy[str], upstream: Upstream, request_id: str) -> CIMultiDict[str]:
    headers = _end_to_end(incoming)
    if upstream.key:
        headers.popall("Set-Cookie", None)  # it belongs to our account, not to the client
    headers[REQUEST_ID], headers[UPSTREAM] = request_id, upstream.name
    return headers


def without_keys(query: str) -> str:
    return "&".join(pair for pair in query.split("&") if pair.partition("=")[0] not in KEY_PARAMETERS)


def _end_to_end(incoming: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    headers = incoming.copy()
    for listed in headers.popall("Connection", ()):
        for name in listed.split(","):
            headers.popall(name.strip(), None)
    _drop(headers, _OF_ONE_CONNECTION)
    return headers


def _drop(headers: CIMultiDict[str], names: tuple[istr, ...]) -> None:
    for name in filter(headers.__contains__, names):
        del headers[name]
