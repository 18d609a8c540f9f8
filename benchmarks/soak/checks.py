"""What must hold after a run. Each check gives its violations, as text."""

from collections import Counter, defaultdict
from itertools import pairwise
from statistics import median

MAX_UNREAD_BYTES = 64 * 2**20  # the kernel's buffers on two connections, and ours
MAX_BARRED_S = 120
MEMORY_GROWTH = 0.05
EXPECTED = {
    "vanish_at_once": "left",
    "vanish_in_stream": "left",
    "stop_reading": "dropped",
    "stop_sending": "dropped",
}


def hung(book):
    yield from (entry for entry in book.entries if entry.outcome == "hung")
    yield from (f"a host still serves request {nonce}" for nonce, _ in book.open_visits)


def misdelivered(book):
    return (entry for entry in book.entries if entry.outcome == "misdelivered")


def failures_seen(book):
    """Only a stream that its host cut may fail, and then it must not pass for a whole one."""
    for entry in book.entries:
        if entry.outcome in ("hung", "misdelivered"):
            continue
        if entry.outcome == "asked to wait" and not entry.visits:  # a full fleet's waiting room
            continue
        if entry.outcome != ("cut" if entry.was_cut else EXPECTED.get(entry.habit, "ok")):
            # SIGTERM may turn a request away, but must see it through once a host has it.
            stopped = [each.signal for each in book.outages if each.touches(entry)]
            excused = "SIGKILL" in stopped or (stopped and not entry.visits)
            if not (excused and entry.outcome in ("cut", "no reply")):
                yield entry


def buffered(hosts):
    return (f"{host.most_unread} bytes" for host in hosts if host.most_unread > MAX_UNREAD_BYTES)


def barred(book, hosts):
    """The first gateway's clock is the one that jumps."""
    visits = [visit for entry in book.entries if entry.gateway == 0 for visit in entry.visits]
    start, end = book.entries[0].began_at, book.entries[-1].began_at
    for host in hosts:
        times = sorted([start, end, *(visit.at for visit in visits if visit.host == host.number)])
        if (gap_s := max(later - earlier for earlier, later in pairwise(times))) > MAX_BARRED_S:
            yield f"host {host.number} got nothing for {gap_s:.0f} s"


def memory_growth(series):
    """Bounded caches fill first, so the last quarter of the run is compared with the one before."""
    quarter = len(series) // 4
    before, last = median(series[-2 * quarter : -quarter]), median(series[-quarter:])
    if last > before * (1 + MEMORY_GROWTH):
        yield f"from {before:.0f} MB to {last:.0f} MB"


class Audit:
    """The ledger's rows against the hosts' own account, request by request."""

    def __init__(self, book, rows, loss_window_s):
        self._loss_window_s = loss_window_s
        self.wrong, self.results = [], Counter(row[1] for row in rows)
        self.hosts_total, self.lost_total = Counter(), Counter()
        self.ledger_total = _total(row[3:] for row in rows if row[1] == "ok")
        self.oldest_loss_s = 0.0
        self._kills = [each for each in book.outages if each.signal == "SIGKILL"]
        self._rows = defaultdict(list)
        for row in rows:
            self._rows[row[0]].append(row[1:])
        self._lost, nameless = Counter(), 0
        for entry in book.entries:
            nameless += self._check(entry)
        self._check_nameless(nameless)

    def _check(self, entry):
        """True if it must have rows, though its client never learnt under which id."""
        rows = self._rows.pop(entry.request_id, [])
        completed = Counter(visit.usage for visit in entry.visits if visit.usage)
        booked = Counter(row[2:] for row in rows if row[0] == "ok")
        self.hosts_total += _total(completed.elements())
        is_whole = (
            booked == completed
            and len(rows) >= len(entry.visits)
            and sum(row[1] for row in rows) == bool(entry.visits)
        )
        if is_whole:
            return False
        kills = [kill for kill in self._kills if kill.touches(entry, self._loss_window_s)]
        if kills and not booked - completed:
            self._lost += completed - booked
            self.lost_total += _total((completed - booked).elements())
            self.oldest_loss_s = max(self.oldest_loss_s, kills[0].began_at - entry.ended_at)
            return False
        if entry.request_id is None and not completed:
            return True
        later = [kill.began_at - entry.ended_at for kill in self._kills if kill.began_at > entry.ended_at]
        self.wrong.append(f"{entry} has the rows {rows}; the next kill -9 came {later[:1]} s after it")
        return False

    def _check_nameless(self, count):
        if len(self._rows) < count:
            self.wrong.append(f"{count} clients left before a reply, but {len(self._rows)} have rows")
        # A killed gateway may have booked a reply that never reached its client.
        booked = Counter(row[2:] for rows in self._rows.values() for row in rows if row[0] == "ok")
        self.lost_total -= _total((booked & self._lost).elements())
        self.wrong += [f"no host completed the row {counts}" for counts in booked - self._lost]
        if self.ledger_total + self.lost_total != self.hosts_total:
            self.wrong.append(f"the hosts' totals are {self.hosts_total}, the ledger's {self.ledger_total}")


def unreported(rows, totals):
    """`warmlane report` reads rollups, which must agree with the rows."""
    for column, name in enumerate(("input_tokens", "cache_read_tokens", "output_tokens"), 3):
        if (in_rows := sum(row[column] or 0 for row in rows)) != totals[name]:
            yield f"{name}: {in_rows} in the rows, {totals[name]} in the report"


def faults_logged(gateways):
    return (line for gateway in gateways for line in gateway.log if line.lstrip().startswith('File "'))


def _total(usages):
    total = Counter()
    for usage in usages:
        total["attempts"] += 1
        for name, tokens in zip(("input", "cached", "output"), usage, strict=True):
            total[name] += tokens or 0
    return total
