"""OpenAI Responses."""

import re
from typing import Any, ClassVar

from warmlane.wire import objects
from warmlane.wire.chat import ROLES
from warmlane.wire.format import Tally
from warmlane.wire.history import HistoryReader
from warmlane.wire.openai import OpenAIFormat, cut_content
from warmlane.wire.pieces import Cutter, Pieces, as_list, cut_tools

TOOL_RESULTS = ("function_call_output", "custom_tool_call_output")
FROM_MODEL = ("_call", "reasoning", "compaction", "program", "mcp_list_tools", "mcp_approval_request")
FROM_TOOL = ("_output", "mcp_approval_response")


def cut_item(cutter: Cutter, item: str | dict[str, Any]) -> None:
    if isinstance(item, str):
        item = {"role": "user", "content": item}
    kind = item.get("type") or ("message" if "role" in item else "item_reference")
    if kind == "message":
        role = item["role"]
        cutter.begin(ROLES.get(role, "user"), role)
        cut_content(cutter, item["content"] or "", markable=role != "assistant", whole=role == "assistant")
    elif kind in TOOL_RESULTS:
        cutter.begin("tool", item.get("call_id"))
        cut_content(cutter, item["output"] or "", markable=True, whole=True)
    elif kind == "computer_call_output":  # a screenshot
        cutter.begin("tool", item.get("call_id"))
        cutter.media(item["output"])
        cutter.names(item["output"].get("file_id"))
    elif kind == "item_reference":
        cutter.begin("model")
        cutter.value(item["id"])
        cutter.names(item["id"])
    else:
        cutter.begin(
            "model" if kind.endswith(FROM_MODEL) else "tool" if kind.endswith(FROM_TOOL) else "system"
        )
        # Codex gives identical items new ids in each thread.
        cutter.value(item, ignoring=("id", "status"))
        if kind == "reasoning" and not item.get("encrypted_content") and not item.get("content"):
            cutter.names(item.get("id"))  # only the host has its text
        cutter.sealed(item.get("encrypted_content"))


def cut_instructions(cutter: Cutter, instructions: str | None) -> None:
    if instructions:
        cutter.begin("system")
        cutter.text(instructions, markable=False)


def cut_tools_and_stores(cutter: Cutter, tools: list[dict[str, Any]] | None) -> None:
    cut_tools(cutter, tools)
    for tool in as_list(tools):
        for object_id in (*as_list(tool.get("vector_store_ids")), tool.get("container")):
            cutter.names(object_id)


class Responses(OpenAIFormat):
    name = "responses"
    history = HistoryReader("input", Pieces(cut_item))
    preamble: ClassVar = {"tools": Pieces(cut_tools_and_stores), "instructions": Pieces(cut_instructions)}
    settings = ("text", "reasoning", "parallel_tool_calls", "service_tier")
    object_fields = ("conversation", "previous_response_id")
    text_type = b"input_text"
    notable = re.compile(rb'"(?:response"\s*:|error"|encrypted_content")')
    token = re.compile(rb'\.delta"')

    def note(self, tally: Tally, event: dict[str, Any]) -> None:
        response = event.get("response", event)
        if not isinstance(response, dict):
            return
        super().note(tally, response)
        if not tally.keeps_objects:
            return
        # Stored items can be sent back by id alone.
        items = as_list(response.get("output")) if response.get("store") is not False else ()
        for made in (response, *items):
            if isinstance(made, dict) and isinstance(name := made.get("id"), str):
                tally.made.append(objects.id_key(name))
