from hypothesis import given
from hypothesis import strategies as st

from warmlane.core.entries import Entry
from warmlane.core.prompt import Prompt
from warmlane.state.warmth import Visit, Warmth


def prompt(ids):
    digests = b"".join(number.to_bytes(8) for number in ids)
    return Prompt(format="chat", model="m", digests=digests, ends=list(range(1, len(ids) + 1)))


def shared(one, other):
    return next(
        (i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other))
    )


requests = st.tuples(
    st.lists(st.integers(0, 1), min_size=1, max_size=6), st.sampled_from("ab"), st.booleans()
)


@given(st.lists(requests, max_size=20))
def test_the_tree_agrees_with_a_plain_list_of_requests(history):
    warmth, lifetime = Warmth(), 7.5
    for now, (ids, target, exact) in enumerate(history):
        match = warmth.match(0, prompt(ids))
        assert match.depth == max((shared(ids, old) for old, _, _ in history[:now]), default=0)
        for name in "ab":
            live = [
                (old, e) for at, (old, t, e) in enumerate(history[:now]) if t == name and at + lifetime > now
            ]
            held = match.held(name, now)
            assert {e.depth for e in held if e.exact} == {len(o) for o, e in live if e and ids[: len(o)] == o}
            longest = max((shared(ids, old) for old, e in live if not e), default=0)
            assert max((entry.depth for entry in held if not entry.exact), default=0) == longest
        warmth.record(
            0, prompt(ids), Visit(target, {target: [Entry(len(ids), now + lifetime, lifetime, exact)]}), now
        )


def test_the_index_is_bounded_and_keeps_what_is_in_use():
    warmth = Warmth(max_bytes=50_000)
    for number in range(2, 2000):
        for ids in ([0, number, number], [0, 1]):
            warmth.record(0, prompt(ids), Visit("a", {"a": [Entry(len(ids), 1e9, 1e9, False)]}), number)
    assert warmth.size_bytes <= 50_000
    assert len(warmth.runs) < 100
    assert [warmth.match(0, prompt(ids)).depth for ids in ([0, 1], [0, 1999, 1999], [0, 2, 2])] == [
        2,
        3,
        1,
    ]


def test_a_client_that_rewrites_its_last_message_keeps_a_short_path():
    warmth = Warmth()
    for turn in range(2, 200):
        warmth.record(0, prompt([*range(turn), 1000 + turn]), Visit("a", {"a": []}), turn)
    assert len(warmth._walk(0, prompt(range(200)).digests)) == 1
