"""What models with a state or a window reuse, counted in tokens."""

import pytest

from tests.support.ledger import END, LAYOUTS, Counter, Ledger, finish, step

each_kind = pytest.mark.parametrize("kind", [kind for kind in LAYOUTS if kind != "pages"])
OPENING, THINK = [800, 801], [900]


def message(number, length=20):
    return [number] * length + [END]


def run(runtime, prompt, count=1):
    finish(runtime, sequence := Counter(prompt, count))
    return sequence


def chat(runtime, turns, between=lambda: None):
    """A template that drops each reply's reasoning. Returns the history, and what was computed."""
    history, computed = message(10, 60), []
    for turn in range(turns):
        history += message(20 + turn)
        prompt = history + OPENING + THINK
        computed.append(len(prompt) - run(runtime, prompt, 30).reused[0])
        history += OPENING + message(50 + turn, 10)
        between()
    return history, computed


@each_kind
def test_a_turn_computes_only_what_follows_the_last_question(kind):
    runtime = Ledger(600, kind=kind)
    others = iter(range(100, 200))
    _, computed = chat(runtime, 4, lambda: run(runtime, [next(others)] * 25, 5))

    assert max(computed[1:]) <= len(OPENING + message(0, 10) + message(0) + OPENING + THINK)


@each_kind
def test_a_turn_goes_on_from_a_reply_that_is_kept_whole(kind):
    runtime = Ledger(200, kind=kind)
    first = run(runtime, message(10) + OPENING, 30)

    assert run(runtime, first.tokens + message(20)).reused == [len(first.tokens) - 1]


@each_kind
@pytest.mark.parametrize("was_sent_whole", [False, True])
def test_an_edit_resumes_from_the_start_of_its_message(kind, was_sent_whole):
    runtime = Ledger(600, kind=kind)
    history, _ = chat(Ledger(600) if was_sent_whole else runtime, 4)
    run(runtime, history + OPENING)
    start = history.index(22)

    assert run(runtime, [*history[:start], 7, *history[start + 20 :]]).reused == [start]


def test_a_long_chat_in_little_memory_is_thinned_out_and_keeps_its_end():
    runtime = Ledger(8, kind="state")
    history, computed = chat(runtime, 30)
    lost = [at - runtime.cache.cached(history[: at + 1], "") for at in range(len(history))]

    assert max(computed[1:]) == len(OPENING + message(0, 10) + message(0) + OPENING + THINK)
    assert max(lost) < len(history) / 2


def test_a_crowd_does_not_push_out_the_prefix_that_it_shares():
    runtime = Ledger(6, kind="state")
    crowd = [run(runtime, message(10, 200) + message(20 + n), 20) for n in range(30)]

    assert {sequence.reused[0] for sequence in crowd[1:]} == {201}


def test_long_text_has_checkpoints_at_intervals():
    runtime = Ledger(10, kind="state")
    run(runtime, [1] * 4000)

    assert run(runtime, [1] * 2500 + [2, 2]).reused == [2048]


def test_a_window_that_holds_the_whole_prompt_is_reused_to_the_token():
    runtime = Ledger(20, kind="window")
    run(runtime, [1, 2, 3, 4, 5])

    assert run(runtime, [1, 2, 3, 9, 9]).reused == [3]


def test_a_windows_memory_stays_flat():
    runtime, most = Ledger(400, max_rows=16, kind="window"), 0
    scheduler = runtime.scheduler()
    scheduler.add(Counter([5] * 300, 300))
    while not scheduler.is_idle:
        step(scheduler, runtime)
        most = max(most, 400 - runtime.free)

    assert most <= 8


def test_an_encoder_keeps_nothing():
    runtime = Ledger(20, reuses=False)
    run(runtime, range(30))

    assert runtime.free == 20
