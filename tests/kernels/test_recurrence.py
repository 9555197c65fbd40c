import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sayso._kernels import Activation, Processor, Recurrent
from tests.support.programs import Bench, normal

LENGTH, WIDTH, HEAD = 24, 128, 64


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def shift(inputs, mixes):
    [now] = inputs
    before = np.vstack([np.zeros(WIDTH), now[:-1]])
    return now + (before - now) * mixes[-1]


def wkv4(inputs, parameters):
    (receptance, key, value), (decay, bonus) = inputs, parameters
    means = []
    for row in range(LENGTH):
        ages = np.arange(row)[::-1, None]
        weights = np.exp(np.vstack([key[:row] + ages * decay, key[row] + bonus]))
        means.append((weights * value[: row + 1]).sum(0) / weights.sum(0))
    return sigmoid(receptance) * means


def wkv7(inputs, parameters):
    receptance, key, value, gate, decay, rate, *first = inputs.reshape(-1, LENGTH, 2, HEAD)
    k_k, k_a, r_k, weight, bias = parameters.reshape(-1, 2, HEAD)
    if first:
        value = value + (first[0] - value) * first[1]
    direction = key * k_k / np.linalg.norm(key * k_k, axis=-1, keepdims=True)
    key = key * (1 + (rate - 1) * k_a)
    state, readings = np.zeros((2, HEAD, HEAD)), np.empty_like(value)  # [head][key][value]
    for row in range(LENGTH):
        along = np.einsum("hk,hkv->hv", direction[row], state)
        state *= np.exp(-np.exp(-0.5) * decay[row])[..., None]
        state -= np.einsum("hk,hv->hkv", direction[row] * rate[row], along)
        state += np.einsum("hk,hv->hkv", key[row], value[row])
        readings[row] = np.einsum("hk,hkv->hv", receptance[row], state)
    readings -= readings.mean(-1, keepdims=True)
    normed = readings / np.sqrt(readings.var(-1, keepdims=True) + 64e-5) * weight + bias
    bonus = (receptance * key * r_k).sum(-1, keepdims=True) * value
    return ((normed + bonus) * gate).reshape(LENGTH, WIDTH)


def convolution(inputs, parameters):
    *taps, bias = parameters
    padded = np.vstack([np.zeros((len(taps) - 1, WIDTH)), inputs[0]])
    sums = bias + sum(weight * padded[tap : tap + LENGTH] for tap, weight in enumerate(taps))
    return sums * sigmoid(sums) * (inputs[1] if len(inputs) > 1 else 1)


KEY_HEADS, KEY_SIZE = [1, 0], 32


def delta_rule(inputs, parameters):
    query, key = inputs[0].reshape(LENGTH, 2, -1, KEY_SIZE)[:, :, KEY_HEADS].swapaxes(0, 1)
    query, key = (x / np.sqrt((x**2).sum(-1, keepdims=True) + 1e-6) for x in (query, key))
    value = inputs[1].reshape(LENGTH, 2, HEAD)
    state, readings = np.zeros((2, KEY_SIZE, HEAD)), np.empty_like(value)
    for row in range(LENGTH):
        state *= np.exp(parameters[0, :2] * inputs[2, row, :2])[:, None, None]
        error = value[row] - np.einsum("hk,hkv->hv", key[row], state)
        state += np.einsum("hk,hv->hkv", key[row], error * inputs[3, row, :2, None])
        readings[row] = np.einsum("hk,hkv->hv", query[row], state) / KEY_SIZE**0.5
    return readings.reshape(LENGTH, WIDTH)


MAMBA_HEADS = 8  # of 16 columns, so that each part has two


def mamba2(inputs, parameters):
    value, shared, steps, gate = inputs
    value, steps = value.reshape(LENGTH, MAMBA_HEADS, -1), steps[:, :MAMBA_HEADS, None]
    key, query = np.repeat(shared.reshape(LENGTH, 2, 2, KEY_SIZE), 4, axis=2).swapaxes(0, 1)
    rates, skips = parameters[:, :MAMBA_HEADS, None]
    state, readings = np.zeros((MAMBA_HEADS, KEY_SIZE, value.shape[-1])), value * skips
    for row in range(LENGTH):
        state *= np.exp(rates * steps[row])[..., None]
        state += np.einsum("hk,hv->hkv", key[row], value[row] * steps[row])
        readings[row] += np.einsum("hk,hkv->hv", query[row], state)
    return readings.reshape(LENGTH, WIDTH) * gate


# The twin, and the numbers of inputs, outputs and vectors of parameters.
CASES = {
    "shift": (shift, 1, 1, 1),
    "shift to six outputs": (shift, 1, 6, 6),
    "wkv4": (wkv4, 3, 1, 2),
    "wkv7": (wkv7, 6, 1, 5),
    "wkv7 with the first layer's value": (wkv7, 8, 1, 5),
    "convolution": (convolution, 1, 1, 5),
    "convolution of two": (convolution, 1, 1, 3),
    "gated convolution": (convolution, 2, 1, 4),
    "mamba2": (mamba2, 4, 1, 2),
    "delta rule": (delta_rule, 4, 1, 1),
}


class Recurrence:
    def __init__(self, processor, case):
        twin, input_count, output_count, vectors = CASES[case]
        inputs, parameters = normal(1, input_count, LENGTH, WIDTH), normal(2, vectors, WIDTH)
        if twin is wkv4:
            inputs[1, :, :8] *= 100  # keys whose exponentials overflow a float32
            parameters[0] = -np.exp(parameters[0])
        if twin in (delta_rule, mamba2):
            inputs[2:], parameters = sigmoid(inputs[2:]), -np.abs(parameters)
        for n in {4, 5, 7} & set(range(input_count)):
            inputs[n] = sigmoid(inputs[n])
        self.twin = lambda: twin(inputs.astype(np.float64), parameters.astype(np.float64))
        self.bench = bench = Bench(processor)
        sources = [bench.input(rows) for rows in inputs]
        outputs = [bench.program.buffer(WIDTH) for _ in range(output_count)]
        if twin is convolution:
            bench.program.convolve(sources[0], *outputs, parameters, Activation.silu, *sources[1:])
        elif twin is mamba2:
            operands = bench.input(np.hstack(inputs[:2])), *sources[2:], *outputs
            bench.program.mamba2(*operands, parameters[:, :MAMBA_HEADS].copy(), KEY_SIZE)
        elif twin is delta_rule:
            operands = bench.input(np.hstack(inputs[:2])), *sources[2:], *outputs
            bench.program.delta_rule(*operands, parameters[0, :2].copy(), KEY_HEADS, KEY_SIZE)
        else:
            bench.program.recur(Recurrent[twin.__name__], sources, outputs, parameters.ravel())
        bench.output(outputs[-1], WIDTH, blocks=3)

    def rows(self, first=0, end=LENGTH, block=0, **more):
        return self.bench.run((range(first, end), first, {"state": [block], **more}))


@pytest.mark.parametrize("case", CASES)
def test_a_recurrence_matches_its_twin(processor, case):
    recurrence = Recurrence(processor, case)

    assert_allclose(recurrence.rows(), recurrence.twin(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("case", CASES)
def test_chunks_threads_neighbours_and_a_used_block_change_no_bit(isa, case):
    whole = Recurrence(Processor(isa, 1), case).rows()
    recurrence = Recurrence(Processor(isa, 3), case)
    recurrence.rows()

    start = [recurrence.rows(0, 1), recurrence.rows(1, 9)]
    both = recurrence.bench.run(
        (range(5), 0, {"state": [1]}), (range(9, LENGTH), 9, {"state": [0]})
    )
    assert_array_equal(np.concatenate([*start, both[5:]]), whole)
    assert_array_equal(both[:5], whole[:5])


@pytest.mark.parametrize("case", CASES)
def test_a_checkpoint_goes_on_from_its_row(processor, case):
    recurrence = Recurrence(processor, case)
    whole = recurrence.rows(checkpoints=[(7, [2]), (LENGTH, [1])])

    assert_array_equal(recurrence.rows(7, block=2), whole[7:])


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("accepted", [0, 1, 5])
def test_only_the_drafts_that_are_accepted_reach_the_state(processor, case, accepted):
    recurrence = Recurrence(processor, case)
    whole, right = recurrence.rows(), 8 + accepted
    neighbour = (range(9, 13), 0, {"state": [1], "drafts": 3})
    ours = ([*range(right), *[0] * (5 - accepted)], 0, {"state": [0], "drafts": 5})

    assert_array_equal(recurrence.bench.run(neighbour, ours)[4 : 4 + right], whole[:right])
    recurrence.bench.program.accept(1, accepted)
    assert_array_equal(recurrence.rows(right), whole[right:])
