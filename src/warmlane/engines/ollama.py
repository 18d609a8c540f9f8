from warmlane.core.engine_status import EngineStatus
from warmlane.engines.pages import Pages
from warmlane.wire.values import at


async def read(pages: Pages) -> EngineStatus:
    """Ollama lists its loaded models and nothing more. A cache lasts as long as its model is on that list."""
    loaded = at((await pages.get("/api/ps")).json(), "models")
    if not isinstance(loaded, list):
        return EngineStatus()
    names = sorted(f"{at(model, 'digest')}/{at(model, 'context_length')}" for model in loaded)
    return EngineStatus(boot=" ".join(names) or "unloaded")
