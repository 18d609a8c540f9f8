"""Probes under the caps, with patience for a host that fails now and then."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from random import Random

from msgspec import Struct

from warmlane.audit.budget import Budget, Stopped
from warmlane.audit.client import Client, Failure
from warmlane.audit.samples import Sample
from warmlane.audit.text import Conversation
from warmlane.wire.probes import Style

GREETING_TOKENS = (48, 512)
PAUSE_S = 0.05  # llama.cpp drops a connection that is reused the moment a stream ends
MAX_FAILURES = 5  # in a row
MAX_REPLAYS = 3
MAX_BACKOFF_S = 90
ADVICE = {
    401: "Check the key; --api-key-env names the variable that holds it.",
    402: "The account has no credit.",
    403: "Check that the key, named by --api-key-env, may use this model.",
    404: "Check the URL, --model and --format.",
}


@dataclass(frozen=True, kw_only=True)
class World:
    """Time, chance and the display, which tests replace."""

    clock: Callable[[], float] = time.time
    timer: Callable[[], float] = time.perf_counter
    sleep: Callable[[float], Awaitable[None]] = asyncio.sleep
    random: Random = field(default_factory=Random)
    show: Callable[[str, Budget], None] = lambda doing, budget: None


class Refused(Stopped):
    """The host will not serve such a probe, or keeps failing to."""


class Truncated(Exception):
    """The host cuts prompts down to `tokens`, which moves their start and so defeats its cache."""

    def __init__(self, tokens: int) -> None:
        self.tokens = tokens


class Primed(Struct, frozen=True):
    """A conversation that the host has seen, and its latest reply."""

    conversation: Conversation
    sample: Sample
    at: float


@dataclass
class Prober:
    client: Client
    style: Style
    budget: Budget
    world: World
    doing: str = "connecting"
    failures: int = 0
    replays: int = 0
    _streak: int = 0
    _heard: bool = False
    _greeted_tokens: int | None = None
    _shrunk: bool = False

    @property
    def output_weight(self) -> float:
        rates = self.budget.rates
        return rates.output / rates.input if rates and rates.input else 4

    async def greet(self, tokens: int) -> None:
        """A short call finds a wrong key or model, loads the model and shows the price, all for little."""
        for size in GREETING_TOKENS:
            while not (greeted := await self.cold(size)):
                pass
            self._greeted_tokens = greeted.sample.usage.input_tokens
            if self.budget.fits(tokens):  # a fee for each call makes a very short one look dear
                return

    async def cold(self, tokens: int) -> Primed | None:
        """None after a passing failure. The host may have read the prompt, so it is not sent again."""
        return await self._send(Conversation.fresh(tokens, self.world.random), self.client.subject.key)

    async def repeat(self, primed: Primed, key: str | None = None) -> Primed | None:
        conversation = primed.conversation.continued(self.world.random)
        again = await self._send(conversation, key or self.client.subject.key)
        if again is None or not self._echoes(primed.sample, again.sample):
            return again
        if not self._shrunk and (tokens := again.sample.usage.input_tokens or 0) >= 1000:
            self._shrunk = True
            raise Truncated(tokens)
        self._count_replay()
        return None

    async def wait(self, since: float, seconds: float) -> None:
        if (left := since + seconds - self.world.timer()) > 0:
            self.world.show(f"{self.doing}, waiting {left:.0f} s", self.budget)
            await self.world.sleep(left)

    def _echoes(self, first: Sample, second: Sample) -> bool:
        """A longer prompt with the very same usage was cut short, or never reached the model."""
        before, after = first.usage, second.usage
        counts = before.input_tokens not in (None, self._greeted_tokens)  # some hosts make theirs up
        same = (before.input_tokens, before.stated_usd) == (after.input_tokens, after.stated_usd)
        return counts and same and before.read_tokens == after.read_tokens

    async def _send(self, conversation: Conversation, key: str | None) -> Primed | None:
        self.budget.admit(conversation.tokens)
        self.world.show(self.doing, self.budget)
        await self.world.sleep(PAUSE_S)
        reply = await self.client.send(self.style, conversation, key)
        self._heard |= isinstance(reply, Sample) or reply.status is not None
        if reply.usage is not None:
            self.budget.settle(conversation.tokens, reply.usage)
        if isinstance(reply, Sample):
            self._streak = 0
            return Primed(conversation, reply, self.world.timer())
        if reply.replayed:
            self._count_replay()
        elif reply.status in (400, 422) and (relaxed := self.style.relaxed(reply.what)):
            self.style = relaxed
        else:
            await self._back_off(reply)
        return None

    def _count_replay(self) -> None:
        self.replays += 1
        if self.replays >= MAX_REPLAYS:
            raise Stopped("A response cache replays whole answers and hides the prompt cache; turn it off.")

    async def _back_off(self, failure: Failure) -> None:
        self.failures += 1
        self._streak += 1
        story = f"{self.client.subject.origin} {failure.what}."
        # An address that has never answered is most likely wrong.
        if not failure.transient or (not self._heard and self._streak > 1):
            raise Refused(f"{story} {_advice(failure)}")
        pause = failure.retry_after_s if failure.retry_after_s is not None else 2 ** (self._streak - 2)
        if self._streak >= MAX_FAILURES or pause > MAX_BACKOFF_S:
            raise Refused(f"{story} Try again later.")
        await self.wait(self.world.timer(), pause)


def _advice(failure: Failure) -> str:
    if failure.status is None:
        return "Check the URL."
    if 300 <= failure.status < 400:
        return "Redirects are not followed; give the final URL."
    # Gemini and xAI answer a bad key with 400.
    return ADVICE.get(failure.status, "Check the key, --model, --format and --tokens.")
