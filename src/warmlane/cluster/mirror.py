"""Other gateways' requests go through our dispatcher too, so all know the same warmth, load and hosts."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import count

from msgspec import Struct
from msgspec.msgpack import decode, encode
from msgspec.structs import asdict, replace

from warmlane.cluster.link import Link
from warmlane.core.contract import Contract
from warmlane.core.entries import Entry
from warmlane.core.money import Rates
from warmlane.core.outcome import Outcome
from warmlane.core.plan import Policy, Pool, Target
from warmlane.core.prompt import Mark, Prompt
from warmlane.core.recent import Recent
from warmlane.state.dispatcher import Dispatcher
from warmlane.state.flight import Caller, Flight

MAX_SEGMENTS = 20_000  # of a longer prompt, only the load is shared


class Place(Struct):
    """A target in full, since a gateway may not have met a router's host, or have reloaded yet."""

    name: str
    model: str
    account: str
    self_hosted: bool
    contract: Contract
    origin: str
    host: str | None
    last_resort: bool
    rates: Rates | None


class Began(Struct, array_like=True):
    flight: int
    at: float
    scope: int
    prompt: Prompt
    place: bytes
    caller: Caller
    slot: int
    hint: int
    bets: bool
    streamed: bool


class Seated(Struct, array_like=True):
    target: str
    seat: int
    slot: int


class Accepted(Struct, array_like=True):
    flight: int
    at: float
    marks: tuple[Mark, ...]
    ttl: str | None
    manual: bool
    read: Entry | None
    rented: bool
    served_by: bytes | None


class Prefilled(Struct, array_like=True):
    flight: int
    at: float


class Ended(Struct, array_like=True):
    flight: int
    at: float
    outcome: Outcome


class Renewed(Struct, array_like=True):
    at: float
    scope: int
    prompt: Prompt
    target: str
    entries: Sequence[Entry]


class UnderWay(Struct):
    flights: set[int]


class Reporter:
    """Tells the others of our flights."""

    def __init__(self, link: Link) -> None:
        self._tell, self._numbers, self._under_way = link.tell, count(1), set[int]()
        link.on_beat.append(lambda: link.tell(UnderWay(self._under_way)))

    def dispatched(self, flight: Flight, now: float) -> None:
        plan, prompt, candidate = flight.plan, flight.plan.prompt, flight.candidate
        flight.number = number = next(self._numbers)
        self._under_way.add(number)
        if prompt.depth > MAX_SEGMENTS:
            prompt = Prompt(format=prompt.format, model=prompt.model)
        place, caller, bets = _place(candidate.target, candidate.rates), flight.caller, bool(plan.parts)
        news = Began(
            number, now, plan.scope, prompt, place, caller, flight.slot, plan.hint, bets, flight.streamed
        )
        # A conversation's second turn can find its home only through this.
        self._tell(news, urgent=candidate.target.self_hosted and not plan.match.continues)

    def seated(self, flight: Flight, seat: int) -> None:
        self._tell(Seated(flight.candidate.target.name, seat, flight.slot))

    def accepted(self, flight: Flight, served_by: Target | None) -> None:
        sent, at = flight.prompt, flight.outcome.started_at
        host = _place(served_by, None) if served_by else None
        if sent.depth <= MAX_SEGMENTS:
            read, rented = flight.candidate.read, flight.rented
            news = Accepted(flight.number, at, sent.marks, sent.ttl, sent.manual, read, rented, host)
            self._tell(news, urgent=not flight.plan.match.continues)

    def prefilled(self, flight: Flight, now: float) -> None:
        self._tell(Prefilled(flight.number, now))

    def settled(self, flight: Flight, now: float) -> None:
        if flight.number:
            self._under_way.discard(flight.number)
            self._tell(Ended(flight.number, now, flight.outcome))

    def renewed(self, scope: int, prompt: Prompt, target: str, entries: Sequence[Entry], now: float) -> None:
        if prompt.depth <= MAX_SEGMENTS:
            self._tell(Renewed(now, scope, prompt, target, entries))


class Mirror:
    """Plays the others' flights. No time counts as later than ours, so a fast clock holds up nobody."""

    def __init__(self, link: Link, dispatcher: Dispatcher, clock: Callable[[], float]) -> None:
        self._dispatcher, self._clock = dispatcher, clock
        self._flights: defaultdict[str, dict[int, Flight]] = defaultdict(dict)
        self.landed: Recent[tuple[str, int], Flight] = Recent(200)  # until their senders have explained them
        link.on(Began, self._began)
        link.on(Seated, self._seated)
        link.on(Accepted, self._accepted)
        link.on(Prefilled, self._prefilled)
        link.on(Ended, self._ended)
        link.on(Renewed, self._renewed)
        link.on(UnderWay, lambda news, sender: self._keep_only(sender, news.flights))
        link.members.on_leave.append(self._left)

    def in_flight(self) -> Counter[str]:
        """By target."""
        return Counter(f.candidate.target.name for each in self._flights.values() for f in each.values())

    def _began(self, news: Began, sender: str) -> None:
        now, dispatcher = min(news.at, self._clock()), self._dispatcher
        plan = dispatcher.follow(
            news.scope, news.prompt, _pool(news.place), news.caller, now, bets=news.bets, hint=news.hint
        )
        flight = self._flights[sender][news.flight] = dispatcher.send(
            plan, plan.candidates[0], news.caller, now
        )
        flight.foreign, flight.slot, flight.streamed = True, news.slot, news.streamed
        dispatcher.dispatched(flight, now)

    def _seated(self, news: Seated, _: str) -> None:
        if news.seat < len(seats := self._dispatcher.replicas[news.target].seats):
            seats[news.seat] = news.slot

    def _accepted(self, news: Accepted, sender: str) -> None:
        if flight := self._flights[sender].get(news.flight):
            flight.prompt = replace(flight.prompt, marks=news.marks, ttl=news.ttl, manual=news.manual)
            flight.rented, flight.outcome.started_at = news.rented, min(news.at, self._clock())
            flight.candidate.reads(flight.prompt, news.read)
            self._dispatcher.accepted(flight, _pool(news.served_by).targets[0] if news.served_by else None)

    def _prefilled(self, news: Prefilled, sender: str) -> None:
        if flight := self._flights[sender].get(news.flight):
            self._dispatcher.prefilled(flight, min(news.at, self._clock()))

    def _ended(self, news: Ended, sender: str) -> None:
        if flight := self._flights[sender].pop(news.flight, None):
            flight.outcome = replace(news.outcome, started_at=flight.outcome.started_at)
            self._dispatcher.settle(flight, min(news.at, self._clock()))
            self.landed.put((sender, news.flight), flight)

    def _renewed(self, news: Renewed, _: str) -> None:
        self._dispatcher.warmth.renew(news.scope, news.prompt, news.target, news.entries, news.at)

    def _keep_only(self, sender: str, numbers: set[int]) -> None:
        """The end of any other was lost."""
        flights = self._flights[sender]
        for number in flights.keys() - numbers:
            self._dispatcher.settle(flights.pop(number), self._clock())

    def _left(self, sender: str) -> None:
        self._keep_only(sender, set())
        del self._flights[sender]


@lru_cache(maxsize=4096)
def _place(target: Target, rates: Rates | None) -> bytes:
    fields = {name: getattr(target, name) for name in Place.__struct_fields__}
    return encode(fields | {"rates": rates, "model": target.model.encode(errors="replace").decode()})


@lru_cache(maxsize=4096)
def _pool(data: bytes) -> Pool:
    place = decode(data, type=Place)
    fields = asdict(place)
    fields["rates"] = lambda *_: place.rates
    return Pool([Target(**fields)], Policy())
