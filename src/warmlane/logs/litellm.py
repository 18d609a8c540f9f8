"""LiteLLM's callback payloads, and its spend logs as JSON or CSV."""

import re
from collections.abc import Iterable
from typing import Any

from warmlane.core.usage import Usage
from warmlane.logs.call import Call
from warmlane.logs.log import Log, Reader, unpaged
from warmlane.logs.replies import outcome_in, request_in
from warmlane.logs.values import amount, by_column, count, label, mapping, nested, seconds
from warmlane.wire.endpoints import FORMATS
from warmlane.wire.format import Request

# What LiteLLM puts in place of a prompt, or of the middle of a long string.
ELISIONS = (b"redacted-by-litellm", b"litellm_truncated", b"truncated by litellm")
NOT_PROMPTS = ("embedding", "image", "speech", "transcription", "rerank", "moderation", "mcp")
OWNERS = ("user_api_key_team_alias", "user_api_key_alias")


def claims(record: dict[str, Any]) -> bool:
    return by_column(record).keys() >= {"starttime", "prompttokens"}


def read(log: Log) -> Iterable[Call]:
    # LiteLLM makes up a session for each request that names none, so an id counts once it comes again.
    firsts: dict[str, Call] = {}
    for call in unpaged(log).each(dict[str, Any], _call):
        if call.thread and call.request is None:
            thread, first = call.thread, firsts.setdefault(call.thread, call)
            first.thread = None if first is call else thread
        yield call


def _call(record: dict[str, Any]) -> Call | None:
    row = by_column(record)
    # A reply from LiteLLM's own response cache never reached a host.
    if str(row.get("cachehit")).strip().lower() == "true":
        return None
    if any(kind in str(row.get("calltype")).lower() for kind in NOT_PROMPTS):
        return None
    at, metadata, model = seconds(row.get("starttime")), mapping(row.get("metadata")), label(row.get("model"))
    if model is None and str(row.get("status")).lower() != "failure":
        raise ValueError("no `model`")
    if label(nested(row.get("metadata"))):
        raise ValueError("`metadata`, which holds the cache counts, is not valid JSON")
    provider = label(row.get("customllmprovider"))
    model = (model or "").removeprefix(f"{provider}/")
    first_token, end = (_after(at, row.get(name)) for name in ("completionstarttime", "endtime"))
    host, deployment = _host(row) or provider, label(row.get("modelid"))
    return Call(
        id=f"{row.get('requestid') or row.get('id')} {at:.0f}",
        at=at,
        model=model,
        usage=_usage(row, metadata),
        thread=label(row.get("sessionid")),
        tenant=next(filter(None, (label(metadata.get(name)) for name in OWNERS)), None),
        provider=provider,
        upstream=f"{host or 'deployment'} {deployment[:24]}" if deployment else host,
        ttft_s=first_token if first_token != end else None,  # they are equal unless it streamed
        duration_s=end or 0,
        failed=str(row.get("status")).strip().lower() == "failure",
        logged_usd=amount(row.get("spend", row.get("responsecost")), "spend"),
        request=_request(row, model),
    )


def _after(start: float, value: object) -> float | None:
    return max(0, seconds(value) - start) if label(str(value)) else None


def _host(row: dict[str, Any]) -> str | None:
    """Without the rest of the URL, which may hold a key."""
    address = (label(row.get("apibase")) or "").split("://", 1)[-1]
    return re.split("[/?#]", address)[0].rpartition("@")[2] or None


def _usage(row: dict[str, Any], metadata: dict[str, Any]) -> Usage:
    counts = mapping(mapping(row.get("response")).get("usage"))
    counts = counts | mapping(metadata.get("additional_usage_values")) | mapping(metadata.get("usage_object"))
    usage = outcome_in({"usage": counts}, FORMATS["chat"]).usage
    usage.input_tokens = count(row.get("prompttokens"), "prompt_tokens")  # cached ones included
    usage.output_tokens = count(row.get("completiontokens"), "completion_tokens")
    details = mapping(counts.get("prompt_tokens_details"))
    long = mapping(details.get("cache_creation_token_details")).get("ephemeral_1h_input_tokens")
    written = counts.get("cache_creation_input_tokens") or details.get("cache_creation_tokens")
    if usage.read_tokens is None:
        usage.read_tokens = count(details.get("cached_tokens"), "cached_tokens")
    usage.write_tokens = usage.write_tokens or count(written, "cache_creation_input_tokens")
    usage.long_write_tokens = usage.long_write_tokens or count(long, "ephemeral_1h_input_tokens") or 0
    if usage.read_tokens is not None:
        usage.write_tokens = usage.write_tokens or 0
    return usage


def _request(row: dict[str, Any], model: str) -> Request | None:
    body = mapping(row.get("proxyserverrequest"))
    body = mapping(body.get("body")) or body
    if not body and isinstance(messages := nested(row.get("messages")), list):
        body = mapping(row.get("modelparameters")) | {"messages": messages}
    request = request_in(body, model) if body else None
    return None if request is None or any(mark in request.document.body for mark in ELISIONS) else request


READER = Reader("LiteLLM", claims, read)
