"""One run: load, faults in turn, then the checks."""

import asyncio
import signal
import tempfile
import time
from dataclasses import dataclass
from itertools import cycle

from benchmarks.soak import checks
from benchmarks.soak.book import Book
from benchmarks.soak.clients import clients
from benchmarks.soak.hosts import hosts
from benchmarks.soak.site import configuration, site
from tests.support.processes import report

HOSTS = 6
GAP_S = 1  # between one user's requests


@dataclass(frozen=True)
class Settings:
    seconds: float  # it goes on until each fault has struck once
    embedded: bool
    rate: float = 250  # requests a second
    spell_s: float = 8  # of a fault
    calm_s: float = 8  # between two faults
    timeout_s: float = 4  # the gateways', for hosts and for clients
    loss_window_s: float = 0.25  # before a kill -9


@dataclass
class Result:
    book: Book
    audit: checks.Audit
    seconds: float
    memory_mb: list  # of the first gateway, each second
    log: list
    violations: dict


async def soak(settings):
    book, memory_mb = Book(), []
    with tempfile.TemporaryDirectory() as folder:
        async with (
            hosts(book, HOSTS) as fleet,
            site(
                book,
                folder,
                configuration(fleet, settings.timeout_s),
                embedded=settings.embedded,
                spell_s=settings.spell_s,
            ) as place,
            clients(book, [gateway.url for gateway in place.gateways], settings.timeout_s) as users,
        ):
            began_at, stop = time.monotonic(), asyncio.Event()
            async with asyncio.TaskGroup() as tasks:
                for seed in range(round(settings.rate * GAP_S)):
                    tasks.create_task(users.converse(seed, GAP_S, stop))
                tasks.create_task(_sample(place.gateways[0], memory_mb, stop))
                await _strike(place, settings, began_at + settings.seconds)
                stop.set()
                seconds = time.monotonic() - began_at
            await asyncio.sleep(1)
            still_open = list(checks.hung(book))  # before stopping the gateways would end them
            for gateway in place.gateways:
                await asyncio.to_thread(gateway.stop, signal.SIGTERM)
            rows, totals = place.rows(), report(place.ledger)["totals"]
    audit = checks.Audit(book, rows, settings.loss_window_s)
    violations = {
        "no request hangs": still_open,
        "no reply reaches the wrong client": checks.misdelivered(book),
        "no client sees a failure that could have been hidden": checks.failures_seen(book),
        "a client that stops reading holds its host back": checks.buffered(fleet),
        "no host is barred for long": checks.barred(book, fleet),
        "the ledger equals the hosts' account": audit.wrong,
        "the report equals the ledger's rows": checks.unreported(rows, totals),
        "no gateway logs a fault of its own": checks.faults_logged(place.gateways),
    }
    log = [line for gateway in place.gateways for line in gateway.log]
    return Result(book, audit, seconds, memory_mb, log, {k: list(v) for k, v in violations.items()})


async def _strike(place, settings, until):
    faults = place.faults()
    for number, (name, fault) in enumerate(cycle(faults.items())):
        await asyncio.sleep(settings.calm_s)
        if number >= len(faults) and time.monotonic() >= until:
            return
        await asyncio.to_thread(fault)
        place.book.injected[name] += 1


async def _sample(gateway, series, stop):
    while not stop.is_set():
        series.append(gateway.rss_mb())
        await asyncio.sleep(1)
