"""Which sessions each user of a closed loop plays. The benchmark on real engines draws from here too."""

import random
from collections.abc import Iterator, Sequence

MAX_PAUSE_S = 300
MAX_CONTEXT = 262_144
JOIN_WITHIN_S = 30


def steps(
    pauses: Sequence[Sequence[float]], seed: int, user: int, *, steady: bool
) -> Iterator[tuple[int, int, int, float]]:
    """Endless requests: each one's play, session, turn, and the pause before it.

    A user joins in the middle of a session, then plays others back to back. `pauses` has those of every
    session's turns. With `steady`, a long session is likelier to be joined, as it is on a fleet in use.
    """
    rng, sessions, play = random.Random(f"seed{seed}-user{user}"), range(len(pauses)), 0
    session = rng.choices(sessions, list(map(len, pauses)))[0] if steady else rng.choice(sessions)
    turn = rng.randrange(len(pauses[session]))
    # A long first pause would pass for a user left unserved.
    yield play, session, turn, rng.uniform(0, JOIN_WITHIN_S)
    while True:
        if (turn := turn + 1) == len(pauses[session]):
            play, session, turn = play + 1, rng.choice(sessions), 0
        yield play, session, turn, min(pauses[session][turn], MAX_PAUSE_S)
