import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from math import isfinite
from typing import TYPE_CHECKING, Annotated

import typer

from warmlane.cli.common import ConfigOption, JsonFlag, LedgerOption, parse_count, print_json
from warmlane.core.contract import Format
from warmlane.core.errors import InputError

if TYPE_CHECKING:
    from warmlane.audit.budget import Budget
    from warmlane.audit.run import Options
    from warmlane.audit.subject import Subject


def audit(
    url: Annotated[str, typer.Argument(metavar="URL", help="The endpoint's base URL.")],
    model: Annotated[str, typer.Option(help="The model to ask for.")],
    provider: Annotated[
        str | None, typer.Option(help="Whose cache rules and prices apply.", show_default="from the URL")
    ] = None,
    format: Annotated[
        Format | None, typer.Option(help="The wire format.", show_default="the provider's usual one")
    ] = None,
    api_key_env: Annotated[
        str | None, typer.Option(metavar="NAME", help="The environment variable that holds the key.")
    ] = None,
    max_usd: Annotated[float, typer.Option(min=0, help="The most to spend.")] = 0.5,
    max_requests: Annotated[int, typer.Option(min=1, help="The most requests to one host.")] = 150,
    tokens: Annotated[
        int | None,
        typer.Option(
            parser=parse_count, metavar="N", help="The prefix's length, such as 8k.", show_default="4700"
        ),
    ] = None,
    markers: Annotated[
        bool | None, typer.Option(help="Send a cache marker.", show_default="where the host needs one")
    ] = None,
    patience: Annotated[
        int, typer.Option(min=0, max=3600, help="Seconds to give a cache that warms slowly; 0 for no retry.")
    ] = 10,
    lifetime: Annotated[bool, typer.Option("--lifetime", help="Also measure how long entries last.")] = False,
    max_wait: Annotated[int, typer.Option(min=1, help="The longest lifetime to try, in seconds.")] = 660,
    minimum: Annotated[bool, typer.Option("--minimum", help="Also find the shortest cached prompt.")] = False,
    each_host: Annotated[
        bool, typer.Option("--each-host", help="Also audit each host behind a router, pinned.")
    ] = False,
    other_key_env: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Also see if this second key of yours shares the cache."),
    ] = None,
    save: Annotated[
        bool, typer.Option("--save", help="Keep the findings for the gateway's routing.")
    ] = False,
    ledger: LedgerOption = None,
    config: ConfigOption = None,
    json: JsonFlag = False,
) -> None:
    """Send cold and warm probes to one endpoint, and say what its prompt cache delivers."""
    import uvloop

    from warmlane.audit import display, run
    from warmlane.audit.prober import World
    from warmlane.audit.subject import subject_of
    from warmlane.catalog import Catalog
    from warmlane.cli.tables import console
    from warmlane.config import key_in, load

    if not isfinite(max_usd):
        raise InputError("--max-usd must be a number of dollars")
    if tokens is not None and not 128 <= tokens <= 1_000_000:
        raise InputError(f"--tokens {tokens}: expected 128 to 1,000,000")
    settings = load(config)
    subject = subject_of(
        url,
        model,
        Catalog(settings.providers),
        provider_name=provider,
        format=format,
        key_variable=api_key_env,
        markers=markers,
    )
    options = run.Options(
        max_usd=max_usd,
        max_requests=max_requests,
        tokens=tokens,
        patience_s=patience,
        lifetime_s=max_wait if lifetime else None,
        minimum=minimum,
        other_key=None if other_key_env is None else key_in(other_key_env, "--other-key-env"),
        each_host=each_host,
    )
    if options.other_key and options.other_key == subject.key:
        raise InputError("--other-key-env holds the same key as the first")
    if each_host and not subject.provider.router:
        raise InputError(
            f"--each-host needs a router, and {subject.provider.name} is not one; see --provider"
        )
    with ExitStack() as stack:
        if save:  # opened first, so that a bad ledger is found before any money is spent
            from warmlane.ledger import Ledger
            from warmlane.ledger.seeds import save_seeds

            store = stack.enter_context(closing(Ledger(ledger or settings.server.ledger)))
            if not store.healthy:
                raise InputError(f"cannot reach the ledger {store.label}")
        print(_announcement(subject, options), file=sys.stderr)
        with _progress() as show:
            findings = uvloop.run(run.audit(subject, options, World(show=show)))
        if json:
            print_json(findings)
        elif not findings.error:
            display.show(findings, console())
        if findings.error:
            print(f"warmlane: {findings.error}", file=sys.stderr)
        if save:
            save_seeds(store, seeds := findings.seeds())
            saved = f"Saved to {store.label}; a gateway reads it when it starts."
            print(saved if seeds else "Nothing was saved: there is no verdict.", file=sys.stderr)
    if any(each.verdict != "delivered" for each in findings.everyone()):
        raise typer.Exit(1)


def _announcement(subject: "Subject", options: "Options") -> str:
    import time

    from warmlane.audit.run import listed_rates, prefix_tokens

    key = f"the key in {subject.key_variable}" if subject.key else "no key"
    lines = [
        f"Auditing {subject.origin} as {subject.provider.name} ({subject.style.format}), with {key} "
        f"and prompts of about {prefix_tokens(subject, options):,} tokens.",
        f"Caps: ${options.max_usd:g}, and {options.max_requests} requests{' a host' * options.each_host}.",
    ]
    if not (subject.provider.self_hosted or listed_rates(subject, options, time.time())):
        lines.append("No list price is known: unless the host states its charges, only the second cap holds.")
    return "\n".join(lines)


@contextmanager
def _progress() -> Iterator[Callable[[str, "Budget"], None]]:
    """The bar shows the nearer cap, so it is usually gone long before it fills."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = TextColumn("{task.description}"), BarColumn(), TextColumn("{task.fields[used]}")
    with Progress(
        *columns, TimeElapsedColumn(), console=console, transient=True, disable=not console.is_terminal
    ) as progress:
        task = progress.add_task("connecting", total=1, used="")

        def show(doing: str, budget: "Budget") -> None:
            share = max(budget.requests / budget.max_requests, budget.spent_usd / (budget.max_usd or 1))
            spent = f", ${budget.spent_usd:.3f}" if budget.source else ""
            progress.update(
                task, description=doing, completed=share, used=f"{budget.requests} requests{spent}"
            )

        yield show
