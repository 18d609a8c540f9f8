"""Opt-in changes to a prompt's structure. They keep its text, but for the attribution line."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from xxhash import xxh3_64_intdigest

from warmlane.core.recent import Recent
from warmlane.wire.document import Splice, spliced
from warmlane.wire.format import Request
from warmlane.wire.pieces import ATTRIBUTION, MARKER_FIELDS, as_list, canonical

STEP = 64  # characters; a change is located to within this
MIN_STABLE = 1024
LINE_SEARCH = 400

Blocks = list[dict[str, Any]]


class ToolOrder(Struct):
    key: int
    order: list[int]


class StableText(Struct):
    key: int
    digests: list[int]  # by step
    cut: int | None


class Repairs:
    """What it learns is the same for every later request, since changing a repair is itself a miss."""

    def __init__(self, on_learnt: Callable[[Struct], None] = lambda _: None) -> None:
        self._on_learnt = on_learnt
        self._orders: Recent[int, list[int]] = Recent(200_000)
        self._texts: Recent[int, tuple[list[int], int | None]] = Recent(500_000)  # digests by step, the cut

    def apply(self, request: Request, names: Sequence[str], scope: int) -> tuple[bytes, tuple[str, ...]]:
        """The repaired body, and the repairs that changed it."""
        splices, applied = list[Splice](), list[str]()
        orders = "tool_order" in names and "tools" in request.document.fields
        # From the client's own bytes, since `get` puts stand-ins for what JSON cannot hold.
        if orders and (
            tools := self._ordered(msgspec.json.decode(request.document.bytes_of("tools")), scope)
        ):
            splices.append((*request.document.span("tools"), msgspec.json.encode(tools)))
            applied.append("tool_order")
        steps: dict[str, Callable[[Blocks], Blocks]] = {
            "drop_attribution": _without_attribution,
            "split_volatile": lambda blocks: self._split(blocks, scope),
        }
        for span, key, takes_blocks in _system_prompts(request):
            holder = value = msgspec.json.decode(request.document.body[slice(*span)])
            value = holder[key] if key else holder
            text_type = {} if key == "parts" else {"type": request.wire.text_type.decode()}
            blocks = before = [text_type | {"text": value}] if isinstance(value, str) else as_list(value)
            for name, step in steps.items():
                if (
                    name in names
                    and (takes_blocks or name != "split_volatile")
                    and (new := step(blocks)) != blocks
                ):
                    blocks = new
                    applied.append(name)
            if blocks is not before:
                value = (
                    "".join(b["text"] for b in blocks)
                    if isinstance(value, str) and len(blocks) < 2
                    else blocks
                )
                splices.append((*span, msgspec.json.encode(holder | {key: value} if key else value)))
        return spliced(request.document.body, splices), tuple(dict.fromkeys(applied))

    def learn_order(self, theirs: ToolOrder, _: str) -> None:
        """From another gateway. Where two saw different orders first, the lesser wins."""
        ours = self._orders.get(theirs.key)
        if ours is None or theirs.order < ours:
            self._orders.put(theirs.key, theirs.order, len(theirs.order) + 1)
        elif ours != theirs.order:
            self._on_learnt(ToolOrder(theirs.key, ours))

    def learn_text(self, theirs: StableText, _: str) -> None:
        """From another gateway. The earlier cut wins."""
        cut = (self._texts.get(theirs.key) or ([], None))[1]
        if cut is None or (theirs.cut or cut) < cut:
            self._texts.put(theirs.key, (theirs.digests, theirs.cut), len(theirs.digests) + 10)
        elif cut != theirs.cut and (ours := self._texts.get(theirs.key)):
            self._on_learnt(StableText(theirs.key, *ours))

    def _ordered(self, tools: object, scope: int) -> list[Any] | None:
        """The tools in the order in which this set was first seen, or None if they are in it."""
        if not isinstance(tools, list):
            return None
        if len(tools) == 1 and isinstance(tools[0], dict):  # Gemini nests its functions
            for name in {"functionDeclarations", "function_declarations"} & tools[0].keys():
                nested = self._ordered(tools[0][name], scope)
                return nested and [tools[0] | {name: nested}]
        digests = [xxh3_64_intdigest(canonical(tool)) for tool in tools]
        key = hash((scope, *sorted(digests)))
        if (order := self._orders.get(key)) is None:
            self._orders.put(key, order := digests, len(digests) + 1)
            self._on_learnt(ToolOrder(key, order))
        if order == digests:
            return None
        by_digest = dict(zip(digests, tools, strict=True))
        # A marker ends a prefix, so it keeps its place while the tools move.
        return [
            _unmarked(by_digest[digest]) | _markers(tool) for digest, tool in zip(order, tools, strict=True)
        ]

    def _split(self, blocks: Blocks, scope: int) -> Blocks:
        result = []
        for block in blocks:
            text = block.get("text")
            cut = self._cut(text, scope) if isinstance(text, str) and not block.get("citations") else None
            if cut and text and text[cut:].strip():
                result += [_unmarked(block) | {"text": text[:cut]}, block | {"text": text[cut:]}]
            else:
                result.append(block)
        return result

    def _cut(self, text: str, scope: int) -> int | None:
        """Where the part of this text that has been seen to change begins."""
        if len(text) <= MIN_STABLE:
            return None
        key = xxh3_64_intdigest(text[:MIN_STABLE].encode(), scope)
        before, cut = known = self._texts.get(key) or ([], None)
        digests = [
            xxh3_64_intdigest(text[at : at + STEP].encode()) for at in range(0, cut or len(text), STEP)
        ]
        changed = next(
            (i * STEP for i, (a, b) in enumerate(zip(before, digests, strict=False)) if a != b), None
        )
        if changed is not None and (cut is None or changed < cut):
            line = text.rfind("\n", changed - LINE_SEARCH, changed) + 1
            cut = line or text.rfind(" ", changed - LINE_SEARCH, changed) + 1 or changed
        stable = digests[: cut // STEP] if cut else digests
        self._texts.put(key, (stable, cut), len(stable) + 10)
        if not before or cut != known[1]:
            self._on_learnt(StableText(key, stable, cut))
        return cut


def _system_prompts(request: Request) -> list[tuple[tuple[int, int], str | None, bool]]:
    """Each one's span, the key of its content, and whether that may be a list of blocks."""
    document = request.document
    members = {
        "system": None,
        "instructions": None,
        "systemInstruction": "parts",
        "system_instruction": "parts",
    }
    found = [
        (document.span(name), key, name == "system")
        for name, key in members.items()
        if name in request.head and request.head[name].kinds
    ]
    for index, piece in enumerate(request.history.pieces):
        span = request.history.span_of(index) if piece.role == "system" else None
        if span is None or b'"content"' not in document.body[slice(*span)]:
            break
        found.append((span, "content", True))
    return found


def _without_attribution(blocks: Blocks) -> Blocks:
    text = blocks[0].get("text") if blocks else None
    if not (isinstance(text, str) and text.startswith(ATTRIBUTION)):
        return blocks
    rest = text.partition("\n")[2]
    return [blocks[0] | {"text": rest}, *blocks[1:]] if rest.strip() else blocks[1:] or blocks


def _unmarked(block: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in block.items() if key not in MARKER_FIELDS}


def _markers(block: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in block.items() if key in MARKER_FIELDS}
