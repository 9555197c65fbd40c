"""The compiled kernels. An argument that is out of range raises ValueError."""

import enum
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float32]
# Each is (adapter, down, up, scale), in the adapters' order. For the rows of a feed that has the
# adapter, it adds the feed's scale * scale * up @ down to a matrix. The rank is a multiple of 32.
_Updates = Sequence[tuple[int, int, int, float]]

PAGE_TOKENS: int
UNIT_TOKENS: int  # logits are computed for so many neighbouring tokens at a time
MAX_DRAFTS: int  # in one step of a program that has a state
MAX_ADAPTERS: int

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
    IQ4_XS = ...
    MXFP4 = ...
    Q3_K = ...
    Q2_K = ...
    IQ3_XXS = ...
    IQ3_S = ...
    IQ2_XXS = ...
    IQ2_XS = ...
    IQ2_S = ...
    IQ1_S = ...
    IQ1_M = ...
    TQ1_0 = ...
    TQ2_0 = ...

class Index(enum.Enum):
    """What chooses the row of an embedding table."""

    token = ...
    position = ...
    segment = ...

class Activation(enum.Enum):
    identity = ...
    silu = ...
    gelu = ...
    gelu_tanh = ...
    sigmoid = ...
    tanh = ...
    relu_squared = ...
    softplus = ...

class Recurrent(enum.Enum):
    shift = ...
    wkv4 = ...
    wkv7 = ...

class Cut(enum.Enum):
    top_k = ...
    top_p = ...
    min_p = ...
    draw = ...

def set_codebook(type: WeightType, codebook: NDArray[np.uint8]) -> None:
    """An IQ3, IQ2 or IQ1 type needs this before its first use. The first one given stays."""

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

class Feed:
    """One sequence's next tokens, from the position `start`, and the blocks that hold its past.

    The last `outputs` rows give logits, or with `states` their final states. The last `drafts` rows
    leave the recurrent state as it was, until they are accepted. `window` has the blocks of each
    page from `window_start` on. A checkpoint (after so many tokens, blocks) copies the state.
    The last `last_states` rows give their final states, whatever else they give. With `first_only`,
    the first row alone gives its state. Rows from the position `second_segment` on, unless that is
    0, are in segment 1.
    `adapters` are the numbers, in order, and the scales of those whose updates apply.
    `given` are the offsets, in order, of the rows that `receive_rows` replaces. `coordinates` has
    three for each row, which a rotation with axes takes in place of its position.
    """

    def __init__(
        self,
        tokens: Sequence[int],
        start: int,
        outputs: int,
        states: bool = False,
        drafts: int = 0,
        pages: Sequence[int] = (),
        window: Sequence[int] = (),
        window_start: int = 0,
        state: Sequence[int] = (),
        checkpoints: Sequence[tuple[int, Sequence[int]]] = (),
        last_states: int = 0,
        adapters: Sequence[tuple[int, float]] = (),
        second_segment: int = 0,
        first_only: bool = False,
        given: Sequence[int] = (),
        coordinates: Sequence[int] = (),
    ) -> None: ...

class Program:
    """A forward pass. Buffers and matrices are known by the numbers that their methods return.

    It is described first, then loaded and allocated, and then run. With `accumulate`, an operation
    adds to its output buffer instead of replacing it. A `gate` buffer multiplies a result.
    After the last operation that writes to the cache, only rows with outputs are computed.
    """

    def __init__(self, processor: Processor, in_background: bool = False) -> None:
        """One that runs in the background lets other programs in, every 60 ms or so."""

    def buffer(self, width: int) -> int: ...
    def matrix(self, type: WeightType, outputs: int, inputs: int) -> int: ...
    def borrow(self, owner: Program, matrix: int) -> int:
        """Another program's matrix, which takes no more memory."""

    def embed(
        self,
        table: int,
        out: int,
        scale: float = 1.0,
        by: Index = Index.token,
        accumulate: bool = False,
        updates: _Updates = (),
    ) -> None:
        """The `down` matrix of an update has a row for each token, as the table does."""

    def look_up(
        self, type: WeightType, table: NDArray[np.uint8], first_column: int, out: int, scale: float
    ) -> None:
        """Add some columns of each token's row. `table` is as in GGUF, and is read in place."""

    def normalize(
        self,
        source: int,
        out: int,
        weight: _Floats,
        bias: _Floats | None,
        epsilon: float,
        centre: bool = False,
        accumulate: bool = False,
        group: int = 0,
        gate: int | None = None,
        scale: float = 1.0,
    ) -> None:
        """RMS normalization, or layer normalization with `centre`, of each `group` columns.

        `scale` multiplies the output, with whatever was accumulated.
        """

    def clamp(
        self,
        source: int,
        out: int,
        low: float,
        high: float,
        activation: Activation = ...,
        gate: int | None = None,
    ) -> None:
        """activation(min(max(x, low), high)) * gate"""

    def project(
        self,
        source: int,
        out: int | None,
        weight: int,
        bias: _Floats | None = None,
        activation: Activation = ...,
        up: int | None = None,
        up_bias: _Floats | None = None,
        gate: int | None = None,
        accumulate: bool = False,
        scale: float = 1.0,
        cap: float = 0.0,
        heads: int = 1,
        updates: _Updates = (),
        up_updates: _Updates = (),
    ) -> None:
        """activation(weight x + bias) * (up x + up_bias) * gate * scale. With no `out`, logits.

        A gate that is narrower than the result repeats. With `cap`, what comes before the gate is
        cap * tanh(itself / cap). With `heads`, each part of the outputs reads its part of x alone.
        `updates` are of `weight`, and `up_updates` of `up`.
        """

    def mix_experts(
        self,
        source: int,
        scores: int,
        out: int,
        experts: int,
        used: int,
        renormalize: bool,
        gate: int,
        up: int | None,
        down: int,
        activation: Activation,
        accumulate: bool = False,
        gate_bias: _Floats | None = None,
        up_bias: _Floats | None = None,
        down_bias: _Floats | None = None,
        clamp: float = 0.0,
        sigmoid: bool = False,
        choice_bias: _Floats | None = None,
        scales: _Floats | None = None,
        groups: int = 1,
        groups_used: int = 1,
    ) -> None:
        """The `used` best experts' MLPs, weighted by the softmax or sigmoid of their scores.

        Each matrix and bias has the experts' rows one after another. `clamp` is the limit of
        gpt-oss's SwiGLU, which replaces the activation. `choice_bias` counts only in choosing,
        from the `groups_used` groups whose best two are best. `scales` multiply the weights.
        """

    def rotation(
        self, frequencies: _Floats, magnitude: float = 1.0, axes: Sequence[int] = ()
    ) -> int:
        """A buffer of each row's rotary angles. Dimension i pairs with i + len(frequencies).

        `axes` says, for each frequency, which of a row's coordinates it turns with.
        """

    def store_kv(
        self,
        key: int,
        value: int,
        kv_heads: int,
        window: int = 0,
        rotation: int | None = None,
        norm: _Floats | None = None,
        epsilon: float = 0.0,
        value_norm: _Floats | None = None,
        latent: bool = False,
        overwrites: int | None = None,
    ) -> int:
        """Normalize and rotate the keys, and keep them with the values. Any layer may read them.

        A `latent` value is also the rest of its key, which `latent_query` meets. It is kept once.
        `overwrites` names earlier keys that nothing will read again, whose room these take.
        """

    def attend(
        self,
        query: int,
        source: int,
        out: int,
        scale: float,
        causal: bool = True,
        rotation: int | None = None,
        norm: _Floats | None = None,
        epsilon: float = 0.0,
        gate: int | None = None,
        sinks: _Floats | None = None,
        growth: float = 0.0,
        growth_period: int = 0,
        latent_query: int | None = None,
        bidirectional_in_given: bool = False,
    ) -> None:
        """Normalize and rotate the queries, and attend to what `store_kv` returned.

        A sink is one more score for its head, with no value. With a `growth_period`, scores are
        multiplied by 1 + growth * log(1 + position // growth_period).
        `bidirectional_in_given` is causal, but each run of a feed's given rows sees all of itself.
        """

    def recur(
        self, kind: Recurrent, inputs: Sequence[int], outputs: Sequence[int], parameters: _Floats
    ) -> None:
        """One of RWKV's operations; kernels/ops/rwkv.h lists their operands."""

    def convolve(
        self,
        source: int,
        out: int,
        parameters: _Floats,
        activation: Activation,
        gate: int | None = None,
    ) -> None:
        """`parameters` has a row for each tap, oldest first, and then the bias."""

    def delta_rule(
        self,
        source: int,
        steps: int,
        strengths: int,
        out: int,
        rates: _Floats,
        key_heads: Sequence[int],
        key_size: int,
    ) -> None:
        """`source` has queries, keys and values side by side. The rest has a number for each value
        head: its state decays by exp(rate * step), and it reads the key head that is listed."""

    def mamba2(
        self, source: int, steps: int, gate: int, out: int, parameters: _Floats, state_size: int
    ) -> None:
        """`source` has x, the groups' B, then their C. `parameters` has the heads' A, then D."""

    def receive_states(self, out: int) -> None:
        """As the first operation: `run` finds an input for each row in its `states`."""

    def receive_rows(self, out: int, scale: float = 1.0) -> None:
        """Replace each feed's `given` rows with the same rows of `states`, times `scale`."""

    def emit_states(self, buffer: int) -> None:
        """Hand out the rows that want states, and go on with those that want logits."""

    @property
    def weight_bytes(self) -> int: ...
    def scratch_bytes(self, max_rows: int) -> int: ...
    def cache_layout(self) -> tuple[int, int, int, int, int]:
        """A block's bytes; the blocks in a page, a window's page and a state; the widest window."""

    def load(self, matrix: int, first_row: int, type: WeightType, rows: NDArray[np.uint8]) -> None:
        """Repack rows stored as in GGUF. Floats are quantized if the matrix is Q8_0."""

    def allocate(self, max_rows: int, blocks: int) -> None: ...
    def cache_memory(self) -> NDArray[np.uint8]:
        """The cache itself, with a row for each block. It keeps the program alive."""

    def copy_blocks(self, sources: Sequence[int], targets: Sequence[int]) -> None: ...
    def run(self, feeds: Sequence[Feed], logits: _Floats, states: _Floats) -> bool:
        """Rows of logits are padded to a multiple of 32.

        False if it was interrupted, which leaves the feeds' states and new positions half written.
        """

    def interrupt(self, wanted: bool) -> None:
        """For any thread. While it is wanted, `run` gives up before its threads' next tasks."""

    def select_logits(self, units: Sequence[int]) -> None:
        """Compute only these units of the vocabulary. The other logits are minus infinity."""

    def accept(self, feed: int, drafts: int) -> None:
        """Apply the first so many drafts of one of the last step's feeds to its state."""
