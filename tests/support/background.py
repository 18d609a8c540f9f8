"""Simulated hosts and plain HTTP, for tests that wait on processes and so have no event loop."""

import asyncio
import json
import time
from concurrent.futures import Future
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from threading import Thread
from urllib.parse import urlsplit

from warmlane.sim import serve_all


@contextmanager
def simulated(*hosts):
    """Serves them from a thread, and gives their URLs."""
    started, stopped = Future(), Future()

    async def main():
        async with serve_all(*hosts) as urls:
            started.set_result(urls)
            await asyncio.wrap_future(stopped)

    (thread := Thread(target=asyncio.run, args=[main()])).start()
    try:
        yield started.result(30)
    finally:
        stopped.set_result(None)
        thread.join()


def fetch(url, body=None, *, key=None, status=200, headers=None):
    """The text of a GET, or of a POST if there is a body."""
    parts = urlsplit(url)
    sent = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {})
    with closing(HTTPConnection(parts.netloc, timeout=60)) as connection:
        path = url.removeprefix(f"http://{parts.netloc}")
        connection.request("POST" if body else "GET", path, body and json.dumps(body), sent | (headers or {}))
        reply = connection.getresponse()
        text = reply.read().decode()
    assert reply.status == status, f"{url} gave {reply.status}: {text[:500]}"
    return text


def eventually(look, timeout_s=60):
    """The first true value that `look` gives."""
    deadline = time.monotonic() + timeout_s
    while not (found := look()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.1)
    return found
