"""Reading and splicing: an edited body is the original plus exactly that edit."""

import json
from contextlib import suppress
from random import Random
from unittest.mock import patch

from fuzz.bodies import BODIES
from fuzz.oracles import parsed
from warmlane.core.contract import Contract, Hint, Lifetime, Markers
from warmlane.core.edits import Edits, RentalUse
from warmlane.core.errors import InputError
from warmlane.core.marking import Marking
from warmlane.core.prompt import Mark
from warmlane.wire import history, objects
from warmlane.wire.cache_objects import APIS
from warmlane.wire.endpoints import FORMATS
from warmlane.wire.markers import UnmarkableError
from warmlane.wire.pieces import MARKER_FIELDS, UNKNOWN_TTL, as_list
from warmlane.wire.pings import ping_body
from warmlane.wire.repairs import Repairs
from warmlane.wire.rewrite import rewritten
from warmlane.wire.router import wishes_of
from warmlane.wire.unasked_usage import lacks_usage

SEEDS = BODIES
LIFETIMES = (Lifetime(ttl="5m", seconds=300, write_factor=1),)
MARKERS = {
    "cache_control": ("cache_control", {"type": "ephemeral"}),
    "breakpoint": ("prompt_cache_breakpoint", {"mode": "explicit"}),
}
PINGS_MAY_SET = {
    *("stream", "stream_options", "background", "background_options", "n", "store", "prompt_cache_options"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "generationConfig", "generation_config"),
}
SETUP = ("systemInstruction", "system_instruction", "tools", "toolConfig", "tool_config")


def check(body):
    random, original = Random(body), parsed(body)
    objects.named_in("/v1/files/f", body)
    likely = [wire for wire in FORMATS.values() if b'"%s"' % wire.history.name.encode() in body]
    wire = random.choice(likely or list(FORMATS.values()))
    request, resumed = _read(wire, body, stride=len(body) + 1), _read_after_another(wire, body, random)
    assert (request is None) == (resumed is None) or original is None
    if request is None or resumed is None:
        assert not isinstance(original, dict), "a JSON object was refused"
        return
    assert rewritten(request, Edits()) is body
    wishes_of(request.document, request.prompt.model)
    for edit in (_members, _markers, _lengthening, _rental, _ping, _repairs):
        with suppress(InputError, UnmarkableError):  # it is then sent as it came, or refused
            edit(random.choice((request, resumed)), original, random)
    if original is not None:
        assert resumed.prompt == request.prompt
        with suppress(InputError):
            assert _spans(resumed) == _spans(request)


def _read(wire, body, stride):
    with patch.object(history, "STRIDE", stride), suppress(InputError):
        return wire.read(body)


def _read_after_another(wire, body, random):
    """With short strides, so that the items of a small body are known by their bytes too."""
    stride, place = random.choice((16, 64, 256)), random.randint(0, len(body))
    _read(wire, body[:place] + body[place:].replace(b'"}', b'!"}', 1), stride)
    return _read(wire, body, stride)


def _spans(request):
    return [request.history.span_of(index) for index in range(len(request.history.pieces))]


def _members(request, original, random):
    some = [random.random() < 0.5 for _ in range(6)]
    edits = Edits(
        model='n"ew' if some[0] else None,
        salt=("cache_salt", "é") if some[1] else None,
        host="host" if some[2] else None,
        hint=(Hint(field="session_id"), "hint") if some[3] else None,
        ask_usage=some[4] and lacks_usage(request),
        slot=0 if some[5] else None,
    )
    edited = rewritten(request, edits)
    if original is None:
        return
    new = {"model": edits.model} if edits.model and "model" in original else {}
    new |= {"cache_salt": "é"} if edits.salt else {}
    new |= {"session_id": "hint"} if edits.hint else {}
    new |= {"id_slot": 0} if edits.slot == 0 else {}
    if edits.host:
        new["provider"] = (original.get("provider") or {}) | {"order": ["host"], "allow_fallbacks": False}
    if edits.ask_usage:
        new["stream_options"] = (original.get("stream_options") or {}) | {"include_usage": True}
    assert parsed(edited) == original | new
    assert list(parsed(edited))[: len(original)] == list(original)


def _markers(request, original, random):
    prompt, dialect = request.prompt, random.choice(list(MARKERS))
    free = {prompt.markable_at(depth + 1) for depth in range(prompt.depth)}
    free = sorted(free - {0} - {mark.depth for mark in prompt.marks})
    if not free or UNKNOWN_TTL in [mark.ttl for mark in prompt.marks]:
        return
    added = tuple(map(Mark, sorted(random.sample(free, random.randint(1, len(free))))))
    marking = Marking(markers=Markers(dialect=dialect, lifetimes=LIFETIMES), added=added)
    edited = rewritten(request, Edits(markers=marking))
    if original is not None:
        assert _additions(original, parsed(edited)) == [MARKERS[dialect]] * len(added)
        again = request.wire.read(edited).prompt
        assert (again.digests, set(again.marks)) == (prompt.digests, {*prompt.marks, *added})


def _lengthening(request, original, random):
    prompt = request.prompt
    if not prompt.marks or prompt.keeps_lifetime:
        return
    marking = Marking(markers=Markers(dialect="cache_control", lifetimes=LIFETIMES), lengthened="1h")
    edited = rewritten(request, Edits(markers=marking))
    if original is not None:
        assert _additions(original, parsed(edited)) == [("ttl", "1h")] * len(prompt.marks)
        again = request.wire.read(edited).prompt
        assert (again.digests, again.marks) == (prompt.digests, marking.applied(prompt).marks)


def _additions(old, new):
    """The members that were added. A string may have become one text block, or one message of that."""
    if isinstance(old, str) and isinstance(new, list):
        [block] = new
        if "role" in block:
            return _additions({"role": "user", "content": old}, block)
        assert block["type"] in ("text", "input_text")
        return _additions({"type": block["type"], "text": old}, block)
    if isinstance(old, list) and isinstance(new, list):
        return [each for pair in zip(old, new, strict=True) for each in _additions(*pair)]
    if isinstance(old, dict) and isinstance(new, dict):
        assert list(new)[: len(old)] == list(old) or list(new)[1:] == list(old)
        added = [(key, new[key]) for key in new if old.get(key) is None and new[key] is not None]
        return added + [
            each for key in old if old[key] is not None for each in _additions(old[key], new[key])
        ]
    assert old == new
    return []


def _rental(request, original, random):
    """The object, followed by the request that names it, is the prompt."""
    api, prompt = APIS["gemini"], request.prompt
    if prompt.format != "gemini" or prompt.partial:
        return
    if not (depth := api.rentable_depth(request, random.randint(0, prompt.depth))):
        return
    held = parsed(b"{%s}" % api.content(request, depth))
    sent = parsed(rewritten(request, Edits(rental=RentalUse("gemini", "name", depth, {}))))
    if original is not None:
        assert _parts(held) + _parts(sent) == _parts(original)
        assert sent.keys().isdisjoint(SETUP) and _parts(sent)
        rest = {"contents": None, "cachedContent": "name"}
        assert held | sent | {"contents": None} == original | rest


def _parts(body):
    turns = [turn if isinstance(turn, dict) else {"parts": [turn]} for turn in body["contents"]]
    return [(turn.get("role"), part) for turn in turns for part in as_list(turn.get("parts")) or [turn]]


def _repairs(request, original, random):
    """After a request with other tools and another time, they keep every tool and all of the text."""
    body, names, repairs = request.document.body, ("tool_order", "split_volatile"), Repairs()
    if original is None:
        return
    other = json.loads(body.replace(b'brief.\\n"', b'brief!\\n"'))
    random.shuffle(as_list(other.get("tools")))
    try:
        repairs.apply(request.wire.read(json.dumps(other).encode()), names, 0)
        repaired = repairs.apply(request, names, 0)[0]
    except (ValueError, TypeError, AttributeError, LookupError):  # the gateway then sends it as it came
        return
    assert _content(json.loads(repaired)) == _content(json.loads(body))


def _content(value, name=None):
    """Without markers, the order of tools, or the borders between blocks of text."""
    if isinstance(value, dict) and name not in ("system", "content"):
        return {key: _content(each, key) for key, each in value.items() if key not in MARKER_FIELDS}
    if not isinstance(value, list | dict):
        return value if isinstance(value, str) else (json.dumps(value),)
    if name == "tools":
        return sorted(json.dumps(_content(tool), sort_keys=True) for tool in value)
    merged = []
    for each in map(_content, as_list(value)):
        if name in ("system", "content") and isinstance(each, dict) and isinstance(each.get("text"), str):
            each = (merged.pop() if merged and isinstance(merged[-1], str) else "") + each["text"]
        merged.append(each)
    return merged[0] if len(merged) == 1 and isinstance(merged[0], str) else merged


def _ping(request, original, random):
    contract = Contract(ping=random.choice(("zero_tokens", "prewarm", "one_token")))
    ping = ping_body(request.document.body, request.prompt.format, contract)
    if original is not None:
        ignored = dict.fromkeys(PINGS_MAY_SET)
        assert parsed(ping) | ignored == original | ignored
        assert not request.wire.read(ping).streamed
