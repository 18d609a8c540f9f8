"""OpenRouter's activity export: counts, real charges and the serving host, but no sessions."""

from collections.abc import Iterable
from typing import Any

from warmlane.core.usage import Usage
from warmlane.logs.call import Call
from warmlane.logs.log import Log, Reader
from warmlane.logs.values import amount, by_column, count, label, seconds


def claims(record: dict[str, Any]) -> bool:
    return "generationid" in by_column(record)


def read(log: Log) -> Iterable[Call]:
    return log.each(dict[str, Any], _call)


def _call(record: dict[str, Any]) -> Call:
    row = by_column(record)

    def whole(name: str) -> int | None:
        return count(row.get(name.replace("_", "")), name)

    def usd(name: str) -> float | None:
        return amount(row.get(name.replace("_", "")), name)

    name, model = label(row.get("generationid")), label(row.get("modelpermaslug") or row.get("model"))
    if name is None or model is None:
        raise ValueError("no generation_id or no model_permaslug")
    if "tokensprompt" not in row:
        raise ValueError("no tokens_prompt column")
    cached = whole("tokens_cached") or 0 if "tokenscached" in row else None
    # With the user's own provider key, cost_total is only the router's fee.
    charge, own_key = usd("cost_total"), usd("byok_usage_inference") or 0
    stated = None if charge is None else charge + own_key
    if stated is not None and stated < 0:
        raise ValueError("cost_total is negative")
    caching = usd("cost_cache")  # negative for a discount, positive for a write premium
    knows_caching = "costcache" in row and (caching or not cached)
    first_token, duration = whole("time_to_first_token_ms"), whole("generation_time_ms")
    return Call(
        id=name,
        at=seconds(row.get("createdat")),
        model=model,
        usage=Usage(whole("tokens_prompt"), cached, None, whole("tokens_completion"), stated_usd=stated),
        tenant=label(row.get("apikeyname")),
        caller=f"{label(row.get('appname'))} {label(row.get('user'))}",
        provider="openrouter",
        upstream=label(row.get("providername")),
        ttft_s=first_token / 1000 if first_token else None,
        duration_s=(duration or 0) / 1000,
        no_cache_usd=stated - (caching or 0) if stated is not None and knows_caching else None,
    )


READER = Reader("OpenRouter", claims, read)
