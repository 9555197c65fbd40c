"""The compiled kernels. An argument that is out of range raises ValueError."""

import enum
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float32]

PAGE_TOKENS: int

class WeightType(enum.Enum):
    F32 = ...
    F16 = ...
    BF16 = ...
    Q8_0 = ...
    Q4_0 = ...
    Q4_1 = ...
    Q5_0 = ...
    Q5_1 = ...
    Q4_K = ...
    Q5_K = ...
    Q6_K = ...
    IQ4_NL = ...

class Activation(enum.Enum):
    identity = ...
    silu = ...
    gelu = ...
    gelu_tanh = ...
    sigmoid = ...
    tanh = ...
    relu_squared = ...

class Recurrent(enum.Enum):
    shift = ...
    wkv4 = ...
    wkv7 = ...

class Cut(enum.Enum):
    top_k = ...
    top_p = ...
    min_p = ...
    draw = ...

def instruction_sets() -> list[str]:
    """Those that this machine can run, fastest first."""

def mask(row: _Floats, allowed: bytes) -> None:
    """Set each logit whose bit is clear to minus infinity."""

class Processor:
    def __init__(self, instruction_set: str, threads: int) -> None: ...
    def narrow(self, rows: Sequence[tuple[_Floats, Cut, float, float]]) -> list[bytes]:
        """For each (logits, cut, its value, temperature), the int32 ids that remain.

        Best first for top_k, otherwise by id. A draw's value is a uniform number below 1.
        """

    def score(
        self, rows: Sequence[tuple[_Floats, int, int]]
    ) -> list[tuple[float, int, list[tuple[int, float]]]]:
        """For each (logits, token, k): its logprob, its rank, and the k best with theirs."""

class Program:
    """A forward pass. Buffers and matrices are known by the numbers that their methods return.

    With `accumulate`, an operation adds to its output buffer instead of replacing it.
    """

    def __init__(self, processor: Processor, max_rows: int, causal: bool = True) -> None: ...
    def buffer(self, width: int) -> int: ...
    def matrix(
        self,
        type: WeightType,
        outputs: int,
        inputs: int,
        source: NDArray[np.uint8],
        quantize: bool = False,
    ) -> int:
        """Repack rows stored as in GGUF. `quantize` turns unquantized ones into Q8_0."""

    def embed(
        self,
        table: int,
        out: int,
        scale: float = 1.0,
        by_position: bool = False,
        accumulate: bool = False,
    ) -> None: ...
    def normalize(
        self,
        source: int,
        out: int,
        weight: _Floats,
        bias: _Floats | None,
        epsilon: float,
        centre: bool = False,
        accumulate: bool = False,
    ) -> None:
        """RMS normalization, or layer normalization with `centre`."""

    def project(
        self,
        source: int,
        out: int | None,
        weight: int,
        bias: _Floats | None = None,
        activation: Activation = ...,
        factor: int | None = None,
        factor_bias: _Floats | None = None,
        gate: int | None = None,
        accumulate: bool = False,
    ) -> None:
        """activation(weight x + bias) * (factor x + factor_bias) * gate. With no `out`, logits."""

    def rotation(self, frequencies: _Floats, magnitude: float = 1.0) -> int:
        """A buffer of each row's rotary angles. Dimension i pairs with i + len(frequencies)."""

    def attend(
        self,
        query: int,
        key: int,
        value: int,
        out: int,
        heads: int,
        kv_heads: int,
        scale: float,
        window: int = 0,
        rotation: int | None = None,
        query_norm: _Floats | None = None,
        key_norm: _Floats | None = None,
        epsilon: float = 0.0,
    ) -> None:
        """Normalize and rotate the heads, store keys and values in the pages, and attend."""

    def recur(
        self, kind: Recurrent, inputs: Sequence[int], outputs: Sequence[int], parameters: _Floats
    ) -> None:
        """One of RWKV's operations; kernels/ops/recurrence.h lists their operands.

        A page then holds the whole state of one sequence, and each feed has one.
        """

    def keep_outputs(self, buffer: int) -> None:
        """Go on with only the rows whose outputs are wanted, and only this buffer's contents."""

    def emit_states(self, buffer: int) -> None:
        """Hand out the rows that want states, and go on with those that want logits."""

    @property
    def page_bytes(self) -> int: ...
    def allocate_pages(self, count: int) -> None: ...
    def copy_page(self, source: int, target: int) -> None: ...
    def run(
        self,
        feeds: Sequence[tuple[Sequence[int], int, Sequence[int], int, bool]],
        logits: _Floats,
        states: _Floats,
        snapshots: Sequence[tuple[int, int]] = (),
    ) -> None:
        """Compute each (tokens, first position, pages, outputs wanted, whether they are states).

        Rows of logits are padded to a multiple of 32. A snapshot (row of the step, page) copies the
        recurrent state as it is after that row.
        """
