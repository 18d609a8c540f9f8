from warmlane.core.engine_status import EngineStatus
from warmlane.engines.pages import Pages, size
from warmlane.wire.values import at


async def read(pages: Pages) -> EngineStatus:
    series = (await pages.get("/metrics")).series()
    info = (await pages.get("/info")).json()
    return EngineStatus(
        capacity_tokens=size(at(info, "max_batch_total_tokens")),  # not every release states it
        running=series.total("tgi_batch_current_size"),
        waiting=series.total("tgi_queue_size"),
    )
