from collections import Counter
from datetime import UTC, datetime

import pytest

from benchmarks import cost_routing
from tests.support.gateway import chat, pool, words
from warmlane.core.delivery import Seed
from warmlane.demo.stage import timed
from warmlane.ledger import Ledger
from warmlane.ledger.seeds import save_seeds
from warmlane.sim import Prices, presets


def seller(name, url, prices=""):
    table = f'[upstreams.{name}]\nprovider = "openai-compatible"\nurl = "{url}"\n'
    return table + (f"prices = {{ {prices} }}\n" if prices else "")


def listed(host):
    prices = host.prices
    return f"input = {prices.input}, cache_read = {prices.input * prices.read}, output = {prices.output}"


@pytest.fixture
def market(gateway, serve, clock):
    async def start(extra="", unpriced=(), **hosts):
        for host in hosts.values():
            host.clock = clock
        urls = await serve(*hosts.values())
        prices = ["" if name in unpriced else listed(host) for name, host in hosts.items()]
        toml = extra + "".join(map(seller, hosts, urls, prices))
        client = await gateway(toml, clock)
        client.toml, client.urls = toml, urls
        return client

    return start


async def converse(client, clock, names, turns=10, size=6000, **fields):
    """Who served each conversation's last turn."""
    last = []
    for name in names:
        for turn in range(turns):
            history = [words(40, seed=f"{name}/{index}") for index in range(2 * turn)]
            reply = await client.post(chat(words(size, seed=name), *history, **fields))
            clock.advance(10)
        last.append(reply.upstream)
    return last


@pytest.mark.parametrize("scenario", ["all honest", "cheapest never hits, counts say 0"])
async def test_real_agent_sessions_cost_about_what_the_best_host_would(scenario):
    requests = cost_routing.workload(12, seed=3, shrink=24)
    bills = await cost_routing.compare(requests, cost_routing.SCENARIOS[scenario], seed=3)
    assert bills["warmlane"] <= 1.06 * bills["best host in hindsight"]
    assert bills["warmlane"] <= 0.8 * bills["weighted, then sticky"]


@pytest.mark.parametrize(
    "fault",
    [{"discounts": False}, {"hit_share": 0, "states_cost": False}, {"hit_share": 0, "reports": "zero"}],
)
async def test_a_cheap_host_that_gives_no_discount_is_left_for_good(market, gateway, clock, fault):
    client = await market(fair=presets.reseller(), cheap=presets.reseller(prices=Prices(0.8, 2), **fault))
    assert await converse(client, clock, "abc") == ["fair"] * 3
    await client.stop()
    client = await gateway(client.toml, clock)
    assert await converse(client, clock, "d", turns=1) == ["fair"]


async def test_a_count_of_zero_is_overruled_by_the_charge(market, clock):
    client = await market(
        fair=presets.reseller(), cheap=presets.reseller(prices=Prices(0.8, 2), reports="zero")
    )
    assert await converse(client, clock, "abc") == ["cheap"] * 3


@pytest.mark.parametrize(("hit_share", "winner"), [(1, "cheap"), (0, "fair")])
async def test_with_no_charge_and_no_count_latency_decides(market, clock, hit_share, winner):
    silent = presets.reseller(prices=Prices(0.8, 2), reports="none", states_cost=False, hit_share=hit_share)
    client = await market(fair=presets.reseller(), cheap=timed(silent, clock))
    assert (await converse(client, clock, "abc", stream=True))[-1] == winner


async def test_a_host_that_breaks_is_left_and_one_that_mends_is_noticed(market, clock):
    cheap = presets.reseller(prices=Prices(0.7, 2))
    client = await market(fair=presets.reseller(), cheap=cheap)
    assert await converse(client, clock, range(6)) == ["cheap"] * 6
    cheap.hit_share, before = 0, len(cheap.calls)
    assert await converse(client, clock, range(6, 46), size=2000) == ["fair"] * 40
    assert len(cheap.calls) - before < 25
    cheap.hit_share = 1
    assert (await converse(client, clock, range(46, 126), size=2000))[-1] == "cheap"


@pytest.mark.parametrize(("output_tokens", "winner"), [(5, "dear_output"), (2000, "plain")])
async def test_output_counts_toward_the_bill(market, clock, output_tokens, winner):
    reply = words(output_tokens)
    client = await market(
        plain=presets.reseller(reply=reply), dear_output=presets.reseller(prices=Prices(0.5, 9), reply=reply)
    )
    assert (await converse(client, clock, "abc", turns=4))[-1] == winner


async def test_an_unknown_price_is_not_zero(market, clock):
    client = await market(
        mystery=presets.reseller(), known=presets.reseller(prices=Prices(9, 9)), unpriced=["mystery"]
    )
    assert await converse(client, clock, "ab", turns=2) == ["known"] * 2


async def test_tiers_and_off_peak_hours_change_the_winner(gateway, serve, clock):
    flat, varying = await serve(presets.reseller(states_cost=False), presets.reseller(states_cost=False))
    terms = 'tiers = [{ above = 8000, input = 4 }], off_peak = { factor = 0.5, hours = ["12:00-24:00"] }'
    client = await gateway(
        seller("flat", flat, "input = 1, output = 0")
        + seller("varying", varying, f"input = 1.5, output = 0, {terms}"),
        clock,
    )
    assert await converse(client, clock, "a", turns=1) == ["flat"]
    clock.now = datetime(2027, 1, 5, 13, tzinfo=UTC).timestamp()
    assert await converse(client, clock, "b", turns=1) == ["varying"]
    assert await converse(client, clock, "c", turns=1, size=9000) == ["flat"]


async def test_a_route_can_prefer_latency(market, clock):
    slow, quick = timed(presets.reseller(prices=Prices(0.1, 1)), clock), timed(presets.reseller(), clock)
    slow.base_s = 3
    client = await market('[routing]\nprefer = "latency"\n', slow=slow, quick=quick)
    assert Counter(await converse(client, clock, range(8), stream=True))["quick"] >= 7


async def test_an_audit_seeds_routing(market, gateway, clock):
    client = await market(fair=presets.reseller(), cheap=presets.reseller(prices=Prices(0.8, 2)))
    await client.stop()
    ledger = Ledger(client.services.ledger.location)
    save_seeds(
        ledger, [Seed(origin=client.urls[1], model="m", host=None, discount=0, hit_share=1, probes=12, at=1)]
    )
    ledger.close()
    assert await converse(await gateway(client.toml, clock), clock, "a", turns=1) == ["fair"]


async def test_own_replicas_come_first_and_a_paid_host_stands_in(gateway, serve, clock):
    own, paid = presets.vllm(), presets.reseller()
    urls = await serve(own, paid)
    client = await gateway(pool("vllm", urls[:1]) + seller("paid", urls[1], listed(paid)), clock)
    assert await converse(client, clock, "ab", turns=2) == [f"vllm@{urls[0][7:]}"] * 2
    own.fail(503)
    assert await converse(client, clock, "c", turns=1) == ["paid"]
