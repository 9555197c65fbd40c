"""Transformers on our own kernels, with paged KV memory."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from sayso._kernels import PAGE_TOKENS, Processor, Program
from sayso.errors import ModelError, UnsupportedModel
from sayso.models.network import Builder, Network
from sayso.runtimes.pages import PagedMemory, PagePool
from sayso.runtimes.protocol import Feed, Rows, Traits

_MAX_ROWS = 384
_MAX_LOGITS = 96
_MAX_SEQUENCES = 64
_DEFAULT_KV_BYTES = 2 << 30


class NativeRuntime:
    def __init__(
        self,
        network: Network,
        processor: Processor,
        *,
        context_size: int,
        quantize: bool,
        kv_bytes: int | None = None,
    ) -> None:
        self.traits = Traits(
            context_size=context_size,
            vocabulary_size=network.vocabulary_size,
            max_rows=_MAX_ROWS if network.causal else max(_MAX_ROWS, context_size),
            max_logits=_MAX_LOGITS,
            max_sequences=_MAX_SEQUENCES,
            exact=True,
            causal=network.causal,
        )
        self._program = Program(processor, self.traits.max_rows, network.causal)
        try:
            network.build(Builder(self._program, quantize, context_size))
        except ValueError as error:
            raise UnsupportedModel(f"This model's shape is not supported: {error}.") from error
        network.weights.refuse_unread()

        pages = _page_count(self._program.page_bytes, context_size, kv_bytes)
        self._program.allocate_pages(pages)
        self._pool = PagePool(pages, PAGE_TOKENS, self._program.copy_page)
        self.cached, self.open, self.close = self._pool.cached, self._pool.open, self._pool.close
        self.reserve, self.commit = self._pool.reserve, self._pool.commit

        padded_vocabulary = network.vocabulary_size + -network.vocabulary_size % 32
        self._logits = np.empty((_MAX_LOGITS, padded_vocabulary), np.float32)
        self._states = np.empty((self.traits.max_rows, network.width), np.float32)

    def step(self, feeds: Sequence[Feed]) -> list[Rows]:
        batch, outputs = [], []
        logits = states = 0
        for feed in feeds:
            memory = cast(PagedMemory, feed.memory)
            batch.append((feed.tokens, len(memory.tokens), memory.pages, feed.outputs, feed.states))
            memory.tokens += feed.tokens
            if feed.states:
                outputs.append(self._states[states : states + feed.outputs])
                states += feed.outputs
            else:
                rows = self._logits[logits : logits + feed.outputs, : self.traits.vocabulary_size]
                outputs.append(rows)
                logits += feed.outputs
        self._program.run(batch, self._logits, self._states)
        return outputs

    def usage(self) -> float:
        return 1 - self._pool.available / self._pool.size


def _page_count(page_bytes: int, context_size: int, kv_bytes: int | None) -> int:
    one_context = -(-context_size // PAGE_TOKENS)
    if kv_bytes is None:
        return max(one_context, min(_DEFAULT_KV_BYTES // page_bytes, _MAX_SEQUENCES * one_context))
    if kv_bytes < one_context * page_bytes:
        raise ModelError(
            f"A context of {context_size} tokens needs {one_context * page_bytes / 2**20:.1f} MiB "
            "of KV memory: allow more, or lower the context size."
        )
    return kv_bytes // page_bytes
