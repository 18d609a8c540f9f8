"""Audits of simulated hosts over real HTTP, on a clock that moves without anybody waiting."""

from dataclasses import dataclass, replace
from random import Random

from warmlane.audit import run
from warmlane.audit.prober import World
from warmlane.audit.subject import subject_of
from warmlane.catalog import Catalog
from warmlane.sim import Clock, Host, Prices, serve

CATALOG = Catalog()
VERDICTS = ("delivered", "unreported", "not_discounted", "scattered", "no_cache", "inconclusive")


def timed(host, clock, extra_s=lambda: 0):
    """Make a host's latency pass on the clock."""
    serve_prompt = host.run

    def run_and_wait(*args, **kwargs):
        result = serve_prompt(*args, **kwargs)
        clock.advance(result.first_byte_s + extra_s())
        return result

    host.run, host.clock, host.sleeps = run_and_wait, clock, False
    return host


def world_on(clock, seed=0):
    async def sleep(seconds):
        clock.advance(seconds)

    return World(clock=clock, timer=clock, sleep=sleep, random=Random(seed))


async def audited(site, provider=None, model="sim", *, seed=0, format=None, key=None, path="", **options):
    """A bare host is put on a clock; one that is `timed` already, or a router, keeps its own."""
    if not isinstance(site.clock, Clock):
        timed(site, Clock())
    async with serve(site) as url:
        subject = subject_of(url + path, model, CATALOG, provider_name=provider, format=format)
        return await run.audit(replace(subject, key=key), run.Options(**options), world_on(site.clock, seed))


@dataclass(frozen=True)
class Case:
    host: Host
    truth: str
    format: str
    options: dict


def case(seed):
    """A host with random habits, and the verdict that they deserve."""
    random = Random(f"case {seed}")
    pick, between = random.choice, random.uniform
    truth = VERDICTS[seed % 5] if seed % 20 else "inconclusive"
    cold_s, speedup = between(0.3, 3), 2 * 5 ** random.random()
    settings = {
        "prices": Prices(between(0.1, 1), between(1, 3), read=pick([0.02, 0.1, 0.25, 0.5])),
        "base_s": cold_s / speedup,
        "per_token_s": cold_s * (1 - 1 / speedup) / 4700,
        "noise": between(0.05, 0.3),
        "block": pick([16, 64, 128, 1024]),
        "automatic": pick(["prefix", "prefix", "units"]),
        "minimum": pick([0, 1024, 4096]),
        "warmup_s": pick([0, 0, 0, 2, 6]),
        "cold_count": pick([0, 0, 3, 192]),
        "states_cost": pick([True, False]),
    }
    silent = pick(["zero", "none"])
    match truth:
        case "unreported":
            settings |= {"reports": silent}
        case "not_discounted":
            settings |= {"discounts": False, "states_cost": True, "reports": pick(["true", silent])}
        case "scattered":
            settings |= pick([{"hit_share": between(0.3, 0.65)}, {"replicas": pick([2, 3])}])
            settings |= {"reports": pick(["true", "true", silent])}
        case "no_cache":
            settings |= {"automatic": None, "reports": pick(["true", silent])}
        case "inconclusive":
            settings |= {"automatic": pick(["prefix", None])}
    if settings["block"] == 1024 and settings.get("reports", "true") != "true":
        settings["block"] = 128  # or the unread tail would take the speed-up below 2
    clock, stall_share, drift = Clock(), pick([0, 0.03]), between(0, 0.001)
    began = clock()

    def disturbance_s():
        stall = cold_s * between(1, 5) if random.random() < stall_share else 0
        return stall + drift * (clock() - began) * settings["base_s"]

    host = timed(Host(seed=seed, logs=False, **settings), clock, disturbance_s)
    if random.random() < 0.2:
        host.fail(pick([429, 500, 503]), times=pick([1, 2]))
    formats = ["chat", "completions", "responses", "messages"]
    if not settings["states_cost"]:
        formats.append("gemini")  # it has no field for a charge
    return Case(host, truth, pick(formats), {"max_requests": 6} if truth == "inconclusive" else {})


async def outcome(seed):
    each = case(seed)
    return each, await audited(each.host, seed=seed, format=each.format, **each.options)
