"""The gateway takes over the client's proxy, and the client reaches the gateway without one."""

from collections.abc import Mapping

_PROXIES = ("http_proxy", "https_proxy", "all_proxy")
_BYPASS = ("no_proxy", "NO_PROXY")


def proxy_settings(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name.lower() in (*_PROXIES, "no_proxy")}


def loopback_bypass(env: Mapping[str, str]) -> dict[str, str]:
    # With no proxy, add nothing: on macOS a lone no_proxy makes Python ignore the system's proxy.
    if not any(value for name, value in env.items() if name.lower() in _PROXIES):
        return {}
    hosts = [host.strip() for name in _BYPASS for host in env.get(name, "").split(",") if host.strip()]
    # Clients differ in which spelling they read, and take "*" only on its own.
    return dict.fromkeys(_BYPASS, "*" if "*" in hosts else ",".join(dict.fromkeys([*hosts, "127.0.0.1"])))
