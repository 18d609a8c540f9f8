"""OpenAI's legacy Completions: one string, or token ids, or a batch of either."""

from typing import Any, ClassVar

from warmlane.core.prompt import BLOCK, INNER
from warmlane.wire.chat import Chat
from warmlane.wire.document import Document
from warmlane.wire.history import History, HistoryReader
from warmlane.wire.pieces import Cutter, Pieces, canonical

# A transcript grows by lines, so the start of a prompt is cut at them. Later, one turn is small beside
# what is at stake, and long strides are cheaper.
MAX_LINES = 128
STRIDE_BYTES = 4096
STRIDE_TOKENS = 64


def cut_prompt(cutter: Cutter, prompt: Any) -> None:
    cutter.begin("user")
    if isinstance(prompt, list) and prompt and not isinstance(prompt[0], int):
        prompt = prompt[0]  # a batch goes where its first prompt is warm
    if isinstance(prompt, list):
        for start in range(0, len(prompt), STRIDE_TOKENS):
            ids = prompt[start : start + STRIDE_TOKENS]
            cutter.add(canonical(ids), INNER, len(ids))
    else:
        for line in prompt.encode().split(b"\n", MAX_LINES):
            view = memoryview(line)
            for start in range(0, len(line), STRIDE_BYTES):
                cutter.add(view[start : start + STRIDE_BYTES], INNER)
    cutter.end_block(BLOCK)


class PromptReader(HistoryReader):
    def read(self, body: bytes) -> History:
        return History(Document(body), self._name, self._cut, whole=True)


class Completions(Chat):
    name = "completions"
    history = PromptReader("prompt", Pieces(cut_prompt))
    preamble: ClassVar = {}
    settings = ()
