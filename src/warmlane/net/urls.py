import re
from ipaddress import IPv4Address, IPv6Address, ip_address

from warmlane.wire.endpoints import endpoint_of

_VERSION = re.compile(r"/v\d+[a-z]*\d*(?=/|$)")
_UNDER_VERSION = ("/models", "/embeddings", "/files", "/responses", "/messages")


def as_address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    address = as_address(host)
    return address.is_loopback if address else host.lower() == "localhost"


def joined(base: str, path: str) -> str:
    """A client's path under an upstream's. Either may hold the API's version, or both, or neither."""
    if not base or path.startswith(base + "/"):
        return path
    root, versioned = base.removesuffix("/v1"), _VERSION.match(path)
    if root and path.startswith(root + "/"):
        return path
    if root != base and (versioned or not (endpoint_of(path) or path.startswith(_UNDER_VERSION))):
        return root + path  # engines keep /tokenize here
    return base + path[versioned.end() :] if versioned and _VERSION.search(base) else base + path
