"""Llama: pre-norm layers of rotary grouped-query attention and a gated feed-forward block."""

import numpy as np
from numpy.typing import NDArray

from sayso._kernels import Activation
from sayso.models.network import Builder, Network, Weights
from sayso.models.rotary import read_rotary
from sayso.models.settings import Settings
from sayso.weights.checkpoint import Checkpoint, Tensor

NAMES = {
    "token_embd": "embed_tokens",
    "output_norm": "norm",
    "output": "lm_head",
    "blk.{}.attn_norm": "layers.{}.input_layernorm",
    "blk.{}.attn_q": "layers.{}.self_attn.q_proj",
    "blk.{}.attn_k": "layers.{}.self_attn.k_proj",
    "blk.{}.attn_v": "layers.{}.self_attn.v_proj",
    "blk.{}.attn_output": "layers.{}.self_attn.o_proj",
    "blk.{}.ffn_norm": "layers.{}.post_attention_layernorm",
    "blk.{}.ffn_gate": "layers.{}.mlp.gate_proj",
    "blk.{}.ffn_up": "layers.{}.mlp.up_proj",
    "blk.{}.ffn_down": "layers.{}.mlp.down_proj",
}
ACTIVATIONS = {
    "silu": Activation.silu,
    "gelu": Activation.gelu,
    "gelu_new": Activation.gelu_tanh,
    "gelu_pytorch_tanh": Activation.gelu_tanh,
}


class Llama:
    def __init__(self, checkpoint: Checkpoint, settings: Settings) -> None:
        self.settings = settings
        self.weights = Weights(checkpoint, NAMES, unused=r"rotary_emb\.inv_freq")
        self.layers = settings.count("num_hidden_layers", "block_count")
        self.width = settings.count("hidden_size", "embedding_length")
        self.heads = settings.count("num_attention_heads", "attention.head_count")
        self.kv_heads = settings.count("num_key_value_heads", "attention.head_count_kv", self.heads)
        self.head_size = settings.count(
            "head_dim", "attention.key_length", self.width // self.heads
        )
        self.inner = settings.count("intermediate_size", "feed_forward_length")
        self.context = settings.count("max_position_embeddings", "context_length")
        self.epsilon = settings.number("rms_norm_eps", "attention.layer_norm_rms_epsilon", 1e-6)
        self.activation = settings.choose("hidden_act", None, ACTIVATIONS, "silu")
        self.rotary = read_rotary(settings, self.weights, self.head_size)
        self.embeddings = self.weights.tensor("token_embd.weight", None, self.width)

    def network(self) -> Network:
        return Network(
            vocabulary_size=self.embeddings.shape[0],
            width=self.width,
            layers=self.layers,
            kv_width=self.kv_heads * self.head_size,
            trained_context=self.context,
            weights=self.weights,
            build=self.build,
        )

    def build(self, builder: Builder) -> None:
        program = builder.program
        hidden, normed = program.buffer(self.width), program.buffer(self.width)
        query_width, kv_width = self.heads * self.head_size, self.kv_heads * self.head_size
        query, attended = program.buffer(query_width), program.buffer(query_width)
        key, value = program.buffer(kv_width), program.buffer(kv_width)
        inner = program.buffer(self.inner)

        def normalize(name: str) -> None:
            weight = self.weights.vector(f"{name}.weight", self.width)
            program.normalize(hidden, normed, weight, None, self.epsilon)

        def linear(name: str, outputs: int, inputs: int) -> tuple[int, NDArray[np.float32] | None]:
            weight = builder.matrix(self._part(f"{name}.weight", outputs, inputs))
            has_bias = f"{name}.bias" in self.weights
            return weight, self._part(f"{name}.bias", outputs).floats() if has_bias else None

        table = builder.matrix(self.embeddings)
        program.embed(table, hidden)
        rotation = program.rotation(*self.rotary)
        for layer in range(self.layers):
            block = f"blk.{layer}"
            normalize(f"{block}.attn_norm")
            program.project(normed, query, *linear(f"{block}.attn_q", query_width, self.width))
            program.project(normed, key, *linear(f"{block}.attn_k", kv_width, self.width))
            program.project(normed, value, *linear(f"{block}.attn_v", kv_width, self.width))
            program.attend(
                *(query, key, value, attended),
                heads=self.heads,
                kv_heads=self.kv_heads,
                scale=self.head_size**-0.5,
                rotation=rotation,
            )
            output = linear(f"{block}.attn_output", self.width, query_width)
            program.project(attended, hidden, *output, accumulate=True)
            if layer == self.layers - 1:
                program.keep_outputs(hidden)

            normalize(f"{block}.ffn_norm")
            gate = linear(f"{block}.ffn_gate", self.inner, self.width)
            up = linear(f"{block}.ffn_up", self.inner, self.width)
            program.project(normed, inner, *gate, self.activation, *up)
            down = linear(f"{block}.ffn_down", self.width, self.inner)
            program.project(inner, hidden, *down, accumulate=True)

        normalize("output_norm")
        program.emit_states(normed)
        if "output.weight" in self.weights or not self.settings.get(
            "tie_word_embeddings", None, True
        ):
            table = builder.matrix(self.weights.tensor("output.weight", *self.embeddings.shape))
        program.project(normed, None, table)

    def _part(self, name: str, *shape: int) -> Tensor:
        tensor = self.weights.tensor(name, *shape)
        if self.settings.is_gguf and (".attn_q." in name or ".attn_k." in name):
            # llama.cpp's converter interleaves the two halves of each head; the kernels do not.
            pairs = np.arange(shape[0]).reshape(-1, self.head_size // 2, 2)
            return tensor.take_rows(pairs.swapaxes(1, 2).reshape(-1))
        return tensor
