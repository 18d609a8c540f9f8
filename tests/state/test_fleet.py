from math import inf

import pytest
from msgspec.structs import replace

from tests.replay.samples import turn
from warmlane.catalog import Catalog
from warmlane.core import admission
from warmlane.core.plan import Policy, Pool, Target
from warmlane.core.speed import Speed
from warmlane.core.spending import Allowance
from warmlane.replay.ours import prompt_of
from warmlane.state import fleet
from warmlane.state.dispatcher import Dispatcher
from warmlane.state.flight import Caller
from warmlane.state.line import Ticket


class OneReplica:
    """Its cache holds one of these prompts."""

    def __init__(self):
        contract = Catalog().provider("vllm").contract("m", "chat")
        target = Target(
            name="a", model="m", account="a", self_hosted=True, contract=contract, rates=lambda *_: None
        )
        self.pool, self.dispatcher = Pool([target], Policy()), Dispatcher(now=1)
        self.dispatcher.replicas["a"].shadow.report(10_000)
        self.fleet, self.decided = fleet.Fleet(self.dispatcher), []

    def submit(self, number, tenant=None, size=8000):
        now, caller = 1 + number / 100, Caller(tenant)
        plan = self.dispatcher.plan(prompt_of(turn(number, size=size)), self.pool, caller, now, Allowance())
        ticket = Ticket(plan, caller, 1, now, streamed=True)
        ticket.on_verdict = lambda: self.decided.append(ticket)
        self.fleet.submit(ticket, now)
        return ticket

    def finish(self, number):
        self.dispatcher.settle(self.decided[number].flight, 2 + number)
        self.fleet.pump(2 + number)


def test_a_tenant_with_a_long_line_does_not_keep_another_waiting():
    one = OneReplica()
    for number, tenant in enumerate(["bulk"] * 5 + ["other"]):
        one.submit(number, tenant)
    for number in range(5):
        assert len(one.decided) == number + 1
        one.finish(number)
    assert [ticket.caller.tenant for ticket in one.decided].index("other") == 2


def test_a_shorter_prompt_passes_one_that_came_just_before():
    one = OneReplica()
    first, _, shorter = one.submit(0), one.submit(1, size=9000), one.submit(2, size=7000)
    one.finish(0)
    assert one.decided == [first, shorter]


@pytest.mark.parametrize(("idle_s", "verdict"), [(0.5, "waiting"), (10, "go")])
def test_a_short_line_does_not_wait_out_the_rare_long_pause(idle_s, verdict):
    one = OneReplica()
    sessions = one.dispatcher.replicas.sessions_of(one.submit(0).plan)
    for pause_s in [1] * 80 + [100] * 20:
        sessions.came_back(8000, pause_s, 1)
    one.finish(0)
    one.submit(100, size=50)  # at second 2, so that the replica is not idle
    assert one.submit(100 + int(100 * idle_s)).verdict == verdict


def test_a_newcomer_costs_the_same_however_long_the_line(monkeypatch):
    one, looks = OneReplica(), []
    for number in range(300):
        one.submit(number)
    due_at = Ticket.due_at.fget
    monkeypatch.setattr(Ticket, "due_at", property(lambda ticket: looks.append(ticket) or due_at(ticket)))
    monkeypatch.setattr(one.dispatcher, "rechoose", lambda *args: looks.append(args))
    one.submit(300)
    assert len(looks) < 20
    assert len(one.fleet.room) == 300


def test_past_the_bound_the_tenant_with_most_waiting_loses_its_newest(monkeypatch):
    monkeypatch.setattr(fleet, "MAX_QUEUED_BYTES", 3)
    one = OneReplica()
    tickets = [one.submit(number, tenant) for number, tenant in enumerate(["bulk"] * 4 + ["other"])]
    assert [ticket.verdict for ticket in tickets] == ["go", "waiting", "waiting", "refused", "waiting"]


def test_a_line_is_hurried_sooner_if_long_later_if_caches_turn_over_slowly_and_not_for_ever():
    sessions = admission.Sessions()

    def hurry_at(waiting, capacity):
        return sessions.hurry_at([(0, 1000)] * waiting, 0, capacity, 0.01, deadline_s=240)

    assert 0 < hurry_at(10, 1000) < hurry_at(1, 1000) < 360 < hurry_at(1, 100_000)
    sessions.admit(10_000, 1, cold=True)
    assert hurry_at(10, 1000) == inf
    sessions.admit(10_000, 1, cold=False)
    assert hurry_at(10, 1000) < 360


@pytest.mark.parametrize(("backlog", "chosen"), [(1000, "a"), (10_000, "b")])
def test_an_evicted_conversation_leaves_its_home_for_a_shorter_wait(backlog, chosen):
    one = OneReplica()
    one.submit(0)
    one.finish(0)
    one.dispatcher.replicas["a"].shadow.shrink_to(0)
    one.dispatcher.loads["a"].start(backlog, 3)
    [home] = one.pool.targets
    pool = Pool([home, replace(home, name="b", account="b")], Policy())
    plan = one.dispatcher.plan(prompt_of(turn(0, size=8000)), pool, Caller(), 3, Allowance())
    assert plan.match.home == "a"
    assert plan.candidates[0].target.name == chosen


def test_work_behind_the_first_prefill_counts_whatever_the_speed():
    one = OneReplica()
    first, second = one.submit(0, size=3000), one.submit(1, size=3000)
    replica = one.dispatcher.replicas["a"]
    assert replica.ahead(Speed(), now=1000) == second.flight.backlog > 0
    one.dispatcher.prefilled(first.flight, 1000)
    assert replica.ahead(Speed(), now=2000) == 0


def test_a_hurried_line_is_not_poured_into_an_engine_whose_speed_is_unknown(monkeypatch):
    monkeypatch.setattr(fleet.Fleet, "_is_late", lambda _, line, *__: setattr(line, "hurry_at", 0) or True)
    one = OneReplica()
    for number in range(10):
        one.submit(number)
    assert len(one.decided) == 1
    one.dispatcher.prefilled(one.decided[0].flight, 2)
    one.fleet.pump(2)
    assert len(one.decided) == 2
