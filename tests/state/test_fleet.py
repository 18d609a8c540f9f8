from tests.replay.samples import turn
from warmlane.catalog import Catalog
from warmlane.core.plan import Policy, Pool, Target
from warmlane.core.spending import Allowance
from warmlane.replay.ours import prompt_of
from warmlane.state.dispatcher import Dispatcher
from warmlane.state.fleet import Fleet, Ticket
from warmlane.state.flight import Caller


def test_a_tenant_with_a_long_line_does_not_keep_another_waiting():
    contract = Catalog().provider("vllm").contract("m", "chat")
    target = Target(
        name="a", model="m", account="a", self_hosted=True, contract=contract, rates=lambda *_: None
    )
    pool, dispatcher = Pool([target], Policy()), Dispatcher(now=1)
    dispatcher.replicas["a"].shadow.report(10_000)
    fleet, sent = Fleet(dispatcher), []
    for number, tenant in enumerate(["bulk"] * 5 + ["other"]):
        now, caller = 1 + number / 100, Caller(tenant)
        plan = dispatcher.plan(prompt_of(turn(number, size=8000)), pool, caller, now, Allowance())
        ticket = Ticket(plan, caller, 1, now, streamed=True)
        ticket.on_verdict = lambda ticket=ticket: sent.append(ticket)
        fleet.submit(ticket, now)
    for number in range(5):
        assert len(sent) == number + 1
        dispatcher.settle(sent[number].flight, 2 + number)
        fleet.pump(2 + number)
    assert [ticket.caller.tenant for ticket in sent].index("other") == 2
