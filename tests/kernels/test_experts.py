import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sayso._kernels import Activation, Processor
from tests.support.programs import Bench, normal, random_matrix

ROWS, WIDTH, INNER, EXPERTS, USED = 110, 256, 64, 7, 3


class Mixture:
    def __init__(self, processor, type="F32", renormalize=True, accumulate=True):
        self.settings = renormalize, accumulate
        self.rows, self.residual = normal(1, 2, ROWS, WIDTH) * np.float32(0.1)
        self.scores = normal(2, ROWS, 32)
        self.scores[:40] = self.scores[:40].round()  # full of ties
        self.bench = bench = Bench(processor)
        shapes = [(EXPERTS * INNER, WIDTH)] * 2 + [(EXPERTS * WIDTH, INNER)]
        types = [type, type, "Q8_0" if type == "Q4_K" else type]
        made = [
            random_matrix(t, *s, seed=n) for n, (t, s) in enumerate(zip(types, shapes, strict=True))
        ]
        self.weights = [values.reshape(EXPERTS, -1, values.shape[1]) for _, values in made]
        matrices = [
            bench.packed(t, v.shape, data) for t, (data, v) in zip(types, made, strict=True)
        ]
        source, scores, out = map(bench.input, (self.rows, self.scores, self.residual))
        bench.program.mix_experts(
            source, scores, out, EXPERTS, USED, renormalize, *matrices, Activation.silu, accumulate
        )
        bench.output(out, WIDTH)

    def twin(self):
        (renormalize, accumulate), (gate, up, down) = self.settings, self.weights
        out = self.residual.astype(np.float64) * accumulate
        for row, x in enumerate(self.rows.astype(np.float64)):
            shares = np.exp(self.scores[row, :EXPERTS])
            chosen = np.argsort(-shares, kind="stable")[:USED]
            shares /= shares[chosen].sum() if renormalize else shares.sum()
            for expert in chosen:
                inner = gate[expert] @ x
                inner *= up[expert] @ x / (1 + np.exp(-inner))
                out[row] += shares[expert] * (down[expert] @ inner)
        return out


@pytest.mark.parametrize("renormalize", [True, False])
@pytest.mark.parametrize("accumulate", [True, False])
def test_experts_match_their_twin_and_ties_go_to_the_lower(processor, renormalize, accumulate):
    mixture = Mixture(processor, "F32", renormalize, accumulate)

    assert_allclose(mixture.bench.rows(range(ROWS)), mixture.twin(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("type", ["F16", "Q8_0", "Q4_K"])
def test_a_row_has_the_same_bits_whatever_its_neighbours_chose(isa, type):
    single, threaded = Mixture(Processor(isa, 1), type), Mixture(Processor(isa, 3), type)
    alone = np.concatenate([single.bench.rows([row]) for row in range(ROWS)])

    assert np.abs(alone - (twin := single.twin())).mean() < 0.02 * np.abs(twin).mean()
    for count in (2, 5, 17, ROWS):
        assert_array_equal(threaded.bench.rows(range(count)), alone[:count])
