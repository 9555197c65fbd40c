"""A mixture of experts: each token goes through the few that its router scores best."""

from dataclasses import dataclass

import numpy as np

from sayso._kernels import Activation
from sayso.errors import ModelError
from sayso.models.graph import Buffer
from sayso.models.layers.linear import linear
from sayso.models.module import Module
from sayso.models.settings import Settings
from sayso.weights.tensor import stacked

_SOFTMAX = 1  # among GGUF's gating functions


@dataclass(frozen=True, slots=True, kw_only=True)
class Experts:
    count: int
    used: int
    activation: Activation
    renormalize: bool = True  # the chosen experts' weights add up to 1

    def __call__(self, block: Module, source: Buffer, out: Buffer) -> Buffer:
        graph = block.graph
        # Rounding the router would send a token to other experts.
        scores = linear(block, "ffn_gate_inp", source, self.count, exact=True)
        for part in ("gate", "up", "down"):
            if f"ffn_{part}.0.weight" in block:
                each = [block.any_shape(f"ffn_{part}.{n}.weight") for n in range(self.count)]
                block.put(f"ffn_{part}_exps.weight", stacked(each))
        down = block.tensor("ffn_down_exps.weight", self.count, source.width, None)
        width = down.shape[2]
        block.unfuse("ffn_gate_up_exps", self.count, ffn_gate_exps=width, ffn_up_exps=width)
        gate, up = (block.any_shape(f"ffn_{part}_exps.weight") for part in ("gate", "up"))
        for tensor in (gate, up):
            if (tensor.rows, tensor.shape[-1]) != (self.count * width, source.width):
                raise ModelError(f"The tensors {tensor.name} and {down.name} do not fit together.")
        graph.program.mix_experts(
            source.id,
            scores.id,
            out.id,
            self.count,
            self.used,
            self.renormalize,
            graph.matrix(gate),
            graph.matrix(up),
            graph.matrix(down),
            self.activation,
            out.accumulates,
        )
        return out


def read_experts(settings: Settings, activation: Activation, renormalize: bool = True) -> Experts:
    """`renormalize` is the family's default."""
    settings.require(None, "expert_gating_func", _SOFTMAX)
    listed = settings.get("num_local_experts")
    return Experts(
        count=settings.count("num_experts", "expert_count", listed),
        used=settings.count("num_experts_per_tok", "expert_used_count"),
        activation=activation,
        renormalize=bool(
            settings.get("norm_topk_prob", "expert_weights_norm", renormalize or settings.is_gguf)
        ),
    )


def shared_gate(block: Module, source: Buffer) -> Buffer:
    """One sigmoid for each token, repeated so that it can multiply a vector at a time."""
    name = "ffn_gate_inp_shexp"
    values = block.vector(f"{name}.weight", source.width)
    repeated = block.any_shape(f"{name}.weight").computed(
        (32, source.width), lambda rows: np.tile(values, (len(rows), 1))
    )
    block.put(f"{name}.weight", repeated)
    return linear(block, name, source, 32, Activation.sigmoid, exact=True)
