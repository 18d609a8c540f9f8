"""A prompt as two bars on one scale: what it is made of, and what the cache did with it."""

from msgspec import Struct

from warmlane.core.attempt import Attempt
from warmlane.core.story import Story


class Part(Struct, frozen=True):
    name: str
    tokens: int
    start: float  # shares of the prompt
    width: float


class Marker(Struct, frozen=True):
    at: float
    tokens: int
    lifetime: str | None


class Picture(Struct, frozen=True, kw_only=True):
    tokens: int
    sections: list[Part]
    fates: list[Part]
    markers: list[Marker]
    broke_at: float | None  # where reading stopped, if it could have gone further


def picture_of(attempt: Attempt, story: Story | None) -> Picture | None:
    if not (tokens := attempt.input_tokens or (story.tokens if story else 0)):
        return None
    sections, markers = [], []
    if story and story.tokens:
        scale = tokens / story.tokens  # from our estimates to the host's count
        tools, head = round(story.tool_tokens * scale), round(story.head_tokens * scale)
        sections = _parts(tokens, tools=tools, system=head - tools, history=tokens)
        markers = [Marker(min(1, at / story.tokens), round(at * scale), ttl) for at, ttl in story.marks]
    read, lost = attempt.cache_read_tokens, attempt.lost_tokens or 0
    if read is None:
        fates = _parts(tokens, unreported=tokens)
    else:
        # The lost tokens were the first to be written again.
        written = (attempt.cache_write_tokens or 0) - lost
        fates = _parts(tokens, read=read, lost=lost, written=written, fresh=tokens)
    broke_at = next((part.start for part in fates if part.name == "lost"), None)
    return Picture(tokens=tokens, sections=sections, fates=fates, markers=markers, broke_at=broke_at)


def _parts(total: int, **sizes: int) -> list[Part]:
    """End to end, each cut to the room that is left: hosts' counts do not always add up."""
    parts, done = [], 0
    for name, size in sizes.items():
        if (size := min(size, total - done)) > 0:
            parts.append(Part(name, size, done / total, size / total))
            done += size
    return parts
