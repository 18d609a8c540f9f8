from msgspec import Struct


class EngineStatus(Struct, frozen=True, kw_only=True):
    """One reading of one server. None means that the engine does not say, or did not this time."""

    capacity_tokens: int | None = None  # of the KV cache, over all ranks
    running: int | None = None
    waiting: int | None = None
    # Prompt tokens prefilled so far, without cache hits. Where there is no `boot`, a fall shows a restart.
    computed_tokens: int | None = None
    boot: str | None = None  # changes when the cache is lost with its process or its model
    slots: int | None = None
    slot_tokens: int | None = None
    offloads: bool | None = None  # evicted blocks live on in another tier
