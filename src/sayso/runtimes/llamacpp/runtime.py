"""The Runtime protocol over libllama's sequences."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from sayso.cache.cache import PrefixCache
from sayso.cache.layout import Layout
from sayso.errors import ModelError
from sayso.runtimes.llamacpp.cells import CellPool, CellSequence
from sayso.runtimes.llamacpp.library import LlamaContext, LlamaModel, Run
from sayso.runtimes.protocol import Feed, Rows, Traits

_MAX_ROWS = 512
_SEQUENCES = 32
# libllama allocates these at once, so there are fewer than the native runtime would allow.
_USUAL_CELLS = 8192
_STATES = 24
_HYBRID_STATES = 8  # each may fill a context of its own
_WORTH_A_CALL = 16  # tokens


class LlamaCppRuntime:
    def __init__(
        self,
        model: LlamaModel,
        *,
        context_size: int,
        threads: int,
        causal: bool,
        generates: bool,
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
        # A sequence of libllama's that has a state is copied whole, so it counts as one block.
        self.cache: Any = (
            PrefixCache(Layout(1, state_blocks=1), sequences, self._copy, max_rows, boundaries)
            if model.has_state
            else CellPool(cells, sequences, context)
        )
        self.commit = self.cache.commit
        self.traits = Traits(
            context_size=context_size,
            vocabulary_size=model.vocabulary_size,
            max_rows=max_rows,
            max_logits=96,
            # A quarter of the states are left for checkpoints.
            max_sequences=sequences - sequences // 4 * model.has_state,
            exact=False,
            max_drafts=0 if model.has_state else 96,
            cheapest_row=0.6,  # it also rebuilds its graph whenever the number of rows changes
            largest_guessing_batch=1,  # see _calls
            prefill_seconds=0.6,  # its small batches are slow, and share nothing with prefill
            generates=generates,
            causal=causal,
            cost_doubles_at=math.inf if model.is_recurrent else 1500,
        )

    def step(self, feeds: Sequence[Feed[Any]]) -> list[Rows]:
        """A state can only be copied between calls, so a checkpoint divides its feed in two."""
        parts: list[list[tuple[Run, int | None]]] = [self._divide(feed) for feed in feeds]
        outputs: list[list[Rows]] = [[] for _ in feeds]
        for turn in range(max(map(len, parts))):
            due = {n: own[turn] for n, own in enumerate(parts) if turn < len(own)}
            for states, members in _calls(feeds, {n: run for n, (run, _) in due.items()}):
                results = self._context.compute([due[n][0] for n in members], states)
                for n, rows in zip(members, results, strict=True):
                    outputs[n].append(rows)
                    run, checkpoint = due[n]
                    if checkpoint is not None:
                        self._context.copy(run.sequence, checkpoint)
        return [rows[0] if len(rows) == 1 else np.concatenate(rows) for rows in outputs]

    def interrupt(self, wanted: bool) -> None:
        """A step of libllama's always finishes."""

    def _copy(self, sources: list[int], targets: list[int]) -> None:
        self._context.copy(sources[0], targets[0])

    def _divide(self, feed: Feed[Any]) -> list[tuple[Run, int | None]]:
        cached, start, count = feed.cache, feed.cache.length, len(feed.tokens)
        sequence = cached.id if isinstance(cached, CellSequence) else cached.blocks.state[0]
        if start == 0:
            self._context.truncate(sequence, 0)
        checkpoints: dict[int, int | None] = {
            after: slot for after, [slot] in self.cache.extend(cached, feed.tokens, feed.drafts)
        }
        checkpoints.setdefault(count, None)
        parts, done = [], 0
        for end, slot in checkpoints.items():
            outputs = max(0, end - max(done, count - feed.outputs))
            parts.append((Run(sequence, start + done, feed.tokens[done:end], outputs), slot))
            done = end
        return parts


def _calls(feeds: Sequence[Feed[Any]], runs: dict[int, Run]) -> list[tuple[bool, list[int]]]:
    """Which feeds go together, and whether they want states.

    Unless a call's runs have one length, libllama has each attend over the cells of them all.
    """
    groups: dict[tuple[bool, int], list[int]] = {}
    for n in sorted(runs, key=lambda n: runs[n].sequence):
        length = len(runs[n].tokens)
        groups.setdefault((feeds[n].states, length * (length >= _WORTH_A_CALL)), []).append(n)
    return [(states, members) for (states, _), members in groups.items()]
