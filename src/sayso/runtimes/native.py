"""Models on our own kernels."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from sayso._kernels import MAX_DRAFTS, PAGE_TOKENS
from sayso._kernels import Feed as ProgramFeed
from sayso.cache.cache import PrefixCache
from sayso.cache.disk.folder import Folder
from sayso.cache.disk.tier import DiskTier
from sayso.cache.layout import Layout
from sayso.cache.sequence import SequenceCache
from sayso.models.graph import Graph
from sayso.runtimes.protocol import Feed, Interrupted, Rows, Traits

_MAX_ROWS = 384
_MAX_LOGITS = 96
MAX_SEQUENCES = 64


def cache_layout(graph: Graph) -> Layout:
    return Layout(*graph.program.cache_layout(), page_tokens=PAGE_TOKENS)


def max_rows(graph: Graph) -> int:
    """An encoder computes a whole text in one step, and some models a whole tile of an image."""
    tile = graph.largest_tile + _MAX_LOGITS if graph.needs_whole_tiles else 0  # beside decoding
    return max(_MAX_ROWS, tile if graph.causal else graph.context_size)


def scratch_bytes(graph: Graph, max_logits: int = _MAX_LOGITS) -> int:
    outputs = sum(math.prod(shape) for shape in _output_shapes(graph, max_logits))
    return graph.program.scratch_bytes(max_rows(graph)) + 4 * outputs


def _output_shapes(graph: Graph, max_logits: int) -> list[tuple[int, int]]:
    """Of the logits and of the states."""
    padded_vocabulary = graph.vocabulary_size + -graph.vocabulary_size % 32
    return [(max_logits * graph.generates, padded_vocabulary), (max_rows(graph), graph.width)]


class NativeRuntime:
    def __init__(
        self,
        graph: Graph,
        cache_bytes: int,
        boundaries: Collection[int],
        max_logits: int = _MAX_LOGITS,
        reuses: bool = True,
        disk: tuple[Folder, bytes] | None = None,
    ) -> None:
        """The graph's matrices have been read. `disk` is a folder, and the model's identity."""
        layout = cache_layout(graph)
        self.has_state = layout.state_blocks > 0
        self.traits = Traits(
            context_size=graph.context_size,
            vocabulary_size=graph.vocabulary_size,
            max_rows=max_rows(graph),
            max_logits=max_logits,
            max_sequences=MAX_SEQUENCES,
            exact=True,
            max_drafts=MAX_DRAFTS if self.has_state else _MAX_LOGITS,
            needs_whole_tiles=graph.needs_whole_tiles,
            generates=graph.generates,
            causal=graph.causal,
            cost_doubles_at=1500 if layout.page_blocks or layout.window_blocks else math.inf,
        )
        self._program, blocks = graph.program, cache_bytes // layout.block_bytes
        self._program.allocate(self.traits.max_rows, blocks)
        self.cache = PrefixCache(
            layout,
            blocks,
            self._program.copy_blocks,
            max_rows(graph),
            boundaries,
            reuses and graph.causal,
            DiskTier(*disk, layout, self._program.cache_memory()) if disk else None,
        )
        self._logits, self._states = (
            np.empty(shape, np.float32) for shape in _output_shapes(graph, max_logits)
        )
        self.last_states: list[Rows] = []  # for each feed of the last step
        self._drafts: dict[SequenceCache, tuple[int, int]] = {}  # a feed's number, and their start

    def step(self, feeds: Sequence[Feed[SequenceCache]]) -> list[Rows]:
        batch, outputs, self.last_states = [], [], []
        rows = logits = states = 0
        for number, feed in enumerate(feeds):
            sequence, tokens, count, wants_states, drafts, adapters, last_states, inputs = feed[:8]
            if inputs is not None:
                self._states[rows : rows + len(tokens)] = inputs
            keys, placed, coordinates = tokens, list[int](), list[int]()
            if feed.images:
                keys, placed, pieces, coordinates = feed.images
                if placed:
                    self._states[rows + np.array(placed)] = np.concatenate(pieces)
            rows += len(tokens)
            start = sequence.length
            checkpoints = self.cache.extend(sequence, keys, drafts)
            blocks = sequence.blocks
            where = blocks.pages, blocks.window, blocks.window_start, blocks.state
            given = tokens, start, count, wants_states, drafts, *where, checkpoints, last_states
            rest = adapters, feed.second_segment, feed.first_only, placed, coordinates
            batch.append(ProgramFeed(*given, *rest))
            count = 1 if feed.first_only else count
            if drafts and self.has_state:
                self._drafts[sequence] = number, sequence.length - drafts
            self.last_states.append(self._states[states : states + last_states])
            states += last_states
            if wants_states:
                outputs.append(self._states[states : states + count])
                states += count
            else:
                outputs.append(self._logits[logits : logits + count, : self.traits.vocabulary_size])
                logits += count
        if not self._program.run(batch, self._logits, self._states):
            self._drafts.clear()
            for feed in feeds:
                self.cache.abandon(feed.cache, feed.cache.length - len(feed.tokens))
            raise Interrupted
        return outputs

    def interrupt(self, wanted: bool) -> None:
        self._program.interrupt(wanted)

    def select_logits(self, units: list[int]) -> None:
        """From now on, only these units of the vocabulary are computed."""
        self._program.select_logits(units)

    def commit(self, sequence: SequenceCache, length: int) -> None:
        if drafts := self._drafts.pop(sequence, None):
            self._program.accept(drafts[0], length - drafts[1])
        self.cache.commit(sequence, length)
