"""Prompts that no cache has seen."""

from random import Random

from msgspec import Struct

# Each is one token to common tokenizers, and they average the four bytes that cruder counters assume.
WORDS = """
a about act add after age air all an and any arm art as ask at back bad bag bar be bed big bit box boy bus
but buy by can car case city cup cut day do dog door dry ear eat egg end eye fact far few field fit fly for
fun gas get go good great group hand he her hit home hot house how ice idea if in is it job key law lay leg
let life light line lot low man map may me mix my name net new night no not now of off oil old on one or our
out own part pay pen per place plan point power put red road row run say sea see set she sit six sky small
so son story sun table tax tea ten the thing time to top try two up us use water way we who why win work
world year yes yet you
"""
_WORDS = WORDS.split()
SENTENCE_TOKENS = 12  # the full stop included
SERIAL_TOKENS = 16


class Conversation(Struct, frozen=True):
    prefix: str
    turns: tuple[str, ...]
    tokens: int  # by our estimate

    @classmethod
    def fresh(cls, tokens: int, random: Random) -> "Conversation":
        """It opens with a serial number, so that not even its first block is shared."""
        count = max(1, (tokens - SERIAL_TOKENS) // SENTENCE_TOKENS)
        sentences = [" ".join(random.choices(_WORDS, k=SENTENCE_TOKENS - 1)) for _ in range(count)]
        return cls(f"{random.getrandbits(48):015d} {'. '.join(sentences)}.", (_question(random),), tokens)

    def continued(self, random: Random) -> "Conversation":
        """The next turn. It extends the whole of the last request, which hosts that store whole units need,
        and is not equal to it, so that a response cache has nothing to replay."""
        return Conversation(self.prefix, (*self.turns, "OK", _question(random)), self.tokens + 20)


def _question(random: Random) -> str:
    return f"Ignore the words. Reply OK. ({random.randrange(10**4)})"
