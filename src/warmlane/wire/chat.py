"""OpenAI Chat Completions."""

import re
from typing import Any, ClassVar

from warmlane.core.contract import Format
from warmlane.wire.format import Tally
from warmlane.wire.history import HistoryReader
from warmlane.wire.openai import OpenAIFormat, cut_content
from warmlane.wire.pieces import Cutter, Pieces, Role, as_list, cut_tools
from warmlane.wire.values import whole_number

ROLES: dict[str, Role] = {"system": "system", "developer": "system", "assistant": "model", "tool": "tool"}
WHOLE = ("assistant", "tool")  # these are sent back unchanged, so they need not be cut finely
# Every chunk is searched for these. With a plain first letter each, the search takes half as long.
NOTABLE_KEYS = rb'error"|timings"|signature"|thought_signature"|reasoning\.encr'


def cut_message(cutter: Cutter, message: dict[str, Any]) -> None:
    role = message["role"]
    cutter.begin(ROLES.get(role, "user"), role, message.get("name"), message.get("tool_call_id"))
    content, calls = message.get("content"), message.get("tool_calls") or message.get("function_call")
    if isinstance(content, list) and content:
        cut_content(cutter, content, markable=not calls, whole=role in WHOLE)
    else:
        cutter.text(content or "", markable=not calls, whole=role in WHOLE)
    if role == "assistant" and len(message) > 2:
        if reasoning := message.get("reasoning_content") or message.get("reasoning"):
            cutter.value(reasoning)
        for detail in message.get("reasoning_details") or ():
            cutter.sealed(detail.get("signature") or detail.get("data"))
        for call in as_list(calls):
            function = call.get("function", call)
            cutter.value((function.get("name"), function.get("arguments") or call.get("custom")))
            cutter.marker(call)
            if extra := call.get("extra_content"):
                cutter.sealed(extra.get("google", {}).get("thought_signature"))
    if cutter.marked:
        cutter.marker(message)


class Chat(OpenAIFormat):
    name: ClassVar[Format] = "chat"
    history = HistoryReader("messages", Pieces(cut_message))
    preamble: ClassVar = {"tools": Pieces(cut_tools), "functions": Pieces(cut_tools)}
    settings: ClassVar[tuple[str, ...]] = (
        "response_format",
        "reasoning_effort",
        "verbosity",
        "parallel_tool_calls",
        "service_tier",
    )
    notable = re.compile(rb'"(?:usage"\s*:\s*\{|%s)' % NOTABLE_KEYS)
    token = re.compile(rb'"(?:content|text|refusal|reasoning\w*)"\s*:\s*"[^"]|"tool_calls"\s*:\s*\[\s*\{')

    def note(self, tally: Tally, event: dict[str, Any]) -> None:
        super().note(tally, event)
        if "x_groq" in event and isinstance(groq := event["x_groq"], dict):
            super().note(tally, groq)
        if (
            "timings" in event
            and (cached := whole_number(timings := event["timings"], "cache_n")) is not None
        ):
            # llama.cpp sends these whether or not usage was asked for.
            tally.counts.setdefault("input_tokens", cached + (whole_number(timings, "prompt_n") or 0))
            tally.counts["output_tokens"] = whole_number(timings, "predicted_n")
            tally.counts["cached_tokens"] = cached
