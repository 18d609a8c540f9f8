"""Explaining files in other processes, while this one writes the ledger."""

import os
import signal
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context, parent_process
from pathlib import Path
from threading import Thread
from typing import Any

from msgspec import Struct, msgpack

from warmlane.core.errors import InputError
from warmlane.logs.files import DAMAGE, opened
from warmlane.logs.hosts import Hosts
from warmlane.logs.recognise import recognise
from warmlane.logs.rows import Row, explained
from warmlane.logs.skipped import Skipped

WORKERS = 2  # more would only wait for the ledger
WORTHWHILE_BYTES = 200 * 2**20  # less is read in the time that they take to start
AHEAD_FILES = 32

_hosts: Hosts  # of a worker


class Explained(Struct):
    source: str
    rows: list[Row]
    skipped: Skipped


_decode = msgpack.Decoder(Explained | None).decode


def explained_ahead(files: list[Path], hosts: Hosts) -> Iterator[Explained | None]:
    """One for each file, in order. None for a file that the caller must read itself."""
    ours = {path for path in files if ".jsonl" in path.name and path.is_file()}
    if (os.cpu_count() or 1) < 2 or sum(path.stat().st_size for path in ours) < WORTHWHILE_BYTES:
        yield from (None for _ in files)
        return
    pending: deque[Future[bytes] | None] = deque()
    # Not by fork, since this process has threads and an open database.
    pool = ProcessPoolExecutor(WORKERS, get_context("spawn"), _start, (hosts.arguments,))
    try:
        for path in files:
            pending.append(pool.submit(_explain, path) if path in ours else None)
            if len(pending) > AHEAD_FILES:
                yield _result(pending.popleft())
        while pending:
            yield _result(pending.popleft())
    finally:
        pool.shutdown(cancel_futures=True)


def _result(future: Future[bytes] | None) -> Explained | None:
    return _decode(future.result()) if future else None


def _start(arguments: tuple[Any, ...]) -> None:
    global _hosts
    _hosts = Hosts(*arguments)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent's to handle
    Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := parent_process():
        parent.join()
        os._exit(1)


def _explain(path: Path) -> bytes:
    """In msgpack, which is several times quicker than pickle."""
    result, skipped = None, Skipped()
    with suppress(InputError, *DAMAGE), opened(path) as stream:  # the caller will meet it too, and report it
        reader, log = recognise(path, stream, skipped) or (None, None)
        if reader and log and reader.whole_threads:
            result = Explained(reader.name, list(explained(reader.read(log), _hosts)), skipped)
    return msgpack.encode(result)
