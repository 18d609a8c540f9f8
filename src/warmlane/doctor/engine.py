"""The checks that rest on an engine's own pages: capacity and load, and prefill interleaving."""

from contextlib import suppress

from warmlane.doctor.checks import Check
from warmlane.doctor.remedies import remedies_for
from warmlane.engines import sglang
from warmlane.engines.pages import NotReady, Pages, size
from warmlane.engines.status import EngineStatus
from warmlane.net.client import NETWORK_ERRORS
from warmlane.wire.values import at


def capacity(provider: str, status: EngineStatus | None) -> Check:
    name = "capacity"
    if status and status.slots and status.slot_tokens:
        return Check(name, "ok", f"Slots: {status.slots}, of up to {status.slot_tokens:,} tokens.")
    if status and status.capacity_tokens:
        tier = ", with an offload tier behind it" if status.offloads else ""
        return Check(name, "ok", f"Its KV cache holds {status.capacity_tokens:,} tokens{tier}.")
    fix = remedies_for(provider).load if provider in ("vllm", "sglang", "trtllm") else None
    return Check(name, "warn" if fix else "note", "It does not state the size of its cache.", fix)


def load(provider: str, status: EngineStatus | None) -> Check:
    name, fix = "load", remedies_for(provider).load
    if status is None:
        return Check(name, "warn", "Its status pages failed, or took too long.", fix)
    if status.running is not None and status.waiting is not None:
        return Check(name, "ok", f"{status.running} requests are running, and {status.waiting} waiting.")
    detail = "It does not state its queue, so traffic that bypasses the gateway goes unseen."
    return Check(name, "warn" if fix else "note", detail, fix)


async def interleaving(provider: str, pages: Pages, status: EngineStatus | None) -> Check:
    name, fix, interleaves = "interleaving", remedies_for(provider).interleaving, None
    with suppress(NotReady, *NETWORK_ERRORS):
        interleaves = await _interleaves(provider, pages, status)
    if interleaves:
        return Check(name, "ok", "Other requests make progress during a long prefill.")
    if interleaves is None:
        return Check(name, "note", "It does not say whether a long prefill holds up other requests.", fix)
    return Check(name, "warn", "A long prefill holds up other requests.", fix)


async def _interleaves(provider: str, pages: Pages, status: EngineStatus | None) -> bool | None:
    if provider == "vllm":  # which shows its settings only in development mode
        info = (await pages.get("/server_info?config_format=json")).json()
        if scheduler := at(info, "vllm_config", "scheduler_config"):
            threshold = size(at(scheduler, "long_prefill_token_threshold"))
            return bool(at(scheduler, "enable_chunked_prefill") and threshold)
    elif provider == "sglang":
        if (mixed := at(info := await sglang.settings(pages), "enable_mixed_chunk")) is not None:
            return bool(mixed and size(at(info, "chunked_prefill_size")))
    elif status and status.slots:
        return status.slots > 1
    return None
