from contextlib import suppress

from msgspec.structs import replace

from warmlane.core.engine_status import EngineStatus
from warmlane.engines.pages import Pages, size
from warmlane.wire.values import at


async def read(pages: Pages) -> EngineStatus:
    props = (await pages.get("/props")).json()
    slots = size(at(props, "total_slots"))
    slot_tokens = size(at(props, "default_generation_settings", "n_ctx"))
    marker = at(props, "media_marker")  # drawn at random by each process
    status = EngineStatus(
        # Several slots may each own `n_ctx` tokens or all share them, and no page says which.
        capacity_tokens=slot_tokens if slots == 1 else None,
        boot=marker if isinstance(marker, str) else None,
        slots=slots,
        slot_tokens=slot_tokens,
    )
    if at(props, "is_sleeping"):  # its cache is gone, and asking for its load could wake it
        return replace(status, running=0, waiting=0, boot="asleep")
    with suppress(TimeoutError):  # these pages wait for the batch in hand, which can take many seconds
        if at(props, "endpoint_metrics"):
            return await _with_metrics(status, pages)
        if at(props, "endpoint_slots") and isinstance(listed := (await pages.get("/slots")).json(), list):
            return replace(status, running=sum(at(slot, "is_processing") is True for slot in listed))
    return status


async def _with_metrics(status: EngineStatus, pages: Pages) -> EngineStatus:
    page = await pages.get("/metrics")
    series = page.series()
    return replace(
        status,
        running=series.total("llamacpp:requests_processing"),
        waiting=series.total("llamacpp:requests_deferred"),
        computed_tokens=series.total("llamacpp:prompt_tokens_total"),
        boot=status.boot or page.headers.get("Process-Start-Time-Unix"),
    )
