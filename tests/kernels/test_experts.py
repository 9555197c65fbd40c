import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sayso._kernels import Activation, Processor
from tests.support.programs import Bench, normal, random_matrix

ROWS, WIDTH, INNER, EXPERTS, USED = 110, 256, 64, 8, 3
BIASES = {
    "gate_bias": normal(3, EXPERTS, INNER),
    "up_bias": normal(4, EXPERTS, INNER),
    "down_bias": normal(5, EXPERTS, WIDTH),
}
SIGMOID = {"sigmoid": True, "choice_bias": normal(6, EXPERTS) / 3, "scales": normal(7, EXPERTS)}


class Mixture:
    def __init__(
        self, processor, type="F32", renormalize=True, accumulate=True, gated=True, **more
    ):
        self.settings, self.gated, self.more = (renormalize, accumulate), gated, more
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
        matrices[1] = matrices[1] if gated else None
        source, scores, out = map(bench.input, (self.rows, self.scores, self.residual))
        bench.program.mix_experts(
            source,
            scores,
            out,
            EXPERTS,
            USED,
            renormalize,
            *matrices,
            Activation.silu,
            accumulate,
            **more,
        )
        bench.output(out, WIDTH)

    def twin(self):
        (renormalize, accumulate), (gate, up, down) = self.settings, self.weights
        out = self.residual.astype(np.float64) * accumulate
        gate_bias, up_bias, down_bias = (self.more.get(name, np.zeros(EXPERTS)) for name in BIASES)
        for row, x in enumerate(self.rows.astype(np.float64)):
            for expert, share in self._route(self.scores[row, :EXPERTS], renormalize):
                inner = gate[expert] @ x + gate_bias[expert]
                ups = up[expert] @ x + up_bias[expert] if self.gated else 1
                if limit := self.more.get("clamp"):
                    inner = np.minimum(inner, limit)
                    inner *= (np.clip(ups, -limit, limit) + 1) / (1 + np.exp(-1.702 * inner))
                else:
                    inner *= ups / (1 + np.exp(-inner))
                out[row] += share * (down[expert] @ inner + down_bias[expert])
        return out

    def _route(self, scores, renormalize):
        more, shares = self.more, np.exp(scores.astype(np.float64))
        shares /= 1 + shares if more.get("sigmoid") else shares.sum()
        merits = (shares + more.get("choice_bias", 0)).reshape(more.get("groups", 1), -1)
        ranks = np.argsort(-np.sort(merits)[:, -2:].sum(-1), kind="stable")
        merits[ranks[more.get("groups_used", 1) :]] = -np.inf
        chosen = np.argsort(-merits.ravel(), kind="stable")[:USED]
        shares *= more.get("scales", 1) / (shares[chosen].sum() if renormalize else 1)
        return zip(chosen, shares[chosen], strict=True)


@pytest.mark.parametrize(
    "options",
    [
        BIASES | {"clamp": 1.5},
        {"gated": False},
        SIGMOID,
        SIGMOID | {"renormalize": False, "groups": 2, "groups_used": 1},
        SIGMOID | {"groups": 4, "groups_used": 2},
    ],
    ids=lambda options: " ".join(options),
)
def test_each_kind_of_expert_and_router_matches_its_twin(processor, options):
    mixture = Mixture(processor, **options)

    assert_allclose(mixture.bench.rows(range(ROWS)), mixture.twin(), rtol=1e-4, atol=1e-4)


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
