import random
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sayso
from sayso.engine.drafts.costs import RowPrices
from sayso.engine.drafts.lookup import PromptLookup
from sayso.loading.load import DEFAULT_MODEL
from tests.support.data import STORY


def test_a_longer_match_and_a_lower_price_give_a_longer_draft():
    passage = list(range(0xD700, 0xD900, 4))  # ids in the range of surrogates are no obstacle

    def draft(matched, price):
        return PromptLookup().propose(passage + passage[:matched], 99, price)

    assert draft(20, 0.1) == passage[20:52]
    assert (draft(1, 0.1), draft(1, 0.3)) == (passage[1:2], [])
    assert len(draft(20, 0.1)) > len(draft(20, 0.8)) > len(draft(4, 0.5)) > 0


def test_drafts_stop_where_they_miss_and_resume_where_they_would_hit():
    chance, lookup, tokens = random.Random(0), PromptLookup(), []

    def drafts(new_tokens):
        for token in new_tokens:
            tokens.append(token)
            yield bool(lookup.propose(tokens, 99, 0.15))

    noise = list(drafts(chance.randrange(200) for _ in range(1000)))
    assert sum(noise[500:]) < 10
    assert all(list(drafts(tokens[:50]))[10:])


@given(st.lists(st.integers(0, 2), min_size=1, max_size=40), st.integers(0, 40))
def test_a_draft_is_within_its_limit_and_follows_an_earlier_occurrence(tokens, limit):
    draft = PromptLookup().propose(tokens, limit, 0.05)

    assert len(draft) <= limit
    assert not draft or (tokens[-1], draft[0]) in pairwise(tokens)


@pytest.mark.parametrize("share", [0.06, 0.7])
def test_the_price_of_a_row_is_learned(share):
    prices = RowPrices(lowest=0.05)
    for _ in range(100):
        prices.record(1, 0, 0.01)
        prices.record(1, 2, 0.01 * (1 + 2 * share))

    assert prices.of(1) == pytest.approx(share, abs=0.01)


@pytest.mark.parametrize("temperature", [0, 0.9])
def test_speculation_changes_nothing_but_the_count_of_steps(model, temperature):
    prompt = 3 * STORY + STORY[:40]  # so long a match is drafted at any price
    options = {"max_tokens": 48, "temperature": temperature, "seed": 3, "logprobs": 2, "n": 2}
    with sayso.load(DEFAULT_MODEL, speculation=False, context_size=256) as plain:
        expected = plain.generate(prompt, **options, stop="candle")
    drafted = model.generate(prompt, **options, stop="candle")

    assert drafted.choices == expected.choices
    assert drafted.report.drafted >= drafted.report.accepted > 0 == expected.report.drafted
