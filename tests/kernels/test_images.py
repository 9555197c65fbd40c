"""What images need of the kernels: given rows, coordinates, clamps and background work."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sayso._kernels import Activation, Feed, Processor, Program, instruction_sets
from tests.support.programs import Bench, normal

NO_LOGITS = np.empty(0, np.float32)
ROWS, WIDTH = 150, 32
EMBEDDED, RECEIVED = normal(1, ROWS, WIDTH), normal(2, ROWS, WIDTH)
GIVEN = [*range(10, 100), *range(101, 120)]
COORDINATES = np.random.default_rng(3).integers(0, 50, (ROWS, 3))
FREQUENCIES, AXES = np.float32([1, 0.5, 0.1, 0.01]), [0, 1, 2, 1]


def decoder(processor):
    bench = Bench(processor)
    program, rows = bench.program, bench.input(EMBEDDED)
    program.receive_rows(rows, 0.5)
    out, rotation = program.buffer(WIDTH), program.rotation(FREQUENCIES, axes=AXES)
    keys = program.store_kv(rows, rows, 1, rotation=rotation)
    program.attend(rows, keys, out, 0.1, rotation=rotation, bidirectional_in_given=True)
    bench.output(out, WIDTH, blocks=3)
    return program


def step(program, start, end, states=RECEIVED, **changes):
    fields = {"given": [row - start for row in GIVEN if start <= row < end], "pages": [0, 1, 2]}
    fields["coordinates"] = COORDINATES[start:end].ravel().tolist()
    states = states[start:end].copy()
    feed = Feed(list(range(start, end)), start, end - start, True, **fields | changes)
    program.run([feed], NO_LOGITS, states)
    return states


def test_given_rows_turn_with_their_coordinates_and_see_their_own_run(processor):
    rows = EMBEDDED.astype(float)
    rows[GIVEN] = RECEIVED[GIVEN] * 0.5
    turned = (rows[:, :4] + 1j * rows[:, 4:8]) * np.exp(1j * COORDINATES[:, AXES] * FREQUENCIES)
    keys = np.concatenate([turned.real, turned.imag, rows[:, 8:]], 1)
    visible = np.tri(ROWS, dtype=bool)
    visible[10:100, 10:100] = visible[101:120, 101:120] = True
    weights = np.exp(keys @ keys.T * 0.1) * visible
    whole, program = step(decoder(processor), 0, ROWS), decoder(processor)
    in_chunks = [step(program, *span) for span in ((0, 10), (10, 101), (101, 121), (121, ROWS))]

    assert_allclose(whole, weights / weights.sum(1, keepdims=True) @ rows, atol=4e-3)
    assert_array_equal(np.concatenate(in_chunks), whole)


@pytest.mark.parametrize(
    "changes",
    [
        {"given": [ROWS]},
        {"given": [-1]},
        {"given": [5, 4]},
        {"coordinates": [0, 0, 0]},
        {"states": RECEIVED[:-1]},
    ],
)
def test_a_feed_whose_image_does_not_fit_it_is_refused(changes):
    with pytest.raises(ValueError):
        step(decoder(Processor("portable", 1)), 0, ROWS, **changes)


def test_a_bad_description_is_refused():
    program = Program(Processor("portable", 1))
    narrow, wide = program.buffer(32), program.buffer(64)
    program.store_kv(narrow, narrow, 1)
    for call in (
        lambda: program.clamp(narrow, wide, 0, 1),
        lambda: program.clamp(wide, wide, 0, 1, gate=narrow),
        lambda: program.clamp(wide, wide, 1, np.nan),
        lambda: program.rotation(FREQUENCIES, axes=[0]),
        lambda: program.rotation(FREQUENCIES, axes=[0, 1, 2, 3]),
        lambda: program.receive_rows(narrow),
    ):
        with pytest.raises(ValueError):
            call()


@pytest.mark.parametrize("bounds", [(-0.5, 1.25), (-np.inf, np.inf)])
def test_a_clamp_matches_its_twin(processor, bounds):
    bench = Bench(processor)
    out = bench.program.buffer(WIDTH)
    bench.program.clamp(bench.input(EMBEDDED), out, *bounds, Activation.tanh, bench.input(RECEIVED))
    bench.output(out, WIDTH)

    assert_allclose(bench.rows(range(ROWS)), np.tanh(EMBEDDED.clip(*bounds)) * RECEIVED, atol=1e-5)
    assert_array_equal(bench.rows([7]), bench.rows(range(ROWS))[7:8])


def long_attention(processor, rows, in_background):
    """A program of which one operation takes nearly all the time, and a call that runs it."""
    program, width = Program(processor, in_background), 128
    source, out = program.buffer(width), program.buffer(width)
    program.receive_states(source)
    program.attend(source, program.store_kv(source, source, 1), out, 0.1, causal=False)
    program.emit_states(out)
    program.allocate(rows, rows // 64)
    feed = Feed([0] * rows, 0, rows, True, pages=list(range(rows // 64)))
    states = np.tile(normal(4, 1024, width), (rows // 1024, 1))
    return program, lambda: (program.run([feed], NO_LOGITS, states), states)


def test_other_programs_run_in_the_middle_of_a_background_operation():
    processor = Processor(instruction_sets()[0], 2)
    (program, run), other = long_attention(processor, 1 << 16, True), decoder(processor)
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(run)
        while not (program.cache_memory()[-1].any() or running.done()):
            time.sleep(0.002)
        for _ in range(3):
            step(other, 0, 10)
        program.interrupt(True)

        assert running.result()[0] is False


def test_giving_way_changes_no_bit():
    processor = Processor("portable", 2)  # on which this takes several time slices
    other, (_, alone) = decoder(processor), long_attention(processor, 3072, False)[1]()
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(long_attention(processor, 3072, True)[1])
        while not running.done():
            step(other, 0, 10)

        assert_array_equal(running.result()[1], alone)
