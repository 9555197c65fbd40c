import math

import gguf
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sayso._kernels import Activation, Processor, WeightType, set_codebook
from tests.support.programs import FLOAT_TYPES, Bench, normal, random_matrix

TYPES = list(WeightType.__members__)


def as_int8_blocks(rows):
    blocks = rows.reshape(len(rows), -1, 32)
    scales = np.abs(blocks).max(-1, keepdims=True) * np.float32(1 / 127)
    codes = np.rint(blocks * (1 / np.where(scales > 0, scales, 1)))
    return (codes * scales.astype(np.float64)).reshape(rows.shape)


def product(processor, type, rows, outputs=96, byte=None):
    bench = Bench(processor)
    data, values = random_matrix(type, outputs, rows.shape[1], byte=byte)
    out = bench.program.buffer(outputs)
    source = bench.input(rows)
    bench.program.project(source, out, bench.packed(type, values.shape, data))
    bench.output(out, outputs)
    return bench, values


@pytest.mark.parametrize("type", TYPES)
def test_a_product_matches_its_twin(processor, type):
    rows = normal(1, 13, 1280)
    rows[1, :64], rows[2], rows[3], rows[4, 5] = 0, 1, -1, 900
    bench, weights = product(processor, type, rows)

    seen = rows.astype(np.float64) if type in FLOAT_TYPES else as_int8_blocks(rows)
    error = np.abs(bench.rows(range(13)) - seen @ weights.T)
    assert (error <= 2e-6 * np.abs(seen) @ np.abs(weights.T)).all()


@pytest.mark.parametrize("type", [type for type in TYPES if type not in FLOAT_TYPES])
@pytest.mark.parametrize("byte", [0x00, 0x7F, 0x80, 0xFF], ids=hex)
def test_the_largest_codes_overflow_no_sum(processor, type, byte):
    rows = np.float32([[127] * 256, [-127] * 256, [127, -127] * 128])
    bench, weights = product(processor, type, rows, 32, byte)

    error = np.abs(bench.rows(range(3)) - rows.astype(np.float64) @ weights.T)
    assert (error <= 2e-6 * np.abs(rows) @ np.abs(weights.T)).all()


@pytest.mark.parametrize("type", TYPES)
def test_a_row_has_the_same_bits_in_any_batch_on_any_threads(isa, type):
    rows = normal(2, 110, 768)
    single, _ = product(Processor(isa, 1), type, rows)
    alone = np.concatenate([single.rows([row]) for row in range(110)])

    threaded, _ = product(Processor(isa, 3), type, rows)
    for count in (*range(1, 15), 49, 110):
        assert_array_equal(threaded.rows(range(count)), alone[:count])


@pytest.mark.parametrize("type", TYPES)
def test_a_packed_table_gives_back_its_rows(processor, type):
    data, values = random_matrix(type, 37, 768)
    bench = Bench(processor)
    out = bench.program.buffer(768)
    bench.program.embed(bench.packed(type, (37, 768), data), out, scale=2)
    bench.output(out, 768)

    assert_array_equal(bench.rows(range(37)), 2 * values)


@pytest.mark.parametrize("type", TYPES)
def test_weights_keep_their_size(type):
    data, _ = random_matrix(type, 32, 4096)
    bench = Bench(Processor("portable", 1))
    bench.packed(type, (32, 4096), data)

    assert data.size <= bench.program.weight_bytes <= 1.04 * data.size


@pytest.mark.parametrize(("type", "size"), [("Q4_0", 16), ("IQ1_S", 16 + 4 * 2049)])
def test_a_codebook_that_does_not_fit_is_refused(type, size):
    with pytest.raises(ValueError, match="codebook"):
        set_codebook(WeightType[type], np.zeros(size, np.uint8))


@pytest.mark.parametrize("type", FLOAT_TYPES)
def test_quantizing_at_load_gives_the_converters_q8_0(processor, type):
    kind = gguf.GGMLQuantizationType[type]
    values = normal(3, 40, 64) * np.logspace(-7, 3, 40, dtype=np.float32)[:, None]
    values[0], values[1] = 0, np.arange(64) * 0.5 - 0.5 + (np.arange(64) % 32 == 0) * 127.5
    data = gguf.quantize(values, kind).view(np.uint8)
    bench = Bench(processor)
    out = bench.program.buffer(64)
    bench.program.embed(bench.packed(type, (40, 64), data.ravel(), True), out)
    bench.output(out, 64)

    q8_0 = gguf.GGMLQuantizationType.Q8_0
    expected = gguf.dequantize(gguf.quantize(gguf.dequantize(data, kind), q8_0), q8_0)
    assert_array_equal(bench.rows(range(40)), expected)


TWINS = {
    "identity": lambda x: x,
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / 2**0.5)),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "relu_squared": lambda x: np.maximum(x, 0) ** 2,
    "softplus": lambda x: np.logaddexp(x, 0),
}


@pytest.mark.parametrize("activation", Activation.__members__)
def test_bias_activation_gate_and_residual_match_their_twin(processor, activation):
    rows, residual = normal(1, 9, 32), normal(2, 9, 64)
    gate, up, gate_bias, up_bias = normal(3, 64, 32), normal(4, 64, 32), *normal(5, 2, 64)
    gate_bias[:2] = 200, -200
    bench = Bench(processor)
    source, out = bench.input(rows), bench.input(residual)
    gated = (bench.matrix(gate), gate_bias, Activation[activation], bench.matrix(up), up_bias)
    bench.program.project(source, out, *gated, accumulate=True)
    bench.output(out, 64)

    x = rows.astype(np.float64)
    expected = residual + TWINS[activation](x @ gate.T + gate_bias) * (x @ up.T + up_bias)
    assert_allclose(bench.rows(range(9)), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("centre", [False, True])
def test_norms_match_their_twin(processor, centre):
    rows, (weight, bias) = normal(1, 7, 96) + 3, normal(2, 2, 96)
    rows[0] = 0
    bench = Bench(processor)
    out = bench.program.buffer(96)
    bench.program.normalize(bench.input(rows), out, weight, bias, 0.01, centre)
    bench.output(out, 96)

    x = rows - centre * rows.mean(1, np.float64, keepdims=True)
    expected = x / np.sqrt((x**2).mean(1, keepdims=True) + 0.01) * weight + bias
    assert_allclose(bench.rows(range(7)), expected, atol=1e-5)


def test_a_norm_of_each_group_under_a_gate_matches_its_twin(processor):
    rows, gate, weight = normal(1, 7, 192), normal(2, 7, 192), normal(3, 192)
    bench = Bench(processor)
    out = bench.program.buffer(192)
    source = bench.input(rows)
    bench.program.normalize(source, out, weight, None, 0.01, group=64, gate=bench.input(gate))
    bench.output(out, 192)

    x = rows.reshape(7, 3, 64).astype(np.float64)
    expected = (x / np.sqrt((x**2).mean(-1, keepdims=True) + 0.01)).reshape(7, -1) * weight * gate
    assert_allclose(bench.rows(range(7)), expected, atol=1e-5)
