"""Over generated conversations: our edits are never refused, and change nothing that the model sees."""

import json
import random
import re

import pytest

from tests.support.gateway import CHAT, pool, words
from warmlane.sim import Endpoint, Router, presets

SETUPS = {
    "anthropic": ("anthropic", presets.anthropic, "claude-sonnet-4-6", "/v1/messages"),
    "openai chat": ("openai", presets.openai_new, "gpt-5.6-sol", CHAT),
    "openai responses": ("openai", presets.openai_new, "gpt-5.6-sol", "/v1/responses"),
    "qwen": ("alibaba", presets.qwen, "qwen3-max", CHAT),
    "moonshot chat": ("moonshot", presets.moonshot, "kimi-k3", CHAT),
    "moonshot messages": ("moonshot", presets.moonshot, "kimi-k3", "/v1/messages"),
    "claude through a router": (
        "openrouter",
        presets.anthropic,
        "anthropic/claude-sonnet-4.6",
        "/api/v1/chat/completions",
    ),
}
# All that our splices may insert.
INSERTED = re.compile(
    rb',"cache_control":\{[^}]*\}|,"prompt_cache_breakpoint":\{[^}]*\}|"ttl":"1h",|,"prompt_cache_options":\{[^}]*\}'
    rb'|,"provider":\{[^}]*\}|\[\{"role":"user","content":|\[\{"type":"(?:input_)?text","text":|\}\]'
)
TRAPS = ('"}]}', '\\"cache_control\\": {', "é\n", "")


class Conversation:
    def __init__(self, rng, path, model, marker_field):
        self.rng, self.model, self.marker_field = rng, model, marker_field
        self.format = path.rpartition("/")[2]
        self.marks = rng.choice([0, 0, 1, 2, 4]) if marker_field else 0
        self.ttls = (
            rng.choice([[None], [None], ["5m"], ["1h"], ["1h", "5m"]]) if "claude" in model else [None]
        )
        self.system = self.content(seed=rng.randrange(2), kinds=["text"])
        self.layout = rng.choice(
            [{}, {"indent": 1}, {"separators": (",", ":"), "sort_keys": True, "ensure_ascii": False}]
        )
        self.items = [{"role": "user", "content": self.content()}]

    def content(self, seed=None, kinds=("text", "text", "image"), text_type=None):
        rng = self.rng if seed is None else random.Random(seed)
        texts = [
            words(rng.choice([3, 80, 1500]), rng.random()) + rng.choice(TRAPS)
            for _ in range(rng.choice([1, 1, 3, 25]))
        ]
        if len(texts) == 1 and rng.random() < 0.6:
            return texts[0]
        kind = text_type or ("input_text" if self.format == "responses" else "text")
        return [
            self.image() if rng.choice(kinds) == "image" else {"type": kind, "text": text} for text in texts
        ]

    def image(self):
        return {
            "messages": {
                "type": "image",
                "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"},
            },
            "responses": {"type": "input_image", "image_url": "data:image/png;base64,AAAA"},
        }.get(self.format, {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}})

    def go_on(self):
        rng, call = self.rng, f"call_{len(self.items)}"
        result = self.content(kinds=["text"])
        if rng.random() < 0.4:
            self.items += [
                {"role": "assistant", "content": words(20, call)},
                {"role": "user", "content": self.content()},
            ]
        elif self.format == "messages":
            ids = [f"{call}_{n}" for n in range(rng.choice([1, 25]))]
            self.items.append(
                {
                    "role": "assistant",
                    "content": [
                        {"type": "tool_use", "id": i, "name": "f", "input": {"content": [{}]}} for i in ids
                    ],
                }
            )
            self.items.append(
                {
                    "role": "user",
                    "content": [
                        {"type": "tool_result", "tool_use_id": i, "content": result if i == ids[0] else "ok"}
                        for i in ids
                    ],
                }
            )
        elif self.format == "responses":
            self.items.append({"type": "function_call", "call_id": call, "name": "f", "arguments": "{}"})
            self.items.append({"type": "function_call_output", "call_id": call, "output": result})
        else:
            function = {"id": call, "type": "function", "function": {"name": "f", "arguments": "{}"}}
            self.items.append({"role": "assistant", "content": None, "tool_calls": [function]})
            self.items.append({"role": "tool", "tool_call_id": call, "content": result})

    def body(self):
        if self.format == "messages":
            tools = [{"name": "f", "description": words(1200), "input_schema": {"type": "object"}}]
            body = {"max_tokens": 9, "tools": tools, "system": self.system, "messages": self.items}
        elif (
            self.format == "responses" and len(self.items) == 1 and isinstance(self.items[0]["content"], str)
        ):
            body = {"input": self.items[0]["content"]}
        else:
            body = {
                "input" if self.format == "responses" else "messages": [
                    {"role": "system", "content": self.system},
                    *self.items,
                ]
            }
        body = json.loads(json.dumps(body | {"model": self.model}))
        places = [
            each for each in blocks_in(body) if each.get("type") in ("text", "input_text", "tool_result")
        ]
        chosen = sorted(self.rng.sample(range(len(places)), min(self.marks, len(places))))
        for number, place in enumerate(chosen):
            ttl = self.ttls[min(number, len(self.ttls) - 1)]
            marker = {"mode": "explicit"} if "breakpoint" in self.marker_field else {"type": "ephemeral"}
            places[place][self.marker_field] = marker | ({"ttl": ttl} if ttl else {})
        return json.dumps(body, **self.layout).encode()


def blocks_in(value):
    """In the order in which the model reads them, a block's own parts before it."""
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from blocks_in(each)
    if isinstance(value, dict):
        yield value


def as_the_model_sees(value, key=None):
    if isinstance(value, str) and key in ("content", "system", "output", "input"):
        return as_the_model_sees(
            [{"role": "user", "content": value}] if key == "input" else [{"text": value}]
        )
    if isinstance(value, list):
        return [as_the_model_sees(each) for each in value]
    if not isinstance(value, dict):
        return value
    ours = (
        "cache_control",
        "prompt_cache_breakpoint",
        "prompt_cache_options",
        "provider",
        "type" * ("text" in value),
    )
    return [(name, as_the_model_sees(each, name)) for name, each in value.items() if name not in ours]


def is_only_inserted_into(original, edited):
    """Whether taking out some of what we may insert leaves the client's bytes."""
    todo, seen = [(0, 0)], set()
    while todo:
        i, j = todo.pop()
        same = next(
            (
                n
                for n in range(0, len(original) - i, 512)
                if original[i + n : i + n + 512] != edited[j + n : j + n + 512]
            ),
            None,
        )
        if same is None and len(original) - i == len(edited) - j:
            return True
        same = len(original) - i if same is None else same
        while original[i + same : i + same + 1] == edited[j + same : j + same + 1] != b"":
            same += 1
        for back in range(min(same, 60) + 1):
            found = INSERTED.match(edited, j + same - back)
            if found and (place := (i + same - back, found.end())) not in seen:
                seen.add(place)
                todo.append(place)
    return False


@pytest.mark.parametrize(("provider", "make", "model", "path"), SETUPS.values(), ids=SETUPS)
async def test_edits_are_legal_invisible_and_local(gateway, serve, clock, provider, make, model, path):
    site = make(model, clock=clock)
    if provider == "openrouter":
        site = Router(models={model: [Endpoint(site, "anthropic", "Anthropic")]}, clock=clock)
    client = await gateway("[caching]\nmax_lifetime_s = 43200\n" + pool(provider, await serve(site)), clock)
    marker_field = {"openai": "prompt_cache_breakpoint", "moonshot": None}.get(provider, "cache_control")
    rng, edited = random.Random(7), 0
    for _ in range(14):
        conversation = Conversation(rng, path, model, marker_field)
        for _ in range(rng.choice([1, 4, 12])):
            body, before = conversation.body(), len(site.calls)
            await client.post(body, path)
            [call] = [each for each in site.calls[before:] if each.method == "POST"]
            assert call.status == 200
            assert as_the_model_sees(call.json) == as_the_model_sees(json.loads(body))
            assert is_only_inserted_into(body, call.body)
            edited += call.body != body
            clock.advance(rng.choice([1, 20, 900, 2500] if provider != "alibaba" else [5]))
            conversation.go_on()
    assert edited >= 5


def test_the_check_of_bytes_can_fail():
    assert is_only_inserted_into(b'{"a":[{"b":1}]}', b'{"a":[{"b":1,"cache_control":{"type":"ephemeral"}}]}')
    assert not is_only_inserted_into(
        b'{"a": [{"b":1}]}', b'{"a":[{"b":1,"cache_control":{"type":"ephemeral"}}]}'
    )
