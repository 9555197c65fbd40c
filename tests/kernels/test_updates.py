"""Low-rank updates against NumPy, and their bits in any batch."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sayso._kernels import Activation
from tests.support.programs import Bench, normal

INPUTS, OUTPUTS, ROWS = 96, 160, 110
X = normal(0, ROWS, INPUTS)
MATRICES = [normal(seed, OUTPUTS, INPUTS) / 10 for seed in (1, 2)]
# For each matrix, by adapter. The second matrix lacks one.
RANKS = [{0: 32, 2: 64}, {2: 32}]
PAIRS = [
    {
        n: (normal([m, n], r, INPUTS) / 10, normal([n, m, 1], OUTPUTS, r) / 6)
        for n, r in ranks.items()
    }
    for m, ranks in enumerate(RANKS)
]
MIXES = [[(0, 1.0)], [], [(0, -0.5), (2, 2.0)], [(1, 1.0)], [(2, 1.0)]]
RUNS = np.split(np.arange(ROWS), [1, 3, 60, 61])


def gated_product(processor, quantize, is_adapted=True):
    bench = Bench(processor)

    def packed(values):
        return bench.packed("F32", values.shape, values.reshape(-1).view(np.uint8), quantize)

    own, up = (
        [(n, packed(a), packed(b), 0.5) for n, (a, b) in pairs.items() if is_adapted]
        for pairs in PAIRS
    )
    source, out = bench.input(X), bench.program.buffer(OUTPUTS)
    first, second = map(packed, MATRICES)
    bench.program.project(
        source, out, first, None, Activation.tanh, second, updates=own, up_updates=up
    )
    bench.output(out, OUTPUTS)
    return bench


def together(bench):
    return bench.run(*((rows, 0, {"adapters": mix}) for rows, mix in zip(RUNS, MIXES, strict=True)))


def test_updates_come_before_the_activation(processor):
    found = together(gated_product(processor, False))

    for rows, mix in zip(RUNS, MIXES, strict=True):
        first, second = (
            X[rows] @ (matrix + sum(0.5 * s * p[n][1] @ p[n][0] for n, s in mix if n in p)).T
            for matrix, p in zip(MATRICES, PAIRS, strict=True)
        )
        assert_allclose(found[rows], np.tanh(first) * second, atol=1e-4)


@pytest.mark.parametrize("quantize", [False, True])
def test_a_row_has_the_same_bits_whatever_its_neighbours_use(processor, quantize):
    bench = gated_product(processor, quantize)
    found = together(bench)

    for rows, mix in zip(RUNS, MIXES, strict=True):
        assert_array_equal(found[rows[-1:]], bench.run((rows[-1:], 0, {"adapters": mix})))
    plain = gated_product(processor, quantize, is_adapted=False).rows(RUNS[1])
    assert found[RUNS[1]].tobytes() == plain.tobytes()
