"""The scheduler and the cache, over a runtime whose blocks hold tokens instead of numbers."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.ledger import LAYOUTS, Counter, Ledger, finish, step

bits = st.lists(st.integers(0, 1), min_size=1, max_size=22)
arrivals = st.tuples(
    bits, st.integers(1, 10), st.sampled_from(["", "", "other"]), bits.map(lambda b: b[1:5])
)


@pytest.mark.parametrize("kind", LAYOUTS)
@given(st.lists(arrivals | st.integers(0, 9), max_size=30), st.integers(0, 40), st.integers(8, 40))
def test_any_mix_of_arrivals_and_cancellations_finishes_and_returns_every_block(
    kind, plan, spare, rows
):
    blocks = LAYOUTS[kind].sequence_blocks(32, rows) + spare
    runtime = Ledger(blocks, rows, max_sequences=4, kind=kind)
    scheduler, live = runtime.scheduler(), []
    for action in plan:
        if isinstance(action, tuple):
            prompt, count, salt, guess = action
            live.append(Counter(prompt, count, salt=salt, guess=guess))
            scheduler.add(live[-1])
        elif action < len(live):
            scheduler.remove(live.pop(action))
        if not scheduler.is_idle:
            step(scheduler, runtime)
    for _ in range(2000):
        if not scheduler.is_idle:
            step(scheduler, runtime)

    assert all(len(sequence.tokens) == sequence.goal for sequence in live)
    assert runtime.cache.usage() == 0
    runtime.cache.forget("")
    runtime.cache.forget("other")
    assert runtime.free == blocks


def test_reuse_is_exact_to_the_token_and_stops_before_the_last():
    runtime = Ledger(20)
    finish(runtime, Counter(range(10, 21)))
    partly, again = Counter([*range(10, 16), 99, 98]), Counter(range(10, 21))
    salted = Counter(range(10, 21), salt="tenant")
    finish(runtime, partly, again, salted)

    assert (partly.reused, again.reused, salted.reused) == ([6], [10], [0])


@pytest.mark.parametrize("kind", LAYOUTS)
def test_requests_that_arrive_together_compute_their_prefix_once(kind):
    runtime = Ledger(200, kind=kind)
    finish(runtime, *(Counter([*range(101), 500 + n, 0]) for n in range(6)))

    assert runtime.rows == 101 + 6 * 2


def test_the_least_recently_used_prefix_is_evicted_first():
    runtime = Ledger(7)
    old, recent = list(range(100, 108)), list(range(200, 208))
    for prompt in (recent, old, [*recent, 5], range(300, 316)):
        finish(runtime, Counter(prompt))

    assert (runtime.cache.cached([*old, 0], ""), runtime.cache.cached([*recent, 0], "")) == (0, 8)


def test_the_youngest_is_preempted_when_memory_is_short():
    first, second = Counter([5] * 8, 16), Counter([6] * 8, 16)
    finish(Ledger(6), first, second)

    assert len(first.reused) == 1 < len(second.reused)
    assert len(second.tokens) == 24


def test_a_long_prompt_holds_up_neither_a_stream_nor_a_short_prompt():
    runtime = Ledger(400)
    scheduler = runtime.scheduler()
    stream, long, short = Counter([1], 99), Counter([2] * 1000), Counter([3] * 20)
    for sequence in (stream, long, short):
        scheduler.add(sequence)
        work = step(scheduler, runtime)

    assert (len(stream.tokens), len(short.tokens)) == (4, 21)
    assert long in [item.sequence for item in work]


def test_a_request_with_many_prompts_leaves_slots_for_others():
    runtime = Ledger(100)
    scheduler = runtime.scheduler()
    for n in range(50):
        scheduler.add(Counter([n], 20, owner="batch"))
    step(scheduler, runtime)
    scheduler.add(late := Counter([77]))
    step(scheduler, runtime)

    assert len(late.tokens) == 2


def test_an_encoder_takes_whole_texts_in_small_steps_and_a_query_waits_for_one():
    runtime = Ledger(3000, max_rows=4096, max_sequences=64, reuses=False)
    runtime.traits = replace(runtime.traits, causal=False, max_logits=64)
    scheduler = runtime.scheduler()
    for length in (*[100] * 12, 2000, *[100] * 4):
        scheduler.add(Counter([1] * length, owner="indexer"))
    scheduler.add(Counter([2] * 50, owner="asker"))
    steps = []
    while not scheduler.is_idle:
        steps.append([len(item.feed.tokens) for item in step(scheduler, runtime)])

    assert steps == [[100] * 5, [50, *[100] * 4], [100] * 3, [2000], [100] * 4]
