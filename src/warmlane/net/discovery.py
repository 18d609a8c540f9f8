"""A DNS name with an address for each replica, as a headless Kubernetes service has."""

import socket
from urllib.parse import urlsplit

from warmlane.core.errors import InputError

DISCOVERED = "dns+http://"


def replicas_at(url: str, where: str) -> list[str]:
    if not url.startswith(DISCOVERED):
        return [url]
    try:
        parts = urlsplit(url.removeprefix("dns+"))
        port = parts.port or 80
        found = socket.getaddrinfo(parts.hostname or "", port, type=socket.SOCK_STREAM)
    except (OSError, ValueError) as error:
        raise InputError(f"{where}: cannot look up its replicas: {error}") from None
    # A replica may have an address of each kind, and must count once.
    hosts = [str(each[4][0]) for each in found if each[0] == socket.AF_INET] or [
        f"[{each[4][0]}]" for each in found
    ]
    return [f"http://{host}:{port}{parts.path}" for host in sorted(set(hosts))]
