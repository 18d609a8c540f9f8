"""Several gateway processes on one port, and the process that looks after them."""

import logging
import multiprocessing
import os
import pickle
import signal
import socket
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path

from msgspec.structs import replace

from warmlane.config import Config, ServerConfig
from warmlane.core.errors import InputError

log = logging.getLogger("warmlane")

RESTART_S = 1
CUT = signal.SIGUSR1  # a worker may get SIGTERM twice, from us and from a service manager
STOPS = {signal.SIGINT, signal.SIGTERM}
SIGNALS = {*STOPS, signal.SIGHUP}


@dataclass(frozen=True)
class Worker:
    number: int
    port: int
    folder: Path  # private, and shared with the other workers
    started: Connection  # takes its banner, or the InputError that stopped it

    def config_in_use(self, server: ServerConfig) -> Config | None:
        """What the others run on. The file may have been changed since, or broken."""
        path = self.folder / "config"
        return replace(pickle.loads(path.read_bytes()), server=server) if path.exists() else None

    def uses(self, config: Config) -> None:
        path, draft = self.folder / "config", self.folder / f"{self.number}.config"
        try:
            draft.write_bytes(pickle.dumps(replace(config, server=ServerConfig())))  # its URLs hold passwords
            draft.replace(path)
        except OSError:  # a full disk must neither stop a reload nor bring back what it removed
            path.unlink(missing_ok=True)


class Supervisor:
    def __init__(self, work: Callable[[Worker], None], host: str, port: int, count: int) -> None:
        self._work, self._port, self._count = work, _free_port(host, port), count
        self._processes: dict[int, BaseProcess] = {}
        self._stopping = False

    def run(self, on_ready: Callable[[str], None]) -> None:
        for signum in SIGNALS:
            signal.signal(signum, self._pass_on)
        with tempfile.TemporaryDirectory(prefix="warmlane-") as folder:
            try:
                # The first goes alone: it migrates the ledger, and a mistake is reported once.
                banner = _banner_from(self._start(0, folder))
                for pipe in [self._start(number, folder) for number in range(1, self._count)]:
                    _banner_from(pipe)
                on_ready(banner)
                self._restart_the_dead(folder)
            except InputError:
                if not self._stopping:
                    self._pass_on(signal.SIGTERM)
                    raise
            finally:
                for process in self._processes.values():
                    process.join()

    def _restart_the_dead(self, folder: str) -> None:
        while not self._stopping:
            signal.pthread_sigmask(
                signal.SIG_UNBLOCK, {signal.SIGHUP}
            )  # a reload waits until all have started
            wait([process.sentinel for process in self._processes.values()])
            time.sleep(0 if self._stopping else RESTART_S)
            for number, process in list(self._processes.items()):
                if process.exitcode is not None and not self._stopping:
                    log.error(
                        "worker %d ended with status %d, and is started again", number, process.exitcode
                    )
                    try:
                        _banner_from(self._start(number, folder))
                    except InputError as error:
                        log.error("worker %d cannot start: %s", number, error)

    def _start(self, number: int, folder: str) -> Connection:
        ours, theirs = multiprocessing.Pipe(duplex=False)
        worker = Worker(number, self._port, Path(folder), theirs)
        process = multiprocessing.get_context("fork").Process(target=self._become, args=(worker,))
        signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)  # until it has handlers of its own, and we know it
        process.start()
        self._processes[number] = process
        if self._stopping:
            process.terminate()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOPS)
        theirs.close()
        return ours

    def _become(self, worker: Worker) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal sends it to all, and we pass it on
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOPS)
        try:
            self._work(worker)
        except InputError as error:
            worker.started.send(error)
            raise SystemExit(2) from None

    def _pass_on(self, signum: int, _: object = None) -> None:
        if signum != signal.SIGHUP:
            signum, self._stopping = CUT if self._stopping else signal.SIGTERM, True
        for process in self._processes.values():
            if process.pid and process.exitcode is None:
                os.kill(process.pid, signum)


def _banner_from(pipe: Connection) -> str:
    with pipe:
        try:
            answer: str | InputError = pipe.recv()
        except EOFError:
            answer = InputError("a worker ended while it was starting")
    if isinstance(answer, InputError):
        raise answer
    return answer


def _free_port(host: str, port: int) -> int:
    """Workers share their port, so they would not notice another gateway's workers on it."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        with socket.create_server(address, family=family) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        raise InputError(f"cannot listen on {host}:{port}: {error.strerror or error}") from None
