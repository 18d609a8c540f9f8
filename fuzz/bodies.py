"""Requests in each format, with every kind of block that we know."""

import json

MARKER = {"cache_control": {"type": "ephemeral"}}
BREAKPOINT = {"prompt_cache_breakpoint": {"mode": "explicit"}}
RULES = "It is 2026-03-15 10:00. " + "Be brief.\n" * 110
SCHEMA = {"type": "object", "properties": {"cache_control": {"type": "string"}}}


def text(words, kind="text", **fields):
    return {"type": kind, "text": words, **fields}


def turn(role, content, **fields):
    return {"role": role, "content": content, **fields}


CALL = {"id": "c", "function": {"name": "a", "arguments": '{"x":1,"y":2}'}}
CHAT = {
    "model": "gpt-5.6",
    "tools": [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in "ab"],
    "messages": [
        turn("system", RULES),
        turn("user", [text("Why? }", **BREAKPOINT), {"type": "image_url", "image_url": {"url": "u"}}]),
        turn(
            "assistant", None, tool_calls=[CALL | {"extra_content": {"google": {"thought_signature": "s"}}}]
        ),
        turn("tool", "é", tool_call_id="c"),
        turn("assistant", [text("So.")], reasoning="r", reasoning_details=[{"signature": "s"}]),
        turn("user", [{"type": "file", "file": {"file_id": "f"}}, text("And?", cache_control=None)]),
    ],
    "stream": True,
    "stream_options": {"include_obfuscation": False},
    "provider": {"only": ["a"], "max_price": {"prompt": 1.5}},
    "response_format": {"type": "json_object"},
    "max_tokens": 9,
    "n": 2,
}
MESSAGES = {
    "model": "claude-sonnet-4-6",
    "max_tokens": 9,
    "tools": [{"name": "a", "defer_loading": True}, {"name": "b"}, {"name": "c", "input_schema": SCHEMA}],
    "system": [text("x-anthropic-billing-header: cch=1"), text(RULES, **MARKER)],
    "messages": [
        turn("user", "Why?"),
        turn(
            "assistant",
            [
                {"type": "thinking", "thinking": "t", "signature": "s"},
                {"type": "redacted_thinking", "data": "d"},
                *({"type": "tool_use", "id": name, "name": "b", "input": {"x": 1}} for name in "tu"),
            ],
        ),
        turn(
            "user",
            [
                {"type": "tool_result", "tool_use_id": "t", "content": [text("r", **MARKER)]},
                {"type": "tool_result", "tool_use_id": "u", "content": "r"},
                {"type": "document", "source": {"type": "file", "file_id": "f"}},
                {"type": "search_result", "source": "s", "title": "t", "content": [text("r")]},
            ],
        ),
        turn("system", "Later.", output_config={"effort": "low"}),
    ],
    "thinking": {"type": "adaptive"},
    "tool_choice": {"type": "any"},
    "container": {"id": "c"},
    "thread": {"type": "continue", "previous_message_id": "m"},
}
RESPONSES = {
    "model": "gpt-5.6",
    "instructions": RULES,
    "tools": [{"type": "file_search", "vector_store_ids": ["v"]}, {"type": "function", "name": "a"}],
    "input": [
        turn("developer", "Rules.", type="message"),
        turn("user", [text("Why?", "input_text"), {"type": "input_file", "file_id": "f"}]),
        {"type": "reasoning", "id": "r", "encrypted_content": "e"},
        {"type": "function_call", "call_id": "c", "name": "a", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": "r"},
        {"type": "custom_tool_call_output", "call_id": "d", "output": [text("r", "input_text")]},
        {"type": "computer_call_output", "call_id": "e", "output": {"image_url": "u"}},
        {"id": "i"},
    ],
    "prompt_cache_options": {"comparison_response_id": "r"},
    "previous_response_id": "r",
    "background": True,
    "background_options": {"completion_window": "2h"},
}
GEMINI = {
    "systemInstruction": {"parts": [{"text": RULES}]},
    "tools": [{"functionDeclarations": [{"name": "a"}, {"name": "b"}]}],
    "contents": [
        {
            "role": "user",
            "parts": [{"fileData": {"fileUri": "u/files/f"}}, {"inline_data": {}}, {"text": "?"}],
        },
        {"role": "model", "parts": [{"functionCall": {"name": "a"}, "thoughtSignature": "s"}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "a"}}, {"text": "And?"}]},
    ],
    "toolConfig": {},
    "generationConfig": {"maxOutputTokens": 9},
}
SCOPED = {"cache_control": {"scope": "global", "type": "ephemeral"}}
SMALL = [
    {"system": "Rules.", "messages": [turn("user", [text("Why?"), text("How?")])], **MARKER},
    {"system": [text("Rules.", **SCOPED)], "messages": [turn("user", "Why?")]},
    {"model": "gpt-5.6", "input": "Why?", "conversation": "c", "prompt_cache_key": "k"},
    {"model": "m", "prompt": "A: why?\nB: so.\n", "stream": True, "cache_salt": "s"},
    {"model": "m", "prompt": [[1, 2], [3]]},
    {"contents": {"parts": {"text": "?"}}, "cached_content": "c", "generation_config": {"top_k": 1}},
]
BODIES = [
    *(json.dumps(body, separators=(",", ":")).encode() for body in (CHAT, MESSAGES, RESPONSES, GEMINI)),
    *(json.dumps(body, ensure_ascii=False).encode() for body in SMALL),
    json.dumps(MESSAGES, indent=1).encode(),
]
