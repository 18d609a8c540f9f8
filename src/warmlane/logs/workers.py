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

MAX_WORKERS = 2  # more would only wait for the ledger
WORTHWHILE_BYTES = 256 * 2**20  # less is read in the time that they take to start
TASK_BYTES = 16 * 2**20  # a task for each file would leave a worker waiting for the next
TASKS_AHEAD = 8

_hosts: Hosts  # of a worker


class Explained(Struct):
    source: str
    rows: list[Row]
    skipped: Skipped


_decode = msgpack.Decoder(list[Explained | None]).decode


def explained_ahead(files: list[Path], hosts: Hosts) -> Iterator[Explained | None]:
    """One for each file, in order. None for a file that the caller must read itself."""
    sizes = {path: path.stat().st_size for path in files if ".jsonl" in path.name and path.is_file()}
    workers = min(MAX_WORKERS, (os.cpu_count() or 1) - 1)
    if not workers or sum(sizes.values()) < WORTHWHILE_BYTES:
        yield from (None for _ in files)
        return
    pending: deque[Future[bytes]] = deque()
    # Not by fork, since this process has threads and an open database.
    pool = ProcessPoolExecutor(workers, get_context("spawn"), _start, (hosts.arguments,))
    try:
        for task in _tasks(files, sizes):
            pending.append(pool.submit(_explain_all, task))
            if len(pending) > TASKS_AHEAD:
                yield from _decode(pending.popleft().result())
        while pending:
            yield from _decode(pending.popleft().result())
    finally:
        pool.shutdown(cancel_futures=True)


def _tasks(files: list[Path], sizes: dict[Path, int]) -> Iterator[list[Path | None]]:
    task, size = list[Path | None](), 0
    for path in files:
        task.append(path if path in sizes else None)
        if (size := size + sizes.get(path, 0)) >= TASK_BYTES:
            yield task
            task, size = [], 0
    yield task


def _start(arguments: tuple[Any, ...]) -> None:
    global _hosts
    _hosts = Hosts(*arguments)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent's to handle
    Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := parent_process():
        parent.join()
        os._exit(1)


def _explain_all(task: list[Path | None]) -> bytes:
    """In msgpack, which is several times quicker than pickle."""
    return msgpack.encode([path and _explain(path) for path in task])


def _explain(path: Path) -> Explained | None:
    skipped = Skipped()
    with suppress(InputError, *DAMAGE), opened(path) as stream:  # the caller will meet it too, and report it
        reader, log = recognise(path, stream, skipped) or (None, None)
        if reader and log and reader.whole_threads:
            return Explained(reader.name, list(explained(reader.read(log), _hosts)), skipped)
    return None
