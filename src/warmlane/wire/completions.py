"""OpenAI's legacy Completions: one string, or token ids, or a batch of either."""

from typing import ClassVar

from msgspec import Raw
from msgspec.json import decode

from warmlane.core.prompt import BLOCK
from warmlane.wire.chat import Chat
from warmlane.wire.document import Document
from warmlane.wire.history import History, HistoryReader
from warmlane.wire.pieces import Cutter, Pieces

# A transcript grows by lines, so the start of a prompt is cut at them. Later, one turn is small beside
# what is at stake, and long strides are cheaper.
MAX_LINES = 64
STRIDE_BYTES = 4096
STRIDE_OF_IDS = 512


def cut_prompt(cutter: Cutter, raw: bytes) -> None:
    """The prompt is new in every request, so it is cut as it was sent, escapes and all."""
    cutter.begin("user")
    if raw.startswith(b"[") and not raw[1:].lstrip()[:1].isdigit():
        raw = bytes(decode(raw, type=list[Raw])[0])  # a batch goes where its first prompt is warm
    *lines, rest = raw[1:-1].split(rb"\n", MAX_LINES)
    stride = STRIDE_BYTES if raw.startswith(b'"') else STRIDE_OF_IDS
    if lines and max(map(len, lines)) > stride:
        lines = [line[start : start + stride] for line in lines for start in range(0, len(line), stride)]
    cutter.add_all(lines + [rest[start : start + stride] for start in range(0, len(rest), stride)])
    cutter.end_block(BLOCK)


class PromptReader(HistoryReader):
    def read(self, body: bytes) -> History:
        return History(Document(body), self.name, self._cut, whole=True)


class Completions(Chat):
    name = "completions"
    history = PromptReader("prompt", Pieces(cut_prompt, parses=False))
    preamble: ClassVar = {}
    settings = ()
