import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from warmlane.cli.common import ConfigOption, LedgerOption
from warmlane.core.errors import InputError

if TYPE_CHECKING:
    from warmlane.config import Config
    from warmlane.gateway.server import Gateway


def serve(
    config: ConfigOption = None,
    upstream: Annotated[
        list[str] | None,
        typer.Option(metavar="PROVIDER=URL", help="A server for bare paths. Repeat it to make a pool."),
    ] = None,
    host: Annotated[
        str | None, typer.Option(help="The address to listen on.", show_default="127.0.0.1")
    ] = None,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="The port.", show_default="8787")] = None,
    ledger: LedgerOption = None,
    watch: Annotated[
        bool, typer.Option("--watch", help="Route and record, but make no caching edit.")
    ] = False,
) -> None:
    """Run the gateway."""
    import uvloop
    from msgspec.structs import replace

    from warmlane.config import load, with_upstream_flags

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("warmlane").setLevel(logging.INFO)
    flags = {"host": host, "port": port, "ledger": ledger, "watch": watch or None}

    def read() -> "Config":
        settings = with_upstream_flags(load(config), upstream or ())
        given = {name: value for name, value in flags.items() if value is not None}
        return replace(settings, server=replace(settings.server, **given))

    uvloop.run(_until_stopped(read))


async def _until_stopped(read: Callable[[], "Config"]) -> None:
    import asyncio
    import gc
    import signal

    from warmlane.gateway.server import running

    loop, stop = asyncio.get_running_loop(), asyncio.Event()

    def on_signal() -> None:
        if stop.is_set():  # a second signal cuts the streams that are still draining
            for task in asyncio.all_tasks() - {main}:
                task.cancel()
        stop.set()

    main = asyncio.current_task()
    for signum in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(signum, on_signal)
    async with running(read()) as gateway:
        loop.add_signal_handler(signal.SIGHUP, lambda: asyncio.create_task(_reload(gateway, read)))
        # Start-up's objects live for good, and a request's mostly die by reference count.
        gc.freeze()
        gc.set_threshold(20_000)
        print(_banner(gateway), flush=True)
        await stop.wait()


async def _reload(gateway: "Gateway", read: Callable[[], "Config"]) -> None:
    log = logging.getLogger("warmlane")
    try:
        await gateway.reload(wanted := read())
    except InputError as error:
        return log.error("the configuration was not reloaded: %s", error)
    services = gateway.services
    log.info("reloaded: %d upstreams, %d tenants", len(services.routes.upstreams), len(wanted.tenants))
    if wanted != services.config:
        log.warning("changes to [server], [caching] and [alerts] need a restart")
    return None


def _banner(gateway: "Gateway") -> str:
    url, routes = gateway.url, gateway.services.routes
    lines = [f"Warmlane is listening on {url}"]
    if routes.everyone:
        lines.append(f"  Base URL: {url}/v1 for OpenAI's SDKs, {url} for Anthropic's and Google's")
        lines += [
            f"    {upstream.name}  ->  {upstream.origin}{upstream.base_path}" for upstream in routes.upstreams
        ]
        if any(
            r.keyless and not r.forwards_credentials for r in routes.by_model.values() or [routes.everyone]
        ):
            lines.append(
                "  Clients' keys are not passed on where a pool mixes hosts; set api_key_env for those."
            )
    else:
        lines += [
            "  Keep your API key and change the base URL:",
            f"    OPENAI_BASE_URL={url}/openai/v1",
            f"    ANTHROPIC_BASE_URL={url}/anthropic",
            f"    GOOGLE_GEMINI_BASE_URL={url}/gemini",
        ]
    return "\n".join(
        [*lines, f"  Dashboard: {url}/dashboard", f"  Ledger: {gateway.services.ledger.location}"]
    )
