from warmlane.state.shadow import Shadow


def shadow_of(capacity):
    shadow = Shadow(first_slot=1)
    shadow.report(capacity)
    return shadow


def serve(shadow, slot, tokens, now=0, shares=(0, 0)):
    shadow.start(slot, tokens, *shares, now)
    shadow.finish(slot, now)


def test_the_oldest_loses_its_tail_and_a_running_prompt_nothing():
    shadow = shadow_of(1000)
    shadow.start(1, 400, 0, 0, 0)
    serve(shadow, 2, 400)
    serve(shadow, 3, 300)
    assert [shadow.kept(slot) for slot in (1, 2, 3)] == [400, 300, 300]


def test_a_shared_prefix_counts_once():
    shadow = shadow_of(1000)
    serve(shadow, 1, 700)
    serve(shadow, 2, 700, shares=(1, 600))
    assert (shadow.used, shadow.kept(1), shadow.kept(2)) == (800, 700, 700)


def test_room_is_what_is_free_or_long_idle():
    shadow = shadow_of(1000)
    serve(shadow, 1, 300, now=10)
    serve(shadow, 2, 500, now=20)
    assert [shadow.room(idle_before=at) for at in (5, 15, 25)] == [200, 500, 1000]


def test_an_unstated_capacity_is_learnt_from_misses():
    shadow = shadow_of(None)
    for depth in (5000, 900):
        shadow.missed(depth)
        assert shadow.capacity is None
    shadow.missed(1000)
    assert shadow.capacity == 1000


def test_prompts_that_outlive_the_stated_capacity_raise_it_unless_others_do_not():
    for found, grows in (([True] * 3, True), ([True, True, False, True], False)):
        shadow = shadow_of(1000)
        for slot in range(1, 11):
            serve(shadow, slot, 500)
        for slot, each in enumerate(found, 1):
            shadow.sought(slot, found=each)
        assert (shadow.capacity > 1000) == grows
