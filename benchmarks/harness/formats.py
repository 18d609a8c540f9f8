"""One conversation, spelled as a request in each wire format."""

import json
from collections.abc import Callable
from dataclasses import dataclass

MAX_TOKENS = 1024
SCHEMA = {
    "type": "object",
    "properties": {
        "command": {"type": "string", "description": "What to run"},
        "timeout": {"type": "integer"},
    },
    "required": ["command"],
}
CACHE_CONTROL = {"cache_control": {"type": "ephemeral"}}
BREAKPOINT = {"prompt_cache_breakpoint": {"mode": "explicit"}}


@dataclass(frozen=True)
class Tool:
    name: str
    description: str

    def declaration(self, schema_field="parameters"):
        return {"name": self.name, "description": self.description, schema_field: SCHEMA}


@dataclass(frozen=True)
class Preamble:
    system: str
    tools: list[Tool]


@dataclass(frozen=True)
class Exchange:
    """What the assistant said and ran, then what the tool or the user answered."""

    ref: str
    said: str | None
    command: str | None
    answer: str

    @property
    def text(self):
        return f"{self.answer} {self.ref}"

    @property
    def call_id(self):
        return self.ref.replace("ref", "call")

    @property
    def arguments(self):
        return {"command": self.command}


def marked(history, markers):
    """Each exchange, and whether it has a marker. Agents mark the newest two, so markers move every turn."""
    return [(exchange, markers and index >= len(history) - 2) for index, exchange in enumerate(history)]


def content(text, marker, kind="text"):
    """A plain string, unless it needs a block to carry a marker."""
    return [{"type": kind, "text": text, **marker}] if marker else text


def chat(preamble, history, markers):
    messages = [{"role": "system", "content": content(preamble.system, markers and CACHE_CONTROL)}]
    for exchange, mark in marked(history, markers):
        answer = content(exchange.text, mark and CACHE_CONTROL)
        if exchange.said:
            messages.append({"role": "assistant", "content": exchange.said})
        if exchange.command:
            function = {"name": "tool_0", "arguments": json.dumps(exchange.arguments)}
            messages[-1]["tool_calls"] = [{"id": exchange.call_id, "type": "function", "function": function}]
            messages.append({"role": "tool", "tool_call_id": exchange.call_id, "content": answer})
        else:
            messages.append({"role": "user", "content": answer})
    tools = [{"type": "function", "function": tool.declaration()} for tool in preamble.tools]
    return {"max_tokens": MAX_TOKENS, "messages": messages} | ({"tools": tools} if tools else {})


def completions(preamble, history, markers):
    parts = [preamble.system, *(json.dumps(tool.declaration()) for tool in preamble.tools)]
    for exchange in history:
        if exchange.said:
            parts.append(f"<|assistant|>\n{exchange.said}\n{exchange.command or ''}")
        parts.append(f"<|user|>\n{exchange.text}")
    return {"max_tokens": MAX_TOKENS, "prompt": "\n".join(parts)}


def responses(preamble, history, markers):
    items = [{"role": "developer", "content": content(preamble.system, markers and BREAKPOINT, "input_text")}]
    for exchange, mark in marked(history, markers):
        answer = content(exchange.text, mark and BREAKPOINT, "input_text")
        if exchange.said:
            items.append({"role": "assistant", "content": exchange.said})
        if exchange.command:
            call = {"name": "tool_0", "arguments": json.dumps(exchange.arguments)}
            items.append({"type": "function_call", "call_id": exchange.call_id, **call})
            items.append({"type": "function_call_output", "call_id": exchange.call_id, "output": answer})
        else:
            items.append({"role": "user", "content": answer})
    tools = [{"type": "function", **tool.declaration()} for tool in preamble.tools]
    return {"max_output_tokens": MAX_TOKENS, "store": False, "input": items} | (
        {"tools": tools} if tools else {}
    )


def messages(preamble, history, markers):
    turns = []
    for exchange, mark in marked(history, markers):
        if exchange.command:
            call = {"type": "tool_use", "id": exchange.call_id, "name": "tool_0", "input": exchange.arguments}
            result = {"type": "tool_result", "tool_use_id": exchange.call_id, "content": exchange.text}
            said, answer = (
                [{"type": "text", "text": exchange.said}, call],
                [result | (CACHE_CONTROL if mark else {})],
            )
        else:
            said, answer = exchange.said, content(exchange.text, mark and CACHE_CONTROL)
        if said:
            turns.append({"role": "assistant", "content": said})
        turns.append({"role": "user", "content": answer})
    system = content(preamble.system, markers and CACHE_CONTROL)
    tools = [tool.declaration("input_schema") for tool in preamble.tools]
    return {"max_tokens": MAX_TOKENS, "system": system, "messages": turns} | (
        {"tools": tools} if tools else {}
    )


def gemini(preamble, history, markers):
    contents = []
    for exchange in history:
        if exchange.said:
            contents.append({"role": "model", "parts": [{"text": exchange.said}]})
        if exchange.command:
            contents[-1]["parts"].append({"functionCall": {"name": "tool_0", "args": exchange.arguments}})
            answer = {"functionResponse": {"name": "tool_0", "response": {"output": exchange.text}}}
        else:
            answer = {"text": exchange.text}
        contents.append({"role": "user", "parts": [answer]})
    fields = {"systemInstruction": {"parts": [{"text": preamble.system}]}, "contents": contents}
    tools = [tool.declaration() for tool in preamble.tools]
    return fields | ({"tools": [{"functionDeclarations": tools}]} if tools else {})


@dataclass(frozen=True)
class Format:
    name: str
    endpoint: str
    fields: Callable[[Preamble, list[Exchange], bool], dict]
    has_markers: bool = False
    usage_is_optional: bool = False  # streams carry it only when asked to
    model_in_path: bool = False

    def path(self, model, stream):
        if not self.model_in_path:
            return self.endpoint
        return f"{self.endpoint}/{model}:{'streamGenerateContent?alt=sse' if stream else 'generateContent'}"

    def stream_fields(self, ask_usage):
        if self.model_in_path:
            return {}
        asks = self.usage_is_optional and ask_usage
        return {"stream": True} | ({"stream_options": {"include_usage": True}} if asks else {})


FORMATS = {
    format.name: format
    for format in (
        Format("chat", "/v1/chat/completions", chat, has_markers=True, usage_is_optional=True),
        Format("completions", "/v1/completions", completions, usage_is_optional=True),
        Format("responses", "/v1/responses", responses, has_markers=True),
        Format("messages", "/v1/messages", messages, has_markers=True),
        Format("gemini", "/v1beta/models", gemini, model_in_path=True),
    )
}
