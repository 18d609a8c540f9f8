import logging
import signal
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from warmlane.cli.common import ConfigOption, LedgerOption
from warmlane.cli.log_format import start_logging
from warmlane.core.errors import InputError

if TYPE_CHECKING:
    from warmlane.config import Config
    from warmlane.core.attempt import Attempt
    from warmlane.gateway.server import Gateway
    from warmlane.gateway.workers import Worker

log = logging.getLogger("warmlane")

OPEN_FILES = 65_536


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
    state: Annotated[
        str | None,
        typer.Option(
            envvar="WARMLANE_STATE", metavar="URL", help="A Valkey or Redis that several gateways share."
        ),
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, max=256, help="Processes, to use several cores.", show_default="1")
    ] = None,
    log_format: Annotated[
        Literal["text", "json"] | None,
        typer.Option(help="JSON adds a line for each attempt.", show_default="text"),
    ] = None,
    watch: Annotated[
        bool, typer.Option("--watch", help="Route and record, but make no caching edit.")
    ] = False,
) -> None:
    """Run the gateway."""
    flags = {"host": host, "port": port, "ledger": ledger, "state": state, "workers": workers}
    flags |= {"log_format": log_format, "watch": watch or None}

    def read() -> "Config":
        from msgspec.structs import replace

        from warmlane.config import load, with_upstream_flags

        settings = with_upstream_flags(load(config), upstream or ())
        given = {name: value for name, value in flags.items() if value is not None}
        return replace(settings, server=replace(settings.server, **given))

    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})  # a reload waits for the start
    try:
        settings = read()
        start_logging(log_format := settings.server.log_format)
        _run(settings, read)
    except InputError as error:
        if log_format != "json":
            raise
        start_logging(log_format)  # the file itself may be at fault
        log.error("%s", error)
        raise typer.Exit(2) from None
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _run(config: "Config", read: Callable[[], "Config"]) -> None:
    import resource
    from contextlib import suppress
    from functools import partial

    import uvloop
    from msgspec.structs import replace

    server = config.server
    announce = log.info if server.log_format == "json" else partial(print, flush=True)
    # A stream takes two sockets, and the usual soft limit is 1,024.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, OPEN_FILES)), hard))
    if server.workers == 1:
        return uvloop.run(_until_stopped(config, read, announce))

    import warmlane.gateway.server  # noqa: F401 (before the fork, so that the workers share it)
    from warmlane.gateway.workers import Supervisor

    def work(worker: "Worker") -> None:
        own = replace(server, port=worker.port, state=server.state or f"sqlite:///{worker.folder}/state")

        def reread() -> "Config":
            return replace(read(), server=own)

        if not (in_use := worker.config_in_use(own)):
            worker.uses(in_use := reread())
        uvloop.run(_until_stopped(in_use, reread, worker.started.send, worker))

    return Supervisor(work, server.host, server.port, server.workers).run(announce)


async def _until_stopped(
    config: "Config",
    read: Callable[[], "Config"],
    announce: Callable[[str], object],
    worker: "Worker | None" = None,
) -> None:
    import asyncio
    import gc

    from warmlane.gateway.server import running

    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    started: list[Gateway] = []

    def cut() -> None:
        """The streams that are still draining."""
        for each in started:
            each.hang_up()

    if worker:
        from multiprocessing import parent_process

        from warmlane.gateway.workers import CUT

        def orphaned(sentinel: int) -> None:
            loop.remove_reader(sentinel)
            stop.set()

        loop.add_signal_handler(signal.SIGTERM, stop.set)
        loop.add_signal_handler(CUT, cut)
        parent = parent_process()
        assert parent
        loop.add_reader(parent.sentinel, orphaned, parent.sentinel)
    else:
        for signum in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(signum, lambda: cut() if stop.is_set() else stop.set())
    async with running(config, worker=worker) as gateway:
        started.append(gateway)
        loop.add_signal_handler(signal.SIGHUP, lambda: asyncio.create_task(_reload(gateway, read, worker)))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGHUP})
        if config.server.log_format == "json":
            gateway.services.on_record = _log_attempt
        # Start-up's objects live for good, and a request's mostly die by reference count.
        gc.freeze()
        gc.set_threshold(20_000)
        announce(_banner(gateway))
        await stop.wait()
        log.info("stopping; replies under way get %g s", config.server.unready_s + config.server.drain_s)


async def _reload(gateway: "Gateway", read: Callable[[], "Config"], worker: "Worker | None") -> None:
    try:
        await gateway.reload(wanted := read())
    except InputError as error:
        return log.error("the configuration was not reloaded: %s", error)
    services = gateway.services
    if worker:
        worker.uses(services.config)
    log.info("reloaded: %d upstreams, %d tenants", len(services.routes.upstreams), len(wanted.tenants))
    if wanted != services.config:
        log.warning("changes to [server] need a restart")
    return None


def _log_attempt(attempt: "Attempt") -> None:
    names = (name for name in attempt.__struct_fields__ if name not in ("rates", "story"))
    log.info("attempt", extra={"fields": {name: getattr(attempt, name) for name in names}})


def _banner(gateway: "Gateway") -> str:
    url, services, routes = gateway.url, gateway.services, gateway.services.routes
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
    lines += [f"  Dashboard: {url}/dashboard", f"  Ledger: {services.ledger.label}"]
    if (workers := services.config.server.workers) > 1:
        lines.append(f"  Workers: {workers}")
    if (link := services.link).log and link.log.spans_machines:
        lines.append(f"  Shared state: {'up' if link.up else 'down'}")
    return "\n".join(lines)
