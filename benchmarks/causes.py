"""How often the gateway names the right cause and place of a miss, and whether its dollars add up.

Seeded agent traffic goes twice through the real gateway to simulated hosts: clean, then with faults planted.
The hosts' own counts say which requests lost something, and their two bills say how much.
"""

import argparse
import asyncio
import json
import logging
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from aiohttp import ClientSession
from rich.console import Console
from rich.table import Table

from benchmarks.corpus import FAULTS, FORMATS, HISTORY, LANES, PATHS, TWINLESS, body_of, traffic
from warmlane import config, sim
from warmlane.demo.stage import timed
from warmlane.gateway.server import running
from warmlane.ledger import database

HARMLESS = (None, "first_seen", "too_short")


async def play(lane, seed, rounds, *, planted):
    """Each request, with the host that served it, that host's own record, and the ledger's row."""
    clock, served, homes = sim.Clock(), [], {}
    asks = traffic(lane, seed, rounds, clock.now, planted=planted)
    hosts = [timed(lane.host(reply="ok"), clock) for _ in range(lane.hosts)]
    prices, states_cost = hosts[0].prices, hosts[0].states_cost
    with TemporaryDirectory() as folder:
        async with sim.serve_all(*hosts) as urls, ClientSession() as http:
            settings = config.parse(f"""
                server = {{ port = 0, ledger = '{(ledger := Path(folder, "ledger.db"))}' }}
                caching.markers = {json.dumps(not lane.client_marks)}
                [upstreams.host]
                provider = "{lane.provider}"
                urls = {json.dumps(list(urls))}
                prices.input = {prices.input}
                prices.cache_read = {prices.input * prices.read}
                prices.output = {prices.output}
            """)
            async with running(settings, clock) as gateway:
                for ask in sorted(asks, key=lambda ask: ask.at):
                    # Requests that overlap are sent in turn, and the clock goes back to each one's start.
                    clock.now, silent = ask.at, ask.fault == "unknown"
                    for host in hosts:
                        host.calls.clear()
                        host.hit_share = float(ask.fault != "upstream_missed")
                        host.reports, host.states_cost = (
                            "none" if silent else "true",
                            states_cost and not silent,
                        )
                    if ask.fault == "rerouted":
                        homes[ask.thread].fail(503)
                    path = PATHS.get(lane.format, f"/v1/{lane.format}").format(lane.models[ask.model])
                    headers = {"Authorization": f"Bearer {ask.key}"} if lane.hosts == 1 else {}
                    async with http.post(
                        gateway.url + path, json=body_of(lane, ask), headers=headers
                    ) as reply:
                        answer = await reply.read()
                        assert reply.status == 200, answer
                    (host,) = (each for each in hosts if each.calls and each.calls[-1].status == 200)
                    moved, homes[ask.thread] = homes.get(ask.thread, host) is not host, host
                    served.append((id(ask), moved, host.calls[-1], reply.headers["x-warmlane-request-id"]))
                    for host in hosts:
                        host.mend()
        with database.reading(ledger) as connection:
            found = connection.exec_driver_sql("SELECT * FROM attempts WHERE final")
            rows = {row.request_id: row for row in found}
    by_ask = {key: (moved, call, rows[request]) for key, moved, call, request in served}
    return [(ask, *by_ask[id(ask)]) for ask in asks]


@dataclass
class Score:
    counts: Counter = field(default_factory=Counter)
    errors: Counter = field(default_factory=Counter)

    def share(self, part, whole):
        return self.counts[part] / self.counts[whole] if self.counts[whole] else None

    @property
    def figures(self):
        return {
            "planted": self.counts["planted"],
            "cause_right": self.share("cause", "planted"),
            "location_right": self.share("location", "located"),
            "healthy": self.counts["healthy"],
            "false_findings": self.share("false", "healthy"),
            "lost_over_billed": self.share("lost_usd", "billed_usd"),
        }


def truth_of(lane, ask):
    if lane.format == "completions" and FAULTS[ask.fault] in ("system_changed", "history_changed"):
        return "history_changed", "prompt"  # it is one string, with no system prompt to tell apart
    if isinstance(ask.place, int):
        return FAULTS[
            ask.fault
        ], f"{HISTORY.get(lane.format, 'messages')}[{ask.place + lane.system_is_a_turn}]"
    return FAULTS[ask.fault], ask.place


def judge(lane, clean, faulty):
    """For each request: its group, what it adds to the counts, and a description if it was misjudged."""
    for (twin, _, warm, twin_row), (ask, moved, call, row) in zip(clean, faulty, strict=True):
        if not twin.fault:
            wrong = twin_row.cause not in HARMLESS
            yield (
                "healthy",
                {"healthy": 1, "false": wrong},
                wrong and f"healthy: {twin_row.cause} {twin_row.change}",
            )
        if moved and not ask.fault:  # a failure moves the host's other conversations too
            ask = replace(ask, fault="rerouted")
        group = FAULTS.get(ask.fault, "healthy")
        if ask.fault not in TWINLESS:
            lost_usd = (row.lost_nano_usd or 0) / 1e9
            yield group, {"billed_usd": call.cost_usd - warm.cost_usd, "lost_usd": lost_usd}, None
        lost = call.usage.read < warm.usage.read
        if ask.fault and (lost or ask.fault in (*TWINLESS, "unknown")):
            cause, place = truth_of(lane, ask)
            placed = bool(place and re.match(rf"{re.escape(place)}($|[.\[])", row.location or ""))
            counts = {"planted": 1, "cause": row.cause == cause, "located": bool(place), "location": placed}
            wrong = row.cause != cause or (place and not placed)
            yield (
                group,
                counts,
                wrong and f"{ask.fault}: {row.cause} {row.change} {row.location and 'elsewhere'}",
            )
        elif not ask.fault and not lost:
            wrong = row.cause not in HARMLESS
            yield group, {"healthy": 1, "false": wrong}, wrong and f"among faults: {row.cause} {row.change}"
        else:
            yield group, {"unscored": 1}, None


async def measure(seed, rounds=1, lanes=LANES):
    scores = defaultdict(Score)
    for lane in lanes:
        runs = [await play(lane, seed, rounds, planted=planted) for planted in (False, True)]
        for group, counts, error in judge(lane, *runs):
            for name in ("all", f"format {lane.format}", f"cause {group}"):
                scores[name].counts.update(counts)
            if error:
                scores["all"].errors[f"{lane.format} at {lane.provider}, {lane.models[0]}; {error}"] += 1
    return dict(sorted(scores.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--formats", nargs="+", default=FORMATS, choices=FORMATS)
    options = parser.parse_args()
    logging.getLogger("warmlane").setLevel(logging.ERROR)
    lanes = [lane for lane in LANES if lane.format in options.formats]
    scores = asyncio.run(measure(options.seed, options.rounds, lanes))
    table = Table(
        "Simulated", "Planted", "Cause", "Location", "Healthy", "False", "Lost / billed", "Billed", box=None
    )
    for name, score in scores.items():
        cells = (f"{v:.1%}" if isinstance(v, float) else str(v or "-") for v in score.figures.values())
        table.add_row(name, *cells, f"${score.counts['billed_usd']:.2f}")
    Console(width=110).print(table, f"Unscored: {scores['all'].counts['unscored']}")
    for error, count in scores["all"].errors.most_common():
        print(count, error)


if __name__ == "__main__":
    main()
