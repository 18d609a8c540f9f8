"""What requests for one model are like, which says what is still to come after this one."""

from msgspec import Struct

from warmlane.core.prompt import Prompt
from warmlane.core.usage import Usage

MEMORY = 500  # requests
MAX_LOOK_AHEAD = 20
HOPED_WARM_SHARE = 0.85
PRIOR_REQUESTS = 3
USUAL_OUTPUT_TOKENS = 300
MAX_SCALE = 5  # no tokenizer makes as many tokens of four bytes


class Mean(Struct, gc=False):
    total: float = 0
    weight: float = 0

    def add(self, total: float, weight: float = 1) -> None:
        self.total += total - self.total / MEMORY
        self.weight += weight - self.weight / MEMORY

    def value(self, prior: float, prior_weight: float) -> float:
        return (self.total + prior * prior_weight) / (self.weight + prior_weight)


class Traffic(Struct):
    warm: Mean
    continuing: Mean
    added: Mean  # what a turn adds to its conversation
    tokens: Mean  # the hosts' count over our estimate
    outputs: dict[int, Mean]  # by the size of the prompt
    longest_gap_s: float = 0  # after which a prompt has come back
    credit: float = 0  # what may still be spent on giving doubted hosts another try

    @classmethod
    def new(cls) -> "Traffic":
        return cls(Mean(), Mean(), Mean(), Mean(), {})

    def warm_share(self) -> float:
        usual_tokens = (self.warm.weight + 1) / (self.continuing.weight + 1)
        return self.warm.value(HOPED_WARM_SHARE, PRIOR_REQUESTS * usual_tokens)

    def look_ahead(self) -> float:
        """Requests still to come in a conversation: each keeps `warm_share` of the one before."""
        share = self.warm_share()
        return min(MAX_LOOK_AHEAD, share / (1 - share))

    def continuing_share(self) -> float:
        return self.continuing.value(0.8, 10)

    def growth(self) -> float:
        return self.added.value(0.2, 2000)

    def token_scale(self) -> float:
        return self.tokens.value(1, 100)

    def output_tokens(self, prompt: Prompt) -> float:
        alike = self.outputs.get(_size_class(prompt))
        usual = alike.value(USUAL_OUTPUT_TOKENS, 0.01) if alike else USUAL_OUTPUT_TOKENS
        return min(usual, prompt.output_limit or usual)

    def observe(
        self, prompt: Prompt, seen_tokens: int, warm_tokens: int, usage: Usage, *, continues: bool
    ) -> None:
        self.warm.add(warm_tokens, prompt.tokens)
        self.continuing.add(continues)
        if continues:
            self.added.add(prompt.tokens - seen_tokens, prompt.tokens)
        # Media and stored history are out of our sight, and say nothing about text.
        if usage.input_tokens and usage.input_tokens < MAX_SCALE * prompt.tokens and not prompt.partial:
            self.tokens.add(usage.input_tokens, prompt.tokens)
        if usage.output_tokens is not None:
            self.outputs.setdefault(_size_class(prompt), Mean()).add(usage.output_tokens)


def _size_class(prompt: Prompt) -> int:
    return prompt.tokens.bit_length() // 2
