import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso import RequestError
from sayso._kernels import Processor, instruction_sets
from sayso.sampling.candidates import Candidates
from sayso.sampling.dry import Dry
from sayso.sampling.feedback import AdaptiveP, GenerousMirostat, Mirostat1, Mirostat2
from sayso.sampling.filters import (
    AtLeast,
    ExcludeTopChoices,
    MinP,
    TailFree,
    TopA,
    TopK,
    TopNSigma,
    TopP,
    Typical,
)
from sayso.sampling.history import History
from sayso.sampling.penalties import (
    EVERYTHING,
    DecayingPenalty,
    OccurrencePenalty,
    RepetitionPenalty,
)
from sayso.sampling.reshaping import DynamicTemperature, Smoothing, Temperature
from sayso.sampling.sampler import Sampler

A, B, C, D, E, F = range(6)
LOGITS = np.array([2, 1.5, 1, 0, -1, -3], np.float32)
PROCESSOR = Processor(instruction_sets()[0], 1)
DRAWS = 2000


def history_of(prompt, generated=(), seed=0):
    history = History(prompt, seed, 0, 6)
    for token in generated:
        history.append(token)
    return history


def draw(sampler, history):
    narrowing = sampler.prepare(LOGITS, history)
    return sampler.choose(narrowing, PROCESSOR.narrow([narrowing])[0], history)


def assert_draws_follow(sampler, expected):
    counts = Counter(draw(sampler, history_of([F], seed=seed)) for seed in range(DRAWS))
    for token, p in enumerate([*expected, *[0] * (6 - len(expected))]):
        assert abs(counts[token] - DRAWS * p) <= 4 * math.sqrt(DRAWS * p * (1 - p))


WORKED_EXAMPLES = pytest.mark.parametrize(
    ("stages", "expected"),
    [
        ([], [0.4616, 0.2800, 0.1698, 0.0625, 0.0230, 0.0031]),
        ([Temperature(0.5)], [0.6561, 0.2414, 0.0888, 0.0120, 0.0016, 0.00003]),
        ([Temperature(0)], [1]),
        ([TopK(2)], [0.6225, 0.3775]),
        ([TopP(0.8)], [0.5065, 0.3072, 0.1863]),
        ([TopP(0)], [1]),
        ([MinP(0.1)], [0.4740, 0.2875, 0.1744, 0.0641]),
        ([Temperature(0.5), TopP(0.8)], [0.7311, 0.2689]),
        ([TopP(0.8), Temperature(0.5)], [0.6652, 0.2447, 0.0900]),
        ([DynamicTemperature(1, 0.5, 1)], [0.4164, 0.2765, 0.1836, 0.0810, 0.0357, 0.0069]),
        ([Smoothing(0.3, 1)], [0.3292, 0.3054, 0.2439, 0.0992, 0.0221, 0.0002]),
        ([Smoothing(0.3, 2)], [0.3501, 0.3310, 0.2594, 0.0579, 0.0016]),
        ([TopA(0.9)], [0.6225, 0.3775]),
        ([TopA(100)], [1]),
        ([TailFree(0.9)], [0.5065, 0.3072, 0.1863]),
        ([TailFree(0)], [1]),
        ([Typical(0.4)], [0, 0.6225, 0.3775]),
        ([Typical(0.4, most=1)], [0, 1]),
        ([TopNSigma(1)], [0.5065, 0.3072, 0.1863]),
        ([ExcludeTopChoices(0.15, 1)], [0, 0, 0.6572, 0.2418, 0.0889, 0.0120]),
        ([ExcludeTopChoices(0.3, 1)], [0.4616, 0.2800, 0.1698, 0.0625, 0.0230, 0.0031]),
        ([AtLeast(2, TopP(0))], [0.6225, 0.3775]),
    ],
    ids=str,
)


@WORKED_EXAMPLES
def test_a_stage_gives_the_worked_examples_distribution(stages, expected):
    candidates = Candidates(np.arange(6, dtype=np.int32)[::-1], LOGITS[::-1].astype(float))
    for stage in stages:
        candidates = stage.apply(candidates, history_of([F]))

    shares = np.bincount(candidates.ids, np.exp(candidates.logprobs()), 6)
    assert shares == pytest.approx([*expected, *[0] * (6 - len(expected))], abs=6e-5)


@WORKED_EXAMPLES
@pytest.mark.parametrize("first", [[], [TopK(6)]], ids=["kernels", "numpy"])
def test_draws_follow_the_expected_distribution(first, stages, expected):
    assert_draws_follow(Sampler([*first, *stages], {}), expected)


@pytest.mark.parametrize(
    ("stage", "expected"),
    [
        (ExcludeTopChoices(0.15, 0.5), [0.2308, 0.1400, 0.4135, 0.1521, 0.0560, 0.0076]),
        (Mirostat1(1.5, 0.1, 6), [0.5065, 0.3072, 0.1863]),
        (Mirostat2(1.5, 0.1), [0.5065, 0.3072, 0.1863]),
        (GenerousMirostat(1.5, 0.1), [0.4740, 0.2875, 0.1744, 0.0641]),
        (AdaptiveP(0.3, 0.9), [0.1061, 0.6711, 0.1882, 0.0212, 0.0083, 0.0051]),
    ],
    ids=str,
)
def test_stages_that_draw_follow_the_expected_distribution(stage, expected):
    assert_draws_follow(Sampler([stage], {}), expected)


@pytest.mark.parametrize(
    ("stage", "state"),
    [
        (Mirostat1(1.5, 0.1, 6), [2.9797]),
        (Mirostat2(1.5, 0.1), [2.9797]),
        (GenerousMirostat(1.5, 0.1), [2.9702]),
        (AdaptiveP(0.3, 0.9), [2.98, 10]),
    ],
    ids=str,
)
def test_the_state_after_drawing_b_and_after_going_back(stage, state):
    histories = (history_of([F], seed=seed) for seed in range(100))
    history = next(each for each in histories if draw(Sampler([stage], {}), each) == B)
    history.append(B)

    assert history.recall(()) == pytest.approx(state, abs=1e-4)
    history.go_back(1)
    assert history.recall(()) == ()


def test_any_chain_to_one_distribution_draws_the_same_token():
    chains = [[Temperature(0.7)], [TopK(6), Temperature(0.7)], [Temperature(0.7), TopP(1), TopK(9)]]

    for seed in range(100):
        assert len({draw(Sampler(chain, {}), history_of([F], seed=seed)) for chain in chains}) == 1


def dry(window=EVERYTHING, breakers=()):
    return Dry(
        multiplier=0.8,
        base=1.75,
        allowed_length=2,
        window=window,
        breakers=breakers,
        piece=lambda id: b"ABCDEF"[id : id + 1],
    )


@pytest.mark.parametrize(
    ("penalties", "history", "changed"),
    [
        (
            [RepetitionPenalty(1.2, 3), OccurrencePenalty(0.3, 0.1, 3)],
            ([B, A, A], [E]),
            {A: 1.1667, E: -1.6},
        ),
        (
            [RepetitionPenalty(1.2, 4, 0.5), OccurrencePenalty(0.1, 0, 4)],
            ([C, A, E, B], [B]),
            {A: 1.7182, B: 1.15, E: -1.2},
        ),
        (
            [DecayingPenalty(0.3, 0.3, 0.99654026)],
            ([C], [A, B, A]),
            {A: 2 - 0.5979, B: 1.5 - 0.2990},
        ),
        ([DecayingPenalty(0.3, 0.1, 0.5, [A, B, A])], ([C], [B]), {A: 2 - 0.2125, B: 1.5 - 0.275}),
        ([dry()], ([A, B, C, D, E, A], [B, C]), {D: -1.4}),
        ([dry(window=7)], ([A, B, C, D, E, A], [B, C]), {D: -0.8}),
        ([dry(breakers=(b"EA",))], ([A, B, C, D, E, A], [B, C]), {D: -0.8}),
        ([dry(breakers=(b"B",))], ([A, B, C, D, E, A], [B, C]), {}),
        ([dry(breakers=(b"D",))], ([A, B, C, D, E, A], [B, C]), {}),
    ],
)
@pytest.mark.parametrize("place", ["first", "after a filter"])
def test_penalties_match_the_worked_examples(penalties, history, changed, place):
    history = history_of(*history)
    if place == "first":
        adjusted = Sampler(penalties, {}).prepare(LOGITS, history).logits
    else:
        candidates = Candidates(np.arange(6, dtype=np.int32), LOGITS.astype(float))
        for penalty in penalties:
            candidates = penalty.apply(candidates, history)
        adjusted = candidates.logits

    assert adjusted == pytest.approx([changed.get(id, z) for id, z in enumerate(LOGITS)], abs=1e-4)


@given(tokens=st.lists(st.integers(0, 2), min_size=1, max_size=30))
def test_dry_matches_its_definition(tokens):
    expected = LOGITS.astype(float)
    for token in range(3):
        runs = [
            length
            for end in range(len(tokens))
            for length in range(2, end + 1)
            if tokens[end] == token and tokens[end - length : end] == tokens[-length:]
        ]
        expected[token] -= 0.8 * 1.75 ** (max(runs) - 2) if runs else 0

    assert Sampler([dry()], {}).prepare(LOGITS, history_of(tokens)).logits == pytest.approx(
        expected, rel=1e-5, abs=1e-5
    )


def test_filters_see_the_biased_logits():
    assert_draws_follow(Sampler([TopK(2)], {F: 5, A: -math.inf}), [0, 0.3775, 0, 0, 0, 0.6225])


def test_presence_and_frequency_count_only_generated_tokens():
    sampler = Sampler([OccurrencePenalty(presence=0.3, frequency=0.1)], {})
    adjusted = sampler.prepare(LOGITS, history_of([B], [A, E, A])).logits

    assert adjusted == pytest.approx([1.5, 1.5, 1, 0, -1.4, -3])


def test_the_repetition_penalty_covers_the_prompt_once_for_each_token():
    adjusted = (
        Sampler([RepetitionPenalty(1.25)], {}).prepare(LOGITS, history_of([A, A], [E])).logits
    )

    assert adjusted == pytest.approx([1.6, 1.5, 1, 0, -1.25, -3])


def test_banning_everything_is_an_error_that_says_so():
    with pytest.raises(RequestError, match="no token"):
        draw(Sampler([], dict.fromkeys(range(6), -math.inf)), history_of([A]))


def test_a_draw_depends_on_its_place_and_purpose_alone():
    places = [(0, 0, 0, "a"), (1, 0, 0, "a"), (0, 1, 0, "a"), (0, 0, 1, "a"), (0, 0, 0, "b")]

    def uniforms(prompt):
        for seed, choice, index, purpose in places:
            history = History(prompt, seed, choice, 6)
            for _ in range(index):
                history.append(A)
            yield history.uniform(purpose)

    assert len(set(uniforms([A]))) == len(places)
    assert list(uniforms([A])) == list(uniforms([B, C]))
