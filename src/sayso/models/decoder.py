"""The forward pass that the Llama-like families share. Each family's file says how it differs.

A layer is rotary grouped-query attention and then a gated feed-forward block, each normalized on
the way in and added to the residual stream.
"""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from sayso.errors import ModelError, UnsupportedModel
from sayso.models.network import ACTIVATIONS, Builder, Network, Weights
from sayso.models.rotary import Rotary, read_rotary
from sayso.models.settings import Settings
from sayso.weights.checkpoint import Checkpoint, Tensor

Vector = NDArray[np.float32]


class Decoder:
    names: ClassVar[dict[str, str]] = {
        "token_embd": "embed_tokens",
        "output_norm": "norm",
        "output": "lm_head",
        "blk.{}.attn_norm": "layers.{}.input_layernorm",
        "blk.{}.attn_q": "layers.{}.self_attn.q_proj",
        "blk.{}.attn_k": "layers.{}.self_attn.k_proj",
        "blk.{}.attn_v": "layers.{}.self_attn.v_proj",
        "blk.{}.attn_q_norm": "layers.{}.self_attn.q_norm",
        "blk.{}.attn_k_norm": "layers.{}.self_attn.k_norm",
        "blk.{}.attn_output": "layers.{}.self_attn.o_proj",
        "blk.{}.ffn_norm": "layers.{}.post_attention_layernorm",
        "blk.{}.ffn_gate": "layers.{}.mlp.gate_proj",
        "blk.{}.ffn_up": "layers.{}.mlp.up_proj",
        "blk.{}.ffn_down": "layers.{}.mlp.down_proj",
    }
    unused = r"rotary_emb\.inv_freq"
    activation_setting = "hidden_act", "silu"
    usual_epsilon = 1e-6
    normalizes_heads = False  # each query and key, before rotating it
    normalizes_branches = False  # each block's result, before adding it

    def __init__(self, checkpoint: Checkpoint, settings: Settings) -> None:
        self.settings = settings
        self.weights = Weights(checkpoint, self.names, self.unused)
        self.layers = settings.count("num_hidden_layers", "block_count")
        self.width = settings.count("hidden_size", "embedding_length")
        self.heads = settings.count("num_attention_heads", "attention.head_count")
        self.kv_heads = settings.count("num_key_value_heads", "attention.head_count_kv", self.heads)
        self.head_size = settings.count(
            "head_dim", "attention.key_length", self.width // self.heads
        )
        self.inner = settings.count("intermediate_size", "feed_forward_length")
        self.context = settings.count("max_position_embeddings", "context_length")
        self.epsilon = settings.number(
            "rms_norm_eps", "attention.layer_norm_rms_epsilon", self.usual_epsilon
        )
        settings.require("is_causal", "attention.causal", True)
        settings.require("use_bidirectional_attention", None, False)
        key, usual = self.activation_setting
        self.activation = settings.choose(key, None, ACTIVATIONS, usual)
        self.embeddings = self.weights.tensor("token_embd.weight", None, self.width)
        self.embedding_scale = 1.0
        self.attention_scale = self.head_size**-0.5
        # The tensors vouch for these two sizes before anything is allocated by them.
        last = f"blk.{self.layers - 1}"
        self.weights.tensor(f"{last}.attn_output.weight", self.width, self.heads * self.head_size)
        if self.heads % self.kv_heads:
            raise ModelError(f"{self.heads} heads cannot share {self.kv_heads} KV heads evenly.")
        if self.head_size % 2:
            raise ModelError(f"Heads of the odd size {self.head_size} cannot be rotated.")
        self.windows = self.read_windows()
        self.rotaries = self.read_rotaries()

    def read_windows(self) -> list[int]:
        """For each layer, how many positions a token sees; 0 for all of them."""
        return [0] * self.layers

    def read_rotaries(self) -> list[Rotary]:
        for group in ("", "rope_parameters.", "rope_scaling."):
            self.settings.require(f"{group}partial_rotary_factor", None, 1)
        if self.settings.is_gguf:
            self.settings.require(None, "rope.dimension_count", self.head_size)
        return [read_rotary(self.settings, self.weights, self.head_size)] * self.layers

    def part(self, name: str, *shape: int) -> Tensor | None:
        """A layer's matrix or bias. None for a bias that the model does not have."""
        is_absent_bias = name.endswith(".bias") and name not in self.weights
        return None if is_absent_bias else self.weights.tensor(name, *shape)

    def norm_weight(self, name: str, size: int) -> Vector:
        return self.weights.vector(f"{name}.weight", size)

    def listed_windows(self, window: int, otherwise: list[int]) -> list[int]:
        """Newer configs list each layer's kind, which overrides any rule."""
        if (kinds := self.settings.get("layer_types")) is None:
            return otherwise
        if not isinstance(kinds, list) or len(kinds) != self.layers:
            raise ModelError("The model's layer_types does not have one entry for each layer.")
        if unknown := [
            kind for kind in kinds if kind not in ("full_attention", "sliding_attention")
        ]:
            raise UnsupportedModel(f"The layer type {unknown[0]!r} is not supported.")
        return [window * (kind == "sliding_attention") for kind in kinds]

    def network(self) -> Network:
        return Network(
            vocabulary_size=self.embeddings.shape[0],
            width=self.width,
            layers=self.layers,
            kv_width=self.kv_heads * self.head_size,
            trained_context=self.context,
            usual_context=self.rotaries[0].switches_at,
            weights=self.weights,
            build=self.build,
        )

    def build(self, builder: Builder) -> None:
        program, width = builder.program, self.width
        query_width, kv_width = self.heads * self.head_size, self.kv_heads * self.head_size
        hidden, normed, branch = (program.buffer(width) for _ in range(3))
        query, attended = program.buffer(query_width), program.buffer(query_width)
        key, value = program.buffer(kv_width), program.buffer(kv_width)
        inner = program.buffer(self.inner)

        def normalize(name: str, source: int = hidden, out: int = normed) -> None:
            weight = self.norm_weight(name, width)
            program.normalize(source, out, weight, None, self.epsilon, accumulate=out == hidden)

        def linear(name: str, outputs: int, inputs: int) -> tuple[int, Vector | None]:
            weight = self.part(f"{name}.weight", outputs, inputs)
            assert weight is not None
            bias = self.part(f"{name}.bias", outputs)
            return builder.matrix(weight), bias.floats() if bias else None

        def add_to_hidden(source: int, weights: tuple[int, Vector | None], norm: str) -> None:
            if self.normalizes_branches:
                program.project(source, branch, *weights)
                normalize(norm, branch, hidden)
            else:
                program.project(source, hidden, *weights, accumulate=True)

        def head_norm(name: str) -> Vector | None:
            return self.norm_weight(name, self.head_size) if self.normalizes_heads else None

        table = builder.matrix(self.embeddings)
        program.embed(table, hidden, self.embedding_scale)
        rotations = {
            rotary: program.rotation(rotary.frequencies_for(builder.context_size), rotary.magnitude)
            for rotary in dict.fromkeys(self.rotaries)
        }
        for layer in range(self.layers):
            block = f"blk.{layer}"
            normalize(f"{block}.attn_norm")
            program.project(normed, query, *linear(f"{block}.attn_q", query_width, width))
            program.project(normed, key, *linear(f"{block}.attn_k", kv_width, width))
            program.project(normed, value, *linear(f"{block}.attn_v", kv_width, width))
            program.attend(
                *(query, key, value, attended),
                heads=self.heads,
                kv_heads=self.kv_heads,
                scale=self.attention_scale,
                window=self.windows[layer],
                rotation=rotations[self.rotaries[layer]],
                query_norm=head_norm(f"{block}.attn_q_norm"),
                key_norm=head_norm(f"{block}.attn_k_norm"),
                epsilon=self.epsilon,
            )
            output = linear(f"{block}.attn_output", width, query_width)
            add_to_hidden(attended, output, f"{block}.post_attention_norm")
            if layer == self.layers - 1:
                program.keep_outputs(hidden)

            normalize(f"{block}.ffn_norm")
            gate = linear(f"{block}.ffn_gate", self.inner, width)
            up = linear(f"{block}.ffn_up", self.inner, width)
            program.project(normed, inner, *gate, self.activation, *up)
            down = linear(f"{block}.ffn_down", width, self.inner)
            add_to_hidden(inner, down, f"{block}.post_ffw_norm")

        normalize("output_norm")
        program.emit_states(normed)
        if "output.weight" in self.weights or not self.settings.get(
            "tie_word_embeddings", None, True
        ):
            table = builder.matrix(self.weights.tensor("output.weight", *self.embeddings.shape))
        program.project(normed, None, table)
