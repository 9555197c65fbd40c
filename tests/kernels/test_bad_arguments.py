"""Spoiled copies of valid calls. `make test-sanitizers` also sees what they touch by mistake."""

import random
from collections import Counter
from contextlib import suppress

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sayso._kernels import (
    Activation,
    Cut,
    Feed,
    Processor,
    Program,
    Recurrent,
    WeightType,
    instruction_sets,
    mask,
)
from tests.support.programs import normal, random_matrix

REFUSALS = (ValueError, TypeError)
ROWS = 5  # the steps below fill their buffers, so that an overrun leaves the allocation
EDGES = [-(2**31), -1, 0, 1, 2, 31, 32, 33, 64, 2**31 - 1, 2**31, 2**64]
WIDTH, TOKENS = 64, 40
VECTOR = normal(1, WIDTH)
TABLE = random_matrix("Q8_0", TOKENS, 96)[0].reshape(TOKENS, -1)


@pytest.fixture(scope="module")
def processor():
    """The checks are the same for every instruction set."""
    return Processor(instruction_sets()[0], 2)


OUTPUTS = np.zeros((3, 64), np.float32), np.zeros((2, WIDTH), np.float32)


def matrix(number, type, outputs, inputs=WIDTH):
    packed = WeightType["Q8_0" if type == "F16" else type]
    data = random_matrix(type, outputs, inputs)[0]
    return ("matrix", packed, outputs, inputs), ("load", number, 0, WeightType[type], data)


def ending(*feeds):
    return [
        ("normalize", 0, 1, VECTOR, VECTOR, 1e-5, True, False, 32, 0, 0.5),
        ("emit_states", 1),
        ("project", 1, None, 0, normal(2, TOKENS)),
        ("allocate", ROWS, 6),
        ("copy_blocks", [0, 1], [3, 5]),
        ("run", feeds, *OUTPUTS),
    ]


BEGINNING = [
    *[("buffer", WIDTH)] * 3,
    ("buffer", 32),
    *matrix(0, "F16", TOKENS),
    *matrix(1, "Q4_0", WIDTH),
    *matrix(2, "Q8_0", 32),
    ("embed", 0, 0, 1.0, False, False),
    ("project", 0, 1, 1, VECTOR, Activation.tanh, 1, VECTOR, 0, False),
]
# A feed: tokens, start, outputs, states, drafts, pages, window, its start, state, checkpoints.
PROGRAMS = {
    "transformer": [
        *BEGINNING,
        ("project", 0, 3, 2),
        ("rotation", normal(3, 16), 1.0),
        ("store_kv", 3, 3, 1, 70, 4, VECTOR[32:], 1e-5),
        ("store_kv", 3, 3, 1),
        ("attend", 1, 0, 2, 0.1, True, 4, VECTOR[:32], 1e-5, 0),
        ("attend", 2, 1, 1, 0.1, False),
        ("store_kv", 3, 3, 1, 0, None, None, 0.0, None, False, 1),
        ("project", 1, 0, 1, None, Activation.identity, None, None, 3, True),
        *ending(
            ([1, 39, 2], 62, 3, False, 1, [0, 3], [4, 5], 0), ([0, 5], 0, 2, True, 0, [1], [2], 0)
        ),
    ],
    "adapted": [
        *BEGINNING,
        *matrix(3, "Q8_0", WIDTH, 32),
        *matrix(4, "F16", TOKENS, 32),
        ("embed", 0, 2, 1.0, False, False, [(1, 4, 3, 0.5)]),
        (
            *("project", 2, 0, 1, None, Activation.silu, 1, None, None, True, 1.0, 0.0, 1),
            *([(0, 2, 3, 0.5), (1, 2, 3, 2.0)], [(1, 2, 3, 1.0)]),
        ),
        *ending(
            ([1, 39, 2], 0, 3, False, 0, [], [], 0, [], [], 0, [(0, 1.0), (1, 0.5)]),
            ([0, 5], 0, 2, True, 0, [], [], 0, [], [], 0, [(1, 1.0)]),
        ),
    ],
    "recurrent, with experts": [
        *BEGINNING,
        ("recur", Recurrent.shift, [0], [1, 2], normal(4, 2 * WIDTH)),
        ("recur", Recurrent.wkv4, [0, 1, 1], [2], normal(5, 2 * WIDTH)),
        ("recur", Recurrent.wkv7, [1, 2, 1, 2, 1, 1], [0], normal(6, 5 * WIDTH)),
        ("buffer", 96),
        *matrix(3, "Q8_0", 96),
        ("project", 0, 4, 3),
        ("convolve", 0, 1, normal(7, 4 * WIDTH), Activation.sigmoid),
        ("delta_rule", 4, 1, 1, 3, np.float32([-1]), [0], 32),
        *matrix(4, "Q4_0", 3 * WIDTH, 32),
        ("mix_experts", 1, 3, 0, 3, 2, True, 3, 3, 4, Activation.silu, True),
        *ending(
            ([1, 39, 2], 0, 3, False, 2, [], [], 0, [3], []),
            ([0, 5], 0, 2, True, 0, [], [], 0, [1], [(1, [2])]),
        ),
        ("accept", 0, 1),
    ],
    "latent, with Mamba-2": [
        *BEGINNING,
        ("look_up", WeightType.Q8_0, TABLE, 32, 1, 0.5),
        ("project", 0, 3, 2),
        *matrix(3, "Q8_0", WIDTH, 32),
        ("project", 1, 2, 3, None, Activation.identity, None, None, None, False, 0.5, 9.0, 2),
        ("store_kv", 3, 3, 1, 0, None, None, 1e-5, VECTOR[:32], True),
        ("attend", 1, 0, 0, 0.1, True, None, None, 0.0, None, VECTOR[:2], 0.1, 2, 2),
        ("buffer", 128),
        *matrix(4, "Q8_0", 128),
        ("project", 0, 4, 4),
        ("convolve", 0, 1, normal(7, 3 * WIDTH), Activation.sigmoid, 2),
        ("mamba2", 4, 3, 1, 2, np.zeros(8, np.float32), 16),
        *matrix(5, "Q4_0", 4 * WIDTH, 32),
        (
            *("mix_experts", 2, 3, 0, 4, 2, True, 4, 4, 5, Activation.silu, True),
            *(normal(8, 128), normal(9, 128), normal(10, 4 * WIDTH), 7.0),
            *(True, VECTOR[:4], VECTOR[4:8], 2, 1),
        ),
        *ending(
            ([1, 39, 2], 0, 3, False, 2, [0], [], 0, [1, 2]),
            ([0, 5], 0, 2, True, 0, [3], [], 0, [4, 5]),
        ),
    ],
}


def spoiled(value, choose):
    """The same, but for one part."""
    if isinstance(value, tuple | list) and choose(range(8)) and value:
        at = choose(range(len(value)))
        return type(value)([*value[:at], spoiled(value[at], choose), *value[at + 1 :]])
    if isinstance(value, tuple | list | bytes):
        return choose([value[:0], value[:-1], value[1:], value * 2, value * 9])
    if isinstance(value, np.ndarray):
        flat = value.ravel()
        sizes = [flat[:0], flat[:1], flat[:-1], flat[: flat.size // 2], np.tile(flat, 9)]
        return choose([*(part.copy() for part in sizes), flat[::-1], flat.astype(float), None])
    if isinstance(value, float):
        return choose([np.nan, np.inf, -np.inf, -1.0, 0.0, 1e-38, 1e38, 2.0**31])
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return choose([choose(EDGES), choose([value - 1, value + 1, value * 2, None, 0.5])])
    if value is None:
        return choose([*EDGES, VECTOR])
    return choose([*type(value), -1, 99, None])


def call(program, name, arguments):
    if name == "run" and arguments:
        arguments = [Feed(*fields) for fields in arguments[0]], *arguments[1:]
    getattr(program, name)(*arguments)


def perform(program, calls):
    """The logits and states of the step that they run."""
    for name, *arguments in calls:
        call(program, name, arguments)
    return np.concatenate(OUTPUTS)


@pytest.mark.parametrize("calls", PROGRAMS.values(), ids=PROGRAMS)
def test_a_bad_call_is_refused_and_changes_nothing(processor, calls):
    expected = perform(Program(processor), calls)
    assert np.isfinite(expected).all() and expected[:, :TOKENS].all()
    choose, refused, accepted = random.Random(1).choice, Counter(), Counter()

    for at, (name, *arguments) in enumerate(calls):
        for _ in range(150 if name == "run" else 6 * len(arguments)):
            program = Program(processor)
            for earlier, *their_arguments in calls[:at]:
                call(program, earlier, their_arguments)
            for output in OUTPUTS if name != "accept" else ():
                output.fill(0)
            try:
                call(program, name, spoiled(arguments, choose))
            except REFUSALS:
                refused[name] += 1
                assert_array_equal(perform(program, calls[at:]), expected)
                continue
            # It describes some other program, which must be as safe to finish and run.
            accepted[name] += 1
            for later, *their_arguments in calls[at + 1 :]:
                with suppress(*REFUSALS):
                    call(program, later, their_arguments)

    assert set(refused) == {name for name, *_ in calls}
    assert accepted["run"] and accepted["project"]


@pytest.mark.parametrize("calls", PROGRAMS.values(), ids=PROGRAMS)
def test_calls_in_any_order_are_safe(processor, calls):
    chance, steps = random.Random(2), 0
    for _ in range(100):
        program, order = Program(processor), list(calls)
        for _ in range(3):
            order.insert(chance.randrange(len(order)), chance.choice(calls))
            order.insert(chance.randrange(len(order)), order.pop(chance.randrange(len(order))))
        for name, *arguments in order:
            with suppress(*REFUSALS):
                call(program, name, arguments)
                steps += name == "run"

    assert steps > 10


def test_a_bad_pass_over_logits_is_refused_or_gives_real_tokens(processor):
    choose, refused = random.Random(3).choice, 0
    for _ in range(300):
        row = normal(7, choose([1, 15, 257]))
        row[choose(range(len(row)))] = choose([0, np.nan, np.inf, -np.inf, 3e38, -3e38])
        with suppress(*REFUSALS):
            mask(*spoiled((row.copy(), bytes(33)), choose))
        narrowing = spoiled((row, choose(list(Cut)), 0.5, 1.0), choose)
        scoring = spoiled((row, len(row) - 1, 3), choose)
        try:
            for ids in processor.narrow([narrowing] * choose([1, 3])):
                assert all(0 <= id < narrowing[0].size for id in np.frombuffer(ids, np.int32))
        except REFUSALS:
            refused += 1
        try:
            [(_, rank, best)] = processor.score([scoring])
            assert all(0 <= id < scoring[0].size for id in (rank - 1, *dict(best)))
        except REFUSALS:
            refused += 1

    assert 100 < refused < 500


@pytest.mark.parametrize("count", [-(2**31), -1, 0, 2**17, 2**31 - 1, 2**64, None])
def test_impossible_numbers_of_threads_and_rows_are_refused(processor, count):
    with pytest.raises(REFUSALS):
        Processor("portable", count)
    with pytest.raises(REFUSALS):
        Program(processor).allocate(count, 1)


def test_a_cache_whose_size_overflows_is_refused(processor):
    program, width = Program(processor), 2**20
    buffer = program.buffer(width)
    for _ in range(64):
        program.store_kv(buffer, buffer, width // 32)
    assert program.cache_layout()[0] * 2**30 > 2**64

    with pytest.raises(ValueError, match="too large"):
        program.allocate(1, 2**30)


def test_a_program_needs_a_processor():
    with pytest.raises(TypeError):
        Program(None)
