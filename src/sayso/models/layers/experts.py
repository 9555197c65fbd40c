"""A mixture of experts: each token goes through the few that its router scores best."""

from dataclasses import dataclass

import numpy as np

from sayso._kernels import Activation
from sayso.errors import ModelError
from sayso.models.graph import Buffer
from sayso.models.layers.linear import linear
from sayso.models.module import Module
from sayso.models.settings import Settings
from sayso.weights.tensor import Tensor, stacked

_SOFTMAX, _SIGMOID = 1, 2  # among GGUF's gating functions


@dataclass(frozen=True, slots=True, kw_only=True)
class Experts:
    count: int
    used: int
    activation: Activation
    gated: bool = True
    clamp: float = 0.0  # the limit of gpt-oss's SwiGLU, which replaces the activation
    renormalize: bool = True  # the chosen experts' weights add up to 1
    sigmoid: bool = False  # of each score, in place of the softmax of all
    scale: float = 1.0
    groups: int = 1
    groups_used: int = 1

    def __call__(
        self, block: Module, source: Buffer, out: Buffer, routed_by: Buffer | None = None
    ) -> Buffer:
        """The router reads `routed_by`, if that is not the source."""
        graph, count = block.graph, self.count
        # Rounding the router would send a token to other experts.
        scores = linear(block, "ffn_gate_inp", routed_by or source, count, exact=True)
        first = "gate" if self.gated else "up"
        tensors = self._tensors(block, source.width)
        biases = {part: block.bias(f"ffn_{part}_exps", t.rows) for part, t in tensors.items()}
        scales = np.full(count, self.scale * out.scale, np.float32)
        if "ffn_down_exps.scale" in block:
            scales *= block.vector("ffn_down_exps.scale", count)
        graph.program.mix_experts(
            source.id,
            scores.id,
            out.id,
            count,
            self.used,
            self.renormalize,
            graph.matrix(tensors[first]),
            graph.matrix(tensors["up"]) if self.gated else None,
            graph.matrix(tensors["down"]),
            self.activation,
            out.accumulates,
            gate_bias=biases[first],
            up_bias=biases["up"] if self.gated else None,
            down_bias=biases["down"],
            clamp=self.clamp,
            sigmoid=self.sigmoid,
            choice_bias=block.bias("exp_probs_b", count) if self.sigmoid else None,
            scales=scales,
            groups=self.groups,
            groups_used=self.groups_used,
        )
        return out

    def _tensors(self, block: Module, outer: int) -> dict[str, Tensor]:
        widening = ("gate", "up") if self.gated else ("up",)
        for part in (*widening, "down"):
            if f"ffn_{part}.0.weight" in block:
                each = [block.any_shape(f"ffn_{part}.{n}.weight") for n in range(self.count)]
                block.put(f"ffn_{part}_exps.weight", stacked(each))
        down = block.tensor("ffn_down_exps.weight", self.count, outer, None)
        width = down.shape[2]
        block.unfuse("ffn_gate_up_exps", self.count, ffn_gate_exps=width, ffn_up_exps=width)
        tensors = {part: block.any_shape(f"ffn_{part}_exps.weight") for part in widening}
        for tensor in tensors.values():
            if (tensor.rows, tensor.shape[-1]) != (self.count * width, outer):
                raise ModelError(f"The tensors {tensor.name} and {down.name} do not fit together.")
        return tensors | {"down": down}


def read_experts(settings: Settings, activation: Activation, renormalize: bool = True) -> Experts:
    """Under a softmax. `renormalize` is the family's default."""
    settings.require(None, "expert_gating_func", _SOFTMAX)
    listed = settings.get("num_local_experts")
    return Experts(
        count=settings.count("num_experts", "expert_count", listed),
        used=settings.count(
            "num_experts_per_tok", "expert_used_count", settings.get("top_k_experts")
        ),
        activation=activation,
        renormalize=bool(
            settings.get("norm_topk_prob", "expert_weights_norm", renormalize or settings.is_gguf)
        ),
    )


def read_sigmoid_experts(block: Module, activation: Activation) -> Experts:
    """DeepSeek V3's router, in which a bias helps to choose the experts but not to weigh them."""
    settings, is_biased = block.settings, "exp_probs_b.bias" in block
    # GLM's files name no function, and only this router has the bias.
    settings.assume(None, "expert_gating_func", _SIGMOID if is_biased else _SOFTMAX)
    settings.require(None, "expert_gating_func", _SIGMOID)
    settings.require("scoring_func", None, "sigmoid")
    settings.require("topk_method", None, "noaux_tc")
    settings.require("use_expert_bias", None, is_biased)
    groups = settings.size("n_group", "expert_group_count") or 1
    return Experts(
        count=settings.count("n_routed_experts", "expert_count", settings.get("num_experts")),
        used=settings.count("num_experts_per_tok", "expert_used_count"),
        activation=activation,
        renormalize=bool(
            settings.get("norm_topk_prob", "expert_weights_norm", not settings.is_gguf)
        ),
        sigmoid=True,
        scale=settings.number("routed_scaling_factor", "expert_weights_scale", 1),
        groups=groups,
        groups_used=settings.size("topk_group", "expert_group_used_count") or groups,
    )


def shared_gate(block: Module, source: Buffer) -> Buffer:
    """One sigmoid for each token, repeated so that it can multiply a vector at a time."""
    name = "ffn_gate_inp_shexp"
    values = block.vector(f"{name}.weight", source.width)
    repeated = block.any_shape(f"{name}.weight").computed(
        (32, source.width), lambda rows: np.tile(values, (len(rows), 1))
    )
    block.put(f"{name}.weight", repeated)
    for file in block.files()[1:]:
        if f"{name}.weight" in file:
            up = file.tensor(f"{name}.weight", 1, None)
            file.put(f"{name}.weight", up.take_rows(np.zeros(32, np.intp)))
    return linear(block, name, source, 32, Activation.sigmoid, exact=True)
