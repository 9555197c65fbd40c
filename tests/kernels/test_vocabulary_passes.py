import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso import _kernels
from sayso._kernels import Cut


@st.composite
def rows(draw):
    """Coarse values, so that there are ties; some tokens are banned."""
    random = np.random.default_rng(draw(st.integers(0, 999)))
    size = draw(st.sampled_from([1, 7, 33, 257, 5003]))
    row = (random.normal(0, draw(st.sampled_from([0.1, 3, 30])), size) * 8).round() / 8
    row[1:][random.random(size - 1) < draw(st.sampled_from([0, 0.5, 1]))] = -np.inf
    return row.astype(np.float32)


temperatures = st.sampled_from([0.01, 0.7, 1.0, 5.0])


def narrow(processor, row, cut, value, temperature=1.0):
    return np.frombuffer(processor.narrow([(row, cut, value, temperature)])[0], np.int32).tolist()


def ranking(row):
    return [id for id in np.argsort(-row, kind="stable").tolist() if row[id] > -np.inf]


def probabilities(row, temperature=1.0):
    weights = np.exp((row.astype(np.float64) - row.max()) / temperature)
    return weights / weights.sum()


@given(row=rows(), k=st.integers(1, 300))
def test_top_k_is_best_first_with_ties_to_the_lower_id(processor, row, k):
    assert narrow(processor, row, Cut.top_k, k) == ranking(row)[:k]


@given(row=rows(), share=st.floats(0, 0.9999), temperature=temperatures)
def test_top_p_keeps_the_shortest_prefix_that_reaches_p(processor, row, share, temperature):
    kept = narrow(processor, row, Cut.top_p, share, temperature)
    best, p = ranking(row)[: len(kept)], probabilities(row, temperature)

    assert kept == sorted(best) != []
    assert p[best[:-1]].sum() - 1e-5 <= share <= p[best].sum() + 1e-5


@given(row=rows(), share=st.sampled_from([0, 0.001, 0.3, 1]), temperature=temperatures)
def test_min_p_keeps_what_is_near_enough_to_the_best(processor, row, share, temperature):
    p = probabilities(row, temperature)
    expected = np.flatnonzero((p >= share * p.max()) & (row > -np.inf)).tolist()

    assert narrow(processor, row, Cut.min_p, share, temperature) == expected


@given(row=rows(), uniform=st.floats(0, 1, exclude_max=True), temperature=temperatures)
def test_a_draw_inverts_the_distribution(processor, row, uniform, temperature):
    [token] = narrow(processor, row, Cut.draw, uniform, temperature)
    p = probabilities(row, temperature)

    assert row[token] > -np.inf
    assert p[:token].sum() - 1e-5 <= uniform <= p[: token + 1].sum() + 1e-5


@given(row=rows())
def test_scores_match_their_twin_alone_and_in_a_batch(processor, row):
    [(logprob, rank, best)] = alone = processor.score([(row, 0, 3)])
    expected = row - row.max() + np.log(probabilities(row).max())

    assert logprob == pytest.approx(expected[0], rel=1e-6, abs=1e-5)
    assert rank == ranking(row).index(0) + 1
    assert best == [
        (id, pytest.approx(expected[id], rel=1e-6, abs=1e-5)) for id in ranking(row)[:3]
    ]
    assert processor.score([(row, 0, 3)] * 5) == alone * 5


@pytest.mark.parametrize("cut", Cut)
@pytest.mark.parametrize("value", [-np.inf, np.nan])
def test_a_row_with_no_usable_logit_gives_no_token(processor, cut, value):
    assert narrow(processor, np.full(100, value, np.float32), cut, 0.5) == []


@given(allowed=st.lists(st.booleans(), min_size=1, max_size=70) | st.just([False] * 20))
def test_a_mask_bans_the_tokens_whose_bits_are_clear(allowed):
    row = np.ones(len(allowed), np.float32)
    _kernels.mask(row, np.packbits(allowed, bitorder="little").tobytes())

    assert row.tolist() == [1 if bit else -np.inf for bit in allowed]
