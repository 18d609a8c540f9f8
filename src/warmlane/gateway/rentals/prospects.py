"""The prefixes that requests keep repeating, at any gateway."""

from xxhash import xxh3_64_intdigest

from warmlane.cluster.link import Link
from warmlane.core.prompt import DIGEST_BYTES
from warmlane.core.recent import Recent
from warmlane.core.renting import Prospect
from warmlane.state.flight import Flight

PER_START = 8  # of those that begin with the same segment


class Prospects:
    def __init__(self, link: Link) -> None:
        self._known: Recent[tuple[str, str, int], list[Prospect]] = Recent(5000)
        link.on(Prospect, lambda theirs, _: self.merged(theirs))

    def along(self, flight: Flight, path: str) -> list[Prospect]:
        """Those that this prompt starts with, longest first."""
        known = self._known.get(_place(flight, path)) or ()
        found = [prospect for prospect in known if flight.prompt.digests.startswith(prospect.digests)]
        return sorted(found, key=lambda prospect: -len(prospect.digests))

    def notice(self, flight: Flight, path: str, depth: int) -> None:
        if depth:
            digests = flight.prompt.digests[: depth * DIGEST_BYTES]
            self._ours(Prospect(_place(flight, path), digests, flight.plan.match.last_at))

    def merged(self, theirs: Prospect) -> Prospect:
        """Our own record of that prefix, brought up to date with another gateway's."""
        ours = self._ours(theirs)
        if theirs.last_at >= ours.last_at:
            ours.last_at, ours.tokens, ours.gap_s = theirs.last_at, theirs.tokens, theirs.gap_s
            ours.regret_usd, ours.proven = theirs.regret_usd, theirs.proven
        ours.refused_until = max(ours.refused_until, theirs.refused_until)
        return ours

    def _ours(self, new: Prospect) -> Prospect:
        known = self._known.get(new.place) or []
        for prospect in known:
            if prospect.digests == new.digests:
                return prospect
        known.sort(key=lambda each: (each.rented, each.proven, each.regret_usd, each.last_at))
        self._known.put(new.place, [*known[1 - PER_START :], new])
        return new


def _place(flight: Flight, path: str) -> tuple[str, str, int]:
    """The path holds the model and, on Vertex, the project and region."""
    start = xxh3_64_intdigest(flight.prompt.digests[:DIGEST_BYTES], flight.plan.scope)
    return flight.candidate.target.name, path.rpartition(":")[0], start
