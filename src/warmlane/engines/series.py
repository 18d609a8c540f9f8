"""A few series out of a Prometheus page. Parsing the whole, with its histograms, takes milliseconds."""

import re
from collections.abc import Iterator

_SAMPLE = re.compile(rb"(?:\{(.*)\})? +(\d[\d.]*(?:[eE][+-]?\d+)?)(?!\S)")  # no NaN, Inf or negative
_LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')
_MAX_LINE = 8192


class Series:
    def __init__(self, page: bytes) -> None:
        self._page = b"\n" + page

    def has(self, prefix: str) -> bool:
        return b"\n" + prefix.encode() in self._page

    def samples(self, name: str, **wanted: str) -> Iterator[tuple[dict[str, str], float]]:
        page, opening, position = self._page, b"\n" + name.encode(), 0
        while (found := page.find(opening, position)) >= 0:
            position = found + len(opening)
            if match := _SAMPLE.match(page, position, position + _MAX_LINE):
                labels = dict(_LABEL.findall((match[1] or b"").decode(errors="replace")))
                if match[2].count(b".") < 2 and wanted.items() <= labels.items():
                    value = float(match[2])
                    if value < 2**53:
                        yield labels, value

    def total(self, name: str, **wanted: str) -> int | None:
        values = [value for _, value in self.samples(name, **wanted)]
        return int(sum(values)) if values else None

    def over_ranks(self, name: str, **wanted: str) -> int | None:
        """Data-parallel ranks add up. Tensor- and pipeline-parallel ones repeat each other's figures."""
        ranks: dict[str | None, float] = {}
        for labels, value in self.samples(name, **wanted):
            rank = labels.get("dp_rank")
            ranks[rank] = max(value, ranks.get(rank, 0))
        return int(sum(ranks.values())) if ranks else None

    def difference(self, whole: str, *parts: str) -> int | None:
        total = self.total(whole)
        return None if total is None else max(0, total - sum(self.total(part) or 0 for part in parts))

    def boot(self) -> str | None:
        """Prometheus leaves this out where several processes share the page."""
        return next((str(value) for _, value in self.samples("process_start_time_seconds")), None)
