"""Real Valkey and PostgreSQL servers on loopback. `.ci/install-servers` puts them in their default place."""

import os
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import psutil

from tests.support.llamacpp import CACHE
from tests.support.processes import HOST, free_port

PROGRAMS = Path(os.environ.get("WARMLANE_SERVERS") or CACHE / "servers/bin")
START_TIMEOUT_S = 60
KEPT_DATABASES = 4
QUIET = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
# PostgreSQL will not run as root. In a namespace of its own it is nobody, and can still read our files.
NOT_ROOT = ["unshare", "--user"] if os.geteuid() == 0 else []


def why_unavailable():
    if not all((PROGRAMS / name).exists() for name in ("valkey-server", "postgres")):
        return (
            f"Valkey and PostgreSQL are not in {PROGRAMS}: run .ci/install-servers, or set WARMLANE_SERVERS"
        )
    return None


class Server:
    """It can be killed, frozen and started again on the same port."""

    def __init__(self, folder):
        self.folder, self.port = Path(folder), free_port()

    def start(self):
        self.process = subprocess.Popen(self.command(), cwd=self.folder, **QUIET)
        deadline = time.monotonic() + START_TIMEOUT_S
        while subprocess.run(self.probe(), **QUIET).returncode:
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{self.command()} did not start")
            time.sleep(0.05)

    def send(self, signum):
        """To the server and its children."""
        with suppress(psutil.NoSuchProcess):
            family = [parent := psutil.Process(self.process.pid), *parent.children()]
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    member.send_signal(signum)

    def kill(self):
        if self.process.poll() is None:
            self.send(signal.SIGKILL)
            self.process.wait()


class Valkey(Server):
    """Saves nothing, so it comes back empty."""

    @property
    def url(self):
        return f"valkey://{HOST}:{self.port}"

    def new_database(self):
        """Its URL, once it is empty."""
        subprocess.run([*self.probe()[:-1], "flushall"], check=True, **QUIET)
        return self.url

    def command(self):
        return [PROGRAMS / "valkey-server", "--bind", HOST, "--port", str(self.port), "--save", ""]

    def probe(self):
        return [PROGRAMS / "valkey-cli", "-h", HOST, "-p", str(self.port), "ping"]


class Postgres(Server):
    def __init__(self, folder):
        super().__init__(folder)
        self._numbers = count(1)
        options = ["--username=warmlane", "--auth=trust", "--encoding=UTF8", "--no-sync"]
        subprocess.run([*NOT_ROOT, PROGRAMS / "initdb", *options, self.folder], check=True, **QUIET)

    def command(self):
        # The tests kill the server but not the machine, so the kernel still has what was written.
        return [*NOT_ROOT, PROGRAMS / "postgres", "-D", ".", "-F", "-k", "", *self._address()]

    def probe(self):
        return [PROGRAMS / "pg_isready", *self._address()]

    def start(self):
        (self.folder / "postmaster.pid").unlink(missing_ok=True)
        super().start()

    def new_database(self):
        """The URL of an empty one."""
        name, user = f"ledger{(number := next(self._numbers))}", [*self._address(), "-U", "warmlane"]
        if number > KEPT_DATABASES:  # files that have reached the disk are slow to delete
            subprocess.run(
                [PROGRAMS / "dropdb", *user, "--force", f"ledger{number - KEPT_DATABASES}"], **QUIET
            )
        subprocess.run([PROGRAMS / "createdb", *user, name], check=True, **QUIET)
        return f"postgresql://warmlane@{HOST}:{self.port}/{name}"

    def _address(self):
        return ["-h", HOST, "-p", str(self.port)]


@contextmanager
def running(kind):
    with tempfile.TemporaryDirectory() as folder:
        server = kind(folder)
        server.start()
        try:
            yield server
        finally:
            if kind is Postgres:  # so that it frees its shared memory
                server.send(signal.SIGCONT)
                server.process.send_signal(signal.SIGQUIT)
                with suppress(subprocess.TimeoutExpired):
                    server.process.wait(5)
            server.kill()
