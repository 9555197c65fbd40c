import math
from collections import Counter

import numpy as np
import pytest

from sayso import RequestError
from sayso._kernels import Processor, instruction_sets
from sayso.sampling.filters import MinP, Temperature, TopK, TopP
from sayso.sampling.history import History
from sayso.sampling.penalties import OccurrencePenalty, RepetitionPenalty
from sayso.sampling.sampler import Sampler

A, B, C, D, E, F = range(6)
LOGITS = np.array([2, 1.5, 1, 0, -1, -3], np.float32)
PROCESSOR = Processor(instruction_sets()[0], 1)
DRAWS = 2000


def history_of(prompt, generated=(), seed=0):
    history = History(prompt, seed, 0)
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


@pytest.mark.parametrize(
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
    ],
    ids=str,
)
@pytest.mark.parametrize("first", [[], [TopK(6)]], ids=["kernels", "numpy"])
def test_draws_follow_the_expected_distribution(first, stages, expected):
    assert_draws_follow(Sampler([*first, *stages], {}), expected)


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
            history = History(prompt, seed, choice)
            for _ in range(index):
                history.append(A)
            yield history.uniform(purpose)

    assert len(set(uniforms([A]))) == len(places)
    assert list(uniforms([A])) == list(uniforms([B, C]))
