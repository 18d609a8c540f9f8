"""What every wire format provides: bytes to a Prompt, a reply to an Outcome, an error to bytes."""

import re
from abc import ABC, abstractmethod
from itertools import accumulate, chain, compress
from operator import attrgetter
from typing import Any, ClassVar

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from warmlane.core.contract import Format, Reporting
from warmlane.core.outcome import Outcome
from warmlane.core.prompt import Mark, Prompt
from warmlane.wire import objects
from warmlane.wire.document import TOO_DEEP, Document, TooComplexError
from warmlane.wire.history import History, HistoryReader
from warmlane.wire.pieces import Piece, Pieces, canonical, ttl_of
from warmlane.wire.values import MAX_TOKENS, number

MAX_COUNTS = 64  # names in one reply's usage
SALT_FIELDS = ("cache_salt", "extra_key", "user_id", "prompt_cache_isolation_key")
CACHE_OPTIONS = (
    *("cache_control", "cacheControl", "cache_prompt", "thinking", "thread", "compaction"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
)

_FIELDS_OF = attrgetter("digests", "sizes", "kinds", "marks", "refs")


class Request(Struct):
    """An inference request as it came, and what we read in it."""

    wire: "WireFormat"
    head: dict[str, Piece]  # by the member that each comes from
    history: History
    prompt: Prompt
    streamed: bool

    @property
    def document(self) -> Document:
        return self.history.document

    @property
    def pieces(self) -> list[Piece]:
        return [*self.head.values(), *self.history.pieces]

    @property
    def tool_segments(self) -> int:
        return len(self.head["tools"].kinds) if "tools" in self.head else 0

    def span_of(self, piece: int) -> tuple[int, int]:
        if piece < len(self.head):
            return self.document.span(list(self.head)[piece])
        return self.history.span_of(piece - len(self.head))


class Tally(Struct):
    """What a reply has said so far."""

    outcome: Outcome
    reporting: Reporting
    counts: dict[str, Any] = {}  # in the format's own words; later events overwrite earlier ones
    made: list[int] = []  # keys of the objects that it names as new
    keeps_objects: bool = False  # if not, `made` stays empty

    def update(self, counts: dict[str, Any]) -> None:
        if len(self.counts) > MAX_COUNTS:
            self.counts.clear()
        self.counts.update(counts)


class WireFormat(ABC):
    name: ClassVar[Format]
    history: ClassVar[HistoryReader]
    preamble: ClassVar[dict[str, Pieces]]  # the members that the model reads before the history, in order
    settings: ClassVar[tuple[str, ...]] = ()  # members whose change loses the whole cache
    object_fields: ClassVar[tuple[str, ...]] = ()  # members that name state on the upstream
    text_type: ClassVar[bytes] = b"text"  # of the block that a plain string stands for
    notable: ClassVar[re.Pattern[bytes]]  # finds the stream events that are worth parsing
    repeated: ClassVar[bytes | None] = None  # marks events of which only the last is worth parsing
    token: ClassVar[re.Pattern[bytes]]  # finds the first output

    def __init__(self) -> None:
        # Most requests have none of these, and are spared the work.
        self._options = frozenset((*SALT_FIELDS, *CACHE_OPTIONS, *self.settings, *self.object_fields))

    def read(self, body: bytes, path_model: str | None = None, path_streams: bool = False) -> Request:
        try:
            history = self.history.read(body)
            document = history.document
            model = path_model or document.get("model")
            head = self.head(document)
            pieces = [*head.values(), *history.pieces]
            prompt = _assemble(self.name, model if isinstance(model, str) else "", pieces)
            prompt.output_limit = self.output_limit(document)
            if not self._options.isdisjoint(document.fields) or prompt.marks:
                self.read_options(document, prompt)
            return Request(self, head, history, prompt, path_streams or document.get("stream") is True)
        except RecursionError:  # building a value takes a little more stack than checking it did
            raise TooComplexError(TOO_DEEP) from None

    def head(self, document: Document) -> dict[str, Piece]:
        return {name: cut(raw) for name, cut in self.preamble.items() if (raw := document.fields.get(name))}

    def output_limit(self, document: Document) -> int | None:
        for name in ("max_tokens", "max_completion_tokens", "max_output_tokens"):
            if name in document.fields and (limit := number(document.get(name), MAX_TOKENS)) is not None:
                return int(limit)
        return None

    def read_options(self, document: Document, prompt: Prompt) -> None:
        prompt.salt = digest_of(document, SALT_FIELDS)
        prompt.settings = digest_of(document, self.settings)
        prompt.cache_key = digest_of(document, ("prompt_cache_key",))
        for name in self.object_fields:
            named = document.get(name)
            if isinstance(named := named.get("id") if isinstance(named, dict) else named, str):
                prompt.refs = (objects.id_key(named), *prompt.refs)
                prompt.partial = prompt.partial or name != "container"
        if isinstance(options := document.get("prompt_cache_options"), dict):
            prompt.ttl, prompt.manual = ttl_of(options), options.get("mode") == "explicit"
        if self.name != "gemini" and isinstance(marker := document.get("cache_control"), dict):
            prompt.marks += (Mark(prompt.markable_at(prompt.depth), ttl_of(marker)),)
        if document.get("cache_prompt") is False:
            prompt.manual = True
        chosen = (
            prompt.ttl or any(mark.ttl for mark in prompt.marks) or document.get("prompt_cache_retention")
        )
        prompt.keeps_lifetime = bool(chosen or (isinstance(options, dict) and options.get("mode")))

    @abstractmethod
    def note(self, tally: Tally, event: dict[str, Any]) -> None:
        """Take what matters from one stream event, or from a whole reply."""

    @abstractmethod
    def count(self, tally: Tally) -> None:
        """Fill in the outcome's usage from the counts."""

    @abstractmethod
    def error(self, status: int, code: str, message: str) -> dict[str, Any]:
        """An error of ours, in the shape that this format's clients parse."""


def digest_of(document: Document, names: tuple[str, ...]) -> int:
    if document.fields.keys().isdisjoint(names):
        return 0
    text = canonical({name: document.get(name) for name in names})
    return 0 if text == b"[]" else xxh3_64_intdigest(text)


def _assemble(name: Format, model: str, pieces: list[Piece]) -> Prompt:
    if not pieces:
        return Prompt(format=name, model=model)
    digests, sizes, kinds, marks, refs = zip(*map(_FIELDS_OF, pieces), strict=True)
    prompt = Prompt(
        format=name,
        model=model,
        digests=b"".join(digests),
        ends=list(accumulate(chain.from_iterable(sizes))),
        kinds=b"".join(kinds),
        answers_tools=pieces[-1].role == "tool",
    )
    for piece in pieces:
        if piece.role == "model":
            break
        if piece.role == "system" and prompt.head == prompt.opening:
            prompt.head += len(piece.kinds)
            prompt.attribution ^= piece.attribution
        prompt.opening += len(piece.kinds)
    if any(marks):
        marked = compress(zip(accumulate(map(len, kinds), initial=0), marks, strict=False), marks)
        prompt.marks = tuple([Mark(start + mark.depth, mark.ttl) for start, some in marked for mark in some])
    if any(refs):
        prompt.refs = tuple(chain.from_iterable(refs))[::-1]
    return prompt
