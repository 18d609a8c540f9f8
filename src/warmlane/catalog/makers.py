"""Whose rules to assume for a request that does not say where it went."""

from warmlane.core.contract import Format

MAKERS = {
    "claude": "anthropic",
    "gpt-oss": "openai-compatible",
    "gpt-": "openai",
    "codex": "openai",
    "o1": "openai",
    "o3": "openai",
    "o4": "openai",
    "gemini": "gemini",
    "deepseek": "deepseek",
    "qwen": "alibaba",
    "kimi": "moonshot",
    "moonshot": "moonshot",
    "glm": "zai",
    "grok": "xai",
    "mistral": "mistral",
}


def maker_of(model: str, format: Format) -> str:
    name = model.lower().removeprefix("models/")
    if "/" in name:  # spelt as a router spells it
        return "openrouter"
    fallback = {"messages": "anthropic", "gemini": "gemini"}.get(format) if not name else None
    return next(
        (maker for start, maker in MAKERS.items() if name.startswith(start)), fallback or "openai-compatible"
    )
