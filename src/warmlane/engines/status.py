"""An engine's capacity and load, from its own endpoints."""

from collections.abc import Awaitable, Callable, Mapping

from aiohttp import ClientSession
from yarl import URL

from warmlane.core.engine_status import EngineStatus
from warmlane.engines import llamacpp, ollama, sglang, tgi, trtllm, vllm
from warmlane.engines.pages import NotReady, Pages
from warmlane.net.client import NETWORK_ERRORS

__all__ = ["READERS", "EngineStatus", "read_status"]

READERS: dict[str, Callable[[Pages], Awaitable[EngineStatus]]] = {
    "vllm": vllm.read,
    "sglang": sglang.read,
    "trtllm": trtllm.read,
    "tgi": tgi.read,
    "llamacpp": llamacpp.read,
    "ollama": ollama.read,
}


async def read_status(
    session: ClientSession, provider: str, root_url: str, *, headers: Mapping[str, str], proxy: URL | None
) -> EngineStatus | None:
    """None if the server is unreachable or not ready. `root_url` has no `/v1`.

    A server that keeps its pages to itself gives an empty status. So does a provider that is not in
    `READERS`, which is not asked.
    """
    if provider not in READERS:
        return EngineStatus()
    try:
        return await READERS[provider](Pages(session, root_url, headers, proxy))
    except (NotReady, *NETWORK_ERRORS):
        return None
