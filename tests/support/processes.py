"""Real server processes on loopback, for tests and benchmarks."""

import json
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import psutil

HOST = "127.0.0.1"
WARMLANE = [sys.executable, "-m", "warmlane"]


@dataclass(frozen=True)
class Server:
    url: str
    pid: int


@dataclass(frozen=True)
class Gateway(Server):
    ledger: Path


def free_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


def is_healthy(port, path):
    with suppress(OSError, HTTPException), closing(HTTPConnection(HOST, port, timeout=5)) as connection:
        connection.request("GET", path)
        return connection.getresponse().status == 200
    return False


def stop(process):
    """End a process and its descendants. They go first, so that a profiler around them can save its work."""
    if process.poll() is not None:
        return
    descendants = psutil.Process(process.pid).children(recursive=True)
    for descendant in descendants:
        with suppress(psutil.NoSuchProcess):
            descendant.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(3 if descendants else 0)
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(15)
    for straggler in (*descendants, process):
        with suppress(psutil.NoSuchProcess):
            straggler.kill()
    process.wait()


@contextmanager
def running(command, port, health_path, *, timeout_s=90, **popen_options):
    """Run a server for the length of the block, which starts once it is healthy."""
    command = [str(word) for word in command]
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **popen_options)
        try:
            deadline = time.monotonic() + timeout_s
            while not is_healthy(port, health_path):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    output = log.read()[-4000:].decode(errors="replace")
                    raise RuntimeError(f"`{' '.join(command)}` did not become healthy:\n{output}")
                time.sleep(0.01)
            yield Server(f"http://{HOST}:{port}", process.pid)
        finally:
            stop(process)


@contextmanager
def serve(*args, ledger=None, wrapper=(), **options):
    """Run `warmlane serve`, under `wrapper` if given. The ledger is temporary unless one is named."""
    with tempfile.TemporaryDirectory() as folder:
        port, ledger = free_port(), ledger or Path(folder, "ledger.db")
        command = [*wrapper, *WARMLANE, "serve", *args, "--port", port, "--ledger", ledger]
        with running(command, port, "/healthz", **options) as server:
            yield Gateway(server.url, server.pid, ledger)


def upstream_flags(provider, urls):
    return [word for url in urls for word in ("--upstream", f"{provider}={url}")]


def report(ledger):
    """What `warmlane report --json` says of a ledger."""
    return json.loads(subprocess.check_output([*WARMLANE, "report", "--json", "--ledger", str(ledger)]))
