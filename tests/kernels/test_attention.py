import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sayso._kernels import Processor
from tests.support.programs import Bench, normal

LENGTH = 330
PAGES = [7, 2, 9, 0, 4, 5]


class Attention:
    def __init__(
        self,
        processor,
        heads=6,
        kv_heads=2,
        size=64,
        window=0,
        causal=True,
        norm=False,
        latent=0,
        sinks=False,
        growth=(0.0, 0),
    ):
        """`latent` is the size of values that are also the rest of their keys."""
        self.shape = heads, kv_heads, size, window, causal
        value_size, self.growth = latent or size, growth
        self.sinks = 3 * normal(7, heads) if sinks else None
        # The last row is NaN, for leaving poison in pages.
        self.inputs = [
            normal(n, LENGTH + 1, width)
            for n, width in enumerate((heads * size, kv_heads * size, kv_heads * value_size))
        ]
        for rows in self.inputs:
            rows[-1] = np.nan
        self.inputs[0] *= 3
        self.frequencies = (100.0 ** -np.linspace(0, 1, size // 2)).astype(np.float32)
        self.norms = normal(5, 2, size) if norm else (None, None)
        self.value_norm = normal(8, value_size) if norm else None
        self.latent_query = (
            normal(9, LENGTH + 1, heads * latent) * np.float32(0.5) if latent else None
        )
        self.bench = bench = Bench(processor)
        program = bench.program
        out = program.buffer(heads * value_size)
        query, key, value = (bench.input(rows) for rows in self.inputs)
        rotation = program.rotation(self.frequencies)
        self.gate = np.tanh(normal(6, LENGTH, heads * value_size)) if norm else None
        gate = bench.input(self.gate) if norm else None
        keys = program.store_kv(
            key, value, kv_heads, window, rotation, self.norms[1], 1e-6, self.value_norm, latent > 0
        )
        program.attend(
            query,
            keys,
            out,
            size**-0.5,
            causal,
            rotation,
            self.norms[0],
            1e-6,
            gate,
            self.sinks,
            *growth,
            bench.input(self.latent_query) if latent else None,
        )
        bench.output(out, heads * value_size, blocks=16)

    def feed(self, rows, start, pages=PAGES):
        """A windowed layer is given only the pages that it can still see."""
        if not (window := self.shape[3]):
            return rows, start, {"pages": pages}
        first = max(0, start + 1 - window) // 64
        return rows, start, {"window": pages[first:], "window_start": first}

    def in_chunks(self, *sizes):
        starts = np.cumsum([0, *sizes]).tolist()
        chunks = zip(starts, [*starts[1:], LENGTH], strict=True)
        return np.concatenate([self.bench.run(self.feed(range(a, b), a)) for a, b in chunks])

    def twin(self):
        heads, kv_heads, size, window, causal = self.shape
        q, k, v = (
            rows[:LENGTH].astype(np.float64).reshape(LENGTH, count, -1)
            for rows, count in zip(self.inputs, (heads, kv_heads, kv_heads), strict=True)
        )
        q, k = self._turn(q, self.norms[0]), self._turn(k, self.norms[1])
        v = self._normalize(v, self.value_norm)
        if self.latent_query is not None:
            q = np.concatenate([q, self.latent_query[:LENGTH].reshape(LENGTH, heads, -1)], -1)
            k = np.concatenate([k, v], -1)
        rate, period = self.growth
        q *= 1 + rate * np.log1p(np.arange(LENGTH) // max(period, 1))[:, None, None]
        k, v = (np.repeat(x, heads // kv_heads, axis=1) for x in (k, v))
        scores = q.swapaxes(0, 1) @ k.transpose(1, 2, 0) * size**-0.5
        back = np.arange(LENGTH)[:, None] - np.arange(LENGTH)
        scores[:, (causal & (back < 0)) | (back >= (window or LENGTH))] = -np.inf
        weights, sunk = (
            np.exp(scores),
            0 if self.sinks is None else np.exp(self.sinks)[:, None, None],
        )
        mixed = weights / (weights.sum(-1, keepdims=True) + sunk) @ v.swapaxes(0, 1)
        return mixed.swapaxes(0, 1).reshape(LENGTH, -1) * (1 if self.gate is None else self.gate)

    def _normalize(self, x, norm):
        return x if norm is None else x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) * norm

    def _turn(self, x, norm):
        x = self._normalize(x, norm)
        angles = np.arange(LENGTH)[:, None, None] * self.frequencies.astype(np.float64)
        first, second = np.split(x, 2, axis=-1)
        turned = (first + 1j * second) * np.exp(1j * angles)
        return np.concatenate([turned.real, turned.imag], axis=-1)


SHAPES = [
    {},
    {"heads": 2, "kv_heads": 2, "size": 32, "causal": False},
    {"heads": 7, "kv_heads": 1, "size": 96, "window": 100},
    {"heads": 2, "kv_heads": 1, "size": 256, "norm": True, "window": 5},
    {"heads": 3, "kv_heads": 1, "size": 32, "sinks": True, "growth": (0.1, 50)},
    {"heads": 3, "kv_heads": 1, "latent": 96, "norm": True},
    {"heads": 1, "kv_heads": 1, "size": 512},
    {"heads": 1, "kv_heads": 1, "size": 128, "latent": 512},
    {"heads": 66, "kv_heads": 1, "size": 32, "latent": 32},  # more than one task holds
]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_attention_matches_its_twin(processor, shape):
    attention = Attention(processor, **shape)

    assert_allclose(attention.in_chunks(), attention.twin(), atol=4e-3)


@pytest.mark.parametrize("shape", [SHAPES[n] for n in (0, 2, 4, 5)], ids=str)
@pytest.mark.parametrize("threads", [1, 2, 3])
def test_chunks_and_threads_change_no_bit(isa, shape, threads):
    whole = Attention(Processor(isa, 1), **shape).in_chunks()
    attention = Attention(Processor(isa, threads), **shape)

    assert_array_equal(attention.in_chunks(1, 62, 1, 1, 70, 3, 160, *[1] * 20, 2, 5), whole)


@pytest.mark.parametrize("shape", [{}, {"window": 270}, SHAPES[4], SHAPES[5]], ids=str)
def test_many_threads_that_take_the_spans_in_waves_change_no_bit(isa, shape):
    whole = Attention(Processor(isa, 1), **shape).in_chunks()
    attention = Attention(Processor(isa, 64), **shape)
    rows = 900 // attention.shape[0]  # so many that a wave has room for four spans

    assert_array_equal(attention.in_chunks(LENGTH - 2 - rows, rows, 1), whole)


def test_a_latent_row_is_kept_once(processor):
    program = Attention(processor, heads=2, kv_heads=1, size=64, latent=512).bench.program

    assert program.cache_layout()[0] == 64 * (2 * (512 + 64) + 8)


@pytest.mark.parametrize("latent", [0, 32])
def test_stale_contents_of_a_page_change_no_bit(processor, latent):
    attention = Attention(processor, latent=latent)
    clean = attention.in_chunks(5, 100)
    attention.bench.run(attention.feed([LENGTH] * 384, 0))

    assert_array_equal(attention.in_chunks(5, 100), clean)


@pytest.mark.parametrize("latent", [0, 32])
def test_sequences_that_share_pages_get_their_own_answers(processor, latent):
    attention = Attention(processor, latent=latent)
    attention.in_chunks()
    feeds = []
    for n, page in enumerate((10, 11, 12, 13)):
        attention.bench.program.copy_blocks([PAGES[4]], [page])
        feeds.append(attention.feed(range(n, 2 * n + 1), 260 + 9 * n, [*PAGES[:4], page]))
    alone = np.concatenate([attention.bench.run(feed) for feed in feeds])

    assert_array_equal(attention.bench.run(*feeds), alone)


@pytest.mark.parametrize(
    "feed",
    [
        ([LENGTH + 1], 0, [0]),
        ([-1], 0, [0]),
        ([0], -1, [0]),
        ([0], 64, [0]),
        ([0], 2**31 - 1, [0]),
        ([0], 0, [16]),
        ([0], 0, [-1]),
        ([], 0, [0]),
        ([0] * 513, 0, list(range(9))),
    ],
    ids=lambda feed: str(feed)[:30],
)
def test_an_index_out_of_range_never_reaches_a_kernel(processor, feed):
    attention = Attention(processor)
    with pytest.raises(ValueError):
        attention.bench.run(attention.feed(*feed))


def test_a_feed_that_lacks_the_start_of_its_window_is_refused(processor):
    with pytest.raises(ValueError, match="window"):
        Attention(processor, window=100).bench.run(([0], 162, {"window": PAGES, "window_start": 1}))
