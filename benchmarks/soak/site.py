"""Gateway processes and their servers, and the faults that can strike them."""

import asyncio
import json
import os
import resource
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager
from pathlib import Path

import psutil

from benchmarks.soak.book import Outage
from tests.support import servers
from tests.support.processes import HOST, free_port, is_healthy

ROOT = Path(__file__).parents[2]
START_S = 90
STOP_S = 60
COLUMNS = "request_id, result, final, input_tokens, cache_read_tokens, output_tokens"


def configuration(hosts, timeout_s):
    urls = json.dumps([host.url for host in hosts])
    return f"""
        server = {{ timeout_s = {timeout_s}, client_timeout_s = {timeout_s}, drain_s = 40 }}
        routing = {{ poll_s = 0, deadline_s = 10 }}
        models = {{ own = {{ targets = ["gpus"] }}, paid = {{ targets = ["reseller"] }} }}

        [upstreams.gpus]
        provider = "vllm"
        urls = {urls}

        [upstreams.reseller]
        provider = "openai-compatible"
        urls = {urls}
        prices = {{ input = 1, cache_read = 0.1, output = 2 }}
    """


class Gateway:
    """It comes back on the same port."""

    def __init__(self, arguments, folder):
        self.port, self.log, self._arguments = free_port(), [], arguments
        self._env = os.environ | {"XDG_DATA_HOME": str(folder)}  # for the spool
        self.url = f"http://{HOST}:{self.port}"

    def start(self):
        command = [sys.executable, "-m", "benchmarks.soak.jumpy", "serve", *self._arguments]
        options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True, "cwd": ROOT}
        self.process = subprocess.Popen([*command, "--port", str(self.port)], env=self._env, **options)
        threading.Thread(target=self._keep_log, args=[self.process.stderr], daemon=True).start()
        deadline = time.monotonic() + START_S
        while not is_healthy(self.port, "/healthz"):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.process.kill()
                raise RuntimeError(f"the gateway did not start:\n{''.join(self.log[-40:])}")
            time.sleep(0.05)

    def _keep_log(self, pipe):
        with pipe:
            for line in pipe:
                self.log.append(line)

    def stop(self, signum):
        self.process.send_signal(signum)
        if (status := self.process.wait(STOP_S)) and signum == signal.SIGTERM:
            raise RuntimeError(f"SIGTERM gave status {status}:\n{''.join(self.log[-40:])}")

    def rss_mb(self):
        return psutil.Process(self.process.pid).memory_info().rss / 2**20


class Site:
    """The first gateway is never stopped, so that its memory can be followed."""

    def __init__(self, book, gateways, ledger, backends, spell_s):
        self.book, self.gateways, self.ledger, self.backends = book, gateways, ledger, backends
        self._spell_s = spell_s

    def faults(self):
        """By name. Each blocks until it has passed."""
        faults = {
            "clock: set on": lambda: self._jump(signal.SIGUSR1),
            "gateway: kill -9": lambda: self._restart(signal.SIGKILL),
            "disk: full": self._fill_disk,
            "clock: set back": lambda: self._jump(signal.SIGUSR2),
            "gateway: SIGTERM": lambda: self._restart(signal.SIGTERM),
        }
        for name, server in self.backends.items():
            faults[f"{name}: killed"] = lambda server=server: self._during(_killed(server))
            faults[f"{name}: frozen"] = lambda server=server: self._during(_frozen(server))
        if postgres := self.backends.get("PostgreSQL"):
            faults["PostgreSQL: killed, with the disk full"] = lambda: self._fill_disk(_killed(postgres))
            faults["PostgreSQL: killed, with a SIGTERM"] = lambda: self._stop_during(_killed(postgres))
        return faults

    def _jump(self, signum):
        self.gateways[0].process.send_signal(signum)

    def _restart(self, signum):
        self.book.outages.append(outage := Outage(1, signum.name, time.monotonic()))
        self.gateways[1].stop(signum)
        self.gateways[1].start()
        outage.ended_at = time.monotonic()

    def _stop_during(self, condition):
        self.book.outages.append(outage := Outage(1, "SIGTERM", time.monotonic()))
        with condition:
            time.sleep(self._spell_s / 2)
            self.gateways[1].stop(signal.SIGTERM)
        self.gateways[1].start()
        outage.ended_at = time.monotonic()

    def _fill_disk(self, *conditions):
        self._during(*conditions, *map(_unable_to_write, self.gateways))

    def _during(self, *conditions):
        with ExitStack() as stack:
            for condition in conditions:
                stack.enter_context(condition)
            time.sleep(self._spell_s)

    def rows(self):
        """Also fails if the database finds itself damaged."""
        if self.backends:
            import psycopg

            with psycopg.connect(self.ledger) as database:
                return database.execute(f"SELECT {COLUMNS} FROM attempts").fetchall()
        with closing(sqlite3.connect(self.ledger)) as database:
            if (damage := database.execute("PRAGMA integrity_check").fetchall()) != [("ok",)]:
                raise RuntimeError(f"the ledger is corrupt: {damage}")
            return database.execute(f"SELECT {COLUMNS} FROM attempts").fetchall()


@contextmanager
def _killed(server):
    server.kill()
    try:
        yield
    finally:
        server.start()


@contextmanager
def _frozen(server):
    server.send(signal.SIGSTOP)
    try:
        yield
    finally:
        server.send(signal.SIGCONT)


@contextmanager
def _unable_to_write(gateway):
    """A file size limit of 0 fails every write as a full disk would, and needs no privilege."""
    pid = gateway.process.pid
    before = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, before[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, before)


@asynccontextmanager
async def site(book, folder, toml, *, embedded, spell_s):
    (config := Path(folder, "warmlane.toml")).write_text(toml)
    with ExitStack() as stack:
        ledger, backends, state = str(Path(folder, "ledger.db")), {}, []
        if not embedded:
            valkey, postgres = (
                stack.enter_context(servers.running(kind)) for kind in (servers.Valkey, servers.Postgres)
            )
            backends = {"Valkey": valkey, "PostgreSQL": postgres}
            ledger, state = postgres.new_database(), ["--state", valkey.url]
        gateways = [Gateway(["--config", config, "--ledger", ledger, *state], folder) for _ in range(2)]
        for gateway in gateways:
            await asyncio.to_thread(gateway.start)
            stack.callback(gateway.stop, signal.SIGKILL)
        yield Site(book, gateways, ledger, backends, spell_s)
