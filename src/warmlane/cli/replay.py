"""`warmlane replay`: a trace through the gateway's own decision code, beside other policies."""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from warmlane.cli.common import (
    ConfigOption,
    JsonFlag,
    LedgerOption,
    ledger_of,
    panel_option,
    parse_count,
    print_json,
)
from warmlane.cli.filters import period
from warmlane.core.errors import InputError

if TYPE_CHECKING:
    from warmlane.ledger import Selection
    from warmlane.replay.fleet import Setup
    from warmlane.replay.recording import Recording

FLEET, SWEEP, BILL, LEDGER = "A fleet", "A sweep", "A bill", "From a ledger"
MAX_REPLICAS = 1024
TARGET_P90_S = 5.0


def replay(
    trace: Annotated[
        Path | None,
        typer.Argument(
            metavar="[TRACE]", help="A Mooncake trace, agent sessions or a ledger. By default, your ledger."
        ),
    ] = None,
    as_json: JsonFlag = False,
    policy: Annotated[str | None, typer.Option(metavar="NAME,...", help="Only these policies.")] = None,
    replicas: Annotated[
        str | None, panel_option(FLEET, "N,...", "8 by default. A list makes a sweep.")
    ] = None,
    cache_tokens: Annotated[
        str | None,
        panel_option(FLEET, "T,...", "Each replica's cache: 600k by default. A list makes a sweep."),
    ] = None,
    speed: Annotated[float | None, panel_option(FLEET, "X", "Play a timed trace X times as fast.")] = None,
    users: Annotated[int | None, panel_option(FLEET, "U", "Users who play sessions: 50 by default.")] = None,
    minutes: Annotated[
        float | None, panel_option(FLEET, "M", "How long they are measured: 60 by default.")
    ] = None,
    prefill_rate: Annotated[
        float | None, panel_option(FLEET, "TOKENS", "Each replica's prefill in a second: 18000 by default.")
    ] = None,
    seed: Annotated[int | None, panel_option(FLEET, "N", "Of the random draws: 1 by default.")] = None,
    sweep: Annotated[
        bool, typer.Option("--sweep", help="Try smaller and larger fleets too.", rich_help_panel=SWEEP)
    ] = False,
    target_p90: Annotated[
        float | None, panel_option(SWEEP, "SECONDS", "The time to first token to meet: 5 by default.")
    ] = None,
    plot: Annotated[Path | None, panel_option(SWEEP, "FILE.svg", "Also draw it.")] = None,
    provider: Annotated[
        str | None, panel_option(BILL, "NAME", "Show this provider's bill, not a fleet.")
    ] = None,
    model: Annotated[str | None, panel_option(BILL, "NAME", "Whose cache rules and prices apply.")] = None,
    config: ConfigOption = None,
    ledger: LedgerOption = None,
    since: Annotated[
        str | None, panel_option(LEDGER, "TIME", "An ISO date or time, or an age: 7d, 12h.")
    ] = None,
    until: Annotated[str | None, panel_option(LEDGER, "TIME", "Spelt like --since.")] = None,
    tenant: Annotated[str | None, panel_option(LEDGER, "NAME", "Only this tenant.")] = None,
) -> None:
    """Simulate your traffic on a fleet or at a paid provider, under Warmlane and other policies."""
    from warmlane.cli import replay_text
    from warmlane.ledger import Selection
    from warmlane.replay.fleet import POLICIES, Setup

    start, end = period(since, until)
    selection = Selection(since=start, until=end, tenant=tenant)
    numbers = {"speed": speed, "users": users, "minutes": minutes, "prefill_rate": prefill_rate}
    for name, value in (numbers | {"target_p90": target_p90}).items():
        if value is not None and not 0.001 <= value <= 1e6:
            raise InputError(
                f"{_flag(name)} {value:g} is out of range; give a number above 0, up to a million"
            )
    if provider or model:
        if not (provider and model):
            raise InputError("a bill needs both --provider and --model")
        sizing = {"replicas": replicas, "cache_tokens": cache_tokens, "target_p90": target_p90, "plot": plot}
        _refuse("is for a fleet, and --provider asks for a bill", **numbers, **sizing, sweep=sweep or None)
        result = _bill(lambda: _read(trace, ledger, config, selection), provider, model, config, policy)
    else:
        usual = Setup()
        counts = _sizes("--replicas", replicas, usual.replicas, 1, MAX_REPLICAS)
        caches = _sizes("--cache-tokens", cache_tokens, usual.cache_tokens, 1000, 10**12)
        if len(counts) * len(caches) == 1 and (sweep or plot or target_p90):
            counts = sorted({-(-counts[0] * quarters // 4) for quarters in (2, 3, 4, 6)})
            caches = sorted({caches[0] // 2, caches[0], caches[0] * 2})
        sweeps = len(counts) * len(caches) > 1
        policies = _chosen(policy or ("warmlane" if sweeps else None), POLICIES)
        if plot and (plot.suffix.lower() != ".svg" or not plot.parent.is_dir()):
            raise InputError(f"--plot {plot} must name an .svg file in a folder that exists")
        recording = _read(trace, ledger, config, selection)
        if recording.format == "sessions":
            _refuse("is for a timed trace; sessions share no clock, so set --users", speed=speed)
        else:
            _refuse(
                "is for sessions; this trace has its own times, so set --speed", users=users, minutes=minutes
            )
        setup = Setup(
            replicas=counts[0],
            cache_tokens=caches[0],
            speed=speed or usual.speed,
            users=users or usual.users,
            warmup_s=15 * minutes if minutes else usual.warmup_s,
            measure_s=60 * minutes if minutes else usual.measure_s,
            tokens_per_s=prefill_rate or usual.tokens_per_s,
            seed=usual.seed if seed is None else seed,
        )
        result = _fleets(recording, policies, setup, counts, caches, target_p90 or TARGET_P90_S)
    if as_json:
        print_json(result)
    else:
        replay_text.print_result(result)
    if plot:
        _draw(plot, result)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _refuse(reason: str, **options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise InputError(f"{_flag(name)} {reason}")


def _sizes(flag: str, text: str | None, default: int, least: int, most: int) -> list[int]:
    if text is None:
        return [default]
    with suppress(typer.BadParameter):
        if (sizes := sorted(set(map(parse_count, text.split(",")))))[0] >= least and sizes[-1] <= most:
            return sizes
    example = "8 or 4,8,12" if flag == "--replicas" else "600000, 2.4M or 600k,1.2M"
    raise InputError(f"{flag} {text!r} is not a size from {least:,} to {most:,}; write {example}")


def _chosen(text: str | None, known: Collection[str]) -> list[str]:
    names = list(dict.fromkeys(name.strip() for name in text.split(","))) if text else list(known)
    for name in names:
        if name not in known:
            raise InputError(f"--policy {name!r} is not one of {', '.join(known)}")
    return names


@contextmanager
def _progress(description: str, total: float | None) -> Iterator[Callable[[float], None]]:
    from rich.console import Console
    from rich.progress import Progress

    errors = Console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as progress:
        task = progress.add_task(description, total=total)
        yield lambda amount: progress.advance(task, amount)


def _read(trace: Path | None, ledger: str | None, config: Path | None, selection: "Selection") -> "Recording":
    from warmlane.ledger.database import may_hold_password
    from warmlane.replay.files import is_database, read_trace
    from warmlane.replay.ledger import read_ledger

    if trace and may_hold_password(str(trace)):
        raise InputError("a trace must be a file; give a database's URL with --ledger")
    if trace is None or is_database(trace):
        with _progress("Reading", None):
            return read_ledger(trace.absolute() if trace else ledger_of(ledger, config), selection)
    _refuse(
        "selects from a ledger only", since=selection.since, until=selection.until, tenant=selection.tenant
    )
    with _progress("Reading", trace.stat().st_size if trace.is_file() else None) as advance:
        return read_trace(trace, advance)


def _bill(
    read: Callable[[], "Recording"], provider: str, model: str, config: Path | None, policy: str | None
) -> dict[str, Any]:
    from warmlane.catalog import Catalog
    from warmlane.cli import replay_text
    from warmlane.config import load
    from warmlane.replay.bill import DAY_S, Bills
    from warmlane.replay.market import Offer

    today = time.time() // DAY_S * DAY_S
    offer, recording = Offer(Catalog(load(config).providers).provider(provider), model, today), read()
    bills = Bills(recording, offer, today)
    names = _chosen(policy, bills.policies())
    with _progress("Replaying", len(names)) as bills.advance:
        figures = {name: bills.policies()[name]() for name in names}
    setup = {"provider": provider, "model": model}
    return _about(recording, setup) | {"policies": figures, "notes": replay_text.bill_notes(recording, offer)}


def _fleets(
    recording: "Recording",
    policies: list[str],
    setup: "Setup",
    counts: list[int],
    caches: list[int],
    target_p90_s: float,
) -> dict[str, Any]:
    from warmlane.cli import replay_text
    from warmlane.replay.sweep import needs, sweep

    with _progress("Replaying", len(policies) * len(counts) * len(caches)) as advance:
        points = sweep(trace := recording.trace(), policies, setup, counts, caches, advance)
    load = {"users": setup.users, "measure_s": setup.measure_s} if trace.sessions else {"speed": setup.speed}
    shared = load | {"prefill_rate": setup.tokens_per_s, "seed": setup.seed}
    notes = replay_text.fleet_notes(recording, trace, points)
    if len(points) == 1:
        size = {"replicas": setup.replicas, "cache_tokens": setup.cache_tokens}
        return _about(recording, size | shared) | {"policies": points[0].policies, "notes": notes}
    found = {"sweep": points, "needs": needs(points, policies, target_p90_s), "notes": notes}
    return _about(recording, shared | {"target_p90_s": target_p90_s}) | found


def _about(recording: "Recording", setup: object) -> dict[str, Any]:
    trace = {"format": recording.format, "requests": len(recording.requests)}
    return {"simulated": True, "trace": trace, "setup": setup}


def _draw(path: Path, result: dict[str, Any]) -> None:
    from warmlane.replay.plot import plot

    policies = list(dict.fromkeys(need.policy for need in result["needs"]))
    try:
        path.write_text(plot(result["sweep"], policies, result["setup"]["target_p90_s"]), encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
