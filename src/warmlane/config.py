"""The configuration file and the flags that stand in for it."""

import os
import re
import tomllib
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta

from warmlane.catalog import Prices
from warmlane.core.contract import Amount, Terms
from warmlane.core.errors import InputError
from warmlane.core.plan import Policy, Preference

T = TypeVar("T")


class KvEventsConfig(Terms, frozen=True, kw_only=True):
    endpoint: str
    replay_endpoint: str | None = None
    bind: bool = False


class UpstreamConfig(Terms, frozen=True, kw_only=True):
    provider: str
    url: str | None = None  # with neither this nor `urls`, the provider's own address
    urls: tuple[str, ...] = ()
    api_key_env: str | None = None
    google_credentials: bool = False  # for Vertex, in place of a key
    kms_key: str | None = None  # encrypts the cache objects that we rent on Vertex
    account: str | None = None
    prices: Prices | None = None
    quantizations: tuple[str, ...] = ()  # that a router's hosts may have
    drain: tuple[str, ...] = ()  # URLs that take no new conversation
    shared_cache: bool = False  # its replicas can reload each other's prefixes
    kv_events: dict[str, KvEventsConfig] = {}  # by URL


class TargetConfig(Terms, frozen=True, kw_only=True):
    upstream: str
    model: str | None = None


class ModelConfig(Terms, frozen=True, kw_only=True):
    targets: Annotated[tuple[str | TargetConfig, ...], Meta(min_length=1)]
    prefer: Preference | None = None  # these two override [routing]
    spill_after_s: Amount | None = None


class TenantConfig(Terms, frozen=True, kw_only=True):
    key_env: str
    upstreams: tuple[str, ...] | None = None


class CachingConfig(Terms, frozen=True, kw_only=True):
    markers: bool = True
    max_lifetime_s: Amount = 3600
    keep_alive_usd_per_day: Amount = 0
    rent_usd_per_day: Amount = 0
    repairs: tuple[Literal["split_volatile", "tool_order", "drop_attribution"], ...] = ()


class AlertsConfig(Terms, frozen=True, kw_only=True):
    webhook_url: str | None = None
    webhook_url_env: str | None = None  # for a URL that is a secret, as Slack's are


class ServerConfig(Terms, frozen=True, kw_only=True):
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8787
    ledger: str | None = None
    retention_days: Amount = 90  # of the ledger's single rows; totals are kept. 0: for ever
    state: str | None = None
    workers: Annotated[int, Meta(ge=1, le=256)] = 1
    watch: bool = False
    traces: bool = False  # OpenTelemetry
    log_format: Literal["text", "json"] = "text"
    timeout_s: Annotated[float, Meta(gt=0, le=86_400)] = 3600
    client_timeout_s: Annotated[float, Meta(gt=0, le=86_400)] = 120  # without sending or reading a byte
    in_flight_mb: Annotated[int, Meta(ge=1)] = 512  # of request bodies, in one process
    unready_s: Amount = 0  # after SIGTERM, how long a balancer gets to notice before the port closes
    drain_s: Amount = 20  # Kubernetes and systemd wait longer than this before they kill
    allowed_hosts: tuple[str, ...] = ()
    allowed_origins: tuple[str, ...] = ()
    admin_key_env: str | None = None
    relay_paths: tuple[str, ...] = ()


class Config(Terms, frozen=True, kw_only=True):
    server: ServerConfig = ServerConfig()
    upstreams: dict[str, UpstreamConfig] = {}
    models: dict[str, ModelConfig] = {}
    tenants: dict[str, TenantConfig] = {}
    routing: Policy = Policy()
    caching: CachingConfig = CachingConfig()
    alerts: AlertsConfig = AlertsConfig()
    providers: dict[str, dict[str, Any]] = {}  # overrides of the catalogue, which checks them


def load(path: Path | None) -> Config:
    if path is None:
        return Config()
    try:
        return parse(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def parse(text: str) -> Config:
    try:
        tables = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"not valid TOML: {error}") from None
    # msgspec's errors leave out the keys of a map, so each named table is checked alone first.
    for section, kind in (("upstreams", UpstreamConfig), ("models", ModelConfig), ("tenants", TenantConfig)):
        if isinstance(named := tables.get(section), dict):
            for name, table in named.items():
                if (
                    isinstance(table, dict)
                    and section == "models"
                    and "targets" not in table
                    and any(isinstance(each, dict) for each in table.values())
                ):
                    raise InputError(
                        f'models.{name}: put a name with a dot in quotes, as in [models."qwen2.5-7b"]'
                    )
                _convert(table, kind, f"{section}.{name}")
    return _convert(tables, Config, "")


def with_upstream_flags(config: Config, flags: Sequence[str]) -> Config:
    """`PROVIDER=URL` flags become one upstream a provider, named after it."""
    urls: dict[str, list[str]] = {}
    for flag in flags:
        provider, equals, url = flag.partition("=")
        if not equals or ":" in provider:
            raise InputError("--upstream takes PROVIDER=URL, such as vllm=http://127.0.0.1:8000")
        if provider in config.upstreams:
            raise InputError(f"--upstream {provider}: the configuration already has an upstream of that name")
        urls.setdefault(provider, []).append(url)
    if urls and config.models:
        raise InputError("--upstream cannot be used with [models]; add the upstream to the configuration")
    added = {name: UpstreamConfig(provider=name, urls=tuple(each)) for name, each in urls.items()}
    return msgspec.structs.replace(config, upstreams=config.upstreams | added)


def checked_url(url: str, where: str) -> str:
    try:
        parts = urlsplit(url := url.strip())
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and " " not in url
    except ValueError:
        valid = False
    if not valid:
        raise InputError(f"{where}: the URL must look like http://HOST:PORT or https://HOST/v1")
    if parts.username or parts.password or parts.query or parts.fragment:
        raise InputError(f"{where}: the URL must hold no credential or query; name a key with api_key_env")
    return url.rstrip("/")


def _convert(table: object, kind: type[T], where: str) -> T:
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        place = (where + path.rstrip("`")).lstrip(".")
        problem = problem.replace("Object contains unknown field", "unknown key")
        problem = problem.replace("Object missing required field", "missing key").replace("object", "table")
        problem += _advice(problem, place)
        raise InputError(f"{place}: {problem}" if place else problem) from None


def _advice(problem: str, place: str) -> str:
    tables = (
        Config,
        ServerConfig,
        UpstreamConfig,
        ModelConfig,
        TenantConfig,
        CachingConfig,
        AlertsConfig,
        Policy,
    )
    keys = {field.name: field.type for table in tables for field in msgspec.structs.fields(table)}
    if unknown := re.match(r"unknown key `(.*)`", problem):
        near = get_close_matches(unknown[1], keys.keys() - {unknown[1]}, 1, 0.7)
        return f"; did you mean `{near[0]}`?" if near and unknown[1] not in keys else ""
    if problem.startswith("Invalid enum value"):
        values = re.findall(r"'(\w+)'", str(keys.get(re.sub(r".*\.|\[.*", "", place))))
        return f"; use one of {', '.join(values)}" if values else ""
    return ""


def key_in(variable: str, option: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w{0,63}", variable) or (len(variable) > 30 and not variable.isupper()):
        raise InputError(f"{option} takes the name of an environment variable, not the key")
    if not (value := os.environ.get(variable, "").strip()):
        # A short key can pass for a name, but few keys are all capitals.
        named = f"the environment variable {variable}" if variable.isupper() else "that environment variable"
        raise InputError(f"{named} is not set; {option} names the one that holds the key")
    if not (value.isascii() and value.isprintable()):
        raise InputError(f"the value of {variable} has characters that a header cannot hold")
    return value
