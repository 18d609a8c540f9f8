"""Reaching upstreams: addresses, proxies and the connection pool."""
