"""A scrape reaches one worker, which answers for all of them."""

import asyncio
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import Metric
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

TIMEOUT_S = 3


async def offer_metrics(folder: Path, worker: int, page: Callable[[], bytes]) -> asyncio.Server:
    def answer(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(page())
        writer.close()

    return await asyncio.start_unix_server(answer, folder / f"{worker}.metrics")


async def all_metrics(folder: Path) -> bytes:
    paths = sorted(folder.glob("*.metrics"))
    pages = dict(zip((path.stem for path in paths), await asyncio.gather(*map(_page_at, paths)), strict=True))
    registry = CollectorRegistry(auto_describe=False)
    registry.register(_Merged(pages))
    return await asyncio.to_thread(generate_latest, registry)


async def _page_at(path: Path) -> str:
    with suppress(OSError):  # it is being restarted
        async with asyncio.timeout(TIMEOUT_S):
            reader, writer = await asyncio.open_unix_connection(path)
            with closing(writer):
                return (await reader.read()).decode()
    return ""


class _Merged(Collector):
    def __init__(self, pages: dict[str, str]) -> None:
        self._pages = pages

    def collect(self) -> list[Metric]:
        merged: dict[str, Metric] = {}
        for worker, page in self._pages.items():
            for family in text_string_to_metric_families(page):
                whole = merged.setdefault(family.name, Metric(family.name, family.documentation, family.type))
                whole.samples += [s._replace(labels=s.labels | {"worker": worker}) for s in family.samples]
        return list(merged.values())
