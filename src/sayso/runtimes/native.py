"""Models on our own kernels: transformers with paged KV memory, and RWKV with state snapshots."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from sayso._kernels import PAGE_TOKENS, Processor, Program
from sayso.errors import ModelError, UnsupportedModel
from sayso.models.network import Builder, Network
from sayso.runtimes.pages import PagePool
from sayso.runtimes.pooled import PooledRuntime
from sayso.runtimes.protocol import Feed, Rows, Traits
from sayso.runtimes.snapshots import StatePool

_MAX_ROWS = 384
_MAX_LOGITS = 96
_MAX_SEQUENCES = 64
_DEFAULT_KV_BYTES = 2 << 30


class NativeRuntime(PooledRuntime):
    def __init__(
        self,
        network: Network,
        processor: Processor,
        *,
        context_size: int,
        quantize: bool,
        kv_bytes: int | None,
        boundaries: Collection[int],
    ) -> None:
        self.traits = Traits(
            context_size=context_size,
            vocabulary_size=network.vocabulary_size,
            max_rows=_MAX_ROWS if network.causal else max(_MAX_ROWS, context_size),
            max_logits=_MAX_LOGITS,
            max_sequences=_MAX_SEQUENCES,
            exact=True,
            takes_drafts=not network.is_recurrent,
            causal=network.causal,
            cost_doubles_at=math.inf if network.is_recurrent else 1500,
        )
        self._program = Program(processor, self.traits.max_rows, network.causal)
        try:
            network.build(Builder(self._program, quantize, context_size))
        except ValueError as error:
            raise UnsupportedModel(f"This model's shape is not supported: {error}.") from error
        network.weights.refuse_unread()

        one_sequence = 1 if network.is_recurrent else -(-context_size // PAGE_TOKENS)
        pages = _page_count(self._program.page_bytes, one_sequence, kv_bytes)
        self._program.allocate_pages(pages)
        copy = self._program.copy_page
        super().__init__(
            StatePool(pages, copy, boundaries)
            if network.is_recurrent
            else PagePool(pages, PAGE_TOKENS, copy)
        )
        padded_vocabulary = network.vocabulary_size + -network.vocabulary_size % 32
        self._logits = np.empty((_MAX_LOGITS, padded_vocabulary), np.float32)
        self._states = np.empty((self.traits.max_rows, network.width), np.float32)

    def step(self, feeds: Sequence[Feed]) -> list[Rows]:
        batch, outputs, snapshots = [], [], []
        row = logits = states = 0
        for feed in feeds:
            memory: Any = feed.memory
            for after, page in self._pool.snapshots(memory, len(feed.tokens)):
                snapshots.append((row + after - 1, page))
            row += len(feed.tokens)
            batch.append((feed.tokens, len(memory.tokens), memory.pages, feed.outputs, feed.states))
            memory.tokens += feed.tokens
            if feed.states:
                outputs.append(self._states[states : states + feed.outputs])
                states += feed.outputs
            else:
                rows = self._logits[logits : logits + feed.outputs, : self.traits.vocabulary_size]
                outputs.append(rows)
                logits += feed.outputs
        self._program.run(batch, self._logits, self._states, snapshots)
        return outputs


def _page_count(page_bytes: int, one_sequence: int, kv_bytes: int | None) -> int:
    if kv_bytes is None:
        return max(
            one_sequence, min(_DEFAULT_KV_BYTES // page_bytes, 4 * _MAX_SEQUENCES * one_sequence)
        )
    if kv_bytes < one_sequence * page_bytes:
        raise ModelError(
            f"One full context needs {one_sequence * page_bytes / 2**20:.1f} MiB of KV memory: "
            "allow more, or lower the context size."
        )
    return kv_bytes // page_bytes
