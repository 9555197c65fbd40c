"""BERT encoders, for embeddings: every token sees all the others, and norms follow the blocks."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from sayso.errors import ModelError
from sayso.models.network import ACTIVATIONS, Builder, Network, Weights
from sayso.models.settings import Settings
from sayso.weights.checkpoint import Checkpoint

_NAMES = {
    "token_embd": "embeddings.word_embeddings",
    "position_embd": "embeddings.position_embeddings",
    "token_types": "embeddings.token_type_embeddings",
    "token_embd_norm": "embeddings.LayerNorm",
    "blk.{}.attn_q": "encoder.layer.{}.attention.self.query",
    "blk.{}.attn_k": "encoder.layer.{}.attention.self.key",
    "blk.{}.attn_v": "encoder.layer.{}.attention.self.value",
    "blk.{}.attn_output": "encoder.layer.{}.attention.output.dense",
    "blk.{}.attn_output_norm": "encoder.layer.{}.attention.output.LayerNorm",
    "blk.{}.ffn_up": "encoder.layer.{}.intermediate.dense",
    "blk.{}.ffn_down": "encoder.layer.{}.output.dense",
    "blk.{}.layer_output_norm": "encoder.layer.{}.output.LayerNorm",
}
_TRAINING_HEADS = r"position_ids|pooler\.|^cls\.(predictions|seq_relationship)"


class Bert:
    def __init__(self, checkpoint: Checkpoint, settings: Settings) -> None:
        tensors = {
            name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias"): tensor
            for name, tensor in checkpoint.tensors.items()
        }
        self.weights = Weights(replace(checkpoint, tensors=tensors), _NAMES, _TRAINING_HEADS)
        self.layers = settings.count("num_hidden_layers", "block_count")
        self.width = settings.count("hidden_size", "embedding_length")
        self.heads = settings.count("num_attention_heads", "attention.head_count")
        if self.width % self.heads:
            raise ModelError(f"A width of {self.width} does not divide into {self.heads} heads.")
        self.inner = settings.count("intermediate_size", "feed_forward_length")
        self.context = settings.count("max_position_embeddings", "context_length")
        self.epsilon = settings.number("layer_norm_eps", "attention.layer_norm_epsilon", 1e-12)
        self.activation = settings.choose("hidden_act", "hidden_activation", ACTIVATIONS, "gelu")
        settings.require("position_embedding_type", None, "absolute")
        settings.require("is_decoder", "attention.causal", False)
        self.embeddings = self.weights.tensor("token_embd.weight", None, self.width)

    def network(self) -> Network:
        return Network(
            vocabulary_size=self.embeddings.shape[0],
            width=self.width,
            layers=self.layers,
            kv_width=self.width,
            trained_context=self.context,
            weights=self.weights,
            build=self.build,
            causal=False,
        )

    def build(self, builder: Builder) -> None:
        program, weights, width = builder.program, self.weights, self.width
        hidden, query, key, value, attended = (program.buffer(width) for _ in range(5))
        inner = program.buffer(self.inner)

        def normalize(name: str) -> None:
            scale, bias = (weights.vector(f"{name}.{part}", width) for part in ("weight", "bias"))
            program.normalize(hidden, hidden, scale, bias, self.epsilon, centre=True)

        def linear(name: str, outputs: int, inputs: int) -> tuple[int, NDArray[np.float32]]:
            weight = builder.matrix(weights.tensor(f"{name}.weight", outputs, inputs))
            return weight, weights.vector(f"{name}.bias", outputs)

        # Every token is of the first type, so that row joins the table of positions.
        first_type = weights.tensor("token_types.weight", None, width).floats()[0]
        positions = weights.tensor("position_embd.weight", self.context, width)
        positions = positions.with_floats(positions.floats() + first_type)
        program.embed(builder.matrix(self.embeddings), hidden)
        program.embed(builder.exact_matrix(positions), hidden, by_position=True, accumulate=True)
        normalize("token_embd_norm")
        for layer in range(self.layers):
            block = f"blk.{layer}"
            for name, out in (("attn_q", query), ("attn_k", key), ("attn_v", value)):
                program.project(hidden, out, *linear(f"{block}.{name}", width, width))
            scale = (width // self.heads) ** -0.5
            program.attend(query, key, value, attended, self.heads, self.heads, scale)
            output = linear(f"{block}.attn_output", width, width)
            program.project(attended, hidden, *output, accumulate=True)
            normalize(f"{block}.attn_output_norm")

            up = linear(f"{block}.ffn_up", self.inner, width)
            program.project(hidden, inner, *up, self.activation)
            down = linear(f"{block}.ffn_down", width, self.inner)
            program.project(inner, hidden, *down, accumulate=True)
            normalize(f"{block}.layer_output_norm")
        program.emit_states(hidden)
