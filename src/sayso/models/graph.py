"""What a family's file builds: a program for the kernels, whose matrices are read later."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from sayso._kernels import Program, WeightType
from sayso.weights.codebooks import weight_type
from sayso.weights.tensor import FLOAT_TYPES, Tensor

NO_LIMIT = 2**31 - 1
_BYTES_AT_ONCE = 16 << 20

# The context size for a model: from its trained one, its usual one, and whether it is causal.
ChooseContext = Callable[[int, int | None, bool], int]


@dataclass(frozen=True, slots=True)
class Buffer:
    """Activations: one row for each token of a step."""

    id: int
    width: int
    accumulates: bool = False
    scale: float = 1.0  # of what is written to it


def add_to(buffer: Buffer, scale: float = 1.0) -> Buffer:
    """As an operation's `out`, this makes it add its result to what is there."""
    return replace(buffer, accumulates=True, scale=scale)


class Graph:
    """Layers append their operations, and so declare what they keep, before any weight is read."""

    vocabulary_size: int
    width: int
    trained_context: int
    context_size: int
    causal: bool

    def __init__(self, program: Program, quantizes: bool, choose_context: ChooseContext) -> None:
        self.program = program
        self.quantizes = quantizes
        self.generates = False  # whether it ends in logits
        self.takes_images = False  # if so, it is set before the model is described
        self.needs_whole_tiles = False  # an image's rows attend to those after them too
        self.largest_tile = 0  # in rows, once the vision encoder is known
        self.latest_keys: dict[int, int] = {}  # by window, for layers that keep none of their own
        self.describe_head: Callable[[Graph], None] | None = None  # if the file has one for MTP
        self._choose_context = choose_context
        self._shared: dict[Hashable, int] = {}
        self._matrices: list[tuple[int, Tensor]] = []

    def set_context(self, trained: int, usual: int | None = None, causal: bool = True) -> None:
        """`usual` is for a model on which a longer context changes the results of short ones."""
        self.trained_context, self.causal = trained, causal
        self.context_size = self._choose_context(trained, usual, causal)

    def once(self, key: Hashable, make: Callable[[], int]) -> int:
        """For a part of the program that layers share."""
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]

    def borrow(self, owner: "Graph", *names: str) -> None:
        """Those of these matrices that another graph has made `once` are shared with it."""
        for name in owner._shared.keys() & names:
            self._shared[name] = self.program.borrow(owner.program, owner._shared[name])

    def buffer(self, role: str, width: int) -> Buffer:
        """Layers take turns in the buffer of a role, so it lasts until the next one asks for it."""
        padded = min(width + -width % 32, NO_LIMIT)  # which the kernels can be told, and refuse
        return Buffer(self.once((role, width), lambda: self.program.buffer(padded)), width)

    def matrix(self, tensor: Tensor, exact: bool = False, quantizes: bool | None = None) -> int:
        """An `exact` one is never quantized at load. `quantizes` is for one from another file."""
        quantizes = self.quantizes if quantizes is None else quantizes
        quantize = quantizes and not exact and tensor.type in FLOAT_TYPES
        type = WeightType.Q8_0 if quantize else weight_type(tensor.type)
        matrix = self.program.matrix(type, tensor.rows, tensor.shape[-1])
        self._matrices.append((matrix, tensor))
        return matrix

    @property
    def bytes_to_read(self) -> int:
        return sum(tensor.size for _, tensor in self._matrices)

    def read_matrices(self) -> Iterator[int]:
        """Yields the size of each piece as it is done."""
        for matrix, tensor in self._matrices:
            step = max(32, _BYTES_AT_ONCE * tensor.rows // tensor.size // 32 * 32)
            for first in range(0, tensor.rows, step):
                data = tensor.read(np.arange(first, min(first + step, tensor.rows)))
                self.program.load(matrix, first, WeightType[tensor.type], data)
                yield data.size
        self._matrices.clear()
