import time
from typing import TYPE_CHECKING, Annotated

import typer

from warmlane.cli.common import ConfigOption, JsonFlag, LedgerOption, print_json
from warmlane.core.errors import InputError

if TYPE_CHECKING:
    from warmlane.config import Config
    from warmlane.core.lease import Lease


def rentals(
    ledger: LedgerOption = None,
    config: ConfigOption = None,
    release: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Delete this object, with the key that --config gives its upstream."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """List rented caches with their running rent, and release them."""
    from msgspec.structs import asdict

    from warmlane.config import load
    from warmlane.ledger.leases import read_leases

    settings = load(config)
    ledger, now = ledger or settings.server.ledger, time.time()
    running = [lease for lease in read_leases(ledger, now, must_exist=bool(ledger)) if lease.is_running(now)]
    failed = _release(running, release, settings, ledger) if release else []
    running = [lease for lease in running if lease.is_running(now)]
    if as_json:
        figures = [{"rent_usd": lease.rent_usd(now), "idle": lease.is_idle(now)} for lease in running]
        print_json({"rentals": [asdict(lease) | more for lease, more in zip(running, figures, strict=True)]})
    else:
        _print(running, now)
    for released in set(release or ()) - {lease.id for lease in failed}:
        typer.echo(f"Released {released}", err=True)
    for lease in failed:
        typer.echo(f"warmlane: {lease.upstream} did not delete {lease.id}", err=True)
    raise typer.Exit(1 if failed else 0)


def _release(leases: "list[Lease]", ids: list[str], config: "Config", location: str | None) -> "list[Lease]":
    import asyncio
    from contextlib import closing

    from warmlane.catalog import Catalog
    from warmlane.gateway.rentals.book import Book
    from warmlane.gateway.routes import Routes
    from warmlane.ledger import Ledger
    from warmlane.net.client import open_session

    by_id = {lease.id: lease for lease in leases}
    if unknown := [each for each in ids if each not in by_id]:
        raise InputError(f"no running rental has the id {unknown[0]!r}; `warmlane rentals` lists them")
    upstreams, chosen = Routes(config, Catalog(config.providers)).upstreams, [by_id[each] for each in ids]

    async def delete() -> "list[Lease]":
        async with open_session(60) as session:
            with closing(Ledger(location)) as ledger:
                book = Book(ledger, session, upstreams, ledger.append, time.time)
                if keyless := [lease for lease in chosen if not book.calls(lease)]:
                    raise InputError(
                        f"--config must give {keyless[0].upstream} a key, to delete {keyless[0].id}"
                    )
                return [lease for lease in chosen if not await book.release(lease)]

    return asyncio.run(delete())


def _print(leases: "list[Lease]", now: float) -> None:
    from warmlane.cli.tables import console, plain, table
    from warmlane.core.figures import count, money

    out = console()
    if not leases:
        return out.print("No rented cache is running.")
    grid = table("Id, model and maker", "Tokens", "An hour", "So far", "Unused for", "Ends in")
    for lease in leases:
        unused = f"{(now - lease.last_used_at) / 60:,.0f} min" + " IDLE" * lease.is_idle(now)
        name = plain(lease.id).append("\n").append(plain(f"{lease.model}, {lease.owner}", "dim"))
        ends = f"{(lease.expires_at - now) / 60:,.0f} min"
        figures = (count(lease.tokens), money(lease.usd_per_hour), money(lease.rent_usd(now)))
        grid.add_row(name, *figures, plain(unused, "red" if lease.is_idle(now) else ""), ends)
    return out.print(grid, "", "Rent is computed from list prices. --release ID deletes an object.")
