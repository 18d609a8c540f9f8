"""What one body shows on its own: volatile text, parts out of order, and markers that fail or do nothing."""

import re
from collections.abc import Iterator
from itertools import pairwise

from msgspec import Struct

from warmlane.core.contract import Contract
from warmlane.core.fixes import fix_for
from warmlane.core.miss import Cause, Change
from warmlane.core.prompt import BLOCK, INNER
from warmlane.wire import diff
from warmlane.wire.format import Request
from warmlane.wire.pieces import ATTRIBUTION, Role

Fault = tuple[Change, str]  # and its fix

DOCUMENT_TOKENS = 1000
QUESTION_TOKENS = 200
# One body cannot show what changes, so these are only values that hardly ever stay the same.
LIKELY_VOLATILE = {
    "clock_time": re.compile(
        r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d"
        r"|(?i:current (?:date|time)|today|time is|now\s*[:=]|timestamp)"
        r"[^\n.]{0,40}?(\d\d?:\d\d|\b1[6-9]\d{8})"
    ),
    "uuid": re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I),
}


class Block(Struct):
    piece: int
    number: int
    role: Role
    start: int  # depths
    end: int


def faults_in(request: Request, contract: Contract) -> Iterator[Fault]:
    prompt, blocks = request.prompt, _blocks(request)
    if not prompt.is_cacheable(prompt.depth, contract):
        fix = f"About {prompt.tokens:,} tokens is below the {contract.min_tokens:,} that this model caches."
        yield (
            Change(cause="too_short", location=request.history.name),
            f"{fix} Expect no hits until it is longer.",
        )
    yield from _volatile(request, blocks)
    yield from _out_of_order(request, blocks)
    yield from _markers(request, contract, blocks)


def _volatile(request: Request, blocks: list[Block]) -> Iterator[Fault]:
    prompt = request.prompt
    for block in blocks:
        after = prompt.tokens - prompt.tokens_at(block.end)
        in_head = block.end <= prompt.head
        # A turn that has been answered is history, and stays as it is.
        if (
            block.role == "model"
            or not (in_head or prompt.opening == prompt.depth)
            or _is_tool(request, block)
        ):
            continue
        text = diff.block_of(request, block.piece, block.number)
        if not isinstance(text, str) or text.startswith(ATTRIBUTION):
            continue
        for kind, pattern in LIKELY_VOLATILE.items():
            # A document's own dates are fixed; one that is put before it is not.
            if found := pattern.search(text, 0, len(text) if in_head else 200):
                follows = after + (len(text) - found.end()) // 4
                marked = any(mark.depth >= block.end for mark in prompt.marks)
                early = marked or prompt.opening < prompt.depth or follows > prompt.tokens / 10
                if early if in_head else follows >= DOCUMENT_TOKENS:
                    cause: Cause = "system_changed" if in_head else "history_changed"
                    change = _at(request, block, cause, kind)
                    change.offset = found.start(found.lastindex or 0)
                    yield change, fix_for(cause, kind) or ""


def _out_of_order(request: Request, blocks: list[Block]) -> Iterator[Fault]:
    prompt = request.prompt

    def size(block: Block) -> int:
        return prompt.tokens_at(block.end) - prompt.tokens_at(block.start)

    opening = [block for block in blocks if prompt.head <= block.start < prompt.opening]
    if late := next(
        (block for block in opening if block.role == "system" and size(block) >= QUESTION_TOKENS), None
    ):
        fix = "The system prompt follows a user message. Order: tools, system, documents, question."
        yield _at(request, late, "system_changed", "out_of_order"), fix
    elif opening and prompt.opening == prompt.depth and size(last := opening[-1]) >= DOCUMENT_TOKENS:
        first, text = opening[0], diff.block_of(request, last.piece, last.number)
        asks_first = isinstance(text, str) and "?" in text[:300].partition("\n")[0] and "?" not in text[-300:]
        if asks_first if first is last else size(first) <= QUESTION_TOKENS and _is_question(request, first):
            fix = "The question comes before the document, so no other question can reuse it. Put it last."
            yield _at(request, first, "history_changed", "out_of_order"), fix


def _markers(request: Request, contract: Contract, blocks: list[Block]) -> Iterator[Fault]:
    prompt, rules = request.prompt, contract.markers
    marks = sorted(prompt.marks, key=lambda mark: mark.depth)

    def fault(depth: int, kind: str, fix: str, cause: Cause = "no_marker") -> Fault:
        if not blocks:  # every part is empty
            return Change(cause=cause, kind=kind, location=request.history.name), fix
        return _at(request, next((b for b in blocks if b.end >= depth), blocks[-1]), cause, kind), fix

    if rules is None or rules.dialect == "lifetime_option":
        if marks and rules is None:
            yield fault(marks[0].depth, "useless_marker", "This model takes no markers. Remove them.")
        return
    if (
        not marks
        and prompt.is_cacheable(prompt.depth, contract)
        and (prompt.manual or not contract.automatic)
    ):
        yield fault(
            prompt.depth,
            "missing_marker",
            "Nothing is cached without a marker. Mark the end of the stable part.",
        )
    if rules.dialect == "cache_control":
        if len(marks) > rules.limit:
            yield fault(
                marks[rules.limit].depth,
                "too_many_markers",
                f"The host refuses more than {rules.limit} markers.",
            )
        seconds = {life.ttl: life.seconds for life in rules.lifetimes}
        for before, after in pairwise(marks):
            if seconds.get(after.ttl or "", 0) > seconds.get(before.ttl or "", rules.lifetimes[0].seconds):
                yield fault(
                    after.depth, "lifetime_order", "The host refuses a longer lifetime after a shorter one."
                )
    for mark in marks:
        if mark.ttl and mark.ttl not in [life.ttl for life in rules.lifetimes]:
            known = " or ".join(life.ttl for life in rules.lifetimes)
            yield fault(mark.depth, "illegal_marker", f"This marker is misplaced, or its ttl is not {known}.")
        elif (
            mark.depth
            and prompt.kinds[mark.depth - 1] == BLOCK
            and _refuses_marker(request, blocks, mark.depth)
        ):
            yield fault(
                mark.depth, "illegal_marker", "Thinking and empty text take no marker. Mark the block before."
            )
        elif not prompt.is_cacheable(mark.depth, contract) and prompt.is_cacheable(prompt.depth, contract):
            fix = f"Under {contract.min_tokens:,} tokens precede this marker, so it does nothing."
            yield fault(mark.depth, "useless_marker", fix, "too_short")
    stable = prompt.markable_at(prompt.depth - 1)
    one_shot = prompt.opening == prompt.depth and prompt.tokens - prompt.tokens_at(stable) <= QUESTION_TOKENS
    only_at_end = marks and all(mark.depth > stable for mark in marks)
    if one_shot and only_at_end and stable > prompt.head and prompt.is_cacheable(stable, contract):
        yield fault(
            stable,
            "useless_marker",
            "Only the question is marked, so another one cannot hit. Mark this block.",
        )


def _blocks(request: Request) -> list[Block]:
    blocks, start, depth = [], 0, 0
    for index, piece in enumerate(request.pieces):
        ends = [depth + place + 1 for place, kind in enumerate(piece.kinds) if kind != INNER]
        depth += len(piece.kinds)
        for number, end in enumerate(ends):
            blocks.append(Block(index, number, piece.role, start, end))
            start = end
        start = depth
    return blocks


def _at(request: Request, block: Block, cause: Cause, kind: str) -> Change:
    return Change(cause=cause, kind=kind, location=diff.path_of(request, block.piece, block.number))


def _is_tool(request: Request, block: Block) -> bool:
    return diff.name_of(request, block.piece) in diff.TOOL_MEMBERS


def _is_question(request: Request, block: Block) -> bool:
    text = diff.block_of(request, block.piece, block.number)
    return isinstance(text, str) and "?" in text


def _refuses_marker(request: Request, blocks: list[Block], depth: int) -> bool:
    block = next(block for block in blocks if block.end >= depth)
    value = diff.block_of(request, block.piece, block.number)
    return value == "" or (isinstance(value, dict) and "thinking" in str(value.get("type")))
