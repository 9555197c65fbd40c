"""The Runtime protocol over libllama's sequences."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from sayso.errors import ModelError
from sayso.runtimes.llamacpp.cells import CellPool
from sayso.runtimes.llamacpp.library import LlamaContext, LlamaModel, Run
from sayso.runtimes.pooled import PooledRuntime
from sayso.runtimes.protocol import Feed, Rows, Traits
from sayso.runtimes.snapshots import StatePool

_MAX_ROWS = 512
_SEQUENCES = 32
# libllama allocates these at once, so there are fewer than the native runtime would allow.
_USUAL_CELLS = 8192
_STATES = 24
_HYBRID_STATES = 8  # each may fill a context of its own
_WORTH_A_CALL = 16  # tokens


class LlamaCppRuntime(PooledRuntime):
    def __init__(
        self,
        model: LlamaModel,
        *,
        context_size: int,
        threads: int,
        causal: bool,
        cells: int | None,
        boundaries: Collection[int],
    ) -> None:
        """`cells` is the number of tokens that the KV memory may hold, if the user has said."""
        if cells is not None and cells < context_size and not model.is_recurrent:
            raise ModelError(
                f"The KV memory holds {cells} tokens, fewer than a context of {context_size}."
            )
        max_rows = _MAX_ROWS if causal else max(_MAX_ROWS, context_size)
        if model.is_recurrent:
            sequences, cells = _STATES, _MAX_ROWS
        elif model.has_state:
            sequences = min(_STATES, cells // context_size) if cells else _HYBRID_STATES
            cells = sequences * context_size
        else:
            sequences, cells = _SEQUENCES, cells or max(context_size, _USUAL_CELLS)
        self._context = context = LlamaContext(
            model,
            cells=max(cells, max_rows),
            sequences=sequences,
            max_rows=max_rows,
            threads=threads,
        )
        super().__init__(
            StatePool(sequences, context.copy, boundaries)
            if model.has_state
            else CellPool(cells, sequences, context)
        )
        self.traits = Traits(
            context_size=context_size,
            vocabulary_size=model.vocabulary_size,
            max_rows=max_rows,
            max_logits=96,
            # A quarter of the states are left for snapshots.
            max_sequences=sequences - sequences // 4 * model.has_state,
            exact=False,
            takes_drafts=not model.has_state,
            cheapest_row=0.6,  # it also rebuilds its graph whenever the number of rows changes
            largest_guessing_batch=1,  # see _calls
            polite_seconds=0.6,  # its small batches are slow, and share nothing with prefill
            causal=causal,
            cost_doubles_at=math.inf if model.is_recurrent else 1500,
        )

    def step(self, feeds: Sequence[Feed]) -> list[Rows]:
        """A state can only be copied between calls, so a snapshot divides its feed in two."""
        parts: list[list[tuple[Run, int | None]]] = [self._divide(feed) for feed in feeds]
        outputs: list[list[Rows]] = [[] for _ in feeds]
        for turn in range(max(map(len, parts))):
            due = {n: own[turn] for n, own in enumerate(parts) if turn < len(own)}
            for states, members in _calls(feeds, {n: run for n, (run, _) in due.items()}):
                results = self._context.compute([due[n][0] for n in members], states)
                for n, rows in zip(members, results, strict=True):
                    outputs[n].append(rows)
                    run, snapshot = due[n]
                    if snapshot is not None:
                        self._context.copy(run.sequence, snapshot)
        return [rows[0] if len(rows) == 1 else np.concatenate(rows) for rows in outputs]

    def _divide(self, feed: Feed) -> list[tuple[Run, int | None]]:
        memory: Any = feed.memory
        sequence, start, count = memory.pages[0], memory.length, len(feed.tokens)
        if start == 0:
            self._context.truncate(sequence, 0)
        snapshots: dict[int, int | None] = dict(self._pool.snapshots(memory, count))
        snapshots.setdefault(count, None)
        memory.tokens += feed.tokens
        parts, done = [], 0
        for end, slot in snapshots.items():
            outputs = max(0, end - max(done, count - feed.outputs))
            parts.append((Run(sequence, start + done, feed.tokens[done:end], outputs), slot))
            done = end
        return parts


def _calls(feeds: Sequence[Feed], runs: dict[int, Run]) -> list[tuple[bool, list[int]]]:
    """Which feeds go together, and whether they want states.

    Unless a call's runs have one length, libllama has each attend over the cells of them all.
    """
    groups: dict[tuple[bool, int], list[int]] = {}
    for n in sorted(runs, key=lambda n: runs[n].sequence):
        length = len(runs[n].tokens)
        groups.setdefault((feeds[n].states, length * (length >= _WORTH_A_CALL)), []).append(n)
    return [(states, members) for (states, _), members in groups.items()]
