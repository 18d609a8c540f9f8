"""A whole audit: the endpoint, the extra questions, and each host behind a router."""

from dataclasses import dataclass, field

from msgspec.structs import asdict, replace

from warmlane.audit.budget import Budget, Stopped
from warmlane.audit.client import TIMEOUT_S, Client
from warmlane.audit.findings import Advertised, Findings
from warmlane.audit.limits import Bracket, Limits
from warmlane.audit.prober import Prober, Refused, Truncated, World
from warmlane.audit.stages import Experiment, Trial
from warmlane.audit.subject import GENERIC, Subject
from warmlane.catalog import PriceList
from warmlane.catalog.router_hosts import RouterHost, RouterPrices
from warmlane.core.money import Rates
from warmlane.net.client import open_session

TOKENS = 4700  # above the longest common minimum, 4,096
ABOVE_MINIMUM = 1.15


@dataclass(frozen=True, kw_only=True)
class Options:
    max_usd: float = 0.5  # for everything
    max_requests: int = 150  # for each host
    tokens: int | None = None
    patience_s: float = 10
    lifetime_s: int | None = None  # the longest wait to try
    minimum: bool = False
    other_key: str | None = field(default=None, repr=False)
    each_host: bool = False


def prefix_tokens(subject: Subject, options: Options) -> int:
    return options.tokens or max(TOKENS, round(subject.contract.min_tokens * ABOVE_MINIMUM))


def listed_rates(
    subject: Subject, options: Options, now: float, host: RouterHost | None = None
) -> Rates | None:
    prices = RouterPrices(subject.provider, host) if host else PriceList(subject.provider)
    return prices.rates(subject.style.model, subject.style.format, prefix_tokens(subject, options), now)


async def audit(subject: Subject, options: Options, world: World) -> Findings:
    async with open_session(TIMEOUT_S) as session:
        client, now = Client(session, subject, world.timer), world.clock()
        behind = await client.hosts() if subject.provider.router else []
        rates = {host: listed_rates(subject, options, now, host) for host in (None, *behind)}
        # Unpinned, the router may pick its dearest host.
        dearest = max(filter(None, rates.values()), key=lambda r: max(r.input, r.cache_write), default=None)
        targets = [None, *behind] if options.each_host else [None]
        results: list[Findings] = []
        for host in targets:
            left = options.max_usd - sum(each.spent_usd or 0 for each in results)
            share = left / (len(targets) - len(results))
            budget = Budget(share, options.max_requests, (host and rates[host]) or dearest)
            prober = Prober(client, replace(subject.style, host=host.tag if host else None), budget, world)
            results.append(await _audit_one(prober, options, rates[host]))
            if results[0].error:
                break
    whole = replace(results[0], hosts=results[1:])
    if options.each_host and not behind and not whole.error:
        whole.notes.append("The router listed no hosts for this model.")
    return whole


async def _audit_one(prober: Prober, options: Options, rates: Rates | None) -> Findings:
    subject, budget = prober.client.subject, prober.budget
    experiment = Experiment(prober, prefix_tokens(subject, options), options.patience_s, not options.tokens)
    stopped = None
    try:
        await experiment.run()
    except Stopped as stop:
        stopped = stop
    trial = experiment.best()
    found = Findings(
        **asdict(trial.evidence),
        origin=subject.origin,
        provider=subject.provider.name,
        model=prober.style.model,
        format=prober.style.format,
        host=prober.style.host,
        at=prober.world.clock(),
        advertised=Advertised.of(subject.contract, rates, marked=prober.style.marked),
        stage=trial.stage,
        samples=trial.samples,
        notes=experiment.notes,
    )
    if subject.provider.name == GENERIC or subject.provider.self_hosted:
        found.advertised.lifetime_s = None  # the catalogue has a guess for routing, which nobody promised
    if found.advertised.discount is not None and found.read_tokens is not None and found.prompt_tokens:
        read_share = min(1, found.read_tokens / found.prompt_tokens)
        found.computed_discount = round(found.advertised.discount * read_share, 4)
    if stopped:
        found.sure = False  # a stage that was cut short might have overruled this one
    else:
        try:
            await _find_limits(found, Limits(prober, trial), options)
        except Stopped as stop:
            stopped = stop
        except Truncated:
            stopped = Stopped("The host stopped counting the whole prompt.")
    found.notes += _caveats(found, trial, subject, prober.replays)
    if isinstance(stopped, Refused) and not any(each.evidence.warm_probes for each in experiment.trials):
        found.error = str(stopped)
    elif stopped:
        found.notes.append(str(stopped))
    found.requests, found.failed_requests = budget.requests, prober.failures
    found.spent_usd, found.spent_source = budget.source and budget.spent_usd, budget.source
    return found


async def _find_limits(found: Findings, limits: Limits, options: Options) -> None:
    if found.basis is None:
        if options.other_key or options.minimum or options.lifetime_s:
            found.notes.append("With no cache to see, its limits were not measured.")
        return
    if options.other_key:
        found.keys_share_cache = await limits.shared_with(options.other_key)
    if options.minimum and found.basis == "latency":
        found.notes.append("The minimum was not measured: a short prompt is too quick for latency to tell.")
    elif options.minimum:
        found.min_tokens = Bracket()
        await limits.minimum(found.min_tokens)
    if options.lifetime_s:
        found.lifetime_s = Bracket()
        await limits.lifetime(found.lifetime_s, options.lifetime_s)


def _caveats(found: Findings, trial: Trial, subject: Subject, replays: int) -> list[str]:
    stage, minimum, promised = trial.stage, subject.contract.min_tokens, found.advertised.discount
    caveats = {
        "Billing is unverified: the host states no charge.": found.warm_probes and found.discount is None,
        f"The cache warms slowly: these repeats came after {stage.wait_s:g} s.": found.basis
        and stage.name == "patient",
        f"Only a prefix of {stage.tokens:,} tokens that had been sent {stage.sightings} times hit; "
        "--minimum tells length from repetition.": found.basis and stage.sightings > 1,
        f"The prefix is below the advertised minimum of {minimum:,} tokens.": stage.tokens < minimum,
        "The billed discount is less than half of the advertised one.": found.basis
        and promised
        and found.verdict != "not_discounted"
        and found.discount is not None
        and found.discount < promised / 2,
        "Only the host's own count shows the hits: they were no faster.": found.verdict == "delivered"
        and found.discount is None
        and (found.speedup or 0) < 1.1,
        f"{replays} answers came from a response cache, and were left out.": replays,
    }
    return [text for text, applies in caveats.items() if applies]
