"""The options of products and norms, and tables that are read where they lie."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sayso.weights.codebooks import weight_type
from tests.support.programs import Bench, normal, random_matrix

ROWS, WIDTH = 9, 192
INPUTS, RESIDUAL = normal(1, 2, ROWS, WIDTH)


def test_a_product_is_capped_and_then_scaled(processor):
    bench, weights = Bench(processor), normal(2, WIDTH, WIDTH)
    source, out = bench.input(INPUTS), bench.input(RESIDUAL)
    bench.program.project(source, out, bench.matrix(weights), accumulate=True, scale=0.5, cap=9)
    bench.output(out, WIDTH)

    twin = RESIDUAL + 0.5 * 9 * np.tanh(INPUTS.astype(np.float64) @ weights.T / 9)
    assert_allclose(bench.rows(range(ROWS)), twin, atol=1e-4)


@pytest.mark.parametrize(("type", "tolerance"), [("F32", 1e-5), ("Q8_0", 0.02)])
def test_each_head_of_a_product_reads_its_own_inputs(processor, type, tolerance):
    bench, (data, weights) = Bench(processor), random_matrix(type, 3 * 96, 64)
    source, out = bench.input(INPUTS), bench.program.buffer(3 * 96)
    bench.program.project(source, out, bench.packed(type, weights.shape, data), heads=3)
    bench.output(out, 3 * 96)

    twin = np.einsum("rhi,hoi->rho", INPUTS.reshape(ROWS, 3, 64), weights.reshape(3, 96, 64))
    together = bench.rows(range(ROWS))
    assert_allclose(together, twin.reshape(ROWS, -1), atol=tolerance * np.abs(twin).max())
    assert_array_equal(bench.rows([4]), together[4:5])


def test_a_norms_scale_includes_what_it_adds_to(processor):
    bench, weight = Bench(processor), normal(3, WIDTH)
    source, out = bench.input(INPUTS), bench.input(RESIDUAL)
    bench.program.normalize(source, out, weight, None, 0.0, accumulate=True, scale=0.3)
    bench.output(out, WIDTH)

    normed = INPUTS / np.sqrt((INPUTS**2).mean(-1, keepdims=True)) * weight
    assert_allclose(bench.rows(range(ROWS)), 0.3 * (RESIDUAL + normed), atol=1e-5)


@pytest.mark.parametrize("type", ["F32", "BF16", "Q8_0", "Q4_0", "Q4_K", "Q5_K", "Q6_K", "IQ3_S"])
def test_columns_of_a_stored_table_are_added_and_take_no_memory(processor, type):
    bench, (data, values) = Bench(processor), random_matrix(type, ROWS, 768)
    out = bench.input(np.ones((ROWS, 256), np.float32))
    before = bench.program.weight_bytes
    bench.program.look_up(weight_type(type), data.reshape(ROWS, -1).copy(), 512, out, 2.0)
    bench.output(out, 256)

    assert bench.program.weight_bytes == before
    assert_allclose(bench.rows([8, 0, 3]), 1 + 2 * values[[8, 0, 3], 512:], rtol=1e-5, atol=1e-5)
