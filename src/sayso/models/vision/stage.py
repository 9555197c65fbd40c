"""One program of an encoder. Between two of them, NumPy regroups the rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from sayso._kernels import PAGE_TOKENS, Feed, Processor, Program
from sayso.errors import EngineError
from sayso.models.graph import Buffer, Graph
from sayso.models.module import Module

Rows = NDArray[np.float32]

_NO_LOGITS = np.empty((0, 0), np.float32)


def padded(size: int) -> int:
    return size + -size % 32


def grid_coordinates(lines: int, columns: int) -> NDArray[np.int_]:
    """The time, the line and the column of each cell."""
    return np.indices((1, lines, columns)).reshape(3, -1).T


class Stage:
    def __init__(self, graph: Graph, source: Buffer, result: Buffer) -> None:
        self._graph, self._program = graph, graph.program
        self._widths = source.width, result.width
        self._block_bytes, self._page_blocks, *_ = graph.program.cache_layout()
        self._is_loaded = False
        rows = graph.context_size
        passing = self._blocks(rows) * self._block_bytes + 8 * rows * max(self._widths)
        # In bytes, once it is in use.
        self.memory = self._program.weight_bytes + self._program.scratch_bytes(rows) + passing

    def __call__(self, rows: Rows, columns: int = 1) -> Rows:
        """The rows are a grid's, line by line. The first call reads the weights."""
        if not self._is_loaded:
            for _ in self._graph.read_matrices():
                pass
            most = self._graph.context_size
            self._program.allocate(most, max(1, self._blocks(most)))
            self._is_loaded = True
        count, (source, result) = len(rows), map(padded, self._widths)
        states = np.zeros(count * max(source, result), np.float32)
        states[: count * source].reshape(count, source)[:, : rows.shape[1]] = rows
        pages = list(range(self._blocks(count)))
        coordinates = grid_coordinates(count // columns, columns).ravel().tolist()
        feed = Feed([0] * count, 0, count, states=True, pages=pages, coordinates=coordinates)
        if not self._program.run([feed], _NO_LOGITS, states.reshape(count, -1)):
            raise EngineError("The encoding of an image was interrupted.")
        return states[: count * result].reshape(count, result)[:, : self._widths[1]].copy()

    def interrupt(self, wanted: bool) -> None:
        """For any thread."""
        self._program.interrupt(wanted)

    def _blocks(self, rows: int) -> int:
        return -(-rows // PAGE_TOKENS) * self._page_blocks


@dataclass(frozen=True, slots=True)
class Builder:
    """What a family's vision file builds from."""

    model: Module  # the encoder's settings and weights
    processor: Processor
    quantizes: bool
    width: int  # the decoder's
    max_tokens: int | None  # for one image, if the user has said

    def stage(self, rows: int, width: int, layers: Callable[[Module, Buffer], Buffer]) -> Stage:
        """For up to so many rows of this width."""
        program = Program(self.processor, in_background=True)
        graph = Graph(program, self.quantizes, lambda trained, *_: trained)
        graph.set_context(rows, causal=False)
        source = graph.buffer("received", padded(width))
        program.receive_states(source.id)
        result = layers(replace(self.model, graph=graph), source)
        program.emit_states(result.id)
        return Stage(graph, source, result)
